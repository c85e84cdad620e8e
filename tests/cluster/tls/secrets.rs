//! Making secrets, bringing them to a node, and seeing what its member then serves.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{Issuer, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::harness::*;

pub const STATIC: [&str; 3] = ["etcd-peer-tls", "etcd-server-tls", "etcd-client-tls"];

/// Runs `pki COMMAND` on the lab's own secrets, which are the nodes' unless they have their own.
pub fn pki(lab: &Lab, command: &str) -> Result<String> {
    expect(lab.node(1), &format!("pki {command} --secrets-dir {}", origin(lab).display()), 0, &[])
}

pub fn origin(lab: &Lab) -> PathBuf {
    lab.dir().join("secrets")
}

pub fn issuer(lab: &Lab) -> Result<Issuer<'static, KeyPair>> {
    let read = |file| fs::read_to_string(origin(lab).join("etcd-ca").join(file));
    Ok(Issuer::from_ca_cert_pem(&read("ca.crt")?, KeyPair::from_pem(&read("ca.key")?)?)?)
}

pub fn secrets_of(lab: &Lab, node: &Node) -> PathBuf {
    lab.dir().join(format!("secrets-of-{}", node.name))
}

pub fn exported_by(node: &Node) -> PathBuf {
    node.state_dir().join("client")
}

/// From now on each node sees only what is delivered to it.
pub fn give_each_its_own(lab: &Lab, nodes: &[&Node]) -> Result<()> {
    lab.secrets()?;
    nodes.iter().try_for_each(|node| {
        add_flags(node, &["--secrets-dir", &secrets_of(lab, node).display().to_string()]);
        deliver(lab, node)
    })
}

/// As a kubelet updates a volume: a new folder, and then one link.
pub fn deliver(lab: &Lab, node: &Node) -> Result<()> {
    for secret in STATIC {
        let (volume, version) = (secrets_of(lab, node).join(secret), format!("..{:016x}", fastrand::u64(..)));
        fs::create_dir_all(volume.join(&version))?;
        let names = copy_files(&origin(lab).join(secret), &volume.join(&version))?;
        relink(&volume.join("..data"), Path::new(&version))?;
        for name in names.iter().filter(|name| !volume.join(name).is_symlink()) {
            relink(&volume.join(name), &Path::new("..data").join(name))?;
        }
    }
    Ok(())
}

/// Returns their names.
pub fn copy_files(from: &Path, to: &Path) -> Result<Vec<PathBuf>> {
    let files = fs::read_dir(from)?.flatten().filter(|entry| entry.path().is_file());
    files
        .map(|file| Ok(fs::copy(file.path(), to.join(file.file_name())).map(|_| file.file_name().into())?))
        .collect()
}

fn relink(link: &Path, target: &Path) -> Result<()> {
    let draft = link.with_file_name("..draft");
    std::os::unix::fs::symlink(target, &draft)?;
    Ok(fs::rename(draft, link)?)
}

/// The leaves that new handshakes show on the peer port and on the client port.
pub fn served(lab: &Lab, node: &Node) -> Result<[CertificateDer<'static>; 2]> {
    let on = |port: u16| {
        let mut tls = connect_tls(lab.client_config()?.context("no TLS")?, &node.address(), port)?;
        tls.conn.complete_io(&mut tls.sock)?;
        tls.conn.peer_certificates().and_then(<[_]>::first).cloned().context("no certificate")
    };
    Ok([on(22380)?, on(22379)?])
}

pub fn newest_leaves(lab: &Lab) -> Result<[CertificateDer<'static>; 2]> {
    let read = |file| CertificateDer::from_pem_file(origin(lab).join(file));
    Ok([read("etcd-peer-tls/peer.crt")?, read("etcd-server-tls/server.crt")?])
}

pub fn serves_newest(lab: &Lab, node: &Node) -> Result<bool> {
    Ok(served(lab, node)? == newest_leaves(lab)?)
}

pub fn serial(status: &Status) -> Option<String> {
    Some(status.tls.as_ref()?.certificates.first()?.serial.clone())
}

/// Until `status` calls a rotation done that has replaced the peer certificate with this serial.
pub fn await_other_leaves(node: &Node, old: Option<&String>) -> Result<Status> {
    node.await_status("new leaves, served", |status| {
        serial(status).as_ref() != old && status.ready && status.tls.as_ref().is_some_and(|tls| tls.served)
    })
}

pub fn await_gate(node: &Node, reason: &str) -> Result<Status> {
    node.await_status(reason, |status| status.ready && status.activity.reason == reason)
}

pub fn confirm(node: &Node, gate: &str) -> Result<()> {
    until_ok(gate, || node.command(&["pki", "rotate-ca", "--confirm", gate])).map(drop)
}

pub fn await_end_of_rotation(node: &Node) -> Result<Status> {
    node.await_status("the end of the rotation", |status| {
        status.ready && status.tls.as_ref().is_some_and(|tls| tls.ca_rotation.is_none())
    })
}

pub fn pass_both_gates(lab: &Lab, node: &Node) -> Result<()> {
    for (reason, gate) in [("ClientsTrust", "clients-trust"), ("ClientsReissued", "clients-reissued")] {
        await_gate(node, reason)?;
        lab.restart_clients(node)?;
        confirm(node, gate)?;
    }
    await_end_of_rotation(node).map(drop)
}
