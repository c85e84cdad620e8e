//! etcd's settings from its flags, its environment and its configuration file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::yaml::{read_yaml, text_of};

/// etcd's settings, each under the name of its environment variable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options(pub BTreeMap<String, String>);

fn variable(flag: &str) -> String {
    format!("ETCD_{}", flag.to_uppercase().replace('-', "_"))
}

/// The name by which an operator knows the setting: its flag, if it has one.
pub fn name_of(variable: &str) -> String {
    variable.strip_prefix("ETCD_").map_or(variable.into(), |flag| flag.to_lowercase().replace('_', "-"))
}

impl Options {
    /// Reads the flags and the variables. A flag overrides a variable.
    pub fn new(args: &[String], env: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut options = Self(env.into_iter().filter(|(_, value)| !value.is_empty()).collect());
        let mut args = args.iter().peekable();
        while let Some(arg) = args.next() {
            let flag =
                arg.strip_prefix('-').with_context(|| format!("etcd's argument {arg:?} is not a flag"))?;
            let is_value = |next: &&String| !next.starts_with('-') || next.parse::<i64>().is_ok();
            let (flag, value) = flag
                .split_once('=')
                .unwrap_or_else(|| (flag, args.next_if(is_value).map_or("true", String::as_str)));
            options.0.insert(variable(flag.trim_start_matches('-')), value.into());
        }
        Ok(options)
    }

    /// Replaces the settings by those of a configuration file. With one, etcd reads no flag and none of their
    /// variables.
    pub fn replace_with_file(&mut self, path: &Path) -> Result<()> {
        self.0.retain(|name, _| !name.starts_with("ETCD_") || name == "ETCD_UNSUPPORTED_ARCH");
        for (key, value) in read_yaml(path)? {
            match (key.as_str(), &value) {
                ("client-transport-security" | "peer-transport-security", Value::Object(tls)) => {
                    let side = if key.starts_with("peer") { "peer-" } else { "" };
                    self.0.extend(
                        tls.iter().map(|(key, value)| (variable(&format!("{side}{key}")), text_of(value))),
                    );
                }
                // The file counts a duration in nanoseconds, and a flag wants the unit.
                (_, Value::Number(count)) if is_duration(&key) => {
                    _ = self.0.insert(variable(&key), format!("{count}ns"))
                }
                _ => _ = self.0.insert(variable(&key), text_of(&value)),
            }
        }
        self.0.retain(|_, value| !value.is_empty());
        Ok(())
    }

    pub fn take(&mut self, flag: &str) -> Option<String> {
        self.0.remove(&variable(flag)).filter(|value| !value.is_empty())
    }
}

fn is_duration(key: &str) -> bool {
    let in_milliseconds =
        matches!(key, "heartbeat-interval" | "election-timeout") || key.starts_with("proxy");
    !in_milliseconds
        && ["-interval", "-timeout", "-time", "-duration", "-delay"].iter().any(|end| key.ends_with(end))
}

pub fn is_on(value: &str) -> bool {
    matches!(value.to_lowercase().as_str(), "true" | "t" | "1")
}
