//! The spec's `resources` as settings of a unit, and back.

use std::collections::BTreeMap;

use crate::spec::{Resources, quantity};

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

/// A unit's limits and weights as resources. `property` gives each that is set, in bytes or microseconds.
pub fn resources(mut property: impl FnMut(&str) -> Option<u64>) -> Resources {
    let bytes = |it: u64| if it.is_multiple_of(1 << 20) { format!("{}Mi", it >> 20) } else { it.to_string() };
    let Resources { mut requests, mut limits } = Resources::default();
    limits.extend(property("MemoryMax").or(property("MemoryLimit")).map(|it| ("memory".into(), bytes(it))));
    limits.extend(property("CPUQuotaPerSecUSec").map(|it| ("cpu".into(), format!("{}m", it / 1000))));
    requests.extend(property("MemoryLow").map(|it| ("memory".into(), bytes(it))));
    requests.extend(property("CPUWeight").map(|it| ("cpu".into(), format!("{it}0m"))));
    Resources { requests, limits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_and_limits_become_settings_within_what_systemd_takes() {
        let of = |yaml| settings(&serde_saphyr::from_str(yaml).unwrap()).join(" ");
        assert_eq!(
            of("{requests: {cpu: 250m, memory: '129e6'}, limits: {cpu: '1.5', memory: 1.5Gi}}"),
            "MemoryMax=1610612736 MemoryLow=129000000 CPUQuota=150.0% CPUWeight=25 Slice=-.slice"
        );
        assert_eq!(of("limits: {memory: 1.1G}"), "MemoryMax=1100000000 MemoryLow=1100000000 Slice=-.slice");
        assert_eq!(of("limits: {cpu: '0', memory: '0', ephemeral-storage: 1Gi}"), "");
        assert_eq!(of("limits: {cpu: 1n}"), "CPUQuota=1.0% CPUWeight=1 Slice=-.slice");
        assert_eq!(of("limits: {cpu: '1E'}"), "CPUQuota=10000000.0% CPUWeight=10000 Slice=-.slice");
    }

    #[test]
    fn a_units_limits_and_weights_become_the_pods_resources() {
        let unit = [
            ("MemoryMax", 1 << 30),
            ("MemoryLow", 1000),
            ("CPUQuotaPerSecUSec", 1_500_000),
            ("CPUWeight", 50),
        ];
        let expected = "{limits: {cpu: 1500m, memory: 1024Mi}, requests: {cpu: 500m, memory: '1000'}}";
        let found = resources(|name| BTreeMap::from(unit).get(name).copied());
        assert_eq!(found, serde_saphyr::from_str::<Resources>(expected).unwrap());
    }
}
