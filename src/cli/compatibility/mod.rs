//! Tests that check today's code against what earlier releases stored, and against what programs rely on.

mod fixtures;
mod member;
mod probe;
mod schema;
#[path = "../../../tests/compatibility/snapshot.rs"]
mod snapshot;
mod surface;

use std::path::{Path, PathBuf};

/// A path in the fixtures that 0.1.0 wrote.
fn format_1(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(path)
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
