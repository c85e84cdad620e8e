//! Derives Kubernetes Events from a change of the resource's status.

use super::status::{ClusterStatus, Condition};

#[derive(Debug, PartialEq)]
pub struct Transition {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

fn transition(is_warning: bool, reason: &str, message: impl Into<String>) -> Transition {
    Transition { is_warning, reason: reason.into(), message: message.into() }
}

pub fn between(old: &ClusterStatus, new: &ClusterStatus) -> Vec<Transition> {
    let all = |status: &ClusterStatus| [&*status.members.ready, &status.members.unready].concat();
    let with_boot = |status: &ClusterStatus| [&*all(status), &status.members.boot].concat();
    let added = missing(&all(new), &with_boot(old), false, "MemberAdded", "has joined");
    let removed = missing(&with_boot(old), &with_boot(new), false, "MemberRemoved", "has left");
    let were_ready: Vec<_> =
        old.members.ready.iter().filter(|name| all(new).contains(name)).cloned().collect();
    let unready = missing(&were_ready, &new.members.ready, true, "MemberUnready", "does not serve");
    let conditions = new.conditions.iter().filter_map(|now| of_condition(old.condition(&now.r#type), now));
    let warnings = new.warnings.iter().filter(|warning| !old.warnings.contains(warning));
    let warnings = warnings.map(|warning| transition(true, "Warning", warning));
    [added, removed, unready].into_iter().flatten().chain(conditions).chain(warnings).collect()
}

/// A transition for each of `names` that is not in `from`.
fn missing(names: &[String], from: &[String], is_warning: bool, reason: &str, what: &str) -> Vec<Transition> {
    let absent = names.iter().filter(|name| !from.contains(name));
    absent.map(|name| transition(is_warning, reason, format!("member {name} {what}"))).collect()
}

fn of_condition(last: Option<&Condition>, now: &Condition) -> Option<Transition> {
    let held = last.map(Condition::holds);
    match (&*now.r#type, held, now.holds()) {
        ("Valid", _, false) if last.is_none_or(|last| last.message != now.message) => {
            Some(transition(true, &now.reason, &now.message))
        }
        ("Valid", None, true) | (_, Some(true), true) => None,
        (name, _, true) => Some(transition(false, name, &now.message)),
        ("Available", Some(true), false) => Some(transition(true, "Unavailable", &now.message)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kube::Observation;
    use crate::kube::facts::tests::{pivoting, status};
    use crate::kube::resource::Resource;

    fn reasons(old: &ClusterStatus, new: &ClusterStatus) -> Vec<String> {
        between(old, new).into_iter().map(|event| event.reason).collect()
    }

    #[test]
    fn only_a_change_is_an_event() {
        let [one, two] = [1, 2].map(|size| status(&pivoting(), &Observation::example(size)));
        let lost =
            status(&pivoting(), &Observation { quorum: false, ready: false, ..Observation::example(1) });
        assert_eq!(reasons(&one, &one), [""; 0]);
        assert_eq!(reasons(&one, &two), ["MemberAdded"]);
        assert_eq!(reasons(&two, &one), ["MemberRemoved"]);
        assert_eq!(reasons(&one, &lost), ["MemberUnready", "Unavailable"]);
    }

    #[test]
    fn each_new_fault_in_the_spec_is_a_warning() {
        let [first, second] = ["a", "b"]
            .map(|field| status(&Resource::example(json!({"size": 1, field: 1})), &Observation::example(1)));
        assert_eq!(reasons(&first, &first), [""; 0]);
        let events = between(&first, &second);
        assert!(matches!(&*events, [event] if event.is_warning && event.reason == "InvalidSpec"));
    }
}
