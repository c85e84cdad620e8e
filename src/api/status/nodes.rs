//! The nodes in `status`: what each is for at present, also where its warden is silent.

use serde::{Deserialize, Serialize};

use crate::model::{Cluster, Exclusion, Format, MemberId, Purpose, Registration, World};
use crate::plan::{nodes, unfit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    /// Empty for a silent node whose address is not known.
    pub address: String,
    pub member: Option<MemberId>,
    /// The names of all the [`NodeCondition`]s that hold.
    #[serde(default)]
    pub states: Vec<String>,
    /// Why it is no place for a member.
    pub unfit: Option<String>,
    /// Its warden's release.
    pub version: Option<String>,
    /// The formats of records that its warden reads.
    #[serde(default)]
    pub formats: Vec<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum NodeCondition {
    Member,
    /// It has no member, and could take one now.
    Spare,
    /// It has no member, and something is wrong with it or it does not fit the spec.
    Unfit,
    Drained,
    /// By `node cordon`, or in Kubernetes.
    Cordoned,
    /// It is retired, and its member has yet to leave.
    Retiring,
    Retired,
    /// Its warden is not registered.
    Silent,
}

impl NodeStatus {
    pub fn is(&self, condition: NodeCondition) -> bool {
        self.states.contains(&condition.to_string())
    }

    /// The nodes whose wardens are registered, and the others. Without quorum all are among the others.
    pub(super) fn all(world: &World) -> (Vec<Self>, Vec<Self>) {
        let cluster = Cluster::current(world);
        let nodes =
            nodes::names(world).into_iter().filter(|_| world.cluster_id().is_some() || cluster.is_some());
        let nodes = nodes
            .map(|name| Self::of(world, name, cluster.and_then(|it| it.node(name).map(|own| (it, own)))));
        nodes.partition(|node| node.version.is_some())
    }

    fn of(world: &World, name: &str, registered: Option<(Cluster, &Registration)>) -> Self {
        let (state, warden) = (world.last_state(), registered.map(|(_, warden)| warden));
        let assigned = state.and_then(|it| it.assignments.iter().find(|(_, on)| on.node == name));
        let member = match warden {
            Some(warden) => warden.member.as_ref().map(|report| report.id),
            None => assigned.map(|(id, _)| *id),
        };
        let exclusion = state.and_then(|it| it.exclusions.get(name).copied());
        let unfit = registered.and_then(|(cluster, warden)| unfit(cluster, warden));
        let hold = state
            .and_then(|it| it.slot.as_ref())
            .filter(|it| it.node == name && it.purpose == Purpose::Drain);
        let is_drained = hold.is_some() || warden.is_some_and(|it| it.drained);
        let has_member = member.is_some() || assigned.is_some();
        let is_free = warden.is_some() && !has_member;
        let is_retired = exclusion == Some(Exclusion::Retired);
        let conditions = [
            (NodeCondition::Member, has_member),
            (NodeCondition::Spare, is_free && unfit.is_none()),
            (NodeCondition::Unfit, is_free && unfit.is_some() && exclusion.is_none() && !is_drained),
            (NodeCondition::Drained, is_drained),
            (
                NodeCondition::Cordoned,
                exclusion == Some(Exclusion::Cordoned) || warden.is_some_and(|it| it.node.cordoned),
            ),
            (NodeCondition::Retiring, is_retired && has_member),
            (NodeCondition::Retired, is_retired && !has_member),
            (NodeCondition::Silent, warden.is_none() && Cluster::current(world).is_some()),
        ];
        let site = warden.map(|it| &it.node.site).or_else(|| {
            let known = world.node_state.cluster.as_ref()?;
            let own = (world.node.name == name).then_some(&world.node.site);
            own.or(known
                .sites
                .iter()
                .rfind(|site| known.nodes.get(&site.client_url()).is_some_and(|it| it == name)))
        });
        Self {
            name: name.into(),
            address: site.map(|site| site.host.clone()).unwrap_or_default(),
            member,
            states: conditions.iter().filter(|(_, holds)| *holds).map(|(it, _)| it.to_string()).collect(),
            unfit,
            version: warden.map(|it| it.release.version.clone()),
            formats: warden.iter().flat_map(|it| it.release.formats.iter().copied()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::api::status::Status;
    use crate::model::Severity;
    use crate::plan::plan;
    use crate::plan::tests::case::Case;

    #[test]
    fn status_shows_each_nodes_state_and_the_time_that_a_wait_has_left() {
        let case = Case::of(3).spare(4).spare(5).spare(6).gone(3).after(100).holds(2, Purpose::Drain);
        let world = case
            .excluded(5, Exclusion::Retired)
            .excluded(1, Exclusion::Cordoned)
            .node(6, |it| it.drained = true)
            .world();
        let status = Status::new(&world, &plan(&world), None);
        let states: Vec<_> = status.all_nodes().iter().map(|it| it.states.join(" ")).collect();
        assert_eq!(states[..5], ["member cordoned", "member drained", "member silent", "spare", "retired"]);
        assert!(states[5].ends_with("drained"));

        let (since, deadline) = status.activity.since.zip(status.activity.deadline).unwrap();
        assert_eq!(
            (since + Duration::from_secs(100), deadline),
            (world.now, world.now + Duration::from_secs(200))
        );
        assert_eq!(
            (&*status.activity.reason, status.activity.severity),
            ("NotYetOverdue", Severity::Warning)
        );
    }
}
