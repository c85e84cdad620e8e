//! The nodes that the operator has closed to members, whatever the spec says.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// By node name.
pub type Exclusions = BTreeMap<String, Exclusion>;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(into = "String", try_from = "String")]
#[strum(serialize_all = "lowercase")]
pub enum Exclusion {
    /// The node keeps its member, and gets no new one.
    Cordoned,
    /// The node gives its member up, and gets no new one.
    Retired,
}

impl From<Exclusion> for String {
    fn from(exclusion: Exclusion) -> Self {
        exclusion.to_string()
    }
}

impl TryFrom<String> for Exclusion {
    type Error = strum::ParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
