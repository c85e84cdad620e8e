//! Reading a manifest or a configuration file, whatever fields it has.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

const LARGEST_FILE: u64 = 1 << 20;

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
