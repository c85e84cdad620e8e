//! A bucket at its server, and what that server's errors mean.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::Error;

use crate::backup::folder::TryAgain;
use crate::problem::Problem;

/// The codes with which servers other than Amazon's answer a checksum that they do not know.
const UNKNOWN_CHECKSUM: [&str; 7] = [
    "NotImplemented",
    "InvalidArgument",
    "InvalidRequest",
    "InvalidPart",
    "BadDigest",
    "MalformedXML",
    "SignatureDoesNotMatch",
];

#[derive(Clone)]
pub struct Site {
    pub bucket: String,
    endpoint: String,
    /// True until the server has refused a checksum.
    takes_checksums: Arc<AtomicBool>,
}

/// The server's own words, or else the innermost cause. The layers between repeat each other.
fn innermost(error: &Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

impl Site {
    pub fn new(bucket: &str, endpoint: &str) -> Self {
        Self { bucket: bucket.into(), endpoint: endpoint.into(), takes_checksums: Arc::new(true.into()) }
    }

    pub fn takes_checksums(&self) -> bool {
        self.takes_checksums.load(Ordering::Relaxed)
    }

    pub fn explain_write(&self, error: &Error) -> anyhow::Error {
        let may_be_checksum =
            element(&innermost(error), "Code").is_some_and(|it| UNKNOWN_CHECKSUM.contains(&it));
        if matches!(error, Error::Precondition { .. } | Error::AlreadyExists { .. }) {
            TryAgain::NameTaken.into()
        } else if may_be_checksum && self.takes_checksums.swap(false, Ordering::Relaxed) {
            TryAgain::NoChecksums.into()
        } else {
            self.explain("write to", error)
        }
    }

    pub fn explain(&self, act: &str, error: &Error) -> anyhow::Error {
        let innermost = innermost(error);
        let element = |name| element(&innermost, name);
        let fix = match element("Code") {
            Some("NoSuchBucket") => "create the bucket, or correct its name",
            Some("NoSuchKey") => "check the name; `backup list` shows what is there",
            Some("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AccessDenied" | "ExpiredToken") => {
                "check the credentials, and that they may list, read, write and delete there"
            }
            Some("InvalidObjectState") => {
                "bring the object back from its archive tier, or use another backup"
            }
            Some("RequestTimeTooSkewed") => "set this host's clock",
            _ if innermost.contains("certificate") => {
                "put the server's CA in the secret's ca.crt, or in AWS_CA_BUNDLE"
            }
            _ => "check the endpoint and the region, and that the server is up",
        };
        let cause = match (element("Code"), element("Message")) {
            (Some(code), Some(message)) => format!("{code}: {message}"),
            _ => innermost.chars().filter(|c| !c.is_control()).take(300).collect(),
        };
        Problem::new(format!("cannot {act} the bucket {} at {}: {cause}", self.bucket, self.endpoint), fix)
            .into()
    }
}
