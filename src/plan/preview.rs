//! What a spec would lead to: the real planner, run against a cluster in which nothing goes wrong.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{membership, rollout, transport};
use crate::model::{
    Capability, Cluster, ClusterState, ClusterView, Desired, Entry, Member, MemberId, Role, Task, World,
};
use crate::spec::Spec;

/// The most tasks in a preview. It exceeds the longest real path: nine boot members replaced by nine others.
const MAX_TASKS: usize = 32;

// The pauses in service that no order of steps avoids.
const SECOND_VOTER: &str =
    "before etcd 3.4 the second member joins as a voter, so writes pause until it has started";
const LEADER_REMOVED: &str = "before etcd 3.3 leadership cannot be moved, so writes pause for an election";
const SMALL_RESTART: &str =
    "a cluster of one or two has no member to spare, so writes pause for each restart";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Preview {
    pub steps: Vec<String>,
    pub pauses: Vec<String>,
    /// What would stop the work short.
    pub blocked: Option<String>,
}

/// Runs the planner on `spec`, supposing that each task succeeds, until it is done or blocked.
pub fn preview(cluster: Cluster, spec: &Spec) -> Preview {
    let mut preview = Preview::default();
    let (mut view, mut records) = (cluster.view.clone(), cluster.records.clone());
    records.desired = Some(Desired { spec: Arc::new(spec.clone()), ..cluster.desired.clone() });
    let waiting = cluster.state.waiting_joins().iter().cloned().map(Task::Join);
    let mut in_flight = cluster.state.task().cloned().into_iter().chain(waiting);
    for _ in 0..MAX_TASKS {
        view.records = Ok(records.clone());
        let world = World { cluster_view: ClusterView::Current(view.clone()), ..cluster.world.clone() };
        let Some(cluster) = Cluster::current(&world) else { break };
        let task = match in_flight.next().map(Ok).or_else(|| membership::next_task(cluster)) {
            Some(Ok(task)) => task,
            Some(Err(wait)) => {
                preview.blocked = Some(wait.to_string());
                break;
            }
            None => break,
        };
        preview.steps.push(describe(&task));
        preview.pauses.extend(pause_in(cluster, &task).map(String::from));
        let mut state = ClusterState { operation: None, learners: None, ..cluster.state.clone() };
        suppose_done(cluster, &task, &mut view.members, &mut state);
        records.state = Some(Arc::new(state));
        for registration in &mut records.nodes {
            if registration.member.as_ref().is_some_and(|report| view.member(report.id).is_none()) {
                Arc::make_mut(registration).member = None;
            }
        }
    }
    match rollout::forecast(Cluster { spec, ..cluster }) {
        Ok(mut restarts) => {
            restarts.extend(transport::forecast(cluster, spec));
            let is_small = !restarts.is_empty() && view.voters().count() <= 2;
            preview.pauses.extend(is_small.then(|| SMALL_RESTART.into()));
            preview.steps.extend(restarts);
        }
        Err(wait) => _ = preview.blocked.get_or_insert(wait.to_string()),
    }
    preview
}

fn pause_in(cluster: Cluster, task: &Task) -> Option<&'static str> {
    let voters = cluster.view.voters().count();
    match task {
        Task::Join(join) if join.role == Role::Voter && voters == 1 => Some(SECOND_VOTER),
        Task::Remove(removals) if !cluster.view.all_have(Capability::MoveLeader) => {
            let leader = cluster.view.leader()?;
            let removes_leader = removals.iter().any(|removal| removal.member == leader);
            (removes_leader && (cluster.is_boot(leader) || voters <= 2)).then_some(LEADER_REMOVED)
        }
        _ => None,
    }
}

fn describe(task: &Task) -> String {
    match task {
        Task::Join(join) => format!("add {} on {}", join.name, join.node),
        other => other.to_string().replacen("removing", "remove", 1).replacen("moving", "move", 1),
    }
}

/// Changes the member list and the cluster state as `task` would if it succeeded.
fn suppose_done(cluster: Cluster, task: &Task, members: &mut Vec<Member>, state: &mut ClusterState) {
    match task {
        Task::Join(join) => {
            let Some(model) = members.iter().find(|member| member.is_healthy()).cloned() else { return };
            let is_new = cluster.state.join().is_none() && join.member().is_none();
            state.next_ordinal = state.next_ordinal.saturating_add(is_new.into());
            let id = join.member().unwrap_or(MemberId(state.next_ordinal.into()));
            let peer_urls = vec![join.peer_url.clone()];
            let entry =
                Entry { id, name: join.name.clone(), role: Role::Voter, peer_urls, client_urls: vec![] };
            members.retain(|member| !member.listens_at(&join.peer_url));
            members.push(Member { entry: Arc::new(entry), ..model });
            state.assignments.insert(id, cluster.assignment_on(&join.node));
        }
        Task::Remove(removals) => {
            members.retain(|member| removals.iter().all(|removal| removal.member != member.id))
        }
        Task::Readdress(readdress) => {
            let member = members.iter_mut().find(|member| member.id == readdress.member);
            if let Some((member, report)) = member.zip(cluster.report(readdress.member)) {
                Arc::make_mut(&mut member.entry).peer_urls = report.site.peer_urls();
            }
        }
    }
    state.assignments.retain(|id, _| members.iter().any(|member| member.id == *id));
}
