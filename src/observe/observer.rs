//! The first half of a pass: bringing the warden's `World` up to date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cluster::{Observation, observe_cluster};
use super::maintenance::MaintenanceObserver;
use super::member::{is_candidate, observe_member, observe_obstacles, stall};
use super::pace;
use super::poll_peers::PeerPoll;
use super::reach::Reach;
use super::recovery::RecoveryObserver;
use super::rollout::observe_rollout;
use super::targets::Targets;
use crate::etcd::Client;
use crate::gateway::control::{self, Request};
use crate::model::{
    Capability, Cluster, ClusterView, JoinStage, Local, LocalTls, Mode, Node, Purpose, Unread, World,
};
use crate::node::certificates::Certificates;
use crate::node::{Connections, Inputs, Systems};

/// The most time that is counted between two observations. In a longer gap the warden stood still.
pub const LONGEST_GAP: Duration = Duration::from_secs(10);
/// How often peers are asked again to stop. A peer acts on its next pass, and etcd takes seconds to stop.
const CALL_EVERY: Duration = Duration::from_secs(3);

/// What a warden remembers from one observation to the next.
#[derive(Default)]
pub struct Observer {
    pub observation: Observation,
    pub peer_poll: PeerPoll,
    /// Whether the last observation was abandoned because the member's process changed.
    was_cut_short: bool,
    no_quorum_since: Option<Instant>,
    reach: Reach,
    /// Asked once for a new learner, since etcd logs each such question as a failed login.
    is_auth_on: Option<bool>,
    maintenance: MaintenanceObserver,
    recovery: RecoveryObserver,
}

/// Brings the spec, the node's description and the secrets into the world.
pub fn take_inputs(world: &mut World, systems: &mut Systems, inputs: &Inputs) {
    let Systems { options, certificates, connections, .. } = systems;
    (world.source, world.local.unconnected) = (inputs.source.clone(), inputs.unconnected);
    let (posture, running) =
        (inputs.posture(world), world.node_state.member.as_ref().map(|own| &*own.settings));
    // A node that was away while the cluster moved to TLS knows of that only from its own spec or flags.
    let own_spec = inputs.source.as_ref().map(|source| &*source.spec);
    let with_tls = world.spec().into_iter().chain(own_spec).find(|spec| spec.tls.is_some());
    let has_new_posture = std::mem::replace(&mut certificates.posture, posture) != posture;
    let has_new_set = (with_tls.is_some() || inputs.joins_over_tls())
        && certificates.refresh(with_tls.or(world.spec()), &options.site, running);
    if has_new_posture || has_new_set {
        connections.renew(certificates);
    }
    connections.pool.dialer.login.look_in(&options.secrets_dir, world.specs());
    // A member does not move to an address that its certificates do not name. A clone must not seem to stay.
    let must_stay = posture.wardens != Mode::Http
        && certificates.obstacle.is_some()
        && world.node_state.former_name(&options.node_name).is_none();
    let running = running.map(|settings| &settings.site);
    let site = posture.site(running.filter(|_| must_stay).unwrap_or(&options.site), running);
    let Inputs { labels, taints, cordoned, .. } = inputs.clone();
    world.node = Arc::new(Node { name: options.node_name.clone(), site, labels, taints, cordoned });
    let facts = certificates.facts(world);
    if facts.offered != world.local.tls.offered {
        connections.refresh_signer(certificates);
    }
    world.local.tls = facts;
}

/// Whether any voter can take a watch. One that is about to restart would wait 7 s for it, and in a cluster of
/// one so would every client.
pub fn may_watch(world: &World) -> bool {
    let is_staying = |cluster: Cluster, id| !cluster.state.holds(id, Purpose::Restart);
    Cluster::current(world)
        .is_none_or(|cluster| cluster.view.healthy_voters().any(|it| is_staying(cluster, it.id)))
}

impl Observer {
    pub fn forget_old_epoch(&mut self) {
        (self.observation, self.peer_poll) = Default::default();
        (self.no_quorum_since, self.maintenance, self.recovery) = Default::default();
    }

    /// Observes the cluster and this node.
    /// Returns false if it was cut short, because the member's process changed meanwhile.
    pub async fn observe(&mut self, world: &mut World, systems: &mut Systems, inputs: &Inputs) -> bool {
        if world.cluster_view.current().is_some() {
            self.no_quorum_since = None;
        } else {
            self.no_quorum_since.get_or_insert_with(Instant::now);
        }
        // These may be slow, and must not age the evidence of the members' health.
        world.local.gateway = control::ask(systems.state.path(), &Request::Report).await;
        self.observe_recovery(world, systems, &inputs.join).await;
        self.observe_reach(world, &systems.connections).await;

        let mut targets = Targets::new(world, inputs);
        targets.delays_asking_peers = pace::delays_asking_peers(world, self.without_quorum_for());
        if let Some((announcement, own)) =
            systems.host.monitor.announcement().zip(world.node_state.member.as_ref())
        {
            announcement.listen(&systems.connections.peer_dialer, own).await;
            targets.short_probe = Some((own.settings.site.client_url(), announcement.probe_limit()));
        }
        // Not twice in a row, or a member in a crash loop would keep the warden from ever seeing the cluster.
        let may_cut_short = !std::mem::take(&mut self.was_cut_short);
        self.observation = tokio::select! {
            observation = observe_cluster(&systems.connections, &targets, self.observation.home()) => observation,
            () = systems.host.runtime.changed(), if may_cut_short => {
                self.was_cut_short = true;
                return false;
            }
        };
        self.observation.show(world);
        self.observe_history(world, systems).await;

        let own = world.node_state.member.as_ref().and_then(|own| world.listed(own.id));
        if let Some(own) = own.filter(|own| own.probe.is_ok()) {
            systems.host.monitor.answered(own.is_voter() && own.is_healthy());
        }
        observe_member(world, &mut systems.host).await;
        // What follows serves steps that such a warden does not take.
        if world.node_state.too_new.is_some() {
            return true;
        }
        world.local.stall = stall(world, systems, &self.reach);
        self.observe_tokens(world, systems).await;
        observe_rollout(world, systems).await;
        self.maintenance.observe(world, systems, &self.observation, &targets).await;
        observe_certificates(world, &mut systems.certificates, &targets).await;
        observe_obstacles(world, systems);
        true
    }

    /// Whether this node could get a member, and has yet to dial the others as a peer.
    pub fn has_yet_to_dial(&self, world: &World) -> bool {
        is_candidate(world) && Cluster::current(world).is_some() && self.reach.is_untried()
    }

    fn without_quorum_for(&self) -> Duration {
        self.no_quorum_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    async fn observe_recovery(&mut self, world: &mut World, systems: &mut Systems, join: &[String]) {
        self.recovery.observe(world, systems, self.without_quorum_for());
        let (recovery, without_quorum_for) = (&world.node_state.recovery, self.without_quorum_for());
        let pool = &systems.connections.pool;
        match (recovery.is_under_way(), recovery.is_busy()) {
            (true, true) => self.peer_poll.take_inventory(world, pool, join).await,
            (true, false) => self.peer_poll.poll(world, pool, join, None).await,
            (false, _) => self.peer_poll.poll_in_background(world, systems, join, without_quorum_for),
        }
        // Last, since the draft may have come on during the poll.
        let view = &mut world.recovery_view;
        view.has_called = systems.asked_to_stop.is_some_and(|at| at.elapsed() < CALL_EVERY);
        (view.draft, view.has_draft_files) = (systems.jobs.draft.borrow().clone(), systems.has_draft_files());
    }

    /// Fetches the history if it has changed. One from a newer release makes all the records unreadable.
    async fn observe_history(&self, world: &mut World, Systems { history, connections, .. }: &mut Systems) {
        let Ok(home) = self.observation.home_client(connections).await else { return };
        let believed = match Cluster::current(world) {
            Some(Cluster { records, .. }) if world.node_state.too_new.is_none() && !records.is_set_aside => {
                Some(records.revisions.latest())
            }
            _ => None,
        };
        if let ClusterView::Current(view) | ClusterView::Stale(view) = &mut world.cluster_view
            && view.records.is_ok()
        {
            history.refresh(&home, view.cluster, believed).await;
            if let Some(found) = &history.too_new {
                view.records = Err(Unread::TooNew(found.clone()));
            }
        }
        world.local.has_unsaved_history = history.is_unsaved;
    }

    /// Finds out whether this node's learner must restart before it takes tokens.
    async fn observe_tokens(&mut self, world: &mut World, Systems { host, connections, .. }: &Systems) {
        let is_at_risk = world.node_state.member.as_ref().is_some_and(|own| {
            !own.settings.version.has(Capability::TokensAfterSnapshot)
                && !host.monitor.was_restarted
                && world.listed(own.id).is_none_or(|member| !member.is_voter())
        });
        if !is_at_risk {
            self.is_auth_on = None;
        } else if self.is_auth_on.is_none()
            && world.cluster_view.current().is_some()
            && let Ok(home) = self.observation.home_client(connections).await
        {
            self.is_auth_on = home.is_auth_on().await.ok();
        }
        world.local.may_lack_tokens = self.is_auth_on == Some(true);
    }

    /// Finds out which members of the last list this node cannot reach as a peer, when that matters.
    async fn observe_reach(&mut self, world: &mut World, connections: &Connections) {
        let Local { stall, rollout, .. } = &world.local;
        if !is_candidate(world) && stall.is_none() && rollout.failing.is_none() {
            self.reach = Reach::default();
        } else if let Some(cluster) = Cluster::current(world) {
            let join = cluster.state.join();
            let is_asked =
                join.is_some_and(|it| it.node == world.node.name && it.stage == JoinStage::Checking);
            self.reach.refresh(&connections.peer_dialer, &world.node.site, cluster, is_asked).await;
        }
        world.local.unreachable_peers = self.reach.unreachable_peers.clone();
    }

    /// Clients of the healthy voters, the best for a lease and a watch first. `None` without quorum.
    pub async fn healthy_voters(&self, world: &World, connections: &Connections) -> Option<Vec<Client>> {
        // An old token may still renew the lease, and this warden would then keep the others from coordinating.
        if world.denial().is_some() {
            return Some(vec![]);
        }
        let view = world.cluster_view.current()?;
        let mut voters: Vec<_> = view.healthy_voters().collect();
        // etcd waits 7 s for an open watch before it stops.
        let is_held = |id| Cluster::current(world).is_some_and(|cluster| cluster.state.hold_on(id).is_some());
        voters.sort_by_key(|voter| (is_held(voter.id), voter.id != view.witness));
        let mut clients = Vec::new();
        for url in voters.iter().filter_map(|voter| self.observation.routes.get(&voter.id)) {
            clients.extend(connections.pool.client(url).await);
        }
        Some(clients)
    }
}

/// Finds out, by new handshakes, whether the installed certificates work.
async fn observe_certificates(world: &mut World, certificates: &mut Certificates, targets: &Targets) {
    if !world.needs_certificates() {
        return;
    }
    if let Some(own) = &world.node_state.member
        && world.listed(own.id).is_some_and(|it| it.probe.is_ok())
    {
        certificates.prove_served(&own.settings.site).await;
    }
    certificates.run_trial(world).await;
    if world.node.site.tls && (!targets.delays_asking_peers || world.cluster_view.current().is_some()) {
        certificates.enquire(world, &targets.wardens);
    }
    world.local.tls = LocalTls { vacancies: certificates.guide.vacancies(), ..certificates.facts(world) };
}
