//! Reads a spec that a person wrote: bytes to `text`, to a `tree`, to the one `document` that is a
//! cluster, to a checked `spec`.

mod document;
mod field;
mod pod;
mod security;
mod spec;
mod text;
mod tree;
mod upkeep;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use self::field::Notes;
use super::{Cluster, SpecError};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reading {
    pub cluster: Cluster,
    /// Each begins with the field that it is about.
    pub warnings: Vec<String>,
}

/// Reads a file or a pipe. An endless one is refused once it passes the size limit.
pub fn read_file(path: &Path) -> Result<Reading, SpecError> {
    let origin = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(text::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(
        |cause| {
            SpecError::new(format!("cannot be read: {cause}"), "give the path of a readable file")
                .in_file(&origin)
        },
    )?;
    read_bytes(&bytes, &origin)
}

/// Reads YAML or JSON. `origin` is the name that errors give it.
pub fn read_bytes(bytes: &[u8], origin: &str) -> Result<Reading, SpecError> {
    read(bytes).map_err(|error| error.in_file(origin))
}

fn read(bytes: &[u8]) -> Result<Reading, SpecError> {
    let documents = tree::parse(&text::decode(bytes)?)?;
    let notes = Notes::default();
    let cluster = document::read_cluster(&documents, &notes)?;
    let mut warnings = cluster.spec.check().map_err(|error| notes.locate(error))?;
    warnings.extend(notes.into_warnings());
    Ok(Reading { cluster, warnings })
}
