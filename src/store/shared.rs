//! The records in etcd, under `/etcd-warden/`.

use std::sync::Arc;

use etcd_client::{Compare, CompareOp, DeleteOptions, GetOptions, GetResponse, PutOptions, Txn, TxnOp};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::envelope;
use crate::etcd::{Client, Consistency, Error};
use crate::plan::{
    ClusterId, Commit, Coordinator, JoinStage, Ledger, MemberId, Records, Registration, Revisions,
};

/// What every pass reads, and every warden watches.
pub(super) const LIVE: &str = "/etcd-warden/live/";
const DESIRED: &str = "/etcd-warden/live/spec";
const LEDGER: &str = "/etcd-warden/live/ledger";
const COORDINATOR: &str = "/etcd-warden/live/coordinator";
const NODES: &str = "/etcd-warden/live/nodes/";
const HISTORY: &str = "/etcd-warden/history";

const HISTORY_KEPT: usize = 100;
const LONGEST_NOTE: usize = 1000;

pub struct Reading {
    pub cluster: ClusterId,
    pub witness: MemberId,
    pub records: Result<Records, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    /// The node whose warden recorded it.
    pub node: String,
    pub message: String,
}

pub async fn read(client: &Client, consistency: Consistency) -> Result<Reading, Error> {
    let response = client.get(LIVE, GetOptions::new().with_prefix(), consistency).await?;
    let header = response.header().ok_or(Error::Failed("its answer has no header".into()))?;
    Ok(Reading {
        cluster: ClusterId(header.cluster_id()),
        witness: MemberId(header.member_id()),
        records: decode(&response),
    })
}

fn decode(response: &GetResponse) -> Result<Records, String> {
    let mut records = Records::default();
    for pair in response.kvs() {
        let (key, value) = (String::from_utf8_lossy(pair.key()), pair.value());
        let unreadable = |error| format!("{key}: {error}");
        match &*key {
            DESIRED => {
                records.desired = Some(envelope::open(value).map_err(unreadable)?);
                records.revisions.desired = pair.mod_revision();
            }
            LEDGER => {
                records.ledger = Some(envelope::open(value).map_err(unreadable)?);
                records.revisions.ledger = pair.mod_revision();
            }
            COORDINATOR => {
                records.coordinator = Some(envelope::open(value).map_err(unreadable)?);
                records.revisions.coordinator = pair.mod_revision();
            }
            // One that cannot be read is as good as lapsed, and a lapse alone leads to nothing.
            _ if key.starts_with(NODES) => records.nodes.extend(envelope::open(value).ok().map(Arc::new)),
            _ => {}
        }
    }
    Ok(records)
}

/// Whether the cluster may be waiting for `node` to hear of this, even if it has no member.
pub(super) fn calls_on(change: &etcd_client::Event, node: &str) -> bool {
    let Some(pair) = change.kv() else { return false };
    // Any host may have clients that a new member must wait for, and has to say so before the promotion.
    let concerns = |ledger: Ledger| {
        ledger.join().is_some_and(|join| join.node == node || matches!(join.stage, JoinStage::CatchingUp(_)))
    };
    match pair.key_str() {
        Ok(LEDGER) => envelope::open(pair.value()).is_ok_and(concerns),
        key => key.is_ok_and(|key| key == COORDINATOR),
    }
}

fn put(key: &str, record: &impl Serialize, lease: Option<i64>) -> Result<TxnOp, Error> {
    let value = envelope::seal(record).map_err(|error| Error::from_chain(&error))?;
    Ok(TxnOp::put(key, value, lease.map(|lease| PutOptions::new().with_lease(lease))))
}

fn unchanged(key: &str, revision: i64) -> Compare {
    Compare::mod_revision(key, CompareOp::Equal, revision)
}

/// False if the spec or the ledger has changed since `seen`.
pub async fn commit(client: &Client, seen: Revisions, commit: &Commit, node: &str) -> Result<bool, Error> {
    let mut writes = Vec::new();
    writes.extend(commit.ledger.as_ref().map(|ledger| put(LEDGER, ledger, None)).transpose()?);
    writes.extend(commit.desired.as_ref().map(|desired| put(DESIRED, desired, None)).transpose()?);
    if let Some(note) = &commit.note {
        // Only commits write the history, so the comparisons below guard it too.
        let mut events = history(client, Consistency::Quorum).await?;
        events.push(Event {
            time: Timestamp::now(),
            node: node.into(),
            message: note.chars().take(LONGEST_NOTE).collect(),
        });
        events.drain(..events.len().saturating_sub(HISTORY_KEPT));
        writes.push(put(HISTORY, &events, None)?);
    }
    let txn =
        Txn::new().when([unchanged(DESIRED, seen.desired), unchanged(LEDGER, seen.ledger)]).and_then(writes);
    client.txn(txn).await
}

/// Deletes every record. False if the spec or the ledger has changed since `seen`.
pub async fn clear(client: &Client, seen: Revisions) -> Result<bool, Error> {
    let delete = TxnOp::delete("/etcd-warden/", Some(DeleteOptions::new().with_prefix()));
    let as_seen = [unchanged(DESIRED, seen.desired), unchanged(LEDGER, seen.ledger)];
    client.txn(Txn::new().when(as_seen).and_then([delete])).await
}

/// Deletes every record but the history.
pub async fn purge(client: &Client) -> Result<(), Error> {
    let delete = |from: &str, to: &str| TxnOp::delete(from, Some(DeleteOptions::new().with_range(to)));
    let around_history = [delete("/etcd-warden/", HISTORY), delete(&format!("{HISTORY}\0"), "/etcd-warden0")];
    client.txn(Txn::new().and_then(around_history)).await.map(drop)
}

/// A history that cannot be read is begun afresh: it must not stand in the way of a repair.
pub async fn history(client: &Client, consistency: Consistency) -> Result<Vec<Event>, Error> {
    let response = client.get(HISTORY, GetOptions::new(), consistency).await?;
    Ok(response.kvs().first().and_then(|pair| envelope::open(pair.value()).ok()).unwrap_or_default())
}

pub async fn register(client: &Client, registration: &Registration, lease: i64) -> Result<(), Error> {
    let key = format!("{NODES}{}", registration.node.name);
    client.txn(Txn::new().and_then([put(&key, registration, Some(lease))?])).await.map(drop)
}

/// False if another warden got there first.
pub async fn campaign(
    client: &Client,
    seen: Revisions,
    candidate: &Coordinator,
    lease: i64,
) -> Result<bool, Error> {
    let txn = Txn::new().when([unchanged(COORDINATOR, seen.coordinator)]).and_then([put(
        COORDINATOR,
        candidate,
        Some(lease),
    )?]);
    client.txn(txn).await
}
