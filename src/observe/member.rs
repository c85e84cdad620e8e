//! Observing this node's member, or whether one could run here. None of it asks the cluster anything.

use super::reach::Reach;
use crate::etcd::DataDir;
use crate::model::{Node, Process, Stall, World};
use crate::node::preflight::{self, Ports};
use crate::node::{Host, Systems};
use crate::plan::runs_a_learner;
use crate::{JOURNAL, spec};

pub async fn observe_member(world: &mut World, host: &mut Host) {
    let wal_root = host.wal_root();
    let Host { runtime, data, monitor, .. } = host;
    // The view alone may be from before the restart.
    if world.cluster_view.current().is_some() && monitor.is_steady() {
        runtime.quorum_is_back();
    }
    // The process first: the directory of one that is seen to be down cannot change any more.
    world.local.process = monitor.process(&mut **runtime, data).await;
    world.local.wal_mount = wal_root.and_then(|root| monitor.wal_mounts.of(&DataDir(root)));
    world.find_data(monitor.data(data), monitor.mounts.of(data));
    world.local.is_restart_pending = runs_a_learner(world) && runtime.is_restart_pending();
    let local = &mut world.local;
    local.incarnation = monitor.incarnation();
    (local.rollout.failing, local.rollout.is_steady) = (monitor.failing(), monitor.is_steady());
    local.rollout.relapsing = monitor.relapsing();
    local.backing_off = monitor.backoff().is_some();
    local.progress = if local.process == Process::Starting { monitor.progress(data) } else { 0 };
    let was_known = local.missed_announcement;
    local.missed_announcement = monitor.announcement().is_some_and(|announcement| announcement.is_overdue());
    if local.missed_announcement && !was_known {
        tracing::info!(target: JOURNAL, "the new member missed its own announcement, which etcd repeats after 7 s");
    }
}

/// Whether this node has no member and the spec's placement rules allow it one.
pub fn is_candidate(world: &World) -> bool {
    let Node { name, labels, taints, .. } = &*world.node;
    world.node_state.member.is_none()
        && world.spec().is_some_and(|spec| spec::misfit(&spec.pod, name, labels, taints).is_none())
}

/// Whether the member makes no progress while the others serve, and whether a new one could run in its place.
pub fn stall(world: &World, systems: &mut Systems, reach: &Reach) -> Option<Stall> {
    let Host { runtime, data, monitor, .. } = &mut systems.host;
    let view = world.cluster_view.current();
    let own = world.node_state.member.as_ref().and_then(|own| view?.member(own.id));
    let unhealthy = own.filter(|own| own.is_voter() && !own.is_healthy());
    let is_stalled = monitor.is_stalled(unhealthy, &**runtime, data);
    let is_down = matches!(world.local.process, Process::Stopped(_));
    let is_failing = unhealthy.is_some() && is_down && monitor.failing().is_some();
    if !is_stalled && !is_failing {
        return None;
    }
    // A process that runs holds the ports itself.
    let gateway = runtime.gateway_address();
    let ports = if is_down {
        Ports::probe(preflight::listeners(&world.node.site, gateway))
    } else {
        Ports::default()
    };
    let lacks_certificates = world.node.site.tls && systems.certificates.obstacle.is_some();
    let is_unfit = lacks_certificates
        || monitor.blames_host()
        || reach.is_untried()
        || preflight::obstacle(&ports, &systems.host, view).is_some();
    Some(Stall { is_host_fit: !is_unfit })
}

/// Finds out what would keep a new member from running here, or this node's own from moving.
pub fn observe_obstacles(world: &mut World, Systems { host, certificates, .. }: &Systems) {
    let (site, gateway) = (&world.node.site, host.runtime.gateway_address());
    if let Some(own) = &world.node_state.member {
        world.local.is_occupied = false;
        world.local.obstacle = preflight::obstacle_to_move(&own.settings.site, site, gateway);
        return;
    }
    let ports = Ports::probe(preflight::listeners(site, gateway));
    world.local.is_occupied = site.listeners().peers.iter().any(|peer| ports.is_in_use(peer.address));
    if world.spec().is_some() {
        let in_certificates = if site.tls { certificates.obstacle.clone() } else { None };
        world.local.obstacle = in_certificates
            .or(host.monitor.join_backoff_reason())
            .or_else(|| preflight::obstacle(&ports, host, world.cluster_view.any()));
    }
}
