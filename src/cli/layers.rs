//! Tests that the source follows its architecture: which folder may use which, and that the planner is pure.

use std::collections::BTreeSet;

use super::manual::{files_below, in_backticks, in_checkout, read, table};

fn source_of(folder: &str) -> String {
    files_below(&in_checkout("src").join(folder)).iter().map(|file| read(file)).collect()
}

#[test]
fn each_folder_is_in_the_architectures_table_and_uses_only_what_that_allows() {
    let rows = table("docs/architecture.md", "folder in `src/`");
    let folders: Vec<_> = rows.iter().map(|(cell, _)| cell.trim_matches(['`', '/'])).collect();
    let found = in_checkout("src").read_dir().unwrap().map(Result::unwrap).filter(|it| it.path().is_dir());
    let found: BTreeSet<_> = found.map(|it| it.file_name().into_string().unwrap()).collect();
    assert_eq!(found, folders.iter().map(ToString::to_string).collect());
    for (index, (folder, (_, row))) in folders.iter().zip(&rows).enumerate() {
        let rule = row.rsplit(" | ").next().unwrap();
        let allowed =
            if rule.contains("the above") { folders[..index].to_vec() } else { in_backticks(rule).collect() };
        let source = source_of(folder);
        for other in folders.iter().filter(|other| *other != folder && !allowed.contains(other)) {
            let is_used = ["::", ";"].iter().any(|end| source.contains(&format!("crate::{other}{end}")));
            assert!(!is_used, "src/{folder} uses {other}");
        }
    }
}

#[test]
fn the_planner_and_the_model_do_no_io_read_no_clock_and_draw_no_random_number() {
    let io = ["std::fs", "std::io", "std::env", "std::process", "TcpStream", "tracing", "println!"];
    let concurrency = ["std::thread", "tokio", "async fn"];
    let time_and_chance = ["Instant", "SystemTime", "::now()", "fastrand"];
    let effects = [&io[..], &concurrency, &time_and_chance].concat();
    for folder in ["model", "plan"] {
        let source = source_of(folder);
        let found: Vec<_> = effects.iter().filter(|effect| source.contains(**effect)).collect();
        assert!(found.is_empty(), "src/{folder} uses {found:?}");
    }
}
