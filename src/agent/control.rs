//! The private socket through which commands reach the local warden: one line of JSON each way.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use super::Handle;
use super::briefing::Briefing;
use super::status::Status;
use super::{inputs, recovery};
use crate::model::{Desired, MemberId, Stage};
use crate::plan::Preview;
use crate::spec::{Change, Spec};
use crate::store::{Event, keep_unknown};

pub const MAX_PENDING: usize = 64;
const LONGEST_REQUEST: u64 = 4 << 20;
/// How long `status` waits for a fresh status before it gets the last one, which carries its age.
/// That one is never `ready`, since it may be from before the change that somebody is waiting for.
const STATUS_LIMIT: Duration = Duration::from_secs(7);
const REQUEST_LIMIT: Duration = Duration::from_secs(45);

/// What a command asks of the local warden.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Status,
    History,
    /// The live spec, as a quorum has it.
    Spec,
    /// Has the spec file and the secrets read again before any later request is answered.
    Reread,
    Init,
    Plan {
        name: String,
        spec: Box<Spec>,
        /// The file says `paused: false`.
        #[serde(default)]
        resumes: bool,
    },
    Apply {
        name: String,
        spec: Box<Spec>,
        #[serde(default)]
        resumes: bool,
        allow_pending: bool,
    },
    Scale {
        size: usize,
        allow_pending: bool,
    },
    Pause(bool),
    Replace(String),
    Remove(String),
    MoveLeader(String),
    Claim,
    Drain,
    Undrain(Option<String>),
    Defrag {
        allow_pause: bool,
    },
    Briefing {
        #[serde(rename = "withErrand")]
        with_backup_job: bool,
    },
    /// Opens this gate of a CA rotation.
    Confirm(Stage),
    #[serde(rename = "rebuild")]
    Recovery(recovery::Ask),
}

/// The warden's answer to a [`Request`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Status(Box<Status>),
    History(Vec<Event>),
    Spec(Desired),
    Briefing(Box<Briefing>),
    Done(Done),
    #[serde(rename = "rebuild")]
    Recovery(recovery::Answer),
    /// The request cannot be met now. Asking again may succeed.
    Blocked(String),
    Refused(String),
}

/// The result of a request that was accepted.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Done {
    pub changed: bool,
    pub changes: Vec<Change>,
    /// The generation of the spec that those are changes of.
    #[serde(default)]
    pub generation: u64,
    pub preview: Preview,
    pub warnings: Vec<String>,
    /// The member that the request named.
    pub member: Option<MemberId>,
}

/// A request that waits for the loop, with the channel for its reply.
pub struct Pending {
    pub request: Request,
    pub reply: oneshot::Sender<Reply>,
}

/// The socket's path by way of an open descriptor of the state directory.
/// A socket's path may have only 108 bytes, and the state directory's may have more.
fn short_path(dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}/warden.sock", dir.as_raw_fd()).into()
}

pub(super) fn serve(state_dir: &Path, handle: Handle) -> Result<()> {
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
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(
                    REQUEST_LIMIT,
                    serve_connection(stream, handle.clone()),
                ))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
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

impl Handle {
    /// Queues a request whose reply nobody waits for. Returns false if too many are pending.
    pub fn tell(&self, request: Request) -> bool {
        let (reply, answer) = oneshot::channel();
        let is_queued = self.requests.try_send(Pending { request, reply }).is_ok();
        // The loop drops a request that has lost its asker.
        tokio::spawn(tokio::time::timeout(REQUEST_LIMIT, answer));
        self.wake.notify_one();
        is_queued
    }

    /// Queues a request, and waits a limited time for the loop's reply.
    pub async fn ask(&self, request: Request) -> Reply {
        if matches!(request, Request::Reread) {
            inputs::reread_file(self).await;
        }
        let wants_status = matches!(request, Request::Status);
        let (reply, answer) = oneshot::channel();
        let answer = async {
            self.requests.send(Pending { request, reply }).await.ok()?;
            self.wake.notify_one();
            answer.await.ok()
        };
        let limit = if wants_status { STATUS_LIMIT } else { REQUEST_LIMIT - Duration::from_secs(5) };
        let last_status = || {
            self.status
                .borrow()
                .as_deref()
                .filter(|_| wants_status)
                .map(|status| Reply::Status(Status { ready: false, ..status.clone() }.into()))
        };
        let answer = tokio::time::timeout(limit, answer).await.ok().flatten();
        answer.or_else(last_status).unwrap_or(Reply::Blocked("the warden is busy with a long step".into()))
    }
}

/// Why a command cannot connect to the warden.
#[derive(Debug, thiserror::Error)]
pub enum Unreached {
    #[error("not permitted to use the warden's socket in {}\n  fix: run this as the warden's user, or with sudo", .0.display())]
    Forbidden(PathBuf),
    #[error("no warden is running on {}\n  fix: start `etcd-warden run`, or name its directory with --state-dir", .0.display())]
    Absent(PathBuf),
}

/// The process of the warden that is running, if it can be seen from here.
pub fn listener(state_dir: &Path) -> Option<nix::unistd::Pid> {
    let stream = std::os::unix::net::UnixStream::connect(short_path(&File::open(state_dir).ok()?)).ok()?;
    let peer = nix::sys::socket::getsockopt(&stream, nix::sys::socket::sockopt::PeerCredentials).ok()?;
    (peer.pid() > 0).then(|| nix::unistd::Pid::from_raw(peer.pid()))
}

/// The command's side of the socket: sends one request and waits for the reply.
pub fn ask(state_dir: &Path, request: &Request) -> Result<Reply> {
    let connect = || std::os::unix::net::UnixStream::connect(short_path(&File::open(state_dir)?));
    let dir = state_dir.display();
    let mut stream = connect().map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Unreached::Forbidden(state_dir.into()).into(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => Unreached::Absent(state_dir.into()).into(),
        _ => anyhow!("cannot reach the warden in {dir}: {error}"),
    })?;
    let mut line = String::new();
    let mut exchange = || {
        stream.set_read_timeout(Some(if matches!(request, Request::Status) {
            STATUS_LIMIT * 2
        } else {
            REQUEST_LIMIT
        }))?;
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
