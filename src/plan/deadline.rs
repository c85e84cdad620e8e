//! The waits that end by the clock, if nothing else ends them first.

use std::time::Duration;

use super::{gateway, links, member, membership};
use crate::model::{Cluster, LINKS_TIME_OUT, Wait, World};

/// How much of a wait has passed, by this warden's own timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Countdown {
    pub elapsed: Duration,
    pub limit: Duration,
}

pub fn countdown(world: &World, wait: &Wait) -> Option<Countdown> {
    let (clocks, cluster) = (&world.clocks, Cluster::current(world));
    let id_of = |name: &str| Some(cluster?.view.members.iter().find(|it| it.label() == name)?.id);
    let (elapsed, limit) = match wait {
        Wait::NotYetOverdue { name, .. } => {
            (clocks.unreachable_for(id_of(name)?)?, cluster?.spec.replace_after())
        }
        Wait::LooseAdd { .. } => (clocks.unanswered_adds.total(), cluster?.spec.replace_after()),
        Wait::LinksClosing { name } => {
            (links::blocked_for(cluster?, cluster?.view.member(id_of(name)?)?)?, LINKS_TIME_OUT)
        }
        Wait::GatewayDraining { .. } => (clocks.departure.total(), gateway::LIMIT),
        // Once the second voter is cleared to start, its add is never undone.
        Wait::SecondVoter { .. }
            if clocks.stranded.is_running() && world.node_state.pair_decision.is_none() =>
        {
            (clocks.stranded.total(), member::SECOND_VOTER_TIMEOUT)
        }
        Wait::CatchingUp { .. } | Wait::WardenToAct { .. } => {
            let cluster = cluster?;
            let joiner = cluster.state.join()?.member().and_then(|id| cluster.view.member(id));
            (clocks.join_stalled_for(), membership::join_patience(cluster, joiner))
        }
        _ => return None,
    };
    Some(Countdown { elapsed, limit })
}
