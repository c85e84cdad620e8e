//! The records in etcd, under `/etcd-warden/`.

use super::history::{self, Event};
use super::keys::{
    ALL, CLUSTER_STATE, COORDINATOR, DESIRED, HISTORY, LIVE, NODES, SET_ASIDE, SIGNATURE, Stored,
};
pub use super::reading::{Reading, read};
use super::signature::{self, Position};
use super::{Signer, envelope};
use crate::etcd::Error;
use crate::etcd::kv::{self, Consistency, KeyValue, Kv, Op};
use crate::model::{ClusterId, Commit, Coordinator, Desired, Registration, Revisions};
use crate::plan::format::Permit;

/// How much of a replaced record is kept: enough to see what it was, in a commit that etcd still takes.
const LONGEST_SET_ASIDE: usize = 64 << 10;

/// How many entries [`advance_log`] proposes together: few enough that a client's write hardly queues.
const ENTRIES_AT_ONCE: usize = 128;

/// Who commits, and the revisions that the commit is based on.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub node: &'a str,
    pub signer: &'a dyn Signer,
    pub seen: Revisions,
}

/// The value of `key`. Empty if there is no such key.
async fn stored(etcd: &impl Kv, key: &str, consistency: Consistency) -> Result<Vec<u8>, Error> {
    Ok(etcd.range(kv::only(key), consistency).await?.pairs.pop().map(|pair| pair.value).unwrap_or_default())
}

impl Stored {
    /// Reads the keys that a commit rewrites.
    /// The transaction's comparisons prove afterwards that they are the ones that were observed.
    async fn read(etcd: &impl Kv) -> Result<Self, Error> {
        let range = |key| etcd.range(kv::only(key), Consistency::Quorum);
        let (spec, state, signature, history) =
            futures::try_join!(range(DESIRED), range(CLUSTER_STATE), range(SIGNATURE), range(HISTORY))?;
        let cluster = ClusterId(spec.cluster);
        let pairs = [spec, state, signature, history].into_iter().flat_map(|it| it.pairs).collect();
        Ok(Self { cluster, pairs })
    }

    /// The signature's key, which is created first if it is absent.
    /// An absent key has no position that could not come again, so nothing is signed against one.
    async fn signature(&self, etcd: &impl Kv) -> Result<Option<KeyValue>, Error> {
        if let Some(pair) = self.pair(SIGNATURE) {
            return Ok(Some(pair.clone()));
        }
        etcd.write(&[(SIGNATURE, 0)], vec![Op::put(SIGNATURE, envelope::seal(&"")?)]).await?;
        Ok(etcd.range(kv::only(SIGNATURE), Consistency::Quorum).await?.pairs.pop())
    }

    /// Puts `values`, with a signature of the spec and the cluster state as they then stand.
    async fn replace(
        &self,
        etcd: &impl Kv,
        Author { signer, seen, .. }: Author<'_>,
        mut values: Vec<(String, Vec<u8>)>,
    ) -> Result<bool, Error> {
        if (Revisions { coordinator: 0, ..seen }) != self.revisions() {
            return Ok(false);
        }
        let after = |key| {
            values.iter().find(|(put, _)| put == key).map_or(self.value(key), |(_, value)| value.as_slice())
        };
        let Some(last) = self.signature(etcd).await? else { return Ok(false) };
        let message =
            signature::of_records(self.cluster, Position::of(&last), after(DESIRED), after(CLUSTER_STATE));
        let signature = envelope::seal(&signer.sign(&message).map_err(Error::Failed)?)?;
        let as_seen = [(DESIRED, seen.desired), (CLUSTER_STATE, seen.state), (SIGNATURE, last.mod_revision)];
        values.push((SIGNATURE.into(), signature));
        etcd.write(&as_seen, values.into_iter().map(|(key, value)| Op::put(key, value)).collect()).await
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
pub async fn commit(etcd: &impl Kv, author: Author<'_>, permit: Permit<'_>) -> Result<bool, Error> {
    let stored = Stored::read(etcd).await?;
    stored.replace(etcd, author, values(permit.commit(), author.node, |key| stored.value(key))?).await
}

/// As [`commit`], for records that are missing or not trusted. Nothing of those is kept in the new ones.
/// The history goes on from `events`, if this node has any.
pub async fn open(
    etcd: &impl Kv,
    author: Author<'_>,
    permit: Permit<'_>,
    events: &[Event],
) -> Result<bool, Error> {
    let stored = Stored::read(etcd).await?;
    let own = envelope::seal(&events)?;
    let history = if events.is_empty() { stored.value(HISTORY) } else { &own };
    let mut values = values(permit.commit(), author.node, |key| if key == HISTORY { history } else { &[] })?;
    let set_aside = values.iter().filter_map(|(key, _)| {
        let (name, old) = (key.strip_prefix(LIVE)?, &stored.pair(key)?.value);
        Some((format!("{SET_ASIDE}{name}"), old.iter().copied().take(LONGEST_SET_ASIDE).collect()))
    });
    values.extend(set_aside.collect::<Vec<_>>());
    stored.replace(etcd, author, values).await
}

#[cfg(feature = "test-support")]
pub async fn put_signed(etcd: &impl Kv, signer: &dyn Signer, key: &str, frame: &str) -> Result<bool, Error> {
    let stored = Stored::read(etcd).await?;
    let author = Author { node: "", signer, seen: stored.revisions() };
    stored.replace(etcd, author, vec![(key.into(), frame.into())]).await
}

/// Deletes every record. False if the spec or the cluster state has changed since `seen`.
pub async fn clear(etcd: &impl Kv, seen: Revisions) -> Result<bool, Error> {
    // This fails on one that is too new, which is not this release's to delete.
    history(etcd, Consistency::Quorum).await?;
    etcd.write(&[(DESIRED, seen.desired), (CLUSTER_STATE, seen.state)], vec![Op::Delete(kv::below(ALL))])
        .await
}

/// Deletes every record of a snapshot's data, but for a history that this release can go on with.
pub async fn purge(etcd: &impl Kv) -> Result<(), Error> {
    let (all, history) = (kv::below(ALL), kv::only(HISTORY));
    let is_too_new = envelope::too_new(&stored(etcd, HISTORY, Consistency::Quorum).await?).is_some();
    let ranges = if is_too_new { vec![all] } else { vec![all.start..history.start, history.end..all.end] };
    etcd.write(&[], ranges.into_iter().map(Op::Delete).collect()).await.map(drop)
}

/// The spec in its envelope, as that member has it. Empty if there is none.
pub async fn stored_spec(etcd: &impl Kv) -> Result<Vec<u8>, Error> {
    stored(etcd, DESIRED, Consistency::Local).await
}

/// Puts a stored spec among purged records, so that the commit which replaces it keeps its unknown fields.
pub async fn put_spec_back(etcd: &impl Kv, spec: &[u8]) -> Result<Revisions, Error> {
    if envelope::open::<Desired>(spec).is_ok() {
        etcd.write(&[], vec![Op::put(DESIRED, spec)]).await?;
    }
    Ok(Stored::read(etcd).await?.revisions())
}

pub async fn history(etcd: &impl Kv, consistency: Consistency) -> Result<Vec<Event>, Error> {
    history::events(&stored(etcd, HISTORY, consistency).await?)
}

pub async fn register(
    etcd: &impl Kv,
    signer: &dyn Signer,
    cluster: ClusterId,
    registration: &Registration,
    lease: i64,
) -> Result<(), Error> {
    let sign = |bytes: &[u8]| signer.sign(&signature::of_registration(cluster, lease, bytes));
    let value = envelope::seal_signed(registration, sign).map_err(Error::Failed)?;
    let key = format!("{NODES}{}", registration.node.name);
    etcd.write(&[], vec![Op::Put { key, value, lease }]).await.map(drop)
}

/// Tries to make `candidate` the coordinator. False if another warden got there first.
pub async fn campaign(
    etcd: &impl Kv,
    seen: Revisions,
    candidate: &Coordinator,
    lease: i64,
) -> Result<bool, Error> {
    let put = Op::Put { key: COORDINATOR.into(), value: envelope::seal(candidate)?, lease };
    etcd.write(&[(COORDINATOR, seen.coordinator)], vec![put]).await
}

/// Commits entries that delete a key which is never there, and so make no revision and wake no watch.
pub async fn advance_log(etcd: &impl Kv) -> Result<(), Error> {
    let entries = (0..ENTRIES_AT_ONCE).map(|_| etcd.write(&[], vec![Op::Delete(kv::only(ALL))]));
    futures::future::try_join_all(entries).await.map(drop)
}
