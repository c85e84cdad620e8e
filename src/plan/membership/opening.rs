//! Before there are records to act on: why not, or the commit that creates them.

use crate::model::{
    Answer, ClusterId, ClusterState, ClusterView, Commit, Contact, Data, PeerStatus, Source, Step, View,
    Wait, World,
};
use crate::plan::{Decision, no_quorum, records};

/// For a warden that has no records to act on: creates them if a quorum answers, or else says why it waits.
pub fn find_or_open(world: &World) -> Decision {
    Some(match &world.cluster_view {
        ClusterView::Unobserved => Err(Wait::Looking),
        ClusterView::Unreachable => Err(unreachable(world)),
        ClusterView::Stale(_) => Err(no_quorum(world)),
        ClusterView::Current(view) => open(world, view).map(Step::Open),
    })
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

/// Creates whichever record is missing: after founding, before a pivot, or after somebody deleted or replaced
/// it.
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

    Ok(Commit {
        state: records.state.is_none().then(|| ClusterState {
            next_ordinal: view.next_ordinal(&desired.name),
            boot_members,
            cluster: Some(view.cluster),
            epoch: world.node_state.cluster.as_ref().map(|known| known.epoch.clone()).unwrap_or_default(),
            rotation: world.node_state.cluster.as_ref().and_then(|known| known.rotation.clone()),
            ..ClusterState::default()
        }),
        desired: records.desired.is_none().then_some(desired),
        note: Some(note),
        ..Commit::default()
    })
}

/// A pivot may begin only if the spec's boot endpoint answers for this cluster, and there is no sign of
/// another.
fn may_pivot(world: &World, view: &View, source: &Source) -> Result<(), Wait> {
    let is_boot_endpoint = |contact: &Contact| {
        contact.is_boot_endpoint_of(&source.spec) && contact.answer == Answer::Cluster(view.cluster)
    };
    if !world.contacts.iter().any(is_boot_endpoint) {
        return Err(Wait::Unsupervised { cluster: view.cluster });
    }
    // A reimaged host may run a fresh boot member while the real cluster lives on elsewhere.
    let evidence = evidence_of_other_cluster(world, Some(view.cluster));
    if evidence.is_empty() { Ok(()) } else { Err(Wait::MayExist { evidence }) }
}

/// Every sign of a cluster other than `expected`. Silence is one.
pub fn evidence_of_other_cluster(world: &World, expected: Option<ClusterId>) -> Vec<String> {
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
    contacts.chain(wardens).chain(data).collect()
}
