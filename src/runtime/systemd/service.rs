//! Any unit, as `adopt` and `release` read, stop and start it.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use zbus::OwnedVariant;

use super::bus::{Bus, Job, MANAGER, MANAGER_PATH, PROPERTIES, SERVICE, UNIT, unit_path};
use super::limits;
use super::manager::Manager;
use crate::spec::Resources;

/// The timeout of a call or a job: longer than systemd gives a unit to stop.
const LIMIT: Duration = Duration::from_mins(2);
const UNIT_TYPES: &str = "service socket target device mount automount swap timer path slice scope";

/// A unit of this user's systemd, which need not exist.
pub struct Service {
    bus: Bus,
}

impl Service {
    pub fn named(name: &str) -> Result<Self> {
        Ok(Self { bus: Bus::new(&Manager::of_this_user()?, &with_type(name), LIMIT) })
    }

    /// Whether a service of that name has a main process.
    /// It fails only if the system's systemd is there and cannot be reached, since a user may well have none.
    pub async fn is_running(name: &str) -> Result<bool> {
        let Ok(mut service) = Self::named(name) else { return Ok(false) };
        if nix::unistd::geteuid().is_root() {
            service.bus.call(MANAGER_PATH, PROPERTIES, "Get", &(MANAGER, "Version")).await?;
        }
        Ok(service.main_pid().await.is_ok_and(|pid| pid != 0))
    }

    /// The unit's own name, where it was named by an alias.
    pub async fn id(&mut self) -> Result<String> {
        self.bus.property(UNIT, "Id").await
    }

    /// The main process, or 0.
    pub async fn main_pid(&mut self) -> Result<u32> {
        self.bus.property(SERVICE, "MainPID").await
    }

    pub async fn restarts(&mut self) -> Result<u32> {
        self.bus.property(SERVICE, "NRestarts").await
    }

    /// The units in a relation to this one, such as `Before` or `RequiredBy`.
    pub async fn related(&mut self, relation: &str) -> Result<Vec<String>> {
        self.bus.property(UNIT, relation).await
    }

    pub async fn drop_ins(&mut self) -> Result<Vec<String>> {
        self.bus.property(UNIT, "DropInPaths").await
    }

    /// The unit's file followed by its drop-ins, as `systemctl cat` shows them.
    pub async fn text(&mut self) -> Result<String> {
        let fragment: String = self.bus.property(UNIT, "FragmentPath").await?;
        let mut text = String::new();
        for path in [fragment].into_iter().chain(self.drop_ins().await?).filter(|path| !path.is_empty()) {
            let bytes = fs::read(&path).with_context(|| format!("cannot read {path}"))?;
            // The empty line ends a continued last line.
            text.extend([&*String::from_utf8_lossy(&bytes), "\n\n"]);
        }
        ensure!(!text.is_empty(), "{} has no file", self.bus.unit);
        Ok(text)
    }

    pub async fn resources(&mut self) -> Result<Resources> {
        // All are read at once, because not every release of systemd has each of these.
        let reply = self.bus.call(&unit_path(&self.bus.unit), PROPERTIES, "GetAll", &(SERVICE,)).await?;
        let mut all: HashMap<String, OwnedVariant> = reply.body().deserialize()?;
        // The largest value stands for "infinity" or "not set".
        let amount =
            |name: &str| u64::try_from(all.remove(name)?).ok().filter(|it| (1..u64::MAX).contains(it));
        Ok(limits::resources(amount))
    }

    pub async fn reload(&mut self) -> Result<()> {
        self.bus.reload().await
    }

    /// Makes the links of its `[Install]` section. They count from the next reload.
    pub async fn enable(&mut self) -> Result<()> {
        let (until_reboot, force) = (false, false);
        let body = (vec![self.bus.unit.clone()], until_reboot, force);
        self.bus.call(MANAGER_PATH, MANAGER, "EnableUnitFiles", &body).await.map(drop)
    }

    /// Has it started, and does not wait for that.
    pub async fn start(&mut self) -> Result<()> {
        self.bus.queue(Job::Start).await.map(drop)
    }

    /// Stops it if systemd has loaded it, and returns once it has stopped.
    pub async fn stop(&mut self) -> Result<()> {
        if self.bus.property::<String>(UNIT, "LoadState").await? == "loaded" {
            self.bus.run(Job::Stop, LIMIT).await?;
            self.bus.forget_failure().await;
        }
        Ok(())
    }
}

/// Completes a name as `systemctl` does: one with no type is a service's.
fn with_type(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((_, suffix)) if UNIT_TYPES.split(' ').any(|it| it == suffix) => name.into(),
        _ => format!("{name}.service"),
    }
}

#[test]
fn a_name_with_no_type_is_a_services() {
    assert_eq!(with_type("etcd"), "etcd.service");
    assert_eq!(with_type("etcd-3.5"), "etcd-3.5.service");
    assert_eq!(with_type("etcd@main.service"), "etcd@main.service");
    assert_eq!(with_type("basic.target"), "basic.target");
}
