//! What goes into the log: changes, once each. A steady warden is silent.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use tracing::{debug, error, info, warn};

use crate::JOURNAL;
use crate::api::status::{Activity, Status};
use crate::execute::Failure;
use crate::model::{Call, Node, NodeState, Severity, Step};
use crate::spec;
use crate::store::journal::{self, Entry, Kind};

/// How long a wait or a warning must last to be logged. A shorter one is part of a start or an operation.
pub const LASTING: Duration = Duration::from_secs(2);

/// How long a step may keep failing before that is a warning.
const STUCK: Duration = Duration::from_secs(15);

macro_rules! at_severity {
    ($severity:expr, $($event:tt)+) => {
        match $severity {
            Severity::Info => info!($($event)+),
            Severity::Warning => warn!($($event)+),
            Severity::Error => error!($($event)+),
        }
    };
}

/// Logs steps, waits and warnings, and remembers enough not to repeat itself.
#[derive(Default)]
pub struct Log {
    /// The step that failed last, if none has succeeded since.
    pub failure: Option<String>,
    /// The gist of the last activity that was logged.
    waiting: Option<String>,
    activity: Lasting,
    warnings: Lasting,
    failures: Lasting,
}

/// Tells, once each, which texts have been present without a break for long enough.
#[derive(Default)]
struct Lasting(HashMap<String, Option<Instant>>);

impl Lasting {
    fn news<'a>(&mut self, present: &'a [String], now: Instant) -> Vec<&'a String> {
        self.news_after(present, now, LASTING)
    }

    fn news_after<'a>(&mut self, present: &'a [String], now: Instant, period: Duration) -> Vec<&'a String> {
        self.0.retain(|text, _| present.contains(text));
        let is_due = |text: &&String| {
            let untold_since = self.0.entry((*text).clone()).or_insert(Some(now));
            untold_since.take_if(|since| now.duration_since(*since) >= period).is_some()
        };
        present.iter().filter(is_due).collect()
    }
}

impl Log {
    pub fn begin(node: &Node, node_state: &NodeState) -> Self {
        let cluster = node_state.cluster.as_ref().map(|known| known.id.to_string());
        let member = node_state.member.as_ref().map(|own| &own.name);
        let version = env!("CARGO_PKG_VERSION");
        info!(target: JOURNAL, node = node.name, address = node.site.host, cluster, member, "etcd-warden {version} started");
        Self::default()
    }

    pub fn note_step(&mut self, step: &Step, outcome: &Result<(), Failure>) {
        match outcome {
            Ok(()) if is_routine(step) => debug!("{step}"),
            Ok(()) => info!(target: JOURNAL, "{step}"),
            Err(Failure::Outdated) => return debug!("{step}: things changed in the meantime"),
            Err(failure) => {
                let text = format!("{step}: {failure}");
                match failure {
                    _ if self.failure.as_ref() == Some(&text) => {}
                    // etcd refuses any change for five seconds after the last, and an election fails any call.
                    Failure::Etcd(_) | Failure::Blocked(_) => info!("{text}; trying again"),
                    _ => warn!("{text}; trying again"),
                }
                return self.failure = Some(text);
            }
        }
        self.failure = None;
    }

    /// Logs the changes of the spec and of the membership between two node states.
    pub fn note_node_state(&self, before: &NodeState, after: &NodeState) {
        let (Some(after), before) = (&after.cluster, before.cluster.as_deref()) else { return };
        let json = |spec: &spec::Spec| serde_json::to_string(&spec.redacted()).unwrap_or_default();
        let old = before.map(|known| &known.desired);
        if old != Some(&after.desired) {
            let (old, new) = (old.map(|old| json(&old.spec)), json(&after.desired.spec));
            info!(target: JOURNAL, old, new, "spec generation {} of cluster {} is in force", after.desired.generation, after.id);
        }
        let earlier = || before.iter().flat_map(|known| &known.members);
        for member in after.members.iter().filter(|member| !earlier().any(|earlier| earlier == *member)) {
            info!(target: JOURNAL, id = %member.id, peer = member.peer_urls.join(","), "member {} is a {}", member.label(), member.role);
        }
        for gone in earlier().filter(|earlier| after.members.iter().all(|member| member.id != earlier.id)) {
            info!(target: JOURNAL, id = %gone.id, "member {} has left", gone.label());
        }
    }

    pub fn note_status(&mut self, Status { warnings, routine_warnings, activity, .. }: &Status) {
        let now = Instant::now();
        for warning in self.warnings.news(warnings, now) {
            let severity =
                if routine_warnings.contains(warning) { Severity::Info } else { Severity::Warning };
            at_severity!(severity, "{warning}");
        }

        // A step is logged when it is taken.
        let gist = gist(&activity.message);
        let has_lasted = !self.activity.news(std::slice::from_ref(&gist), now).is_empty();
        let is_notable = activity.is(Activity::STEADY) || (has_lasted && !activity.is(Activity::WORKING));
        if is_notable && self.waiting.as_ref() != Some(&gist) {
            at_severity!(
                activity.severity,
                reason = activity.reason,
                fix = activity.fix,
                "{}",
                activity.message
            );
            self.waiting = Some(gist);
        }
        // etcd's refusals are routine for a few seconds, and a step that still fails after them is not.
        for failure in self.failures.news_after(self.failure.as_slice(), now, STUCK) {
            warn!("{failure}; still trying");
        }
    }

    /// Logs an event, and appends it to the journal. A full disk loses the entry and nothing else.
    pub fn note_event(&self, state_dir: &Path, entry: &Entry) {
        // These have lines of their own.
        if ![Kind::WardenStarted, Kind::WardenStopped, Kind::MemberLeft].iter().any(|kind| entry.is(*kind)) {
            at_severity!(entry.severity, target: JOURNAL, "{}", entry.text());
        }
        if let Err(error) = journal::append(state_dir, entry) {
            debug!("cannot append to the journal: {error}");
        }
    }
}

/// A message without its figures, since one that moves is no change.
fn gist(message: &str) -> String {
    message.replace(|c: char| c.is_ascii_digit() || c == '.', "")
}

/// Whether a step is too common for the log.
fn is_routine(step: &Step) -> bool {
    match step {
        Step::SaveState(_) | Step::Register(_) | Step::Call(Call::AdvanceLog { .. }) => true,
        Step::Maintenance(step) => step.is_periodic(),
        Step::Commit(commit) => commit.note.is_none(),
        _ => false,
    }
}

#[test]
fn only_what_lasts_is_told_and_only_once() {
    let (mut lasting, start) = (Lasting::default(), Instant::now());
    let both = ["lasting".to_owned(), "passing".to_owned()];
    assert!(lasting.news(&both, start).is_empty());
    assert!(lasting.news(&both[..1], start + LASTING / 2).is_empty());
    assert_eq!(lasting.news(&both, start + LASTING), ["lasting"]);
    assert!(lasting.news(&both[..1], start + LASTING * 9).is_empty());
}

#[test]
fn a_figure_with_a_fraction_is_no_change_either() {
    assert_eq!(gist("no answer within 1.5s"), gist("no answer within 3s"));
    assert_ne!(gist("no answer within 3s"), gist("connection refused"));
}
