//! Reading the sections of `backup` that say how a bucket is reached.

use super::field::{Field, Ignored};
use crate::spec::{Backup, Result, S3};

/// The fields of `backup` that are read here.
pub(super) const FIELDS: [&str; 1] = ["s3"];
const IGNORED_IN_S3: Ignored = &[("forcePathStyle", "a bucket is always addressed by path")];

/// Fills those fields of `backup` in, from the section `field`.
pub(super) fn read_access(field: &Field, backup: Backup) -> Result<Backup> {
    let [secret, endpoint, region] =
        field.get("s3").fields_ignoring(["awsSecret", "endpoint", "region"], IGNORED_IN_S3)?;
    let s3 = S3 {
        aws_secret: secret.optional(Field::text)?,
        endpoint: endpoint.optional(Field::text)?,
        region: region.optional(Field::text)?,
    };
    Ok(Backup { s3, ..backup })
}
