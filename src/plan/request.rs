//! Decisions on an operator's commands. Each is refused, or changes nothing, or is one step.

use std::collections::BTreeSet;

use super::disruption::{self, Disruption};
pub use super::member::claim;
use super::{format, maintenance, member, membership, nodes, quorum, save, shortage};
use crate::model::{
    Call, Capability, Cluster, Commit, Data, Hold, Member, MemberId, Purpose, Source, Step, Task, Wait, World,
};
use crate::problem::Problem;
use crate::spec::Spec;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// It cannot be done now, for a reason that may pass by itself.
    Blocked(Wait),
    Invalid(String),
}

impl From<Wait> for Refusal {
    fn from(wait: Wait) -> Self {
        Self::Blocked(wait)
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem.into())
    }
}

/// The step that a command leads to, or its refusal. `None` when things are already as asked.
pub type RequestDecision = Result<Option<Step>, Refusal>;

/// The cluster that a command acts on. That takes quorum, readable records and a node that is not fenced.
pub fn cluster(world: &World) -> Result<Cluster<'_>, Wait> {
    format::require_readable(world)?;
    // The other members may serve for a moment yet, and what they take is given up.
    if let Some(fence) = world.node_state.recovery.fences.last() {
        return Err(Wait::Fenced { node: fence.by.clone() });
    }
    Cluster::current(world).ok_or_else(|| membership::find_or_open(world).err().unwrap_or(Wait::Looking))
}

/// `init`: marks this node as founding, if it may found a cluster and the spec names no boot member.
pub fn init(world: &World) -> RequestDecision {
    format::require_readable(world)?;
    if world.node_state.cluster.is_some() || world.node_state.founding {
        return Ok(None);
    }
    if let Some(url) = world.spec().and_then(Spec::boot_endpoint) {
        return Err(Refusal::Invalid(format!(
            "the spec pivots from the boot member at {url}, which takes no `init`; to found an empty cluster, remove selfHosted"
        )));
    }
    if world.node_state.recovery.is_under_way() {
        return Err(Wait::Busy("a restore".into()).into());
    }
    world.spec().map(Spec::check).transpose().map_err(|error| Refusal::Invalid(error.to_string()))?;
    member::may_found(world)?;
    Ok(Some(save(world, |it| it.founding = true)))
}

/// The spec that `apply` records: a paused cluster stays paused if the file is silent about it.
/// `resumes` is for a file that says `paused: false`.
pub fn as_applied(live: &Spec, spec: Spec, resumes: bool) -> Spec {
    Spec { paused: spec.paused || (live.paused && !resumes), ..spec }
}

/// `apply`: replaces the whole spec, if the file names this cluster.
pub fn apply(cluster: Cluster, name: &str, spec: Spec, pending: bool) -> RequestDecision {
    if name != cluster.desired.name {
        let live = &cluster.desired.name;
        return Err(Refusal::Invalid(format!(
            "the file is for cluster {name}, and this is {live}; set metadata.name to {live} if it is meant"
        )));
    }
    let mut step = change_spec(cluster, spec, pending)?;
    if let Some(Step::Commit(commit)) = &mut step {
        commit.replaces_spec = true;
    }
    Ok(step)
}

/// Records `spec`, if it passes the checks on a change and there are nodes for a larger size.
/// With `pending`, the size may be raised beyond the nodes that are there so far.
pub fn change_spec(cluster: Cluster, spec: Spec, pending: bool) -> RequestDecision {
    if spec == *cluster.spec {
        return Ok(None);
    }
    require_own_spec(cluster)?;
    member::may_change_spec(cluster, &spec)?;
    let must_fit = spec.size > cluster.spec.size && !pending;
    if must_fit && let Some(shortage) = shortage(Cluster { spec: &spec, ..cluster }) {
        return Err(Wait::SizeTooLarge(shortage).into());
    }
    let commit = cluster.edit_spec(spec);
    format::permit(cluster.world, &commit)?;
    Ok(Some(Step::Commit(commit)))
}

/// A command may change the spec only if the Kubernetes resource is not its source.
fn require_own_spec(cluster: Cluster) -> Result<(), Refusal> {
    if cluster.world.source.as_ref().and_then(Source::edition).is_none() {
        return Ok(());
    }
    let fix =
        format!("change it there, with `kubectl edit etcd {}` or `kubectl scale`", cluster.desired.name);
    Err(Problem::new("the Kubernetes resource is the source of the spec", fix).into())
}

/// A member by its hexadecimal ID, its name or its node's name.
/// `None` for a node with no member, and for a member that has left. `former` has the names and IDs of such.
pub fn find_member<'a>(
    cluster: Cluster<'a>,
    wanted: &str,
    former: &BTreeSet<String>,
) -> Result<Option<&'a Member>, Refusal> {
    let id = MemberId::try_from(wanted.trim_start_matches("0x").to_owned()).ok();
    let node_of = |member: &Member| cluster.state.node_of(member.id).map(String::as_str);
    let is_named = |it: &&Member| Some(it.id) == id || (it.has_started() && it.name == wanted);
    let mut matches: Vec<_> = cluster.view.members.iter().filter(is_named).collect();
    if matches.is_empty() {
        matches.extend(nodes::member_on(cluster, wanted));
    }
    let ordinal = wanted.strip_prefix(&format!("{}-", cluster.desired.name)).filter(|it| it.len() >= 4);
    let has_left =
        ordinal.and_then(|it| it.parse::<u32>().ok()).is_some_and(|it| it < cluster.state.next_ordinal)
            || former.contains(wanted)
            || id.is_some_and(|id| former.contains(&id.to_string()));
    let problem = match matches[..] {
        [member] => return Ok(Some(member)),
        [] if let Some(join) = cluster.state.joins().find(|it| it.name == wanted || it.node == wanted) => {
            let joiner = join.member().and_then(|id| cluster.view.member(id));
            return joiner.map(Some).ok_or_else(|| Wait::Busy(Task::Join(join.clone()).to_string()).into());
        }
        [] if has_left || nodes::require_known(cluster, wanted).is_ok() => return Ok(None),
        [] => "no member is",
        _ => "more than one member is",
    };
    let describe = |it: &Member| match node_of(it) {
        Some(node) => format!("{} ({}) on {node}", it.label(), it.id),
        None => format!("{} ({})", it.label(), it.id),
    };
    let members: Vec<_> = cluster.view.members.iter().map(describe).collect();
    Err(Refusal::Invalid(format!("{problem} called {wanted:?}; the members are {}", members.join(", "))))
}

/// `member replace`: condemns the member. Its removal must be safe now, unless it is healthy and has a spare.
pub fn replace(cluster: Cluster, member: &Member) -> RequestDecision {
    if cluster.state.condemned.contains(&member.id) {
        return Ok(None);
    }
    if !member.is_healthy() || membership::ready_spare(cluster).is_err() {
        quorum::may_remove(cluster, member, true)?;
    }
    let is_closed =
        cluster.state.node_of(member.id).is_some_and(|it| cluster.state.exclusions.contains_key(it));
    if is_closed && member.is_healthy() {
        membership::ready_spare(cluster)?;
    }
    let commit = condemn(cluster, member)?.noting(format!("asked to replace {}", member.label()));
    Ok(Some(maintenance::past_corrupt_alarm(cluster, member, commit)?))
}

/// `member replace --to`: as [`replace`], with a node for the successor that must be ready for it now.
pub fn replace_on(cluster: Cluster, member: &Member, node: &str) -> RequestDecision {
    nodes::require_known(cluster, node)?;
    let name = member.label();
    if cluster.state.destinations.get(&member.id).is_some_and(|it| it == node) {
        return Ok(None);
    }
    if cluster.state.node_of(member.id).is_some_and(|it| it == node) {
        return Err(
            Problem::new(format!("{name} is on {node} now"), "name a spare node, or leave --to out").into()
        );
    }
    if let Some((other, _)) = cluster.state.open_destinations().find(|(_, it)| *it == node) {
        return Err(Refusal::Invalid(format!("{node} is to get the successor of member {other}")));
    }
    disruption::await_operation(cluster)?;
    membership::ready_node(cluster, node)?;
    if !member.is_healthy() {
        quorum::may_remove(cluster, member, true)?;
    }
    let mut commit = condemn(cluster, member)?.noting(format!("asked to replace {name}, on {node}"));
    commit.state.iter_mut().for_each(|state| _ = state.destinations.insert(member.id, node.into()));
    format::permit(cluster.world, &commit)?;
    Ok(Some(maintenance::past_corrupt_alarm(cluster, member, commit)?))
}

/// `member remove`: condemns the member, if its removal is safe for quorum.
/// It lowers the size to the members that stay, or this one would only be replaced.
pub fn remove(cluster: Cluster, member: &Member) -> RequestDecision {
    let stays = |id| id != member.id && !cluster.is_boot(id) && !cluster.state.condemned.contains(&id);
    let size = cluster.view.members.iter().filter(|other| stays(other.id)).count();
    let lowers_size = !cluster.is_boot(member.id) && size < cluster.spec.size;
    if cluster.state.condemned.contains(&member.id) && !lowers_size {
        return Ok(None);
    }
    quorum::may_remove(cluster, member, true)?;
    let mut commit = condemn(cluster, member)?;
    let mut note = format!("asked to remove {}", member.label());
    if lowers_size {
        if size == 0 {
            return Err(Refusal::Invalid("no member would be left; use `member replace`".into()));
        }
        require_own_spec(cluster)?;
        commit.desired = cluster.edit_spec(Spec { size, ..cluster.spec.clone() }).desired;
        note += &format!(", and lowered the size to {size}");
    }
    Ok(Some(maintenance::past_corrupt_alarm(cluster, member, commit.noting(note))?))
}

pub(super) fn condemn(cluster: Cluster, member: &Member) -> Result<Commit, Refusal> {
    cluster.require_unpaused()?;
    Ok(cluster.edit_state(|state| {
        state.condemned.insert(member.id);
        disruption::revoke_if_gone(cluster, state, member);
    }))
}

/// Moves leadership to `transferee`, which must be a healthy voter that is not about to stop.
pub fn move_leader(cluster: Cluster, transferee: &Member) -> RequestDecision {
    let leader = cluster.view.leader().ok_or(Wait::NoLeader)?;
    let objection = if leader == transferee.id {
        return Ok(None);
    } else if !cluster.view.all_have(Capability::MoveLeader) {
        "leadership can be moved only from etcd 3.3 on".into()
    } else if !transferee.is_voter() {
        format!("{} is a learner", transferee.label())
    } else if let Some(trouble) = cluster.trouble(transferee) {
        format!("{} is not healthy: {trouble}", transferee.label())
    } else if cluster.state.is_leaving(transferee.id) || cluster.state.hold_on(transferee.id).is_some() {
        format!("{} is about to stop", transferee.label())
    } else {
        return Ok(Some(Step::Call(Call::MoveLeader { via: leader, to: transferee.id })));
    };
    Err(Refusal::Invalid(objection))
}

/// `drain`: takes the disruption slot, hands leadership over, and marks the node as drained.
/// Asked again and again until there is no step left. Only then may the node go down.
pub fn drain(cluster: Cluster) -> RequestDecision {
    member::require_original(cluster.world)?;
    let step = match cluster.own_member() {
        Some(member) => stand_aside(cluster, member)?,
        None => require_no_member(cluster).map(|()| None)?,
    };
    Ok(step.or_else(|| mark_drained(cluster.world, true)))
}

/// A node whose warden has no member may go down only if none runs there, and none is on its way there.
fn require_no_member(cluster: Cluster) -> Result<(), Wait> {
    let node = &cluster.world.node;
    if cluster.state.has_join_on(&node.name) {
        disruption::await_operation(cluster)?;
    }
    if let Some(member) = standalone_member(cluster) {
        return Err(Wait::NotAdopted { name: member.label() });
    }
    // This node would have to start that voter, and the others would count on it.
    let own = node.site.peer_url();
    quorum::await_unanswered_adds(cluster, || format!("drain {}", node.name), |url| url == own)
}

/// A member here that no warden has. It would go down with the node, and only its own warden takes the slot.
fn standalone_member(cluster: Cluster<'_>) -> Option<&Member> {
    let World { local, node, .. } = cluster.world;
    let member = match local.data {
        Data::Holds { cluster: id, member } if id == cluster.view.cluster => cluster.view.member(member),
        _ if local.is_occupied => cluster.view.member_at(&node.site.peer_url()),
        _ => None,
    };
    member.filter(|member| !cluster.state.is_assigned(member.id))
}

/// The next step of a drain for this node's member: take the slot, and then give up leadership.
fn stand_aside(cluster: Cluster, member: &Member) -> Result<Option<Step>, Wait> {
    match cluster.state.hold_on(member.id) {
        None => Ok(Some(Step::Commit(disruption::take(cluster, member, Disruption::Drain)?))),
        Some(hold) if hold.purpose != Purpose::Drain => Err(Wait::behind(hold)),
        Some(_) => {
            disruption::may_stop(cluster, member, Disruption::Drain)?;
            Ok(disruption::step_down(cluster, member)?.map(Step::Call))
        }
    }
}

fn mark_drained(world: &World, drained: bool) -> Option<Step> {
    (world.node_state.drained != drained).then(|| save(world, |it| it.drained = drained))
}

/// `undrain`, asked until done: clears the drained mark and, once the member is healthy, frees the slot.
pub fn undrain(cluster: Cluster, named: Option<&str>) -> RequestDecision {
    if let Some(node) = named {
        return clear_hold(cluster, node);
    }
    member::require_original(cluster.world)?;
    let own = cluster.own_member();
    let hold =
        own.and_then(|own| cluster.state.hold_on(own.id)).filter(|hold| hold.purpose == Purpose::Drain);
    let (Some(member), Some(hold)) = (own, hold) else { return Ok(mark_drained(cluster.world, false)) };
    if let Some(state) = cluster.trouble(member) {
        return Err(Wait::CatchingUp { name: member.label(), state }.into());
    }
    Ok(mark_drained(cluster.world, false).or_else(|| Some(give_back(cluster, hold))))
}

/// Frees the slot that `node` holds. By naming it, the operator confirms that it stays up or is gone.
fn clear_hold(cluster: Cluster, node: &str) -> RequestDecision {
    nodes::require_known(cluster, node)?;
    match cluster.state.slot.as_ref().filter(|hold| hold.node == node) {
        Some(hold) => Ok(Some(give_back(cluster, hold))),
        None if node == cluster.world.node.name => Ok(mark_drained(cluster.world, false)),
        None => Ok(None),
    }
}

fn give_back(cluster: Cluster, hold: &Hold) -> Step {
    let note = format!("the hold of {} on the disruption slot was given back", hold.node);
    disruption::give_back(cluster, hold.member, hold.purpose, note)
}
