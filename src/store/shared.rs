//! The records in etcd, under `/etcd-warden/`.

use etcd_client::{Compare, CompareOp, DeleteOptions, GetOptions, KeyValue, PutOptions, Txn, TxnOp};

use super::history::{self, Event};
use super::keys::{CLUSTER_STATE, COORDINATOR, DESIRED, HISTORY, LIVE, NODES, SET_ASIDE, SIGNATURE, Stored};
pub use super::reading::{Reading, read};
use super::signature::{self, Position};
use super::{Signer, envelope};
use crate::etcd::{Client, Consistency, Error};
use crate::model::{
    ClusterId, ClusterState, Commit, Coordinator, Desired, JoinStage, Registration, Revisions,
};
use crate::plan::format::Permit;

/// How much of a replaced record is kept: enough to see what it was, and too little to make the commit too
/// large for etcd.
const LONGEST_SET_ASIDE: usize = 64 << 10;

/// Who commits, and the revisions that the commit is based on.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub node: &'a str,
    pub signer: &'a dyn Signer,
    pub seen: Revisions,
}

/// Whether the cluster may be waiting for `node` to hear of this, even if it has no member.
pub(super) fn is_urgent_for(change: &etcd_client::Event, node: &str) -> bool {
    let Some(pair) = change.kv() else { return false };
    // Any host may have clients that a new member must wait for, and has to say so before the promotion.
    let concerns = |state: ClusterState| {
        state.join().is_some_and(|join| join.node == node || matches!(join.stage, JoinStage::CatchingUp(_)))
    };
    match pair.key_str() {
        Ok(CLUSTER_STATE) => envelope::open(pair.value()).is_ok_and(concerns),
        key => key.is_ok_and(|key| key == COORDINATOR),
    }
}

fn on_lease(key: &str, value: Vec<u8>, lease: i64) -> TxnOp {
    TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease)))
}

/// The value of `key`. Empty if there is no such key.
async fn stored(client: &Client, key: &str, consistency: Consistency) -> Result<Vec<u8>, Error> {
    let response = client.get(key, GetOptions::new(), consistency).await?;
    Ok(response.kvs().first().map(|pair| pair.value().to_vec()).unwrap_or_default())
}

fn unchanged(key: &str, revision: i64) -> Compare {
    Compare::mod_revision(key, CompareOp::Equal, revision)
}

impl Stored {
    /// Reads the keys that a commit rewrites.
    /// The transaction's comparisons prove afterwards that they are the ones that were observed.
    async fn read(client: &Client) -> Result<Self, Error> {
        let gets = [DESIRED, CLUSTER_STATE, SIGNATURE, HISTORY]
            .map(|key| client.get(key, GetOptions::new(), Consistency::Quorum));
        let mut responses = futures::future::try_join_all(gets).await?;
        let header = responses.iter().find_map(|response| response.header());
        let cluster = ClusterId(header.ok_or_else(Error::no_header)?.cluster_id());
        Ok(Self { cluster, pairs: responses.iter_mut().flat_map(|response| response.take_kvs()).collect() })
    }

    /// The signature's key, which is created first if it is absent.
    /// An absent key has no position that could not come again, so nothing is signed against one.
    async fn signature(&self, client: &Client) -> Result<Option<KeyValue>, Error> {
        if let Some(pair) = self.pair(SIGNATURE) {
            return Ok(Some(pair.clone()));
        }
        let blank = TxnOp::put(SIGNATURE, envelope::seal(&"")?, None);
        client.txn(Txn::new().when([unchanged(SIGNATURE, 0)]).and_then([blank])).await?;
        Ok(client.get(SIGNATURE, GetOptions::new(), Consistency::Quorum).await?.take_kvs().pop())
    }

    /// Puts `values`, with a signature of the spec and the cluster state as they then stand.
    async fn replace(
        &self,
        client: &Client,
        author: Author<'_>,
        mut values: Vec<(String, Vec<u8>)>,
    ) -> Result<bool, Error> {
        if (Revisions { coordinator: 0, ..author.seen }) != self.revisions() {
            return Ok(false);
        }
        let after = |key| {
            values.iter().find(|(put, _)| put == key).map_or(self.value(key), |(_, value)| value.as_slice())
        };
        let Some(last) = self.signature(client).await? else { return Ok(false) };
        let message =
            signature::of_records(self.cluster, Position::of(&last), after(DESIRED), after(CLUSTER_STATE));
        let signature = envelope::seal(&author.signer.sign(&message).map_err(Error::Failed)?)?;
        let as_seen = [
            unchanged(DESIRED, author.seen.desired),
            unchanged(CLUSTER_STATE, author.seen.state),
            unchanged(SIGNATURE, last.mod_revision()),
        ];
        values.push((SIGNATURE.into(), signature));
        let puts: Vec<_> = values.into_iter().map(|(key, value)| TxnOp::put(key, value, None)).collect();
        client.txn(Txn::new().when(as_seen).and_then(puts)).await
    }
}

/// The values that `commit` puts in the place of those that `stored` gives for each key.
fn values<'a>(
    commit: &Commit,
    node: &str,
    stored: impl Fn(&str) -> &'a [u8],
) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let Commit { state, desired, replaces_spec, note } = commit;
    let events = note.as_ref().map(|note| history::with_note(stored(HISTORY), node, note)).transpose()?;
    let replaced = replaces_spec.then_some("spec");
    let sealed = [
        (CLUSTER_STATE, state.as_ref().map(|it| envelope::reseal(stored(CLUSTER_STATE), it))),
        (DESIRED, desired.as_ref().map(|it| envelope::reseal_replacing(replaced, stored(DESIRED), it))),
        (HISTORY, events.map(|it| envelope::reseal(stored(HISTORY), &it))),
    ];
    let mut values = vec![];
    for (key, value) in sealed {
        if let Some(value) = value {
            values.push((key.into(), value.map_err(|error| Error::Failed(format!("{key}: {error}")))?));
        }
    }
    Ok(values)
}

/// Writes a commit. False if the spec or the cluster state has changed since it was seen.
pub async fn commit(client: &Client, author: Author<'_>, permit: Permit<'_>) -> Result<bool, Error> {
    let stored = Stored::read(client).await?;
    stored.replace(client, author, values(permit.commit(), author.node, |key| stored.value(key))?).await
}

/// As [`commit`], for records that are missing or not trusted. Nothing of those is kept in the new ones.
/// The history goes on from `events`, if this node has any.
pub async fn open(
    client: &Client,
    author: Author<'_>,
    permit: Permit<'_>,
    events: &[Event],
) -> Result<bool, Error> {
    let stored = Stored::read(client).await?;
    let own = envelope::seal(&events)?;
    let history = if events.is_empty() { stored.value(HISTORY) } else { &own };
    let mut values = values(permit.commit(), author.node, |key| if key == HISTORY { history } else { &[] })?;
    let set_aside = values.iter().filter_map(|(key, _)| {
        let (name, old) = (key.strip_prefix(LIVE)?, stored.pair(key)?.value());
        Some((format!("{SET_ASIDE}{name}"), old.iter().copied().take(LONGEST_SET_ASIDE).collect()))
    });
    values.extend(set_aside.collect::<Vec<_>>());
    stored.replace(client, author, values).await
}

#[cfg(feature = "test-support")]
pub async fn put_signed(client: &Client, signer: &dyn Signer, key: &str, frame: &str) -> Result<bool, Error> {
    let stored = Stored::read(client).await?;
    let author = Author { node: "", signer, seen: stored.revisions() };
    stored.replace(client, author, vec![(key.into(), frame.into())]).await
}

/// Deletes every record. False if the spec or the cluster state has changed since `seen`.
pub async fn clear(client: &Client, seen: Revisions) -> Result<bool, Error> {
    // This fails on one that is too new, which is not this release's to delete.
    history(client, Consistency::Quorum).await?;
    let delete = TxnOp::delete("/etcd-warden/", Some(DeleteOptions::new().with_prefix()));
    let as_seen = [unchanged(DESIRED, seen.desired), unchanged(CLUSTER_STATE, seen.state)];
    client.txn(Txn::new().when(as_seen).and_then([delete])).await
}

/// Deletes every record of a snapshot's data, but for a history that this release can go on with.
pub async fn purge(client: &Client) -> Result<(), Error> {
    let delete = |from: &str, to: &str| TxnOp::delete(from, Some(DeleteOptions::new().with_range(to)));
    let mut deletes =
        vec![delete("/etcd-warden/", HISTORY), delete(&format!("{HISTORY}\0"), "/etcd-warden0")];
    if envelope::too_new(&stored(client, HISTORY, Consistency::Quorum).await?).is_some() {
        deletes.push(TxnOp::delete(HISTORY, None));
    }
    client.txn(Txn::new().and_then(deletes)).await.map(drop)
}

/// The spec in its envelope, as that member has it. Empty if there is none.
pub async fn stored_spec(client: &Client) -> Result<Vec<u8>, Error> {
    stored(client, DESIRED, Consistency::Local).await
}

/// Puts a stored spec among purged records, so that the commit which replaces it keeps its unknown fields.
pub async fn put_spec_back(client: &Client, spec: &[u8]) -> Result<Revisions, Error> {
    if envelope::open::<Desired>(spec).is_ok() {
        client.txn(Txn::new().and_then([TxnOp::put(DESIRED, spec, None)])).await?;
    }
    Ok(Stored::read(client).await?.revisions())
}

pub async fn history(client: &Client, consistency: Consistency) -> Result<Vec<Event>, Error> {
    history::events(&stored(client, HISTORY, consistency).await?)
}

pub async fn register(
    client: &Client,
    signer: &dyn Signer,
    cluster: ClusterId,
    registration: &Registration,
    lease: i64,
) -> Result<(), Error> {
    let sign = |bytes: &[u8]| signer.sign(&signature::of_registration(cluster, lease, bytes));
    let value = envelope::seal_signed(registration, sign).map_err(Error::Failed)?;
    let key = format!("{NODES}{}", registration.node.name);
    client.txn(Txn::new().and_then([on_lease(&key, value, lease)])).await.map(drop)
}

/// Tries to make `candidate` the coordinator. False if another warden got there first.
pub async fn campaign(
    client: &Client,
    seen: Revisions,
    candidate: &Coordinator,
    lease: i64,
) -> Result<bool, Error> {
    let put = on_lease(COORDINATOR, envelope::seal(candidate)?, lease);
    client.txn(Txn::new().when([unchanged(COORDINATOR, seen.coordinator)]).and_then([put])).await
}
