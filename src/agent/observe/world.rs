//! The first half of a pass: bringing the warden's `World` up to date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::host::Host;
use crate::agent::inputs::Inputs;
use crate::agent::observe::{self, Observer, Ports, Reach, Targets};
use crate::agent::warden::Warden;
use crate::agent::{JOURNAL, pace};
use crate::model::{
    Cluster, ClusterView, JoinStage, Local, LocalTls, Node, OwnMember, Process, Site, Unread,
};
use crate::plan::{records, version_to_join};
use crate::spec;
use crate::store::RECORDS_COPY;

impl Warden {
    /// Brings the spec, the node's description and the certificates into the world.
    pub fn take_inputs(&mut self) {
        let inputs = self.inputs.borrow_and_update().clone();
        self.world.source = inputs.source.clone();
        self.world.local.unconnected = inputs.unconnected;
        if self.reload.has_changed().unwrap_or_default() {
            self.reload.mark_unchanged();
            self.certificates.expire();
        }
        let tls = inputs.wants_tls(self.world.spec());
        let mut site = Site { tls, ..self.options.site.clone() };
        let running = self.world.node_state.member.as_ref().map(|own| &*own.settings);
        if tls && self.certificates.refresh(self.world.spec(), &site, running, &*self.host.runtime) {
            self.observer = Observer::with(&self.certificates);
        }
        self.port.secure(site.tls, self.certificates.in_use().map(|set| &set.server));
        // A member does not move to an address that its certificates do not name. A clone must not seem to
        // stay.
        if let Some(own) =
            self.world.node_state.member.as_ref().filter(|_| site.tls && self.certificates.obstacle.is_some())
            && self.world.node_state.former_name(&self.options.node_name).is_none()
        {
            site = own.settings.site.clone();
        }
        let Inputs { labels, taints, cordoned, .. } = inputs;
        self.world.node =
            Arc::new(Node { name: self.options.node_name.clone(), site, labels, taints, cordoned });
        let facts = self.certificates.facts(&self.world);
        if facts.offered != self.world.local.tls.offered {
            self.observer.refresh_signer(&self.certificates);
        }
        self.world.local.tls = facts;
    }

    /// Observes this node's process and data directory. It asks the cluster nothing.
    pub async fn observe_member(&mut self) {
        let (Host { runtime, data, monitor, .. }, local) = (&mut self.host, &mut self.world.local);
        // The process first: the directory of one that is seen to be down cannot change any more.
        local.process = monitor.process(&mut **runtime, data).await;
        self.world.find_data(monitor.data(data), monitor.mount(data));
        let local = &mut self.world.local;
        local.incarnation = monitor.incarnation();
        (local.rollout.failing, local.rollout.is_steady) = (monitor.failing(), monitor.is_steady());
        local.rollout.relapsing = monitor.relapsing();
        local.backing_off = monitor.backoff().is_some();
        local.progress = if local.process == Process::Starting { monitor.progress(data) } else { 0 };
        let was_known = local.missed_announcement;
        local.missed_announcement =
            monitor.announcement().is_some_and(|announcement| announcement.is_overdue());
        if local.missed_announcement && !was_known {
            tracing::info!(target: JOURNAL, "the new member missed its own announcement, which etcd repeats after 7 s");
        }
    }

    /// Observes the cluster and this node.
    /// Returns false if it must be done again: the member's process changed meanwhile,
    /// or the observation is incomplete.
    pub async fn observe(&mut self) -> bool {
        let lacks_quorum = self.world.cluster_view.current().is_none();
        self.no_quorum_since = self.no_quorum_since.or(Some(Instant::now())).filter(|_| lacks_quorum);
        self.observe_recovery().await;
        self.check_reach().await;
        let mut targets = Targets::new(&self.world, &self.inputs.borrow());
        targets.delays_asking_peers = self.delays_asking_peers();
        if let Some((announcement, own)) =
            self.host.monitor.announcement().zip(self.world.node_state.member.as_ref())
        {
            announcement.listen(&self.observer.peer_dialer, own).await;
            targets.short_probe_url = Some(own.settings.site.client_url());
        }
        // Not twice in a row, or a member in a crash loop would keep the warden from ever seeing the cluster.
        let may_cut_short = !std::mem::take(&mut self.was_cut_short);
        let mut observation = tokio::select! {
            observation = self.observer.observation(&targets, self.observation.home()) => observation,
            () = self.host.runtime.changed(), if may_cut_short => {
                self.was_cut_short = true;
                return false;
            }
        };
        observation.show(&mut self.world);
        self.observation = observation;
        self.observe_history().await;

        let own = self
            .world
            .node_state
            .member
            .as_ref()
            .and_then(|own| self.world.cluster_view.any()?.member(own.id));
        if let Some(own) = own.filter(|own| own.probe.is_ok()) {
            self.host.monitor.answered(own.is_voter() && own.is_healthy());
        }
        self.observe_member().await;
        // What follows serves steps that such a warden does not take, and some of it starts trial pods.
        if self.world.node_state.too_new.is_some() {
            return true;
        }
        self.copy_records();
        self.observe_stall();
        self.observe_rollout().await;
        self.observe_maintenance(&targets).await;
        self.observe_certificates(&targets).await;
        self.check_fitness().await;
        self.update_session_voters().await;
        // A node must not offer itself on the strength of dials that it has yet to make.
        !(self.is_candidate() && Cluster::current(&self.world).is_some() && self.reach.is_untried())
    }

    /// Refreshes this node's copy of the history.
    /// A history from a newer release makes the records unreadable, as any other such record does.
    async fn observe_history(&mut self) {
        let Ok(home) = self.home().await else { return };
        let cluster = Cluster::current(&self.world).filter(|_| self.world.node_state.too_new.is_none());
        let believed = cluster.filter(|it| !it.records.is_set_aside).map(|it| it.records.revisions.latest());
        let (ClusterView::Current(view) | ClusterView::Stale(view)) = &mut self.world.cluster_view else {
            return;
        };
        if view.records.is_ok() {
            self.history.refresh(&home, view.cluster, believed, &self.state).await;
            if let Some(found) = self.history.too_new() {
                view.records = Err(Unread::TooNew(found.clone()));
            }
        }
    }

    /// Saves this node's copy of the records, before anything is planned from them.
    /// A disk that is full must not stop a repair, so a failure is only logged.
    fn copy_records(&mut self) {
        let Some(copy) = records::newer_copy(&self.world) else { return };
        if let Err(error) = self.state.save(RECORDS_COPY, &*copy) {
            tracing::warn!("{error:#}");
        }
        self.world.copy = Some(copy);
    }

    pub fn without_quorum_for(&self) -> Duration {
        self.no_quorum_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    pub fn delays_asking_peers(&self) -> bool {
        pace::delays_asking_peers(&self.world, self.without_quorum_for())
    }

    async fn observe_certificates(&mut self, targets: &Targets) {
        let world = &self.world;
        if !world.node.site.tls {
            return;
        }
        let answers = |own: &&OwnMember| {
            world.cluster_view.any().and_then(|view| view.member(own.id)).is_some_and(|it| it.probe.is_ok())
        };
        if let Some(own) = world.node_state.member.as_ref().filter(answers) {
            self.certificates.prove_served(&own.settings.site).await;
        }
        self.certificates.run_trial(world).await;
        if !targets.delays_asking_peers || world.cluster_view.current().is_some() {
            self.certificates.enquire(world, &targets.wardens);
        }
        self.world.local.tls =
            LocalTls { vacancies: self.port.guide.vacancies(), ..self.certificates.facts(world) };
        self.certificates.brief(&self.port.guide, &self.world);
    }

    /// Whether this node has no member and the spec's placement rules allow it one.
    pub fn is_candidate(&self) -> bool {
        let Node { name, labels, taints, .. } = &*self.world.node;
        self.world.node_state.member.is_none()
            && self.world.spec().is_some_and(|spec| spec::misfit(&spec.pod, name, labels, taints).is_none())
    }

    /// Finds out which members this node cannot reach as a peer, when that matters.
    /// It goes by the last member list, so that slow dials do not age the evidence that is gathered next.
    async fn check_reach(&mut self) {
        let Local { stall, rollout, .. } = &self.world.local;
        if !self.is_candidate() && stall.is_none() && rollout.failing.is_none() {
            self.reach = Reach::default();
        } else if let Some(cluster) = Cluster::current(&self.world) {
            let is_asked = cluster
                .state
                .join()
                .is_some_and(|join| join.node == self.options.node_name && join.stage == JoinStage::Checking);
            self.reach
                .refresh(&self.observer.peer_dialer, &self.world.node.site, cluster.view, is_asked)
                .await;
        }
        self.world.local.unreachable_peers = self.reach.unreachable_peers.clone();
    }

    /// Finds out what would keep a new member from running here, or this node's own from moving.
    async fn check_fitness(&mut self) {
        let site = &self.world.node.site;
        if let Some(own) = &self.world.node_state.member {
            self.world.local.is_occupied = false;
            self.world.local.obstacle = observe::obstacle_to_move(&own.settings.site, site);
            return;
        }
        let ports = Ports::probe(observe::listeners(site));
        self.world.local.is_occupied = ports.is_in_use((site.ip, site.peer_port).into());
        let (world, host) = (&self.world, &mut self.host);
        let Some(spec) = world.spec() else { return };
        let etcd =
            host.runtime.provide(version_to_join(world), spec).await.map_err(|error| format!("{error:#}"));
        let certificates = self.certificates.obstacle.clone().filter(|_| world.node.site.tls);
        let obstacle = certificates
            .or(host.monitor.join_backoff_reason())
            .or_else(|| observe::obstacle(&ports, &host.data, world.cluster_view.any()));
        (self.world.local.etcd, self.world.local.obstacle) = (etcd, obstacle);
    }

    /// Tells the session which voters to use for its lease and its watch, the best first.
    async fn update_session_voters(&self) {
        let Some(view) = self.world.cluster_view.current() else { return };
        let mut voters: Vec<_> = view.voters().filter(|voter| voter.is_healthy()).collect();
        // etcd waits 7 s for an open watch before it stops.
        let is_held =
            |id| Cluster::current(&self.world).is_some_and(|cluster| cluster.state.hold_on(id).is_some());
        voters.sort_by_key(|voter| (is_held(voter.id), voter.id != view.witness));
        let mut clients = Vec::new();
        for url in voters.iter().filter_map(|voter| self.observation.routes.get(&voter.id)) {
            clients.extend(self.observer.pool.client(url).await);
        }
        self.session.use_voters(clients);
    }
}
