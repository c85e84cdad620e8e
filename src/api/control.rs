//! The private socket through which commands reach the local warden: one line of JSON each way.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::handle::{Handle, REQUEST_LIMIT, STATUS_LIMIT};
use super::request::{Reply, Request};
use crate::problem::Problem;
use crate::store::keep_unknown;

const LONGEST_REQUEST: u64 = 4 << 20;

/// The socket's path by way of an open descriptor of the state directory.
/// A socket's path may have only 108 bytes, and the state directory's may have more.
fn short_path(dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}/warden.sock", dir.as_raw_fd()).into()
}

pub fn serve(state_dir: &Path, handle: Handle) -> Result<()> {
    let bind = || {
        let dir = File::open(state_dir)?;
        let (path, draft) = (short_path(&dir), short_path(&dir).with_extension("new"));
        // Nobody may find it before it is private.
        fs::remove_file(&draft).ok();
        let listener = UnixListener::bind(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
        fs::rename(&draft, path).map(|()| listener)
    };
    let listener =
        bind().with_context(|| format!("cannot open the control socket in {}", state_dir.display()))?;
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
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
    if let Request::Plan { spec, .. } | Request::Apply { spec, .. } = &request {
        let sent = &sent.get("plan").unwrap_or(&sent["apply"])["spec"];
        ensure!(keep_unknown(sent, &**spec).is_none(), "the spec has a field of a later release");
    }
    Ok(request)
}

async fn serve_connection(mut stream: UnixStream, handle: Handle) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let (mut reader, mut line) = (BufReader::new(reader.take(LONGEST_REQUEST)), String::new());
    reader.read_line(&mut line).await?;
    let reply = match read_request(&line) {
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

/// Why a command cannot connect to the warden.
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
    std::os::unix::net::UnixStream::connect(short_path(&File::open(state_dir)?))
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
