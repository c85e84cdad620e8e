//! Before there are records to act on: why not, or the commit that creates them.

use std::collections::BTreeSet;

use crate::plan::*;

pub fn find_or_open(world: &World) -> Verdict {
    Some(match &world.sight {
        Sight::Unobserved => Err(Wait::Looking),
        Sight::Blind => Err(unreachable(world)),
        Sight::Stale(view) => Err(Wait::NoQuorum { troubles: view.troubles() }),
        Sight::Current(view) => open(world, view).map(Step::Open),
    })
}

fn unreachable(world: &World) -> Wait {
    let error = |contact: &Contact| match (&contact.answer, world.cluster_id()) {
        (Answer::Cluster(found), Some(known)) if *found != known => {
            format!("it is cluster {found}, not {known}")
        }
        (Answer::Cluster(found), _) => format!("it answers for cluster {found}"),
        (Answer::Refused, _) => "connection refused".into(),
        (Answer::Unknown(error), _) => error.clone(),
    };
    let spec = world.spec().filter(|_| world.cluster_id().is_none());
    let (boot, others): (Vec<_>, Vec<_>) =
        world.contacts.iter().partition(|contact| spec.is_some_and(|spec| contact.is_boot_endpoint_of(spec)));
    let tried = others.iter().map(|contact| format!("{}: {}", contact.url, error(contact))).collect();
    match boot.first() {
        _ if world.cluster_id().is_some() => Wait::NoQuorum { troubles: tried },
        Some(boot) => Wait::BootUnreachable { url: boot.url.clone(), error: error(boot), tried },
        None if world.spec().is_none() && others.is_empty() => Wait::NoSpec,
        None => Wait::NotFounded { tried },
    }
}

/// Creates whichever record is missing: after founding, before a pivot, or after somebody deleted it.
fn open(world: &World, view: &View) -> Result<Commit, Wait> {
    let records = view.records.as_ref().map_err(|error| Wait::RecordsUnreadable(error.clone()))?;
    let (desired, boot_members, note) = match (&world.memory.cluster, &world.source) {
        (Some(known), _) => (known.desired.clone(), known.boot_members.clone(), "opened the records".into()),
        (None, Some(source)) => {
            may_pivot(world, view, source)?;
            let names: Vec<_> = view.members.iter().map(|member| member.label()).collect();
            let desired = source.as_first_generation();
            let boot_members: BTreeSet<_> = view.members.iter().map(|member| member.id).collect();
            (
                desired,
                boot_members,
                format!("began the pivot of cluster {} from {}", view.cluster, names.join(", ")),
            )
        }
        (None, None) => return Err(Wait::Unsupervised { cluster: view.cluster }),
    };

    Ok(Commit {
        ledger: records.ledger.is_none().then(|| Ledger {
            next_ordinal: view.next_ordinal(&desired.name),
            boot_members,
            cluster: Some(view.cluster),
            epoch: world.memory.cluster.as_ref().map(|known| known.epoch.clone()).unwrap_or_default(),
            ..Ledger::default()
        }),
        desired: records.desired.is_none().then_some(desired),
        note: Some(note),
    })
}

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
        Answer::Unknown(error) => Some(format!("{url} is silent: {error}")),
        Answer::Cluster(_) | Answer::Refused => None,
    });
    let wardens =
        world.testimonies.iter().filter_map(|Testimony { node, cluster, founding, .. }| match cluster {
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
