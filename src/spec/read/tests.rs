//! Tests of reading spec files, including the fixtures in `tests/fixtures/specs`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::spec::Spec;

fn fixtures(folder: &str) -> Vec<(PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/specs").join(folder);
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// What a fixture's comments expect, after `prefix`.
fn expectations<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| line.strip_prefix(prefix)).collect()
}

fn spec(text: &str) -> Spec {
    read_bytes(text.as_bytes(), "test").unwrap().cluster.spec
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    read_bytes(bytes.as_ref(), "test").unwrap_err().to_string()
}

#[test]
fn each_good_fixture_gives_exactly_the_warnings_that_it_lists() {
    for (path, text) in fixtures("ok") {
        let warnings = read_file(&path).unwrap().warnings;
        let fields: Vec<&str> = warnings.iter().map(|warning| warning.split_once(": ").unwrap().0).collect();
        assert_eq!(fields, expectations(&text, "# warns: "), "{}", path.display());
    }
}

#[test]
fn each_bad_fixture_is_refused_in_the_words_that_it_lists() {
    for (path, text) in fixtures("refused") {
        let message = read_file(&path).unwrap_err().to_string();
        let expected = expectations(&text, "# says: ");
        assert!(message.starts_with(path.to_str().unwrap()), "{message}");
        assert!(!expected.is_empty() && expected.iter().all(|words| message.contains(words)), "{message}");
    }
}

#[test]
fn an_error_gives_file_line_field_cause_and_fix() {
    let said = refusal("size: 3\npod:\n  lables: {}");
    assert_eq!(said, "test, line 3: pod.lables: unknown field\n  fix: did you mean labels?");
}

#[test]
fn a_resources_snippet_in_a_bare_spec_is_told_where_its_fields_go() {
    let said = refusal("size: 3\nspec:\n  backup: {destination: /backups}");
    let start = "test, line 1: size: unknown field at this level\n  fix: move it under spec";
    assert!(said.starts_with(start), "{said}");
}

#[test]
fn the_field_decides_the_type_of_a_scalar() {
    let spec = spec(
        "size: ' 3 '\npaused: 'True'\nversion: 3.5\nrepository: null\nhealing: {replaceAfter: 1.5h}
pod:
  nodeSelector: {master: , rack: 010, ssd: true}
  etcdEnv: [{name: GOGC, value: 1.10}, {name: TZ, value: ' null '}]
  securityContext: {runAsUser: '9000', runAsNonRoot: yes, seLinuxOptions: {level: 1}}",
    );
    assert_eq!((spec.size, spec.paused, spec.replace_after()), (3, true, Duration::from_mins(90)));
    assert_eq!(json!(spec.pod.node_selector), json!({"master": "", "rack": "010", "ssd": "true"}));
    assert_eq!(json!(spec.etcd_env()), json!({"GOGC": "1.10", "TZ": " null "}));
    let context = json!({"runAsUser": 9000, "runAsNonRoot": true, "seLinuxOptions": {"level": "1"}});
    assert_eq!(json!(spec.pod.security_context), context);
}

#[test]
fn empty_values_mean_the_default() {
    let empty =
        "{size: 3, version: '', TLS: {}, selfHosted: {}, pod: {tolerations: ~, affinity: {}}, healing: }";
    assert_eq!(spec(empty), Spec::of_size(3));
}

#[test]
fn older_spellings_and_a_trailing_slash_are_normalised() {
    let spec = spec(
        "size: 1\nbaseImage: example.com/etcd\nselfHosted: {bootMemberClientEndpoint: 'https://[::1]:12379/'}
TLS: {static: {member: {peerSecret: p, clientSecret: s}, operatorSecret: o}}",
    );
    assert_eq!(spec.repository.as_deref(), Some("example.com/etcd"));
    assert_eq!(spec.secrets().unwrap().server, "s");
    assert_eq!(spec.boot_endpoint(), Some("https://[::1]:12379"));
}

#[test]
fn aliases_and_merge_keys_are_followed() {
    let spec = spec("size: 1\npod:\n  nodeSelector: &base {a: x, b: y}\n  labels: {b: z, <<: *base}");
    assert_eq!(json!(spec.pod.labels), json!({"a": "x", "b": "z"}));
}

#[test]
fn json_may_use_tabs_and_surrogate_pairs() {
    let spec = spec("\t{\n\t\"size\":\t3,\n\t\"pod\":{\"annotations\":{\"a\":\"\\ud83d\\ude00\\/\"}}\n}\t\n");
    assert_eq!(spec.pod.annotations["a"], "\u{1F600}/");
}

#[test]
fn runaway_input_is_refused() {
    let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    assert!(refusal(format!("a0: &a0 x\n{}", levels.collect::<String>())).contains("aliases expand"));
    let chain = (1..100).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    assert!(refusal(format!("a0: &a0 x\n{}", chain.collect::<String>())).contains("nested more than"));
    assert!(refusal("&a [*a]").contains("refers to itself"));
    assert!(refusal("- ".repeat(100_000)).contains("nested more than"));
    assert!(refusal("[".repeat(500_000)).contains("line 1"));
    assert!(read_file(Path::new("/dev/zero")).unwrap_err().to_string().contains("larger than 1 MiB"));
}

#[test]
fn what_is_not_a_spec_at_all_is_named() {
    assert!(refusal("# nothing\n---\n").contains("is empty"));
    assert!(refusal("hello").contains("expected a map"));
    assert!(refusal(b"size: 3\n# caf\xe9").contains("line 2: is not valid UTF-8"));
    assert!(refusal(b"s\0i\0z\0e\0").contains("NUL"));
    assert!(read_file(Path::new("/")).unwrap_err().to_string().contains("cannot be read"));
}

#[test]
fn a_syntax_error_names_what_pasting_left_behind() {
    assert!(refusal("```yaml\nsize: 3\n```").contains("line 1 has a Markdown fence"));
    assert!(refusal("// three\n{\n\"size\": 3\n}").contains("line 1 has a // comment"));
    assert!(refusal("size:\u{A0}3\npaused: true").contains("line 1 has a no-break space"));
    assert!(refusal("size: 3\npod:\n\tlabels: {}").contains("line 3 has a tab"));
}
