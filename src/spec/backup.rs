//! The spec's `backup` section.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{Result, SpecError, malformed};
use super::names::check_secret_name;
use super::{Abs, Gcs, Location, S3, is_default};

const YEAR_IN_SECONDS: u64 = 365 * 24 * 3600;
/// The default time between two drills.
pub const DRILL_INTERVAL: Duration = Duration::from_hours(24);
/// What the name of an encrypted file ends in.
pub const ENCRYPTED_SUFFIX: &str = ".age";
/// The key of the secret in `backup.encryption.identitySecret`.
pub const IDENTITY_KEY: &str = "identity";
const POST_QUANTUM: &str = "age1pq1";

/// Backups on a schedule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Backup {
    /// An absolute path on the coordinator's node, or a bucket's URL. One that ends in `.db` is one file.
    pub destination: String,
    /// The seconds between two backups, by default 3600.
    #[serde(skip_serializing_if = "is_default")]
    pub backup_interval_in_second: Option<u64>,
    /// How many backups are kept, by default 5. With 0 all are kept.
    #[serde(skip_serializing_if = "is_default")]
    pub max_backups: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub retention: Retention,
    /// Also saves every change between the snapshots.
    #[serde(skip_serializing_if = "is_default")]
    pub continuous: bool,
    /// `zstd`, or by default none.
    #[serde(skip_serializing_if = "is_default")]
    pub compression: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub encryption: Encryption,
    /// The seconds between two drills, by default 86400. With 0 there are none.
    #[serde(skip_serializing_if = "is_default")]
    pub drill_interval_in_second: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub s3: S3,
    #[serde(skip_serializing_if = "is_default")]
    pub gcs: Option<Gcs>,
    #[serde(skip_serializing_if = "is_default")]
    pub abs: Option<Abs>,
    /// Without keys, uses the identity that the cloud gives to the pod or the machine.
    #[serde(skip_serializing_if = "is_default")]
    pub workload_identity: bool,
}

/// The older backups that are kept beside the newest `maxBackups`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    /// Keeps the last backup of each of this many hours.
    #[serde(skip_serializing_if = "is_default")]
    pub hours: usize,
    /// Keeps the last backup of each of this many days.
    #[serde(skip_serializing_if = "is_default")]
    pub days: usize,
    /// Keeps the last backup of each of this many weeks.
    #[serde(skip_serializing_if = "is_default")]
    pub weeks: usize,
}

/// Encryption with age.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Encryption {
    /// The public keys. The private key of any one of them reads the backups.
    #[serde(skip_serializing_if = "is_default")]
    pub recipients: Vec<String>,
    /// A secret whose key `identity` holds a private key, with which drills restore the backups.
    #[serde(skip_serializing_if = "is_default")]
    pub identity_secret: Option<String>,
}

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

    pub fn drill_interval(&self) -> Option<Duration> {
        let interval = self.drill_interval_in_second.map_or(DRILL_INTERVAL, Duration::from_secs);
        Some(interval).filter(|interval| !interval.is_zero())
    }

    /// The destination, with a final slash unless it ends in `.db`.
    /// A folder whose name has a dot must not be taken for one file, which each backup would replace.
    pub fn location(&self) -> Result<Location> {
        let slash = if self.is_one_file() || self.destination.ends_with('/') { "" } else { "/" };
        Location::parse(&self.destination)
            .and_then(|_| Location::parse(&format!("{}{slash}", self.destination)))
    }

    /// Whether the destination is a bucket. A path may be a shared mount, but nothing shows that.
    pub fn is_off_the_masters(&self) -> bool {
        matches!(self.location(), Ok(Location::Bucket { .. }))
    }

    fn is_one_file(&self) -> bool {
        self.destination.ends_with(".db")
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |field, cause: &str, fix| Err(SpecError::new(cause, fix).at(format!("backup.{field}")));
        let location = self.location().map_err(|error| error.at("backup.destination"))?;
        if matches!(&location, Location::Path(path) if !path.starts_with('/')) {
            let fix = "write one such as /var/lib/etcd-warden/backups or s3://BUCKET/PREFIX";
            return Err(malformed(&self.destination, "an absolute path", fix).at("backup.destination"));
        }
        if !(1..=YEAR_IN_SECONDS).contains(&self.interval().as_secs()) {
            return refuse("backupIntervalInSecond", "is out of range", "choose from 1 second to a year");
        }
        if self.drill_interval_in_second > Some(YEAR_IN_SECONDS) {
            return refuse("drillIntervalInSecond", "is out of range", "choose up to a year, or 0 for none");
        }
        if self.compression.as_ref().is_some_and(|it| it != "zstd") {
            return refuse("compression", "is no known method", "write zstd, or none");
        }
        let need_a_folder = [
            ("maxBackups", self.max_backups.is_some_and(|max| max != 1)),
            ("retention", !is_default(&self.retention)),
            ("continuous", self.continuous),
            ("compression", self.compression.is_some()),
            ("encryption", !is_default(&self.encryption)),
        ];
        if let Some((field, _)) = need_a_folder.iter().find(|(_, is_set)| *is_set && self.is_one_file()) {
            return refuse(field, "cannot be met, since the destination is one file", "name a folder");
        }
        if self.kept().is_none() && !is_default(&self.retention) {
            return refuse(
                "retention",
                "has no effect, since maxBackups: 0 keeps all",
                "remove one of the two",
            );
        }
        self.encryption.check()?;
        self.check_access(&location)
    }
}

impl Encryption {
    fn check(&self) -> Result<()> {
        let at_recipients = |error: SpecError| error.at("backup.encryption.recipients");
        for recipient in &self.recipients {
            parse_recipient(recipient).map_err(at_recipients)?;
        }
        let post_quantum = self.recipients.iter().filter(|it| it.starts_with(POST_QUANTUM)).count();
        if (1..self.recipients.len()).contains(&post_quantum) {
            let cause = "mixes post-quantum keys with others, which age refuses";
            return Err(at_recipients(SpecError::new(cause, "use keys of one kind")));
        }
        let Some(secret) = &self.identity_secret else { return Ok(()) };
        check_secret_name(secret).map_err(|error| error.at("backup.encryption.identitySecret"))
    }
}

/// Parses a public key of age. The error does not repeat the text, which may be a private key.
pub fn parse_recipient(text: &str) -> Result<Box<dyn age::Recipient>> {
    #[expect(deprecated, reason = "X25519 keys are the ones that people have")]
    match (text.parse::<age::x25519::Recipient>(), text.parse::<age::pq::Recipient>()) {
        (Ok(recipient), _) => Ok(Box::new(recipient)),
        (_, Ok(recipient)) => Ok(Box::new(recipient)),
        _ if text.to_ascii_uppercase().contains("AGE-SECRET-KEY") => Err(SpecError::new(
            "holds a private key",
            "make a new key, and give only its public half, which `age-keygen -y FILE` prints",
        )),
        _ => Err(SpecError::new(
            "holds something that is no public key of age",
            "give the line that `age-keygen -y FILE` prints, which begins with age1",
        )),
    }
}
