//! Looking after the database itself: its size, its backups, and that every member has the same one.

mod compaction;
mod defrag;
mod divergence;
mod quota;
mod relief;
mod schedule;
mod words;

pub use self::defrag::request as request_defrag;
pub use self::divergence::{divergence, past_corrupt_alarm};
pub use self::quota::{held_back, own_quota, past_nospace_alarm, proposed_quota};
pub use self::relief::{has_turn, is_overfull};
pub use self::schedule::{backup_due_in, order_backup};
pub use self::words::{UpkeepWait, headline, warnings};
use super::*;

/// All but `Disarm` and `HoldBack` only begin a job, which goes on beside the loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum Chore {
    /// Through that member, and until it has freed the pages.
    Compact {
        member: MemberId,
        revision: i64,
        /// This member's snapshot is saved first, unless the history is gone already.
        snapshot_of: Option<MemberId>,
    },
    /// Always this node's own member, which serves nothing meanwhile.
    Defragment(MemberId),
    /// Nothing can be recorded until the alarm is off, so the record follows at once.
    Disarm {
        via: MemberId,
        alarm: Alarm,
        then: Box<Commit>,
    },
    /// Keeps a change of the spec in mind until it can be recorded.
    HoldBack(Box<Commit>),
    Compare(Panel),
    BackUp(BackupOrder),
}

/// The members whose hashes are compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Panel {
    pub members: Vec<MemberId>,
    /// Including those that cannot be asked.
    pub voters: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct BackupOrder {
    pub cluster: String,
    pub cluster_id: ClusterId,
    #[serde(default)]
    pub epoch: std::sync::Arc<Epoch>,
    /// Each with its name, the best first. The next is for when the panel outvotes one.
    pub sources: Vec<(MemberId, String)>,
    pub panel: Option<Panel>,
    /// The highest serial number that is known, here or on another node.
    pub after: u64,
    /// How many scheduled backups stay. `None` prunes nothing.
    pub keep: Option<usize>,
}

/// For this node's database, for the comparison of hashes, and for the backups.
pub fn plan(world: &World) -> [Verdict; 3] {
    let Some(scene) = Scene::current(world) else { return [defrag::under_way(world), None, None] };
    let database = match scene.view.alarm() {
        Some(Alarm::Corrupt) => Some(divergence::answer_alarm(scene)),
        Some(Alarm::NoSpace) => Some(relief::relieve(scene)),
        None => {
            match quota::held_back(scene).map(|it| Ok(Step::Commit(it))).or(compaction::when_due(scene)) {
                Some(Ok(step)) => Some(Ok(step)),
                waiting => defrag::when_due(scene).or(waiting),
            }
        }
    };
    [database, divergence::watch(scene), schedule::when_due(scene)]
}

/// Whether this node's member must not be restarted by choice. Under NOSPACE no slot can be taken or given
/// back, so the members take turns without one, and nothing else may disrupt them.
pub fn has_the_floor(world: &World) -> bool {
    Scene::current(world).is_some_and(|scene| {
        let hold = scene.own_member().and_then(|own| scene.ledger.hold_on(own.id));
        hold.is_some_and(|hold| hold.purpose == Purpose::Defrag) || scene.view.alarm() == Some(Alarm::NoSpace)
    })
}

/// A defragmentation may take longer than `replaceAfter`, and is no reason to replace the member.
pub fn may_be_defragmenting(world: &World, member: MemberId) -> bool {
    let hold = Scene::current(world).and_then(|scene| scene.ledger.hold_on(member));
    world.chores.defrag.is_running()
        || (hold.is_some_and(|hold| hold.purpose == Purpose::Defrag) && !world.chores.slot_used)
}

impl<'a> Scene<'a> {
    pub fn own_member(self) -> Option<&'a Member> {
        self.view.member(self.world.memory.member.as_ref()?.id)
    }

    fn is_own(self, member: &Member) -> bool {
        self.own_member().is_some_and(|own| own.id == member.id)
    }

    /// What the other wardens of this cluster say. They are asked under a NOSPACE alarm.
    fn peers(self) -> impl Iterator<Item = &'a Testimony> {
        self.world.testimonies.iter().filter(move |peer| peer.cluster == Some(self.view.cluster))
    }

    fn testimony_on(self, member: &Member) -> Option<&'a Testimony> {
        let seat = self.ledger.seats.get(&member.id)?;
        self.peers().find(|peer| peer.node == seat.node)
    }

    /// Past the thresholds of `spec.defrag`.
    pub fn is_bloated(self, member: &Member) -> bool {
        let (Some(thresholds), Ok(probe)) = (&self.spec.defrag, &member.probe) else { return false };
        probe.db_in_use.is_some_and(|in_use| thresholds.is_passed(probe.db_size, in_use))
    }

    /// The coordinator. Under an alarm none can be elected, and the leader's warden stands in.
    fn is_steward(self) -> bool {
        let stands_in = self.records.coordinator.is_none() && self.view.alarm().is_some();
        self.is_coordinator() || (stands_in && self.own_member().is_some_and(|own| self.leads(own)))
    }

    fn leads(self, member: &Member) -> bool {
        self.view.leader() == Some(member.id)
    }
}

fn chore(chore: Chore) -> Result<Step, Wait> {
    Ok(Step::Chore(chore))
}

fn disarm(scene: Scene, alarm: Alarm, then: Commit) -> Result<Step, Wait> {
    chore(Chore::Disarm {
        via: scene.view.leader().ok_or(Wait::NoLeader)?,
        alarm,
        then: scene.complete(then).into(),
    })
}
