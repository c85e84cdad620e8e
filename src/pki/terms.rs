//! The hosts and the validity that certificates are issued with.

use std::time::Duration;

use jiff::Timestamp;

use super::PkiError;
use super::hosts::Hosts;
use super::profile::Profiles;
use crate::spec::Span;

/// What the certificates that are issued together have in common.
pub(super) struct Terms {
    pub hosts: Hosts,
    pub now: Timestamp,
    pub validity: Duration,
}

impl Terms {
    pub fn new(
        hosts: &[impl AsRef<str>],
        now: Timestamp,
        validity: Option<Duration>,
    ) -> Result<Self, PkiError> {
        let profiles = Profiles::get()?;
        let mut hosts = Hosts::parse(hosts)?;
        hosts.extend(&profiles.loopback);
        Ok(Self { hosts, now, validity: check_validity(validity.unwrap_or(profiles.validity))? })
    }
}

pub(super) fn check_validity(validity: Duration) -> Result<Duration, PkiError> {
    if (Duration::from_secs(1)..=Duration::from_hours(100 * 366 * 24)).contains(&validity) {
        return Ok(validity);
    }
    let subject = format!("a validity of {}", Span(validity));
    Err(PkiError::new(subject, "is out of range", "choose from 1s to 100 years"))
}
