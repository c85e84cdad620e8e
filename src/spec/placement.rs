//! Which nodes may hold a member, by Kubernetes' rules.

use std::collections::BTreeMap;

use super::{Pod, Taint, TaintEffect, Term};

type Labels = BTreeMap<String, String>;

/// Why a node may not be given a member, as a phrase that follows the node's name. `None` means that it may.
pub fn misfit(pod: &Pod, node_name: &str, labels: &Labels, taints: &[Taint]) -> Option<String> {
    selector_misfit(pod, labels)
        .or_else(|| affinity_misfit(pod, node_name, labels))
        .or_else(|| taint_misfit(pod, taints))
}

/// Why a node may not keep the member that it has. Of its taints only `NoExecute` counts for that.
pub fn eviction(pod: &Pod, node_name: &str, labels: &Labels, taints: &[Taint]) -> Option<String> {
    let evicting: Vec<_> = taints.iter().filter(|it| it.effect == TaintEffect::NoExecute).cloned().collect();
    misfit(pod, node_name, labels, &evicting)
}

fn selector_misfit(pod: &Pod, labels: &Labels) -> Option<String> {
    pod.node_selector.iter().find_map(|(key, wanted)| match labels.get(key) {
        Some(actual) if actual == wanted => None,
        Some(actual) => Some(format!("has the label {key}={actual:?}, not {wanted:?}")),
        None if wanted.is_empty() => Some(format!("lacks the label {key}")),
        None => Some(format!("lacks the label {key}={wanted}")),
    })
}

fn affinity_misfit(pod: &Pod, node_name: &str, labels: &Labels) -> Option<String> {
    let terms = &pod.required_affinity()?.terms;
    let unmet: Vec<_> = terms.iter().map(|term| unmet(term, node_name, labels)).collect::<Option<_>>()?;
    Some(format!("does not meet the node affinity ({})", unmet.join(", or ")))
}

/// The first requirement of the term that the node fails.
fn unmet(term: &Term, node_name: &str, labels: &Labels) -> Option<String> {
    if *term == Term::default() {
        return Some("an empty term, which matches no node".to_owned());
    }
    let on_label =
        term.match_expressions.iter().map(|rule| (rule, labels.get(&rule.key).map(String::as_str)));
    let on_name = term.match_fields.iter().map(|rule| (rule, Some(node_name)));
    on_label.chain(on_name).find(|(rule, actual)| !rule.is_met_by(*actual)).map(|(rule, _)| rule.to_string())
}

fn taint_misfit(pod: &Pod, taints: &[Taint]) -> Option<String> {
    let is_tolerated = |taint: &Taint| pod.tolerations.iter().any(|toleration| toleration.tolerates(taint));
    let taint = taints.iter().find(|it| it.effect != TaintEffect::PreferNoSchedule && !is_tolerated(it))?;
    Some(format!("has the taint {taint}, which the spec does not tolerate"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{parse_label, read_bytes};

    /// Why the node `n1` does not fit the given fields of `pod`, if it does not.
    fn unfit(pod: &str, labels: &[&str], taints: &[&str]) -> Option<String> {
        let reading = read_bytes(format!("{{size: 1, pod: {{{pod}}}}}").as_bytes(), "test").unwrap();
        let labels = labels.iter().map(|label| parse_label(label).unwrap()).collect();
        let taints: Vec<Taint> = taints.iter().map(|taint| taint.parse().unwrap()).collect();
        misfit(&reading.cluster.spec.pod, "n1", &labels, &taints)
    }

    fn affinity(terms: &str) -> String {
        let required =
            format!("requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}");
        format!("affinity: {{nodeAffinity: {{{required}}}}}")
    }

    #[test]
    fn a_selector_needs_the_key_and_the_value() {
        let pod = "nodeSelector: {master: ''}";
        assert_eq!(unfit(pod, &["master", "zone=a"], &[]), None);
        assert_eq!(unfit(pod, &[], &[]).unwrap(), "lacks the label master");
        assert_eq!(unfit(pod, &["master=true"], &[]).unwrap(), r#"has the label master="true", not """#);
    }

    #[test]
    fn every_operator_follows_kubernetes() {
        // Whether each fits a node with disks=2, with disks=many, and with no such label.
        for (rule, expected) in [
            ("In, values: [1, 2]", [true, false, false]),
            ("NotIn, values: [2]", [false, true, true]),
            ("Exists", [true, true, false]),
            ("DoesNotExist", [false, false, true]),
            ("Gt, values: [1]", [true, false, false]),
            ("Gt, values: [2]", [false, false, false]),
            ("Lt, values: [10]", [true, false, false]),
        ] {
            let pod = affinity(&format!("{{matchExpressions: [{{key: disks, operator: {rule}}}]}}"));
            let fits = ["disks=2", "disks=many", "other"].map(|label| unfit(&pod, &[label], &[]).is_none());
            assert_eq!(fits, expected, "{rule}");
        }
    }

    #[test]
    fn one_whole_term_is_enough() {
        let pod = affinity(
            "{matchExpressions: [{key: a, operator: Exists}, {key: b, operator: Exists}]},
             {matchFields: [{key: metadata.name, operator: NotIn, values: [n1]}]}",
        );
        assert_eq!(unfit(&pod, &["a", "b"], &[]), None);
        let reason = unfit(&pod, &["a"], &[]).unwrap();
        assert_eq!(reason, "does not meet the node affinity (b Exists, or metadata.name NotIn [n1])");
        assert!(unfit(&affinity("{}"), &[], &[]).is_some());
    }

    #[test]
    fn every_hard_taint_must_be_tolerated() {
        for (toleration, taint, fits) in [
            ("", "a:PreferNoSchedule", true),
            ("", "a:NoExecute", false),
            ("{operator: Exists}", "a=b:NoExecute", true),
            ("{key: a, operator: Exists}", "b:NoSchedule", false),
            ("{key: a}", "a:NoSchedule", true),
            ("{key: a}", "a=b:NoSchedule", false),
            ("{key: a, value: b, effect: NoSchedule}", "a=b:NoSchedule", true),
            ("{key: a, value: b, effect: NoSchedule}", "a=b:NoExecute", false),
        ] {
            let reason = unfit(&format!("tolerations: [{toleration}]"), &[], &[taint]);
            assert_eq!(reason.is_none(), fits, "{toleration} against {taint}");
        }
    }
}
