//! The attempts to reach a member, and what came of them.

use url::Url;

use super::ClusterId;
use crate::problem::Problem;
use crate::spec::Spec;

/// A client URL that was tried, and the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contact {
    pub url: String,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// A member of this cluster answered.
    Cluster(ClusterId),
    /// The host is up, and nothing listens there.
    Refused,
    Unknown(Problem),
}

/// Why a member that is up refuses this node's requests.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rejection {
    Certificate,
    /// etcd's own authentication refused.
    Permission(Problem),
}

impl Answer {
    /// The answer as text for a message. `known` is the cluster that was expected.
    pub fn describe(&self, known: Option<ClusterId>) -> String {
        match (self, known) {
            (Self::Cluster(found), Some(known)) if *found != known => {
                format!("it is cluster {found}, not {known}")
            }
            (Self::Cluster(found), _) => format!("it answers for cluster {found}"),
            (Self::Refused, _) => "connection refused".into(),
            (Self::Unknown(error), _) => error.one_line(),
        }
    }
}

impl Contact {
    pub fn describe(&self, known: Option<ClusterId>) -> String {
        format!("{}: {}", self.url, self.answer.describe(known))
    }

    /// Whether this is the boot member's URL in `spec`, however the address is spelt.
    pub fn is_boot_endpoint_of(&self, spec: &Spec) -> bool {
        spec.boot_endpoint().is_some_and(|endpoint| Url::parse(endpoint) == Url::parse(&self.url))
    }
}
