//! Reading the sections of `backup` that say how a bucket is reached.

use super::field::{Field, Ignored};
use crate::spec::{Abs, Backup, Gcs, Result, S3};

/// The fields of `backup` that are read here.
pub(super) const FIELDS: [&str; 4] = ["s3", "gcs", "abs", "workloadIdentity"];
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
    let text = |field: Field| field.optional(Field::text);
    let [secret, endpoint] = field.get("gcs").fields(["gcpSecret", "endpoint"])?.map(text);
    let gcs = Gcs { gcp_secret: secret?, endpoint: endpoint? };
    let [secret, endpoint] = field.get("abs").fields(["absSecret", "endpoint"])?.map(text);
    let abs = Abs { abs_secret: secret?, endpoint: endpoint? };
    let workload_identity = field.get("workloadIdentity").flag()?;
    Ok(Backup { s3, gcs: Some(gcs), abs: Some(abs), workload_identity, ..backup }.normalized())
}
