//! What the test binaries share. Each includes it with `#[path]`, and uses only a part.
#![allow(dead_code)]

use std::io::Write;
use std::path::PathBuf;

use etcd_warden::lab::Lab;

pub const WARDEN: &str = env!("CARGO_BIN_EXE_etcd-warden");

/// Where `scripts/setup` installs.
pub fn tools() -> PathBuf {
    let in_home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from);
    std::env::var_os("ETCD_WARDEN_TOOLS").map_or(cache.join("etcd-warden"), PathBuf::from)
}

/// It holds `VERSION/etcd`.
pub fn etcd_dir() -> PathBuf {
    tools().join("etcd")
}

/// A lab on that etcd, such as "3.5", or `None` after `missing`.
pub fn lab(version: &str) -> Option<Lab> {
    let make =
        || Lab::new(WARDEN.into(), Some(etcd_dir()), Some(version.parse().map_err(anyhow::Error::msg)?));
    make().inspect_err(|error| missing(&format!("a lab on etcd {version} ({error:#})"))).ok()
}

/// The library to preload for a wrong clock, or `None` after `missing`.
pub fn faketime() -> Option<String> {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    if !PathBuf::from(&library).exists() {
        missing("libfaketime");
        return None;
    }
    Some(library)
}

/// Says that a test is skipped, past the harness's capture. In CI, fails it.
#[track_caller]
pub fn missing(what: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} needs {what}; scripts/setup installs it");
    writeln!(std::io::stderr(), "SKIPPED {test}: it needs {what}; scripts/setup installs it").ok();
}
