//! Where to look for the cluster, from all that a node knows.

use std::collections::HashSet;
use std::time::Duration;

use crate::etcd::canonical_url;
use crate::model::{
    Cluster, ClusterId, Endpoint, Join, JoinStage, MemberId, Records, Role, RunId, Site, View, World,
};
use crate::node::Inputs;
use crate::plan::records;

/// Bounds the dials that unsigned registrations can cause.
const MAX_CLAIMED: usize = 16;

/// The URLs that one observation tries, and how it goes about them.
#[derive(Clone)]
pub struct Targets {
    /// The cluster that is expected. Any other is taken for a foreign one.
    pub cluster: Option<ClusterId>,
    pub own: Option<MemberId>,
    pub run: RunId,
    /// Client URLs that the operator gave, or that members had: those from `--join` before the boot member's.
    pub named: Vec<String>,
    /// Client URLs of nodes that may have got a member since.
    pub possible: Vec<String>,
    /// The boot member's endpoint, which may differ from the URL that it advertises.
    pub boot: Option<String>,
    /// The last resort: the peer URL of the only member that is known to have run, or else that of its own.
    pub peer: Option<(MemberId, String)>,
    pub wardens: Vec<String>,
    /// Whether a second voter is being added, which takes quorum away until the wardens have seen it.
    pub expects_pause: bool,
    /// The client URL of a new learner, which is polled too often to be waited for and gets a short timeout.
    pub short_probe: Option<(String, Duration)>,
    /// Whether a lack of quorum is no reason yet to ask the other wardens.
    pub delays_asking_peers: bool,
    tls: bool,
    knows_cluster: bool,
    /// Whether every warden signs what it writes, as this node's copy of the records has it.
    all_sign: Option<bool>,
}

impl Targets {
    /// Collects the targets from `world`, which is the last one observed, and from the inputs.
    pub fn new(world: &World, Inputs { join, cluster, .. }: &Inputs) -> Self {
        let known = world.node_state.cluster.as_deref();
        let members = || known.iter().flat_map(|known| &known.members);
        let sites = || known.iter().flat_map(|known| &known.sites);
        let boot_is_there =
            known.is_none_or(|known| members().any(|member| known.boot_members.contains(&member.id)));
        let boot = world.spec().and_then(|spec| canonical_url(spec.boot_endpoint()?).ok());
        let boot = if boot_is_there { boot } else { None };
        let own = world.node_state.member.as_ref().map(|own| (own.id, own.settings.site.clone()));

        let own_url = own.iter().map(|(_, site)| site.client_url());
        let member_urls = members().flat_map(|member| to_dial(&member.client_urls, world.node.site.tls));
        let named = distinct(own_url.chain(member_urls).chain(join.iter().cloned()).chain(boot.clone()));
        // A node that was off, and had no member or has lost it, may have missed the whole of a move to TLS.
        let own_spec = world.source.as_ref().map(|source| &source.spec);
        let may_be_behind =
            world.cluster_view.current().is_none() && own_spec.is_some_and(|it| it.tls.is_some());
        let with_tls =
            named.iter().filter(|_| may_be_behind).map(|url| url.replacen("http://", "https://", 1));
        let possible =
            distinct(sites().map(Site::client_url).chain(with_tls).filter(|url| !named.contains(url)));
        let beside_join = join.iter().filter_map(|url| warden_beside(url, &world.node.site));
        let wardens = sites().map(Site::warden_url).chain(beside_join);
        let wardens = distinct(wardens.filter(|url| *url != world.node.site.warden_url()));
        let started = || members().filter(|member| member.has_started());
        let only_member = if started().count() == 1 { started().next() } else { None };
        let own_peer = own.as_ref().map(|(id, site)| (*id, site.peer_url()));
        let only_peer = only_member.and_then(|member| Some((member.id, member.peer_urls.first()?.clone())));
        let peer = only_peer.filter(|(id, _)| own.as_ref().is_none_or(|(own, _)| own != id)).or(own_peer);
        Self {
            cluster: world.cluster_id().or(*cluster),
            own: own.map(|(id, _)| id),
            run: world.caller.owner.run,
            named,
            possible,
            boot,
            peer,
            wardens,
            expects_pause: expects_pause(world),
            short_probe: None,
            delays_asking_peers: false,
            tls: world.node.site.tls,
            knows_cluster: known.is_some(),
            all_sign: world.records_copy().map(|copy| copy.all_sign),
        }
    }

    pub fn client_urls(&self) -> impl Iterator<Item = &String> {
        self.named.iter().chain(&self.possible)
    }

    pub fn to_dial(&self, advertised: &[String]) -> Vec<String> {
        to_dial(advertised, self.tls)
    }

    /// The wardens to ask before `records` can be trusted. Signed records need none.
    pub fn wardens_to_judge(&self, records: &Records) -> Vec<String> {
        if !records::needs_peer_statuses(records, self.knows_cluster, self.all_sign) {
            return vec![];
        }
        // A client may have made these up. Under TLS only a host of the cluster can answer at one.
        let unsigned = records.nodes.iter().filter(|it| records.unsigned.contains(&it.node.name));
        let claimed = unsigned.map(|it| &it.node.site).filter(|site| site.tls == self.tls).take(MAX_CLAIMED);
        distinct(self.wardens.iter().cloned().chain(claimed.map(Site::warden_url)))
    }
}

/// A member's URLs with TLS, if it has any and this node has certificates. A plain one takes no certificate
/// for a user, and on loopback it leads to this node's own member.
fn to_dial(advertised: &[String], has_tls: bool) -> Vec<String> {
    let is_secure = |url: &String| url.starts_with("https:");
    let needs_tls = has_tls && advertised.iter().any(is_secure);
    advertised.iter().filter(|url| is_secure(url) || !needs_tls).cloned().collect()
}

/// Whether quorum is about to be lost, or has been, because a second voter is being added.
pub fn expects_pause(world: &World) -> bool {
    let adds_voter = |join: &Join| join.role == Role::Voter && join.stage == JoinStage::Adding;
    let is_about_to =
        |cluster: Cluster| cluster.state.join().is_some_and(adds_voter) && cluster.view.voters().count() == 1;
    let has_paused = |view: &View| view.voters().count() == 2 && view.voters().any(|it| !it.has_started());
    Cluster::current(world).is_some_and(is_about_to) || world.cluster_view.stale().is_some_and(has_paused)
}

/// The warden's URL on the host of `client_url`. Hosts that share a configuration share a warden port.
pub fn warden_beside(client_url: &str, own: &Site) -> Option<String> {
    Some(site_beside(client_url, own)?.warden_url())
}

/// A site like `own` on the host of `client_url`.
pub fn site_beside(client_url: &str, own: &Site) -> Option<Site> {
    Some(Site { host: client_url.parse::<Endpoint>().ok()?.host, addresses: None, ..own.clone() })
}

pub fn distinct(urls: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    urls.filter(|url| seen.insert(url.clone())).collect()
}
