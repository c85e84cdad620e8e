//! The variables that a member may be given, and what each minor version of etcd takes for them.

use std::ops::RangeInclusive;

use super::value::Kind::{
    self, Boolean, CipherSuites, Duration, Gates, GoMemory, Number, OneOf, Origins, Quota, Retention, Text,
};

/// The settings that the warden owns, without their `ETCD_`, by what they control. See [`fits`] for `*`.
pub const OWNED: &[(&str, &[&str])] = &[
    ("the member's name", &["NAME"]),
    ("the data directory", &["DATA_DIR", "WAL_DIR"]),
    ("the member's addresses", &["LISTEN_*", "ADVERTISE_*", "INITIAL_ADVERTISE_*"]),
    ("the TLS settings", &["*CERT_FILE", "*KEY_FILE", "*CA_FILE", "*CLIENT_CERT_AUTH", "*AUTO_TLS"]),
    ("the membership", &["INITIAL_CLUSTER*", "FORCE_NEW_CLUSTER*", "DISCOVERY*", "PROXY*"]),
    ("the guards on membership changes", &["STRICT_RECONFIG_CHECK", "*MAX_LEARNERS"]),
    ("the guards against needless elections", &["PRE_VOTE", "INITIAL_ELECTION_TICK_ADVANCE"]),
    ("the guards against losing acknowledged writes", &["UNSAFE_*"]),
    ("the log, in which it reads why a member exited", &["LOG_OUTPUT*", "*LOG_ROTATION*"]),
    ("the flags, all of which a configuration file would replace", &["CONFIG_FILE"]),
];

/// The only variables that may be set besides etcd's own.
/// No list of the harmful ones could be complete: the loader, libc, a shell and Go's libraries each read
/// variables that load code, or send traffic and keys elsewhere.
pub const NON_ETCD: &[(&str, Kind)] = &[
    ("GOGC", Text),
    ("GOMAXPROCS", Text),
    ("GOMEMLIMIT", GoMemory),
    ("GODEBUG", Text),
    ("GOTRACEBACK", Text),
    ("GRPC_GO_LOG_*", Text),
    ("ETCDCTL_*", Text),
    ("TZ", Text),
];

const COUNT: Kind = Number(0..=i64::MAX);
const POSITIVE: Kind = Number(1..=i64::MAX);
const LEVELS: &[&str] = &["debug", "info", "warn", "error", "panic", "fatal"];
const TLS_VERSIONS: Kind = OneOf(&["TLS1.2", "TLS1.3"]);
const FREELISTS: Kind = OneOf(&["array", "map"]);

/// etcd's own settings, without their `ETCD_`, each with the minor versions whose newest patch has it.
/// A setting whose values differ by version has a row for each.
pub const SETTINGS: &[(&str, RangeInclusive<u32>, Kind)] = &[
    ("AUTH_TOKEN", 2..=7, Text),
    ("AUTH_TOKEN_TTL", 4..=7, COUNT),
    ("AUTO_COMPACTION_MODE", 3..=7, OneOf(&["periodic", "revision"])),
    ("AUTO_COMPACTION_RETENTION", 1..=2, COUNT),
    ("AUTO_COMPACTION_RETENTION", 3..=7, Retention),
    ("BACKEND_BATCH_INTERVAL", 4..=7, Duration),
    ("BACKEND_BATCH_LIMIT", 4..=7, COUNT),
    ("BACKEND_BBOLT_FREELIST_TYPE", 5..=7, FREELISTS),
    ("BCRYPT_COST", 4..=7, Number(4..=31)),
    ("BOOTSTRAP_DEFRAG_THRESHOLD_MEGABYTES", 6..=7, COUNT),
    ("CIPHER_SUITES", 2..=7, CipherSuites),
    ("CLIENT_CERT_ALLOWED_HOSTNAME", 4..=7, Text),
    ("CLIENT_CRL_FILE", 3..=7, Text),
    ("COMPACT_HASH_CHECK_TIME", 6..=7, Duration),
    ("COMPACTION_BATCH_LIMIT", 6..=7, COUNT),
    ("COMPACTION_SLEEP_INTERVAL", 6..=7, Duration),
    ("CORRUPT_CHECK_TIME", 6..=7, Duration),
    ("CORS", 1..=7, Origins),
    ("DEBUG", 1..=4, Boolean),
    ("DISTRIBUTED_TRACING_ADDRESS", 6..=7, Text),
    ("DISTRIBUTED_TRACING_INSTANCE_ID", 6..=7, Text),
    ("DISTRIBUTED_TRACING_SAMPLING_RATE", 6..=7, Number(0..=1_000_000)),
    ("DISTRIBUTED_TRACING_SERVICE_NAME", 6..=7, Text),
    ("DOWNGRADE_CHECK_TIME", 6..=7, Duration),
    ("ELECTION_TIMEOUT", 1..=7, Number(5..=50_000)),
    ("ENABLE_DISTRIBUTED_TRACING", 6..=7, Boolean),
    ("ENABLE_GRPC_GATEWAY", 4..=7, Boolean),
    ("ENABLE_PPROF", 1..=7, Boolean),
    ("ENABLE_V2", 2..=5, Boolean),
    ("EXPERIMENTAL_BACKEND_BBOLT_FREELIST_TYPE", 4..=4, FREELISTS),
    ("EXPERIMENTAL_BOOTSTRAP_DEFRAG_THRESHOLD_MEGABYTES", 5..=5, COUNT),
    ("EXPERIMENTAL_COMPACT_HASH_CHECK_ENABLED", 5..=7, Boolean),
    ("EXPERIMENTAL_COMPACT_HASH_CHECK_TIME", 5..=5, Duration),
    ("EXPERIMENTAL_COMPACTION_BATCH_LIMIT", 4..=5, COUNT),
    ("EXPERIMENTAL_COMPACTION_SLEEP_INTERVAL", 5..=5, Duration),
    ("EXPERIMENTAL_CORRUPT_CHECK_TIME", 3..=5, Duration),
    ("EXPERIMENTAL_DISTRIBUTED_TRACING_ADDRESS", 5..=5, Text),
    ("EXPERIMENTAL_DISTRIBUTED_TRACING_INSTANCE_ID", 5..=5, Text),
    ("EXPERIMENTAL_DISTRIBUTED_TRACING_SAMPLING_RATE", 5..=5, Number(0..=1_000_000)),
    ("EXPERIMENTAL_DISTRIBUTED_TRACING_SERVICE_NAME", 5..=5, Text),
    ("EXPERIMENTAL_DOWNGRADE_CHECK_TIME", 5..=5, Duration),
    ("EXPERIMENTAL_ENABLE_DISTRIBUTED_TRACING", 5..=5, Boolean),
    ("EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT", 4..=7, Boolean),
    ("EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT_PERSIST", 4..=7, Boolean),
    ("EXPERIMENTAL_ENABLE_V2V3", 3..=5, Text),
    ("EXPERIMENTAL_INITIAL_CORRUPT_CHECK", 3..=7, Boolean),
    ("EXPERIMENTAL_MEMORY_MLOCK", 5..=5, Boolean),
    ("EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION", 3..=5, Boolean),
    ("EXPERIMENTAL_SNAPSHOT_CATCHUP_ENTRIES", 5..=5, COUNT),
    ("EXPERIMENTAL_STOP_GRPC_SERVICE_ON_DEFRAG", 5..=7, Boolean),
    ("EXPERIMENTAL_TXN_MODE_WRITE_WITH_SHARED_BUFFER", 5..=7, Boolean),
    ("EXPERIMENTAL_WARNING_APPLY_DURATION", 4..=5, Duration),
    ("EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", 4..=5, Duration),
    ("FEATURE_GATES", 6..=6, Gates(&[GATES_OF_3_6])),
    ("FEATURE_GATES", 7..=7, Gates(&[GATES_OF_3_6, &["FastLeaseKeepAlive", "PriorityRequest"]])),
    ("GRPC_KEEPALIVE_INTERVAL", 2..=7, Duration),
    ("GRPC_KEEPALIVE_MIN_TIME", 2..=7, Duration),
    ("GRPC_KEEPALIVE_TIMEOUT", 2..=7, Duration),
    ("HEARTBEAT_INTERVAL", 1..=7, Number(1..=10_000)),
    ("HOST_WHITELIST", 4..=7, Text),
    ("LOG_FORMAT", 6..=7, OneOf(&["json", "console"])),
    ("LOG_LEVEL", 4..=7, OneOf(LEVELS)),
    ("LOG_PACKAGE_LEVELS", 1..=4, Text),
    ("LOGGER", 4..=4, OneOf(&["zap", "capnslog"])),
    ("LOGGER", 5..=7, OneOf(&["zap"])),
    // etcd accepts lower values for these three, but wardens could then never write the spec that undoes it.
    ("MAX_CONCURRENT_STREAMS", 4..=7, Number(16..=u32::MAX as i64)),
    ("MAX_REQUEST_BYTES", 2..=7, Number(512 << 10..=i64::MAX)),
    ("MAX_TXN_OPS", 3..=7, Number(16..=i64::MAX)),
    ("MAX_SNAPSHOTS", 1..=7, COUNT),
    ("MAX_WALS", 1..=7, COUNT),
    ("MEMORY_MLOCK", 6..=7, Boolean),
    ("METRICS", 1..=7, OneOf(&["basic", "extensive"])),
    ("PEER_CERT_ALLOWED_CN", 3..=7, Text),
    ("PEER_CERT_ALLOWED_HOSTNAME", 4..=7, Text),
    ("PEER_CRL_FILE", 3..=7, Text),
    ("PEER_SKIP_CLIENT_SAN_VERIFICATION", 6..=7, Boolean),
    ("QUOTA_BACKEND_BYTES", 1..=7, Quota),
    ("RAFT_READ_TIMEOUT", 5..=7, Duration),
    ("RAFT_WRITE_TIMEOUT", 5..=7, Duration),
    ("SELF_SIGNED_CERT_VALIDITY", 5..=7, POSITIVE),
    ("SNAPSHOT_CATCHUP_ENTRIES", 6..=7, COUNT),
    ("SNAPSHOT_COUNT", 1..=7, COUNT),
    ("SOCKET_REUSE_ADDRESS", 5..=7, Boolean),
    ("SOCKET_REUSE_PORT", 5..=7, Boolean),
    ("TLS_MAX_VERSION", 4..=7, TLS_VERSIONS),
    ("TLS_MIN_VERSION", 4..=7, TLS_VERSIONS),
    // No flag has this name, and etcd reads it all the same.
    ("UNSUPPORTED_ARCH", 1..=7, Text),
    // The later phases delete what was written through the v2 API.
    ("V2_DEPRECATION", 5..=5, OneOf(&["not-yet", "write-only", "write-only-skip-check"])),
    ("V2_DEPRECATION", 6..=7, OneOf(&["write-only", "write-only-skip-check"])),
    ("WARNING_APPLY_DURATION", 6..=7, Duration),
    ("WARNING_UNARY_REQUEST_DURATION", 6..=7, Duration),
    ("WATCH_PROGRESS_NOTIFY_INTERVAL", 6..=7, Duration),
];

const GATES_OF_3_6: &[&str] = &[
    "AllAlpha",
    "AllBeta",
    "CompactHashCheck",
    "InitialCorruptCheck",
    "LeaseCheckpoint",
    "LeaseCheckpointPersist",
    "SetMemberLocalAddr",
    "StopGRPCServiceOnDefrag",
    "TxnModeWriteWithSharedBuffer",
];

/// Whether `name` matches `pattern`, which may begin or end with a `*`.
pub fn fits(pattern: &str, name: &str) -> bool {
    match pattern.strip_prefix('*').map(|rest| (rest, rest.strip_suffix('*'))) {
        Some((_, Some(middle))) => name.contains(middle),
        Some((end, None)) => name.ends_with(end),
        None => pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start)),
    }
}
