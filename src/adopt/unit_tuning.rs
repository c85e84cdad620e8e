//! A unit's priorities and limits, which belong to its host and so are in no spec. A drop-in keeps them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::paths::write_file;
use crate::fs::{if_present, remove_durably};
use crate::runtime::systemd;

pub const DROP_IN: &str = "adopted-tuning.conf";
/// The settings that are carried over. A later line replaces an earlier one for each of them.
pub const SETTINGS: &str =
    "Nice IOSchedulingClass IOSchedulingPriority IOWeight LimitNOFILE LimitNPROC LimitMEMLOCK";

#[derive(Clone, Debug, Default)]
pub struct UnitTuning(pub BTreeMap<String, String>);

impl UnitTuning {
    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// Saves it in a drop-in of the member's unit, since the warden overwrites the unit itself.
    pub fn keep(&self, state_dir: &Path) -> Result<()> {
        if self.0.is_empty() {
            return remove_durably(&drop_in(state_dir)?).map(drop);
        }
        let header = "# These were set in the unit that `etcd-warden adopt` took over.";
        let text = format!("{header}\n\n[Service]\n{}\n", self.lines().join("\n"));
        write_file(&drop_in(state_dir)?, text.as_bytes(), 0o644)
    }

    /// What that drop-in says now, to append to a unit.
    pub fn kept_section(state_dir: &Path) -> Result<String> {
        let path = drop_in(state_dir)?;
        let text = if_present(std::fs::read_to_string(&path));
        let text = text.with_context(|| format!("cannot read {}", path.display()))?.unwrap_or_default();
        Ok(text.lines().filter(|line| !line.starts_with('#')).flat_map(|line| [line, "\n"]).collect())
    }
}

fn drop_in(state_dir: &Path) -> Result<PathBuf> {
    Ok(systemd::unit_dir()?.join(format!("{}.d", systemd::member_unit_name(state_dir))).join(DROP_IN))
}
