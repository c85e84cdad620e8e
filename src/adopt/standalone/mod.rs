//! An etcd that no warden runs: reading how it is set up, and stopping and starting it.

mod derive;
mod manifest;
mod options;
mod place;
pub mod placeholder;
mod secrets;
mod site;
#[cfg(test)]
mod tests;
mod unit;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::derive::Derived;
pub use self::manifest::read as read_manifest;
use self::options::Options;
pub use self::place::{Place, Standalone};
pub use self::secrets::{Secrets, supply_secrets};
pub use self::unit::read as read_unit;
use super::unit_tuning::UnitTuning;
use crate::spec::Spec;

/// A standalone etcd's configuration, as read from its manifest or its unit.
pub struct Found {
    pub place: Place,
    options: Options,
    /// The version, the image and the pod's policy.
    spec: Spec,
    /// The etcd that a unit runs.
    pub program: Option<PathBuf>,
    /// The host path behind each of the container's mount points.
    mounts: BTreeMap<PathBuf, PathBuf>,
    working_dir: PathBuf,
    findings: Findings,
}

/// The settings that the spec does not hold.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The settings that would be lost, by name, with the reason. Each needs the operator's confirmation.
    pub losses: BTreeMap<String, String>,
    /// The settings that the warden has its own values for, or that only counted at the first start.
    pub replaced: Vec<String>,
    /// The settings that only other versions of etcd have, and that so have no effect as it is.
    pub ignored: Vec<String>,
    /// The settings of a unit that a drop-in keeps.
    pub unit_tuning: UnitTuning,
}

impl Findings {
    pub fn lose(&mut self, setting: impl Into<String>, why: impl Into<String>) {
        self.losses.insert(setting.into(), why.into());
    }
}

impl Found {
    /// Translates a path as etcd sees it to the host's.
    fn on_host(&self, path: &str) -> Result<PathBuf> {
        let path = self.working_dir.join(path);
        let mut mounts = self.mounts.iter().rev();
        let found = mounts.find_map(|(inside, host)| Some(host.join(path.strip_prefix(inside).ok()?)));
        let found = found.with_context(|| format!("{} is on no hostPath volume", path.display()))?;
        Ok(found.components().collect())
    }
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|it| it == word)
}
