//! Node taints and the spec's tolerations, as in Kubernetes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{EnumString, VariantNames};

use super::error::{Result, SpecError, malformed};
use super::names::{check_label_key, check_label_value};
use super::{is_default, parse_label};

/// A node's taint, written as `KEY[=VALUE]:EFFECT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, VariantNames,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Toleration {
    /// Empty matches every key.
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    #[serde(skip_serializing_if = "is_default")]
    pub operator: TolerationOperator,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    /// None matches every effect.
    #[serde(skip_serializing_if = "is_default")]
    pub effect: Option<TaintEffect>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, EnumString, VariantNames,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum TolerationOperator {
    #[default]
    Equal,
    Exists,
}

impl Toleration {
    pub(super) fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.operator == TolerationOperator::Exists || self.value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }

    pub(super) fn check(&self) -> Result<()> {
        if !self.key.is_empty() {
            check_label_key(&self.key)?;
        }
        match self.operator {
            TolerationOperator::Equal if self.key.is_empty() => {
                Err(SpecError::new("has no key", "add one, or set operator: Exists to tolerate every taint"))
            }
            TolerationOperator::Exists if !self.value.is_empty() => {
                Err(SpecError::new("the operator Exists takes no value", "remove it, or set operator: Equal"))
            }
            _ => check_label_value(&self.value),
        }
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fix = "write KEY[=VALUE]:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute";
        let refusal = || malformed(text, "a taint", fix).into_one_line();
        let (label, effect) = text.trim().rsplit_once(':').ok_or_else(refusal)?;
        let effect = effect.parse().map_err(|_| refusal())?;
        let (key, value) = parse_label(label)?;
        Ok(Self { key, value, effect })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect } = self;
        if value.is_empty() { write!(f, "{key}:{effect:?}") } else { write!(f, "{key}={value}:{effect:?}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taint_prints_as_it_is_written() {
        for text in ["example.com/master:NoSchedule", "dedicated=etcd:NoExecute", "a:PreferNoSchedule"] {
            assert_eq!(text.parse::<Taint>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_taint_needs_a_key_and_an_effect() {
        for text in ["master", "master:", ":NoSchedule", "master:noschedule", "a=b c:NoSchedule"] {
            assert!(text.parse::<Taint>().is_err(), "{text}");
        }
    }
}
