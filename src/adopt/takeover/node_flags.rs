//! Derives the flags of `run` from the manifest or unit that is being adopted.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::adopt::paths::ON_PATH;
use crate::adopt::standalone::{Derived, Found, Place};
use crate::agent::start::{Flags, RuntimeKind};
use crate::model::Addresses;
use crate::node::Places;
use crate::problem::Problem;
use crate::spec::SecretNames;

/// The flags of this node's warden, and the names of its secrets.
pub fn derive(
    found: &Found,
    derived: &Derived,
    given: &Flags,
    last: &Flags,
    state_dir: &Path,
) -> Result<(Flags, SecretNames)> {
    let site = &derived.site;
    let manifest = if let Place::Pod { manifest, .. } = &found.place { Some(manifest) } else { None };
    let fixed = Flags {
        address: Some(site.host.clone()),
        data_dir: Some(derived.data_dir.clone()),
        wal_dir: derived.wal.as_ref().map(|wal| wal.root.clone()),
        runtime: Some(if manifest.is_some() { RuntimeKind::StaticPod } else { RuntimeKind::Systemd }),
        client_port: Some(site.client_port),
        peer_port: Some(site.peer_port),
        metrics_port: Some(site.metrics_port),
        manifest_dir: manifest.and_then(|manifest| Some(manifest.parent()?.into())),
        ..Flags::default().with_addresses(site.addresses.as_deref().cloned().unwrap_or_default())
    };
    let (asked, actual) = (serde_json::to_value(given.or(&fixed)?)?, serde_json::to_value(fixed.or(given)?)?);
    if let Some((key, value)) =
        asked.as_object().into_iter().flatten().find(|(key, value)| actual[key] != **value)
    {
        let flag = key.chars().fold(String::new(), |flag, letter| {
            format!("{flag}{}{}", if letter.is_uppercase() { "-" } else { "" }, letter.to_lowercase())
        });
        let fix = "leave the flag out; a member is adopted where it is";
        bail!(Problem::new(format!("--{flag} is {value}, but {} has {}", found.place, actual[key]), fix));
    }

    // The packaged unit names its own secrets directory, so only a pod's files can stay where they are.
    let kubeadm = derived.secrets.as_ref().and_then(|secrets| secrets.kubeadm_folder());
    let kubeadm =
        kubeadm.filter(|_| manifest.is_some()).and_then(|it| it.parent().zip(it.file_name()?.to_str()));
    let kubeadm = kubeadm.filter(|(parent, _)| given.secrets_dir.as_deref().is_none_or(|dir| dir == *parent));
    let names = kubeadm.map_or_else(SecretNames::conventional, |(_, name)| SecretNames {
        peer: name.into(),
        server: name.into(),
        operator: name.into(),
    });
    let etcd_dir = found.program.as_deref().and_then(Path::parent);
    let etcd_dir = etcd_dir.filter(|dir| !ON_PATH.map(Path::new).contains(dir));
    let preferred = Flags {
        secrets_dir: kubeadm.map(|(parent, _)| parent.into()),
        etcd_dir: etcd_dir.map(PathBuf::from),
        ..fixed
    };
    let mut flags = given.or(&preferred)?.or(&last.clone().with_addresses(Addresses::default()))?;
    flags.secrets_dir.get_or_insert(Places::config_dir(state_dir).join("secrets"));
    flags.node_name = Some(flags.node_name()?);
    Ok((flags, names))
}
