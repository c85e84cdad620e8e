//! A bucket at its server, and what that server's errors mean.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::Error;
use serde_json::Value;

use crate::backup::folder::TryAgain;
use crate::problem::Problem;
use crate::spec::Provider;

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
/// Azure's codes for a lost race. The upload that wins takes the other's blocks away.
const BLOB_TAKEN: [&str; 3] = ["BlobAlreadyExists", "ConditionNotMet", "InvalidBlockList"];
/// The parameters of a request that grant access. A server or a proxy may quote the request in its refusal.
const SECRET_PARAMETERS: [&str; 6] =
    ["sig=", "upload_id=", "WebIdentityToken=", "client_assertion=", "client_secret=", "refresh_token="];
const CHECK_CREDENTIALS: &str = "check the credentials, and that they may list, read, write and delete there";

#[derive(Clone)]
pub struct Site {
    pub provider: Provider,
    pub bucket: String,
    pub endpoint: String,
    /// True for S3, until the server has refused a checksum.
    takes_checksums: Arc<AtomicBool>,
}

/// Why a request failed: the server's own words, or else the innermost cause.
struct Cause {
    /// object_store has variants for some statuses, but does not use them for a listing.
    status: Option<u16>,
    code: Option<String>,
    text: String,
}

impl Cause {
    fn of(error: &Error) -> Self {
        // The layers between repeat each other, and the URL.
        let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        Self::parse(&chain.last().map(ToString::to_string).unwrap_or_default())
    }

    /// Buckets answer in XML, but Google's uploads and the token services in JSON.
    fn parse(answer: &str) -> Self {
        let answer = answer.trim_start_matches("Server returned non-2xx status code: ");
        let status = answer.split(' ').next().and_then(|status| status.parse().ok());
        let json = answer.find('{').and_then(|start| serde_json::from_str(&answer[start..]).ok());
        let json: Value = json.unwrap_or_default();
        let find = |name, pointers: [&str; 2]| {
            element(answer, name).or_else(|| pointers.iter().find_map(|it| json.pointer(it)?.as_str()))
        };
        let code = find("Code", ["/error/errors/0/reason", "/error"]);
        // Azure adds lines with the request's ID and the time.
        let message =
            find("Message", ["/error/message", "/error_description"]).and_then(|it| it.lines().next());
        let text = code.zip(message).map_or(answer.into(), |(code, message)| format!("{code}: {message}"));
        let text = SECRET_PARAMETERS.into_iter().fold(text, redact);
        Self {
            status,
            code: code.map(Into::into),
            text: text.chars().filter(|c| !c.is_control()).take(500).collect(),
        }
    }

    fn is_one_of(&self, codes: &[&str]) -> bool {
        self.code.as_deref().is_some_and(|code| codes.contains(&code))
    }
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

fn redact(text: String, parameter: &str) -> String {
    let is_in_value = |c: char| !c.is_whitespace() && !"&\"'<".contains(c);
    let mut pieces = text.split(parameter);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        format!("{text}{parameter}REDACTED{}", piece.trim_start_matches(is_in_value))
    })
}

impl Site {
    pub fn new(provider: Provider, bucket: &str, endpoint: &str) -> Self {
        let takes_checksums = Arc::new((provider == Provider::S3).into());
        Self { provider, bucket: bucket.into(), endpoint: endpoint.into(), takes_checksums }
    }

    pub fn takes_checksums(&self) -> bool {
        self.takes_checksums.load(Ordering::Relaxed)
    }

    pub fn resume_checksums(&self) {
        self.takes_checksums.store(true, Ordering::Relaxed);
    }

    pub fn explain_write(&self, error: &Error) -> anyhow::Error {
        let cause = Cause::of(error);
        let is_taken = match self.provider {
            Provider::Abs => cause.is_one_of(&BLOB_TAKEN),
            _ => matches!(error, Error::Precondition { .. } | Error::AlreadyExists { .. }),
        };
        if is_taken {
            TryAgain::NameTaken.into()
        } else if cause.is_one_of(&UNKNOWN_CHECKSUM) && self.takes_checksums.swap(false, Ordering::Relaxed) {
            TryAgain::NoChecksums.into()
        } else {
            self.explain("write to", error)
        }
    }

    pub fn explain(&self, act: &str, error: &Error) -> anyhow::Error {
        let Self { provider, bucket, endpoint, .. } = self;
        let (cause, noun) = (Cause::of(error), provider.bucket_noun());
        let fix = match (cause.code.as_deref(), cause.status) {
            (Some("NoSuchBucket" | "notFound"), _) => "create the bucket, or correct its name",
            (Some("ContainerNotFound"), _) => "create the container, or correct its name",
            (Some("NoSuchKey" | "BlobNotFound"), _) => "check the name; `backup list` shows what is there",
            (Some("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AccessDenied" | "ExpiredToken"), _) => {
                CHECK_CREDENTIALS
            }
            (Some("InvalidObjectState" | "BlobArchived"), _) => {
                "bring the object back from its archive tier, or use another backup"
            }
            (Some("RequestTimeTooSkewed"), _) => "set this host's clock",
            (_, Some(401 | 403)) => CHECK_CREDENTIALS,
            (_, Some(404)) => "check the name and the endpoint",
            _ => match (cause.text.contains("certificate"), provider) {
                (true, Provider::S3) => "put the server's CA in the secret's ca.crt, or in AWS_CA_BUNDLE",
                (true, _) => "put the server's CA in the secret's ca.crt, or in SSL_CERT_FILE",
                (false, Provider::S3) => "check the endpoint and the region, and that the server is up",
                (false, _) => "check the endpoint, and that the server is up",
            },
        };
        Problem::new(format!("cannot {act} the {noun} {bucket} at {endpoint}: {}", cause.text), fix).into()
    }

    pub fn explain_identity(&self, error: &Error) -> anyhow::Error {
        let message = format!("cannot get a token for {}: {}", self.provider, Cause::of(error).text);
        let fix = format!(
            "check that the cloud knows this identity and that its token service answers, or name a secret in {}",
            self.provider.secret_field()
        );
        Problem::new(message, fix).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_cut_down_to_its_code_and_message_and_shows_no_token() {
        for (answer, text) in [
            ("403: <Error><Code>No</Code><Message>Not you.\nRequestId:1</Message></Error>", "No: Not you."),
            (r#"403: {"error":{"errors":[{"reason":"no"}],"message":"Not you."}}"#, "no: Not you."),
            (r#"400: {"error":"no","error_description":"Not you.\r\nTrace ID: 1"}"#, "no: Not you."),
            (
                "502: GET /b?sig=a%2Fb&sp=r failed, sig=c",
                "502: GET /b?sig=REDACTED&sp=r failed, sig=REDACTED",
            ),
        ] {
            assert_eq!(Cause::parse(answer).text, text);
        }
    }
}
