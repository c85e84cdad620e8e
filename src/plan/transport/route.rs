//! The stages from one way of securing the ports to another: the wardens, then the peers, then the clients.

use crate::model::Mode::{self, AutoTls, Http, HttpOrTls, IssuedAutoTls, MutualTls, ServerTls};
use crate::model::{ClientGate, Cluster, Modes, TransportChange};
use crate::problem::Problem;
use crate::spec::Spec;

/// The mode after `from` on the way to `to`. Members in the two get along, in both directions.
fn next_for_peers(from: Mode, to: Mode) -> Option<Mode> {
    match (from, to) {
        (Http, MutualTls) => Some(HttpOrTls),
        (AutoTls, MutualTls) => Some(IssuedAutoTls),
        (HttpOrTls | IssuedAutoTls | ServerTls, MutualTls) | (HttpOrTls, Http) | (IssuedAutoTls, AutoTls) => {
            Some(to)
        }
        _ => None,
    }
}

fn next_for_clients(from: Mode, to: Mode) -> Option<Mode> {
    match (from, to) {
        (Http, MutualTls) => Some(HttpOrTls),
        (AutoTls, ServerTls | MutualTls) => Some(ServerTls),
        (HttpOrTls | ServerTls, MutualTls) | (HttpOrTls, Http) => Some(to),
        _ => None,
    }
}

/// The stage after `change` on the way to `spec`, or `None` if it is there.
pub fn next(change: TransportChange, spec: &Spec) -> Result<Option<TransportChange>, Problem> {
    let (Modes { peers, clients }, to) = (change.stage, Modes::of(spec));
    let no_way = |port: &str, from: Mode, to: Mode| {
        let message = format!("the {port} cannot go from {from} to {to} in a running cluster");
        Problem::new(message, format!("leave transport.{port} as it was, or set it to mutualTLS"))
    };
    let mut next = TransportChange { confirmed: false, ..change };
    if spec.tls.is_none() && change.has_begun() {
        let message = "TLS cannot be switched off in a running cluster";
        return Err(Problem::new(message, "put the TLS field back as it was"));
    } else if spec.tls.is_some() && !change.has_begun() {
        next.wardens = HttpOrTls;
    } else if peers != to.peers {
        next.stage.peers = next_for_peers(peers, to.peers).ok_or_else(|| no_way("peers", peers, to.peers))?;
    } else if clients != to.clients {
        let mode = next_for_clients(clients, to.clients);
        next.stage.clients = mode.ok_or_else(|| no_way("clients", clients, to.clients))?;
    } else {
        return Ok(None);
    }
    Ok(Some(next))
}

/// Every stage from where `cluster` is to `spec`, the present one first.
pub fn stages(cluster: Cluster, spec: &Spec) -> Result<Vec<TransportChange>, Problem> {
    let mut stage = cluster.state.transport.unwrap_or_else(|| TransportChange::from_spec(cluster.spec));
    let mut stages = vec![stage];
    while let Some(later) = next(stage, spec)? {
        stage = later;
        stages.push(stage);
    }
    Ok(stages)
}

/// The gate between two stages, if the second would shut out a client that the first admits.
pub fn gate(from: &TransportChange, to: &TransportChange) -> Option<ClientGate> {
    match (from.stage.clients, to.stage.clients) {
        (AutoTls, ServerTls) => Some(ClientGate::ClientsKnowCa),
        (HttpOrTls | ServerTls, MutualTls) => Some(ClientGate::ClientsMoved),
        _ => None,
    }
}

/// Whether `to` only takes back `from`, and so is a stage that members have run beside `from` already.
pub fn is_way_back(from: &TransportChange, to: &TransportChange) -> bool {
    let is_back = |modes| matches!(modes, (HttpOrTls, Http) | (IssuedAutoTls, AutoTls));
    is_back((from.stage.peers, to.stage.peers)) || is_back((from.stage.clients, to.stage.clients))
}
