//! Reads the fields under `pod`.

use serde_json::{Map, Value};

use super::field::{Field, Ignored};
use crate::spec::{
    Affinity, EnvVar, NodeAffinity, NodeSelector, Pod, Requirement, Resources, Result, Term, Toleration,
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

/// Reads a part of `securityContext`, which is passed on to Kubernetes and so needs Kubernetes' types.
type Reader = fn(&Field) -> Result<Value>;

const PROFILE: [(&str, Reader); 2] = [("type", text), ("localhostProfile", text)];
const SYSCTL: [(&str, Reader); 2] = [("name", text), ("value", text)];
const SELINUX: [(&str, Reader); 4] = [("user", text), ("role", text), ("type", text), ("level", text)];
const WINDOWS: [(&str, Reader); 4] = [
    ("gmsaCredentialSpecName", text),
    ("gmsaCredentialSpec", text),
    ("runAsUserName", text),
    ("hostProcess", flag),
];

const POD_SECURITY_CONTEXT: [(&str, Reader); 13] = [
    ("runAsUser", id),
    ("runAsGroup", id),
    ("runAsNonRoot", flag),
    ("fsGroup", id),
    ("fsGroupChangePolicy", text),
    ("supplementalGroups", |groups| groups.list(id).map(Value::from)),
    ("supplementalGroupsPolicy", text),
    ("sysctls", |sysctls| sysctls.list(|sysctl| object(sysctl, SYSCTL)).map(Value::from)),
    ("seccompProfile", |profile| object(profile, PROFILE).map(Value::from)),
    ("appArmorProfile", |profile| object(profile, PROFILE).map(Value::from)),
    ("seLinuxOptions", |options| object(options, SELINUX).map(Value::from)),
    ("seLinuxChangePolicy", text),
    ("windowsOptions", |options| object(options, WINDOWS).map(Value::from)),
];

pub(super) fn read_pod(pod: &Field) -> Result<Pod> {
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
        security_context: Some(object(&security_context, POD_SECURITY_CONTEXT)?).filter(|it| !it.is_empty()),
    })
}

fn read_toleration(toleration: &Field) -> Result<Toleration> {
    let [key, operator, value, effect] =
        toleration.fields_ignoring(["key", "operator", "value", "effect"], IGNORED_IN_TOLERATION)?;
    Ok(Toleration {
        key: key.text()?,
        operator: operator.optional(Field::one_of)?.unwrap_or_default(),
        value: value.text()?,
        effect: effect.optional(Field::one_of)?,
    })
}

fn read_affinity(affinity: &Field) -> Result<Option<Affinity>> {
    let [node_affinity] = affinity.fields_ignoring(["nodeAffinity"], IGNORED_IN_AFFINITY)?;
    let [required] = node_affinity
        .fields_ignoring(["requiredDuringSchedulingIgnoredDuringExecution"], IGNORED_IN_NODE_AFFINITY)?;
    required.optional(|required| {
        let [terms] = required.fields(["nodeSelectorTerms"])?;
        let required = Some(NodeSelector { terms: terms.list(read_term)? });
        Ok(Affinity { node_affinity: NodeAffinity { required } })
    })
}

fn read_term(term: &Field) -> Result<Term> {
    let [expressions, fields] = term.fields(["matchExpressions", "matchFields"])?;
    Ok(Term {
        match_expressions: expressions.list(read_requirement)?,
        match_fields: fields.list(read_requirement)?,
    })
}

fn read_requirement(requirement: &Field) -> Result<Requirement> {
    let [key, operator, values] = requirement.fields(["key", "operator", "values"])?;
    Ok(Requirement {
        key: key.required()?.text()?,
        operator: operator.one_of()?,
        values: values.list(Field::text)?,
    })
}

fn read_resources(resources: &Field) -> Result<Resources> {
    let [requests, limits] = resources.fields_ignoring(["requests", "limits"], IGNORED_IN_RESOURCES)?;
    Ok(Resources { requests: requests.map(Field::text)?, limits: limits.map(Field::text)? })
}

fn read_env_var(var: &Field) -> Result<EnvVar> {
    let [name, value, value_from] = var.fields(["name", "value", "valueFrom"])?;
    if !value_from.is_empty() {
        let cause = "is not supported, because a member must start without the API server";
        return Err(value_from.error(cause, "give the value itself"));
    }
    Ok(EnvVar { name: name.required()?.text()?, value: value.verbatim()? })
}

fn object<const N: usize>(field: &Field, schema: [(&str, Reader); N]) -> Result<Map<String, Value>> {
    let mut map = Map::new();
    for (entry, (name, read)) in field.fields(schema.map(|(name, _)| name))?.iter().zip(schema) {
        let Some(value) = entry.optional(read)? else { continue };
        if !value.as_object().is_some_and(Map::is_empty) {
            map.insert(name.to_owned(), value);
        }
    }
    Ok(map)
}

fn id(field: &Field) -> Result<Value> {
    field.whole_number::<u32>().map(Value::from)
}

fn flag(field: &Field) -> Result<Value> {
    field.flag().map(Value::from)
}

fn text(field: &Field) -> Result<Value> {
    field.text().map(Value::from)
}
