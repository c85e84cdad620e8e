//! Building a `Status` from what a warden sees and plans.

use super::{Activity, Counters, FleetStatus, MaintenanceStatus, MemberStatus, NodeStatus, Status};
use crate::model::{
    Authority, Cluster, ClusterState, DefragRequest, Hold, Listeners, Member, Mode, Process, Severity, Site,
    Step, View, Wait, World,
};
use crate::plan::request::as_applied;
use crate::plan::{Decision, Plan, countdown, failure_tolerance, maintenance, recovery, rollout, shortage};
use crate::problem::Problem;
use crate::spec::{self, Spec};

/// How long the disruption slot may be held before a warning. It is longer than any reboot.
const DRAIN_OVERDUE: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);

impl Status {
    /// The status of one pass. `failure` is the last step's, if it failed.
    pub fn new(world: &World, plan: &Plan, failure: Option<&str>) -> Self {
        let cluster = Cluster::current(world);
        let desired = world.desired();
        let members = members(world, cluster);
        let (nodes, other_nodes) = NodeStatus::all(world);
        let quorum = world.cluster_view.current().is_some();
        let idle = plan.cluster.is_none()
            || (plan.cluster == Some(Err(Wait::Paused))
                && cluster.is_some_and(|cluster| is_complete(cluster) && !rollout::is_pending(cluster)));
        Self {
            cluster: world.cluster_name().map(String::from),
            cluster_id: world.cluster_id().or(world.cluster_view.any().map(|view| view.cluster)),
            epoch: world.epoch().map_or(0, |epoch| epoch.number),
            node: world.node.name.clone(),
            version: Some(world.release.version.clone()),
            observed_at: world.now,
            copied_at: if quorum { None } else { world.records_copy().map(|copy| copy.time) },
            quorum,
            ready: idle && members.iter().all(|member| member.healthy) && cluster.is_some_and(is_undisturbed),
            paused: world.spec().is_some_and(|spec| spec.paused),
            founding: world.node_state.founding,
            size: world.spec().map(|spec| spec.size),
            generation: desired.map(|desired| desired.generation),
            edition: desired.and_then(|desired| desired.edition),
            spec_problem: None,
            spec_drift: spec_drift(world),
            coordinator: cluster.and_then(|cluster| Some(cluster.records.coordinator.as_ref()?.node.clone())),
            failure_tolerance: cluster.map_or_else(|| tolerance_without_records(world), failure_tolerance),
            operation: cluster.and_then(|cluster| cluster.state.task()).map(ToString::to_string),
            slot: cluster.and_then(|cluster| cluster.state.slot.clone()),
            nodes,
            other_nodes,
            fleet: cluster.map(FleetStatus::new),
            obstacle: if world.node_state.member.is_some() || plan.resigns { None } else { world.obstacle() },
            maintenance: cluster.map_or_else(|| last_maintenance(world), maintenance_status),
            tls: None,
            activity: activity(world, plan, cluster, failure),
            gate: None,
            counters: Counters::default(),
            routine_warnings: side_waits(plan)
                .filter(|it| it.severity() == Severity::Info)
                .map(Wait::explained)
                .collect(),
            warnings: warnings(world, plan, cluster),
            from_inputs: vec![],
            members,
        }
    }

    /// Adds the spec's problems. `unreadable` is why this node's file or resource was not taken in.
    pub fn add_spec(&mut self, world: &World, plan: &Plan, unreadable: Option<Problem>) {
        self.spec_problem = spec_problem(&plan.spec, unreadable.clone()).map(String::from);
        let unreadable = unreadable.map(String::from);
        self.warnings.extend(unreadable.clone().into_iter().chain(refused_setting(world).map(String::from)));
        self.from_inputs.extend(unreadable);
        self.ready &= !matches!(plan.spec, Some(Ok(Step::Commit(_))));
    }
}

/// Why this node's file or resource is not in force: it is `unreadable`, or its submission is refused.
pub fn spec_problem(submission: &Decision, unreadable: Option<Problem>) -> Option<Problem> {
    match submission {
        Some(Err(wait @ Wait::SpecRefused(_))) => unreadable.or(Some(wait.problem())),
        _ => unreadable,
    }
}

/// What `apply` of this node's spec file would change. A file that is silent about a pause leaves it.
fn spec_drift(world: &World) -> Vec<String> {
    let file = world.source.as_ref().filter(|source| source.authority == Authority::File);
    let Some((file, live)) = file.zip(world.desired()) else { return vec![] };
    let applied = as_applied(&live.spec, Spec::clone(&file.spec), file.switched_off.contains("paused"));
    spec::diff(&live.spec, &applied).iter().map(spec::Change::redacted).collect()
}

/// A warning about a setting of the spec in force that `apply` would refuse.
pub fn refused_setting(world: &World) -> Option<Problem> {
    let running = world.cluster_view.any().and_then(|view| view.newest_version());
    let error = world.spec()?.check_on(running).err()?;
    let context = "the spec has a setting that is refused, and no member is restarted to take it";
    Some(Problem::from(error).within(context))
}

fn maintenance_status(cluster: Cluster) -> MaintenanceStatus {
    let (recorded, jobs, divergence) =
        (&cluster.state.maintenance, &cluster.world.jobs, maintenance::divergence(cluster));
    let exposure = maintenance::exposure(cluster);
    let mut status = MaintenanceStatus {
        last_local_backup: jobs.backups.on_disk.and_then(|it| it.newest),
        unsaved_seconds: exposure.unsaved_for.map(|time| time.as_secs()),
        off_masters: exposure.is_off_the_masters,
        continuous_behind: maintenance::lag(cluster).is_some(),
        drills: maintenance::drills_in_force(cluster).cloned().collect(),
        own_drill: maintenance::last_drill(cluster).cloned(),
        drill_running: jobs.backups.drill.is_running(),
        last_backup: jobs.last_backup.as_ref().map(|last| last.record.clone()),
        backup_failing: cluster.spec.backup.is_some()
            && (recorded.backup_failure.is_some() || jobs.backup.outcome().is_some_and(Result::is_err)),
        backup_interval_seconds: cluster.spec.backup.as_ref().map(|backup| backup.interval().as_secs()),
        quota_bytes: Some(cluster.spec.quota()).filter(|quota| *quota < u64::MAX),
        alarm: cluster.view.alarm().map(|alarm| alarm.to_string()),
        diverged: divergence.split || !divergence.outvoted.is_empty(),
        outvoted: divergence.outvoted.into_iter().collect(),
        ..MaintenanceStatus::default()
    };
    for (id, request) in recorded.defrag.iter().filter(|(id, _)| cluster.view.member(**id).is_some()) {
        match request {
            DefragRequest::Asked { .. } => status.defrag_pending.push(*id),
            DefragRequest::Failed(why) => _ = status.defrag_failed.insert(*id, why.clone()),
        }
    }
    status
}

fn last_maintenance(world: &World) -> MaintenanceStatus {
    let last_backup = world.last_state().and_then(|state| state.maintenance.last_backup.clone());
    MaintenanceStatus { last_backup, ..MaintenanceStatus::default() }
}

/// The failure tolerance for a warden that sees the members but finds the records too new to read.
fn tolerance_without_records(world: &World) -> usize {
    let (Some(view), Some(_)) = (world.cluster_view.current(), world.too_new()) else { return 0 };
    view.healthy_voters().count().saturating_sub(view.voters().count() / 2 + 1)
}

/// Whether the disruption slot is free, no alarm is raised, and this node's member has no move pending.
/// A move of this node's member is not yet known to the coordinator when its warden has just started.
fn is_undisturbed(cluster: Cluster) -> bool {
    cluster.state.slot.is_none()
        && cluster.view.alarm().is_none()
        && cluster.own_member().is_none_or(|own| own.is_listed_as(&cluster.world.node.site))
}

/// Whether the membership is as the spec asks, for when the planner is paused and does not say.
fn is_complete(cluster: Cluster) -> bool {
    let is_kept = |member: &Member| cluster.is_boot(member.id) && cluster.spec.keeps_boot_members();
    let counted = || cluster.view.members.iter().filter(|member| !is_kept(member));
    counted().count() == cluster.spec.size && counted().all(|member| !cluster.is_boot(member.id))
}

fn members(world: &World, cluster: Option<Cluster>) -> Vec<MemberStatus> {
    let known = world.node_state.cluster.as_deref();
    let Some(view) = world.cluster_view.any() else {
        let why = if world.denial().is_some() { "unknown: access is denied" } else { "no answer" };
        let unanswered = |entry| Member { entry, probe: Err(why.into()) };
        let remembered = known.iter().flat_map(|known| known.members.iter().cloned().map(unanswered));
        return remembered.map(|remembered| member(world, None, &remembered)).collect();
    };
    view.members.iter().map(|listed| member(world, cluster, listed)).collect()
}

fn member(world: &World, cluster: Option<Cluster>, member: &Member) -> MemberStatus {
    let view = world.cluster_view.any();
    let state = world.last_state();
    let runs_here = world.node_state.member.as_ref().is_some_and(|own| own.id == member.id)
        && world.local.process.is_up();
    let starts_here = runs_here && world.local.process == Process::Starting;
    let joining =
        state.into_iter().flat_map(ClusterState::joins).find(|join| member.listens_at(&join.peer_url));
    let probe = member.probe.as_ref().ok();
    let error = match cluster {
        _ if probe.is_some() && !member.is_voter() => None,
        Some(cluster) => cluster.trouble(member),
        None if starts_here && world.rejections.is_empty() && probe.is_none() => {
            Some("it is running, and serves no client until it has been part of a quorum".into())
        }
        None => member.trouble().map(String::from),
    };
    MemberStatus {
        id: member.id,
        name: joining.map_or_else(|| member.label(), |join| join.name.clone()),
        node: state.and_then(|state| state.node_of(member.id).cloned()),
        role: member.role,
        leader: view.and_then(View::leader) == Some(member.id),
        boot: state.is_some_and(|state| state.boot_members.contains(&member.id)),
        healthy: member.is_voter() && error.is_none(),
        running: runs_here || probe.is_some(),
        error,
        version: probe.map(|probe| probe.version),
        lag: view.and_then(|view| view.lag(member)),
        db_size: probe.map(|probe| probe.db_size),
        db_size_in_use: probe.and_then(|probe| probe.db_in_use),
        client_urls: member.client_urls.clone(),
        peer_urls: member.peer_urls.clone(),
    }
}

fn activity(world: &World, plan: &Plan, cluster: Option<Cluster>, failure: Option<&str>) -> Activity {
    let task = cluster.and_then(|cluster| cluster.state.task());
    let waiting = |wait: &Wait| {
        let mut activity = Activity::waiting(wait);
        activity.count_down(world.now, countdown(world, wait));
        activity
    };
    match (&plan.member, &plan.cluster, task) {
        _ if let Some(failure) = failure => Activity::new(Activity::RETRYING, failure),
        _ if let Some(wait) = maintenance::headline(cluster, plan) => waiting(&wait),
        _ if let Some(Ok(step)) = &plan.maintenance[0] => Activity::new(Activity::WORKING, step),
        (Some(Ok(step)), ..) | (_, Some(Ok(step)), None) => Activity::new(Activity::WORKING, step),
        (_, Some(Ok(_)), Some(task)) => Activity::new(Activity::WORKING, task),
        // "No quorum" would ask the operator to mend what is mending itself.
        (Some(Err(wait)), ..) if is_planned_pause(wait) => waiting(wait),
        (Some(Err(wait @ (Wait::Cloned { .. } | Wait::NotMounted(_)))), ..) => waiting(wait),
        (_, Some(Err(wait)), _) | (Some(Err(wait)), None, _) => waiting(wait),
        (None, None, _) => match cluster.and_then(|cluster| cluster.state.slot.as_ref()) {
            Some(hold) => waiting(&Wait::behind(hold)),
            None => Activity::new(Activity::STEADY, "nothing to do: the cluster is as the spec asks"),
        },
    }
}

fn is_planned_pause(wait: &Wait) -> bool {
    matches!(wait, Wait::SecondVoter { .. } | Wait::AwaitingRefill { .. })
}

/// A warning about each address that `http://` keeps open beside a port with mutual TLS.
fn plain_listeners(site: &Site) -> impl Iterator<Item = String> {
    let (Listeners { peers, clients, .. }, modes) = (site.listeners(), site.modes());
    let secured =
        [(peers, modes.peers), (clients, modes.clients)].into_iter().filter(|it| it.1 == Mode::MutualTls);
    let plain = secured.flat_map(|(listeners, _)| listeners).filter(|it| !it.tls);
    plain.map(|it| format!("this node's member also listens at {}, where it admits anyone", it.url()))
}

/// The waits that the activity leaves out.
fn side_waits(plan: &Plan) -> impl Iterator<Item = &Wait> {
    let member = plan.cluster.is_some().then_some(&plan.member);
    let lanes = [member, Some(&plan.presence), Some(&plan.spec)].into_iter().flatten();
    lanes.filter_map(|decision| decision.as_ref()?.as_ref().err()).filter(|wait| !is_planned_pause(wait))
}

fn warnings(world: &World, plan: &Plan, cluster: Option<Cluster>) -> Vec<String> {
    let mut warnings: Vec<_> = side_waits(plan).map(Wait::explained).collect();
    if !plan.resigns {
        warnings.extend(recovery::warnings(world));
    }
    warnings.extend(world.spec().into_iter().flat_map(|spec| spec.warnings()));
    warnings.extend(plain_listeners(&world.node.site));
    if let Some(baseline) = &world.node_state.baseline
        && Some(&*baseline.spec) != world.spec()
    {
        warnings.extend(baseline.conflicts.iter().map(|it| format!("conflict in the spec file: {it}")));
    }
    let Some(cluster) = cluster else { return warnings };
    // The count means nothing while it lacks even this node.
    warnings.extend(cluster.node(&world.node.name).and_then(|_| shortage(cluster)));
    warnings.extend(rollout::known_faults(cluster));
    warnings.extend(maintenance::warnings(cluster, plan));
    let alarm = cluster.view.probes().flat_map(|probe| &probe.alarms).min();
    warnings.extend(alarm.map(|alarm| format!("etcd has raised an alarm: {}", alarm.trim())));
    if let Some(Hold { node, since, .. }) = &cluster.state.slot
        && world.now.duration_since(*since) > DRAIN_OVERDUE
    {
        let message = format!("overdue: {node} has held the disruption slot since {since:.0}");
        let fix = format!("etcd-warden undrain there, or undrain --node {node} here");
        warnings.push(Problem::new(message, fix).into());
    }
    warnings
}
