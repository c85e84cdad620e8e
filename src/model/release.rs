//! Releases of the warden, and the formats in which they store their records.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

/// The format version in a record's envelope. A record is written in the lowest format that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Format(pub u32);

impl Format {
    pub const FIRST: Self = Self(1);
    /// The newest that this release reads. Format 2 is format 1 with further fields, which a warden may
    /// ignore but must keep. It differs in number because 0.1.0 would drop them.
    pub const NEWEST: Self = Self(2);
}

impl Default for Format {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a warden publishes of its own program.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub version: String,
    /// The formats that it reads.
    pub formats: BTreeSet<Format>,
}

impl Release {
    pub fn this() -> Arc<Self> {
        static THIS: LazyLock<Arc<Release>> =
            LazyLock::new(|| Release::reading_up_to(env!("CARGO_PKG_VERSION"), Format::NEWEST));
        THIS.clone()
    }

    /// Release 0.1.0, the only one that does not publish its version.
    pub fn first() -> Arc<Self> {
        Self::reading_up_to("0.1.0", Format::FIRST)
    }

    fn reading_up_to(version: &str, newest: Format) -> Arc<Self> {
        Arc::new(Self { version: version.into(), formats: (1..=newest.0).map(Format).collect() })
    }
}

/// A record in a format that this release does not read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{record} has format {format}, and this release reads formats up to {}", Format::NEWEST)]
pub struct TooNew {
    /// Its key in etcd, or its path.
    pub record: String,
    pub format: Format,
}

/// Why a view has no records.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unread {
    #[error(transparent)]
    TooNew(TooNew),
    #[error("{0}")]
    Failed(String),
}

impl From<&str> for Unread {
    fn from(why: &str) -> Self {
        Self::Failed(why.into())
    }
}
