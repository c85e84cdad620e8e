//! What the data directory means for this node's member: lost, unusable, or to be set aside.

use crate::model::{Cluster, Data, Guard, Lifecycle, OwnMember, Step, Wait, World};
use crate::plan::Decision;

pub fn missing_mount(world: &World) -> Decision {
    match &world.local.data {
        Data::Unreadable(why) if world.local.is_unmounted => Some(Err(Wait::NotMounted(why.clone()))),
        _ => None,
    }
}

pub fn unusable_directory(world: &World) -> Option<Wait> {
    match (&world.local.data, world.cluster_id()?) {
        (Data::Unreadable(error), _) => Some(Wait::LocalUnknown(error.clone())),
        (&Data::Holds { cluster: found, .. }, expected) if found != expected => {
            Some(Wait::ForeignData { found, expected })
        }
        _ => None,
    }
}

/// Why the member's data is lost, if it is. An unreadable directory is not a loss.
/// Such a member can never again run under its ID: it would have forgotten what it voted for and stored.
pub fn loss(world: &World, own: &OwnMember) -> Option<String> {
    let why = match &world.local.data {
        Data::Unreadable(error) if !Guard::UnreadableIsNotLost.is_on() => error,
        Data::Unreadable(_) => return None,
        Data::Holds { cluster, member } if Some(*cluster) != world.cluster_id() || *member == own.id => {
            return None;
        }
        Data::Holds { .. } => "its data directory holds another member's data",
        Data::Damaged(exit_reason) => return Some(format!("its data is damaged: {exit_reason}")),
        Data::Empty if own.lifecycle == Lifecycle::Established => "its data directory is empty",
        Data::Remnant if own.lifecycle == Lifecycle::Established => "its write-ahead log is gone",
        Data::Empty | Data::Remnant if may_have_voted(world, own) => "it was started, and has no data",
        Data::Empty | Data::Remnant => return None,
    };
    Some(why.to_owned())
}

/// Whether a member with no data may have voted in an earlier start, and so must not start empty again.
/// A learner has no vote, and of two voters the first holds everything. Any other voter gets one try.
fn may_have_voted(world: &World, own: &OwnMember) -> bool {
    let Some(view) = world.cluster_view.any() else { return false };
    let Some(member) = view.member(own.id) else { return false };
    let tried_and_gone = own.lifecycle == Lifecycle::Attempted && !world.local.process.is_up();
    let votes_among_many = member.is_voter() && view.partner_of(own.id).is_none();
    tried_and_gone && (member.has_started() || votes_among_many) && Guard::VoterStartsEmptyOnce.is_on()
}

/// The step that forgets the member, and sets aside whatever may be this cluster's data.
/// The quorum that answers without this member holds whatever its data held.
pub fn retire(world: &World, name: String) -> Step {
    // `kubeadm reset` and `join` put a new member in the same directory, and leave the state directory.
    if let (Data::Holds { member, .. }, Some(cluster)) = (&world.local.data, Cluster::current(world))
        && world.node_state.member.as_ref().is_some_and(|own| own.id != *member)
        && cluster.view.member(*member).is_some()
        && !cluster.state.is_assigned(*member)
    {
        return Step::SaveState(world.node_state.retired());
    }
    let may_hold_ours = match &world.local.data {
        Data::Holds { cluster, .. } => Some(*cluster) == world.cluster_id(),
        Data::Remnant | Data::Damaged(_) | Data::Unreadable(_) => true,
        Data::Empty => false,
    };
    Step::Retire { set_aside_as: may_hold_ours.then_some(name) }
}
