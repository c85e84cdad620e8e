//! Asking the other wardens directly, for what etcd cannot carry.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::targets::Targets;
use crate::etcd::{Dialer, Error};
use crate::model::{Answer, Contact, PeerStatus, RecoveryStatus, RunId};

const LIMIT: Duration = Duration::from_millis(1500);

/// A warden's answer to its peers, served at `/testimony`.
#[derive(Serialize, Deserialize)]
pub struct PeerStatusResponse {
    /// Lets a warden recognize its own answer: `--join` may list this node under another name or address.
    pub run: RunId,
    #[serde(flatten)]
    pub peer_status: PeerStatus,
    #[serde(rename = "standing", default)]
    pub recovery_status: Option<Arc<RecoveryStatus>>,
}

/// The peer statuses and, for a node that knows no cluster, the wardens that may be there but gave none.
/// Any of those may be founding a cluster, or remember one.
pub async fn ask_peers(
    dialer: &Dialer,
    targets: &Targets,
    urls: &[String],
) -> (Vec<PeerStatus>, Vec<Contact>) {
    let answers = join_all(urls.iter().map(|url| ask_warden(dialer, url))).await;
    let (mut peer_statuses, mut silent) = (vec![], vec![]);
    for (url, answer) in urls.iter().zip(answers) {
        match answer {
            Ok(response) if response.run != targets.run => peer_statuses.push(response.peer_status),
            Err(error) if error != Error::ConnectionRefused && targets.cluster.is_none() => {
                silent.push(Contact { url: url.clone(), answer: Answer::Unknown(error.problem()) });
            }
            _ => {}
        }
    }
    (peer_statuses, silent)
}

pub async fn ask_warden(dialer: &Dialer, url: &str) -> Result<PeerStatusResponse, Error> {
    let response = dialer.get(url, "/testimony", LIMIT).await?;
    serde_json::from_slice(response.body()).map_err(|error| Error::from_chain(&error))
}
