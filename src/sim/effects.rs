//! The executor's effects on a simulated node.

use std::sync::Arc;

use anyhow::anyhow;
use futures::FutureExt;

use super::event::{Ending, LocalFault};
use super::host::{Host, Warden};
use super::keyspace::lease_of;
use super::machine::Machine;
use super::maintenance::LOCAL_BACKUP;
use super::state::Sim;
use super::{Checked, tally};
use crate::etcd;
use crate::execute::{
    Disk, EtcdApi, Failure, GatewayApi, JobApi, MemberProcess, PeerApi, State, execute, execute_local,
};
use crate::model::*;
use crate::plan::format::Permit;
use crate::plan::local;
use crate::plan::tests::case::ended;
use crate::spec::{Spec, Version, VersionReq};
use crate::store::envelope;
use crate::store::shared::{self, Author};
use crate::store::signature::Checksum;

type Effect<T = ()> = Result<T, Failure>;

/// One host, for the time of one step.
struct Acting<'a> {
    sim: &'a mut Sim,
    host: usize,
    /// The revisions of the records that the step was planned from.
    seen: Revisions,
    ending: Ending,
    /// Whether the step has had an effect so far.
    has_acted: bool,
    /// The first promise that an effect broke.
    checked: Checked,
    /// Puts in the outcome of a job that takes no time in the model.
    collect: Box<dyn FnOnce(&mut Jobs)>,
}

impl Sim {
    /// Runs the real executor on the host. Returns whether the step had any effect.
    pub fn carry_out(&mut self, host: usize, step: &Step, seen: Revisions, ending: Ending) -> Checked<bool> {
        tally::note_step(step);
        if let Step::SaveState(_) = step {
            self.hosts[host].warden.iter_mut().for_each(|warden| warden.has_failed_to_start = false);
        }
        let mut node = Acting::new(self, host, seen, ending);
        let outcome = execute(step, &mut node).now_or_never().expect("the model never waits");
        let Acting { has_acted, checked, collect, .. } = node;
        if let Some(warden) = &mut self.hosts[host].warden {
            collect(&mut warden.jobs);
        }
        checked.map(|()| has_acted || outcome.is_ok())
    }

    /// Takes the local steps that follow an observation, and shows their results in `world`.
    pub fn act_locally(&mut self, host: usize, world: &mut World) {
        for step in local::after_observation(world) {
            let mut node = Acting::new(self, host, Revisions::default(), Ending::Clean);
            execute_local(&step, &mut node).now_or_never().expect("the model never waits").ok();
        }
        let at = &self.hosts[host];
        // A download that has ended wakes the real loop, which then registers the new version.
        if at.has(LocalFault::EtcdToFetch)
            && !at.has(LocalFault::NoOtherEtcd)
            && !at.has(LocalFault::PullFails)
        {
            world.local.rollout.available_versions = self.rollout(at).available_versions;
        }
        world.copy = at.copy.0.clone();
        world.recovery_view.draft = at.own_recovery_view().draft;
    }
}

impl<'a> Acting<'a> {
    fn new(sim: &'a mut Sim, host: usize, seen: Revisions, ending: Ending) -> Self {
        Self { sim, host, seen, ending, has_acted: false, checked: Ok(()), collect: Box::new(|_| {}) }
    }

    fn at(&mut self) -> &mut Host {
        &mut self.sim.hosts[self.host]
    }

    fn warden(&mut self) -> &mut Warden {
        self.sim.warden(self.host)
    }

    /// Changes the model. `change` returns whether it did, and the step ends if it did not.
    fn change(&mut self, change: impl FnOnce(&mut Sim, usize) -> Checked<bool>) -> Effect {
        let outcome = change(self.sim, self.host);
        self.has_acted |= outcome == Ok(true);
        match outcome {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(broken) => self.checked = Err(broken),
        }
        Err(anyhow!("it had no effect").into())
    }

    /// A change that always works.
    fn always(&mut self, change: impl FnOnce(&mut Sim, usize)) -> Effect {
        change(self.sim, self.host);
        self.has_acted = true;
        Ok(())
    }

    /// Starts a job that has ended by the next observation.
    fn run_job<T: 'static>(&mut self, job: fn(&mut Jobs) -> &mut Job<T>, outcome: T) -> Effect {
        self.collect = Box::new(move |jobs| *job(jobs) = ended(outcome));
        Ok(())
    }

    /// Comes before each write to the disk or the records. A crash loses every write after the first effect.
    fn survive(&self) -> Effect {
        if self.ending == Ending::Crash && self.has_acted { Err(anyhow!("killed").into()) } else { Ok(()) }
    }

    fn write(&mut self, write: impl FnOnce(&mut Machine) -> bool) -> Effect {
        self.survive()?;
        self.change(|sim, host| Ok(sim.write(host, write)))
    }
}

impl State for Acting<'_> {
    fn node_state(&self) -> &NodeState {
        &self.sim.hosts[self.host].node_state
    }

    fn caller(&mut self) -> &mut Caller {
        &mut self.warden().caller
    }

    fn jobs(&mut self) -> &mut Jobs {
        &mut self.warden().jobs
    }

    fn forget_old_epoch(&mut self) {
        self.change(|sim, host| sim.enter_epoch(host).map(|()| true)).ok();
    }
}

impl Disk for Acting<'_> {
    fn save(&mut self, node_state: NodeState) -> Effect {
        self.survive()?;
        let stored = envelope::seal(&node_state).expect("it has a form in JSON");
        let NodeState { provenance, too_new, .. } = node_state;
        let read_back = NodeState { provenance, too_new, ..envelope::open(&stored).expect("it opens again") };
        self.always(|sim, host| sim.save(host, read_back))
    }

    fn save_records(&mut self, copy: &Arc<RecordsCopy>) -> Effect {
        self.always(|sim, host| sim.hosts[host].copy.0 = Some(copy.clone()))
    }

    fn save_history(&mut self) -> Effect {
        unreachable!("the model has no history")
    }

    fn install(&mut self, order: &Install) -> Effect {
        self.survive()?;
        self.always(|sim, host| sim.hosts[host].install(order))
    }

    fn mend_certificates(&mut self) {
        unreachable!("the model damages no copy of the certificates")
    }
}

impl MemberProcess for Acting<'_> {
    async fn launch(&mut self, launch: &Launch) -> Effect {
        self.change(|sim, host| sim.launch(host, launch).map(|()| true))?;
        self.warden().has_failed_to_start = self.at().process.is_none();
        Ok(())
    }

    async fn seal(&mut self) -> Effect {
        self.always(|_, _| {})
    }

    async fn retire(&mut self, set_aside_as: Option<&str>) -> Effect {
        self.change(|sim, host| Ok(sim.hosts[host].retire(set_aside_as.is_some())))
    }

    async fn found(&mut self, name: &str, settings: &Settings) -> Effect {
        self.always(|sim, host| sim.hosts[host].found(name, &settings.site))
    }

    async fn force_alone(&mut self) -> Effect {
        self.change(|sim, host| sim.force_alone(host).map(|()| true))
    }

    async fn halt(&mut self) -> Effect {
        self.always(Sim::halt)
    }

    async fn move_data(&mut self, new_epoch: &NewEpoch) -> Effect {
        let before = self.warden().draft.clone();
        let outcome = self.change(|sim, host| Ok(sim.move_data(host, new_epoch)));
        self.has_acted |= self.warden().draft != before;
        outcome
    }

    /// The model's observation has the answer already.
    async fn find_etcd(&mut self, _: Option<VersionReq>, _: &Spec) {}

    fn fetch_etcd(&mut self, order: Option<&FetchOrder>) {
        self.at().fetch(order);
    }

    /// The observation has the answer here too: a pull that fails is a fault of the host.
    async fn try_images(&mut self, _: u64, _: &[Version], _: &Spec) {}
}

impl EtcdApi for Acting<'_> {
    type Client = ();

    /// Evidence that grows old is an event of its own, which drops the step.
    fn has_fresh_evidence(&self) -> bool {
        true
    }

    async fn connect(&self, _: MemberId) -> Effect {
        Ok(())
    }

    async fn call(&mut self, (): &(), call: &Call) -> Result<(), etcd::Error> {
        let (result, has_landed) = self.sim.call(self.host, call, self.ending);
        self.has_acted |= has_landed;
        result
    }

    async fn disarm(&mut self, _: MemberId, _: Alarm) -> Effect {
        self.change(|sim, host| Ok(sim.disarm(host)))
    }

    async fn register(&mut self, registration: &Arc<Registration>) -> Effect {
        let lease = lease_of(registration.run);
        self.write(|etcd| {
            let cluster = etcd.cluster;
            etcd.store(async |keys| shared::register(keys, &Checksum, cluster, registration, lease).await);
            true
        })
    }

    async fn campaign(&mut self) -> Effect {
        let candidate = Coordinator { node: self.at().node.name.clone(), run: RunId(self.at().runs) };
        let (seen, lease) = (self.seen, lease_of(candidate.run));
        self.write(|etcd| etcd.store(async |keys| shared::campaign(keys, seen, &candidate, lease).await))
    }

    async fn open(&mut self, commit: &Commit) -> Effect {
        let author = Author { node: "", signer: &Checksum, seen: self.seen };
        self.write(|etcd| {
            etcd.store(async |keys| shared::open(keys, author, Permit::assumed(commit), &[]).await)
        })
    }

    async fn commit(&mut self, commit: &Commit) -> Effect {
        let seen = self.seen;
        self.write(|etcd| etcd.write(commit, seen))
    }
}

impl JobApi for Acting<'_> {
    async fn start_compaction(&mut self, _: MemberId, _: i64, snapshot_of: Option<MemberId>) -> Effect {
        if self.at().has(LocalFault::SlowDisk) {
            return Ok(());
        }
        let outcome = self.at().write_file().map(|()| snapshot_of.is_some());
        self.run_job(|jobs| &mut jobs.compaction, outcome)
    }

    fn start_defragmentation(&mut self, (): ()) -> Effect {
        let Some(process) = &mut self.at().process else {
            return self.run_job(|jobs| &mut jobs.defrag, Err("connection refused".into()));
        };
        process.defragmenting = true;
        Ok(())
    }

    async fn start_comparison(&mut self, hash_check: &HashCheck) -> Effect {
        self.run_job(|jobs| &mut jobs.comparison, self.sim.compare(hash_check))
    }

    fn start_backup(&mut self, order: &BackupOrder) -> Effect {
        let (serial, node) = (order.after + 1, self.at().node.name.clone());
        let (destination, location) = ("/backups".into(), "/backups".into());
        let record = BackupRecord { serial, node, destination, location, ..BackupRecord::default() };
        let outcome = self.at().write_file().map(|()| record);
        self.run_job(|jobs| &mut jobs.backup, outcome)
    }

    fn start_local_backup(&mut self, _: &BackupOrder) {
        let outcome = self.at().write_file();
        self.at().has_local_backup |= outcome.is_ok();
        self.run_job(|jobs| &mut jobs.backups.local, outcome).ok();
    }

    fn start_pruning(&mut self, _: ClusterId, room: u64) {
        self.at().has_local_backup &= room >= LOCAL_BACKUP;
        self.run_job(|jobs| &mut jobs.backups.local, Ok(())).ok();
    }

    fn start_stream(&mut self, _: &StreamOrder) -> Effect {
        Ok(())
    }

    fn stop_stream(&mut self) {}

    fn start_drill(&mut self, order: &DrillOrder) -> Effect {
        let (cluster_id, after) = (order.cluster_id, order.after);
        let destination = order.backup.as_ref().map(|backup| backup.destination.clone());
        let result = if self.at().has(LocalFault::Diverged) { Verdict::Failed } else { Verdict::Passed };
        let record = DrillRecord { cluster_id, destination, result, after, ..DrillRecord::default() };
        self.collect =
            Box::new(|jobs| (jobs.backups.drill, jobs.backups.last_drill) = (Job::Idle, Some(record)));
        Ok(())
    }

    async fn start_upgrade_snapshot(&mut self, _: MemberId, order: SnapshotOrder) -> Effect {
        self.warden().snapshot = Some(order);
        self.always(|sim, _| _ = sim.past.snapshots.insert(order.minor))
    }

    async fn start_draft(&mut self, blueprint: &Arc<Blueprint>) -> Effect {
        self.always(|sim, host| sim.draft(host, blueprint))
    }

    async fn discard_draft(&mut self) {
        (self.warden().draft, self.at().draft) = (Draft::None, None);
    }
}

impl PeerApi for Acting<'_> {
    async fn ask_to_stop(&mut self, fence: &Arc<Fence>, nodes: &[Arc<Node>]) -> Effect {
        // A warden that dies has made only the first of its calls.
        let nodes = if self.ending == Ending::Crash { &nodes[..1] } else { nodes };
        self.change(|sim, host| sim.ask_to_stop(host, fence, nodes))
    }
}

impl GatewayApi for Acting<'_> {
    /// The only gateway in the model is one that is stuck.
    async fn pause_gateway(&mut self, _: Option<MemberId>) {}
}
