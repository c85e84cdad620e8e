//! The executor's effects on a real node.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::join_all;
use tokio::time::timeout;

use super::log::Log;
use crate::api::{Handle, Port, STOP_ROUTE};
use crate::backup::{BackupJob, Packing};
use crate::etcd::{self, Client, DataDir};
use crate::execute::{Disk, EtcdApi, Failure, GatewayApi, JobApi, MemberProcess, PeerApi, State};
use crate::gateway::control::{self, Request};
use crate::model::{
    Alarm, AvailableVersions, BackupOrder, Blueprint, Call, Caller, ClusterId, Commit, Coordinator, Draft,
    DrillOrder, Fence, Fetch, FetchOrder, HashCheck, Install, Jobs, Launch, MemberId, NewEpoch, Node,
    NodeState, OwnMember, RecordsCopy, Registration, Role, Settings, SnapshotOrder, StreamOrder, Tried,
    World,
};
use crate::node::{ProcessMonitor, Snapshot, Systems};
use crate::observe::Observer;
use crate::plan::format::{self, Permit};
use crate::plan::gateway::connection::LONGEST_PAUSE;
use crate::plan::{restart_pauses_writes, runs_a_learner};
use crate::problem::Problem;
use crate::runtime::Overlap;
use crate::spec::{Spec, Version, VersionReq};
use crate::store::RECORDS_COPY;
use crate::store::shared::{self, Author};

/// Where the snapshot from before a compaction goes, in the state or the data directory.
/// Each replaces the last, which bounds the room that they take.
const COMPACTION_SNAPSHOT: &str = "compaction/before.db";
const STOP_CALL_LIMIT: Duration = Duration::from_secs(3);

type Outcome<T = ()> = Result<T, Failure>;

/// The parts of a warden that a step acts on, or goes by.
pub struct Executor<'a> {
    pub world: &'a mut World,
    pub systems: &'a mut Systems,
    pub observer: &'a mut Observer,
    pub log: &'a mut Log,
    pub port: &'a Port,
    pub handle: &'a Handle,
}

impl Executor<'_> {
    pub async fn home(&self) -> Outcome<Client> {
        self.observer.observation.home_client(&self.systems.connections).await
    }

    pub fn backup_job(&self, order: BackupOrder, scheduled: bool) -> BackupJob {
        let spools = vec![self.systems.state.path().into(), self.systems.host.data.0.clone()];
        let routes = self.observer.observation.routes.clone().into_iter().collect();
        let backup = self.world.spec().and_then(|spec| spec.backup.as_ref());
        let packing = backup.map(Packing::of).unwrap_or_default();
        let begins_chain = packing.encrypts() || backup.is_some_and(|backup| backup.continuous);
        BackupJob { order, routes, scheduled, spools, packing, begins_chain }
    }

    fn route(&self, id: MemberId) -> Outcome<String> {
        Ok(self.observer.observation.routes.get(&id).context("it has not answered")?.clone())
    }

    fn permit<'a>(&self, commit: &'a Commit) -> Outcome<Permit<'a>> {
        format::permit(self.world, commit).map_err(|wait| Failure::Blocked(wait.into()))
    }

    fn keep_note(&mut self, commit: &Commit) {
        if let Some(note) = &commit.note {
            self.systems.history.add(&self.world.node.name, note);
        }
    }

    fn author(&self) -> anyhow::Result<Author<'_>> {
        self.observer.observation.author(&self.world.node.name, &self.systems.connections)
    }

    async fn snapshot_of(&self, id: MemberId, path: PathBuf) -> Outcome<Snapshot> {
        let probe = self.world.listed(id).and_then(|member| member.probe.as_ref().ok());
        Ok(Snapshot { source: self.connect(id).await?, size: probe.map_or(0, |it| it.db_size), path })
    }
}

/// An error and its fix as one clause, to stand inside another message.
pub fn one_line(error: &anyhow::Error) -> String {
    error.downcast_ref().map_or_else(|| format!("{error:#}"), Problem::one_line)
}

fn own_member(world: &World) -> anyhow::Result<&OwnMember> {
    world.node_state.member.as_ref().context("this node has no member")
}

/// The outcome of a compare-and-swap.
fn swapped(succeeded: bool) -> Outcome {
    if succeeded { Ok(()) } else { Err(Failure::Outdated) }
}

impl State for Executor<'_> {
    fn node_state(&self) -> &NodeState {
        &self.world.node_state
    }

    fn caller(&mut self) -> &mut Caller {
        &mut self.world.caller
    }

    fn jobs(&mut self) -> &mut Jobs {
        &mut self.world.jobs
    }

    fn forget_old_epoch(&mut self) {
        let World { node, node_state, source, caller, .. } = self.world.clone();
        *self.world = World { source, ..World::unobserved(Node::clone(&node), node_state, caller.owner.run) };
        self.observer.forget_old_epoch();
        self.systems.forget_old_epoch();
        self.port.publish_status(self.world);
    }
}

impl Disk for Executor<'_> {
    fn save(&mut self, node_state: NodeState) -> Outcome {
        if node_state == self.world.node_state {
            return Ok(());
        }
        // State from a newer release is never overwritten.
        if node_state.too_new.is_none() {
            self.systems.state.save_node_state(&node_state)?;
        }
        self.log.note_node_state(&self.world.node_state, &node_state);
        let settings = |node_state: &NodeState| node_state.member.as_ref().map(|own| own.settings.clone());
        if settings(&node_state) != settings(&self.world.node_state) {
            self.systems.host.monitor.reconfigured();
        }
        self.world.node_state = node_state;
        self.port.publish_status(self.world);
        Ok(())
    }

    fn save_records(&mut self, copy: &Arc<RecordsCopy>) -> Outcome {
        self.world.copy = Some(copy.clone());
        Ok(self.systems.state.save(RECORDS_COPY, &**copy)?)
    }

    fn save_history(&mut self) -> Outcome {
        self.world.local.has_unsaved_history = false;
        Ok(self.systems.history.save(&self.systems.state)?)
    }

    fn install(&mut self, order: &Install) -> Outcome {
        let Systems { certificates, connections, host, .. } = self.systems;
        certificates.install(order, self.world, &*host.runtime)?;
        connections.renew(certificates);
        Ok(())
    }

    fn mend_certificates(&mut self) {
        self.systems.certificates.mend(self.world.spec(), &*self.systems.host.runtime);
    }
}

impl MemberProcess for Executor<'_> {
    async fn launch(&mut self, launch: &Launch) -> Outcome {
        self.systems.host.runtime.overlap_next_start(match launch {
            _ if runs_a_learner(self.world) => Overlap::Always,
            Launch::Restart if restart_pauses_writes(self.world) => Overlap::BesideGateway,
            _ => Overlap::Never,
        });
        Ok(self.systems.host.launch(own_member(self.world)?, launch).await?)
    }

    async fn seal(&mut self) -> Outcome {
        Ok(self.systems.host.seal(own_member(self.world)?).await?)
    }

    async fn retire(&mut self, set_aside_as: Option<&str>) -> Outcome {
        let holder = self.world.cluster_view.current().map(|view| view.cluster);
        Ok(self.systems.host.retire(set_aside_as, holder).await?)
    }

    async fn found(&mut self, name: &str, settings: &Settings) -> Outcome {
        Ok(self.systems.host.found(name, settings, &self.systems.connections.pool).await?)
    }

    async fn force_alone(&mut self) -> Outcome {
        Ok(self.systems.host.force_alone(own_member(self.world)?, &self.systems.connections.pool).await?)
    }

    async fn halt(&mut self) -> Outcome {
        self.systems.halt().await?;
        (self.systems.is_halted, self.systems.host.monitor) = (true, ProcessMonitor::default());
        Ok(())
    }

    async fn move_data(&mut self, new_epoch: &NewEpoch) -> Outcome {
        self.systems.halt().await?;
        self.systems.move_data(new_epoch)?;
        let old_epoch = self.world.epoch().map_or(0, |epoch| epoch.number);
        if let Err(error) = self.systems.keep_upgrade_snapshots(old_epoch) {
            tracing::warn!("the next upgrade may overwrite the snapshot from before the last: {error}");
        }
        Ok(())
    }

    async fn find_etcd(&mut self, version: Option<VersionReq>, spec: &Spec) {
        let found = self.systems.host.runtime.provide(version, spec).await;
        let fetching = self.world.local.rollout.fetching.as_deref();
        let explained =
            fetching.and_then(|it| it.pins.clone().err().or(it.last.as_ref().map(Fetch::to_string)));
        self.world.local.etcd = found.map_err(|error| explained.unwrap_or_else(|| one_line(&error)));
    }

    fn fetch_etcd(&mut self, order: Option<&FetchOrder>) {
        let Systems { fetcher, state, options, jobs, .. } = self.systems;
        fetcher.start(order, state.path(), &jobs.wake);
        self.world.local.rollout.fetching = fetcher.observe(options);
    }

    async fn try_images(&mut self, generation: u64, versions: &[Version], spec: &Spec) {
        let (runtime, mut tried) = (&mut self.systems.host.runtime, Tried { generation, trouble: None });
        for version in versions {
            if let Err(error) = runtime.provide(Some(VersionReq::exactly(*version)), spec).await {
                tried.trouble = Some(one_line(&error));
                break;
            }
        }
        self.world.local.rollout.available_versions = Some(Arc::new(AvailableVersions::Images(Some(tried))));
    }
}

impl EtcdApi for Executor<'_> {
    type Client = Client;

    fn has_fresh_evidence(&self) -> bool {
        self.observer.observation.is_fresh()
    }

    async fn connect(&self, member: MemberId) -> Outcome<Client> {
        let url = self.observer.observation.routes.get(&member);
        Ok(self.systems.connections.pool.client(url.context("the member to ask has not answered")?).await?)
    }

    async fn call(&mut self, client: &Client, call: &Call) -> Result<(), etcd::Error> {
        match call {
            Call::Add { peer_url, role, .. } => client.add_member(peer_url, *role == Role::Learner).await,
            Call::Promote { member, .. } => client.promote_member(member.0).await,
            Call::Remove { member, .. } => client.remove_member(member.0).await,
            Call::Readdress { member, peer_urls, .. } => client.update_member(member.0, peer_urls).await,
            Call::MoveLeader { to, .. } => client.move_leader(to.0).await,
            Call::EnableDowngrade { minor, .. } => client.enable_downgrade(*minor).await,
            Call::CancelDowngrade { .. } => client.cancel_downgrade().await,
            Call::AdvanceLog { .. } => shared::advance_log(client).await,
        }
    }

    async fn disarm(&mut self, via: MemberId, alarm: Alarm) -> Outcome {
        Ok(self.connect(via).await?.disarm(alarm.into()).await?)
    }

    async fn register(&mut self, registration: &Arc<Registration>) -> Outcome {
        let (home, signer) = (self.home().await?, &*self.systems.connections.signer);
        let cluster = self.world.cluster_view.any().context("no member answers")?.cluster;
        let register = async |lease| shared::register(&home, signer, cluster, registration, lease).await;
        Ok(self.systems.session.registration.attach(&home, register).await?)
    }

    async fn campaign(&mut self) -> Outcome {
        let (home, seen) = (self.home().await?, self.observer.observation.revisions()?);
        let candidate = Coordinator { node: self.world.node.name.clone(), run: self.world.caller.owner.run };
        let campaign = async |lease| shared::campaign(&home, seen, &candidate, lease).await;
        swapped(self.systems.session.coordinator.attach(&home, campaign).await?)
    }

    async fn open(&mut self, commit: &Commit) -> Outcome {
        let (home, permit) = (self.home().await?, self.permit(commit)?);
        let events = if self.world.records_copy().is_some() { &*self.systems.history.events } else { &[] };
        swapped(shared::open(&home, self.author()?, permit, events).await?)?;
        self.keep_note(commit);
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Outcome {
        swapped(shared::commit(&self.home().await?, self.author()?, self.permit(commit)?).await?)?;
        self.keep_note(commit);
        Ok(())
    }
}

impl JobApi for Executor<'_> {
    async fn start_compaction(
        &mut self,
        member: MemberId,
        revision: i64,
        snapshot_of: Option<MemberId>,
    ) -> Outcome {
        let (client, mut snapshot) = (self.connect(member).await?, None);
        if let Some(id) = snapshot_of {
            // The state directory may be on a small root disk.
            let (state, data) = (DataDir(self.systems.state.path().into()), &self.systems.host.data);
            let roomier = if state.free_space().ok() >= data.free_space().ok() { &state } else { data };
            snapshot = Some(self.snapshot_of(id, roomier.0.join(COMPACTION_SNAPSHOT)).await?);
        }
        self.systems.jobs.compact(client, revision, snapshot);
        Ok(())
    }

    fn start_defragmentation(&mut self, client: Client) -> Outcome {
        Ok(self.systems.jobs.defragment(client, &self.systems.host.data.0)?)
    }

    async fn start_comparison(&mut self, HashCheck { members, voters }: &HashCheck) -> Outcome {
        let mut clients = vec![];
        for id in members {
            clients.push((*id, self.connect(*id).await?));
        }
        self.systems.jobs.compare(clients, *voters);
        Ok(())
    }

    fn start_backup(&mut self, order: &BackupOrder) -> Outcome {
        let spec = self.world.spec().and_then(|it| it.backup.clone()).context("the spec has no backup")?;
        let job = self.backup_job(order.clone(), true);
        let Systems { jobs, connections, options, .. } = self.systems;
        jobs.backups.back_up(job, connections.pool.dialer.clone(), spec, options.clone());
        Ok(())
    }

    fn start_local_backup(&mut self, order: &BackupOrder) {
        let job = BackupJob {
            packing: Packing::default(),
            begins_chain: false,
            ..self.backup_job(order.clone(), true)
        };
        let Systems { jobs, connections, state, .. } = self.systems;
        jobs.backups.back_up_locally(job, connections.pool.dialer.clone(), state.path());
    }

    fn start_pruning(&mut self, cluster: ClusterId, room: u64) {
        self.systems.jobs.backups.prune_locally(cluster, room, self.systems.state.path());
    }

    fn start_stream(&mut self, order: &StreamOrder) -> Outcome {
        let url = self.route(order.source)?;
        let Systems { jobs, connections, options, .. } = self.systems;
        let last_backup = self.world.jobs.last_backup.as_ref().map_or(0, |last| last.record.serial);
        jobs.backups.stream(
            order.clone(),
            last_backup,
            connections.pool.dialer.clone(),
            url,
            options.secrets_dir.clone(),
        );
        Ok(())
    }

    fn stop_stream(&mut self) {
        self.systems.jobs.backups.stop_stream();
    }

    fn start_drill(&mut self, order: &DrillOrder) -> Outcome {
        let (url, spec) = (self.route(order.member)?, self.world.spec().context("there is no spec")?);
        self.systems.start_drill(
            order.clone(),
            url,
            (&self.world.node.site, spec),
            super::requests::lineage(self.world),
        );
        Ok(())
    }

    async fn start_upgrade_snapshot(&mut self, via: MemberId, order: SnapshotOrder) -> Outcome {
        let path = self.systems.state.path().join(format!("upgrades/etcd-3.{}.db", order.minor));
        let snapshot = self.snapshot_of(via, path).await?;
        self.systems.jobs.snapshot_for_upgrade(order, snapshot);
        Ok(())
    }

    async fn start_draft(&mut self, blueprint: &Arc<Blueprint>) -> Outcome {
        let old_spec = async { anyhow::Ok(shared::stored_spec(&self.home().await?).await?) }.await;
        self.systems.start_draft(blueprint, old_spec.unwrap_or_default());
        Ok(())
    }

    async fn discard_draft(&mut self) {
        self.systems.discard_draft().await;
        (self.world.recovery_view.draft, self.world.recovery_view.basis) = (Draft::None, None);
    }
}

impl PeerApi for Executor<'_> {
    async fn ask_to_stop(&mut self, fence: &Arc<Fence>, nodes: &[Arc<Node>]) -> Outcome {
        self.systems.asked_to_stop = Some(Instant::now());
        let body = serde_json::to_vec(fence).map_err(anyhow::Error::from)?;
        let dialer = &self.systems.connections.pool.dialer;
        let calls = nodes.iter().map(async |node| {
            let url = node.site.warden_url();
            let call = dialer.request(hyper::Method::POST, &url, STOP_ROUTE, body.clone(), STOP_CALL_LIMIT);
            call.await.map(drop).with_context(|| node.name.clone())
        });
        Ok(join_all(calls).await.into_iter().collect::<anyhow::Result<()>>()?)
    }
}

impl GatewayApi for Executor<'_> {
    async fn pause_gateway(&mut self, leader: Option<MemberId>) {
        self.systems.handover.cancel().await;
        let state_dir = self.systems.state.path().to_owned();
        self.world.local.gateway = control::ask(&state_dir, &Request::Pause(leader)).await;
        // Clients wait for each millisecond, so the end of the handover is not left to the next pass.
        if let Some(leader) = leader
            && let Ok(home) = self.home().await
        {
            self.systems.handover.start(async move {
                if timeout(LONGEST_PAUSE, home.await_leader(|it| it != leader.0)).await.is_ok() {
                    control::ask(&state_dir, &Request::Pause(None)).await;
                }
            });
        }
    }
}
