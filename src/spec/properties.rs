//! Property tests of reading, comparing and merging specs.

use std::time::Duration;

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;
use strum::VariantNames;

use super::affinity::Operator;
use super::merge::Merged;
use super::taint::TolerationOperator;
use super::*;

const EVERY_FIELD: &str =
    include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/specs/ok/every-field.yaml"));

/// Sample words: few enough that specs often agree, and each easy for YAML to take for something else.
const WORD: &str = "a|b|null|true|no|1\\.10|010|1e3";

prop_compose! {
    fn any_toleration()(key in WORD, value in option::of(WORD), effect in option::of(select(TaintEffect::VARIANTS))) -> Toleration {
        let operator = if value.is_some() { TolerationOperator::Equal } else { TolerationOperator::Exists };
        Toleration { key, operator, value: value.unwrap_or_default(), effect: effect.map(|it| it.parse().unwrap()) }
    }
}

prop_compose! {
    fn any_affinity()(key in WORD, values in vec(WORD, 1..3)) -> Affinity {
        let match_expressions = vec![Requirement { key, operator: Operator::In, values }];
        let terms = vec![Term { match_expressions, ..Term::default() }];
        Affinity { node_affinity: NodeAffinity { required: Some(NodeSelector { terms }) } }
    }
}

prop_compose! {
    fn any_pod()(
        node_selector in btree_map(WORD, WORD, 0..3),
        tolerations in vec(any_toleration(), 0..2),
        affinity in option::of(any_affinity()),
        limits in btree_map("cpu|memory", "1|0\\.50|1e3|64Mi", 0..2),
        env in btree_map("TZ|GODEBUG", "[^\\x00]{0,8}", 0..2),
        annotations in btree_map(WORD, "(?s).{0,8}", 0..2),
        user in option::of(0..3),
    ) -> Pod {
        Pod {
            labels: node_selector.clone(),
            node_selector,
            tolerations,
            affinity,
            resources: Resources { limits, ..Resources::default() },
            etcd_env: env.into_iter().map(|(name, value)| EnvVar { name, value }).collect(),
            annotations,
            security_context: user.and_then(|user| json!({"runAsUser": user}).as_object().cloned()),
        }
    }
}

prop_compose! {
    fn any_spec()(
        size in 1..=9usize,
        version in option::of("3\\.[1-7](\\.10)?"),
        image_tag in option::of("v\\{version\\}|1\\.10"),
        paused: bool,
        boot in option::of(("http://(boot|\\[::1\\]):2379", any::<bool>())),
        secrets in option::of(["a|b", "a|b", "a|b"]),
        pod in any_pod(),
        millis in option::of(1_000..10_000_000u64),
    ) -> Spec {
        Spec {
            version: version.map(|text| text.parse().unwrap()),
            image_tag,
            paused,
            self_hosted: boot.map(|(url, skip)| SelfHosted {
                boot_member_client_endpoint: Some(url),
                skip_boot_member_removal: skip,
            }),
            tls: secrets.map(|[peer, server, operator]| SecretNames { peer, server, operator }.into()),
            pod,
            healing: Healing { replace_after: millis.map(Duration::from_millis) },
            ..Spec::of_size(size)
        }
    }
}

fn encodings(text: &str) -> [Vec<u8>; 5] {
    let marked = format!("\u{FEFF}{text}");
    [
        text.into(),
        text.replace('\n', "\r\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ]
}

proptest! {
    #[test]
    fn no_bytes_cause_a_panic(bytes: Vec<u8>, yaml in "[-a:&*<!|>?#,'\"\\[\\]{} \t\n]{0,40}") {
        let _ = read_bytes(&bytes, "test");
        let _ = read_bytes(yaml.as_bytes(), "test");
    }

    #[test]
    fn a_damaged_file_is_refused_or_read_as_a_valid_spec(edits in vec((any::<Index>(), 9..127u8), 1..4)) {
        let mut bytes = EVERY_FIELD.as_bytes().to_vec();
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(reading) = read_bytes(&bytes, "test") {
            prop_assert!(reading.cluster.spec.check().is_ok());
        }
    }

    #[test]
    fn a_spec_reads_back_the_same_in_every_notation(spec in any_spec()) {
        let json = serde_json::to_string_pretty(&spec).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Spec>(&json).unwrap(), &spec);
        for text in [json, serde_json::to_string(&spec).unwrap(), serde_saphyr::to_string(&spec).unwrap()] {
            for bytes in encodings(&text) {
                prop_assert_eq!(&read_bytes(&bytes, &text)?.cluster.spec, &spec);
            }
        }
    }

    #[test]
    fn a_diff_is_empty_only_between_equals(a in any_spec(), b in any_spec()) {
        prop_assert!(diff(&a, &a).is_empty());
        prop_assert_eq!(diff(&a, &b).is_empty(), a == b);
    }

    #[test]
    fn a_change_on_one_side_or_the_same_on_both_never_conflicts(a in any_spec(), b in any_spec()) {
        for (new, live) in [(&a, &b), (&b, &a), (&b, &b)] {
            prop_assert_eq!(merge(&a, new, live)?, Merged { spec: b.clone(), conflicts: vec![] });
        }
    }

    #[test]
    fn a_merge_makes_only_the_edits_changes_and_only_once(old in any_spec(), new in any_spec(), live in any_spec()) {
        let merged = merge(&old, &new, &live)?.spec;
        let edit = diff(&old, &new);
        prop_assert!(diff(&live, &merged).iter().all(|change| edit.contains(change)));
        prop_assert_eq!(merge(&old, &new, &merged)?.spec, merged);
    }
}
