//! The differences between two specs, field by field.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::{child_path, excerpt};
use super::{Spec, is_default};

/// One field that differs between two specs. A list counts as one field.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    /// A dotted path.
    pub field: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub old: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub new: Option<Value>,
}

pub fn diff(old: &Spec, new: &Spec) -> Vec<Change> {
    changes("", Some(&to_json(old)), Some(&to_json(new)))
}

fn changes(path: &str, old: Option<&Value>, new: Option<&Value>) -> Vec<Change> {
    if old == new {
        return Vec::new();
    }
    let Some(keys) = keys_of(&[old, new]) else {
        return vec![Change { field: path.to_owned(), old: old.cloned(), new: new.cloned() }];
    };
    let below = |key: &String| changes(&child_path(path, key), entry(old, key), entry(new, key));
    keys.into_iter().flat_map(below).collect()
}

/// The path of each field, entry or item that `old` has and `new` lacks.
pub fn losses(old: &Spec, new: &Spec) -> Vec<String> {
    // One kind of TLS in place of the other takes nothing away.
    let old = Spec { tls: new.tls.clone().or(old.tls.clone()), ..old.clone() };
    missing("", &to_json(&old), Some(&to_json(new)))
}

fn missing(path: &str, old: &Value, new: Option<&Value>) -> Vec<String> {
    match (old, new) {
        (Value::Object(entries), _) if !entries.is_empty() => entries
            .iter()
            .flat_map(|(key, old)| missing(&child_path(path, key), old, entry(new, key)))
            .collect(),
        (Value::Array(items), Some(Value::Array(now))) => {
            let lost = |(i, item): (usize, &Value)| match name_of(item) {
                Some(name) => match now.iter().find(|other| name_of(other) == Some(name)) {
                    None => vec![child_path(path, name)],
                    kept => missing(&child_path(path, name), item, kept),
                },
                None => missing(&format!("{path}[{i}]"), item, now.get(i)),
            };
            items.iter().enumerate().flat_map(lost).collect()
        }
        (_, None) => vec![path.to_owned()],
        (_, Some(_)) => vec![],
    }
}

fn name_of(item: &Value) -> Option<&str> {
    item.get("name")?.as_str()
}

/// Whether the field's values stay out of the history, the log and the status.
pub(super) fn may_hold_secrets(field: &str) -> bool {
    field == "pod.etcdEnv" || field.starts_with("pod.annotations.")
}

impl Change {
    /// The change as it is displayed, but with no value that may be a secret.
    pub fn redacted(&self) -> String {
        if !may_hold_secrets(&self.field) {
            return self.to_string();
        }
        let [old, new] = [&self.old, &self.new]
            .map(|list| list.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice));
        let differing = old.iter().chain(new).filter(|item| !old.contains(item) || !new.contains(item));
        let names: BTreeSet<_> = differing.filter_map(name_of).map(excerpt).collect();
        format!("{}: changed {}", self.field, Vec::from_iter(names).join(" ")).trim_end().to_owned()
    }
}

/// The spec as JSON. Serialization fails only on a map whose keys are not strings, and a spec has none.
pub(super) fn to_json(spec: &Spec) -> Value {
    serde_json::to_value(spec).unwrap_or_default()
}

/// Every key of the given maps, or `None` if a value is present that is not a map.
pub(super) fn keys_of<'a>(values: &[Option<&'a Value>]) -> Option<BTreeSet<&'a String>> {
    let maps: Vec<_> = values.iter().flatten().map(|value| value.as_object()).collect::<Option<_>>()?;
    Some(maps.into_iter().flat_map(|map| map.keys()).collect())
}

pub(super) fn entry<'a>(map: Option<&'a Value>, key: &str) -> Option<&'a Value> {
    map?.get(key)
}

pub(super) fn show(value: Option<&Value>) -> String {
    match value {
        None => "(unset)".to_owned(),
        Some(Value::String(text)) if !text.is_empty() => text.escape_debug().to_string(),
        Some(other) => other.to_string(),
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} -> {}", self.field, show(self.old.as_ref()), show(self.new.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_changed_leaf_is_one_line() {
        let old = Spec { version: "3.5".parse().ok(), ..Spec::of_size(1) };
        let mut new = Spec::of_size(3);
        new.pod.node_selector.insert("master".into(), String::new());
        let lines: Vec<String> = diff(&old, &new).iter().map(Change::to_string).collect();
        let expected =
            ["pod.nodeSelector.master: (unset) -> \"\"", "size: 1 -> 3", "version: 3.5 -> (unset)"];
        assert_eq!(lines, expected);
    }
}
