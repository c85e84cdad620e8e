//! Carries an edit of a spec file over to the live spec without undoing anyone else's change.

use serde_json::{Map, Value};

use super::diff::{entry, keys_of, may_hold_secrets, show, to_json};
use super::error::child_path;
use super::{Backup, Result, Spec, SpecError};

/// The live spec with an edit applied, and the parts of the edit that could not be.
#[derive(Debug, PartialEq)]
pub struct Merged {
    pub spec: Spec,
    /// A sentence for each edited field that keeps its live value, beginning with the field's path.
    pub conflicts: Vec<String>,
}

/// Applies to `live` each field that the edit changed and whose live value is still the old file's.
pub fn merge(old_file: &Spec, new_file: &Spec, live: &Spec) -> Result<Merged> {
    let specs = [old_file, new_file, live].map(to_json);
    let mut conflicts = Vec::new();
    let merged = merge_field("", specs.each_ref().map(Some), &mut conflicts);
    let spec: Spec = serde_json::from_value(merged.unwrap_or_default()).map_err(|cause| {
        let cause = format!("the edit does not combine with the live spec: {cause}");
        SpecError::new(cause, "apply the whole file")
    })?;
    let spec = Spec { backup: spec.backup.map(Backup::normalized), ..spec };
    spec.check_form()?;
    Ok(Merged { spec, conflicts })
}

fn merge_field(path: &str, values: [Option<&Value>; 3], conflicts: &mut Vec<String>) -> Option<Value> {
    let [old, new, live] = values;
    if new == old || new == live {
        return live.cloned();
    }
    if live == old {
        return new.cloned();
    }
    // The TLS secrets go together or not at all.
    let divisible = path != "TLS" || new.is_some();
    let Some(keys) = keys_of(&values).filter(|_| divisible) else {
        let [old, new, kept] = values.map(show);
        conflicts.push(if may_hold_secrets(path) {
            format!("{path}: the file changed, but so has the live value, which stays")
        } else {
            format!("{path}: the file changed from {old} to {new}, but the live value is {kept} and stays")
        });
        return live.cloned();
    };
    let merge_entry = |key: &String| {
        let value = merge_field(&child_path(path, key), values.map(|map| entry(map, key)), conflicts)?;
        Some((key.clone(), value))
    };
    let map: Map<String, Value> = keys.into_iter().filter_map(merge_entry).collect();
    (!map.is_empty()).then_some(Value::Object(map))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::read_bytes;

    fn spec(fields: &str) -> Spec {
        read_bytes(format!("{{{fields}}}").as_bytes(), "test").unwrap().cluster.spec
    }

    fn with_tls(peer: &str) -> Spec {
        let member = format!("member: {{peerSecret: {peer}, serverSecret: s}}");
        spec(&format!("size: 1, TLS: {{static: {{{member}, operatorSecret: o}}}}"))
    }

    #[test]
    fn an_unrelated_edit_does_not_undo_a_scale() {
        let merged = merge(&spec("size: 1"), &spec("size: 1, version: 3.6"), &spec("size: 5")).unwrap();
        assert_eq!(merged, Merged { spec: spec("size: 5, version: 3.6"), conflicts: vec![] });
    }

    #[test]
    fn a_conflict_keeps_the_live_value_and_lets_the_rest_through() {
        let merged = merge(&spec("size: 1"), &spec("size: 3, paused: true"), &spec("size: 5")).unwrap();
        assert_eq!(merged.spec, spec("size: 5, paused: true"));
        let conflict = "size: the file changed from 1 to 3, but the live value is 5 and stays";
        assert_eq!(merged.conflicts, [conflict]);
    }

    #[test]
    fn a_conflict_shows_no_variables_value() {
        let with =
            |value| spec(&format!("size: 1, pod: {{etcdEnv: [{{name: ETCD_AUTH_TOKEN, value: {value}}}]}}"));
        let conflicts = merge(&with("hunter1"), &with("hunter2"), &with("hunter3")).unwrap().conflicts;
        assert!(conflicts.len() == 1 && !conflicts[0].contains("hunter"), "{conflicts:?}");
    }

    #[test]
    fn maps_merge_key_by_key() {
        let labelled = |labels| spec(&format!("size: 1, pod: {{labels: {{{labels}}}}}"));
        let merged = merge(&labelled("a.b: 1"), &labelled(""), &labelled("a.b: 1, c: 2")).unwrap();
        assert_eq!(merged, Merged { spec: labelled("c: 2"), conflicts: vec![] });
    }

    #[test]
    fn tls_is_never_half_removed() {
        let merged = merge(&with_tls("old"), &spec("size: 1"), &with_tls("rotated")).unwrap();
        assert_eq!((merged.spec, merged.conflicts.len()), (with_tls("rotated"), 1));
    }

    #[test]
    fn two_valid_changes_may_not_make_an_invalid_spec() {
        let mut live = with_tls("p");
        live.self_hosted =
            serde_json::from_str(r#"{"bootMemberClientEndpoint": "https://boot:2379"}"#).unwrap();
        assert!(merge(&with_tls("p"), &spec("size: 1"), &live).is_err());
    }
}
