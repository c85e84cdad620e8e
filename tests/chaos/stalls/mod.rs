//! Whether writes stalled only while the injected faults alone had taken a majority or the leader.
//!
//! A stall is judged by the voters that acknowledged the last write before it. A warden that changes them,
//! and so turns a fault that was survivable into an outage, cannot blame the fault.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use crate::record::{Effect, Harm, Host, Member, Record, Time, View, majority};

/// How much of a stall may go without a cause. It is less than an election, so a needless one shows.
pub const TOLERANCE: Duration = Duration::from_secs(1);
/// etcd's election timeout is 1 to 2 s. A leader that is cut off one way first takes as long to step down.
pub const ELECTION: Duration = Duration::from_secs(5);
/// From the end of a fault until a member serves again: a restart or a reconnection, and an election.
pub const RECOVERY: Duration = Duration::from_secs(10);
/// A warden acts on evidence up to this old, so a change that lands this soon after a fault is not its doing.
pub const IN_FLIGHT: Duration = Duration::from_secs(3);
/// etcd's timeout of a write to a peer, and the same again as it closes that connection.
const BLOCKED_WRITE: Duration = Duration::from_secs(10);
/// A hiccup of the machine that is this long can itself cause an election.
const DEPOSING_HICCUP: Duration = Duration::from_millis(800);
const STEP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Cause {
    #[strum(to_string = "faults took the majority")]
    Majority,
    #[strum(to_string = "a fault took the leader")]
    Leader,
    #[strum(to_string = "a pause inherent in this etcd")]
    Inherent,
    #[strum(to_string = "a restart among one or two voters, or one that a fault overtook")]
    Restart,
    #[strum(to_string = "an alarm was raised")]
    Alarm,
    #[strum(to_string = "the machine stood still")]
    Machine,
}

#[derive(Debug)]
pub struct Stall {
    pub during: Range<Time>,
    pub causes: Vec<Cause>,
    /// The part that no cause covers.
    pub uncovered: Duration,
}

impl Stall {
    pub fn length(&self) -> Duration {
        self.during.end - self.during.start
    }

    pub fn is_explained(&self) -> bool {
        self.uncovered <= TOLERANCE
    }
}

/// Every gap between writes that is longer than the tolerance, with its causes.
pub fn stalls(record: &Record) -> Vec<Stall> {
    let mut times: Vec<_> = record.writes.values().flatten().chain(&record.other_writes).copied().collect();
    times.extend([Time::ZERO, record.end]);
    times.sort();
    let judge = Judge::new(record);
    let gaps = times.array_windows().filter(|[from, to]| *to - *from > TOLERANCE);
    gaps.map(|[from, to]| judge.stall(*from..*to)).collect()
}

/// The share of the run in which a stall would have had no excuse. It says how much the check could see.
pub fn share_without_excuse(record: &Record) -> f32 {
    let (judge, seconds) = (Judge::new(record), 0..=record.end.as_secs());
    let unexcused = seconds.clone().map(Time::from_secs).filter(|at| judge.cause(&(*at..*at), *at).is_none());
    unexcused.count() as f32 / seconds.count() as f32
}

fn steps(during: Range<Time>) -> impl Iterator<Item = Time> {
    std::iter::successors(Some(during.start), |at| Some(*at + STEP)).take_while(move |at| *at < during.end)
}

struct Judge<'a> {
    record: &'a Record,
    /// The record's, each lengthened by the time that recovery from it may take.
    harms: Vec<Harm>,
    /// The wardens' restarts that were safe, or inherent pauses, by what a warden could know as it began them.
    restarts: Vec<Harm>,
}

impl<'a> Judge<'a> {
    fn new(record: &'a Record) -> Self {
        let lengthened = |Harm { effect, during }: &Harm| {
            let end = match *effect {
                Effect::Frozen(host) => recovered(record, host, during.end, during.end + RECOVERY),
                Effect::Dead(host) => {
                    recovered(record, host, during.end, restarted(record, &[host], during.end))
                }
                Effect::Lost(_) => Time::MAX,
                Effect::Unattended(_) | Effect::Alarm | Effect::CutFile | Effect::Paused => during.end,
                Effect::Split(_) => {
                    // TCP doubles its wait with each try, so a connection may lie idle for as long again.
                    let deadline = during.end + (during.end - during.start) + RECOVERY;
                    let voters = record.view_at(during.end).into_iter().flat_map(|view| &view.voters);
                    let each = voters.map(|voter| recovered(record, voter.host, during.end, deadline));
                    each.max().unwrap_or(during.end)
                }
            };
            Harm { effect: effect.clone(), during: during.start..end }
        };
        let harms: Vec<_> = record.harms.iter().map(lengthened).collect();
        let restarts =
            record.restarts.iter().cloned().map(|(host, during)| Harm { effect: Effect::Dead(host), during });
        let restarts = restarts.map(|it| lengthened(&it)).filter(|it| was_fair(record, &harms, it)).collect();
        Self { record, harms, restarts }
    }

    fn stall(&self, during: Range<Time>) -> Stall {
        let each: Vec<_> = steps(during.clone()).map(|at| self.cause(&during, at)).collect();
        let mut causes: Vec<_> = each.iter().flatten().copied().collect();
        causes.sort();
        causes.dedup();
        Stall { uncovered: each.iter().filter(|cause| cause.is_none()).map(|_| STEP).sum(), causes, during }
    }

    fn cause(&self, stall: &Range<Time>, at: Time) -> Option<Cause> {
        let views = self.views_to_judge_by(stall, at);
        let faults = in_effect(&self.harms, at);
        let with_restarts = [faults.clone(), in_effect(&self.restarts, at)].concat();
        if views.iter().any(|view| !has_majority(view, &faults)) {
            Some(Cause::Majority)
        } else if views.iter().any(|view| self.is_electing(view, stall, at)) {
            Some(Cause::Leader)
        } else if views.iter().any(|view| !has_majority(view, &with_restarts)) {
            Some(Cause::Restart)
        } else if faults.contains(&&Effect::Alarm) {
            Some(Cause::Alarm)
        } else if self.is_inherent(stall, at) || self.awaits_removed_peer(stall, at) {
            Some(Cause::Inherent)
        } else {
            self.record.hiccups.iter().any(|hiccup| aftermath(hiccup).contains(&at)).then_some(Cause::Machine)
        }
    }

    /// The view from before the stall, and those that no warden can have chosen in the knowledge of a fault.
    fn views_to_judge_by(&self, stall: &Range<Time>, at: Time) -> Vec<&'a View> {
        let raced_a_fault = |view: &View| {
            let onsets = self.harms.iter().filter(|it| touches(it, view)).map(|it| it.during.start);
            onsets.filter(|onset| *onset <= at).any(|onset| view.at <= onset + IN_FLIGHT)
        };
        let during = self.record.views.iter().filter(|view| stall.contains(&view.at) && raced_a_fault(view));
        self.record.view_at(stall.start).into_iter().chain(during).collect()
    }

    fn is_electing(&self, view: &View, stall: &Range<Time>, at: Time) -> bool {
        let is_recent = |since: Time| (since..since + ELECTION).contains(&at);
        let leader = view.voter_on(view.leader);
        let took_leader = |since: Time| {
            is_recent(since) && leader.is_some_and(|it| !could_lead(view, it, &in_effect(&self.harms, since)))
        };
        // Without pre-vote, a member that was cut off or frozen returns with a higher term and deposes the leader.
        let has_returned =
            |harm: &Harm| (harm.during.end..harm.during.end + RECOVERY).contains(&at) && touches(harm, view);
        let may_be_deposed = !self.record.has_pre_vote() && self.record.harms.iter().any(has_returned);
        took_leader(stall.start)
            || self.harms.iter().any(|harm| took_leader(harm.during.start))
            || (may_be_deposed && is_recent(stall.start))
    }

    /// A leader that removes a member sends nothing while a write to that one is blocked by a full socket.
    fn awaits_removed_peer(&self, stall: &Range<Time>, at: Time) -> bool {
        let faults = in_effect(&self.harms, stall.start);
        let drops_silent_voter = |[before, after]: &[View; 2]| {
            let is_silent =
                |host| faults.iter().any(|it| **it == Effect::Frozen(host) || parts(it, before.leader, host));
            after.at.abs_diff(stall.start) <= TOLERANCE
                && before.voters.iter().any(|it| after.voter_on(it.host).is_none() && is_silent(it.host))
        };
        at < stall.start + BLOCKED_WRITE && self.record.views.array_windows().any(drops_silent_voter)
    }

    fn is_inherent(&self, stall: &Range<Time>, at: Time) -> bool {
        let record = self.record;
        let Some(before) = record.view_at(stall.start) else { return false };
        let next = record.views.iter().find(|view| view.at > stall.start && view.at <= stall.end + TOLERANCE);
        let was_alone = before.voters.len() == 1 || before.voters.iter().any(|voter| !voter.has_started);
        let gains_second_voter = [before].into_iter().chain(next).any(|view| match view.voters[..] {
            [first, second] if was_alone => at < restarted(record, &[first.host, second.host], stall.start),
            _ => false,
        });
        let loses_leader_of_two =
            before.voters.len() == 2 && next.is_some_and(|view| view.voter_on(before.leader).is_none());
        (gains_second_voter && !record.has_learners())
            || (loses_leader_of_two && !record.can_move_leader() && at < stall.start + ELECTION)
    }
}

fn in_effect(harms: &[Harm], at: Time) -> Vec<&Effect> {
    harms.iter().filter(|harm| harm.during.contains(&at)).map(|harm| &harm.effect).collect()
}

/// Whether this voter is left up, and in touch with a majority that is up.
fn could_lead(view: &View, voter: &Member, effects: &[&Effect]) -> bool {
    // Before 3.4 a voter is added before it runs. Among three or more that takes no majority by itself.
    let is_unborn = |member: &Member| !member.has_started && view.voters.len() >= 3;
    let is_up = |member: &Member| !is_unborn(member) && !effects.iter().any(|effect| fells(effect, member));
    let is_in_touch = |other: &Member| !effects.iter().any(|effect| parts(effect, voter.host, other.host));
    let followers = view.voters.iter().filter(|other| is_up(other) && is_in_touch(other));
    is_up(voter) && followers.count() >= majority(view.voters.len())
}

fn has_majority(view: &View, effects: &[&Effect]) -> bool {
    view.voters.iter().any(|voter| could_lead(view, voter, effects))
}

/// A restart excuses nothing if it cost the majority together with faults that its warden must have seen,
/// or with another restart.
fn was_fair(record: &Record, harms: &[Harm], restart: &Harm) -> bool {
    let began = restart.during.start;
    let Some(view) = record.view_at(began) else { return false };
    // A member is healthy a moment before it is seen to take a write.
    let known =
        harms.iter().filter(|it| it.during.start + IN_FLIGHT <= began && it.during.end > began + TOLERANCE);
    let mut effects: Vec<_> = known.map(|harm| &harm.effect).collect();
    let overlaps = record.restarts.iter().any(|(_, other)| other.start < began && other.contains(&began));
    effects.extend((view.voters.len() > 2).then_some(&restart.effect));
    !overlaps && has_majority(view, &effects)
}

fn touches(harm: &Harm, view: &View) -> bool {
    matches!(harm.effect, Effect::Split(_)) || view.voters.iter().any(|voter| fells(&harm.effect, voter))
}

fn fells(effect: &Effect, member: &Member) -> bool {
    match *effect {
        Effect::Frozen(host) | Effect::Dead(host) => host == member.host,
        Effect::Lost(id) => id == member.id,
        Effect::Unattended(_) | Effect::Split(_) | Effect::Alarm | Effect::CutFile | Effect::Paused => false,
    }
}

fn parts(effect: &Effect, a: Host, b: Host) -> bool {
    matches!(effect, Effect::Split(side) if side.contains(&a) != side.contains(&b))
}

/// When the host took a write again, but no later than it should have.
fn recovered(record: &Record, host: Host, healed: Time, deadline: Time) -> Time {
    let writes = record.writes.get(&host).map_or(&[][..], Vec::as_slice);
    // A reply that was on its way when the member was killed proves nothing.
    let next = writes.get(writes.partition_point(|at| *at <= healed + 2 * STEP));
    next.map_or(deadline, |at| deadline.min(*at))
}

/// By when members on these hosts should serve, if their wardens have had to start them since `since`.
fn restarted(record: &Record, hosts: &[Host], since: Time) -> Time {
    let mut absences: Vec<_> = (record.harms.iter())
        .filter(|harm| matches!(harm.effect, Effect::Unattended(host) if hosts.contains(&host)))
        .map(|harm| &harm.during)
        .collect();
    absences.sort_by_key(|absence| absence.start);
    absences.into_iter().fold(since + RECOVERY, |deadline, absence| {
        if absence.start < deadline { deadline.max(absence.end + RECOVERY) } else { deadline }
    })
}

fn aftermath(hiccup: &Range<Time>) -> Range<Time> {
    let may_depose = hiccup.end - hiccup.start >= DEPOSING_HICCUP;
    hiccup.start..hiccup.end + if may_depose { ELECTION } else { Duration::ZERO }
}
