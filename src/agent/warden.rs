//! The main loop: observe, plan, answer commands, act, and sleep.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::sync::{mpsc, watch};

use super::events::Events;
use super::executor::Executor;
use super::log::Log;
use super::secrets_watch::follow_secrets;
use super::{act, first_start, pace, requests};
use crate::JOURNAL;
use crate::api::status::Status;
use crate::api::{Handle, Pending, Port, control, spec_file};
use crate::model::{
    Clocks, Cluster, ClusterView, Jobs, Node, NodeState, Reason, RecordsCopy, RunId, Severity, World,
};
use crate::node::{Inputs, Options, Places, Systems};
use crate::observe::{self, LONGEST_GAP, Observer};
use crate::plan::{Plan, local, plan, tls};
use crate::runtime::Runtime;
use crate::store::journal::{Entry, Kind, Subject};
use crate::store::{RECORDS_COPY, StateDir};

/// The parts of a running warden.
pub struct Warden {
    handle: Handle,
    world: World,
    systems: Systems,
    observer: Observer,
    log: Log,
    events: Events,
    port: Port,
    inputs: watch::Receiver<Inputs>,
    reload: watch::Receiver<()>,
    pending: mpsc::Receiver<Pending>,
}

impl Warden {
    /// Opens the warden port and the control socket, and begins to watch the spec file and the secrets.
    /// Returns the handle on the warden, and the future that runs it until SIGTERM or SIGINT.
    pub fn start(
        options: Options,
        state: StateDir,
        node_state: NodeState,
        runtime: Box<dyn Runtime>,
        inputs: Inputs,
    ) -> Result<(Handle, impl Future<Output = ()>)> {
        let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        let (handle, pending) = Handle::new(inputs, Places::of(&options, state.path()));
        let systems = Systems::new(options, state, runtime, &handle.wake);
        let Systems { options, state, certificates, .. } = &systems;
        let port = Port::open(&options.site, handle.clone(), certificates.guide.clone())?;
        control::serve(state.path(), handle.clone())?;
        tokio::spawn(follow_secrets(options.secrets_dir.clone(), handle.clone()));
        tokio::spawn(spec_file::follow(handle.inputs.clone(), handle.reload.subscribe()));
        let world = first_world(options, state, node_state);
        let warden = Self {
            log: Log::begin(&world.node, &world.node_state),
            events: Events::default(),
            observer: Observer::default(),
            inputs: handle.inputs.subscribe(),
            reload: handle.reload.subscribe(),
            handle: handle.clone(),
            world,
            systems,
            port,
            pending,
        };
        Ok((handle, warden.run(signals)))
    }

    /// A step that is cut short is no worse than a crash, so none is waited for.
    async fn run(mut self, mut signals: Signals) {
        let handle = self.handle.clone();
        let signals = async {
            while signals.next().await == Some(SIGHUP) {
                tracing::info!("reading the spec and the secrets again");
                handle.reread();
            }
        };
        self.note_start().await;
        tokio::select! {
            () = signals => {}
            () = self.supervise() => {}
        }
        tracing::info!(target: JOURNAL, "stopping; etcd is left running");
        self.systems.session.end().await;
        let stop = format!("the warden on {} has stopped", self.world.node.name);
        self.note(&Entry::new(jiff::Timestamp::now(), Severity::Info, Kind::WardenStopped, stop));
    }

    /// A warden that cannot read its own state writes nothing beside it.
    fn note(&self, entry: &Entry) {
        if self.world.node_state.too_new.is_none() {
            self.log.note_event(self.systems.state.path(), entry);
        }
    }

    /// A start with no stop before it is the only trace of a crash or a power cut.
    async fn note_start(&mut self) {
        observe::observe_member(&mut self.world, &mut self.systems.host).await;
        let World { node, node_state, local, release, .. } = &self.world;
        let down = node_state.member.as_ref().filter(|_| !local.process.is_up());
        let message = format!("the warden on {} has started, at {}", node.name, release.version);
        let entry = Entry::new(jiff::Timestamp::now(), Severity::Info, Kind::WardenStarted, message);
        self.note(&entry.with_detail(down.map(|own| format!("{} was not running", own.name))));
    }

    fn note_exits(&mut self) {
        let exits = std::mem::take(&mut self.systems.host.monitor.untold_exits);
        let Some(own) = &self.world.node_state.member else { return };
        // A member that has been removed exits by itself.
        let is_leaving = self.world.last_state().is_some_and(|it| it.is_leaving(own.id))
            || self.world.cluster_view.current().is_some_and(|view| view.member(own.id).is_none());
        let member = Subject { id: own.id, name: own.name.clone() };
        let entries: Vec<_> =
            exits.into_iter().filter_map(|it| self.events.exit(&member, it, is_leaving)).collect();
        entries.iter().for_each(|entry| self.note(entry));
    }

    /// Runs the loop, and never returns. Each step outdates the world, so the pass then begins again.
    async fn supervise(&mut self) {
        let (mut requests, mut last_observed, mut has_asked_peers) = (Vec::new(), Instant::now(), false);
        self.port.publish_status(&self.world);
        loop {
            self.note_exits();
            let inputs = self.take_inputs();
            if self.prepare_certificates().await {
                continue;
            }
            if !std::mem::replace(&mut has_asked_peers, true) {
                first_start::ask_peers(&mut self.executor(), &inputs.join).await;
                self.handle.has_asked.notify_one();
            }
            if self.start_from_disk().await {
                continue;
            }
            // Jobs are collected first, so that the observation shows the effect of one that has ended.
            self.systems.jobs.collect(&mut self.world.jobs);
            // A request is judged by an observation that began after it came.
            requests.extend(std::iter::from_fn(|| self.pending.try_recv().ok()));
            requests::answer_from_runtime(&mut requests, &mut *self.systems.host.runtime).await;
            if !self.observe(&inputs).await {
                continue;
            }
            self.world.clocks = Clocks::advanced(&self.world, last_observed.elapsed().min(LONGEST_GAP));
            self.world.jobs = Jobs::advanced(&self.world, last_observed.elapsed().min(LONGEST_GAP));
            last_observed = Instant::now();
            let plan = plan(&self.world);
            self.publish(&plan);
            if requests::answer(&mut requests, &mut self.executor()).await {
                continue;
            }
            let progress = act::on_plan(&mut self.executor(), &plan).await;
            if let Some(rest) = pace::rest(&self.world, &plan, progress, &mut self.systems.host.monitor) {
                self.sleep(rest).await;
            }
        }
    }

    fn executor(&mut self) -> Executor<'_> {
        let Self { world, systems, observer, log, port, handle, .. } = self;
        Executor { world, systems, observer, log, port, handle }
    }

    fn take_inputs(&mut self) -> Inputs {
        let inputs = self.inputs.borrow_and_update().clone().brought_up_to_date(&self.world);
        if self.reload.has_changed().unwrap_or_default() {
            self.reload.mark_unchanged();
            self.systems.certificates.expire();
        }
        observe::take_inputs(&mut self.world, &mut self.systems, &inputs);
        let identity = self.systems.certificates.in_use().map(|set| &set.server);
        self.port.secure(self.systems.certificates.posture.wardens, identity);
        inputs
    }

    /// Mends or renews the certificates if that is due, and returns whether it did.
    /// This comes before the member is started and before the cluster is asked anything: both need them.
    async fn prepare_certificates(&mut self) -> bool {
        if let Some(step) = local::before_start(&self.world) {
            act::locally(&mut self.executor(), &step).await;
            return true;
        }
        match tls::renew(&self.world) {
            Some(step) => act::on_step(&mut self.executor(), &step).await.is_ok(),
            None => false,
        }
    }

    /// Starts a member that is down from local state alone, and returns whether it took a step.
    /// This comes before the cluster is asked anything, since the member may be the missing majority.
    async fn start_from_disk(&mut self) -> bool {
        observe::observe_member(&mut self.world, &mut self.systems.host).await;
        self.note_exits();
        if self.world.local.process.is_up() || self.world.node_state.member.is_none() {
            return false;
        }
        match plan(&World { cluster_view: ClusterView::Unobserved, ..self.world.clone() }).member {
            Some(Ok(step)) => act::on_step(&mut self.executor(), &step).await.is_ok(),
            _ => false,
        }
    }

    /// Observes, and takes the local steps that follow. Returns false if it must be done again.
    async fn observe(&mut self, inputs: &Inputs) -> bool {
        if !self.observer.observe(&mut self.world, &mut self.systems, inputs).await {
            return false;
        }
        for step in local::after_observation(&self.world) {
            act::locally(&mut self.executor(), &step).await;
        }
        let Self { world, systems, observer, .. } = self;
        if world.node_state.too_new.is_some() {
            return true;
        }
        if world.node.site.tls {
            systems.certificates.brief(world);
        }
        if let Some(voters) = observer.healthy_voters(world, &systems.connections).await {
            systems.session.use_voters(voters, observe::may_watch(world));
        }
        if Cluster::current(world).is_some_and(|cluster| !cluster.is_coordinator()) {
            systems.session.coordinator.let_lapse();
        }
        // A node must not offer itself on the strength of dials that it has yet to make.
        !observer.has_yet_to_dial(world)
    }

    /// Builds this pass's status, logs what is new in it, and hands it to the endpoints.
    fn publish(&mut self, plan: &Plan) {
        self.note_exits();
        let (world, certificates, inputs) = (&self.world, &self.systems.certificates, self.inputs.borrow());
        let mut status = Status::new(world, plan, self.log.failure.as_deref());
        status.add_spec(world, plan, inputs.not_in_force());
        if world.needs_certificates() && (world.node_state.member.is_some() || observe::is_candidate(world)) {
            status.warnings.extend(certificates.problem.clone());
            if certificates.are_secrets_unreadable {
                status.from_inputs.extend(certificates.problem.clone());
            }
        }
        status.warnings.extend(inputs.warnings.clone());
        status.from_inputs.extend(inputs.warnings.clone());
        status.add_tls(world, plan, &certificates.lifetimes);
        if status.activity.is(Reason::BackingOff) {
            status.activity.count_down(world.now, self.systems.host.monitor.countdown());
        }
        self.events.observe(&status).iter().for_each(|entry| self.note(entry));
        status.counters = self.events.counters;
        self.log.note_status(&status);
        self.port.publish_status(world);
        self.handle.status.send_replace(Some(Arc::new(status)));
    }

    async fn sleep(&mut self, at_most: Duration) {
        let Systems { session, host, certificates, .. } = &mut self.systems;
        tokio::select! {
            () = tokio::time::sleep(at_most) => {}
            () = self.handle.wake.notified() => {}
            () = session.changed(observe::pace::lag(&self.world)) => {}
            () = host.runtime.changed() => {}
            _ = self.inputs.changed() => certificates.expire(),
        }
    }
}

/// What a warden knows from its flags and its disk.
fn first_world(options: &Options, state: &StateDir, node_state: NodeState) -> World {
    let (name, site) = (options.node_name.clone(), options.site.clone());
    let node = Node { name, site, labels: Default::default(), taints: vec![], cordoned: false };
    // A damaged copy is as good as none: the next observation replaces it.
    let copy: Option<Arc<RecordsCopy>> = state.load(RECORDS_COPY).ok().flatten();
    let copy = copy.filter(|copy| node_state.cluster.as_ref().is_some_and(|known| !copy.is_behind(known)));
    World { copy, ..World::unobserved(node, node_state, RunId(fastrand::u64(..))) }
}
