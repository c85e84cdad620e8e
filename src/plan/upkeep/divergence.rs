//! Whether the members hold the same data. One that a majority outvotes is named, and gives neither a backup
//! nor, as leader, a snapshot to another member. Replacing it is a person's decision.

use std::time::Duration;

use super::{Chore, Panel, UpkeepWait, chore, disarm};
use crate::plan::*;
use crate::spec::Version;

const HASH_KV: Version = Version::new(3, 3, 0);
const PERIOD: Duration = Duration::from_hours(1);
/// A comparison reads every member's whole database, which must not add to the trouble of one that flaps.
const LEAST_GAP: Duration = Duration::from_secs(30);

/// As recorded, with what this warden has found since. Under an alarm its own finding is all that there is.
pub fn divergence(scene: Scene) -> Divergence {
    let recorded = &scene.ledger.upkeep.divergence;
    let mut known =
        scene.world.chores.comparison.outcome().map_or_else(|| recorded.clone(), |own| recorded.after(own));
    known.outvoted.retain(|id| scene.view.member(*id).is_some());
    known.split &= scene.view.voters().count() > 1;
    known
}

/// `None` if there is nothing to compare. Hashes of different minor versions need not be equal.
pub fn panel(scene: Scene) -> Option<Panel> {
    let oldest = scene.view.oldest_version().filter(|oldest| *oldest >= HASH_KV)?;
    let healthy = scene.view.voters().filter(|voter| voter.is_healthy());
    let is_uniform =
        healthy.clone().flat_map(|voter| &voter.probe).all(|probe| probe.version.minor == oldest.minor);
    let panel =
        Panel { members: healthy.map(|voter| voter.id).collect(), voters: scene.view.voters().count() };
    (is_uniform && panel.members.len() > 1).then_some(panel)
}

pub fn watch(scene: Scene) -> Verdict {
    match scene.view.alarm() {
        Some(Alarm::Corrupt) => compare_when_due(scene, true),
        None if scene.is_coordinator() => {
            record(scene).or_else(|| unseat(scene)).map(Ok).or_else(|| compare_when_due(scene, false))
        }
        _ => None,
    }
}

/// Members diverge in a crash, so one that has been away is not left for the hour.
fn compare_when_due(scene: Scene, is_alarmed: bool) -> Verdict {
    let (chores, panel) = (&scene.world.chores, panel(scene)?);
    let is_inconclusive = chores.comparison.outcome() == Some(&Comparison::default());
    let has_newcomer = panel.members.iter().any(|id| !chores.compared.contains(id));
    let gap = if has_newcomer || (is_alarmed && is_inconclusive) { LEAST_GAP } else { PERIOD };
    let is_calm = is_alarmed || (scene.ledger.operation.is_none() && scene.ledger.slot.is_none());
    let is_due = is_calm && !chores.comparison.is_running() && chores.comparison.rest_left(gap).is_zero();
    is_due.then(|| chore(Chore::Compare(panel)))
}

fn record(scene: Scene) -> Option<Step> {
    let (now, before) = (divergence(scene), &scene.ledger.upkeep.divergence);
    let note = match now.outvoted.difference(&before.outvoted).find_map(|id| scene.view.member(*id)) {
        _ if now == *before => return None,
        Some(member) => format!("found that the data of {} differs from the majority's", member.label()),
        None if now.split => "found that the members' data differs, with no majority".into(),
        None if now.outvoted.is_empty() => "no member's data is known to differ any more".into(),
        None => "fewer members' data differs than before".into(),
    };
    Some(Step::Commit(scene.edit_ledger(|ledger| ledger.upkeep.divergence = now).noting(note)))
}

fn unseat(scene: Scene) -> Option<Step> {
    let leader =
        scene.view.leader().filter(|leader| scene.ledger.upkeep.divergence.outvoted.contains(leader))?;
    let has_heir = |call: &Call| matches!(call, Call::MoveLeader { to, .. } if !scene.is_outvoted(*to));
    cluster::hand_over(scene, leader).filter(|call| has_heir(call) && !scene.spec.paused).map(Step::Call)
}

/// etcd raises the alarm anew for as long as the member is there, and its removal needs writes.
pub fn answer_alarm(scene: Scene) -> Result<Step, Wait> {
    let outvoted = divergence(scene).outvoted;
    if !outvoted.is_empty() && outvoted.is_subset(&scene.ledger.condemned) && !scene.spec.paused {
        let note = "disarmed the CORRUPT alarm, to go on replacing the outvoted member".into();
        return disarm(scene, Alarm::Corrupt, scene.edit_ledger(|_| {}).noting(note));
    }
    Err(blame(scene))
}

fn blame(scene: Scene) -> Wait {
    let outvoted = divergence(scene).outvoted.into_iter().filter_map(|id| scene.view.member(id));
    UpkeepWait::Corrupt { outvoted: outvoted.map(|member| member.label()).collect() }.into()
}

/// The step that records a person's `member replace`. The alarm gives way only for a member that is outvoted.
pub fn past_corrupt_alarm(scene: Scene, member: &Member, mut commit: Commit) -> Result<Step, Wait> {
    if scene.view.alarm() != Some(Alarm::Corrupt) {
        return Ok(Step::Commit(commit));
    }
    let found = divergence(scene);
    if !found.outvoted.contains(&member.id) {
        return Err(blame(scene));
    }
    commit.ledger.iter_mut().for_each(|ledger| ledger.upkeep.divergence = found.clone());
    disarm(scene, Alarm::Corrupt, commit)
}

impl Scene<'_> {
    pub fn is_outvoted(self, id: MemberId) -> bool {
        self.ledger.upkeep.divergence.outvoted.contains(&id)
    }
}
