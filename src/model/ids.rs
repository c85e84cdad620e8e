//! Identifiers, etcd's and the wardens' own, written in hexadecimal as etcd writes them.

use std::fmt;
use std::num::ParseIntError;

use serde::{Deserialize, Serialize};

macro_rules! hexadecimal_id {
    ($name:ident) => {
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = ParseIntError;

            fn try_from(text: String) -> Result<Self, ParseIntError> {
                u64::from_str_radix(&text, 16).map(Self)
            }
        }
    };
}

hexadecimal_id!(ClusterId);
hexadecimal_id!(MemberId);
// Identifies one run of a warden process. It is drawn at random when it starts.
hexadecimal_id!(RunId);
// The start of the SHA-256 of a certificate, or of several.
hexadecimal_id!(Thumbprint);
// Identifies an epoch. It is drawn at random by `restore` and `recover`, and is zero for a first epoch.
hexadecimal_id!(EpochId);
