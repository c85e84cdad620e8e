//! What `adopt` tells the operator, and what it needs their consent for.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::adopt::paths::way_to_start;
use crate::adopt::standalone::{Derived, Findings, Place, Standalone};
use crate::adopt::unit_order::Followers;
use crate::agent::start::Flags;
use crate::model::{Listener, Listeners};
use crate::plan::adopt::Migration;
use crate::problem::Problem;

/// Fails if a setting would be lost that `--without` does not name.
pub fn require_consent(findings: &Findings, without: &[String]) -> Result<()> {
    let open: Vec<_> = findings.losses.iter().filter(|(setting, _)| !is_among(without, setting)).collect();
    let lines: String = open.iter().map(|(setting, why)| format!("\n  {setting}: {why}")).collect();
    let names = open.iter().map(|(setting, _)| setting.as_str()).collect::<Vec<_>>().join(",");
    let fix = format!("change them first, or pass --without {names}");
    ensure!(open.is_empty(), Problem::new(format!("these settings cannot be carried over:{lines}"), fix));
    Ok(())
}

pub fn is_among(without: &[String], setting: &str) -> bool {
    without.iter().any(|it| it.trim().trim_start_matches('-') == setting)
}

pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// What is kept, replaced and lost. It is in YAML comments, so that the output of a dry run is a spec file.
pub fn summary(
    derived: &Derived,
    flags: &Flags,
    followers: Option<&Followers>,
    gateway: Option<SocketAddr>,
) -> String {
    let Derived { site, data_dir, findings, .. } = derived;
    let urls = [site.client_urls(), site.peer_urls()].concat().join(", ");
    let mut lines = vec![format!("kept: {urls}, {}", data_dir.display())];
    if site.addresses.is_some() {
        let Listeners { peers, clients, metrics } = site.listeners();
        let urls: Vec<_> = [clients, peers, metrics].concat().iter().map(Listener::url).collect();
        lines.push(format!("listens on: {}", urls.join(", ")));
    }
    lines.extend(derived.wal.iter().map(|wal| format!("write-ahead log: stays in {}", wal.log().display())));
    if site.tls {
        lines.extend(flags.secrets_dir.iter().map(|dir| format!("secrets: in {}", dir.display())));
    }
    lines.extend(followers.and_then(Followers::names).map(|names| format!("starts before: {names}")));
    lines.extend(
        gateway.map(|it| format!("gateway: takes {it} over from the member, so its clients need no change")),
    );
    if derived.spec.is_kubeadms() {
        lines.push(
            "kubeadm: etcd.yaml becomes a placeholder, by which `kubeadm upgrade` leaves etcd alone".into(),
        );
        lines.push(
            "kubeadm: `upgrade` then renews none of etcd's certificates, and `certs renew` still does".into(),
        );
    }
    let replaced = findings.replaced.iter().map(String::as_str).collect::<std::collections::BTreeSet<_>>();
    lines.push(format!("replaced by the warden's own: {}", Vec::from_iter(replaced).join(", ")));
    for (what, list) in [
        ("kept by a drop-in", &findings.unit_tuning.lines()),
        ("ignored by this version of etcd", &findings.ignored),
    ] {
        lines.extend((!list.is_empty()).then(|| format!("{what}: {}", list.join(", "))));
    }
    lines.extend(findings.losses.iter().map(|(setting, why)| format!("not carried over: {setting}: {why}")));
    lines.iter().map(|line| format!("# {}\n", one_line(line))).collect()
}

/// The lines to print once the member is adopted.
pub fn report(migration: &Migration, standalone: &Standalone, state_dir: &Path) -> Result<Vec<String>> {
    let (member, place, parking) = (&migration.member, &standalone.place, standalone.parking_place()?);
    let start = way_to_start(state_dir, matches!(place, Place::Unit { .. }));
    let parked = if matches!(place, Place::Pod { .. }) { "as" } else { "by" };
    Ok(vec![
        format!("adopted {} ({}) of cluster {}", member.name, member.id, migration.known.id),
        format!("{place} is parked {parked} {}", parking.display()),
        format!("unless this node's warden runs already, start it: {start}"),
    ])
}
