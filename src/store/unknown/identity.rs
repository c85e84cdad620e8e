//! Telling an object that has changed from another that has taken its place.

use serde_json::Value;

/// The identity of an object that is replaced and never edited: all of its content.
const WHOLE: &[&str] = &[""];
/// The identity of an object of which there is only ever one: nothing needs to match.
const ONLY: &[&str] = &[];

/// By the name of a field, the paths below it that say which object it holds. `NAME/*` is each entry of a map
/// or a list, and `*` in a path is any item. A test requires a row for each optional object and each map of
/// objects.
pub const IDENTITIES: &[(&str, &[&str])] = &[
    // The cluster state.
    ("operation", &["task/join/name", "task/remove/*/member", "task/readdress"]),
    ("owner", WHOLE),
    ("remove/*", &["member"]),
    ("learners", ONLY),
    ("waiting/*", &["name"]),
    ("seats/*", ONLY),
    ("slot", WHOLE),
    ("rotation", &["from", "to", "round"]),
    ("transport", &["from"]),
    ("epoch", &["id"]),
    ("halt", WHOLE),
    ("keepsakes/*", WHOLE),
    ("lastBackup", &["serial", "time"]),
    ("defrag/*", ONLY),
    // The spec.
    ("edition", WHOLE),
    ("selfHosted", ONLY),
    ("TLS", ONLY),
    ("backup", ONLY),
    ("gcs", ONLY),
    ("abs", ONLY),
    ("defrag", ONLY),
    ("affinity", ONLY),
    ("requiredDuringSchedulingIgnoredDuringExecution", ONLY),
    ("etcdEnv/*", &["name"]),
    ("tolerations/*", &["key", "effect"]),
    // The state directory.
    ("cluster", &["id"]),
    ("members/*", &["id"]),
    ("member", &["id"]),
    ("site", &["host"]),
    ("modes", WHOLE),
    ("addresses", WHOLE),
    ("baseline", ONLY),
    ("probation", &["generation"]),
    ("other", WHOLE),
    ("earlierSettings", WHOLE),
    ("part", &["leading/order/fence/epoch/id", "handedOver/order/fence/epoch/id", "entering/cluster/id"]),
    ("kube", WHOLE),
    ("resource", &["edition"]),
    ("node", ONLY),
];

/// Whether a field holds the same object in `old` and `new`. One with no row always does.
pub fn is_same_field(parent: &str, key: &str, old: &Value, new: &Value) -> bool {
    agree(row(key).or_else(|| row(&format!("{parent}/*"))).unwrap_or(ONLY), old, new)
}

/// Whether two items of a list are the same object. In a list with no row they must be equal.
pub fn is_same_item(list: &str, old: &Value, new: &Value) -> bool {
    agree(row(&format!("{list}/*")).unwrap_or(WHOLE), old, new)
}

fn row(name: &str) -> Option<&'static [&'static str]> {
    IDENTITIES.iter().find(|(field, _)| *field == name).map(|(_, paths)| *paths)
}

fn agree(paths: &[&str], old: &Value, new: &Value) -> bool {
    paths.iter().all(|path| {
        let (old, new) = (values_at(old, path), values_at(new, path));
        old == new || old.iter().any(|value| new.contains(value))
    })
}

fn values_at<'a>(root: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split_terminator('/').fold(vec![root], |values, segment| match segment {
        "*" => values.into_iter().filter_map(Value::as_array).flatten().collect(),
        key => values.into_iter().filter_map(|value| value.get(key)).collect(),
    })
}
