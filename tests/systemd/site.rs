//! Hosts on one bridge, inside the test's own network namespace.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use etcd_warden::lab::Lab;

use crate::host::Host;
use crate::isolation::{output, package};
use crate::support;

const NET: &str = "192.0.2";
/// Where the lab runs its boot member.
const BRIDGE: u8 = 10;

pub struct Site {
    /// Before the lab, whose folder holds their disks, so that they are dropped first.
    pub hosts: Vec<Host>,
    pub lab: Lab,
    began: Instant,
}

fn ip(words: &str) -> Result<String> {
    output(Command::new("ip").args(words.split(' ')))
}

impl Site {
    pub fn new(count: u8, etcd: &str) -> Result<Self> {
        let etcd = Some(etcd.parse().map_err(anyhow::Error::msg)?);
        let lab = Lab::in_subnet([192, 0, 2], support::WARDEN.into(), Some(support::etcd_dir()), etcd)?;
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
    pub fn report(&self) {
        let scripts = [
            "etcd-warden status",
            "journalctl --quiet --no-hostname --unit 'etcd-warden*' --lines 20",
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
