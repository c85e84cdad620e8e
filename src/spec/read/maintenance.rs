//! Reads the fields of `backup` and `defrag`.

use super::field::{Field, Ignored};
use crate::spec::{Backup, Defrag, S3, SpecError};

const IGNORED_OF_S3: Ignored = &[("forcePathStyle", "a bucket is always addressed by path")];

pub(super) fn read_backup(backup: &Field) -> Result<Backup, SpecError> {
    let destination = backup.get("destination");
    // etcd-operator gave the destination in these fields.
    if destination.is_empty() && ["storageType", "pv"].iter().any(|name| !backup.get(name).is_empty()) {
        return Err(
            destination.error("is missing", "replace storageType and pv with a path or s3://BUCKET/PREFIX")
        );
    }
    let [destination, interval, max_backups, s3] =
        backup.fields(["destination", "backupIntervalInSecond", "maxBackups", "s3"])?;
    let [secret, endpoint, region] =
        s3.fields_ignoring(["awsSecret", "endpoint", "region"], IGNORED_OF_S3)?;
    Ok(Backup {
        destination: destination.required()?.text()?,
        backup_interval_in_second: interval.optional(Field::whole_number)?,
        max_backups: max_backups.optional(Field::whole_number)?,
        s3: S3 {
            aws_secret: secret.optional(Field::text)?,
            endpoint: endpoint.optional(Field::text)?,
            region: region.optional(Field::text)?,
        },
    })
}

/// Reads `defrag`. Even `defrag: {}` switches defragmentation on, with the defaults.
pub(super) fn read_defrag(defrag: &Field) -> Result<Option<Defrag>, SpecError> {
    let [percent, megabytes] = defrag.fields(["thresholdPercent", "thresholdMB"])?;
    let thresholds = Defrag {
        threshold_percent: percent.optional(Field::whole_number)?,
        threshold_mb: megabytes.optional(Field::whole_number)?,
    };
    Ok(defrag.is_map().then_some(thresholds))
}
