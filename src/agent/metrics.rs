//! `/metrics`, drawn from the last status. The names are public surface.

use std::sync::atomic::AtomicI64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::status::Status;
use crate::plan::Role;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn render(status: Option<&Status>) -> String {
    let mut registry = Registry::with_prefix("etcd_warden");
    for (name, help, value) in status.iter().flat_map(|status| gauges(status)) {
        let gauge = Gauge::<i64, AtomicI64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    if let Some(tls) = status.and_then(|status| status.tls.as_ref()) {
        tls.register_metrics(&mut registry);
    }
    let mut text = String::new();
    encode(&mut text, &registry).ok();
    text
}

fn gauges(status: &Status) -> [(&'static str, &'static str, i64); 12] {
    let number = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let voters = status.members.iter().filter(|member| member.role == Role::Voter);
    [
        ("has_quorum", "Whether this warden reaches a quorum", status.quorum.into()),
        ("cluster_ready", "Whether the cluster is healthy and as the spec asks", status.ready.into()),
        (
            "is_coordinator",
            "Whether this warden coordinates",
            (status.coordinator.as_ref() == Some(&status.node)).into(),
        ),
        ("desired_members", "The size in the spec", number(status.size.unwrap_or_default())),
        ("voters", "Voting members", number(voters.clone().count())),
        (
            "healthy_voters",
            "Voting members that serve reads through a quorum",
            number(voters.filter(|voter| voter.healthy).count()),
        ),
        (
            "failure_tolerance",
            "How many more voters can fail without the loss of quorum",
            number(status.failure_tolerance),
        ),
        (
            "last_backup_timestamp_seconds",
            "When the last scheduled backup began, or 0",
            status.upkeep.last_backup.as_ref().map_or(0, |last| last.time.as_second()),
        ),
        ("backup_failing", "Whether the last scheduled backup failed", status.upkeep.backup_failing.into()),
        ("alarm_raised", "Whether etcd refuses writes under an alarm", status.upkeep.alarm.is_some().into()),
        ("members_diverged", "Whether the members hold different data", status.upkeep.diverged.into()),
        (
            "last_observation_timestamp_seconds",
            "When this warden last looked at the cluster",
            status.observed_at.as_second(),
        ),
    ]
}
