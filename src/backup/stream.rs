//! Continuous backup: following every change of the cluster, and saving a delta of them each second.
//!
//! The folder is the only record of how far it has come, so any warden can go on from there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use prost::Message;
use tokio::sync::watch;
use tokio::time::Instant;

use super::BackupStore;
use super::chain::{self, Chains, Entry, Kind};
use super::delta::{self, Delta};
use super::folder::Folder;
use super::pack::Packing;
use crate::JOURNAL;
use crate::etcd::mvcc::{Lease, Revision};
use crate::etcd::{Changes, Client};
use crate::model::{StreamOrder, StreamProgress};
use crate::problem::Problem;
use crate::store::keys::COORDINATOR;

/// How long the first change of a delta waits for more.
const GATHER: Duration = Duration::from_secs(1);
/// The size at which a delta is saved at once.
const FULL: usize = 2 << 20;
/// A delta that is this late is of a warden that was frozen, whose successor may have saved it.
const TOO_LATE: Duration = Duration::from_secs(3);
/// The time to live of a lease that ended before it could be asked about. Its keys are gone a little later.
const UNKNOWN_TTL: i64 = 60;
const MOST_LEASES_KNOWN: usize = 10_000;
const LOOKUPS_AT_ONCE: usize = 16;

struct Stream<'a> {
    order: &'a StreamOrder,
    client: Client,
    folder: Box<dyn Folder>,
    progress: &'a watch::Sender<StreamProgress>,
    /// The revision when it began. A later change of the coordinator is the end of its turn.
    began_at: i64,
    saved: i64,
    unsaved: Vec<Revision>,
    /// Revisions that the cluster had reached beyond the saved one, and when. The watch may be far behind.
    ahead: VecDeque<(i64, Timestamp)>,
    ttls: BTreeMap<i64, i64>,
}

enum Pause {
    Due,
    Gap,
    Deposed,
}

/// Saves the changes that `client`'s member sees, until another warden coordinates or something fails.
/// `last_backup` is the serial number of the last scheduled one.
pub async fn stream(
    order: &StreamOrder,
    last_backup: u64,
    client: Client,
    backup_store: &BackupStore,
    progress: &watch::Sender<StreamProgress>,
) -> Result<()> {
    let folder = chain::folder_of(&*backup_store.folder, &order.cluster, order.cluster_id)?;
    folder.sweep();
    let revision = async || client.revision().await.context("the member gives no revision");
    let chains = Chains::list_tail(&*folder, revision().await?).await?;
    let began_at = revision().await?;
    let saved = chains.end().unwrap_or(began_at);
    if saved > began_at {
        let message =
            format!("{} has revision {saved}, and the cluster is only at {began_at}", folder.locate(""));
        bail!(Problem::new(message, "if the data was replaced by hand, move the old backups away"));
    }
    progress.send_modify(|it| {
        (it.saved, it.needs_snapshot_from) = (saved, (!chains.goes_on_from(last_backup)).then_some(saved));
        if saved == began_at {
            (it.unsaved_since, it.failure) = (None, None);
        }
    });
    drop(chains);
    let ahead = [(began_at, progress.borrow().unsaved_since.unwrap_or_else(Timestamp::now))].into();
    Stream { order, client, folder, progress, began_at, saved, unsaved: vec![], ahead, ttls: BTreeMap::new() }
        .run()
        .await
}

impl Stream<'_> {
    async fn run(mut self) -> Result<()> {
        loop {
            let mut changes = Changes::after(self.client.clone(), self.saved);
            loop {
                let pause = self.gather(&mut changes).await;
                if matches!(pause, Ok(Pause::Deposed)) {
                    return Ok(());
                }
                // Also after an error: the member may have been the last, and these the last changes.
                self.save().await?;
                if matches!(pause.context("the watch broke off")?, Pause::Gap) {
                    break;
                }
            }
            self.skip_gap().await?;
        }
    }

    async fn gather(&mut self, changes: &mut Changes) -> Result<Pause> {
        let (mut due, mut size) = (None, 0);
        while size < FULL && due.is_none_or(|due| Instant::now() < due) {
            let revisions = tokio::select! {
                revisions = changes.next() => revisions?,
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => break,
            };
            let Some(mut revisions) = revisions else { return Ok(Pause::Gap) };
            self.add_leases(&mut revisions).await?;
            for revision in revisions {
                let expected = self.unsaved.last().map_or(self.saved, |last| last.number) + 1;
                size += revision.encoded_len();
                if revision.number != expected || size > delta::LARGEST - FULL {
                    return Ok(Pause::Gap);
                }
                let mut keys = revision.events.iter().flat_map(|event| &event.kv);
                if revision.number > self.began_at && keys.any(|pair| pair.key == COORDINATOR.as_bytes()) {
                    return Ok(Pause::Deposed);
                }
                due.get_or_insert_with(|| {
                    self.progress.send_modify(|it| _ = it.unsaved_since.get_or_insert_with(Timestamp::now));
                    Instant::now() + GATHER
                });
                self.unsaved.push(revision);
            }
            // What was unsaved when it took over has waited long enough.
            if self.saved < self.began_at
                && self.unsaved.last().is_some_and(|last| last.number >= self.began_at)
            {
                break;
            }
        }
        Ok(if due.is_some_and(|due| due.elapsed() > TOO_LATE) { Pause::Deposed } else { Pause::Due })
    }

    /// A watch gives a key's lease, but not for how long that was granted.
    async fn add_leases(&mut self, revisions: &mut [Revision]) -> Result<()> {
        let leases_of = |revision: &Revision| -> BTreeSet<i64> {
            revision
                .events
                .iter()
                .flat_map(|event| &event.kv)
                .map(|pair| pair.lease)
                .filter(|id| *id != 0)
                .collect()
        };
        if self.ttls.len() > MOST_LEASES_KNOWN {
            self.ttls.clear();
        }
        let new: BTreeSet<_> =
            revisions.iter().flat_map(leases_of).filter(|id| !self.ttls.contains_key(id)).collect();
        let ask = async |id| anyhow::Ok((id, self.client.granted_ttl(id).await?.unwrap_or(UNKNOWN_TTL)));
        let answers: Vec<_> =
            stream::iter(new).map(ask).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await?;
        self.ttls.extend(answers);
        for revision in revisions {
            let lease = |id| Some(Lease { id, ttl: *self.ttls.get(&id)? });
            revision.leases = leases_of(revision).into_iter().filter_map(lease).collect();
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let delta = Delta { cluster: self.order.cluster_id.0, revisions: std::mem::take(&mut self.unsaved) };
        let (entry, bytes) = delta.pack(&Packing::of(&self.order.backup))?;
        self.folder.put(&entry.to_string(), bytes).await?;
        self.saved = entry.last;
        self.ahead.extend(self.client.status().await.map(|status| (status.revision, Timestamp::now())));
        self.ahead.retain(|(revision, _)| *revision > entry.last);
        let since = self.ahead.front().map(|(_, time)| *time);
        self.progress.send_modify(|it| (it.saved, it.unsaved_since, it.failure) = (entry.last, since, None));
        Ok(())
    }

    /// Records the gap, and goes on from a later snapshot, or else from now and asks for one.
    async fn skip_gap(&mut self) -> Result<()> {
        let chains = Chains::list_tail(&*self.folder, self.saved).await?;
        let snapshot = chains.snapshots().next_back().map(|it| it.first).filter(|first| *first > self.saved);
        let next = match snapshot {
            Some(revision) => revision,
            None => self.client.revision().await?,
        };
        ensure!(next > self.saved, "the member has compacted revisions that it has yet to reach");
        let gap = Entry::new(Kind::Gap, self.saved + 1, next);
        self.folder.put(&gap.to_string(), Default::default()).await?;
        tracing::warn!(target: JOURNAL, "revisions {} to {next} were compacted before they could be backed up", gap.first);
        self.saved = next;
        self.ahead.clear();
        let needs_snapshot_from = snapshot.is_none().then_some(next);
        self.progress.send_replace(StreamProgress { saved: next, needs_snapshot_from, ..Default::default() });
        Ok(())
    }
}
