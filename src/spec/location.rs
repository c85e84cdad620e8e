//! Where backups are, and the sections of `backup` that say how a bucket is reached.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Url;

use super::error::{Result, SpecError, malformed};
use super::names::{check_secret_name, is_made_of};
use super::{Backup, is_default};

/// Where snapshots are, as a person wrote it: a final slash is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Path(String),
    Bucket { provider: Provider, bucket: String, key: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    S3,
    Gcs,
    Abs,
}

impl Provider {
    const ALL: [Self; 3] = [Self::S3, Self::Gcs, Self::Abs];

    pub fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Gcs => "gs",
            Self::Abs => "az",
        }
    }

    /// The name of its section in `backup`.
    pub fn section(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Gcs => "gcs",
            Self::Abs => "abs",
        }
    }

    /// The field of the spec that names its secret.
    pub fn secret_field(self) -> &'static str {
        match self {
            Self::S3 => "backup.s3.awsSecret",
            Self::Gcs => "backup.gcs.gcpSecret",
            Self::Abs => "backup.abs.absSecret",
        }
    }

    /// Its word for a bucket.
    pub fn bucket_noun(self) -> &'static str {
        if self == Self::Abs { "container" } else { "bucket" }
    }

    fn of_scheme(scheme: &str) -> Option<Self> {
        let is_named = |it: &Self| [it.scheme(), it.section()].contains(&&*scheme.to_ascii_lowercase());
        Self::ALL.into_iter().find(is_named)
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::S3 => "S3",
            Self::Gcs => "Google Cloud Storage",
            Self::Abs => "Azure Blob Storage",
        })
    }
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

/// How Google Cloud Storage is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Gcs {
    /// The secret with `credentials.json` or `access-token`. Without one, the warden's `GOOGLE_*` variables.
    #[serde(skip_serializing_if = "is_default")]
    pub gcp_secret: Option<String>,
    /// The URL of a server other than Google's public one.
    #[serde(skip_serializing_if = "is_default")]
    pub endpoint: Option<String>,
}

/// How Azure Blob Storage is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Abs {
    /// The secret with `storage-account` and `storage-key`. Without one, the warden's `AZURE_*` variables.
    #[serde(skip_serializing_if = "is_default")]
    pub abs_secret: Option<String>,
    /// The URL of the storage account, by default the one in Azure's public cloud.
    #[serde(skip_serializing_if = "is_default")]
    pub endpoint: Option<String>,
}

impl Backup {
    /// Whose bucket the destination is. `None` for a path.
    pub fn provider(&self) -> Option<Provider> {
        Provider::of_scheme(self.destination.split_once("://")?.0)
    }

    /// The secret with the credentials for the destination.
    pub fn credentials_secret(&self) -> Option<&str> {
        self.secret_for(self.provider()?)
    }

    pub fn secret_for(&self, provider: Provider) -> Option<&str> {
        match provider {
            Provider::S3 => self.s3.aws_secret.as_deref(),
            Provider::Gcs => self.gcs.as_ref()?.gcp_secret.as_deref(),
            Provider::Abs => self.abs.as_ref()?.abs_secret.as_deref(),
        }
    }

    pub fn endpoint_for(&self, provider: Provider) -> Option<&str> {
        match provider {
            Provider::S3 => self.s3.endpoint.as_deref(),
            Provider::Gcs => self.gcs.as_ref()?.endpoint.as_deref(),
            Provider::Abs => self.abs.as_ref()?.endpoint.as_deref(),
        }
    }

    /// Has the destination's section even if it is empty, and no other empty one. The section makes the spec
    /// need stored format 2, so that a warden which knows only S3 does not coordinate.
    pub(super) fn normalized(self) -> Self {
        fn section<T: Default + PartialEq>(given: Option<T>, is_used: bool) -> Option<T> {
            Some(given.unwrap_or_default()).filter(|it| is_used || !is_default(it))
        }
        let provider = self.provider();
        let gcs = section(self.gcs, provider == Some(Provider::Gcs));
        Self { gcs, abs: section(self.abs, provider == Some(Provider::Abs)), ..self }
    }

    /// Checks the sections that say how `location` is reached.
    pub(super) fn check_access(&self, location: &Location) -> Result<()> {
        let destination = match location {
            Location::Path(_) => "a path".into(),
            Location::Bucket { provider, .. } => format!("in {provider}"),
        };
        let stray = |field: &str, fix: String| {
            let cause = format!("is set, but the destination is {destination}");
            Err(SpecError::new(cause, fix).at(format!("backup.{field}")))
        };
        for provider in Provider::ALL {
            let (section, secret) = (provider.section(), self.secret_for(provider));
            let endpoint = self.endpoint_for(provider);
            let has_region = provider == Provider::S3 && self.s3.region.is_some();
            if (secret.or(endpoint).is_some() || has_region) && self.provider() != Some(provider) {
                let (scheme, bucket) = (provider.scheme(), provider.bucket_noun().to_uppercase());
                return stray(section, format!("remove it, or use {scheme}://{bucket}/PREFIX"));
            }
            secret.map_or(Ok(()), check_secret_name).map_err(|error| error.at(provider.secret_field()))?;
            let checked = endpoint.map(check_endpoint).transpose();
            checked.map_err(|error| error.at(format!("backup.{section}.endpoint")))?;
        }
        if self.workload_identity && self.provider().is_none() {
            return stray("workloadIdentity", "remove it, or name a bucket".into());
        }
        Ok(())
    }
}

/// Checks the URL of a server, and returns it normalised, as the base for requests.
pub fn check_endpoint(text: &str) -> Result<String> {
    let fix = "write one such as https://storage.example.com:9000";
    match Url::parse(text) {
        Ok(url) if url.password().is_some() || !url.username().is_empty() => {
            Err(SpecError::new("holds credentials", "move them to a secret, or to the variables"))
        }
        // It is not repeated, since Azure's portal gives out URLs whose query is a signature.
        Ok(url) if url.query().is_some() => {
            Err(SpecError::new("has a query", "end it before the ?, and put any token in a secret"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.fragment().is_none() => {
            Ok(url.as_str().trim_end_matches('/').into())
        }
        _ => Err(malformed(text, "an http or https URL", fix)),
    }
}

impl Location {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let fix = "write a path, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX";
        let bad = || malformed(text, "a path or a bucket's URL", fix);
        match text.split_once("://") {
            _ if text.is_empty() || text.contains(char::is_control) || text.contains("${") => Err(bad()),
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Path(path.into())),
            Some((scheme, rest)) => {
                let provider = Provider::of_scheme(scheme).ok_or_else(bad)?;
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let has_bad_segment = key.split_terminator('/').any(|part| matches!(part, "" | "." | ".."));
                let is_bucket =
                    bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) && is_made_of(bucket, "-._");
                if !is_bucket || has_bad_segment {
                    return Err(bad());
                }
                Ok(Self::Bucket { provider, bucket: bucket.into(), key: key.into() })
            }
            None if text.split_once(':').and_then(|it| Provider::of_scheme(it.0)).is_some() => Err(bad()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_is_never_taken_for_a_path() {
        for text in [
            "",
            "s3:/bucket/x",
            "s3://",
            "s3://../x",
            "s3://b//x",
            "s3://b/../x",
            "gs:b",
            "ftp://b",
            "/x/${NODE}",
        ] {
            assert!(text.parse::<Location>().is_err(), "{text}");
        }
        assert_eq!(
            " S3://b/a b/\r\n".parse(),
            Ok(Location::Bucket { provider: Provider::S3, bucket: "b".into(), key: "a b/".into() })
        );
        for (text, provider) in
            [("gs://b", Provider::Gcs), ("az://b", Provider::Abs), ("ABS://b/", Provider::Abs)]
        {
            assert_eq!(text.parse(), Ok(Location::Bucket { provider, bucket: "b".into(), key: "".into() }));
        }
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
