//! The spec's `backup` and `defrag` sections, and the quota.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::error::{Result, SpecError, malformed};
use super::names::{check_secret_name, is_made_of};
use super::{EnvVar, Pod, is_default};

const YEAR_IN_SECONDS: u64 = 365 * 24 * 3600;

/// Backups on a schedule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Backup {
    /// An absolute path on the coordinator's node, or `s3://BUCKET/PREFIX`. One that ends in `.db` is one file.
    pub destination: String,
    /// The seconds between two backups, by default 3600.
    #[serde(skip_serializing_if = "is_default")]
    pub backup_interval_in_second: Option<u64>,
    /// How many backups are kept, by default 5. With 0 all are kept.
    #[serde(skip_serializing_if = "is_default")]
    pub max_backups: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub s3: S3,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct S3 {
    /// The secret with the credentials. Without one, the warden's `AWS_*` variables.
    #[serde(skip_serializing_if = "is_default")]
    pub aws_secret: Option<String>,
    /// The URL of a server other than Amazon's.
    #[serde(skip_serializing_if = "is_default")]
    pub endpoint: Option<String>,
    /// The bucket's region.
    #[serde(skip_serializing_if = "is_default")]
    pub region: Option<String>,
}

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

/// Where snapshots are, as a person wrote it: a final slash is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Path(String),
    S3 { bucket: String, key: String },
}

/// A size in bytes, displayed in kB, MB or GB.
pub struct Bytes(pub u64);

impl Backup {
    pub fn interval(&self) -> Duration {
        Duration::from_secs(self.backup_interval_in_second.unwrap_or(3600))
    }

    /// The age at which the newest backup is overdue: two intervals, and a margin for a slow backup.
    pub fn overdue_after(&self) -> Duration {
        self.interval().saturating_mul(2).saturating_add(Duration::from_mins(10))
    }

    /// How many backups to keep. `None` keeps them all.
    pub fn kept(&self) -> Option<usize> {
        Some(self.max_backups.unwrap_or(5)).filter(|max| *max > 0)
    }

    /// The destination, with a final slash unless it ends in `.db`.
    /// A folder whose name has a dot must not be taken for one file, which each backup would replace.
    pub fn location(&self) -> Result<Location> {
        let slash = if self.is_one_file() || self.destination.ends_with('/') { "" } else { "/" };
        Location::parse(&self.destination)
            .and_then(|_| Location::parse(&format!("{}{slash}", self.destination)))
    }

    fn is_one_file(&self) -> bool {
        self.destination.ends_with(".db")
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |field, cause: &str, fix| Err(SpecError::new(cause, fix).at(format!("backup.{field}")));
        match self.location().map_err(|error| error.at("backup.destination"))? {
            Location::Path(path) if !path.starts_with('/') => {
                let fix = "write one such as /var/lib/etcd-warden/backups or s3://BUCKET/PREFIX";
                return Err(malformed(&self.destination, "an absolute path", fix).at("backup.destination"));
            }
            Location::Path(_) if self.s3 != S3::default() => {
                let fix = "remove it, or use s3://BUCKET/PREFIX";
                return refuse("s3", "is set, but the destination is a path", fix);
            }
            _ => {}
        }
        if !(1..=YEAR_IN_SECONDS).contains(&self.interval().as_secs()) {
            return refuse("backupIntervalInSecond", "is out of range", "choose from 1 second to a year");
        }
        if self.is_one_file() && self.max_backups.is_some_and(|max| max != 1) {
            return refuse("maxBackups", "cannot be met, since the destination is one file", "name a folder");
        }
        let S3 { aws_secret, endpoint, .. } = &self.s3;
        aws_secret.as_deref().map_or(Ok(()), check_secret_name).map_err(|e| e.at("backup.s3.awsSecret"))?;
        endpoint.as_deref().map(check_s3_endpoint).transpose().map_err(|e| e.at("backup.s3.endpoint"))?;
        Ok(())
    }
}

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

/// Checks the URL of an S3 server, and returns it normalised, as the base for requests.
pub fn check_s3_endpoint(text: &str) -> Result<String> {
    let fix = "write one such as https://s3.example.com:9000";
    match Url::parse(text) {
        Ok(url) if url.password().is_some() || !url.username().is_empty() => {
            Err(SpecError::new("holds credentials", "move them to a secret, or to the AWS_* variables"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none() => {
            Ok(url.as_str().trim_end_matches('/').into())
        }
        _ => Err(malformed(text, "an http or https URL", fix)),
    }
}

impl Location {
    fn parse(text: &str) -> Result<Self> {
        let bad = || malformed(text, "a path or an S3 location", "write a path, or s3://BUCKET/PREFIX");
        match text.split_once("://") {
            _ if text.is_empty() || text.contains(char::is_control) || text.contains("${") => Err(bad()),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let has_bad_segment = key.split_terminator('/').any(|part| matches!(part, "" | "." | ".."));
                let is_bucket =
                    bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) && is_made_of(bucket, "-._");
                if !is_bucket || has_bad_segment {
                    return Err(bad());
                }
                Ok(Self::S3 { bucket: bucket.into(), key: key.into() })
            }
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Path(path.into())),
            Some(_) => Err(bad()),
            None if text.to_ascii_lowercase().starts_with("s3:") => Err(bad()),
            None => Ok(Self::Path(text.into())),
        }
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text.trim()).map_err(SpecError::into_one_line)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_is_never_taken_for_a_path() {
        for text in
            ["", "s3:/bucket/x", "s3://", "s3://../x", "s3://b//x", "s3://b/../x", "gs://b", "/x/${NODE}"]
        {
            assert!(text.parse::<Location>().is_err(), "{text}");
        }
        assert_eq!(" S3://b/a b/\r\n".parse(), Ok(Location::S3 { bucket: "b".into(), key: "a b/".into() }));
        assert_eq!("file:///x".parse(), Ok(Location::Path("/x".into())));
    }

    #[test]
    fn a_destination_is_a_folder_unless_it_ends_in_db() {
        let location =
            |text: &str| Backup { destination: text.into(), ..Backup::default() }.location().unwrap();
        assert_eq!(location("/backups/prod.example"), Location::Path("/backups/prod.example/".into()));
        assert_eq!(location("/backups/last.db"), Location::Path("/backups/last.db".into()));
    }
}
