//! Tests that check today's code against what earlier releases stored, and against what programs rely on.

mod fixtures;
mod format_2;
mod member;
mod probe;
mod schema;
#[path = "../../../tests/compatibility/snapshot.rs"]
mod snapshot;
mod surface;

/// A path in the fixtures that 0.1.0 wrote.
fn format_1(path: &str) -> std::path::PathBuf {
    super::manual::in_checkout("tests/fixtures/format-1").join(path)
}
