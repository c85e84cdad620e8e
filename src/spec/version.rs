//! etcd versions: the exact one that a binary has, and the one that a spec asks for.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Result, SpecError, malformed};

pub(super) const SUPPORTED_MINORS: RangeInclusive<u32> = 1..=7;

/// The version of an etcd binary or member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

/// The version that a spec asks for: `3.5.16`, or `3.5` for any patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct VersionReq {
    major: u32,
    minor: u32,
    patch: Option<u32>,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }
}

impl VersionReq {
    pub fn any_patch_of(version: Version) -> Self {
        Self { major: version.major, minor: version.minor, patch: None }
    }

    pub fn exactly(version: Version) -> Self {
        Self { patch: Some(version.patch), ..Self::any_patch_of(version) }
    }

    pub fn accepts(&self, version: Version) -> bool {
        (self.major, self.minor) == (version.major, version.minor)
            && self.patch.is_none_or(|patch| patch == version.patch)
    }

    pub fn exact(&self) -> Option<Version> {
        self.patch.map(|patch| Version::new(self.major, self.minor, patch))
    }

    pub fn minor(&self) -> u32 {
        self.minor
    }

    /// Parses without checking support: a stored spec may name a version that only a later release supports.
    pub(super) fn parse(text: &str) -> Result<Self> {
        match numbers(text).as_deref() {
            Some(&[major, minor]) => Ok(Self { major, minor, patch: None }),
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch: Some(patch) }),
            _ => Err(malformed(text, "an etcd release", "write one such as 3.5.16, or 3.5 for any patch")),
        }
    }

    pub(super) fn supported(self) -> Result<Self> {
        if self.major == 3 && SUPPORTED_MINORS.contains(&self.minor) {
            return Ok(self);
        }
        let (oldest, newest) = SUPPORTED_MINORS.into_inner();
        let fix = format!("choose a version from 3.{oldest} to 3.{newest}");
        Err(SpecError::new(format!("etcd {self} is not supported"), fix))
    }
}

fn numbers(text: &str) -> Option<Vec<u32>> {
    let text = text.trim();
    let digits = text.strip_prefix(['v', 'V']).unwrap_or(text);
    digits.split('.').map(|part| if part.starts_with('+') { None } else { part.parse().ok() }).collect()
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let release = text.split_once(['-', '+']).map_or(text, |(release, _suffix)| release);
        match numbers(release).as_deref() {
            Some(&[major, minor, patch]) => Ok(Self::new(major, minor, patch)),
            _ => Err(malformed(text, "a version", "write one such as 3.5.16").into_one_line()),
        }
    }
}

impl FromStr for VersionReq {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).and_then(Self::supported).map_err(SpecError::into_one_line)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl fmt::Display for VersionReq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.exact() {
            Some(version) => version.fmt(f),
            None => write!(f, "{}.{}", self.major, self.minor),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for VersionReq {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).map_err(SpecError::into_one_line)
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl From<VersionReq> for String {
    fn from(version: VersionReq) -> Self {
        version.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_drops_its_prefix_and_suffix() {
        for text in ["3.6.0", "v3.6.0", "3.6.0-rc.1", "3.6.0+git", " 3.6.0\n"] {
            assert_eq!(text.parse(), Ok(Version::new(3, 6, 0)), "{text}");
        }
        assert!("3.6".parse::<Version>().is_err());
    }

    #[test]
    fn a_minor_accepts_any_patch_and_a_patch_only_itself() {
        let accepts = |wanted: &str, version| wanted.parse::<VersionReq>().unwrap().accepts(version);
        assert!(accepts("3.5", Version::new(3, 5, 16)));
        assert!(!accepts("3.5", Version::new(3, 6, 0)));
        assert!(accepts("v3.5.16", Version::new(3, 5, 16)));
        assert!(!accepts("3.5.16", Version::new(3, 5, 1)));
    }

    #[test]
    fn only_supported_releases_can_be_asked_for() {
        for text in ["3.0", "3.8", "3.10", "2.3.7", "3", "3.5.", "3.+5", "3.6.0-rc.1", "latest", ""] {
            assert!(text.parse::<VersionReq>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_stored_version_may_be_newer_than_this_release() {
        assert_eq!(serde_json::from_str::<VersionReq>("\"3.8\"").unwrap().minor(), 8);
    }
}
