//! Why etcd exited, from the end of its log.

const LONGEST: usize = 300;

/// Only what proves that the files are at fault. Anything else may be the host's doing, and costs no data.
const DAMAGE: [&str; 14] = [
    "snapshot file doesn't exist",
    "failed to recover v3 backend from snapshot",
    "does not match with snapshot index",
    "database file (",
    "crc mismatch",
    "wal: file not found",
    "wal: snapshot not found",
    "wal: max entry size limit exceeded",
    "wal: slice bounds out of range",
    "proto: illegal",
    "was the raft log corrupted",
    "invalid database",
    "checksum error",
    "freepages: failed to get all reachable pages",
];
const HOST_FAULTS: [&str; 4] =
    ["no space left", "file too large", "permission denied", "read-only file system"];

/// The last fatal line, without the time stamp that would make each repeat look like news.
pub fn last_words(log: &str) -> Option<String> {
    let fatal = log.lines().rev().find_map(fatal_message);
    let message =
        fatal.or_else(|| log.lines().find(|line| line.starts_with("flag provided")).map(String::from));
    let plain = || log.lines().next_back().filter(|line| !line.starts_with(['{', '2'])).map(String::from);
    Some(message.or_else(plain)?.chars().take(LONGEST).collect())
}

fn fatal_message(line: &str) -> Option<String> {
    if let Ok(entry) = serde_json::from_str::<serde_json::Value>(line) {
        let field = |name| entry.get(name).and_then(|value| value.as_str());
        // A bad setting is logged as a mere warning, and then etcd exits.
        let is_fatal = |message: &&str| {
            matches!(field("level"), Some("fatal" | "panic")) || *message == "failed to verify flags"
        };
        let message = field("msg").filter(is_fatal)?;
        return Some(field("error").map_or_else(|| message.into(), |error| format!("{message}: {error}")));
    }
    // Go repeats a logged panic without its cause, so a bare one counts only when it is bolt's or raft's.
    let bare =
        line.strip_prefix("panic: ").filter(|panic| is_damage(panic) && !panic.contains("from snapshot"));
    let after = |level| line.split_once(level).map(|(_, message)| message);
    let bad_setting = after(" E | ").filter(|message| message.contains("error verifying flags"));
    bare.or(after(" C | ")).or(bad_setting).map(String::from)
}

pub fn is_damage(last_words: &str) -> bool {
    let says = |signs: &[&str]| signs.iter().any(|sign| last_words.to_lowercase().contains(sign));
    says(&DAMAGE) && !says(&HOST_FAULTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_found_in_both_log_formats() {
        let zap = r#"{"level":"panic","ts":"1","msg":"failed to recover v3 backend from snapshot","error":"no space left on device"}
panic: failed to recover v3 backend from snapshot

goroutine 1 [running]:"#;
        let words = last_words(zap).unwrap();
        assert_eq!(words, "failed to recover v3 backend from snapshot: no space left on device");
        assert!(!is_damage(&words));

        let capnslog = "2018-01-01 00:00:00.000000 C | etcdserver: read wal error (walpb: crc mismatch) and cannot be repaired";
        assert!(is_damage(&last_words(capnslog).unwrap()));
    }

    #[test]
    fn a_bad_setting_is_fatal_at_any_level() {
        for line in [
            r#"{"level":"warn","msg":"failed to verify flags","error":"invalid value for ETCD_SNAPSHOT_COUNT"}"#,
            "2018-01-01 00:00:00.000000 E | etcdmain: error verifying flags, invalid value for ETCD_SNAPSHOT_COUNT",
        ] {
            assert!(last_words(line).unwrap().ends_with("invalid value for ETCD_SNAPSHOT_COUNT"));
        }
    }

    #[test]
    fn a_killed_member_has_no_last_words() {
        assert_eq!(last_words(r#"{"level":"info","msg":"ready to serve client requests"}"#), None);
        assert_eq!(last_words(""), None);
    }
}
