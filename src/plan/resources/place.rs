//! The object that a resource names, in the terms of the spec's `backup`.

use crate::model::resources::Storage;
use crate::problem::Problem;
use crate::spec::{Abs, Backup, ENCRYPTED_SUFFIX, Gcs, Location, Provider, S3, Spec};

const TYPES: &str = "use S3, GCS or ABS";

/// Where a resource's backup is, and how its bucket is reached.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub location: Location,
    pub access: Box<Backup>,
}

impl Place {
    /// Reads the section of `storage` that `storage_type` selects. `own` is the cluster's `backup`.
    pub fn of(storage_type: &str, storage: &Storage, own: Option<&Backup>) -> Result<Self, Problem> {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let mut access = Backup::default();
        let (provider, path) = match storage_type {
            "S3" => {
                let s3 = storage.s3.clone().unwrap_or_default();
                // Amazon's SDK, which etcd-operator gave it to, takes a bare host for https.
                let url = |it: String| if it.contains("://") { it } else { format!("https://{it}") };
                let endpoint = given(&s3.endpoint).map(url);
                access.s3 = S3 { aws_secret: given(&s3.aws_secret), endpoint, ..S3::default() };
                (Provider::S3, s3.path)
            }
            "GCS" => {
                let gcs = storage.gcs.clone().unwrap_or_default();
                access.gcs = Some(Gcs { gcp_secret: given(&gcs.gcp_secret), ..Gcs::default() });
                (Provider::Gcs, gcs.path)
            }
            "ABS" => {
                let abs = storage.abs.clone().unwrap_or_default();
                access.abs = Some(Abs { abs_secret: given(&abs.abs_secret), ..Abs::default() });
                (Provider::Abs, abs.path)
            }
            "OSS" => return Err(Problem::new("the storage type OSS is not supported", TYPES)),
            other => return Err(Problem::new(format!("{other:?} is no storage type"), TYPES)),
        };
        let scheme = provider.scheme();
        let location = match format!("{scheme}://{}", path.trim()).parse() {
            Ok(Location::Bucket { bucket, key, .. }) if !key.is_empty() => {
                access.destination = format!("{scheme}://{bucket}/");
                Location::Bucket { provider, bucket, key }
            }
            _ => {
                let fix = format!("write {}/KEY, with no scheme", provider.bucket_noun().to_uppercase());
                return Err(Problem::new(
                    format!("{}.path: {path:?} names no object", provider.section()),
                    fix,
                ));
            }
        };
        if let Some(own) = own {
            let is_lent = own.workload_identity && own.provider() == Some(provider);
            access.workload_identity = is_lent && access.credentials_secret().is_none();
        }
        // The secret's name becomes a folder's, so it gets the checks that the spec's does.
        let checked = Spec { backup: Some(access.clone()), ..Spec::of_size(1) }.check_form();
        checked.map_err(Problem::from).map_err(|Problem { message, fix }| Problem {
            message: message.trim_start_matches("backup.").into(),
            fix,
        })?;
        Ok(Self { location, access: access.into() })
    }

    /// `BUCKET/KEY`, as a resource has it.
    pub fn path(&self) -> String {
        match &self.location {
            Location::Bucket { bucket, key, .. } => format!("{bucket}/{key}"),
            Location::Path(path) => path.clone(),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.path().ends_with('/')
    }

    /// A backup goes to one file, whose name ends in `.age` exactly if the cluster's `backup` has recipients.
    pub fn require_fit_for_backup(&self, own: Option<&Backup>) -> Result<(), Problem> {
        let path = self.path();
        if self.is_folder() {
            return Err(Problem::new(format!("{path} names a folder"), "add a file's name to the path"));
        }
        match (own.is_some_and(|own| !own.encryption.recipients.is_empty()), path.ends_with(ENCRYPTED_SUFFIX))
        {
            (true, false) => Err(Problem::new(
                format!("the cluster's backups must be encrypted, and {path} would not be"),
                format!("end the path in {ENCRYPTED_SUFFIX}"),
            )),
            (false, true) => Err(Problem::new(
                format!("{path} ends in {ENCRYPTED_SUFFIX}, and there is no key to encrypt it to"),
                "set backup.encryption.recipients in the EtcdCluster, or choose another name",
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn place(storage_type: &str, storage: Value) -> Result<Place, String> {
        let storage = serde_json::from_value(storage).unwrap();
        Place::of(storage_type, &storage, None).map_err(|problem| problem.message)
    }

    #[test]
    fn each_storage_type_selects_its_section() {
        let storage = json!({
            "s3": { "path": "a/x", "awsSecret": "aws", "endpoint": "minio.example:9000" },
            "gcs": { "path": "b/y", "gcpSecret": "gcp" },
            "abs": { "path": "c/d/z", "absSecret": "azure" },
        });
        for (kind, url, secret) in
            [("S3", "s3://a/x", "aws"), ("GCS", "gs://b/y", "gcp"), ("ABS", "az://c/d/z", "azure")]
        {
            let Place { location, access } = place(kind, storage.clone()).unwrap();
            assert_eq!((location, access.credentials_secret()), (url.parse().unwrap(), Some(secret)));
        }
        let endpoint = place("S3", storage).unwrap().access.s3.endpoint;
        assert_eq!(endpoint.unwrap(), "https://minio.example:9000");
    }

    #[test]
    fn what_is_refused_is_named() {
        for (kind, s3, words) in [
            ("OSS", json!({}), "OSS is not supported"),
            ("", json!({}), "no storage type"),
            ("GCS", json!({ "path": "a/x" }), "gcs.path"),
            ("S3", json!({ "path": "bucket" }), "s3.path"),
            ("S3", json!({ "path": "s3://a/x" }), "s3.path"),
            ("S3", json!({ "path": "a/../x" }), "s3.path"),
            ("S3", json!({ "path": "a/x", "awsSecret": "../tls" }), "s3.awsSecret"),
            ("S3", json!({ "path": "a/x", "endpoint": "ftp://a" }), "s3.endpoint"),
        ] {
            let refusal = place(kind, json!({ "s3": s3 })).unwrap_err();
            assert!(refusal.contains(words) && !refusal.starts_with("backup."), "{refusal}");
        }
    }

    #[test]
    fn a_name_ends_in_age_exactly_if_there_are_recipients() {
        let mut encrypted = Backup::default();
        encrypted.encryption.recipients.push("age1".into());
        let fits = |path| {
            let place = place("S3", json!({ "s3": { "path": path } })).unwrap();
            [None, Some(&encrypted)].map(|own| place.require_fit_for_backup(own).is_ok())
        };
        assert_eq!(["a/x", "a/x.age", "a/x/"].map(fits), [[true, false], [false, true], [false, false]]);
    }
}
