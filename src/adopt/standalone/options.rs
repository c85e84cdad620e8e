//! etcd's settings from its flags, its environment and its configuration file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use crate::spec::variable_of;

const LARGEST_FILE: u64 = 1 << 20;

/// etcd's settings, each under the name of its environment variable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options(pub BTreeMap<String, String>);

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
            options.set(flag.trim_start_matches('-'), value.into());
        }
        Ok(options)
    }

    /// Reads a configuration file in place of the flags and their variables, which etcd then ignores.
    pub fn replace_with_file(&mut self, path: &Path) -> Result<()> {
        self.0.retain(|name, _| !name.starts_with("ETCD_") || name == "ETCD_UNSUPPORTED_ARCH");
        for (key, value) in read_yaml(path)? {
            match (key.as_str(), &value) {
                ("client-transport-security" | "peer-transport-security", Value::Object(tls)) => {
                    let side = if key.starts_with("peer") { "peer-" } else { "" };
                    for (key, value) in tls {
                        self.set(&tls_flag(side, key), text_of(value));
                    }
                }
                // The file counts a duration in nanoseconds, and a flag wants the unit.
                (_, Value::Number(count)) if is_duration(&key) => self.set(&key, format!("{count}ns")),
                _ => self.set(&key, text_of(&value)),
            }
        }
        self.0.retain(|_, value| !value.is_empty());
        Ok(())
    }

    fn set(&mut self, flag: &str, value: String) {
        self.0.insert(variable_of(flag), value);
    }

    pub fn take(&mut self, flag: &str) -> Option<String> {
        self.0.remove(&variable_of(flag)).filter(|value| !value.is_empty())
    }
}

/// The flag for a key of a configuration file's `transport-security`. `side` is `peer-` or empty.
fn tls_flag(side: &str, key: &str) -> String {
    match (side, key.starts_with("allowed-")) {
        ("", true) => format!("client-cert-{key}"),
        (_, true) => format!("{side}cert-{key}"),
        (_, false) => format!("{side}{key}"),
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

/// Reads a manifest or a configuration file, whatever fields it has.
pub fn read_yaml(path: &Path) -> Result<Map<String, Value>> {
    let read = || {
        let file = path.metadata()?;
        ensure!(file.is_file() && file.len() <= LARGEST_FILE, "it is not a file of up to 1 MiB");
        Ok(serde_saphyr::from_slice(&std::fs::read(path)?)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
