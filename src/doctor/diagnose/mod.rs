//! Judging the facts. Each check has at least one finding, and each that is not good has a fix.

mod cluster;
mod network;
mod node;
#[cfg(test)]
mod tests;

use std::time::Duration;

use strum::IntoEnumIterator;

use super::examine::Facts;
use super::{Check, Finding, Grade};

const GIVE_A_SPEC: &str = "pass --spec FILE, or --join with a member's client URL";

pub fn diagnose(facts: &Facts) -> Vec<Finding> {
    let remarks = |check| match check {
        Check::Warden => [node::warden(facts)].into_iter().chain(node::spec(facts)).collect(),
        Check::Certificates => node::certificates(facts),
        Check::Ports => network::ports(facts),
        Check::Peers => network::peers(facts),
        Check::Clock => network::clock(facts),
        Check::Fsync => vec![node::fsync(facts)],
        Check::Disk => vec![node::disk(facts)],
        Check::Quota => vec![cluster::quota(facts)],
        Check::Versions => cluster::versions(facts),
        Check::Tolerance => vec![cluster::tolerance(facts)],
        Check::Backups => vec![cluster::backups(facts)],
    };
    let findings = |check| {
        let finding = move |Remark { result, message, fix }| Finding { check, result, message, fix };
        remarks(check).into_iter().map(finding)
    };
    Check::iter().flat_map(findings).collect()
}

/// A [`Finding`] without the name of its check.
struct Remark {
    result: Grade,
    message: String,
    fix: Option<String>,
}

fn ok(message: impl Into<String>) -> Remark {
    Remark { result: Grade::Ok, message: message.into(), fix: None }
}

impl Grade {
    fn with(self, message: impl Into<String>, fix: impl Into<String>) -> Remark {
        Remark { result: self, message: message.into(), fix: Some(fix.into()) }
    }

    /// A remark from an error that may end in advice of its own, after a semicolon.
    fn advised(self, text: &str, otherwise: &str) -> Remark {
        let (message, fix) = text.rsplit_once("; ").unwrap_or((text, otherwise));
        self.with(message, fix)
    }

    /// A remark from a message that may have its own fix on the next line.
    fn explained(self, text: &str, otherwise: &str) -> Remark {
        let (message, fix) = text.split_once("\n  fix: ").unwrap_or((text, otherwise));
        self.with(message, fix)
    }
}

/// The complaints, or `all_well` if there are none.
fn or_else(complaints: impl Iterator<Item = Remark>, all_well: impl FnOnce() -> Remark) -> Vec<Remark> {
    let complaints: Vec<_> = complaints.collect();
    if complaints.is_empty() { vec![all_well()] } else { complaints }
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}
