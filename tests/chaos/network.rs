//! A network namespace for each host, on a bridge, all inside namespaces that are private to the test.
//! The rig itself sits on the bridge, and no partition keeps it from a host.

use std::fmt::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::record::{HOSTS, Host};
use crate::support;

pub const SUBNET: [u8; 3] = [192, 0, 2];
const ISOLATED: &str = "CHAOS_ISOLATED";
/// The lab's client, peer and warden ports. Connections come from higher ones.
const SERVICE_PORTS: &str = "22379-22390";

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

#[derive(Clone, Debug)]
pub struct Cut {
    pub from: Vec<Host>,
    pub to: Vec<Host>,
    pub block: Block,
}

fn address(host: Host) -> String {
    let [a, b, c] = SUBNET;
    format!("{a}.{b}.{c}.{host}")
}

/// The words that run a command on this host.
pub fn enter(host: Host) -> Vec<String> {
    vec!["nsenter".into(), format!("--net=/run/netns/host-{host}")]
}

fn run<Word: AsRef<str>>(words: impl IntoIterator<Item = Word>) -> Result<()> {
    let words: Vec<_> = words.into_iter().map(|word| word.as_ref().to_owned()).collect();
    let (program, args) = words.split_first().context("no command")?;
    let output =
        Command::new(program).args(args).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "`{}`: {}", words.join(" "), String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn ip(args: &str) -> Result<()> {
    run(["ip"].into_iter().chain(args.split(' ')))
}

pub fn is_isolated() -> bool {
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

pub fn run_this_test_isolated() -> Result<()> {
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

pub fn build() -> Result<()> {
    run(["mount", "-t", "tmpfs", "tmpfs", "/run"])?;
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
            run(enter(host).iter().map(String::as_str).chain(["ip"]).chain(args.split(' ')))?;
        }
    }
    Ok(())
}

pub fn cut(name: &str, cut: &Cut) -> Result<()> {
    for host in HOSTS {
        let mut script = format!(
            "add table ip {name}; add chain ip {name} input {{ type filter hook input priority 0; }}"
        );
        let strangers = match cut.block {
            _ if cut.to.contains(&host) => cut.from.as_slice(),
            Block::Everything => &cut.to,
            Block::Packets | Block::Connections => &[],
        };
        let only = match cut.block {
            Block::Connections => format!("tcp dport {SERVICE_PORTS}"),
            Block::Everything | Block::Packets => String::new(),
        };
        for stranger in strangers {
            write!(script, "; add rule ip {name} input ip saddr {} {only} drop", address(*stranger))?;
        }
        nft(host, script)?;
    }
    Ok(())
}

pub fn mend(name: &str) -> Result<()> {
    HOSTS.into_iter().try_for_each(|host| nft(host, format!("delete table ip {name}")))
}

fn nft(host: Host, script: String) -> Result<()> {
    run(enter(host).into_iter().chain(["nft".into(), script]))
}
