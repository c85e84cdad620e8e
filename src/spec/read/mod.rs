//! Reads a spec that a person wrote. The stages are modules: bytes to `text`, to a `tree`, to the one
//! `document` that is a cluster, to a checked `spec`.

mod backup;
mod document;
mod field;
mod location;
mod pod;
mod spec;
mod text;
mod tree;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use self::field::Notes;
use super::{EtcdCluster, Result, Spec, SpecError};

/// The result of reading a spec: the cluster, and what was noticed on the way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub cluster: EtcdCluster,
    /// Warnings, each beginning with the field that it is about.
    pub warnings: Vec<String>,
    /// The flags that are written as false. The spec does not tell those from the ones that are left out.
    pub switched_off: BTreeSet<String>,
}

type Check = fn(&Spec) -> Result<()>;

/// Reads a file or a pipe. An endless one is refused once it passes the size limit.
pub fn read_file(path: &Path) -> Result<Reading> {
    read_path(path, |spec| spec.check_on(None))
}

/// Reads YAML or JSON. `origin` is the name that errors give it.
pub fn read_bytes(bytes: &[u8], origin: &str) -> Result<Reading> {
    read(bytes, |spec| spec.check_on(None)).map_err(|error| error.in_file(origin))
}

/// As [`read_file`], but checks only [`Spec::check_form`].
/// A warden leaves the members' settings to the planner, since its cluster may run with them already.
pub fn read_form_of_file(path: &Path) -> Result<Reading> {
    read_path(path, Spec::check_form)
}

/// As [`read_form_of_file`], for a spec that comes from no file.
pub fn read_form_of_bytes(bytes: &[u8]) -> Result<Reading> {
    read(bytes, Spec::check_form)
}

fn read_path(path: &Path, check: Check) -> Result<Reading> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(text::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| {
            SpecError::new(format!("cannot be read: {cause}"), "give the path of a readable file")
        })
        .and_then(|_| read(&bytes, check))
        .map_err(|error| error.in_file(&path.display().to_string()))
}

fn read(bytes: &[u8], check: Check) -> Result<Reading> {
    let documents = tree::parse(&text::decode(bytes)?)?;
    let notes = Notes::default();
    let cluster = document::read_cluster(&documents, &notes)?;
    check(&cluster.spec).map_err(|error| notes.locate(error))?;
    let warnings = [cluster.spec.warnings(), notes.warnings.take()].concat();
    Ok(Reading { cluster, warnings, switched_off: notes.switched_off.take() })
}
