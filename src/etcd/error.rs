//! How a call failed, sorted by what the caller may conclude from it.

use std::io;
use std::time::Duration;

use crate::problem::Problem;

/// etcd's refusal of a membership change soon after a member has connected.
/// It sounds like a fault, but comes whenever a cluster grows.
const TOO_SOON: &str = "unhealthy cluster";
/// etcd's answers that prove a request was not applied. Their codes differ by version, their texts do not.
const REFUSALS: [&str; 12] = [
    TOO_SOON,
    "re-configuration failed due to not enough started members",
    "Peer URLs already exists",
    "member ID already exist",
    "member not found",
    "given member URLs are invalid",
    "too many learner members in cluster",
    "can only promote a learner member",
    LEARNER,
    "not leader",
    "bad leader transferee",
    "requested lease not found",
];

/// The answers of etcd's own authentication.
const DENIALS: [&str; 4] = ["permission denied", NO_USER, "user name not found", "authentication failed"];
pub(super) const NO_USER: &str = "user name is empty";
pub(super) const INVALID_TOKEN: &str = "invalid auth token";
/// Its answers to a token that has expired, or is older than the member's start or the last change of a user.
/// A request that such a change overtakes gets the same, even with no token.
pub(super) const STALE_TOKENS: [&str; 3] =
    [INVALID_TOKEN, "revision of auth store is old", "revision in header is old"];
const LEARNER: &str = "rpc not supported for learner";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("connection refused")]
    ConnectionRefused,
    #[error("no answer within {}", crate::spec::Span(*.0))]
    Timeout(Duration),
    /// etcd refused the request, and did not apply it.
    #[error("{0}")]
    Refused(String),
    /// etcd's own authentication refused the request.
    #[error("{}", .0.one_line())]
    Denied(Problem),
    /// One end of the handshake does not accept the other's certificate.
    #[error("{}", .0.one_line())]
    Certificate(Problem),
    /// There is no TLS handshake: the other end speaks none, or this end has no certificate.
    #[error("{}", .0.one_line())]
    Handshake(Problem),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn problem(&self) -> Problem {
        match self {
            Self::Certificate(problem) | Self::Handshake(problem) | Self::Denied(problem) => problem.clone(),
            other => Problem::without_fix(other.to_string()),
        }
    }

    /// Whether the request can be ruled out from ever taking effect.
    pub fn is_definite(&self) -> bool {
        matches!(self, Self::ConnectionRefused | Self::Refused(_) | Self::Denied(_))
    }

    /// Whether something answered and turned the call away, as opposed to silence or a closed port.
    pub fn is_rejection(&self) -> bool {
        matches!(self, Self::Certificate(_) | Self::Handshake(_) | Self::Failed(_))
    }

    pub fn is_compacted(&self) -> bool {
        self.to_string().contains("has been compacted")
    }

    /// Whether etcd turned a write away under a NOSPACE or CORRUPT alarm.
    pub fn is_alarm(&self) -> bool {
        matches!(self, Self::Failed(text) if text.contains("space exceeded") || text.contains("corrupt"))
    }

    pub fn is_lease_gone(&self) -> bool {
        self.to_string().contains("lease not found")
    }

    pub(super) fn is_from_learner(&self) -> bool {
        self.to_string().contains(LEARNER)
    }

    pub(super) fn caused_by(error: impl std::error::Error + 'static) -> Self {
        Self::from_chain(&error)
    }

    /// Classifies an error by its innermost cause. The layers above it say only "transport error".
    pub fn from_chain(error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |error| error.source());
        if let Some(ours) = chain().find_map(|error| error.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let mut io_errors = chain().filter_map(|error| error.downcast_ref::<io::Error>());
        if io_errors.any(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            return Self::ConnectionRefused;
        }
        with_tls_advice(chain().last().unwrap_or(error).to_string())
    }
}

fn with_tls_advice(text: String) -> Error {
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if says(&["UnknownIssuer", "BadSignature"]) {
        let message = "its certificate is not signed by the CA in this node's secrets";
        Error::Certificate(Problem::new(message, "use secrets from the cluster's own CA"))
    } else if says(&["BadCertificate", "UnknownCA", "CertificateRequired", "CertificateUnknown"]) {
        let message = "it does not accept this node's certificate";
        Error::Certificate(Problem::new(message, "use secrets from a CA that it trusts"))
    } else if says(&["invalid peer certificate", "CertificateExpired"]) {
        Error::Certificate(Problem::without_fix(text))
    } else if says(&["InvalidContentType", "tls handshake eof"]) {
        let message = format!("the TLS handshake failed ({text})");
        Error::Handshake(Problem::new(message, "if it speaks plain HTTP, its URL must say http"))
    } else if says(&["close_notify"]) {
        // rustls's own words point to its manual.
        Error::Failed("it closed the connection".into())
    } else {
        Error::Failed(text)
    }
}

/// Classifies the text of a gRPC status that has no cause below it.
fn from_answer(text: &str) -> Error {
    let denies = |denial: &&str| {
        text.contains(&format!("etcdserver: {denial}")) || text.contains(&format!("auth: {denial}"))
    };
    if text.contains(TOO_SOON) {
        Error::Refused(format!("{text}, as it says until every member has been connected for 5 s"))
    } else if REFUSALS.iter().any(|refusal| text.contains(refusal)) {
        Error::Refused(text.into())
    } else if DENIALS.iter().chain(&STALE_TOKENS).any(denies) {
        Error::Denied(Problem::without_fix(text))
    } else {
        with_tls_advice(text.into())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::from_chain(&error)
    }
}

impl From<etcd_client::Error> for Error {
    fn from(error: etcd_client::Error) -> Self {
        use std::error::Error as _;
        match &error {
            etcd_client::Error::GRpcStatus(status) if status.source().is_none() => {
                from_answer(status.message())
            }
            etcd_client::Error::GRpcStatus(status) => Self::from_chain(status),
            etcd_client::Error::TransportError(transport) => Self::from_chain(transport),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// Gives `call` a deadline.
/// Every call needs one: etcd sets none on membership changes, and a member without quorum just hangs.
pub async fn within<T, E: Into<Error>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, call).await.map_err(|_| Error::Timeout(limit))?.map_err(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(text: &str) -> Error {
        etcd_client::Error::GRpcStatus(tonic::Status::unavailable(text)).into()
    }

    #[test]
    fn only_the_refusal_that_time_mends_says_so() {
        assert!(answer("etcdserver: unhealthy cluster").to_string().contains("connected for 5 s"));
        assert!(!answer("etcdserver: Peer URLs already exists").to_string().contains("5 s"));
    }

    #[test]
    fn only_a_refusal_rules_a_call_out() {
        assert!(answer("etcdserver: unhealthy cluster").is_definite());
        assert!(!answer("etcdserver: request timed out").is_definite());
        assert!(!answer("etcdserver: leader changed").is_definite());
        assert!(!answer("etcdserver: server stopped").is_definite());
        assert!(!Error::Timeout(Duration::from_secs(1)).is_definite());
    }
}
