//! The loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};

use super::certificates::Certificates;
use super::control::Pending;
use super::host::Host;
use super::inputs::Inputs;
use super::journal::Journal;
use super::observe::{self, Reach, Survey, Surveyor, Targets, Vitals};
use super::port::Port;
use super::status::Status;
use super::{Handle, Options, pace};
use crate::etcd::{DataDir, Pool};
use crate::plan::*;
use crate::runtime::Runtime;
use crate::spec::{self, SecretNames, Spec};
use crate::store::{Session, StateDir};

/// A longer gap between two looks means that the warden itself stood still, and saw nothing.
const LONGEST_GAP: Duration = Duration::from_secs(10);

pub struct Warden {
    pub options: Options,
    pub state: StateDir,
    pub host: Host,
    pub surveyor: Surveyor,
    pub session: Session,
    pub journal: Journal,
    pub world: World,
    /// How `world` was come by.
    pub survey: Survey,
    pub handle: Handle,
    certificates: Certificates,
    reach: Reach,
    pub port: Port,
    inputs: watch::Receiver<Inputs>,
    reload: watch::Receiver<()>,
    pending: mpsc::Receiver<Pending>,
}

impl Warden {
    pub fn new(
        options: Options,
        state: StateDir,
        memory: Memory,
        runtime: Box<dyn Runtime>,
        handle: Handle,
        pending: mpsc::Receiver<Pending>,
        port: Port,
    ) -> Self {
        let certificates = Certificates::new(options.secrets_dir.clone(), state.path());
        let data = DataDir(options.data_dir.clone());
        let node = Node {
            name: options.node_name.clone(),
            site: options.site.clone(),
            labels: Default::default(),
            taints: vec![],
            cordoned: false,
        };
        Self {
            host: Host { runtime, data, vitals: Vitals::default(), tls_dir: certificates.member_dir() },
            surveyor: surveyor(&certificates),
            session: Session::start(handle.wake.clone()),
            journal: Journal::begin(&node, &memory),
            world: World::unobserved(node, memory, RunId(fastrand::u64(..))),
            survey: Survey::of(Sight::Unobserved),
            reach: Reach::default(),
            inputs: handle.inputs.subscribe(),
            reload: handle.reload.subscribe(),
            options,
            state,
            handle,
            certificates,
            port,
            pending,
        }
    }

    pub async fn supervise(&mut self) {
        let mut requests = Vec::new();
        let mut last_look = Instant::now();
        loop {
            self.take_inputs();
            if self.start_from_disk().await {
                continue;
            }
            // A request is judged by a look that began after it came.
            requests.extend(std::iter::from_fn(|| self.pending.try_recv().ok()));
            if !self.observe().await {
                continue;
            }
            self.world.clocks = Clocks::advanced(&self.world, last_look.elapsed().min(LONGEST_GAP));
            last_look = Instant::now();

            let plan = plan(&self.world);
            self.publish(&plan);
            if self.answer(&mut requests).await {
                continue;
            }
            let progress = self.act_on(&plan).await;
            let Some(rest) = pace::rest(&self.world, &plan, progress, self.host.vitals.backoff()) else {
                continue;
            };
            tokio::select! {
                () = tokio::time::sleep(rest) => {}
                () = self.handle.wake.notified() => {}
                () = self.host.runtime.changed() => {}
                _ = self.inputs.changed() => self.certificates.expire(),
            }
        }
    }

    fn take_inputs(&mut self) {
        let inputs = self.inputs.borrow_and_update().clone();
        self.world.source = inputs.source;
        if self.reload.has_changed().unwrap_or_default() {
            self.reload.mark_unchanged();
            self.certificates.expire();
        }
        // A node with only --join needs certificates in order to read the spec that names them.
        let joins_over_tls = inputs.join.iter().any(|url| url.starts_with("https://"));
        let secrets =
            self.world.spec().map_or_else(|| joins_over_tls.then(SecretNames::conventional), Spec::secrets);
        let mut site = Site { tls: secrets.is_some(), ..self.options.site.clone() };
        if let Some(names) = secrets {
            let (spec, has_member) =
                (self.world.spec().cloned().unwrap_or(Spec::of_size(1)), self.world.memory.member.is_some());
            if self.certificates.refresh(names, &spec, &site.host, has_member, &*self.host.runtime) {
                self.surveyor = surveyor(&self.certificates);
            }
        }
        self.port.secure(site.tls, self.certificates.in_use().map(|set| &set.server));
        // A member does not move to an address that its certificates do not name.
        if let Some(own) =
            self.world.memory.member.as_ref().filter(|_| site.tls && self.certificates.obstacle.is_some())
        {
            site = own.settings.site.clone();
        }
        let Inputs { labels, taints, cordoned, .. } = inputs;
        self.world.node =
            Arc::new(Node { name: self.options.node_name.clone(), site, labels, taints, cordoned });
    }

    /// A member that is down is started before the cluster is asked anything: it may be the missing majority.
    async fn start_from_disk(&mut self) -> bool {
        self.observe_member().await;
        if self.world.local.process.is_up() || self.world.memory.member.is_none() {
            return false;
        }
        match plan(&World { sight: Sight::Unobserved, ..self.world.clone() }).member {
            Some(Ok(step)) => self.act(&step).await.is_ok(),
            _ => false,
        }
    }

    async fn observe_member(&mut self) {
        let (Host { runtime, data, vitals, .. }, local) = (&mut self.host, &mut self.world.local);
        // The process first: the directory of one that is seen to be down cannot change any more.
        local.process = vitals.process(&mut **runtime, data).await;
        local.data = vitals.data(data);
        local.backing_off = vitals.backoff().is_some();
        local.progress = if local.process == Process::Starting { data.size() >> 20 } else { 0 };
    }

    /// False if the member's process changed meanwhile, which is more urgent.
    async fn observe(&mut self) -> bool {
        self.check_reach().await;
        let targets = Targets::new(&self.world, &self.inputs.borrow());
        let mut survey = tokio::select! {
            survey = self.surveyor.survey(&targets, self.survey.home()) => survey,
            () = self.host.runtime.changed() => return false,
        };
        self.world.sight = survey.sight.clone();
        self.world.contacts = std::mem::take(&mut survey.contacts);
        self.world.testimonies = std::mem::take(&mut survey.testimonies);
        self.world.now = Timestamp::now();
        self.survey = survey;

        let own = self.world.memory.member.as_ref().and_then(|own| self.world.sight.any()?.member(own.id));
        if let Some(own) = own.filter(|own| own.probe.is_ok()) {
            self.host.vitals.answered(own.is_voter() && own.is_healthy());
        }
        self.observe_member().await;
        self.check_fitness().await;
        self.tend_session().await;
        true
    }

    fn is_candidate(&self) -> bool {
        let Node { name, labels, taints, .. } = &*self.world.node;
        self.world.memory.member.is_none()
            && self.world.spec().is_some_and(|spec| spec::misfit(&spec.pod, name, labels, taints).is_none())
    }

    /// Goes by the last member list, so that slow dials do not age the evidence that is gathered next.
    async fn check_reach(&mut self) {
        if !self.is_candidate() {
            self.reach = Reach::default();
        } else if let Some(scene) = Scene::current(&self.world) {
            let is_asked = scene
                .ledger
                .join()
                .is_some_and(|join| join.node == self.options.node_name && join.stage == JoinStage::Checking);
            self.reach.refresh(&self.surveyor.peer_dialer, &self.world.node.site, scene.view, is_asked).await;
        }
        self.world.local.blind_to = self.reach.blind_to.clone();
    }

    async fn check_fitness(&mut self) {
        let (world, host) = (&self.world, &mut self.host);
        let Some(spec) = world.spec().filter(|_| world.memory.member.is_none()) else { return };
        let etcd = match version_to_join(spec, world.sight.any()) {
            Ok(wanted) => host.runtime.provide(wanted, spec).await.map_err(|error| format!("{error:#}")),
            Err(wait) => Err(wait.explained()),
        };
        let certificates = self.certificates.obstacle.clone().filter(|_| world.node.site.tls);
        let obstacle = certificates
            .or(host.vitals.resting())
            .or_else(|| observe::obstacle(&world.node.site, &host.data, world.sight.any()));
        (self.world.local.etcd, self.world.local.obstacle) = (etcd, obstacle);
    }

    async fn tend_session(&self) {
        let Some(view) = self.world.sight.current() else { return };
        let mut voters: Vec<_> = view.voters().filter(|voter| voter.is_healthy()).collect();
        voters.sort_by_key(|voter| voter.id != view.witness);
        let mut clients = Vec::new();
        for url in voters.iter().filter_map(|voter| self.survey.routes.get(&voter.id)) {
            clients.extend(self.surveyor.pool.client(url).await);
        }
        self.session.use_voters(clients);
    }

    fn publish(&mut self, plan: &Plan) {
        let matters = self.world.node.site.tls && (self.world.memory.member.is_some() || self.is_candidate());
        let certificates = self.certificates.problem.clone().filter(|_| matters);
        let spec = self
            .inputs
            .borrow()
            .problem
            .as_ref()
            .map(|problem| format!("the last good spec stays in force: {problem}"));
        let mut status = Status::new(&self.world, plan, self.journal.failure());
        status
            .warnings
            .extend(spec.into_iter().chain(certificates).chain(self.inputs.borrow().warnings.clone()));
        self.journal.note_status(&status);
        self.port.testify(self.world.testimony());
        self.handle.status.send_replace(Some(Arc::new(status)));
    }
}

fn surveyor(certificates: &Certificates) -> Surveyor {
    Surveyor {
        pool: Pool::new(certificates.dialer(|set| &set.operator)),
        peer_dialer: certificates.dialer(|set| &set.peer),
    }
}
