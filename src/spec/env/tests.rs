//! Tests of the rules for `pod.etcdEnv`, and of the table against real etcd binaries.

use std::path::PathBuf;
use std::process::Command;

use super::*;
use crate::spec::Version;

fn vars(env: &str) -> Vec<EnvVar> {
    let pairs = env.split_whitespace().map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| EnvVar { name: name.into(), value: value.into() }).collect()
}

#[track_caller]
fn refused(minor: impl Into<Option<u32>>, env: &str, words: &str) {
    let error = check(&vars(env), minor.into()).expect_err(env).to_string();
    assert!(error.contains(words), "{env}: {error}");
}

#[test]
fn what_the_warden_owns_is_refused_in_any_spelling() {
    let names = "NAME WAL_DIR LISTEN_METRICS_URLS INITIAL_CLUSTER_STATE CERT_FILE INITIAL_ADVERTISE_PEER_URLS
        PEER_TRUSTED_CA_FILE PEER_CLIENT_CERT_AUTH PROXY PEER_AUTO_TLS FORCE_NEW_CLUSTER DISCOVERY_SRV
        MAX_LEARNERS UNSAFE_NO_FSYNC LOG_OUTPUTS ENABLE_LOG_ROTATION";
    for name in names.split_whitespace() {
        for prefix in ["ETCD_", "ETCD_EXPERIMENTAL_", "ETCD_EXPERIMENTAL_ETCD_EXPERIMENTAL_"] {
            refused(None, &format!("{prefix}{name}"), "may not be set");
        }
    }
}

#[test]
fn only_known_variables_may_be_set() {
    for name in ["LD_PRELOAD", "GCONV_PATH", "PATH", "BASH_ENV", "HTTPS_PROXY", "NOTIFY_SOCKET"] {
        refused(None, name, "is not etcd's");
    }
    refused(None, "ETCD_SNAPSHOT_CONT=1", "did you mean ETCD_SNAPSHOT_COUNT?");
    for name in ["", "1A", "A=B", "--debug", "A B"] {
        assert!(matches!(kind_of(name, 6), Err(Fault::Name(_))), "{name}");
    }
}

#[test]
fn tuning_is_allowed() {
    let env = "ETCD_SNAPSHOT_COUNT=5000 ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true GOMAXPROCS=2 GOMEMLIMIT=2GiB
        ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=1.5h30m ETCD_QUOTA_BACKEND_BYTES=-1 ETCD_HEARTBEAT_INTERVAL=200
        ETCD_AUTO_COMPACTION_RETENTION=5m ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 ETCD_CORS=";
    for minor in [None, Some(3), Some(5), Some(7)] {
        assert_eq!(check(&vars(env), minor), Ok(()), "{minor:?}");
    }
}

#[test]
fn a_value_that_etcd_would_exit_on_is_refused_and_not_repeated() {
    let each = "ETCD_QUOTA_BACKEND_BYTES=8G ETCD_QUOTA_BACKEND_BYTES=4096 ETCD_SNAPSHOT_COUNT=1e4 GOMEMLIMIT=3G
        ETCD_ENABLE_PPROF=yes ETCD_CORRUPT_CHECK_TIME=3600 ETCD_CORRUPT_CHECK_TIME=7d ETCD_MAX_REQUEST_BYTES=4096
        ETCD_CIPHER_SUITES=ECDHE-RSA-AES128-GCM-SHA256 ETCD_FEATURE_GATES=Faster=true ETCD_TLS_MIN_VERSION=tls13";
    for var in vars(each) {
        let error = check(std::slice::from_ref(&var), None).unwrap_err().to_string();
        assert!(error.contains(&format!("not a value for {}", var.name)), "{error}");
        assert!(!error.contains(&var.value), "{error}");
    }
}

#[test]
fn settings_that_cannot_go_together_are_refused() {
    let suite = "ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
    refused(None, &format!("{suite} ETCD_TLS_MIN_VERSION=TLS1.3"), "whose suites are fixed");
    refused(None, "ETCD_TLS_MIN_VERSION=TLS1.3 ETCD_TLS_MAX_VERSION=TLS1.2", "is below");
    refused(None, "ETCD_HEARTBEAT_INTERVAL=500", "five times");
    refused(None, "ETCD_PEER_CERT_ALLOWED_CN=a ETCD_PEER_CERT_ALLOWED_HOSTNAME=b", "cannot go with");
    refused(6, "ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", "HTTP/2");
}

#[test]
fn each_version_is_judged_by_its_own_settings() {
    assert_eq!(check(&vars("ETCD_LOGGER=capnslog ETCD_ENABLE_V2=true"), Some(4)), Ok(()));
    refused(5, "ETCD_LOGGER=capnslog", "not a value for ETCD_LOGGER on etcd 3.5");
    refused(6, "ETCD_ENABLE_V2=true", "removed after etcd 3.5");
    refused(5, "ETCD_FEATURE_GATES=LeaseCheckpoint=true", "came with etcd 3.6");
    refused(6, "ETCD_FEATURE_GATES=PriorityRequest=true", "not a value");
}

#[test]
fn what_is_left_of_refused_settings_does_no_harm() {
    let mut left = vars(
        "LD_PRELOAD=x GOGC=50 ETCD_LOGGER=capnslog ETCD_DEBUG=true ETCD_HEARTBEAT_INTERVAL=500 ETCD_ELECTION_TIMEOUT=600",
    );
    drop_harmful(&mut left, 5);
    assert_eq!(left, vars("GOGC=50 ETCD_DEBUG=true"));
}

/// The etcd binaries that `scripts/setup` has installed. CI has one of each minor version.
fn programs() -> Vec<(Version, PathBuf)> {
    let in_home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from);
    let tools = std::env::var_os("ETCD_WARDEN_TOOLS").map_or(cache.join("etcd-warden"), PathBuf::from);
    let folders = tools.join("etcd").read_dir().into_iter().flatten().flatten();
    let found: Vec<(Version, _)> = folders
        .filter_map(|folder| Some((folder.file_name().to_str()?.parse().ok()?, folder.path().join("etcd"))))
        .collect();
    for minor in SUPPORTED_MINORS.filter(|minor| found.iter().all(|(version, _)| version.minor != *minor)) {
        assert!(std::env::var_os("CI").is_none(), "this needs etcd 3.{minor}; scripts/setup installs it");
        eprintln!("SKIPPED for etcd 3.{minor}; scripts/setup installs it");
    }
    found
}

/// Runs a program. Returns whether it succeeded, and all that it printed.
fn run(program: &PathBuf, args: &[String]) -> (bool, String) {
    let output = Command::new(program).env_clear().args(args).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[test]
fn the_table_has_each_setting_that_the_real_programs_list() {
    for (version, program) in programs() {
        let (_, help) = run(&program, &["--help".into()]);
        let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split([' ', ')']).next());
        let names: Vec<_> = flags.map(variable_of).collect();
        assert!(names.len() > 40, "{help}");
        for name in names {
            let is_owned =
                || OWNED.iter().flat_map(|(_, it)| *it).any(|it| fits(it, spelling::renamed(&name[5..])));
            assert!(kind_of(&name, version.minor).is_ok() || is_owned(), "{name} of {version}");
        }
        for gate in help.lines().filter_map(|line| Some(line.trim().split_once("=true|false")?.0)) {
            let gate = vars(&format!("ETCD_FEATURE_GATES={gate}=true"));
            assert_eq!(check(&gate, Some(version.minor)), Ok(()), "{gate:?} of {version}");
        }
    }
}

fn examples(kind: &Kind) -> Vec<String> {
    match kind {
        Kind::Text | Kind::GoMemory | Kind::Origins => vec!["http://example.com:80".into()],
        Kind::Boolean => vec!["True".into(), "0".into()],
        Kind::Number(range) => vec![range.start().to_string(), range.end().to_string()],
        Kind::Duration | Kind::Retention => vec!["1.5h30m".into(), "0".into()],
        Kind::OneOf(words) => words.iter().map(ToString::to_string).collect(),
        Kind::Quota => vec!["-1".into(), "0x200000000".into()],
        Kind::CipherSuites => vec!["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256".into()],
        Kind::Gates(gates) => gates.concat().iter().map(|gate| format!("{gate}=true")).collect(),
    }
}

#[test]
fn the_real_programs_take_each_setting_of_the_table() {
    // These came with later patches than the ones that are installed.
    let backported = [
        (2, "CIPHER_SUITES"),
        (3, "EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION"),
        (4, "EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT_PERSIST"),
        (4, "MAX_CONCURRENT_STREAMS"),
        (4, "TLS_MAX_VERSION"),
        (4, "TLS_MIN_VERSION"),
    ];
    // The table has what the newest patch takes.
    for (version, program) in programs().into_iter().filter(|(it, _)| *it != Version::new(3, 4, 13)) {
        let mut args = vec![];
        for (name, _, kind) in SETTINGS.iter().filter(|(_, minors, _)| minors.contains(&version.minor)) {
            if *name == "UNSUPPORTED_ARCH" || backported.contains(&(version.minor, name)) {
                continue;
            }
            for value in examples(kind) {
                assert!(kind.takes(&value), "{name}={value}");
                let passed = spelt_for(version, [(format!("ETCD_{name}"), value)].into());
                args.extend(passed.iter().map(|(name, value)| format!("--{}={value}", flag_of(name))));
            }
        }
        args.push("--version".into());
        let (has_succeeded, output) = run(&program, &args);
        assert!(has_succeeded, "{version}: {output}");
    }
}
