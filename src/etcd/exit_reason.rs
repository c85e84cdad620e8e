//! Why etcd exited, from the end of its log.

const LONGEST: usize = 300;

const IN_BOLT: &str = "a crash in its database";

/// The messages that prove the files are at fault, which saves the wait for `replaceAfter`.
/// A member that keeps exiting with another message, or with none, is replaced after that wait.
const DAMAGE: [&str; 15] = [
    IN_BOLT,
    "snapshot file doesn't exist",
    "failed to recover v3 backend from snapshot",
    "does not match with snapshot index",
    "database file (",
    "crc mismatch",
    "wal: file not found",
    "wal: snapshot not found",
    "wal: max entry size limit exceeded",
    "wal: slice bounds out of range",
    "proto: ",
    "was the raft log corrupted",
    "invalid database",
    "checksum error",
    "freepages: failed to get all reachable pages",
];
/// The messages of faults that a new member on the same node would meet too.
const HOST_FAULTS: [&str; 12] = [
    "no space left",
    "file too large",
    "permission denied",
    "read-only file system",
    "out of memory",
    "cannot allocate memory",
    "too many open files",
    "address already in use",
    "cannot assign requested address",
    "failed to verify flags",
    "error verifying flags",
    "flag provided",
];

/// The last fatal line, without the time stamp that would make each repeat look like news.
pub fn exit_reason(log: &str) -> Option<String> {
    let fatal = log.lines().rev().find_map(fatal_message).or_else(|| crash(log));
    let message =
        fatal.or_else(|| log.lines().find(|line| line.starts_with("flag provided")).map(String::from));
    let plain =
        || log.lines().next_back().filter(|line| !line.starts_with(['{', '2', '\t'])).map(String::from);
    Some(message.or_else(plain)?.chars().take(LONGEST).collect())
}

/// The last panic or fault that Go itself reports. bolt trusts the pages that it maps, so a bad one crashes
/// it with ever new messages, and only the stack shows that it was bolt.
fn crash(log: &str) -> Option<String> {
    let start = ["panic: ", "fatal error: "].into_iter().flat_map(|head| log.match_indices(head));
    let start = start.map(|(at, _)| at).filter(|at| *at == 0 || log[..*at].ends_with('\n')).max()?;
    let mut lines = log[start..].lines();
    let message = lines.next()?;
    let mut frames = lines.skip_while(|line| !line.starts_with("goroutine ")).skip(1);
    let culprit = frames.find(|line| !["\t", "runtime.", "panic("].iter().any(|own| line.starts_with(own)));
    let is_bolt = culprit.is_some_and(|frame| frame.contains("/bbolt") || frame.contains("/boltdb/"));
    Some(if is_bolt { format!("{IN_BOLT}: {message}") } else { message.into() })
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

fn says(exit_reason: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| exit_reason.to_lowercase().contains(sign))
}

pub fn is_damage(exit_reason: &str) -> bool {
    says(exit_reason, &DAMAGE) && !is_host_fault(exit_reason)
}

pub fn is_host_fault(exit_reason: &str) -> bool {
    says(exit_reason, &HOST_FAULTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_found_in_both_log_formats() {
        let zap = r#"{"level":"panic","ts":"1","msg":"failed to recover v3 backend from snapshot","error":"no space left on device"}
panic: failed to recover v3 backend from snapshot

goroutine 1 [running]:"#;
        let reason = exit_reason(zap).unwrap();
        assert_eq!(reason, "failed to recover v3 backend from snapshot: no space left on device");
        assert!(!is_damage(&reason));

        let capnslog = "2018-01-01 00:00:00.000000 C | etcdserver: read wal error (walpb: crc mismatch) and cannot be repaired";
        assert!(is_damage(&exit_reason(capnslog).unwrap()));
    }

    #[test]
    fn a_bad_setting_is_fatal_at_any_level() {
        for line in [
            r#"{"level":"warn","msg":"failed to verify flags","error":"invalid value for ETCD_SNAPSHOT_COUNT"}"#,
            "2018-01-01 00:00:00.000000 E | etcdmain: error verifying flags, invalid value for ETCD_SNAPSHOT_COUNT",
        ] {
            assert!(exit_reason(line).unwrap().ends_with("invalid value for ETCD_SNAPSHOT_COUNT"));
        }
    }

    #[test]
    fn a_crash_is_damage_by_where_it_happened_and_is_never_told_by_a_stack_frame() {
        let ending = |message: &str, function: &str| {
            let frames =
                format!("runtime.sigpanic()\n\t/go/signal.go:9\n{function}(0x7f)\n\t/go/page.go:83 +0x2a");
            exit_reason(&format!("{{}}\n{message}\n\ngoroutine 112 [running]:\n{frames}\n")).unwrap()
        };
        let bolt = "go.etcd.io/bbolt/internal/common.(*Page).FastCheck";
        assert_eq!(ending("fatal error: fault", bolt), "a crash in its database: fatal error: fault");
        assert!(is_damage(&ending("panic: in words of a later release", bolt)));
        assert!(!is_damage(&ending("fatal error: runtime: out of memory", bolt)));
        let elsewhere =
            ending("panic: index out of range", "go.etcd.io/etcd/server/v3/lease.(*lessor).Grant");
        assert_eq!((&*elsewhere, is_damage(&elsewhere)), ("panic: index out of range", false));
        assert_eq!(exit_reason("main.main()\n\t/go/main.go:31 +0x2a"), None);
    }

    #[test]
    fn a_killed_member_has_no_exit_reason() {
        assert_eq!(exit_reason(r#"{"level":"info","msg":"ready to serve client requests"}"#), None);
        assert_eq!(exit_reason(""), None);
    }
}
