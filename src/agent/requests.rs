//! Answering commands: the planner decides, and the loop takes the step like any other.

use std::collections::BTreeSet;

use super::executor::Executor;
use super::{act, recovery_requests};
use crate::api::status::spec_problem;
use crate::api::{Briefing, Done, Handle, Pending, Reply, Request};
use crate::backup::Lineage;
use crate::etcd::{Consistency, Error};
use crate::execute::Failure;
use crate::model::{Cluster, Desired, Member, Step, World};
use crate::node::Systems;
use crate::plan::request::{self, Refusal, RequestDecision};
use crate::plan::{lost_tolerance, maintenance, nodes, plan, preview, rollout, shortage, tls, transport};
use crate::runtime::Runtime;
use crate::spec::{self, Spec};
use crate::store::journal::{self, Kind};
use crate::store::{Event, shared};

/// Answers the pending requests in order, and returns whether a step was taken.
/// A step leaves the other requests for the next observation.
pub async fn answer(requests: &mut Vec<Pending>, executor: &mut Executor<'_>) -> bool {
    while !requests.is_empty() {
        let Pending { request, reply } = requests.remove(0);
        if reply.is_closed() {
            continue;
        }
        if let Some(spec) = request.spec() {
            let revoked = executor.systems.certificates.revocation_by(executor.world, spec);
            executor.world.local.tls.revoked_by.extend(revoked);
        }
        if let Request::Drill(identities) = &request {
            executor.systems.jobs.backups.lent_identities = identities.clone();
        }
        let (answer, acted) = match request {
            Request::Status => (status(executor.handle), false),
            Request::History => (history(executor).await, false),
            Request::Spec => match request::cluster(executor.world) {
                Ok(cluster) => (Reply::Spec(newest_spec(cluster)), false),
                Err(wait) => (Reply::Blocked(wait.explained()), false),
            },
            Request::Reread => {
                executor.systems.certificates.expire();
                (Reply::Done(Done::default()), true)
            }
            Request::Briefing { with_backup_job } => (brief(executor, with_backup_job), false),
            Request::Recovery(ask) => recovery_requests::answer(ask, executor).await,
            Request::DryRun(request) => change(executor, *request, true).await,
            request => change(executor, request, false).await,
        };
        executor.systems.jobs.backups.lent_identities = Default::default();
        reply.send(answer).ok();
        if acted {
            return true;
        }
    }
    false
}

/// Answers the requests for the member's log, which need no observation. Without quorum one takes seconds.
pub async fn answer_from_runtime(requests: &mut Vec<Pending>, runtime: &mut dyn Runtime) {
    for pending in Vec::from_iter(requests.extract_if(.., |it| matches!(it.request, Request::MemberLog))) {
        pending.reply.send(Reply::MemberLog(runtime.log_tail().await)).ok();
    }
}

/// Answers a request that may lead to a step, and returns whether that was taken.
async fn change(executor: &mut Executor<'_>, request: Request, is_dry_run: bool) -> (Reply, bool) {
    let mut done = Done::default();
    let step = match decide(executor, request, &mut done) {
        Ok(Some(step)) => step,
        Ok(None) => return (Reply::Done(done), false),
        Err(Refusal::Blocked(wait)) => return (Reply::Blocked(wait.explained()), false),
        Err(Refusal::Invalid(why)) => return (Reply::Refused(why), false),
    };
    if let (Step::Commit(commit), Some(cluster)) = (&step, Cluster::current(executor.world)) {
        done.warnings.extend(lost_tolerance(cluster, commit));
    }
    match is_dry_run {
        true => (Reply::Done(Done { changed: true, ..done }), false),
        false => (take(executor, &step, done).await, true),
    }
}

/// The names and IDs of the members that have left, as far back as the history and this node's journal go.
fn former_members(systems: &Systems) -> BTreeSet<String> {
    let removals = systems.history.events.iter().filter_map(Event::removed_member);
    let seen = journal::read(systems.state.path()).into_iter().filter(|entry| entry.is(Kind::MemberLeft));
    let seen = seen.filter_map(|entry| entry.member).flat_map(|it| [it.name, it.id.to_string()]);
    removals.flatten().map(String::from).chain(seen).collect()
}

fn status(handle: &Handle) -> Reply {
    let status = handle.status.borrow().as_deref().cloned();
    status.map_or(Reply::Blocked("the warden is starting".into()), |status| Reply::Status(status.into()))
}

/// The newest spec, even one that is held back under a NOSPACE alarm.
/// Otherwise `apply --wait` would think that its spec had been replaced.
fn newest_spec(cluster: Cluster) -> Desired {
    let held_back = maintenance::held_back(cluster).and_then(|commit| commit.desired);
    held_back.unwrap_or_else(|| cluster.desired.clone())
}

async fn history(executor: &Executor<'_>) -> Reply {
    let copy = &executor.systems.history.events;
    if executor.world.cluster_view.current().is_none() && !copy.is_empty() {
        return Reply::History(copy.clone());
    }
    let read = async { Ok(shared::history(&executor.home().await?, Consistency::Quorum).await?) };
    let blocked = |error: Failure| Reply::Blocked(format!("cannot read the history: {error}"));
    read.await.map_or_else(blocked, Reply::History)
}

/// Answers a request for a [`Briefing`]. It needs quorum only if a backup job is asked for.
fn brief(executor: &Executor, with_backup_job: bool) -> Reply {
    let Executor { world, systems, handle, .. } = executor;
    let order = with_backup_job.then(|| request::cluster(world).and_then(maintenance::order_backup));
    match order.transpose() {
        Err(wait) => Reply::Blocked(wait.explained()),
        Ok(order) => Reply::Briefing(Box::new(Briefing {
            backup: world.spec().and_then(|spec| spec.backup.clone()),
            secrets_dir: systems.options.secrets_dir.clone(),
            secrets: world.spec().and_then(|spec| spec.secrets()),
            tls_dir: systems.host.tls_dir.clone(),
            posture: systems.certificates.posture,
            spec: world.spec().cloned(),
            path: std::env::var("PATH").ok(),
            backup_job: order.map(|order| executor.backup_job(order, false)),
            lineage: lineage(world),
            spec_problem: spec_problem(&plan(world).spec, handle.inputs.borrow().not_in_force()),
        })),
    }
}

/// The cluster's identity, epoch and last backup, as far as this warden knows them.
pub fn lineage(world: &World) -> Lineage {
    let id = world.cluster_id();
    // A warden that has started with no quorum has only its member's copy of the cluster state.
    let own_view = world.cluster_view.any().filter(|view| Some(view.cluster) == id);
    let recorded = own_view.and_then(|view| view.state()?.maintenance.last_backup.as_ref());
    let seen = world.jobs.last_backup.as_ref().map(|last| &last.record);
    Lineage {
        name: world.cluster_name().map(String::from),
        id,
        epoch: world.epoch().cloned().unwrap_or_default(),
        last_backup: recorded.into_iter().chain(seen).max_by_key(|record| record.serial).cloned(),
    }
}

async fn take(executor: &mut Executor<'_>, step: &Step, done: Done) -> Reply {
    match act::on_step(executor, step).await {
        Ok(()) => Reply::Done(Done { changed: true, ..done }),
        Err(failure @ (Failure::Outdated | Failure::Etcd(Error::Refused(_) | Error::ConnectionRefused))) => {
            Reply::Blocked(format!("{step}: {failure}"))
        }
        Err(Failure::Blocked(wait)) => Reply::Blocked(wait.explained()),
        Err(Failure::Etcd(error)) => {
            Reply::Blocked(format!("{step}: {error}; it may have taken effect all the same"))
        }
        Err(failure) => Reply::Refused(format!("{step}: {failure}")),
    }
}

/// Asks the planner about a request, and fills in `done` with what the operator is to be told.
fn decide(Executor { world, systems, .. }: &Executor, request: Request, done: &mut Done) -> RequestDecision {
    let cluster = match request {
        Request::Init => return request::init(world),
        Request::Claim => return request::claim(world),
        _ => request::cluster(world)?,
    };
    let mut about = |name: &str, decide: &dyn Fn(Cluster, &Member) -> RequestDecision| {
        let Some(member) = request::find_member(cluster, name, &former_members(systems))? else {
            return Ok(None);
        };
        done.member = Some(member.id);
        decide(cluster, member)
    };
    match request {
        // These have been answered by now.
        Request::Status | Request::History | Request::Spec | Request::Briefing { .. } => Ok(None),
        Request::Reread | Request::Recovery(_) | Request::Claim | Request::Init => Ok(None),
        Request::DryRun(_) | Request::Diagnostics | Request::MemberLog => Ok(None),
        Request::Replace(name) => about(&name, &request::replace),
        Request::ReplaceOn { member, node } => {
            nodes::require_known(cluster, &node)?;
            about(&member, &|cluster, member| request::replace_on(cluster, member, &node))
        }
        Request::Remove(name) => about(&name, &request::remove),
        Request::MoveLeader(name) => match request::find_member(cluster, &name, &former_members(systems))? {
            Some(member) => request::move_leader(cluster, member),
            None => Err(Refusal::Invalid(format!("{name} is no member, and has none"))),
        },
        Request::Cordon(node) => nodes::cordon(cluster, &node),
        Request::Uncordon { node, even_if_retired } => nodes::uncordon(cluster, &node, even_if_retired),
        Request::Retire(node) => nodes::retire(cluster, &node),
        Request::Defrag { allow_pause } => {
            maintenance::request_defrag(cluster, allow_pause, &mut done.warnings)
        }
        Request::Drill(_) => maintenance::request_drill(cluster),
        Request::Confirm(gate) => tls::confirm(cluster, gate),
        Request::ConfirmClients(gate) => transport::confirm(cluster, gate),
        Request::Drain => request::drain(cluster),
        Request::Undrain(node) => request::undrain(cluster, node.as_deref()),
        Request::Plan { name, spec, resumes } => {
            let spec = request::as_applied(cluster.spec, *spec, resumes);
            describe(cluster, &spec, done);
            if let Some(Step::Commit(commit)) = request::apply(cluster, &name, spec, true)? {
                done.warnings.extend(lost_tolerance(cluster, &commit));
            }
            Ok(None)
        }
        Request::Apply { name, spec, resumes, allow_pending } => {
            let spec = request::as_applied(cluster.spec, *spec, resumes);
            describe(cluster, &spec, done);
            let quota = spec.quota();
            let ordinary = request::apply(cluster, &name, spec, allow_pending);
            maintenance::past_nospace_alarm(cluster, (&name, quota), ordinary, &mut done.warnings)
        }
        Request::Scale { size, allow_pending } => {
            let spec = Spec { size, ..cluster.spec.clone() };
            describe(cluster, &spec, done);
            request::change_spec(cluster, spec, allow_pending)
        }
        Request::Pause(paused) => {
            request::change_spec(cluster, Spec { paused, ..cluster.spec.clone() }, true)
        }
    }
}

fn describe(cluster: Cluster, spec: &Spec, done: &mut Done) {
    done.changes = spec::diff(cluster.spec, spec);
    done.generation = cluster.desired.generation;
    done.preview = preview(cluster, spec);
    done.warnings.extend(shortage(Cluster { spec, ..cluster }));
    done.warnings.extend(rollout::known_faults(Cluster { spec, ..cluster }));
}
