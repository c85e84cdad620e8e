//! Judging the facts. Each check has at least one finding, and each that is not good has a fix.

mod auth;
mod cluster;
mod network;
mod node;
mod remark;
#[cfg(test)]
mod tests;

use strum::IntoEnumIterator;

use self::remark::Remark;
use super::examine::Facts;
use super::{Check, Finding};

pub fn diagnose(facts: &Facts) -> Vec<Finding> {
    let remarks = |check| match check {
        Check::Warden => [node::warden(facts)].into_iter().chain(node::spec(facts)).collect(),
        Check::Certificates => node::certificates(facts),
        Check::Ports => network::ports(facts),
        Check::Peers => network::peers(facts),
        Check::Auth => auth::auth(facts),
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
