//! The units that start after a member and stop before it, such as an API server. They name the member's unit
//! in `After=`, and adoption or release changes that name, so the new unit names them in `Before=`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::paths::write_file;
use super::standalone::Findings;
use crate::fs::remove_durably;
use crate::runtime::systemd::{self, Service};

pub const DROP_IN: &str = "adopted-order.conf";
/// The targets that systemd orders after every enabled service by itself.
const IMPLIED: [&str; 3] = ["shutdown.target", "multi-user.target", "default.target"];
/// What the member's unit waits for.
const AWAITED: [&str; 3] = ["network-online.target", "basic.target", "etcd-warden.service"];

pub struct Followers(BTreeSet<String>);

impl Followers {
    /// The units that are ordered after `unit`, whichever of the two says so.
    pub async fn of(unit: &str) -> Result<Self> {
        let later = Service::named(unit)?.related("Before").await?;
        Ok(Self(later.into_iter().filter(|other| !IMPLIED.contains(&other.as_str())).collect()))
    }

    /// Drops those that the member's unit waits for. At boot systemd would leave a unit of such a cycle out.
    pub async fn without_cycles(mut self, findings: &mut Findings) -> Result<Self> {
        let (mut seen, mut unvisited) = (BTreeSet::new(), Vec::from(AWAITED.map(String::from)));
        while !self.0.is_empty()
            && let Some(unit) = unvisited.pop()
        {
            if self.0.remove(&unit) {
                let why = "it starts after etcd, and the member's unit waits for it, with the network or the warden";
                findings.lose(&unit, why);
            }
            let earlier = Service::named(&unit)?.related("After").await?;
            unvisited.extend(earlier.into_iter().filter(|other| seen.insert(other.clone())));
        }
        Ok(self)
    }

    pub fn names(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| Vec::from_iter(self.0.iter().map(String::as_str)).join(" "))
    }

    /// A `[Unit]` section with their `Before=`, to append to a unit.
    pub fn section(&self) -> Option<String> {
        self.names().map(|names| format!("\n[Unit]\nBefore={names}\n"))
    }

    /// Saves the order in a drop-in of the member's unit, since the warden overwrites the unit itself.
    pub fn keep(&self, state_dir: &Path) -> Result<()> {
        let dir = systemd::unit_dir()?.join(format!("{}.d", systemd::member_unit_name(state_dir)));
        let path = dir.join(DROP_IN);
        let Some(section) = self.section() else { return remove_durably(&path).map(drop) };
        let text = format!("# These came after the unit that `etcd-warden adopt` took over.\n{section}");
        write_file(&path, text.as_bytes(), 0o644)
    }
}
