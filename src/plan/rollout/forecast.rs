//! What `plan` and `status` say of a rollout.

use std::collections::{BTreeMap, BTreeSet};

use super::check;
use super::downgrade::{self, Stage};
use crate::model::{Cluster, Wait};

/// The whole way to `cluster`'s spec, a line for each snapshot, downgrade and round of restarts.
pub fn forecast(cluster: Cluster) -> Result<Vec<String>, Wait> {
    let journeys = check::journeys(cluster)?;
    let mut rounds = BTreeMap::<_, Vec<_>>::new();
    for journey in &journeys {
        journey.stops.iter().for_each(|stop| rounds.entry(*stop).or_default().push(journey.member));
    }
    let mut newest =
        cluster.view.members.iter().filter_map(|member| Some(check::running(cluster, member)?.minor)).max();
    let (mut rounds, mut lines) = (Vec::from_iter(rounds), vec![]);
    if downgrade::is_unwanted(cluster) {
        lines.push("cancel etcd's downgrade".into());
    }
    let fetching = journeys.iter().filter(|journey| journey.to_fetch.is_some());
    let nodes: Vec<_> =
        fetching.filter_map(|it| Some(cluster.state.node_of(it.member.id)?.as_str())).collect();
    if !nodes.is_empty() {
        lines.push(format!("fetch and check each etcd that is missing on {}", nodes.join(", ")));
    }
    // The oldest minor version that members can start on so far, if the way leads down.
    let mut lowest = downgrade::next_step(cluster).map(|(leaving, stage)| {
        rounds.reverse();
        leaving - u32::from(stage == Stage::Begun)
    });
    for (version, mut members) in rounds {
        if let Some(left) = newest.filter(|newest| *newest < version.minor) {
            lines.push(format!("take a verified snapshot of etcd 3.{left}"));
            newest = Some(version.minor);
        }
        if let Some(left) = lowest.filter(|lowest| *lowest > version.minor) {
            let minor = version.minor;
            lines.push(format!("take a verified snapshot of etcd 3.{left}"));
            lines.push(format!(
                "validate and enable the downgrade to 3.{minor}, and wait for each member's storage version"
            ));
            lowest = Some(minor);
        }
        members.sort_by_key(|member| cluster.leads(member));
        let names: Vec<_> = members.iter().map(|member| member.label()).collect();
        lines.push(format!("restart on etcd {version}, one at a time: {}", names.join(", ")));
    }
    Ok(lines)
}

/// The known faults of each version that a member runs or will pass through.
pub fn known_faults(cluster: Cluster) -> Vec<String> {
    let running = cluster.view.members.iter().filter_map(|member| check::running(cluster, member));
    let ahead = check::journeys(cluster).into_iter().flatten().flat_map(|journey| journey.stops);
    // The spec's own warnings cover the version that it names.
    let named = cluster.spec.version.and_then(|version| version.exact());
    let versions: BTreeSet<_> = running.chain(ahead).filter(|version| Some(*version) != named).collect();
    versions.into_iter().filter_map(|version| Some(version.known_fault()?.one_line())).collect()
}
