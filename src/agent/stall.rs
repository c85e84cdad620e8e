//! Detecting a member that makes no progress while the others serve,
//! and whether a new one could run in its place.

use super::host::Host;
use super::observe::{self, Ports};
use super::warden::Warden;
use crate::model::{Process, Stall};

impl Warden {
    pub fn observe_stall(&mut self) {
        let (world, Host { runtime, data, monitor, .. }) = (&self.world, &mut self.host);
        let view = world.cluster_view.current();
        let own = world.node_state.member.as_ref().and_then(|own| view?.member(own.id));
        let unhealthy = own.filter(|own| own.is_voter() && !own.is_healthy());
        let is_stalled = monitor.is_stalled(unhealthy, &**runtime, data);
        let is_down = matches!(world.local.process, Process::Stopped(_));
        let is_failing = unhealthy.is_some() && is_down && monitor.failing().is_some();
        let stall = (is_stalled || is_failing).then(|| {
            // A process that runs holds the ports itself.
            let ports = Ports::probe(observe::listeners(&world.node.site).filter(|_| is_down));
            let lacks_certificates = world.node.site.tls && self.certificates.obstacle.is_some();
            let is_unfit = lacks_certificates
                || monitor.blames_host()
                || self.reach.is_untried()
                || observe::obstacle(&ports, data, view).is_some();
            Stall { is_host_fit: !is_unfit }
        });
        self.world.local.stall = stall;
    }
}
