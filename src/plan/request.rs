//! What a person's command comes to. Each is refused, or changes nothing, or is one step.

pub use super::node::claim;
use super::*;
use crate::spec::Spec;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// It may pass by itself.
    Blocked(Wait),
    Invalid(String),
}

impl From<Wait> for Refusal {
    fn from(wait: Wait) -> Self {
        Self::Blocked(wait)
    }
}

/// `None` when things are already as asked.
pub type Decision = Result<Option<Step>, Refusal>;

pub fn scene(world: &World) -> Result<Scene<'_>, Wait> {
    format::require_readable(world)?;
    // The other members may serve for a moment yet, and what they take is given up.
    if let Some(fence) = world.memory.rebuild.fences.last() {
        return Err(Wait::Fenced { node: fence.by.clone() });
    }
    Scene::current(world)
        .ok_or_else(|| cluster::find_or_open(world).and_then(Result::err).unwrap_or(Wait::Looking))
}

pub fn init(world: &World) -> Decision {
    format::require_readable(world)?;
    if world.memory.cluster.is_some() || world.memory.founding {
        return Ok(None);
    }
    if let Some(url) = world.spec().and_then(Spec::boot_endpoint) {
        return Err(Refusal::Invalid(format!(
            "the spec pivots from the boot member at {url}, which takes no `init`; to found an empty cluster, remove selfHosted"
        )));
    }
    if world.memory.rebuild.is_under_way() {
        return Err(Wait::Busy("a restore".into()).into());
    }
    world.spec().map(Spec::check).transpose().map_err(|error| Refusal::Invalid(error.to_string()))?;
    node::may_found(world)?;
    Ok(Some(Step::Remember(Memory { founding: true, ..world.memory.clone() })))
}

/// A file that is silent about a pause leaves it be. `resumes` is for one that says `paused: false`.
pub fn as_applied(scene: Scene, spec: Spec, resumes: bool) -> Spec {
    Spec { paused: spec.paused || (scene.spec.paused && !resumes), ..spec }
}

pub fn apply(scene: Scene, name: &str, spec: Spec, pending: bool) -> Decision {
    if name != scene.desired.name {
        let live = &scene.desired.name;
        return Err(Refusal::Invalid(format!(
            "the file is for cluster {name}, and this is {live}; set metadata.name to {live} if it is meant"
        )));
    }
    let mut step = change_spec(scene, spec, pending)?;
    if let Some(Step::Commit(commit)) = &mut step {
        commit.replaces_spec = true;
    }
    Ok(step)
}

/// With `pending`, the size may be raised beyond the nodes that are there so far.
pub fn change_spec(scene: Scene, spec: Spec, pending: bool) -> Decision {
    if spec == *scene.spec {
        return Ok(None);
    }
    require_own_spec(scene)?;
    node::may_change_spec(scene, &spec).map_err(Refusal::Invalid)?;
    if let Some(shortage) =
        shortage(Scene { spec: &spec, ..scene }).filter(|_| spec.size > scene.spec.size && !pending)
    {
        return Err(Wait::SizeTooLarge(shortage).into());
    }
    let commit = scene.edit_spec(spec);
    format::permit(scene.world, &commit)?;
    Ok(Some(Step::Commit(commit)))
}

fn require_own_spec(scene: Scene) -> Result<(), Refusal> {
    match scene.world.source.as_ref().and_then(Source::edition) {
        None => Ok(()),
        Some(_) => Err(Refusal::Invalid(format!(
            "the Kubernetes resource is the source of the spec\n  fix: change it there, with `kubectl edit etcd {}` or `kubectl scale`",
            scene.desired.name
        ))),
    }
}

/// A member by name or hexadecimal ID.
pub fn find_member<'a>(scene: Scene<'a>, wanted: &str) -> Result<&'a Member, Refusal> {
    let id = MemberId::try_from(wanted.trim_start_matches("0x").to_owned()).ok();
    let matches: Vec<_> = scene
        .view
        .members
        .iter()
        .filter(|member| Some(member.id) == id || (member.has_started() && member.name == wanted))
        .collect();
    if let [member] = matches[..] {
        return Ok(member);
    }
    let members: Vec<_> =
        scene.view.members.iter().map(|member| format!("{} ({})", member.label(), member.id)).collect();
    let problem = if matches.is_empty() { "no member is" } else { "more than one member is" };
    Err(Refusal::Invalid(format!("{problem} called {wanted:?}; the members are {}", members.join(", "))))
}

pub fn replace(scene: Scene, member: &Member) -> Decision {
    if scene.ledger.condemned.contains(&member.id) {
        return Ok(None);
    }
    if !member.is_healthy() || cluster::ready_spare(scene).is_err() {
        quorum::may_remove(scene, member, true)?;
    }
    let commit = condemn(scene, member)?.noting(format!("asked to replace {}", member.label()));
    Ok(Some(upkeep::past_corrupt_alarm(scene, member, commit)?))
}

/// Lowers the size to the members that stay, or this one would only be replaced.
pub fn remove(scene: Scene, member: &Member) -> Decision {
    let stays = |id| id != member.id && !scene.is_boot(id) && !scene.ledger.condemned.contains(&id);
    let size = scene.view.members.iter().filter(|other| stays(other.id)).count();
    let lowers_size = !scene.is_boot(member.id) && size < scene.spec.size;
    if scene.ledger.condemned.contains(&member.id) && !lowers_size {
        return Ok(None);
    }
    quorum::may_remove(scene, member, true)?;
    let mut commit = condemn(scene, member)?;
    let mut note = format!("asked to remove {}", member.label());
    if lowers_size {
        if size == 0 {
            return Err(Refusal::Invalid("no member would be left; use `member replace`".into()));
        }
        require_own_spec(scene)?;
        commit.desired = scene.edit_spec(Spec { size, ..scene.spec.clone() }).desired;
        note += &format!(", and lowered the size to {size}");
    }
    Ok(Some(upkeep::past_corrupt_alarm(scene, member, commit.noting(note))?))
}

fn condemn(scene: Scene, member: &Member) -> Result<Commit, Refusal> {
    if scene.spec.paused {
        return Err(Wait::Paused.into());
    }
    Ok(scene.edit_ledger(|ledger| {
        ledger.condemned.insert(member.id);
        // Its node is gone, or the person would not ask. One that shows any sign of life may still go down.
        let is_alive =
            |node: &str| member.is_healthy() || scene.node(node).is_some() || node == scene.world.node.name;
        ledger.slot.take_if(|hold| hold.member == member.id && !is_alive(&hold.node));
    }))
}

pub fn move_leader(scene: Scene, heir: &Member) -> Decision {
    let leader = scene.view.leader().ok_or(Wait::NoLeader)?;
    let objection = if leader == heir.id {
        return Ok(None);
    } else if !version::can_move_leader(scene.view) {
        "leadership can be moved only from etcd 3.3 on".into()
    } else if !heir.is_voter() {
        format!("{} is a learner", heir.label())
    } else if let Some(trouble) = scene.trouble(heir) {
        format!("{} is not healthy: {trouble}", heir.label())
    } else if scene.ledger.is_leaving(heir.id) || scene.ledger.hold_on(heir.id).is_some() {
        format!("{} is about to stop", heir.label())
    } else {
        return Ok(Some(Step::Call(Call::MoveLeader { via: leader, to: heir.id })));
    };
    Err(Refusal::Invalid(objection))
}

/// Asked again and again until there is no step left. Only then may the node go down.
pub fn drain(scene: Scene) -> Decision {
    node::require_original(scene.world)?;
    let world = scene.world;
    let step = match world.memory.member.as_ref().and_then(|own| scene.view.member(own.id)) {
        Some(member) => stand_aside(scene, member)?,
        None => match scene.ledger.join().filter(|join| join.node == world.node.name) {
            Some(join) => return Err(Wait::Busy(Task::Join(join.clone()).to_string()).into()),
            None if let Some(member) = standalone_member(scene) => {
                return Err(Wait::NotAdopted { name: member.label() }.into());
            }
            None => {
                // This node would have to start that voter, and the others would count on it.
                let own = world.node.site.peer_url();
                quorum::await_loose_adds(scene, || format!("drain {}", world.node.name), |url| url == own)?;
                None
            }
        },
    };
    Ok(step.or_else(|| mark_drained(world, true)))
}

/// A member on this node that no warden has. It would go down with the node, and only its own warden takes the slot.
fn standalone_member(scene: Scene<'_>) -> Option<&Member> {
    let World { local, node, .. } = scene.world;
    let member = match local.data {
        Data::Holds { cluster, member } if cluster == scene.view.cluster => scene.view.member(member),
        _ => scene.view.member_at(&node.site.peer_url()).filter(|_| local.is_occupied),
    };
    member.filter(|member| !scene.ledger.seats.contains_key(&member.id))
}

fn stand_aside(scene: Scene, member: &Member) -> Result<Option<Step>, Wait> {
    match scene.ledger.hold_on(member.id) {
        None => Ok(Some(Step::Commit(node::take_slot(scene, member, Purpose::Drain)?))),
        Some(hold) if hold.purpose != Purpose::Drain => Err(Wait::behind(hold)),
        Some(_) => {
            quorum::may_stop(scene, member)?;
            let leads = scene.view.leader().ok_or(Wait::NoLeader)? == member.id;
            let must_move = leads && version::can_move_leader(scene.view);
            Ok(must_move.then(|| cluster::hand_over(scene, member.id)).flatten().map(Step::Call))
        }
    }
}

fn mark_drained(world: &World, drained: bool) -> Option<Step> {
    (world.memory.drained != drained).then(|| Step::Remember(Memory { drained, ..world.memory.clone() }))
}

/// Asked again and again, like `drain`. A node gives its own hold back once its member is healthy.
pub fn undrain(scene: Scene, named: Option<&str>) -> Decision {
    if let Some(node) = named {
        return clear_hold(scene, node);
    }
    node::require_original(scene.world)?;
    let own = scene.world.memory.member.as_ref().and_then(|own| scene.view.member(own.id));
    let hold = own.and_then(|own| scene.ledger.hold_on(own.id)).filter(|hold| hold.purpose == Purpose::Drain);
    let (Some(member), Some(hold)) = (own, hold) else { return Ok(mark_drained(scene.world, false)) };
    if let Some(state) = scene.trouble(member) {
        return Err(Wait::CatchingUp { name: member.label(), state }.into());
    }
    Ok(mark_drained(scene.world, false).or_else(|| Some(give_back(scene, hold))))
}

/// Naming a node is a person's word that it will not go down, or is gone already.
fn clear_hold(scene: Scene, node: &str) -> Decision {
    let is_known = scene.node(node).is_some() || scene.ledger.seats.values().any(|seat| seat.node == node);
    match scene.ledger.slot.as_ref().filter(|hold| hold.node == node) {
        Some(hold) => Ok(Some(give_back(scene, hold))),
        None if node == scene.world.node.name => Ok(mark_drained(scene.world, false)),
        None if is_known => Ok(None),
        None => {
            Err(Refusal::Invalid(format!("no node is called {node:?}; `etcd-warden status` lists the nodes")))
        }
    }
}

fn give_back(scene: Scene, hold: &Hold) -> Step {
    let note = format!("the hold of {} on the disruption slot was given back", hold.node);
    Step::Commit(scene.edit_ledger(|ledger| ledger.slot = None).noting(note))
}
