//! Required node affinity, the one kind of affinity that bears on where members run.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{EnumString, VariantNames};

use super::error::{Result, SpecError, require};
use super::is_default;
use super::names::check_label_key;

const PATH: &str =
    "pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";

/// The only field of a node that Kubernetes lets `matchFields` select on.
const NODE_NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    #[serde(skip_serializing_if = "is_default")]
    pub node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", skip_serializing_if = "is_default")]
    pub required: Option<NodeSelector>,
}

/// Matches a node that any one of its terms matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms")]
    pub terms: Vec<Term>,
}

/// Matches a node that meets all of its requirements. An empty term matches none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Term {
    #[serde(skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "is_default")]
    pub match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, EnumString, VariantNames)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl NodeSelector {
    pub(super) fn check(&self) -> Result<()> {
        if self.terms.is_empty() {
            let fix = "add a term, or remove the affinity";
            return Err(SpecError::new("is empty, so no node fits", fix).at(PATH));
        }
        for (t, term) in self.terms.iter().enumerate() {
            for (i, rule) in term.match_expressions.iter().enumerate() {
                rule.check_on_label().map_err(|e| e.at(format!("{PATH}[{t}].matchExpressions[{i}]")))?;
            }
            for (i, rule) in term.match_fields.iter().enumerate() {
                rule.check_on_field().map_err(|e| e.at(format!("{PATH}[{t}].matchFields[{i}]")))?;
            }
        }
        Ok(())
    }
}

impl Requirement {
    /// Whether a node meets this, given its value for the key.
    pub(super) fn is_met_by(&self, actual: Option<&str>) -> bool {
        let listed = || self.values.iter().any(|value| Some(value.as_str()) == actual);
        let numbers = || actual?.parse::<i64>().ok().zip(self.bound());
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => actual.is_some(),
            Operator::DoesNotExist => actual.is_none(),
            Operator::Gt => numbers().is_some_and(|(actual, bound)| actual > bound),
            Operator::Lt => numbers().is_some_and(|(actual, bound)| actual < bound),
        }
    }

    fn bound(&self) -> Option<i64> {
        let [value] = self.values.as_slice() else { return None };
        value.parse().ok()
    }

    fn check_on_label(&self) -> Result<()> {
        check_label_key(&self.key)?;
        let (fits, wanted) = match self.operator {
            Operator::In | Operator::NotIn => (!self.values.is_empty(), "at least one value"),
            Operator::Exists | Operator::DoesNotExist => (self.values.is_empty(), "no values"),
            Operator::Gt | Operator::Lt => (self.bound().is_some(), "exactly one whole number"),
        };
        let cause = format!("the operator {:?} takes {wanted}", self.operator);
        if fits { Ok(()) } else { Err(SpecError::new(cause, "correct the values or the operator")) }
    }

    fn check_on_field(&self) -> Result<()> {
        let fix = format!("use {NODE_NAME_FIELD}, or matchExpressions for a label");
        require(self.key == NODE_NAME_FIELD, &self.key, "a field that can select a node", &fix)?;
        if !matches!(self.operator, Operator::In | Operator::NotIn) {
            let cause = format!("the operator {:?} does not apply to a field", self.operator);
            return Err(SpecError::new(cause, "use In or NotIn"));
        }
        self.check_on_label()
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.key, self.operator)?;
        if self.values.is_empty() { Ok(()) } else { write!(f, " [{}]", self.values.join(", ")) }
    }
}
