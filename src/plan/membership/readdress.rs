//! Telling the cluster that a member now listens elsewhere, or with another scheme.

use super::Proposal;
use super::operation::{call_as_owner, finish, via};
use crate::model::{Call, Cluster, Condition, Member, Readdress, Site, Step, Task, Wait};

/// The site that a voter is to be listed with, if it is not.
/// That is only once the process listens there, and never for a learner: etcd would make it a voter.
fn pending<'a>(cluster: Cluster<'a>, voter: &Member) -> Option<&'a Site> {
    let report = cluster
        .report(voter.id)
        .filter(|report| matches!(report.condition, Condition::Starting | Condition::Answering))?;
    let is_free = |url: &String| cluster.view.member_at(url).is_none_or(|holder| holder.id == voter.id);
    (!voter.is_listed_as(&report.site) && report.site.peer_urls().iter().all(is_free)).then_some(&report.site)
}

pub fn propose(cluster: Cluster) -> Proposal {
    let (voter, site) = cluster.view.voters().find_map(|voter| Some((voter, pending(cluster, voter)?)))?;
    Some(Ok(Task::Readdress(Readdress { member: voter.id, peer_url: site.peer_url() })))
}

pub fn advance(cluster: Cluster, readdress: &Readdress) -> Result<Step, Wait> {
    let Readdress { member, peer_url } = readdress.clone();
    let voter = cluster.view.member(member);
    match (voter, voter.and_then(|voter| pending(cluster, voter))) {
        (_, Some(site)) if site.peer_url() == peer_url => {
            let call = Call::Readdress { via: via(cluster, None)?, member, peer_urls: site.peer_urls() };
            Ok(call_as_owner(cluster, call))
        }
        (Some(voter), _) if voter.listens_at(&peer_url) => {
            Ok(finish(cluster, format!("moved {} to {}", voter.label(), voter.peer_urls.join(","))))
        }
        _ => Ok(finish(cluster, format!("gave up moving member {member} to {peer_url}"))),
    }
}
