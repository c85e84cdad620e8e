//! Before there are records to act on: why not, or the commit that creates them.

use crate::model::{
    Answer, ClusterId, ClusterState, ClusterView, Commit, Contact, Data, PeerStatus, Source, Step, View,
    Wait, World,
};
use crate::plan::{no_quorum, records, transport};

/// For a warden that has no records to act on: creates them if a quorum answers, or else says why it waits.
pub fn find_or_open(world: &World) -> Result<Step, Wait> {
    match &world.cluster_view {
        ClusterView::Unobserved => Err(Wait::Looking),
        ClusterView::Unreachable => Err(unreachable(world)),
        ClusterView::Stale(_) => Err(no_quorum(world)),
        ClusterView::Current(view) => open(world, view).map(Step::Open),
    }
}

fn unreachable(world: &World) -> Wait {
    if world.cluster_id().is_some() || world.denial().is_some() {
        return no_quorum(world);
    }
    let (boot, others): (Vec<_>, Vec<_>) =
        world.contacts.iter().partition(|it| world.spec().is_some_and(|spec| it.is_boot_endpoint_of(spec)));
    let tried = others.iter().map(|contact| contact.describe(None)).collect();
    match boot.first() {
        Some(boot) => {
            Wait::BootUnreachable { url: boot.url.clone(), error: boot.answer.describe(None), tried }
        }
        None if world.spec().is_none() && others.is_empty() => Wait::NoSpec,
        None => Wait::NotFounded { tried },
    }
}

/// Creates whichever record is missing: after founding, before a pivot, or once it was deleted or replaced.
fn open(world: &World, view: &View) -> Result<Commit, Wait> {
    let records = view.records.as_ref().map_err(Wait::from)?;
    if let Some(commit) = records::from_copy(world, view, records)? {
        return Ok(commit);
    }
    let (desired, boot_members, note) = match (&world.node_state.cluster, &world.source) {
        (Some(known), _) => (known.desired.clone(), known.boot_members.clone(), "opened the records".into()),
        (None, _) if records.is_set_aside => return Err(records::awaited(records, "a member's node")),
        (None, Some(source)) => {
            may_pivot(world, view, source)?;
            let names: Vec<_> = view.members.iter().map(|member| member.label()).collect();
            let note = format!("began the pivot of cluster {} from {}", view.cluster, names.join(", "));
            (source.as_first_generation(), view.members.iter().map(|member| member.id).collect(), note)
        }
        (None, None) => return Err(Wait::Unsupervised { cluster: view.cluster }),
    };

    let known = world.node_state.cluster.as_ref();
    let (epoch, rotation) = known.map(|it| (it.epoch.clone(), it.rotation.clone())).unwrap_or_default();
    let transport = known.map_or_else(|| transport::for_pivot(view, &desired.spec), |it| it.transport);
    let exclusions = known.map(|it| it.exclusions.clone()).unwrap_or_default();
    let learners = known.filter(|it| it.needs_max_learners).map(|_| Default::default());
    let first = view.first_state(&desired.name, epoch);
    let state = ClusterState { boot_members, rotation, transport, exclusions, learners, ..first };
    let state = records.state.is_none().then_some(state);
    let desired = records.desired.is_none().then_some(desired);
    Ok(Commit { state, desired, note: Some(note), ..Commit::default() })
}

/// A pivot may begin only if the spec's boot endpoint answers for this cluster, and nothing hints at another.
fn may_pivot(world: &World, view: &View, source: &Source) -> Result<(), Wait> {
    let is_boot_endpoint = |contact: &Contact| {
        contact.is_boot_endpoint_of(&source.spec) && contact.answer == Answer::Cluster(view.cluster)
    };
    if !world.contacts.iter().any(is_boot_endpoint) {
        return Err(Wait::Unsupervised { cluster: view.cluster });
    }
    // A reimaged host may run a fresh boot member while the real cluster lives on elsewhere.
    require_no_other_cluster(world, Some(view.cluster))
}

/// There must be no sign of a cluster other than `expected`. Silence is one.
pub fn require_no_other_cluster(world: &World, expected: Option<ClusterId>) -> Result<(), Wait> {
    let contacts = world.contacts.iter().filter_map(|Contact { url, answer }| match answer {
        Answer::Cluster(id) if Some(*id) != expected => Some(format!("{url} answers for cluster {id}")),
        Answer::Unknown(error) => Some(format!("{url} is silent: {}", error.one_line())),
        Answer::Cluster(_) | Answer::Refused => None,
    });
    let wardens =
        world.peer_statuses.iter().filter_map(|PeerStatus { node, cluster, founding, .. }| match cluster {
            Some(id) if Some(*id) != expected => Some(format!("{node} remembers cluster {id}")),
            _ => founding.then(|| format!("{node} is founding one")),
        });
    let data = match world.local.data {
        Data::Holds { cluster, .. } if Some(cluster) != expected => {
            Some(format!("this node's data directory belongs to cluster {cluster}"))
        }
        _ => None,
    };
    let evidence: Vec<_> = contacts.chain(wardens).chain(data).collect();
    if evidence.is_empty() { Ok(()) } else { Err(Wait::MayExist { evidence }) }
}
