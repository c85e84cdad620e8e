//! Hosts on one bridge, inside the test's own network namespace.
//! Each test runs itself again under `scripts/isolate`, so nothing that it starts outlives it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use etcd_warden::lab::Lab;

use crate::host::Host;
use crate::support::{self, ROOT, output};

const PACKAGE: &str = "ETCD_WARDEN_TEST_PACKAGE";
const NOT_ALLOWED: i32 = 125;
const NET: &str = "192.0.2";
/// Where the lab runs its boot member.
const BRIDGE: u8 = 10;

pub struct Site {
    /// Before the lab, whose folder holds their disks, so that they are dropped first.
    pub hosts: Vec<Host>,
    pub lab: Lab,
    began: Instant,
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
        let mut deb = Command::new(Path::new(ROOT).join("scripts/deb"));
        deb.args(["--binary", support::WARDEN, "--out"]).arg(dir);
        deb.env("DPKG_DEB_COMPRESSOR_TYPE", "gzip").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
        fs::rename(output(&mut deb)?, &package)?;
        fs::write(built_for, run)?;
    }
    Ok(package)
}

/// Hands `test` as many hosts as it names, each booted, and with that etcd and the package installed.
pub fn on_hosts<const N: usize>(etcd: &str, test: fn(&Site, &[Host; N]) -> Result<()>) -> Result<()> {
    if is_isolated() {
        return with_hosts(etcd, test);
    }
    if !has(&["systemctl", "dbus-daemon", "dpkg-shlibdeps", "ip"]) || support::lab(etcd).is_none() {
        return Ok(());
    }
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let ran =
        again_in_isolation(&[])?.args(["--exact", &name, "--nocapture", "--include-ignored"]).output()?;
    let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    if ran.status.code() == Some(NOT_ALLOWED) {
        support::missing(&format!("isolation ({})", said.trim()));
        return Ok(());
    }
    println!("{said}");
    ensure!(ran.status.success() && said.contains(" 1 passed"), "{name} failed in isolation");
    Ok(())
}

pub fn is_isolated() -> bool {
    std::process::id() == 1 && std::env::var_os(PACKAGE).is_some()
}

/// The command that runs this program under `scripts/isolate`, through the words of `wrapper`.
pub fn again_in_isolation(wrapper: &[String]) -> Result<Command> {
    let mut again = Command::new("setpriv");
    again.args(["--pdeathsig", "TERM"]).arg(Path::new(ROOT).join("scripts/isolate"));
    again.args(wrapper).arg(std::env::current_exe()?).env(PACKAGE, package()?);
    Ok(again)
}

/// As [`on_hosts`], for a program that is in isolation already.
pub fn with_hosts<const N: usize, T>(
    etcd: &str,
    work: impl FnOnce(&Site, &[Host; N]) -> Result<T>,
) -> Result<T> {
    let site = Site::new(N.try_into()?, etcd)?;
    work(&site, site.hosts[..].try_into()?).inspect_err(|_| site.report())
}

pub fn ip(words: &str) -> Result<String> {
    output(Command::new("ip").args(words.split(' ')))
}

/// A lab whose nodes have the hosts' addresses.
pub fn lab(etcd: &str) -> Result<Lab> {
    let etcd = Some(etcd.parse().map_err(anyhow::Error::msg)?);
    Lab::in_subnet([192, 0, 2], support::WARDEN.into(), Some(support::etcd_dir()), etcd)
}

impl Site {
    fn new(count: u8, etcd: &str) -> Result<Self> {
        let lab = lab(etcd)?;
        ip("link add switch up type bridge")?;
        ip(&format!("address add {NET}.{BRIDGE}/24 dev switch"))?;
        let mut site = Self { hosts: vec![], lab, began: Instant::now() };
        for number in 1..=count {
            site.hosts.push(site.add_host(number)?);
        }
        Ok(site)
    }

    pub fn add_host(&self, number: u8) -> Result<Host> {
        let (name, address) = (format!("master-{number}"), format!("{NET}.{number}"));
        ip(&format!("netns add {name}"))?;
        ip(&format!("link add {name} up master switch type veth peer name eth0 netns {name}"))?;
        ip(&format!("-n {name} address add {address}/24 dev eth0"))?;
        ip(&format!("-n {name} link set eth0 up"))?;
        ip(&format!("-n {name} route add default via {NET}.{BRIDGE}"))?;
        let host = Host::new(&name, &address, &self.lab.dir().join("disks"));
        self.install(&host)?;
        Ok(host)
    }

    /// Boots a host with an empty disk, and gives it etcd and the package.
    pub fn install(&self, host: &Host) -> Result<()> {
        host.boot()?;
        host.receive(&self.lab.etcd, "/usr/local/bin/etcd")?;
        host.receive(&package()?, "/root/etcd-warden.deb")?;
        host.sh("dpkg --force-unsafe-io --no-triggers --install /root/etcd-warden.deb").map(drop)
    }

    /// Names the part of a long test that a failure belongs to.
    pub fn step(&self, what: &str) {
        println!("{:5.1}s  {what}", self.began.elapsed().as_secs_f32());
    }

    /// Prints each running host's `status`, the end of its warden's log, and the end of its journal.
    fn report(&self) {
        let scripts = [
            "etcd-warden status",
            "journalctl --quiet --no-hostname --unit 'etcd-warden*' --lines 20",
            "tail --verbose --lines 15 /var/log/pods/*_etcd-warden-*/*/*.log",
            r#"journalctl --quiet --no-hostname | grep -v '"level":"\(info\|warn\)' | tail -n 30"#,
        ];
        for host in self.hosts.iter().filter(|host| host.is_on()) {
            for script in scripts {
                let said =
                    host.sh(&format!("{script} 2>&1 || true")).unwrap_or_else(|error| format!("{error:#}"));
                println!("--- on {}: {script}\n{said}", host.name);
            }
        }
    }
}
