//! The spec's `resources` as settings of a unit.

use std::collections::BTreeMap;

use crate::spec::Resources;

/// The smallest `CPUQuota`, in percent. The kernel enforces nothing finer than a hundredth of a CPU.
const MIN_QUOTA: f64 = 1.0;
/// The largest `CPUQuota`, in percent. systemd takes a quota in hundredths of a percent, in 31 bits.
const MAX_QUOTA: f64 = 1e7;
const MAX_BYTES: f64 = (1_u64 << 62) as f64;
/// The setting that puts a member with requests in the root slice. A weight counts only among a slice's own
/// units, and memory is protected only as far as each slice above is. A template's slice and `system.slice`
/// request nothing, so the member goes beside them.
pub const ROOT_SLICE: &str = "Slice=-.slice";

pub fn settings(Resources { requests, limits }: &Resources) -> Vec<String> {
    // As in Kubernetes, zero is no limit, and a request defaults to the limit.
    let amount =
        |map: &BTreeMap<String, String>, name| quantity(map.get(name)?).filter(|amount| *amount > 0.0);
    let request = |name| amount(if requests.contains_key(name) { requests } else { limits }, name);
    let bytes = |amount: f64| amount.ceil().min(MAX_BYTES);
    let settings = [
        amount(limits, "memory").map(|amount| format!("MemoryMax={}", bytes(amount))),
        request("memory").map(|amount| format!("MemoryLow={}", bytes(amount))),
        amount(limits, "cpu")
            .map(|cpus| format!("CPUQuota={:.1}%", (cpus * 100.0).clamp(MIN_QUOTA, MAX_QUOTA))),
        // One CPU weighs as much as a unit that asks for nothing.
        request("cpu").map(|cpus| format!("CPUWeight={:.0}", (cpus * 100.0).clamp(1.0, 10_000.0))),
        request("memory").or(request("cpu")).map(|_| ROOT_SLICE.into()),
    ];
    settings.into_iter().flatten().collect()
}

/// Parses a Kubernetes quantity, such as `250m` or `1.5Gi`.
fn quantity(text: &str) -> Option<f64> {
    const DECIMAL: [(&str, i32); 9] =
        [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
    const BINARY: [(&str, i32); 6] = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];
    let decimal = |(suffix, power)| format!("{}e{power}", text.strip_suffix(suffix)?).parse().ok();
    let binary = |(suffix, power)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * 2_f64.powi(power));
    text.parse().ok().or(DECIMAL.into_iter().find_map(decimal)).or(BINARY.into_iter().find_map(binary))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(json: &str) -> String {
        settings(&serde_json::from_str(json).unwrap()).join(" ")
    }

    #[test]
    fn requests_and_limits_become_settings() {
        assert_eq!(
            of(
                r#"{"requests": {"cpu": "250m", "memory": "129e6"}, "limits": {"cpu": "1.5", "memory": "1.5Gi"}}"#
            ),
            "MemoryMax=1610612736 MemoryLow=129000000 CPUQuota=150.0% CPUWeight=25 Slice=-.slice"
        );
        assert_eq!(
            of(r#"{"limits": {"memory": "1.1G"}}"#),
            "MemoryMax=1100000000 MemoryLow=1100000000 Slice=-.slice"
        );
    }

    #[test]
    fn extremes_stay_within_what_systemd_takes() {
        assert_eq!(of(r#"{"limits": {"cpu": "0", "memory": "0", "ephemeral-storage": "1Gi"}}"#), "");
        assert_eq!(of(r#"{"limits": {"cpu": "1n"}}"#), "CPUQuota=1.0% CPUWeight=1 Slice=-.slice");
        assert_eq!(of(r#"{"limits": {"cpu": "1E"}}"#), "CPUQuota=10000000.0% CPUWeight=10000 Slice=-.slice");
    }
}
