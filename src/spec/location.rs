//! Where backups are, and the sections of `backup` that say how a bucket is reached.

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

impl Backup {
    /// The secret with the credentials for the destination.
    pub fn credentials_secret(&self) -> Option<&str> {
        self.s3.aws_secret.as_deref()
    }

    /// Checks the sections that say how `location` is reached.
    pub(super) fn check_access(&self, location: &Location) -> Result<()> {
        if matches!(location, Location::Path(_)) && self.s3 != S3::default() {
            let fix = "remove it, or use s3://BUCKET/PREFIX";
            return Err(SpecError::new("is set, but the destination is a path", fix).at("backup.s3"));
        }
        let S3 { aws_secret, endpoint, .. } = &self.s3;
        aws_secret.as_deref().map_or(Ok(()), check_secret_name).map_err(|e| e.at("backup.s3.awsSecret"))?;
        endpoint.as_deref().map(check_s3_endpoint).transpose().map_err(|e| e.at("backup.s3.endpoint"))?;
        Ok(())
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
    pub(super) fn parse(text: &str) -> Result<Self> {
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
                Ok(Self::Bucket { provider: Provider::S3, bucket: bucket.into(), key: key.into() })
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
        assert_eq!(
            " S3://b/a b/\r\n".parse(),
            Ok(Location::Bucket { provider: Provider::S3, bucket: "b".into(), key: "a b/".into() })
        );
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
