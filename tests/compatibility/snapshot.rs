//! Comparing a text with its file in `tests/snapshots/`. The library's own tests include this too.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

const UPDATE: &str = "ETCD_WARDEN_UPDATE_SNAPSHOTS";

pub fn path_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(name).with_extension("txt")
}

pub fn hold(name: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let path = path_of(name);
    let now: String = lines.into_iter().map(|line| format!("{}\n", line.as_ref().trim_end())).collect();
    if std::env::var_os(UPDATE).is_some() {
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&path, &now)?;
    }
    let held = fs::read_to_string(&path).unwrap_or_default();
    let only_in = |sign: &str, one: &str, other: &str| -> String {
        let lines = one.lines().filter(|line| !other.lines().any(|same| same == *line));
        lines.map(|line| format!("{sign} {line}\n")).collect()
    };
    ensure!(
        held == now,
        "{} no longer holds:\n{}{}What is gone may break a program that follows the manual. \
         If the change is meant, run this test with {UPDATE}=1",
        path.display(),
        only_in("-", &held, &now),
        only_in("+", &now, &held),
    );
    Ok(())
}
