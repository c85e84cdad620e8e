//! etcd's release archives: their names, where they come from, and the SHA-256 that each is pinned to.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use url::Url;

use super::error::{Result, SpecError, malformed, require};
use super::{Version, VersionReq};

/// The SHA-256 of each archive, in hexadecimal, by the archive's file name.
pub type Pins = BTreeMap<String, String>;

/// A place that has the archives as the etcd project lays its releases out: `vVERSION/ARCHIVE`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ArchiveSource {
    Server(Url),
    Folder(PathBuf),
}

impl ArchiveSource {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let fix = "write a URL such as https://github.com/etcd-io/etcd/releases/download, or a folder's absolute path";
        if text.starts_with('/') {
            require(!text.contains(char::is_control), text, "a path", fix)?;
            return Ok(Self::Folder(text.into()));
        }
        // The text is not repeated, since it may hold a password or a token.
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| SpecError::new("is neither an http(s) URL nor an absolute path", fix))?;
        if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some()
        {
            let cause = "may hold no user, password, query or fragment, since it is shown in status and logs";
            return Err(SpecError::new(cause, "name a mirror that needs none, or a folder"));
        }
        Ok(Self::Server(url))
    }

    /// Whether nobody on the network can answer in its place.
    pub fn is_authenticated(&self) -> bool {
        !matches!(self, Self::Server(url) if url.scheme() != "https")
    }
}

impl FromStr for ArchiveSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(SpecError::into_one_line)
    }
}

impl fmt::Display for ArchiveSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(url) => url.fmt(f),
            Self::Folder(path) => path.display().fmt(f),
        }
    }
}

/// This program's architecture, as etcd's archives name it.
pub fn this_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

pub fn archive_name(version: Version, architecture: &str) -> String {
    format!("etcd-v{version}-linux-{architecture}.tar.gz")
}

/// The supported version and the architecture in an archive's name.
fn parse_name(name: &str) -> Option<(Version, &str)> {
    let (version, architecture) =
        name.strip_prefix("etcd-v")?.strip_suffix(".tar.gz")?.split_once("-linux-")?;
    let version = version.parse::<VersionReq>().ok()?.exact()?;
    (archive_name(version, architecture) == name).then_some((version, architecture))
}

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The versions that are pinned for that architecture, each with its SHA-256.
pub fn pinned<'a>(pins: &'a Pins, architecture: &'a str) -> impl Iterator<Item = (Version, &'a str)> {
    pins.iter().filter_map(move |(name, sha256)| {
        let (version, _) = parse_name(name).filter(|(_, its)| *its == architecture && is_sha256(sha256))?;
        Some((version, sha256.as_str()))
    })
}

pub(super) fn check_pin(name: &str, sha256: &str) -> Result<()> {
    if parse_name(name).is_none() {
        let fix = "write one such as etcd-v3.6.17-linux-amd64.tar.gz";
        return Err(malformed(name, "the name of a supported etcd's archive for Linux", fix));
    }
    require(
        is_sha256(sha256),
        sha256,
        "a SHA-256",
        "copy the 64 hexadecimal digits from the release's SHA256SUMS",
    )
}

/// Reads the output of `sha256sum`, such as the SHA256SUMS of several releases one after the other.
/// It passes over comments, and files that are no archive of a supported etcd for Linux.
pub fn read_sha256sums(text: &str) -> Result<Pins, String> {
    let mut pins = Pins::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (sha256, path) = line
            .split_once(char::is_whitespace)
            .filter(|(sha256, _)| is_sha256(sha256))
            .ok_or(format!("line {number} is not a SHA-256 followed by a file's name"))?;
        let name = path.trim_start().rsplit(['/', '*']).next().unwrap_or(path);
        if parse_name(name).is_some()
            && let Some(earlier) = pins.insert(name.into(), sha256.into())
            && !earlier.eq_ignore_ascii_case(sha256)
        {
            return Err(format!("line {number} gives {name} a second SHA-256"));
        }
    }
    Ok(pins)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::read_bytes;

    const NAME: &str = "etcd-v3.6.17-linux-amd64.tar.gz";

    #[test]
    fn sums_are_read_as_releases_and_people_write_them() {
        let (sum, other) = ("aB".repeat(32), "1".repeat(64));
        let versions = |text: String| {
            read_sha256sums(&text)
                .map(|pins| pinned(&pins, "amd64").map(|(it, _)| it.to_string()).collect::<String>())
        };
        let foreign = "etcd-v3.6.17-darwin-amd64.zip etcd-v3.6.16-linux-arm64.tar.gz etcd-v3.7.0-rc.1-linux-amd64.tar.gz";
        let foreign: String = foreign.split(' ').map(|name| format!("{other}  {name}\n")).collect();
        for line in
            [format!("{sum}  {NAME}"), format!("{sum} *{NAME}\r"), format!(" {sum}\t./v3.6.17/{NAME} ")]
        {
            assert_eq!(
                versions(format!("\u{feff}# 3.6\n\n{line}\n{foreign}{line}")).as_deref(),
                Ok("3.6.17")
            );
        }
        assert!(versions(format!("{sum}  {NAME}\n{other}  {NAME}")).unwrap_err().contains("line 2"));
        assert!(versions(format!("{}  {NAME}", &sum[1..])).unwrap_err().contains("line 1"));
    }

    #[test]
    fn a_bad_source_or_pin_is_refused_by_its_field_and_no_password_is_repeated() {
        let read =
            |upgrade: String| read_bytes(format!("size: 1\nupgrade: {{{upgrade}}}").as_bytes(), "spec");
        let digits = "0123456789".repeat(7)[..64].to_owned();
        let spec = read(format!("source: /srv/etcd, sha256: {{{NAME}: {digits}}}")).unwrap().cluster.spec;
        assert_eq!(spec.upgrade.sha256[NAME], digits);
        for (upgrade, says) in [
            ("source: 'https://me:secret@mirror.example'".into(), "upgrade.source: may hold no user"),
            ("source: 'ftp://me:secret@mirror.example'".into(), "upgrade.source: is neither"),
            ("source: releases".into(), "upgrade.source: is neither"),
            (format!("sha256: {{{NAME}: abc}}"), "is not a SHA-256"),
            (format!("sha256: {{3.6.17: {digits}}}"), "such as etcd-v3.6.17-linux-amd64.tar.gz"),
        ] {
            let refusal = read(upgrade).unwrap_err().to_string();
            assert!(refusal.contains(says) && !refusal.contains("secret"), "{refusal}");
        }
    }
}
