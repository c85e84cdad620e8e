//! Which etcd a node fetches, from where, and against which SHA-256.
//!
//! A warden runs what it fetches, as root. So the source or the pin must come from the node's own flags, and an
//! editor of the spec can only choose among archives that the node's root has vouched for.

use std::collections::BTreeSet;

use super::route;
use crate::model::{
    AvailableVersions, FetchOrder, FetchReport, Fetching, LocalStep, Origin, RecoveryPhase, Settings, World,
};
use crate::plan::version_to_join;
use crate::spec::{self, Spec, Version, VersionReq};

/// The versions that a node could fetch under `spec`.
pub fn fetchable(node: &FetchReport, spec: &Spec) -> BTreeSet<Version> {
    let has_source = node.has_source || spec.upgrade.source.is_some();
    let own = node.pinned.iter().copied().filter(|_| has_source);
    let in_spec = spec::pinned(&spec.upgrade.sha256, &node.architecture).filter(|_| node.takes_spec_pins);
    own.chain(in_spec.map(|(version, _)| version)).collect()
}

/// The order for a version that is [`fetchable`]. What the node's flags say comes before the spec.
fn order(node: &Fetching, spec: &Spec, version: Version) -> Option<FetchOrder> {
    let in_spec = || {
        let mut pins = spec::pinned(&spec.upgrade.sha256, spec::this_architecture());
        pins.find(|(pinned, _)| *pinned == version && node.takes_spec_pins()).map(|(_, sha256)| sha256)
    };
    let sha256 = node.pins.as_ref().ok()?.get(&version).map(String::as_str).or_else(in_spec)?;
    let source = node.source.clone().or_else(|| spec.upgrade.source.as_ref()?.parse().ok())?;
    Some(FetchOrder { version, source, sha256: sha256.to_ascii_lowercase() })
}

/// A member's stops, and the first version that its node must fetch for them. If what is installed will do,
/// nothing is fetched.
pub fn stops(
    running: Version,
    settings: &Settings,
    spec: &Spec,
    available: &AvailableVersions,
    node: Option<&FetchReport>,
) -> Result<(Vec<Version>, Option<Version>), Vec<String>> {
    match (route::stops(running, settings, spec, available), available, node) {
        (Err(_), AvailableVersions::Programs(installed), Some(node)) => {
            let fetchable = fetchable(node, spec);
            let all = AvailableVersions::Programs(installed | &fetchable);
            let stops = route::stops(running, settings, spec, &all)
                .map_err(|lacks| lacks.into_iter().chain(node.trouble.clone()).collect::<Vec<_>>())?;
            let fall_back = || lacking(Some(VersionReq::any_patch_of(running)), installed, &fetchable);
            let first = stops.iter().copied().find(|stop| !installed.contains(stop)).or_else(fall_back);
            Ok((stops, first))
        }
        (stops, ..) => Ok((stops?, None)),
    }
}

/// The newest version to fetch that fits `wanted`, if none that is installed does.
fn lacking(
    wanted: Option<VersionReq>,
    installed: &BTreeSet<Version>,
    fetchable: &BTreeSet<Version>,
) -> Option<Version> {
    let fits = |version: &&Version| wanted.is_none_or(|wanted| wanted.accepts(**version));
    fetchable.iter().rfind(fits).copied().filter(|_| !installed.iter().any(|it| fits(&it)))
}

/// Begins, repeats or ends a download, so that this node has the etcd that it needs next.
pub fn fetch_etcd(world: &World) -> Option<LocalStep> {
    let node = world.local.rollout.fetching.as_deref()?;
    let wanted = world.spec().and_then(|spec| order(node, spec, needed(world, spec, &node.report())?));
    let is_in_hand = match &node.last {
        Some(last) => Some(&last.order) == wanted.as_ref() && !last.may_retry,
        None => wanted.is_none(),
    };
    (!is_in_hand).then_some(LocalStep::FetchEtcd(wanted))
}

/// Whether such a version is on its way, and no attempt at it has failed.
pub fn is_fetching(world: &World, wanted: Option<VersionReq>) -> bool {
    let last = world.local.rollout.fetching.as_ref().and_then(|node| node.last.as_ref());
    last.is_some_and(|it| {
        it.failure.is_none() && wanted.is_none_or(|wanted| wanted.accepts(it.order.version))
    })
}

/// What a `restore` runs comes first, then what starts the member, and then what a rollout leads to.
/// A spare gets the last two as well.
fn needed(world: &World, spec: &Spec, node: &FetchReport) -> Option<Version> {
    let available = world.local.rollout.available_versions.as_deref()?;
    let AvailableVersions::Programs(installed) = available else { return None };
    let fetchable = fetchable(node, spec);
    let lacking = |wanted| lacking(wanted, installed, &fetchable);
    if let Some(RecoveryPhase::Leading { order, .. }) = &world.node_state.recovery.part
        && let Origin::Snapshot { version, .. } = order.origin
    {
        return lacking(version);
    }
    let Some(own) = &world.node_state.member else {
        if spec::misfit(&spec.pod, &world.node.name, &world.node.labels, &world.node.taints).is_some() {
            return None;
        }
        return lacking(version_to_join(world)).or_else(|| lacking(Some(spec.version?)));
    };
    let ran = own.settings.version;
    let to_start = lacking(Some(VersionReq::any_patch_of(ran)));
    let to_start = to_start.map(|newest| if fetchable.contains(&ran) { ran } else { newest });
    let probe = world.listed(own.id).and_then(|member| member.probe.as_ref().ok());
    let running = probe.map_or(ran, |probe| probe.version);
    to_start.or_else(|| stops(running, &own.settings, spec, available, Some(node)).ok()?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION: Version = Version::new(3, 7, 4);

    /// The source and the pin's first digit that a node goes by, when the spec gives both.
    fn chosen(source: Option<&str>, pins: Result<Option<&str>, String>) -> Option<String> {
        let mut spec = Spec::of_size(1);
        spec.upgrade.source = Some("https://spec.example/".into());
        spec.upgrade.sha256.insert(spec::archive_name(VERSION, spec::this_architecture()), "5".repeat(64));
        let pins = pins.map(|pin| pin.map(|digit| (VERSION, digit.repeat(64))).into_iter().collect());
        let node = Fetching { source: source.map(|it| it.parse().unwrap()), pins, last: None };
        let order = order(&node, &spec, VERSION);
        assert_eq!(order.is_some(), fetchable(&node.report(), &spec).contains(&VERSION));
        order.map(|order| format!("{} {}", order.source, &order.sha256[..1]))
    }

    #[test]
    fn the_spec_never_gives_both_the_source_and_the_pin() {
        assert_eq!(chosen(None, Ok(None)), None);
        assert_eq!(chosen(None, Ok(Some("a"))).unwrap(), "https://spec.example/ a");
        assert_eq!(chosen(Some("/srv"), Ok(None)).unwrap(), "/srv 5");
        assert_eq!(chosen(Some("https://node.example/"), Ok(None)).unwrap(), "https://node.example/ 5");
        assert_eq!(chosen(Some("/srv"), Ok(Some("a"))).unwrap(), "/srv a");
    }

    #[test]
    fn a_pin_in_the_spec_counts_neither_over_plain_http_nor_beside_unreadable_pins() {
        assert_eq!(chosen(Some("http://node.example/"), Ok(None)), None);
        assert_eq!(chosen(Some("http://node.example/"), Ok(Some("a"))).unwrap(), "http://node.example/ a");
        assert_eq!(chosen(Some("/srv"), Err("unreadable".into())), None);
    }
}
