//! etcd's authentication is turned on, and the wardens' user loses the role root for a while.

use anyhow::{Context, Result};
use etcd_warden::lab::{Status, until_ok};

use crate::Rig;
use crate::fault::{Fault, Turn, lasting};
use crate::record::{Effect, HOSTS};
use crate::support::{etcdctl, output};

/// The writers have the wardens' certificate, so they go on through a role that has every key.
const SETUP: [&str; 9] = [
    "user add root:word",
    "role add root",
    "user grant-role root root",
    "user add etcd-warden:unused",
    "user grant-role etcd-warden root",
    "role add keys",
    "role grant-permission keys readwrite + --from-key",
    "user grant-role etcd-warden keys",
    "auth enable",
];

/// Authentication stays on for the rest of the run.
pub fn refuse_wardens(turn: &mut Turn) -> Result<Option<Fault>> {
    // Before 3.3 a warden finds out only by the calls that fail.
    // Until the move to mutual TLS, no certificate names a user.
    if turn.rig.lab.version.minor < 3 || !crate::transport::is_asked() || !turn.calm_down()? {
        return Ok(None);
    }
    SETUP.iter().try_for_each(|line| as_root(turn.rig, line))?;
    as_root(turn.rig, "user revoke-role etcd-warden root")?;
    turn.rig.lab.node(turn.host).await_status("the refusal", Status::is_denied)?;
    let effects = HOSTS.map(Effect::Unattended).into();
    let fault = lasting("take the role root from the wardens".into(), effects, |rig| as_root(rig, SETUP[4]))?;
    Ok(fault.map(|fault| Fault { heals_last: true, ..fault }))
}

fn as_root(rig: &Rig, line: &str) -> Result<()> {
    until_ok(line, || {
        let host = rig.watcher.serving().into_iter().next().context("no member serves")?;
        let node = rig.lab.node(host);
        let mut command = etcdctl(&rig.lab, &rig.lab.client_url(node));
        // The secrets may hold a new CA by now, which wardens that are refused cannot roll out.
        command.current_dir(node.state_dir().join("client"));
        let is_done = |error: &str| error.contains("already exists") || error.contains("not granted");
        match output(command.arg("--user=root:word").args(line.split(' '))) {
            Err(error) if !is_done(&format!("{error:#}")) => Err(error),
            _ => Ok(()),
        }
    })
}
