//! `pki init`: a CA and the three secrets, in a way that is safe to repeat and to interrupt.

mod secret;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use self::secret::Secret;
use super::authority::{self, Authority};
use super::check::parse_host;
use super::role::Role;
use super::{PkiError, disk};
use crate::spec::SecretNames;

const LOOPBACK: [&str; 3] = ["127.0.0.1", "::1", "localhost"];
const VALIDITY: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(100 * 366 * 24);

#[derive(Clone, Debug)]
pub struct InitOptions {
    /// Receives a folder for each secret, and `etcd-ca`.
    pub out: PathBuf,
    /// The nodes' addresses or DNS names.
    pub hosts: Vec<String>,
    pub names: SecretNames,
    /// Of the secrets' certificates. The CA lasts at least ten years.
    pub validity: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initialized {
    /// At least one certificate was issued.
    Created,
    Unchanged,
}

/// Issues whatever is missing, expired or short of a host. It never replaces a CA or drops a host.
pub fn init(options: &InitOptions) -> Result<Initialized, PkiError> {
    init_at(options, Timestamp::now())
}

fn init_at(options: &InitOptions, now: Timestamp) -> Result<Initialized, PkiError> {
    let InitOptions { out, hosts, names, validity } = options;
    check_options(options)?;
    let wanted = hosts.iter().map(String::as_str).chain(LOOPBACK);
    let mut hosts = wanted.map(normal_host).collect::<Result<BTreeSet<_>, _>>()?;

    disk::create_folder(out)?;
    let _lock = disk::lock(out)?;
    let existing = Authority::load(out)?;
    let open = |role: Role| Secret::open(out.join(role.secret(names)), role, existing.as_ref());
    let secrets = Role::ALL.into_iter().map(open).collect::<Result<Vec<_>, _>>()?;
    hosts.extend(secrets.iter().flat_map(Secret::hosts).cloned());

    let ca = existing.map_or_else(|| Authority::create(out, now, *validity), Ok)?;
    if let Some(fault) = ca.certificate.date_fault(now) {
        let fix = "check the clock, or choose an empty folder for a new CA";
        return Err(PkiError::new(out.join(authority::FOLDER).display(), fault, fix));
    }
    let mut outcome = Initialized::Unchanged;
    for secret in secrets.iter().filter(|secret| !secret.serves(&hosts, now)) {
        secret.issue(&ca, &hosts, now, *validity)?;
        outcome = Initialized::Created;
    }
    Ok(outcome)
}

fn check_options(InitOptions { names, validity, .. }: &InitOptions) -> Result<(), PkiError> {
    names.check()?;
    if Role::ALL.iter().any(|role| role.secret(names) == authority::FOLDER) {
        return Err(PkiError::new(
            authority::FOLDER,
            "is the CA's own folder",
            "give the secret another name",
        ));
    }
    if !VALIDITY.contains(validity) {
        let subject = format!("a validity of {}", humantime::format_duration(*validity));
        return Err(PkiError::new(subject, "is out of range", "choose from 1s to 100 years"));
    }
    Ok(())
}

/// One spelling for each host, so that another spelling is not taken for a new host.
fn normal_host(host: &str) -> Result<String, PkiError> {
    let host = host.trim();
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    Ok(parse_host(bare)?.to_str().trim_end_matches('.').to_ascii_lowercase())
}
