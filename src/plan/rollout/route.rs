//! The versions that one member passes through on its way to the spec's.

use crate::model::{AvailableVersions, Capability, Guard, Settings};
use crate::spec::{Spec, Version, VersionReq};

/// Patch floors: no member may leave a minor version until all have reached this patch of it.
/// Before them, promotions and removals were recorded in ways that the next minor misreads.
const FLOORS: [Version; 2] = [Version::new(3, 5, 32), Version::new(3, 6, 11)];

/// The exact version that an image takes for each minor on the way. `upgrade.through` may name others.
const WAYPOINTS: [Version; 5] = [
    Version::new(3, 2, 32),
    Version::new(3, 3, 27),
    Version::new(3, 4, 45),
    Version::new(3, 5, 33),
    Version::new(3, 6, 14),
];

/// The patch floor that `version` is below, unless the spec ignores the floors.
pub fn unmet_floor(spec: &Spec, version: Version) -> Option<Version> {
    let applies = !spec.upgrade.ignore_patch_floors && Guard::PatchFloors.is_on();
    FLOORS.into_iter().find(|floor| applies && floor.minor == version.minor && version < *floor)
}

/// The version of each restart that the member still needs, or everything that its node lacks for them.
pub fn stops(
    running: Version,
    settings: &Settings,
    spec: &Spec,
    available: &AvailableVersions,
) -> Result<Vec<Version>, Vec<String>> {
    let target = spec.version.unwrap_or(VersionReq::any_patch_of(running));
    if target.accepts(running) && settings.has_configuration_of(spec) {
        return Ok(vec![]);
    }
    let first = running.minor + u32::from(unmet_floor(spec, running).is_none());
    let last = match pick(available, VersionReq::exactly(running)) {
        Ok(unchanged) if target.accepts(running) => Ok(unchanged),
        _ => pick(available, target),
    };
    let is_downgrade = target.minor() < running.minor && running.has(Capability::Downgrade);
    // A downgrade arrives on the floor, or else it could not be taken back half-way.
    let is_below_floor = last.as_ref().is_ok_and(|last| unmet_floor(spec, *last).is_some());
    let on_the_way: Vec<_> = match is_downgrade {
        _ if !Guard::OneMinorAtATime.is_on() => vec![],
        true => (target.minor() + u32::from(!is_below_floor)..running.minor).rev().collect(),
        false => (first..target.minor()).collect(),
    };

    let waypoints = on_the_way.into_iter().map(|minor| waypoint(spec, available, minor));
    let stops: Vec<_> = waypoints.chain([last]).collect();
    let is_leaving = (target.minor() > running.minor || is_downgrade)
        && matches!(available, AvailableVersions::Programs(_));
    let mut lacks = vec![];
    if is_leaving && let Err(lack) = pick(available, VersionReq::any_patch_of(running)) {
        lacks.push(format!("{lack} (to fall back on)"));
    }
    lacks.extend(stops.iter().filter_map(|stop| stop.clone().err()));
    if lacks.is_empty() { Ok(stops.into_iter().flatten().collect()) } else { Err(lacks) }
}

/// The version in which a member passes through `minor`, or what its node lacks for that.
fn waypoint(spec: &Spec, available: &AvailableVersions, minor: u32) -> Result<Version, String> {
    let named = spec.upgrade.through.iter().copied().find(|version| version.minor() == minor);
    let for_images = WAYPOINTS.into_iter().find(|version| version.minor == minor);
    let wanted = match (named.filter(|named| named.exact().is_some()), for_images, available) {
        (Some(exact), ..) => exact,
        (None, Some(version), AvailableVersions::Images(_)) => VersionReq::exactly(version),
        (None, ..) => VersionReq::any_patch_of(Version::new(3, minor, 0)),
    };
    let found = pick(available, wanted);
    match unmet_floor(spec, found.clone().unwrap_or(wanted.exact().unwrap_or(Version::new(3, minor, 0)))) {
        Some(floor) => Err(format!("etcd {floor} or a later 3.{minor} (the floor for 3.{})", minor + 1)),
        None => found,
    }
}

fn pick(available: &AvailableVersions, wanted: VersionReq) -> Result<Version, String> {
    match available {
        AvailableVersions::Programs(installed) => {
            let newest = installed.iter().copied().rfind(|version| wanted.accepts(*version));
            newest.ok_or_else(|| format!("etcd {wanted}"))
        }
        AvailableVersions::Images(_) => {
            wanted.exact().ok_or_else(|| format!("an exact version for its image, not {wanted}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::case::site;

    fn route(running: &str, wanted: &str, available: &AvailableVersions, edit: fn(&mut Spec)) -> String {
        let (running, mut spec) = (running.parse().unwrap(), Spec::of_size(3));
        let settings = Settings::new(&site(1), running, &spec);
        spec.version = wanted.parse().ok();
        edit(&mut spec);
        match stops(running, &settings, &spec, available) {
            Ok(stops) => stops.iter().map(Version::to_string).collect::<Vec<_>>().join(" "),
            Err(lacks) => format!("lacks {}", lacks.join(", ")),
        }
    }

    fn programs(versions: &str) -> AvailableVersions {
        AvailableVersions::Programs(versions.split(' ').map(|version| version.parse().unwrap()).collect())
    }

    #[test]
    fn a_jump_passes_through_the_newest_patch_of_each_minor() {
        let available = programs("3.3.15 3.4.1 3.4.16 3.5.37 3.6.17");
        assert_eq!(route("3.3.8", "3.6", &available, |_| {}), "3.4.16 3.5.37 3.6.17");
        assert_eq!(route("3.2.21", "3.3", &available, |_| {}), "lacks etcd 3.2 (to fall back on)");
    }

    #[test]
    fn a_floor_adds_a_patch_step_or_is_named_as_lacking() {
        assert_eq!(route("3.5.16", "3.6", &programs("3.5.32 3.6.5"), |_| {}), "3.5.32 3.6.5");
        assert_eq!(
            route("3.5.16", "3.7", &programs("3.5.31 3.6.10"), |_| {}),
            "lacks etcd 3.5.32 or a later 3.5 (the floor for 3.6), etcd 3.6.11 or a later 3.6 (the floor for 3.7), etcd 3.7"
        );
        let ignored = |spec: &mut Spec| spec.upgrade.ignore_patch_floors = true;
        assert_eq!(route("3.5.16", "3.7", &programs("3.5.16 3.6.10 3.7.1"), ignored), "3.6.10 3.7.1");
    }

    #[test]
    fn a_downgrade_passes_through_each_minor_and_arrives_on_the_floor() {
        let available = programs("3.5.16 3.5.37 3.6.17 3.7.4");
        assert_eq!(route("3.7.4", "3.5", &available, |_| {}), "3.6.17 3.5.37");
        assert_eq!(route("3.6.17", "3.5.16", &available, |_| {}), "3.5.37 3.5.16");
        assert_eq!(route("3.7.4", "3.5.37", &AvailableVersions::Images(None), |_| {}), "3.6.14 3.5.37");
        assert_eq!(route("3.6.17", "3.5", &programs("3.5.37"), |_| {}), "lacks etcd 3.6 (to fall back on)");
    }

    #[test]
    fn images_have_default_waypoints_which_the_spec_may_replace() {
        let images = AvailableVersions::Images(None);
        assert_eq!(route("3.3.8", "3.6.17", &images, |_| {}), "3.4.45 3.5.33 3.6.17");
        let through = |spec: &mut Spec| spec.upgrade.through = vec!["3.4.16".parse().unwrap()];
        assert_eq!(route("3.3.8", "3.5.37", &images, through), "3.4.16 3.5.37");
        assert!(route("3.4.16", "3.5", &images, |_| {}).contains("an exact version"));
    }

    #[test]
    fn a_newer_patch_on_the_disk_restarts_nothing_and_rides_on_no_other_change() {
        let available = programs("3.5.16 3.5.37");
        let tuned = |spec: &mut Spec| spec.image_tag = Some("other".into());
        assert_eq!(route("3.5.16", "3.5", &available, |_| {}), "");
        assert_eq!(route("3.5.16", "3.5", &available, tuned), "3.5.16");
        assert_eq!(route("3.5.10", "3.5", &available, tuned), "3.5.37");
        assert_eq!(route("3.5.37", "3.5.16", &available, |_| {}), "3.5.16");
    }
}
