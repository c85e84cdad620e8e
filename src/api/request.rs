//! What a command can ask of the local warden, and what it is told.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::status::Status;
use crate::backup::{BackupJob, Identities, Lineage};
use crate::etcd::Dialer;
use crate::model::{ClientGate, ClusterId, Desired, EpochId, Fence, MemberId, Posture, Stage};
use crate::node::Connections;
use crate::pki::TlsSet;
use crate::plan::Preview;
use crate::plan::recovery::request::{self as recovery, RecoveryRequest};
use crate::problem::Problem;
use crate::spec::{Backup, Change, SecretNames, Spec};
use crate::store::Event;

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
    ReplaceOn {
        member: String,
        node: String,
    },
    Remove(String),
    MoveLeader(String),
    Claim,
    Cordon(String),
    Uncordon {
        node: String,
        even_if_retired: bool,
    },
    Retire(String),
    /// Is answered as that request would be, and changes nothing.
    DryRun(Box<Request>),
    Diagnostics,
    /// The end of the member's log, as it is.
    MemberLog,
    Drain,
    Undrain(Option<String>),
    Defrag {
        allow_pause: bool,
    },
    /// Begins a drill, with these private keys for that one time.
    Drill(Identities),
    Briefing {
        #[serde(rename = "withErrand")]
        with_backup_job: bool,
    },
    /// Opens this gate of a CA rotation.
    Confirm(Stage),
    /// Opens this gate of a move to TLS.
    ConfirmClients(ClientGate),
    #[serde(rename = "rebuild")]
    Recovery(RecoveryAsk),
}

impl Request {
    /// The whole spec that it proposes, if it does.
    pub fn spec(&self) -> Option<&Spec> {
        match self {
            Self::Plan { spec, .. } | Self::Apply { spec, .. } => Some(spec),
            Self::DryRun(request) => request.spec(),
            _ => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Diagnostics(serde_json::Value),
    MemberLog(String),
    Status(Box<Status>),
    History(Vec<Event>),
    Spec(Desired),
    Briefing(Box<Briefing>),
    Done(Done),
    #[serde(rename = "rebuild")]
    Recovery(RecoveryAnswer),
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

/// The warden's settings and its knowledge of the cluster, for a command that does its own work.
/// So `backup` writes where the operator can, with the operator's environment, outside the warden's sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub struct Briefing {
    pub backup: Option<Backup>,
    pub secrets_dir: PathBuf,
    pub secrets: Option<SecretNames>,
    /// This node's copy of the last good certificates.
    pub tls_dir: PathBuf,
    #[serde(default)]
    pub posture: Posture,
    #[serde(rename = "errand")]
    pub backup_job: Option<BackupJob>,
    pub spec: Option<Spec>,
    /// The warden's `PATH`, which under systemd is not the operator's.
    pub path: Option<String>,
    #[serde(default)]
    pub lineage: Lineage,
    /// Why the warden's spec file or resource is not in force.
    pub spec_problem: Option<Problem>,
}

impl Briefing {
    /// A dialer with the operator's certificate, from the warden's own copy or else from the secrets, and its password.
    pub fn dialer(&self) -> anyhow::Result<Dialer> {
        let from_secrets = || self.secrets.as_ref().map(|names| TlsSet::load(&self.secrets_dir, names));
        let set = TlsSet::load_copy(&self.tls_dir).map(Some).or_else(|_| from_secrets().transpose())?;
        let lack = Problem::without_fix("this node has no TLS certificates");
        let dialer = Connections::new(set.as_ref(), self.posture, &lack).pool.dialer;
        dialer.login.look_in(&self.secrets_dir, &self.spec);
        Ok(dialer)
    }
}

/// A request that is part of a restore or a recovery.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecoveryAsk {
    Preview(RecoveryRequest),
    /// Asks where to put the snapshot. The warden's unit or pod may be unable to read it where it is.
    Inbox(EpochId),
    Begin(RecoveryRequest),
    Progress(EpochId),
    Stop(Arc<Fence>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecoveryAnswer {
    Briefed { briefing: recovery::Briefing, refusal: Option<String> },
    Inbox(PathBuf),
    UnderWay(String),
    Failed(String),
    Serving { cluster: ClusterId, epoch: u32, is_bumped: bool },
}
