//! What goes into the journal: the differences between one status and the next, and the member's exits.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::log::LASTING;
use crate::api::status::{Counters, MemberStatus, Status};
use crate::model::{MemberId, Role, Severity};
use crate::node::Exit;
use crate::spec::Span;
use crate::store::journal::{Entry, Kind, Subject};

/// Finds the events. It does no I/O, and its only clock is the time of each status.
#[derive(Default)]
pub struct Events {
    pub counters: Counters,
    faults: BTreeMap<Fault, Onset>,
    leader: Option<MemberId>,
    /// The members as a quorum last listed them, and whether each counted towards the size.
    members: BTreeMap<Subject, bool>,
    without_quorum_at: Option<Timestamp>,
}

/// Something that begins, and later ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    NoQuorum,
    Alarm(String),
    Lost(Subject),
}

struct Onset {
    entry: Entry,
    is_told: bool,
}

fn subject(member: &MemberStatus) -> Subject {
    Subject { id: member.id, name: member.name.clone() }
}

/// Nothing if the clock was set back.
fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

impl Events {
    /// The entry for an exit of this node's member. A crash loop gets one, and is counted in full.
    pub fn exit(&mut self, member: &Subject, exit: Exit, is_leaving: bool) -> Option<Entry> {
        self.counters.member_restarts += u64::from(!is_leaving);
        let severity = if is_leaving { Severity::Info } else { Severity::Warning };
        let entry = Entry::new(exit.time, severity, Kind::MemberExited, format!("{} is down", member.name));
        (!exit.is_repeat).then(|| entry.with_detail(Some(exit.why)).about(member))
    }

    /// The entries for what is new in `status`.
    pub fn observe(&mut self, status: &Status) -> Vec<Entry> {
        let is_known = status.cluster_id.is_some() && !status.is_denied() && !status.founding;
        let now = status.observed_at;
        let last =
            std::mem::replace(&mut self.without_quorum_at, (is_known && !status.quorum).then_some(now));
        self.counters.no_quorum_milliseconds += last.map_or(0, |last| between(last, now).as_millis() as u64);
        if !is_known {
            return vec![];
        }
        let mut entries = if status.quorum { self.departures(status) } else { vec![] };
        entries.extend(self.ended_faults(status));
        entries.extend(self.lasting_faults(status));
        entries.extend(self.new_leader(status));
        entries
    }

    /// Also counts a replacement for each successor beyond the size, and for each loss that goes below it.
    fn departures(&mut self, status: &Status) -> Vec<Entry> {
        let counts = |member: &MemberStatus| member.role == Role::Voter && !member.boot;
        let members = status.members.iter().map(|member| (subject(member), counts(member))).collect();
        let before = std::mem::replace(&mut self.members, members);
        let [then, now] = [&before, &self.members].map(|all| all.values().filter(|counts| **counts).count());
        if let Some(size) = status.size.filter(|_| !before.is_empty()) {
            let replaced = now.saturating_sub(then.max(size)) + then.min(size).saturating_sub(now);
            self.counters.replacements += replaced as u64;
        }
        let gone = before.into_keys().filter(|old| status.members.iter().all(|member| member.id != old.id));
        let entry = |member: Subject| {
            self.faults.remove(&Fault::Lost(member.clone()));
            let message = format!("{} has left the cluster", member.name);
            Entry::new(status.observed_at, Severity::Info, Kind::MemberLeft, message).about(&member)
        };
        gone.map(entry).collect()
    }

    /// Only a quorum shows that a fault is over.
    fn ended_faults(&mut self, status: &Status) -> Vec<Entry> {
        let present = faults(status);
        let has_ended = |fault: &Fault, _: &mut Onset| status.quorum && !present.contains_key(fault);
        let ended = self.faults.extract_if(.., has_ended).filter(|(_, onset)| onset.is_told);
        let entry = |(fault, Onset { entry, .. }): (Fault, Onset)| {
            let (kind, message) = match fault {
                Fault::NoQuorum => (Kind::QuorumBack, "quorum is back".into()),
                Fault::Alarm(alarm) => (Kind::AlarmCleared, format!("the alarm {alarm} is lifted")),
                Fault::Lost(member) => (Kind::MemberBack, format!("{} is back", member.name)),
            };
            let lasted = Duration::from_secs(between(entry.time, status.observed_at).as_secs());
            let ending = Entry::new(status.observed_at, Severity::Info, kind, message);
            Entry { member: entry.member, ..ending.with_detail(Some(format!("after {}", Span(lasted)))) }
        };
        ended.map(entry).collect()
    }

    /// A fault is told once it has outlasted an election, with the time at which it began.
    fn lasting_faults(&mut self, status: &Status) -> Vec<Entry> {
        let is_due = |(fault, entry): (Fault, Entry)| {
            let is_sure = matches!(fault, Fault::Alarm(_));
            let onset = self.faults.entry(fault).or_insert(Onset { entry, is_told: false });
            let has_lasted = is_sure || between(onset.entry.time, status.observed_at) >= LASTING;
            (has_lasted && !std::mem::replace(&mut onset.is_told, true)).then(|| onset.entry.clone())
        };
        faults(status).into_iter().filter_map(is_due).collect()
    }

    fn new_leader(&mut self, status: &Status) -> Option<Entry> {
        let leader = status.members.iter().find(|member| member.leader)?;
        self.leader.replace(leader.id).filter(|last| *last != leader.id)?;
        self.counters.leader_changes += 1;
        let message = format!("{} is the leader", leader.name);
        Some(
            Entry::new(status.observed_at, Severity::Info, Kind::LeaderChanged, message)
                .about(&subject(leader)),
        )
    }
}

/// The faults that `status` shows. Without quorum no member is healthy, and only a silent one is lost.
fn faults(status: &Status) -> BTreeMap<Fault, Entry> {
    let entry = |severity, kind, message: String| Entry::new(status.observed_at, severity, kind, message);
    let mut faults = BTreeMap::new();
    if !status.quorum {
        let severity =
            if status.activity.severity == Severity::Info { Severity::Info } else { Severity::Error };
        let lost = entry(severity, Kind::QuorumLost, "quorum is lost".into());
        faults.insert(Fault::NoQuorum, lost.with_detail(Some(&status.activity.message)));
    }
    if let Some(alarm) = &status.maintenance.alarm {
        let raised = entry(Severity::Error, Kind::AlarmRaised, format!("etcd has raised the alarm {alarm}"));
        faults.insert(Fault::Alarm(alarm.clone()), raised);
    }
    let is_lost =
        |it: &&MemberStatus| it.role == Role::Voter && !it.healthy && (status.quorum || !it.running);
    for member in status.members.iter().filter(is_lost) {
        let hold = status.slot.as_ref().filter(|hold| hold.member == member.id);
        let severity = if hold.is_some() { Severity::Info } else { Severity::Warning };
        let detail = hold.map(|hold| format!("for a {}", hold.purpose)).or(member.error.clone());
        let lost = entry(severity, Kind::MemberLost, format!("{} is lost", member.name)).with_detail(detail);
        faults.insert(Fault::Lost(subject(member)), lost.about(&subject(member)));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Purpose;
    use crate::plan::plan;
    use crate::plan::tests::case::Case;

    /// What a warden tells of these cases, each at its second, and what it has counted.
    fn told<const N: usize>(cases: [(i64, Case); N]) -> (Vec<String>, Counters) {
        let mut events = Events::default();
        let entries = cases.into_iter().flat_map(|(second, case)| {
            let world = case.here(|world| world.now = Timestamp::from_second(second).unwrap()).world();
            events.observe(&Status::new(&world, &plan(&world), None))
        });
        let line = |it: Entry| format!("{} {} {}", it.time.as_second(), it.severity, it.text());
        (entries.map(line).collect(), events.counters)
    }

    #[test]
    fn an_outage_is_told_once_from_when_it_began_and_an_election_is_none() {
        let dark = || Case::of(3).cut_off(1).gone(2).gone(3).without_quorum(1);
        let electing = Case::of(3).cut_off(1).cut_off(2).cut_off(3).without_quorum(1);
        let (lines, counters) = told([
            (0, Case::of(3)),
            (5, electing),
            (6, Case::of(3).led_by(2)),
            (10, dark()),
            (13, dark()),
            (40, dark()),
            (80, Case::of(3).led_by(2).gone(3)),
            (90, Case::of(3).led_by(2)),
        ]);
        let expected = [
            "6 info m2 is the leader",
            "10 error quorum is lost",
            "10 warning m2 is lost: no answer",
            "10 warning m3 is lost: no answer",
            "80 info quorum is back: after 1m 10s",
            "80 info m2 is back: after 1m 10s",
            "90 info m3 is back: after 1m 20s",
        ];
        let agree = lines.len() == expected.len()
            && lines.iter().zip(expected).all(|(it, head)| it.starts_with(head));
        assert!(agree, "{lines:#?}");
        assert_eq!((counters.no_quorum_milliseconds, counters.leader_changes), (71_000, 1));
    }

    #[test]
    fn a_reboot_takes_no_person_and_an_alarm_does() {
        let rebooting = || Case::of(3).holds(3, Purpose::Drain).gone(3);
        let full = Case::of(3).probe(1, |probe| probe.alarms = vec!["NOSPACE".into()]);
        let expected = [
            "0 info m3 is lost: for a drain",
            "9 info m3 is back: after 9s",
            "9 error etcd has raised the alarm NOSPACE",
            "12 info the alarm NOSPACE is lifted: after 3s",
        ];
        assert_eq!(told([(0, rebooting()), (5, rebooting()), (9, full), (12, Case::of(3))]).0, expected);
    }

    #[test]
    fn a_replacement_counts_once_in_either_order_and_a_resize_is_none() {
        let count = |cases: [Case; 3]| told(cases.map(|case| (0, case))).1.replacements;
        assert_eq!(count([Case::of(3), Case::of(4).size(3), Case::of(4).size(3).unlisted(2)]), 1);
        assert_eq!(count([Case::of(3), Case::of(2).size(3), Case::of(2).size(3).voter(4)]), 1);
        assert_eq!(count([Case::of(3), Case::of(4), Case::of(3)]), 0);
    }
}
