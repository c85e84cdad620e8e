//! How a change of `version` is made, and which versions to keep away from.

use serde::{Deserialize, Serialize};

use super::archive::check_pin;
use super::error::child_path;
use super::{ArchiveSource, Pins, Result, SpecError, Version, VersionReq, is_default};
use crate::problem::Problem;

/// etcd's bugs that lose or corrupt data, each with the first patch that is free of it.
/// The worst of a minor version comes first.
const FAULTS: [(Version, &str); 9] = [
    (Version::new(3, 2, 29), "defragmentation can corrupt the database"),
    (Version::new(3, 3, 21), "a crash can leave its log and its snapshot at odds"),
    (Version::new(3, 4, 8), "a crash can leave its log and its snapshot at odds"),
    (Version::new(3, 4, 21), "a cluster of one can lose an acknowledged write"),
    (Version::new(3, 4, 38), DEFRAG_WHILE_CATCHING_UP),
    (Version::new(3, 5, 3), "members can silently diverge after a kill under load"),
    (Version::new(3, 5, 5), "a cluster of one can lose an acknowledged write"),
    (Version::new(3, 5, 23), DEFRAG_WHILE_CATCHING_UP),
    (Version::new(3, 6, 5), DEFRAG_WHILE_CATCHING_UP),
];
const DEFRAG_WHILE_CATCHING_UP: &str = "defragmenting a member that is catching up can corrupt it";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Upgrade {
    /// The exact versions to use for the minor versions on the way.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub through: Vec<VersionReq>,
    /// Leave a minor version from a lower patch than etcd's makers ask for.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_patch_floors: bool,
    /// Where nodes fetch etcd from: a URL or a folder with its release archives. It counts only for the
    /// archives that a node's `--etcd-sha256sums` pins.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The SHA-256 of each release archive, by its file name. It counts only on a node whose `--etcd-source`
    /// is an https URL or a folder.
    #[serde(skip_serializing_if = "is_default")]
    pub sha256: Pins,
    /// A field that takes format 2 and has no effect, with which tests bring that format into use.
    #[cfg(feature = "test-support")]
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(skip))]
    pub later_field: bool,
}

impl Upgrade {
    pub(super) fn check(&self) -> Result<()> {
        self.source.as_deref().map(ArchiveSource::parse).transpose().map_err(|e| e.at("upgrade.source"))?;
        for (name, sha256) in &self.sha256 {
            check_pin(name, sha256).map_err(|error| error.at(child_path("upgrade.sha256", name)))?;
        }
        for (i, version) in self.through.iter().enumerate() {
            let at = |error: SpecError| error.at(format!("upgrade.through[{i}]"));
            version.supported().map_err(at)?;
            if version.exact().is_none() {
                let fix = format!("write one such as {version}.16");
                return Err(at(SpecError::new(format!("{version} names no patch"), fix)));
            }
            if self.through[..i].iter().any(|earlier| earlier.minor() == version.minor()) {
                let cause = format!("is the second version of 3.{}", version.minor());
                return Err(at(SpecError::new(cause, "keep one")));
            }
        }
        Ok(())
    }
}

impl Version {
    /// A warning that names this version's worst data-loss bug, and the first patch with none.
    pub fn known_fault(self) -> Option<Problem> {
        let mut faults = FAULTS.iter().filter(|(fixed, _)| fixed.minor == self.minor && self < *fixed);
        let (worst, last) = (faults.clone().next()?, faults.next_back()?);
        let message = format!("etcd {self} has a known data-loss bug: {}", worst.1);
        Some(Problem::new(message, format!("use {} or later", last.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_names_the_worst_bug_and_the_first_patch_with_none() {
        let warning = Version::new(3, 5, 2).known_fault().unwrap().one_line();
        assert!(warning.contains("silently diverge"), "{warning}");
        assert!(warning.ends_with("use 3.5.23 or later"), "{warning}");
        assert_eq!(Version::new(3, 5, 23).known_fault(), None);
    }

    #[test]
    fn the_way_names_one_exact_version_of_a_minor() {
        let check = |versions: &[&str]| {
            let through = versions.iter().map(|it| it.parse().unwrap()).collect();
            Upgrade { through, ..Upgrade::default() }.check()
        };
        assert_eq!(check(&["3.4.16", "3.5.37"]), Ok(()));
        assert!(check(&["3.4"]).is_err() && check(&["3.4.16", "3.4.17"]).is_err());
    }
}
