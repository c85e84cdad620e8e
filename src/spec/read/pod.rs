//! Reads the fields under `pod`.

use super::field::{Field, Ignored};
use super::security::read_security_context;
use crate::spec::{
    Affinity, EnvVar, NodeAffinity, NodeSelector, Pod, Requirement, Resources, SpecError, Term, Toleration,
};

pub(super) const FIELDS: [&str; 8] = [
    "nodeSelector",
    "tolerations",
    "affinity",
    "resources",
    "etcdEnv",
    "labels",
    "annotations",
    "securityContext",
];

pub(super) const ONE_MEMBER_A_NODE: &str = "a node never holds more than one member";
const DATA_ON_THE_NODE: &str = "a member keeps its data on its node's disk, in --data-dir";
const NO_CLUSTER_DNS: &str = "members use their nodes' addresses and never cluster DNS";

const IGNORED: Ignored = &[
    ("antiAffinity", ONE_MEMBER_A_NODE),
    ("busyboxImage", "a member has no init container"),
    ("persistentVolumeClaimSpec", DATA_ON_THE_NODE),
    ("pv", DATA_ON_THE_NODE),
    ("DNSTimeoutInSecond", NO_CLUSTER_DNS),
    ("ClusterDomain", NO_CLUSTER_DNS),
    ("automountServiceAccountToken", "a member has no service account"),
];
const IGNORED_IN_AFFINITY: Ignored =
    &[("podAffinity", "members are placed without regard to pods"), ("podAntiAffinity", ONE_MEMBER_A_NODE)];
const IGNORED_IN_NODE_AFFINITY: Ignored = &[(
    "preferredDuringSchedulingIgnoredDuringExecution",
    "only required affinity decides where members run",
)];
const IGNORED_IN_TOLERATION: Ignored = &[("tolerationSeconds", "a tolerated taint never evicts a member")];
const IGNORED_IN_RESOURCES: Ignored = &[("claims", "a member must start without the API server")];

pub(super) fn read_pod(pod: &Field) -> Result<Pod, SpecError> {
    let [node_selector, tolerations, affinity, resources, etcd_env, labels, annotations, security_context] =
        pod.fields_ignoring(FIELDS, IGNORED)?;
    Ok(Pod {
        node_selector: node_selector.map(Field::text)?,
        tolerations: tolerations.list(read_toleration)?,
        affinity: read_affinity(&affinity)?,
        resources: read_resources(&resources)?,
        etcd_env: etcd_env.list(read_env_var)?,
        labels: labels.map(Field::text)?,
        annotations: annotations.map(Field::verbatim)?,
        security_context: read_security_context(&security_context)?,
    })
}

fn read_toleration(toleration: &Field) -> Result<Toleration, SpecError> {
    let [key, operator, value, effect] =
        toleration.fields_ignoring(["key", "operator", "value", "effect"], IGNORED_IN_TOLERATION)?;
    Ok(Toleration {
        key: key.text()?,
        operator: operator.optional(Field::one_of)?.unwrap_or_default(),
        value: value.text()?,
        effect: effect.optional(Field::one_of)?,
    })
}

fn read_affinity(affinity: &Field) -> Result<Option<Affinity>, SpecError> {
    let [node_affinity] = affinity.fields_ignoring(["nodeAffinity"], IGNORED_IN_AFFINITY)?;
    let [required] = node_affinity
        .fields_ignoring(["requiredDuringSchedulingIgnoredDuringExecution"], IGNORED_IN_NODE_AFFINITY)?;
    required.optional(|required| {
        let [terms] = required.fields(["nodeSelectorTerms"])?;
        let required = Some(NodeSelector { terms: terms.list(read_term)? });
        Ok(Affinity { node_affinity: NodeAffinity { required } })
    })
}

fn read_term(term: &Field) -> Result<Term, SpecError> {
    let [expressions, fields] = term.fields(["matchExpressions", "matchFields"])?;
    Ok(Term {
        match_expressions: expressions.list(read_requirement)?,
        match_fields: fields.list(read_requirement)?,
    })
}

fn read_requirement(requirement: &Field) -> Result<Requirement, SpecError> {
    let [key, operator, values] = requirement.fields(["key", "operator", "values"])?;
    Ok(Requirement {
        key: key.required()?.text()?,
        operator: operator.one_of()?,
        values: values.list(Field::text)?,
    })
}

fn read_resources(resources: &Field) -> Result<Resources, SpecError> {
    let [requests, limits] = resources.fields_ignoring(["requests", "limits"], IGNORED_IN_RESOURCES)?;
    Ok(Resources { requests: requests.map(Field::text)?, limits: limits.map(Field::text)? })
}

fn read_env_var(var: &Field) -> Result<EnvVar, SpecError> {
    let [name, value, value_from] = var.fields(["name", "value", "valueFrom"])?;
    if !value_from.is_empty() {
        let cause = "is not supported, because a member must start without the API server";
        return Err(value_from.error(cause, "give the value itself"));
    }
    Ok(EnvVar { name: name.required()?.text()?, value: value.verbatim()? })
}
