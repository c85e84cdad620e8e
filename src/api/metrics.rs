//! `/metrics`, drawn from the last status. The names are a public interface. What is not known has no series.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::status::{Counters, Status, TlsStatus};
use crate::model::{Role, Stage, Verdict};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn render(status: Option<&Status>) -> String {
    let mut page = Page(Registry::with_prefix("etcd_warden"));
    page.family("build_info", "The warden's release", "version", [(env!("CARGO_PKG_VERSION"), 1)]);
    if let Some(status) = status {
        page.warden(status);
        page.members(status);
        page.maintenance(status);
        if status.quorum {
            page.way_back(status);
        }
        page.counters(status.counters);
        status.tls.iter().for_each(|tls| page.certificates(tls, status.gate.is_some()));
    }
    let mut text = String::new();
    encode(&mut text, &page.0).ok();
    text
}

struct Page(Registry);

fn number(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        let gauge = Gauge::<i64>::default();
        gauge.set(number(value));
        self.0.register(name, help, gauge);
    }

    fn seconds(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }

    fn counter(&mut self, name: &str, help: &str, value: f64) {
        let counter = Counter::<f64, AtomicU64>::default();
        counter.inc_by(value);
        self.0.register(name, help, counter);
    }

    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        series: impl IntoIterator<Item = (&'a str, i64)>,
    ) {
        let family = Family::<[(&str, String); 1], Gauge>::default();
        for (key, value) in series {
            // A boot member may have any name, and the encoder escapes nothing.
            family.get_or_create(&[(label, key.replace(['\\', '"', '\n'], "_"))]).set(value);
        }
        self.0.register(name, help, family);
    }

    fn warden(&mut self, status: &Status) {
        self.gauge("has_quorum", "Whether this warden reaches a quorum", status.quorum);
        self.gauge("access_denied", "Whether etcd's authentication refuses this warden", status.is_denied());
        self.gauge("cluster_ready", "Whether the cluster is healthy and as the spec asks", status.ready);
        let coordinates = status.coordinator.as_ref() == Some(&status.node);
        self.gauge("is_coordinator", "Whether this warden coordinates", coordinates);
        self.gauge("paused", "Whether the spec is paused", status.paused);
        let is_refused = status.spec_problem.is_some();
        self.gauge("spec_refused", "Whether this node's spec file or resource is not in force", is_refused);
        let differs = !status.spec_drift.is_empty();
        self.gauge("spec_file_differs", "Whether this node's spec file differs from the live spec", differs);
        let activity = [(&*status.activity.reason, 1)];
        self.family("activity_info", "What this warden does or waits for", "reason", activity);
        let time = status.observed_at.as_second();
        self.gauge("last_observation_timestamp_seconds", "When this warden last looked at the cluster", time);
    }

    fn counters(&mut self, counted: Counters) {
        let restarts = counted.member_restarts as f64;
        self.counter("member_restarts", "Exits of this node's member that no warden asked for", restarts);
        self.counter(
            "replacements",
            "Members of the cluster that were replaced",
            counted.replacements as f64,
        );
        self.counter(
            "leader_changes",
            "Changes of leader that this warden has seen",
            counted.leader_changes as f64,
        );
        let without_quorum = counted.no_quorum_milliseconds as f64 / 1e3;
        self.counter("no_quorum_seconds", "Time in which this warden reached no quorum", without_quorum);
    }

    fn members(&mut self, status: &Status) {
        let voters = status.members.iter().filter(|member| member.role == Role::Voter);
        self.gauge("desired_members", "The size in the spec", status.size.unwrap_or_default());
        self.gauge("voters", "Voting members", voters.clone().count());
        let healthy = voters.clone().filter(|voter| voter.healthy).count();
        self.gauge("healthy_voters", "Voting members that serve reads through a quorum", healthy);
        let spare = status.failure_tolerance;
        self.gauge("failure_tolerance", "How many more voters can fail without the loss of quorum", spare);
        let health = voters.map(|voter| (&*voter.name, voter.healthy.into()));
        self.family("member_healthy", "Whether a voter serves reads through a quorum", "member", health);
        let sizes = status.members.iter().filter_map(|member| Some((&*member.name, number(member.db_size?))));
        self.family("member_database_size_bytes", "The size of a member's database file", "member", sizes);
    }

    fn maintenance(&mut self, Status { maintenance, .. }: &Status) {
        let last = maintenance.last_backup.as_ref().map_or(0, |last| last.time.as_second());
        self.gauge("last_backup_timestamp_seconds", "When the last scheduled backup began, or 0", last);
        self.gauge("backup_failing", "Whether the last scheduled backup failed", maintenance.backup_failing);
        if let Some(interval) = maintenance.backup_interval_seconds {
            self.gauge("backup_interval_seconds", "The spec's time between backups", interval);
        }
        if let Some(quota) = maintenance.quota_bytes {
            self.gauge("quota_bytes", "The spec's limit on a member's database file", quota);
        }
        self.gauge("alarm_raised", "Whether etcd refuses writes under an alarm", maintenance.alarm.is_some());
        self.gauge("members_diverged", "Whether the members hold different data", maintenance.diverged);
    }

    fn way_back(&mut self, Status { maintenance, .. }: &Status) {
        let unsaved = maintenance.unsaved_seconds.map_or(f64::INFINITY, |seconds| seconds as f64);
        self.seconds(
            "backup_unsaved_seconds",
            "The writes that would be lost if every member were gone",
            unsaved,
        );
        self.gauge(
            "backup_off_masters",
            "Whether some backup is known to be off the masters",
            maintenance.off_masters,
        );
        self.gauge(
            "backup_continuous_behind",
            "Whether changes wait more than 5 s to be saved",
            maintenance.continuous_behind,
        );
        let local = maintenance.last_local_backup.map_or(0, |last| last.time.as_second());
        self.gauge(
            "last_local_backup_timestamp_seconds",
            "When this node's newest own backup began, or 0",
            local,
        );
        let has_failed = maintenance.drills.iter().any(|drill| drill.result == Verdict::Failed);
        self.gauge(
            "drill_failing",
            "Whether the last drill of the destination or of this node failed",
            has_failed,
        );
        let drill = maintenance.drills.first();
        self.family(
            "last_drill_info",
            "The last drill's result",
            "result",
            [(drill.map_or("none", |it| it.result.into()), 1)],
        );
        self.gauge(
            "last_drill_timestamp_seconds",
            "When the last drill ended, or 0",
            drill.map_or(0, |it| it.time.as_second()),
        );
        let took = drill.and_then(|it| it.restore_milliseconds).map_or(0.0, |took| took as f64 / 1e3);
        self.seconds("last_drill_restore_seconds", "How long the last drill took to restore, or 0", took);
    }

    fn certificates(&mut self, tls: &TlsStatus, is_at_gate: bool) {
        let ends = tls.certificates.iter().map(|it| (&*it.name, it.not_after.as_second()));
        let help = "When an installed certificate expires";
        self.family("certificate_expiry_timestamp_seconds", help, "certificate", ends);
        self.gauge("secrets_usable", "Whether this node's secrets pass every check", tls.secrets_usable);
        let is_at_gate = is_at_gate || tls.ca_rotation.is_some_and(Stage::is_gate);
        self.gauge(
            "ca_rotation_at_gate",
            "Whether a CA rotation or a move to TLS waits for a person",
            is_at_gate,
        );
    }
}
