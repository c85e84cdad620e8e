//! The rules that a spec must meet, wherever it came from.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::{Result, SpecError, require};
use super::names::{check_secret_name, is_made_of, is_subdomain};
use super::{SecretNames, Security, Span, Spec, Tls, Version, VersionReq, env};

const MAX_SIZE: usize = 9;
/// The largest spec, as JSON.
/// Each member's registration repeats most of it, and every warden reads them all at every observation.
const MAX_BYTES: usize = 64 << 10;

/// The range of `healing.replaceAfter`. Its end is as good as never, and keeps a deadline from overflowing.
const REPLACE_AFTER: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(100 * 366 * 24);

impl Spec {
    /// Refuses a spec that cannot be run, and returns warnings about one that can.
    pub fn check(&self) -> Result<Vec<String>> {
        self.check_on(None).map(|()| self.warnings())
    }

    /// Checks the whole spec: its length too, and `pod.etcdEnv` for its version or else the `running` one.
    pub fn check_on(&self, running: Option<Version>) -> Result<()> {
        self.check_form()?;
        self.check_length()?;
        env::check(&self.pod.etcd_env, self.version.map(|it| it.minor()).or(running.map(|it| it.minor)))
    }

    /// A copy without the values that must not reach a member of that version.
    pub fn without_refused(&self, version: Version) -> Self {
        let mut spec = self.clone();
        spec.repository.take_if(|repository| check_repository(repository).is_err());
        spec.image_tag.take_if(|tag| check_image_tag(tag).is_err());
        spec.pod.drop_malformed();
        env::drop_harmful(&mut spec.pod.etcd_env, version.minor);
        if !spec.pod.annotations.is_empty() && spec.check_length().is_err() {
            spec.pod.annotations.clear();
        }
        spec
    }

    fn check_length(&self) -> Result<()> {
        let length = serde_json::to_vec(self).map_or(0, |json| json.len());
        if length <= MAX_BYTES {
            return Ok(());
        }
        let (taken, allowed) = (length.div_ceil(1024), MAX_BYTES >> 10);
        let cause = format!("the spec takes {taken} KiB as JSON, and may take {allowed}");
        Err(SpecError::new(cause, "shorten it; pod.annotations is the likely place"))
    }

    /// Checks only the rules that every release has had, which any running cluster's spec therefore meets.
    pub fn check_form(&self) -> Result<()> {
        check_size(self.size).map_err(|e| e.at("size"))?;
        self.version.map(VersionReq::supported).transpose().map_err(|e| e.at("version"))?;
        self.repository.as_deref().map_or(Ok(()), check_repository).map_err(|e| e.at("repository"))?;
        self.image_tag.as_deref().map_or(Ok(()), check_image_tag).map_err(|e| e.at("imageTag"))?;
        match &self.tls {
            Some(Tls::Static(secrets)) => secrets.names().check()?,
            Some(Tls::CaSecret(name)) => check_secret_name(name).map_err(|e| e.at("TLS.caSecret"))?,
            None => {}
        }
        self.auth_secret.as_deref().map_or(Ok(()), check_secret_name).map_err(|e| e.at("authSecret"))?;
        self.check_transport()?;
        self.check_boot_endpoint().map_err(|e| e.at("selfHosted.bootMemberClientEndpoint"))?;
        if !REPLACE_AFTER.contains(&self.replace_after()) {
            let cause = format!("{} is out of range", Span(self.replace_after()));
            let fix = "choose from 1s to 100 years; the default is 5m";
            return Err(SpecError::new(cause, fix).at("healing.replaceAfter"));
        }
        self.upgrade.check()?;
        self.backup.iter().try_for_each(|backup| backup.check())?;
        self.defrag.iter().try_for_each(|defrag| defrag.check())?;
        self.pod.check()
    }

    fn check_boot_endpoint(&self) -> Result<()> {
        let Some(url) = self.boot_endpoint() else { return Ok(()) };
        check_endpoint(url)?;
        if url.starts_with("https:")
            && self.tls.is_none()
            && self.transport.clients != Some(Security::AutoTls)
        {
            let cause = "is https, but the spec has no TLS secrets to connect with";
            let fix = "add TLS.static or TLS.caSecret, or use the boot member's http URL";
            return Err(SpecError::new(cause, fix));
        }
        Ok(())
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.size.is_multiple_of(2) {
            let (even, odd) = (self.size, self.size.saturating_sub(1));
            warnings.push(format!("size: {even} is even, and survives no more failures than {odd}"));
        }
        if let Some(fault) = self.version.and_then(|it| Some(it.exact()?.known_fault()?.one_line())) {
            warnings.push(format!("version: {fault}"));
        }
        warnings.extend(self.transport_warnings());
        if self.keeps_boot_members() && self.boot_endpoint().is_none() {
            let field = "selfHosted.skipBootMemberRemoval";
            warnings.push(format!("{field}: has no effect without bootMemberClientEndpoint"));
        }
        warnings
    }
}

impl SecretNames {
    pub(crate) fn check(&self) -> Result<()> {
        check_secret_name(&self.peer).map_err(|e| e.at("TLS.static.member.peerSecret"))?;
        check_secret_name(&self.server).map_err(|e| e.at("TLS.static.member.serverSecret"))?;
        check_secret_name(&self.operator).map_err(|e| e.at("TLS.static.operatorSecret"))
    }
}

fn check_size(size: usize) -> Result<()> {
    let cause = match size {
        1..=MAX_SIZE => return Ok(()),
        0 => "0 would destroy the cluster".to_owned(),
        _ => format!("{size} is too many members"),
    };
    Err(SpecError::new(cause, format!("choose from 1 to {MAX_SIZE}; 3 and 5 are usual")))
}

/// Accepts `http(s)://host:port` and nothing more. A URL parser would also take a default port, a
/// path, credentials and `10.1` for an address, each of which is a mistake here.
fn check_endpoint(endpoint: &str) -> Result<()> {
    let authority = endpoint.strip_prefix("https://").or_else(|| endpoint.strip_prefix("http://"));
    let host_and_port = authority.and_then(|it| it.rsplit_once(':'));
    let is_valid = host_and_port.is_some_and(|(host, port)| is_host(host) && is_port(port));
    let fix =
        "write the boot member's client URL, such as https://192.0.2.1:12379 or http://[2001:db8::1]:12379";
    require(is_valid, endpoint, "of the form http(s)://HOST:PORT", fix)
}

fn is_host(host: &str) -> bool {
    if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        address.parse::<Ipv6Addr>().is_ok()
    } else if host.chars().all(|c| c.is_ascii_digit() || c == '.') {
        host.parse::<Ipv4Addr>().is_ok()
    } else {
        is_subdomain(&host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase())
    }
}

fn is_port(port: &str) -> bool {
    !port.starts_with('+') && port.parse::<u16>().is_ok_and(|port| port != 0)
}

pub fn parse_repository(text: &str) -> Result<String, String> {
    check_repository(text).map(|()| text.into()).map_err(SpecError::into_one_line)
}

fn check_repository(repository: &str) -> Result<()> {
    // A colon is a registry's port, except in the last part, where it would begin a tag.
    let (registry, image) = repository.rsplit_once('/').unwrap_or((repository, repository));
    let is_valid = registry.split('/').all(|part| is_made_of(part, "._-:[]")) && is_made_of(image, "._-");
    let fix = "write one such as quay.io/coreos/etcd; the tag comes from version or imageTag";
    require(is_valid, repository, "an image repository without a tag", fix)
}

fn check_image_tag(tag: &str) -> Result<()> {
    const MAX_LENGTH: usize = 128;
    let example = tag.replace("{version}", "3.5.16");
    let is_valid =
        example.len() <= MAX_LENGTH && is_made_of(&example, "._-") && !example.starts_with(['.', '-']);
    require(is_valid, tag, "an image tag", "write one such as \"v{version}\" or 3.5.16-0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_is_from_one_to_nine() {
        let accepted: Vec<usize> = (0..20).filter(|size| Spec::of_size(*size).check().is_ok()).collect();
        assert_eq!(accepted, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    }

    #[test]
    fn an_even_size_and_plain_http_warn() {
        let warnings = Spec::of_size(4).check().unwrap();
        assert_eq!(warnings[0], "size: 4 is even, and survives no more failures than 3");
        assert!(warnings[1].contains("plain HTTP"));
    }

    #[test]
    fn a_spec_is_refused_above_the_stated_length() {
        let annotated = |length| {
            let mut spec = Spec::of_size(5);
            spec.pod.annotations.insert("note".into(), "x".repeat(length));
            spec
        };
        assert!(annotated(65_000).check().is_ok());
        let refusal = annotated(1_000_000).check().unwrap_err().to_string();
        assert!(refusal.contains("977 KiB as JSON, and may take 64"));
        assert_eq!(annotated(1_000_000).without_refused(Version::new(3, 6, 0)), Spec::of_size(5));
    }

    #[test]
    fn a_repository_may_have_a_port_but_no_tag() {
        for text in ["etcd", "quay.io/coreos/etcd", "mirror.example:5000/etcd"] {
            assert_eq!(check_repository(text), Ok(()));
        }
        for text in ["etcd:v3", "quay.io/coreos/etcd:v3.5.16", "https://quay.io/etcd", "quay.io/", "a b"] {
            assert!(check_repository(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_endpoint_is_a_scheme_an_address_or_name_and_a_port_and_nothing_else() {
        for text in ["http://192.0.2.1:80", "https://[2001:db8::1]:2379", "https://Boot.example.com.:2379"] {
            assert_eq!(check_endpoint(text), Ok(()));
        }
        let texts = "boot:2379 unix://boot:2379 http://boot http://:2379 http://boot:0 http://boot:70000
            http://::1:2379 http://10.1:2379 http://u:p@boot:2379 http://boot:2379/v3 http://a:1,http://b:1";
        for text in texts.split_whitespace() {
            assert!(check_endpoint(text).is_err(), "{text}");
        }
    }
}
