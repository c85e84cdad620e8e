//! Defragmenting this node's member. It serves nothing meanwhile, so this goes as a restart does:
//! take the disruption slot, hand over, check the quorum again, call, and give the slot back.

use std::time::Duration;

use super::{Chore, UpkeepWait, chore};
use crate::plan::guard::Guard;
use crate::plan::request::{Decision, Refusal};
use crate::plan::*;
use crate::spec::Version;

/// The copy is made beside the database, and the log must still find room for a new segment.
const SPARE_ROOM: u64 = 128 << 20;
/// A follower that is further behind may be sent a snapshot, which some versions mix up with the copy.
const MOST_LAG: u64 = 256;
const REST: Duration = Duration::from_mins(10);
/// How long the leader lets bloated followers go first, so that leadership moves once. They may never go.
const FOLLOWERS_FIRST: Duration = Duration::from_mins(2);

pub fn under_way(world: &World) -> Verdict {
    let own = world.memory.member.as_ref().filter(|_| world.chores.defrag.is_running())?;
    Some(Err(UpkeepWait::Defragmenting { name: own.name.clone() }.into()))
}

pub fn when_due(scene: Scene) -> Verdict {
    let (member, chores) = (scene.own_member()?, &scene.world.chores);
    let asked = asked(scene, member);
    under_way(scene.world).or_else(|| match scene.ledger.hold_on(member.id) {
        Some(hold) if hold.purpose != Purpose::Defrag => None,
        Some(_) => Some(with_slot(scene, member, asked.unwrap_or(false))),
        None if asked.is_some() => Some(on_request(scene, member, asked?)),
        None if !scene.is_bloated(member)
            || scene.spec.paused
            || !chores.defrag.rest_left(REST).is_zero() =>
        {
            None
        }
        None => Some(by_threshold(scene, member)),
    })
}

/// Whether the person allows a pause, if one has asked.
fn asked(scene: Scene, member: &Member) -> Option<bool> {
    match scene.ledger.upkeep.defrag.get(&member.id)? {
        DefragRequest::Asked { allow_pause } => Some(*allow_pause),
        DefragRequest::Failed(_) => None,
    }
}

fn on_request(scene: Scene, member: &Member, allow_pause: bool) -> Result<Step, Wait> {
    if let Err(wait) = has_room(scene, member).and_then(|()| is_pause_allowed(scene, member, allow_pause)) {
        return Ok(conclude(scene, member, &Err(wait.explained())));
    }
    after_followers(scene, member, |other| asked(scene, other).is_some())?;
    take_slot(scene, member, allow_pause)
}

fn by_threshold(scene: Scene, member: &Member) -> Result<Step, Wait> {
    is_safe(member)?;
    is_pause_allowed(scene, member, false)?;
    let is_patient = scene.world.chores.bloated_for < Some(FOLLOWERS_FIRST);
    after_followers(scene, member, |other| is_patient && scene.is_bloated(other))?;
    take_slot(scene, member, false)
}

/// On these a crash during a defragmentation makes the member apply entries twice.
pub fn is_risky(version: Version) -> bool {
    matches!((version.minor, version.patch), (5, ..6))
}

pub fn is_safe(member: &Member) -> Result<(), Wait> {
    match member.probe.as_ref().ok().filter(|probe| is_risky(probe.version)) {
        Some(probe) => Err(UpkeepWait::DefragRisky { name: member.label(), version: probe.version }.into()),
        None => Ok(()),
    }
}

fn after_followers(scene: Scene, member: &Member, is_due: impl Fn(&Member) -> bool) -> Result<(), Wait> {
    let mut others = scene.seated().filter(|other| other.id != member.id && scene.keeper(other.id).is_some());
    match others.find(|other| scene.leads(member) && is_due(other)) {
        Some(follower) => {
            Err(UpkeepWait::DefragQueued { name: member.label(), after: follower.label() }.into())
        }
        None => Ok(()),
    }
}

fn take_slot(scene: Scene, member: &Member, allow_pause: bool) -> Result<Step, Wait> {
    if scene.spec.paused {
        return Err(Wait::Paused);
    }
    if let Some(task) = scene.ledger.task().cloned().or_else(|| cluster::next_task(scene)?.ok()) {
        return Err(Wait::Busy(task.to_string()));
    }
    quorum::may_disrupt(scene, member)?;
    may_defragment(scene, member, allow_pause)?;
    let node = scene.world.node.name.clone();
    let note = format!("{node} took the disruption slot to defragment {}", member.label());
    let hold = Hold { node, member: member.id, purpose: Purpose::Defrag, since: scene.world.now };
    Ok(Step::Commit(scene.edit_ledger(|ledger| ledger.slot = Some(hold)).noting(note)))
}

/// A warden that finds the slot taken by its last run calls again: only an answer proves that etcd is done.
fn with_slot(scene: Scene, member: &Member, allow_pause: bool) -> Result<Step, Wait> {
    let chores = &scene.world.chores;
    if let Some(state) = scene.trouble(member) {
        return Err(Wait::CatchingUp { name: member.label(), state });
    }
    if let Some(outcome) = chores.defrag.outcome().filter(|_| chores.slot_used) {
        return Ok(conclude(scene, member, outcome));
    }
    // The evidence must be fresh at the call, not just at the grant. Holding on would block repairs.
    if let Err(wait) = may_defragment(scene, member, allow_pause) {
        let note = format!("put off defragmenting {}: {wait}", member.label());
        return Ok(Step::Commit(scene.edit_ledger(|ledger| ledger.slot = None).noting(note)));
    }
    step_down_or_call(scene, member, allow_pause)
}

fn step_down_or_call(scene: Scene, member: &Member, allow_pause: bool) -> Result<Step, Wait> {
    let leads = scene.view.leader().ok_or(Wait::NoLeader)? == member.id;
    if !leads || !Guard::DefragmentOnlyFollowers.is_on() || (allow_pause && !can_step_down(scene)) {
        return chore(Chore::Defragment(member.id));
    }
    cluster::hand_over(scene, member.id).map(Step::Call).ok_or(Wait::NoLeader)
}

fn can_step_down(scene: Scene) -> bool {
    version::can_move_leader(scene.view) && scene.view.voters().count() > 1
}

fn conclude(scene: Scene, member: &Member, outcome: &Result<(), String>) -> Step {
    let commit = scene.edit_ledger(|ledger| {
        ledger.slot.take_if(|hold| hold.member == member.id);
        let requests = &mut ledger.upkeep.defrag;
        requests.retain(|id, _| scene.view.member(*id).is_some());
        if let (Some(_), Err(why)) = (requests.remove(&member.id), outcome) {
            requests.insert(member.id, DefragRequest::Failed(why.clone()));
        }
    });
    Step::Commit(commit.noting(match outcome {
        Ok(()) => format!("defragmented {}", member.label()),
        Err(why) => format!("did not defragment {}: {why}", member.label()),
    }))
}

/// Whether the member is a caught-up voter with its files in place.
pub fn is_in_order(scene: Scene, member: &Member) -> Result<(), Wait> {
    let behind =
        scene.view.lag(member).filter(|lag| *lag > MOST_LAG).map(|lag| format!("{lag} entries behind"));
    let learning = (!member.is_voter()).then(|| "it is a learner".into());
    // etcd writes a new file beside the old one, and some versions panic if they cannot.
    let has_files = matches!(scene.world.local.data, Data::Holds { .. });
    let fileless = (!has_files).then(|| "its files are not in place".into());
    if let Some(state) = scene.trouble(member).or(behind).or(learning).or(fileless) {
        return Err(Wait::CatchingUp { name: member.label(), state });
    }
    Ok(())
}

fn may_defragment(scene: Scene, member: &Member, allow_pause: bool) -> Result<(), Wait> {
    is_in_order(scene, member)?;
    has_room(scene, member)?;
    is_pause_allowed(scene, member, allow_pause)?;
    match allow_pause {
        _ if !Guard::MajorityDuringDefrag.is_on() => Ok(()),
        true => quorum::may_restart(scene, member),
        false => quorum::may_stop(scene, member),
    }
}

pub fn has_room(scene: Scene, member: &Member) -> Result<(), Wait> {
    let copy = member.probe.as_ref().map_or(0, |probe| probe.db_in_use.unwrap_or(probe.db_size));
    let needed = copy.saturating_add(SPARE_ROOM);
    match scene.world.chores.room {
        Some(room) if room >= needed => Ok(()),
        _ => Err(UpkeepWait::NoRoomToDefrag {
            name: member.label(),
            node: scene.world.node.name.clone(),
            needed,
        }
        .into()),
    }
}

fn is_pause_allowed(scene: Scene, member: &Member, allow_pause: bool) -> Result<(), Wait> {
    let why = match scene.view.voters().count() {
        _ if allow_pause => return Ok(()),
        ..=2 => "the cluster has fewer than three voters",
        _ if scene.leads(member) && !can_step_down(scene) => "it leads, and cannot hand over before etcd 3.3",
        _ => return Ok(()),
    };
    Err(UpkeepWait::DefragWouldPause { name: member.label(), why }.into())
}

/// The `defrag` command: each member's own warden does the rest. Returns what the person should know, too.
pub fn request(scene: Scene, allow_pause: bool, warnings: &mut Vec<String>) -> Decision {
    if let Some(alarm) = scene.view.alarm() {
        let what = "no request can be recorded; `etcd-warden status` shows what is being done about it";
        return Err(Refusal::Invalid(format!("etcd's {alarm} alarm is raised, so {what}")));
    }
    if scene.spec.paused {
        return Err(Wait::Paused.into());
    }
    let (kept, unkept): (Vec<_>, Vec<_>) =
        scene.view.voters().partition(|voter| scene.keeper(voter.id).is_some());
    let first =
        kept.first().ok_or_else(|| Refusal::Invalid("no member has a warden to defragment it".into()))?;
    if scene.view.voters().count() <= 2 {
        is_pause_allowed(scene, first, allow_pause).map_err(|wait| Refusal::Invalid(wait.explained()))?;
    }
    warnings.extend(
        unkept.iter().map(|voter| format!("{} is left out: no warden runs beside it", voter.label())),
    );
    let risky = scene.view.oldest_version().filter(|version| is_risky(*version));
    warnings.extend(
        risky.map(|version| format!("on etcd {version} a defragmentation has been known to damage data")),
    );
    let requests = kept.iter().map(|voter| (voter.id, DefragRequest::Asked { allow_pause })).collect();
    let commit = scene.edit_ledger(|ledger| ledger.upkeep.defrag = requests);
    Ok(Some(Step::Commit(commit.noting("asked to defragment".into()))))
}
