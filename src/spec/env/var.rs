//! One variable of `pod.etcdEnv`.

use serde::{Deserialize, Serialize};

use crate::spec::is_default;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EnvVar {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
}
