//! A network namespace for each host, on a bridge, all inside namespaces that are private to the test.
//! The rig itself sits on the bridge, and no partition keeps it from a host.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::Lab;

use crate::record::{HOSTS, Host};
use crate::support::{self, output};

pub const SUBNET: [u8; 3] = [192, 0, 2];
const ISOLATED: &str = "CHAOS_ISOLATED";
/// The lab's client, peer and warden ports. Connections come from higher ones.
const SERVICE_PORTS: &str = "22379-22390";
const PEER_PORT: u16 = 22380;

/// What does not get from one side to the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Block {
    /// Packets, in both directions.
    Everything,
    /// Packets in one direction, so that requests may arrive while their replies do not.
    Packets,
    /// Connections opened from that side. Those opened from the other side work.
    Connections,
}

fn address(host: Host) -> String {
    let [a, b, c] = SUBNET;
    format!("{a}.{b}.{c}.{host}")
}

/// The words that run a command on this host.
pub fn enter(host: Host) -> [String; 2] {
    ["nsenter".into(), format!("--net=/run/netns/host-{host}")]
}

fn ip(args: &str) -> Result<()> {
    output(Command::new("ip").args(args.split(' '))).map(drop)
}

fn run_on(host: Host, program: &str, args: &[&str]) -> Result<()> {
    let [nsenter, namespace] = enter(host);
    output(Command::new(nsenter).arg(namespace).arg(program).args(args)).map(drop)
}

/// A lab on hosts of its own, inside the namespaces. Outside them it runs this test again within, and gives none.
pub fn isolated_lab(version: &str, warden: PathBuf) -> Result<Option<Lab>> {
    if support::lab(version).is_none() {
        return Ok(None);
    }
    if !is_isolated() {
        return run_this_test_isolated().map(|()| None);
    }
    build()?;
    Lab::in_subnet(SUBNET, warden, Some(support::etcd_dir()), version.parse().ok()).map(Some)
}

fn is_isolated() -> bool {
    std::env::var_os(ISOLATED).is_some()
}

/// With a PID namespace too, so that no process outlives the test, however it ends.
fn unshare() -> Command {
    let mut command = Command::new("unshare");
    if !nix::unistd::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // An unprivileged user's PATH may lack `ip` and `nft`.
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default()));
    command
}

fn run_this_test_isolated() -> Result<()> {
    let trial =
        unshare().args(["sh", "-c", "ip link add name trial type bridge && nft add table t"]).output();
    if !trial.is_ok_and(|trial| trial.status.success()) {
        support::missing("unshare, ip and nft (scripts/setup network), and the right to make namespaces");
        return Ok(());
    }
    let name = std::thread::current().name().context("the test has no name")?.to_owned();
    // The shell is process 1, and reaps the members whose wardens were killed.
    let status = unshare()
        .args(["sh", "-c", r#""$@"; exit $?"#, "init"])
        .arg(std::env::current_exe()?)
        .args(["--exact", &name, "--nocapture", "--quiet"])
        .env(ISOLATED, "1")
        .status()?;
    ensure!(status.success(), "the chaos run failed; see its report above");
    Ok(())
}

fn build() -> Result<()> {
    output(Command::new("mount").args(["-t", "tmpfs", "tmpfs", "/run"]))?;
    ip("link set lo up")?;
    ip("link add name lan type bridge")?;
    ip("link set lan up")?;
    // The lab's writers try all of its nine addresses, and should be refused at once where there is no host.
    for spare in (1..=9).filter(|number| !HOSTS.contains(number)) {
        ip(&format!("address add {}/24 dev lan", address(spare)))?;
    }
    for host in HOSTS {
        ip(&format!("netns add host-{host}"))?;
        ip(&format!("link add name port-{host} type veth peer name eth0 netns host-{host}"))?;
        ip(&format!("link set port-{host} master lan up"))?;
        let own = format!("address add {}/24 dev eth0", address(host));
        for args in [&own, "link set eth0 up", "link set lo up"] {
            run_on(host, "ip", &Vec::from_iter(args.split(' ')))?;
        }
    }
    Ok(())
}

pub fn cut(name: &str, from: &[Host], to: &[Host], block: Block) -> Result<()> {
    for host in HOSTS {
        let chain = "input { type filter hook input priority 0; }";
        let mut script = format!("add table ip {name}; add chain ip {name} {chain}");
        let strangers = match block {
            _ if to.contains(&host) => from,
            Block::Everything => to,
            Block::Packets | Block::Connections => &[],
        };
        let only = match block {
            Block::Connections => format!("tcp dport {SERVICE_PORTS}"),
            Block::Everything | Block::Packets => String::new(),
        };
        for stranger in strangers {
            write!(script, "; add rule ip {name} input ip saddr {} {only} drop", address(*stranger))?;
        }
        run_on(host, "nft", &[&script])?;
    }
    Ok(())
}

pub fn mend(name: &str) -> Result<()> {
    HOSTS.into_iter().try_for_each(|host| mend_host(name, host))
}

/// Drops the host's raft traffic alone, so that clients still reach its member.
pub fn cut_off_member(name: &str, host: Host) -> Result<()> {
    let chain = "input { type filter hook input priority 0; }";
    let rules = ["dport", "sport"].map(|end| format!("add rule ip {name} input tcp {end} {PEER_PORT} drop"));
    run_on(host, "nft", &[&format!("add table ip {name}; add chain ip {name} {chain}; {}", rules.join("; "))])
}

pub fn mend_host(name: &str, host: Host) -> Result<()> {
    run_on(host, "nft", &[&format!("delete table ip {name}")])
}
