//! The private socket through which commands reach the local warden: one line of JSON each way.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::handle::{Handle, REQUEST_LIMIT, STATUS_LIMIT};
use super::request::{Reply, Request};
use crate::fs::{bind_private, socket_path};
use crate::problem::Problem;
use crate::store::keep_unknown;

const SOCKET: &str = "warden.sock";
const LONGEST_REQUEST: u64 = 4 << 20;

pub fn serve(state_dir: &Path, handle: Handle) -> Result<()> {
    let listener = bind_private(state_dir, SOCKET)
        .with_context(|| format!("cannot open the control socket in {}", state_dir.display()))?;
    tokio::spawn(async move {
        loop {
            let (stream, _) = crate::accept::accept(|| listener.accept()).await;
            tokio::spawn(tokio::time::timeout(REQUEST_LIMIT, serve_connection(stream, handle.clone())));
        }
    });
    Ok(())
}

/// Parses a request, and refuses a spec with a field that this release does not know.
/// A newer command may send one, which this warden would otherwise drop and then report as applied.
fn read_request(line: &str) -> Result<Request> {
    let sent: serde_json::Value = serde_json::from_str(line)?;
    let request = Request::deserialize(&sent)?;
    if let Some(spec) = request.spec() {
        let sent = sent.get("dryRun").unwrap_or(&sent);
        let sent = &sent.get("plan").unwrap_or(&sent["apply"])["spec"];
        ensure!(keep_unknown(sent, spec).is_none(), "the spec has a field of a later release");
    }
    Ok(request)
}

async fn serve_connection(mut stream: UnixStream, handle: Handle) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let (mut reader, mut line) = (BufReader::new(reader.take(LONGEST_REQUEST)), String::new());
    reader.read_line(&mut line).await?;
    let reply = match read_request(&line) {
        Ok(Request::Diagnostics) => Reply::Diagnostics(handle.diagnostics().await?),
        // A command that was interrupted must not take effect later.
        Ok(request) => tokio::select! {
            reply = handle.ask(request) => reply,
            _ = reader.read_u8() => return Ok(()),
        },
        Err(error) => Reply::Refused(format!(
            "the running warden does not understand this command ({error}); restart it to upgrade it"
        )),
    };
    writer.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await
}

#[derive(Debug, thiserror::Error)]
pub enum Unreached {
    #[error("{}", Problem::new(
        format!("not permitted to use the warden's socket in {}", .0.display()),
        "run this as the warden's user, or with sudo",
    ))]
    Forbidden(PathBuf),
    #[error("{}", Problem::new(
        format!("no warden is running on {}", .0.display()),
        "start `etcd-warden run`, or name its directory with --state-dir",
    ))]
    Absent(PathBuf),
}

fn connect(state_dir: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    std::os::unix::net::UnixStream::connect(socket_path(&File::open(state_dir)?, SOCKET))
}

/// The process of the warden that is running, if it can be seen from here.
pub fn listener(state_dir: &Path) -> Option<nix::unistd::Pid> {
    let stream = connect(state_dir).ok()?;
    let peer = nix::sys::socket::getsockopt(&stream, nix::sys::socket::sockopt::PeerCredentials).ok()?;
    (peer.pid() > 0).then(|| nix::unistd::Pid::from_raw(peer.pid()))
}

/// The command's side of the socket: sends one request and waits for the reply.
pub fn ask(state_dir: &Path, request: &Request) -> Result<Reply> {
    let mut stream = connect(state_dir).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Unreached::Forbidden(state_dir.into()).into(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => Unreached::Absent(state_dir.into()).into(),
        _ => anyhow!("cannot reach the warden in {}: {error}", state_dir.display()),
    })?;
    let mut line = String::new();
    let limit = if matches!(request, Request::Status) { STATUS_LIMIT * 2 } else { REQUEST_LIMIT };
    let mut exchange = || {
        stream.set_read_timeout(Some(limit))?;
        stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
        io::BufReader::new(&stream).read_line(&mut line)
    };
    exchange().ok().filter(|read| *read > 0).context(
        "the warden stopped, or hangs, without an answer; `etcd-warden status` shows what took effect",
    )?;
    serde_json::from_str(&line)
        .context("the warden's answer is of another release; restart the warden to upgrade it")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_spec_with_a_field_of_a_later_release_is_not_applied_without_it() {
        for command in ["plan", "apply"] {
            let is_taken = |spec| {
                let request = json!({command: {"name": "c", "spec": spec, "allow_pending": false}});
                super::read_request(&request.to_string()).is_ok()
            };
            assert!(is_taken(json!({"size": 3, "healing": {"replaceAfter": "1m"}})));
            assert!(!is_taken(json!({"size": 3, "healing": {"later": true}})));
        }
    }
}
