//! What the resource's status should say.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::resource::Resource;
use super::status::{ClusterStatus, Condition, Members, Reporter};
use super::{Member, Observation, service};

/// All that a status follows from.
pub struct Facts<'a> {
    pub node: &'a str,
    pub resource: &'a Resource,
    pub secret_problem: Option<&'a str>,
    pub observation: &'a Observation,
    pub now: Timestamp,
}

/// A condition's truth, reason and message.
type Finding = (bool, String, String);

fn finding(holds: bool, reason: &str, message: impl Into<String>) -> Finding {
    (holds, reason.into(), message.into())
}

impl Facts<'_> {
    /// The status. What cannot be seen now stays as it was: a new master needs it most when things are bad.
    pub fn status(&self) -> ClusterStatus {
        let Self { resource, observation: seen, .. } = self;
        let last = &resource.status;
        let voters: Vec<_> = seen.own_members().filter(|member| member.voter).collect();
        let mut client_urls: Vec<_> = voters.iter().flat_map(|voter| voter.client_urls.clone()).collect();
        client_urls.sort();
        if client_urls.is_empty() {
            client_urls.clone_from(&last.client_urls);
        }
        let versions = || seen.members.iter().filter_map(|member| member.version);
        let cluster = resource.cluster();
        let wanted = cluster.and_then(|cluster| cluster.spec.version);
        let target = wanted.filter(|wanted| versions().any(|version| !wanted.accepts(version)));
        let (available, ready) = (self.available(), self.ready());
        let phase = match &resource.reading {
            _ if available.0 || last.phase == "Running" => "Running",
            Err(_) if seen.cluster.is_none() => "Failed",
            _ => "Creating",
        };
        let reason = if ready.0 { String::new() } else { ready.2.clone() };
        let findings = [
            ("Valid", Some(self.valid())),
            ("Available", Some(available)),
            ("Ready", Some(ready)),
            ("Pivoted", self.pivoted()),
        ];
        let conditions = findings.into_iter().filter_map(|(name, it)| Some(self.condition(name, it?)));
        let oldest = versions().min();
        ClusterStatus {
            phase: phase.into(),
            reason,
            control_paused: seen.paused,
            conditions: conditions.collect(),
            size: if seen.cluster.is_some() { voters.len() } else { last.size },
            service_name: cluster.map_or(last.service_name.clone(), |cluster| service::name(&cluster.name)),
            client_port: client_urls.iter().find_map(|url| service::port_of(url)).unwrap_or_default(),
            members: self.members(),
            current_version: oldest.map_or(last.current_version.clone(), |oldest| oldest.to_string()),
            target_version: target.map(|target| target.to_string()).unwrap_or_default(),
            observed_generation: resource.edition.generation,
            cluster_id: seen.cluster.map(String::from).or(last.cluster_id.clone()),
            epoch: seen.epoch.max(last.epoch),
            client_urls,
            warnings: self.warnings(),
            reporter: Reporter {
                node: self.node.into(),
                address: seen.listener.map(|listener| listener.to_string()).unwrap_or_default(),
            },
        }
    }

    fn members(&self) -> Members {
        let (seen, last) = (self.observation, &self.resource.status.members);
        let names = |is_meant: &dyn Fn(&Member) -> bool| {
            let mut names: Vec<_> =
                seen.members.iter().filter(|it| is_meant(it)).map(|it| it.name.clone()).collect();
            names.sort();
            names
        };
        if seen.cluster.is_none() {
            let unready = [&*last.unready, &last.ready].concat();
            return Members { ready: vec![], unready, boot: last.boot.clone() };
        }
        // Without quorum the records may be out of reach, and with them which members are boot members.
        let is_boot = |member: &Member| member.boot || (!seen.quorum && last.boot.contains(&member.name));
        Members {
            ready: names(&|member| !is_boot(member) && seen.serves(member)),
            unready: names(&|member| !is_boot(member) && !seen.serves(member)),
            boot: names(&is_boot),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let of_spec = self.resource.reading.iter().flat_map(|reading| &reading.warnings);
        let distinct: BTreeSet<_> = of_spec.chain(&self.observation.warnings).collect();
        distinct.into_iter().cloned().collect()
    }

    fn activity(&self, holds: bool) -> Finding {
        finding(holds, &self.observation.reason, &self.observation.message)
    }

    fn valid(&self) -> Finding {
        match (&self.resource.reading, self.secret_problem) {
            (Err(error), _) => finding(false, "InvalidSpec", error.to_string()),
            (_, Some(problem)) => finding(false, "InvalidSecret", problem),
            _ => finding(true, "Accepted", "the spec and its secrets can be used"),
        }
    }

    fn available(&self) -> Finding {
        let seen = self.observation;
        match seen.own_members().any(|member| seen.serves(member)) {
            true => finding(true, "Quorum", "a quorum serves clients"),
            false => self.activity(false),
        }
    }

    fn ready(&self) -> Finding {
        let (seen, valid) = (self.observation, self.valid());
        if !valid.0 {
            valid
        } else if seen.ready && seen.edition < Some(self.resource.edition) {
            finding(false, "SpecPending", "this generation is not in force yet; a refusal is under warnings")
        } else {
            self.activity(seen.ready)
        }
    }

    fn pivoted(&self) -> Option<Finding> {
        let (seen, last) = (self.observation, self.resource.status.condition("Pivoted"));
        let pivots = self.resource.cluster().is_some_and(|cluster| cluster.spec.boot_endpoint().is_some());
        let boot = self.members().boot;
        Some(match last {
            None if !pivots => return None,
            Some(last) if !seen.quorum => finding(last.holds(), &last.reason, &last.message),
            _ if seen.cluster.is_none() || !seen.quorum => {
                finding(false, "NotBegun", "the pivot has not begun")
            }
            _ if boot.is_empty() => {
                finding(true, "BootMembersGone", "every boot member has left the cluster")
            }
            _ => finding(false, "BootMembersRemain", format!("still in the cluster: {}", boot.join(", "))),
        })
    }

    fn condition(&self, name: &str, (holds, reason, message): Finding) -> Condition {
        let unchanged = self.resource.status.condition(name).filter(|last| last.holds() == holds);
        let since = unchanged.map(|last| last.last_transition_time.clone()).filter(|since| !since.is_empty());
        Condition {
            r#type: name.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason,
            message,
            observed_generation: self.resource.edition.generation,
            last_transition_time: since.unwrap_or_else(|| format!("{:.0}", self.now)),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::ClusterId;

    pub fn pivoting() -> Resource {
        let self_hosted = json!({"bootMemberClientEndpoint": "http://127.0.0.1:12379"});
        Resource::example(json!({"size": 1, "selfHosted": self_hosted}))
    }

    pub fn status(resource: &Resource, observation: &Observation) -> ClusterStatus {
        let now = Timestamp::from_second(fastrand::i64(0..1 << 30)).unwrap();
        Facts { node: "master-1", resource, secret_problem: None, observation, now }.status()
    }

    fn holding(status: &ClusterStatus) -> Vec<&str> {
        status.conditions.iter().filter(|it| it.holds()).map(|it| &*it.r#type).collect()
    }

    #[test]
    fn a_pivot_is_creating_then_running_then_rid_of_the_boot_member() {
        let mut seen = Observation { ready: false, ..Observation::example(2) };
        (seen.members[1].name, seen.members[1].boot) = ("boot".into(), true);
        seen.members[0].voter = false;
        let learning = status(&pivoting(), &seen);
        assert_eq!((&*learning.phase, learning.size, holding(&learning)), ("Creating", 0, vec!["Valid"]));
        assert!(learning.client_urls.is_empty());

        seen.members[0].voter = true;
        let both = status(&pivoting(), &seen);
        assert_eq!((&*both.phase, both.size, holding(&both)), ("Running", 1, vec!["Valid", "Available"]));
        assert_eq!(both.members.boot, ["boot"]);

        let done = status(&pivoting(), &Observation::example(1));
        assert_eq!(holding(&done), ["Valid", "Available", "Ready", "Pivoted"]);
    }

    #[test]
    fn the_same_facts_give_the_same_status_at_any_time() {
        let mut resource = pivoting();
        resource.status = status(&resource, &Observation::example(3));
        assert_eq!(status(&resource, &Observation::example(3)), resource.status);
    }

    #[test]
    fn without_quorum_nothing_is_ready_and_the_way_in_is_kept() {
        let mut resource = pivoting();
        resource.status = status(&resource, &Observation::example(3));
        let without_quorum = Observation { quorum: false, ready: false, ..Observation::example(3) };
        for seen in [without_quorum, Observation::default()] {
            let lost = status(&resource, &seen);
            assert_eq!((&*lost.phase, holding(&lost)), ("Running", vec!["Valid", "Pivoted"]));
            assert_eq!((lost.members.ready.len(), lost.members.unready.len()), (0, 3));
            assert_eq!((lost.client_urls.len(), lost.cluster_id()), (3, Some(ClusterId(0xc1))));
        }
    }

    #[test]
    fn a_generation_that_is_not_in_force_is_not_ready() {
        let mut resource = pivoting();
        resource.edition.generation = 2;
        let pending = status(&resource, &Observation::example(1));
        assert_eq!(pending.condition("Ready").unwrap().reason, "SpecPending");
    }

    #[test]
    fn an_invalid_spec_fails_only_a_cluster_that_has_not_begun() {
        let invalid = Resource::example(json!({"size": 1, "verison": "3.5"}));
        assert_eq!(status(&invalid, &Observation::default()).phase, "Failed");
        let running = status(&invalid, &Observation::example(1));
        assert_eq!((&*running.phase, holding(&running)), ("Running", vec!["Available"]));
        assert!(running.reason.contains("verison"));
    }
}
