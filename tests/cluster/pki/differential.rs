//! `pki check` and the wardens' own connections, held against what etcd does with the same files.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use super::chains::{self, KNOWN, Oddity};
use crate::harness::*;

const PEER_PORT: u16 = 22380;
const CHAINS_IN_CI: u64 = 30;

#[test]
fn certificates_are_judged_as_etcd_judges_them() -> Result<()> {
    let count = std::env::var("ETCD_WARDEN_CHAINS").map_or(Ok(CHAINS_IN_CI), |count| count.parse())?;
    on("3.6", |lab| {
        let (secrets, files) = (lab.dir().join("secrets"), lab.dir().join("chain"));
        [&secrets, &files].into_iter().try_for_each(fs::create_dir)?;
        for role in ["peer", "server", "client"] {
            symlink(&files, secrets.join(format!("etcd-{role}-tls")))?;
        }
        let (mut taken, mut refused, mut differences) = (0, 0, vec![]);
        for oddities in KNOWN.iter().map(|known| known.to_vec()).chain((0..count).map(chains::draw)) {
            match compare(lab, &files, &oddities) {
                Ok(true) => taken += 1,
                Ok(false) => refused += 1,
                Err(error) => differences.push(format!("{oddities:?}: {error:#}")),
            }
        }
        println!("etcd and the warden both take {taken} chains, and both refuse {refused}");
        ensure!(differences.is_empty(), "{}", differences.join("\n"));
        ensure!(taken >= 10 && refused >= 9, "the chains are not as odd as they were meant to be");
        Ok(())
    })
}

/// Whether both take the chain. It fails if only one does.
fn compare(lab: &Lab, files: &Path, oddities: &[Oddity]) -> Result<bool> {
    let host = lab.node(1).address();
    chains::write(files, &host, oddities)?;
    let secrets = path_in(lab, "secrets");
    let check = lab.node(1).try_command(&["pki", "check", "--secrets-dir", &secrets, "--host", &host])?;

    let data = tempfile::tempdir_in(lab.dir())?;
    let mut member = start_etcd(lab, files, &data.path().join("member"), PEER_PORT, "new")?;
    until("a peer port", || Ok(has_exited(&mut member)? || TcpStream::connect((&*host, PEER_PORT)).is_ok()))?;
    // A joiner asks the member for its list, once, as one peer asks another. It is not in it, and exits.
    let mut joiner = start_etcd(lab, files, &data.path().join("joiner"), PEER_PORT + 10, "existing")?;
    until("the joiner's exit", || has_exited(&mut joiner))?;
    let said = fs::read_to_string(data.path().join("joiner.log"))?;

    match (said.contains("member count is unequal"), check.status.code()) {
        (true, Some(0)) => dial(lab, &host).context("the warden cannot connect").map(|()| true),
        (false, Some(2)) => Ok(false),
        (true, _) => bail!("etcd takes it, but: {}", String::from_utf8_lossy(&check.stderr)),
        (false, _) => bail!("the warden takes it, but: {}", said.lines().last().unwrap_or_default()),
    }
}

fn dial(lab: &Lab, host: &str) -> Result<()> {
    let mut stream = connect_tls(lab.secrets()?.context("no TLS")?.peer.client_config()?, host, PEER_PORT)?;
    stream.write_all(b"GET /version HTTP/1.0\r\n\r\n")?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    ensure!(status.ends_with(b" 200"), "{}", String::from_utf8_lossy(&status));
    Ok(())
}

fn start_etcd(lab: &Lab, files: &Path, data: &Path, port: u16, state: &str) -> Result<KilledOnDrop> {
    let host = lab.node(1).address();
    let (peer, client) = (format!("https://{host}:{port}"), format!("http://{host}:{}", port - 1));
    let others =
        if port == PEER_PORT { String::new() } else { format!(",{PEER_PORT}=https://{host}:{PEER_PORT}") };
    let flags = format!(
        "--name={port} --initial-cluster-state={state} --initial-cluster={port}={peer}{others} \
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --listen-client-urls={client} \
         --advertise-client-urls={client} --peer-cert-file=tls.crt --peer-key-file=tls.key \
         --peer-trusted-ca-file=ca.crt --peer-client-cert-auth --unsafe-no-fsync"
    );
    let mut etcd = Command::new(&lab.etcd);
    etcd.env_clear().current_dir(files).args(flags.split(' ')).arg("--data-dir").arg(data);
    Ok(KilledOnDrop(etcd.stderr(File::create(data.with_extension("log"))?).spawn()?))
}

fn has_exited(etcd: &mut KilledOnDrop) -> Result<bool> {
    Ok(etcd.0.try_wait()?.is_some())
}
