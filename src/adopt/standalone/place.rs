//! Parking a standalone manifest or unit where it cannot start, and starting it. Each is safe to repeat.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::placeholder;
use crate::adopt::paths::write_file;
use crate::etcd::{Contents, DataDir};
use crate::fs::remove_durably;
use crate::problem::Problem;
use crate::runtime::static_pod;
use crate::runtime::systemd::{self, Service};

/// The drop-in that keeps a parked unit down. It is not a mask, which an upgrade of Debian's package lifts.
const PARKING: &str = "\
# etcd-warden has taken this etcd over. `etcd-warden release` is the way back.
[Unit]
RefuseManualStart=yes
ConditionPathExists=!/
";

/// Where a standalone etcd is defined.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Pod {
        manifest: PathBuf,
        #[serde(default)]
        name: Option<String>,
    },
    Unit {
        name: String,
        /// The unit's text, if `release` is to write it.
        text: Option<String>,
    },
}

/// An etcd that no warden runs, with what it takes to stop and to start it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standalone {
    pub place: Place,
    /// Where a manifest is kept while it is out of the kubelet's directory.
    pub parked: PathBuf,
    pub data_dir: PathBuf,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wal_dir: Option<PathBuf>,
    /// The user and the group that it needs its data to belong to.
    pub owner: (u32, u32),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pod { manifest, .. } => manifest.display().fmt(f),
            Self::Unit { name, .. } => name.fmt(f),
        }
    }
}

impl Standalone {
    pub fn is_running(&self) -> Result<bool> {
        static_pod::is_locked(&self.data_dir)
            .with_context(|| format!("cannot look into {}", self.data_dir.display()))
    }

    /// The file that parking writes: the manifest's copy, or the drop-in that keeps the unit down.
    pub fn parking_place(&self) -> Result<PathBuf> {
        Ok(match &self.place {
            Place::Pod { .. } => self.parked.clone(),
            Place::Unit { name, .. } => systemd::unit_dir()?.join(format!("{name}.d/zz-parked.conf")),
        })
    }

    pub fn has_name_of(&self, other: &static_pod::Manifest) -> bool {
        let theirs = other.launch().ok().flatten().map(|launch| launch.pod_name);
        matches!(&self.place, Place::Pod { name, .. } if *name == theirs)
    }

    pub fn keep_manifest(&self, bytes: &[u8]) -> Result<()> {
        write_file(&self.parked, bytes, 0o600)
    }

    /// Takes its manifest out of the kubelet's directory, if it has one there, and waits for nothing.
    pub fn withdraw_manifest(&self) -> Result<()> {
        let Place::Pod { manifest, .. } = &self.place else { return Ok(()) };
        if !self.is_parked()? {
            self.keep_manifest(&fs::read(manifest).with_context(|| format!("cannot read {}", self.place))?)?;
            remove_durably(manifest)?;
        }
        Ok(())
    }

    /// Stops it, and keeps it from starting again.
    pub async fn park(&self) -> Result<()> {
        match &self.place {
            Place::Pod { .. } => {
                self.withdraw_manifest()?;
                static_pod::wait_for_exit(|| Ok(!self.is_running()?)).await
            }
            Place::Unit { name, .. } => {
                write_file(&self.parking_place()?, PARKING.as_bytes(), 0o644)?;
                let mut service = Service::named(name)?;
                service.reload().await?;
                service.stop().await?;
                ensure!(!self.is_running()?, "{name} has stopped, but some process still has its data open");
                Ok(())
            }
        }
    }

    pub fn is_parked(&self) -> Result<bool> {
        Ok(match &self.place {
            Place::Pod { manifest, .. } => !manifest.try_exists()? || placeholder::is_at(manifest),
            Place::Unit { .. } => self.parking_place()?.try_exists()?,
        })
    }

    pub async fn start(&self) -> Result<()> {
        // Its own configuration may say `new`, and would found an empty cluster where the API server dials.
        if !matches!(DataDir(self.data_dir.clone()).contents()?, Contents::Member { .. }) {
            let (dir, place) = (self.data_dir.display(), &self.place);
            let message = format!("{dir} holds no member's data any more, so {place} stays parked");
            bail!(Problem::new(message, "mount its disk again"));
        }
        self.wal_dir.iter().chain([&self.data_dir]).try_for_each(|dir| systemd::give(dir, self.owner))?;
        match &self.place {
            Place::Pod { .. } if !self.is_parked()? => Ok(()),
            Place::Pod { manifest, .. } => {
                let bytes = fs::read(&self.parked)
                    .with_context(|| format!("cannot read {}", self.parked.display()))?;
                write_file(manifest, &bytes, 0o600)
            }
            Place::Unit { name, text } => {
                let mut service = Service::named(name)?;
                if let Some(text) = text {
                    write_file(&systemd::unit_dir()?.join(name), text.as_bytes(), 0o644)?;
                    service.enable().await?;
                }
                remove_durably(&self.parking_place()?)?;
                service.reload().await?;
                // etcd tells systemd that it is ready only once it has quorum.
                service.start().await
            }
        }
    }

    /// A message if its unit keeps exiting. Always `None` for a pod, since the kubelet does not tell.
    pub async fn failing(&self) -> Option<String> {
        let Place::Unit { name, .. } = &self.place else { return None };
        let restarts = Service::named(name).ok()?.restarts().await.ok()?;
        (restarts >= 2).then(|| format!("it keeps exiting; see `journalctl -u {name}`"))
    }
}
