//! Telling the cluster that a member now listens elsewhere.

use super::Proposal;
use super::operation::{call_as_owner, finish, via};
use crate::model::{Call, Cluster, Condition, Member, Readdress, Step, Task, Wait};

/// The change of peer URL that a voter needs.
/// It is made only once the process listens there, and never for a learner: etcd would make it a voter.
fn pending(cluster: Cluster, voter: &Member) -> Option<Readdress> {
    let report = cluster
        .report(voter.id)
        .filter(|report| matches!(report.condition, Condition::Starting | Condition::Answering))?;
    let peer_url = report.site.peer_url();
    cluster.view.member_at(&peer_url).is_none().then_some(Readdress { member: voter.id, peer_url })
}

pub fn propose(cluster: Cluster) -> Proposal {
    let readdress = cluster.view.voters().find_map(|voter| pending(cluster, voter))?;
    Some(Ok(Task::Readdress(readdress)))
}

pub fn advance(cluster: Cluster, readdress: &Readdress) -> Result<Step, Wait> {
    let Readdress { member, peer_url } = readdress.clone();
    match cluster.view.member(member) {
        Some(voter) if voter.listens_at(&peer_url) => {
            Ok(finish(cluster, format!("moved {} to {peer_url}", voter.label())))
        }
        Some(voter) if pending(cluster, voter).as_ref() == Some(readdress) => {
            Ok(call_as_owner(cluster, Call::Readdress { via: via(cluster, None)?, member, peer_url }))
        }
        _ => Ok(finish(cluster, format!("gave up moving member {member} to {peer_url}"))),
    }
}
