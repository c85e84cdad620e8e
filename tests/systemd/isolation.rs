//! Each test runs itself again under `scripts/isolate`, so nothing that it starts outlives it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

use crate::site::Site;
use crate::support;

pub const REPO: &str = env!("CARGO_MANIFEST_DIR");
const PACKAGE: &str = "ETCD_WARDEN_TEST_PACKAGE";
const NOT_ALLOWED: i32 = 125;

/// Its standard output, if it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| anyhow!("{command:?}: {error}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    Ok(stdout.trim_end().into())
}

pub fn has(programs: &[&str]) -> bool {
    let absent = programs.iter().find(|program| Command::new(program).arg("--version").output().is_err());
    absent.inspect(|program| support::missing(program)).is_none()
}

/// The package of the binary under test. Each test is a process, and the first of a run builds it for all.
pub fn package() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os(PACKAGE) {
        return Ok(path.into());
    }
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (package, built_for) = (dir.join("etcd-warden.deb"), dir.join("etcd-warden.deb.run"));
    let run = std::env::var("NEXTEST_RUN_ID").unwrap_or(std::process::id().to_string());
    let lock = File::open(dir)?;
    lock.lock()?;
    if !fs::read_to_string(&built_for).is_ok_and(|last| last == run) {
        let mut deb = Command::new(Path::new(REPO).join("scripts/deb"));
        deb.args(["--binary", support::WARDEN, "--out"]).arg(dir);
        deb.env("DPKG_DEB_COMPRESSOR_TYPE", "gzip").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
        fs::rename(output(&mut deb)?, &package)?;
        fs::write(built_for, run)?;
    }
    Ok(package)
}

/// With that many hosts, each booted, and with that etcd and the package installed.
pub fn on_hosts(count: u8, etcd: &str, test: fn(&Site) -> Result<()>) -> Result<()> {
    if std::process::id() == 1 && std::env::var_os(PACKAGE).is_some() {
        let site = Site::new(count, etcd)?;
        return test(&site).inspect_err(|_| site.report());
    }
    if !has(&["systemctl", "dbus-daemon", "dpkg-shlibdeps", "ip"]) || support::lab(etcd).is_none() {
        return Ok(());
    }
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let mut again = Command::new("setpriv");
    again.args(["--pdeathsig", "TERM"]).arg(Path::new(REPO).join("scripts/isolate"));
    again.arg(std::env::current_exe()?).args(["--exact", &name, "--nocapture"]).env(PACKAGE, package()?);
    let ran = again.output()?;
    let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    if ran.status.code() == Some(NOT_ALLOWED) {
        support::missing(&format!("isolation ({})", said.trim()));
        return Ok(());
    }
    println!("{said}");
    ensure!(ran.status.success() && said.contains(" 1 passed"), "{name} failed in isolation");
    Ok(())
}
