//! Which warden writes the status. There is no lease, since a steady cluster makes no API writes.

use super::Observation;
use super::status::ClusterStatus;
use crate::model::Reason;

#[derive(Debug, PartialEq)]
pub enum Duty {
    Report,
    /// Write it if it stays wrong, since its reporter has then lost the API.
    StandIn,
    /// Write it only if its reporter is dead: without quorum or readable records, a difference is no proof.
    StandInIfDead,
    None,
}

/// This warden's duty, given the `stored` status and the one that it would write, `own`.
pub fn duty(stored: &ClusterStatus, own: &ClusterStatus, seen: &Observation) -> Duty {
    let is_other_cluster = stored.cluster_id().zip(seen.cluster).is_some_and(|(stored, own)| stored != own);
    let reporter = &stored.reporter.node;
    // After a restore the status names the cluster that the snapshot was taken of.
    if is_other_cluster && seen.epoch <= stored.epoch {
        Duty::None
    } else if seen.is_coordinator || reporter.is_empty() || *reporter == own.reporter.node {
        Duty::Report
    } else if essentials(stored) == essentials(own) {
        Duty::None
    } else if seen.quorum && seen.reason != <&str>::from(Reason::FormatTooNew) {
        Duty::StandIn
    } else {
        Duty::StandInIfDead
    }
}

/// The parts of a status that any two wardens agree on. They word their messages differently.
fn essentials(status: &ClusterStatus) -> impl PartialEq {
    let conditions: Vec<_> = status.conditions.iter().map(|it| (&it.r#type, it.holds())).collect();
    (&status.phase, &status.members, status.observed_generation, conditions)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::facts::tests::{pivoting, status};
    use crate::model::{ClusterId, Format, TooNew, Wait};

    fn duty_beside_master_2(seen: &Observation) -> Duty {
        let mut resource = pivoting();
        resource.status = status(&resource, &Observation::example(3));
        resource.status.reporter.node = "master-2".into();
        duty(&resource.status, &status(&resource, seen), seen)
    }

    #[test]
    fn the_coordinator_reports_and_others_only_mend_a_status_that_is_wrong() {
        let steady = Observation::example(3);
        let coordinator = Observation { is_coordinator: true, ..steady.clone() };
        let reworded = Observation { message: "other words".into(), ..steady };
        assert_eq!(duty_beside_master_2(&coordinator), Duty::Report);
        assert_eq!(duty_beside_master_2(&reworded), Duty::None);
        assert_eq!(duty_beside_master_2(&Observation::example(2)), Duty::StandIn);
        assert_eq!(duty_beside_master_2(&Observation::default()), Duty::StandInIfDead);
    }

    #[test]
    fn a_warden_that_cannot_read_the_records_does_not_correct_a_reporter_that_can() {
        let differing = Observation::example(2);
        assert_eq!(duty_beside_master_2(&differing), Duty::StandIn);
        let reason =
            Wait::FormatTooNew(TooNew { record: String::new(), format: Format::NEWEST }).reason().into();
        assert_eq!(duty_beside_master_2(&Observation { reason, ..differing }), Duty::StandInIfDead);
    }

    #[test]
    fn the_coordinator_of_another_cluster_writes_nothing_unless_it_is_of_a_later_epoch() {
        let stranger =
            Observation { cluster: Some(ClusterId(7)), is_coordinator: true, ..Observation::example(1) };
        assert_eq!(duty_beside_master_2(&stranger), Duty::None);
        assert_eq!(duty_beside_master_2(&Observation { epoch: 1, ..stranger }), Duty::Report);
    }
}
