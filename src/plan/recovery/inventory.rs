//! Every node that may hold a member: those whose wardens answer, and those that need `--assume-down`.
//!
//! This node's state may be old, so what each reached warden remembers counts too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use url::{Host, Url};

use super::recovery_status::recovery_status;
use crate::model::{
    Answer, ClusterId, Contact, Desired, Entry, Guard, KnownCluster, MemberId, RecoveryPhase, RecoveryStatus,
    View, World,
};
use crate::problem::Problem;

/// The recovery status of this node, and of each peer of this cluster that answers.
pub struct Inventory<'a> {
    world: &'a World,
    pub own: RecoveryStatus,
    pub peers: Vec<&'a RecoveryStatus>,
}

/// A node whose warden does not answer.
#[derive(Debug, Default)]
pub struct AbsentNode {
    /// What `--assume-down` takes for it: its own name, its member's name or ID, or its address.
    pub aliases: BTreeSet<String>,
    pub has_member: bool,
    /// Its etcd answers, so `--assume-down` does not count for it.
    pub is_running: bool,
    /// The host is up and runs nothing, as a new one does.
    is_bare: bool,
}

impl AbsentNode {
    /// Whether the operator must confirm that it is down: it has a member, or is not known to run nothing.
    pub fn needs_confirmation(&self) -> bool {
        self.has_member || !self.is_bare
    }
}

fn host_of(url: &str) -> String {
    match Url::parse(url).ok().as_ref().and_then(Url::host) {
        Some(Host::Ipv6(ip)) => ip.to_string(),
        Some(host) => host.to_string(),
        None => url.into(),
    }
}

/// Whether the peer is of this cluster, in any epoch or none. An address may have passed to another's node.
pub fn is_of_this_cluster(world: &World, peer: &RecoveryStatus) -> bool {
    let has_same_name =
        world.cluster_name().zip(peer.name.as_deref()).is_none_or(|(ours, theirs)| ours == theirs);
    let clusters = world.node_state.cluster.as_ref().zip(peer.known.as_ref());
    has_same_name && clusters.is_none_or(|(ours, theirs)| ours.is_kin(theirs))
}

impl<'a> Inventory<'a> {
    pub fn take(world: &'a World) -> Self {
        let peers = world.recovery_view.peers.iter().filter(|peer| is_of_this_cluster(world, peer));
        Self { world, own: recovery_status(world), peers: peers.map(|peer| &**peer).collect() }
    }

    /// The status of each node that was reached, this one first.
    pub fn reached(&self) -> impl Iterator<Item = &RecoveryStatus> + Clone {
        [&self.own].into_iter().chain(self.peers.iter().copied())
    }

    pub fn clusters(&self) -> impl Iterator<Item = &KnownCluster> + Clone {
        self.reached().filter_map(|status| status.known.as_deref())
    }

    /// Each member list that anybody has, with its cluster.
    pub fn member_lists(&self) -> Vec<(ClusterId, Vec<Arc<Entry>>)> {
        let listed = self.world.cluster_view.any().map(|view| (view.cluster, view.entries()));
        let remembered = self.clusters().map(|known| (known.id, known.members.clone()));
        remembered.chain(listed).collect()
    }

    /// The newest spec that any node has seen, or else this node's file.
    pub fn spec_in_force(&self) -> Option<Desired> {
        let world = self.world;
        let own_epoch = world.epoch().map_or(0, |epoch| epoch.number);
        let seen = world.cluster_view.any().and_then(View::desired);
        let remembered = self.clusters().map(|known| (known.epoch.number, &known.desired));
        let candidates = remembered.chain(seen.map(|desired| (own_epoch, desired)));
        let newest = candidates.max_by_key(|(epoch, desired)| (*epoch, desired.generation));
        newest.map(|(_, it)| it.clone()).or_else(|| Some(world.source.as_ref()?.as_first_generation()))
    }

    /// The members that can never vote again, though a node remembers them. Only a quorum can tell,
    /// so an order goes on with what it was told before it stopped that.
    pub fn removed(&self) -> BTreeSet<MemberId> {
        match (self.own.recovery.order(), self.world.cluster_view.current()) {
            (Some(_), _) => {
                self.world.recovery_view.basis.iter().flat_map(|it| &it.removed).copied().collect()
            }
            (None, Some(view)) => {
                let lists = self.clusters().filter(|known| known.id == view.cluster);
                let remembered = lists.flat_map(|known| &known.members).map(|member| member.id);
                remembered.filter(|id| view.member(*id).is_none()).collect()
            }
            (None, None) => BTreeSet::new(),
        }
    }

    fn node_at(&self, client_url: &str) -> Option<&String> {
        self.clusters().find_map(|known| known.nodes.get(client_url))
    }

    /// Whether this node's order replaces `cluster`. The node that had it then may have fallen silent since.
    fn is_being_replaced(&self, cluster: ClusterId) -> bool {
        matches!(&self.own.recovery.part, Some(RecoveryPhase::Leading { order, .. }) if order.fence.epoch.ancestors.contains(&cluster))
    }

    fn is_reached(&self, node: &str) -> bool {
        self.reached().any(|status| status.node.name == node)
    }

    /// Whether the member's warden answers, or that of a new node in its place does.
    fn is_attended(&self, member: &Entry) -> bool {
        let mut nodes = member.client_urls.iter().filter_map(|url| self.node_at(url));
        let has_successor = self.reached().any(|at| member.has_address_of(&at.node.site))
            || nodes.any(|node| self.is_reached(node));
        // One that answers is still there, and a warden stops only the member that is its own.
        self.reached().any(|at| at.member == Some(member.id)) || (has_successor && !self.answers(member))
    }

    fn answers(&self, member: &Entry) -> bool {
        self.world.listed(member.id).is_some_and(|seen| seen.probe.is_ok())
    }

    /// The nodes whose wardens do not answer, by the name that an operator is most likely to know each under.
    pub fn absent_nodes(&self) -> BTreeMap<String, AbsentNode> {
        let members = self.member_lists().into_iter().flat_map(|(_, members)| members);
        let (attended, mut unattended): (Vec<_>, Vec<_>) =
            members.filter(|member| member.has_started()).partition(|member| self.is_attended(member));
        let removed = self.removed();
        unattended.retain(|member| !removed.contains(&member.id));
        let label = |url: &str| self.node_at(url).cloned().unwrap_or_else(|| host_of(url));
        let mut absent_nodes = BTreeMap::<String, AbsentNode>::new();
        for member in &unattended {
            let urls = || member.client_urls.iter();
            let url = urls().min_by_key(|url| self.node_at(url).is_none());
            let name = url.map_or_else(|| member.label(), |url| label(url));
            let absent_node = absent_nodes.entry(name.clone()).or_default();
            absent_node.aliases.extend(urls().map(|url| host_of(url)));
            absent_node.aliases.extend([name, member.label(), member.id.to_string()]);
            absent_node.has_member = true;
            absent_node.is_running |= self.answers(member);
        }
        for Contact { url, answer } in &self.world.recovery_view.unattended {
            let has_moved = attended.iter().any(|member| member.client_urls.contains(url));
            let is_ours = |id| {
                self.own.known.is_none()
                    || self.clusters().any(|known| known.id == id)
                    || self.is_being_replaced(id)
            };
            // An earlier order may have begun its epoch there, under an ID that nobody here has heard of.
            let mut fences = self.reached().flat_map(|status| &status.recovery.fences);
            let has_led = fences.any(|fence| fence.site.client_url() == *url);
            let is_running = matches!(answer, Answer::Cluster(id) if is_ours(*id) || has_led);
            if has_moved || self.is_reached(&label(url)) {
                continue;
            }
            let absent_node = absent_nodes
                .entry(label(url))
                .or_insert(AbsentNode { is_bare: true, ..AbsentNode::default() });
            absent_node.aliases.extend([label(url), host_of(url)]);
            absent_node.is_bare &= !is_running && !matches!(answer, Answer::Unknown(_));
            absent_node.is_running |= is_running;
        }
        absent_nodes
    }

    /// Why the old cluster might live on beside the new one: a node whose warden does not answer runs etcd,
    /// or might and is not assumed down.
    pub fn unaccounted(&self, assumed_down: &BTreeSet<String>) -> Option<Problem> {
        if !Guard::AssumeDownForEachAbsentNode.is_on() {
            return None;
        }
        let absent_nodes = self.absent_nodes();
        let names = |fits: &dyn Fn(&AbsentNode) -> bool| -> Vec<&str> {
            absent_nodes.iter().filter(|(_, it)| fits(it)).map(|(name, _)| &**name).collect()
        };
        let running = names(&|it| it.is_running);
        if !running.is_empty() {
            let nodes = running.join(", ");
            return Some(Problem::new(
                format!("etcd is running on {nodes}, and no warden there answers to stop it"),
                "start that warden, `etcd-warden adopt` that etcd, or stop it for good",
            ));
        }
        let silent = names(&|it| it.needs_confirmation() && it.aliases.is_disjoint(assumed_down));
        if silent.is_empty() {
            return None;
        }
        let (nodes, flags) = (silent.join(", "), silent.join(" --assume-down "));
        Some(Problem::new(
            format!("no warden answers on {nodes}, where old members might form a quorum of their own"),
            format!("start each warden, or make sure that no etcd runs there and pass --assume-down {flags}"),
        ))
    }
}
