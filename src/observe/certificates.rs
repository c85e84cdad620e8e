//! Observing, by new handshakes, whether the installed certificates work.

use super::targets::Targets;
use crate::model::{LocalTls, World};
use crate::node::certificates::Certificates;

pub async fn observe_certificates(world: &mut World, certificates: &mut Certificates, targets: &Targets) {
    if !world.node.site.tls {
        return;
    }
    if let Some(own) = &world.node_state.member
        && world.cluster_view.any().and_then(|view| view.member(own.id)).is_some_and(|it| it.probe.is_ok())
    {
        certificates.prove_served(&own.settings.site).await;
    }
    certificates.run_trial(world).await;
    if !targets.delays_asking_peers || world.cluster_view.current().is_some() {
        certificates.enquire(world, &targets.wardens);
    }
    world.local.tls = LocalTls { vacancies: certificates.guide.vacancies(), ..certificates.facts(world) };
}
