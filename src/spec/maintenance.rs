//! The spec's `defrag` section, and the quota.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::error::{Result, SpecError};
use super::{EnvVar, Pod, is_default};

/// A member is defragmented when the unused part of its database passes both thresholds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Defrag {
    /// The share of its file that a member must have unused to be defragmented, by default 50.
    #[serde(rename = "thresholdPercent", skip_serializing_if = "is_default")]
    pub threshold_percent: Option<u8>,
    /// The megabytes that a member must have unused to be defragmented, by default 100.
    #[serde(rename = "thresholdMB", skip_serializing_if = "is_default")]
    pub threshold_mb: Option<u32>,
}

/// A size in bytes, displayed in kB, MB or GB.
pub struct Bytes(pub u64);

impl Defrag {
    /// Whether the unused part of a database reaches both thresholds.
    pub fn exceeds_thresholds(&self, size: u64, in_use: u64) -> bool {
        let unused = size.saturating_sub(in_use);
        unused >= u64::from(self.threshold_mb.unwrap_or(100)) * 1_000_000
            && unused >= size / 100 * u64::from(self.threshold_percent.unwrap_or(50))
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |field, fix| Err(SpecError::new("is out of range", fix).at(field));
        match (self.threshold_percent, self.threshold_mb) {
            (Some(0 | 100..), _) => {
                refuse("defrag.thresholdPercent", "choose from 1 to 99; the default is 50")
            }
            (_, Some(0)) => refuse("defrag.thresholdMB", "choose 1 or more; the default is 100"),
            _ => Ok(()),
        }
    }
}

impl Pod {
    /// A copy with the quota set in `etcdEnv`. The inverse of [`super::Spec::quota`].
    pub fn with_quota(&self, bytes: u64) -> Self {
        self.with_variable("ETCD_QUOTA_BACKEND_BYTES", i64::try_from(bytes).unwrap_or(-1))
    }

    pub fn with_variable(&self, name: &str, value: impl ToString) -> Self {
        let (mut pod, new) = (self.clone(), EnvVar { name: name.into(), value: value.to_string() });
        match pod.etcd_env.iter_mut().find(|variable| variable.name == name) {
            Some(variable) => *variable = new,
            None => pod.etcd_env.push(new),
        }
        pod
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            count @ ..1_000_000 => write!(f, "{} kB", count / 1000),
            count @ ..1_000_000_000 => write!(f, "{} MB", count / 1_000_000),
            count => write!(f, "{:.1} GB", count as f64 / 1e9),
        }
    }
}
