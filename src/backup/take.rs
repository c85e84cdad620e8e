//! One backup from start to end: name it, stream it from a member that the others agree with, and prune.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chain::{self, Chains, Entry, Kind};
use super::check::Flaw;
use super::contents::{Contents, Name, Succession};
use super::folder::{Existing, Folder, Source, TryAgain};
use super::{BackupStore, Packing, Progress, Snapshot, Stored, compare, retention, spool};
use crate::etcd::{Client, Dialer};
use crate::model::{BackupOrder, MemberId};
use crate::problem::Problem;

/// How often a write is tried. Of the backups that race for a name, one gets it in each round.
const TRIES: usize = 20;
const DELETIONS_AT_ONCE: usize = 8;

/// A backup order, with what it takes to carry it out away from the warden's loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupJob {
    pub order: BackupOrder,
    /// The members' client URLs.
    pub routes: BTreeMap<MemberId, String>,
    pub scheduled: bool,
    /// Local folders that may hold the snapshot on its way, the best first.
    #[serde(default)]
    pub spools: Vec<PathBuf>,
    #[serde(default)]
    pub packing: Packing,
    /// Whether its revision and checksum are recorded beside the deltas, for their chain or for a drill.
    #[serde(default)]
    pub begins_chain: bool,
}

#[derive(Serialize)]
pub struct SavedBackup {
    pub location: String,
    #[serde(flatten)]
    pub snapshot: Snapshot,
    pub member: String,
    /// It has every revision up to this one, and perhaps a few more.
    pub revision: i64,
    #[serde(flatten)]
    pub name: Name,
    /// The members that were passed over because their data differs from the majority's.
    pub outvoted: Vec<String>,
    /// Why old backups were not pruned, if they were not.
    #[serde(skip)]
    pub unpruned: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("its data differs from the majority's")]
struct Outvoted;

async fn with_retries<T>(write: impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut tries = 1..TRIES;
    loop {
        match write().await {
            Err(error) if error.is::<TryAgain>() && tries.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

impl BackupJob {
    pub async fn run(
        &self,
        dialer: &Dialer,
        backup_store: &BackupStore,
        progress: &Progress,
    ) -> Result<SavedBackup> {
        with_retries(async || self.attempt(dialer, backup_store, progress).await).await
    }

    /// Protects an earlier cluster's backup where the spec's destination is one file. Until an epoch has a
    /// backup on record, that file is another cluster's only one. An ancestor's is copied aside. A cluster
    /// that the data merely came from may be alive, so then this fails.
    pub async fn protect_previous_backup(&self, backup_store: &BackupStore) -> Result<()> {
        let (BackupOrder { epoch, cluster_id, after, .. }, folder) = (&self.order, &backup_store.folder);
        let Some(file) = &backup_store.file else { return Ok(()) };
        if epoch.number == 0 || *after != 0 {
            return Ok(());
        }
        let (files, aside) = (folder.list().await?, format!("{file}.before-{cluster_id}"));
        let has = |name: &String| files.iter().any(|(found, _)| found == name);
        if !has(file) || has(&aside) {
            return Ok(());
        }
        if !epoch.sources.is_subset(&epoch.ancestors) {
            let location = folder.locate(file);
            bail!(Problem::new(
                format!("{location} may be the only backup of the cluster that this one was restored from"),
                "in a rehearsal, choose another destination; if that cluster is gone, move the file away"
            ));
        }
        let copy = async || folder.read(file).await?.save(&**folder, &aside, &Progress::hidden()).await;
        match with_retries(copy).await {
            Err(error) if !error.is::<Flaw>() => Err(error.context("cannot keep the old cluster's backup")),
            _ => Ok(()),
        }
    }

    async fn attempt(
        &self,
        dialer: &Dialer,
        backup_store: &BackupStore,
        progress: &Progress,
    ) -> Result<SavedBackup> {
        let contents = backup_store.contents().await?;
        for succession in self.unmarked(&contents) {
            backup_store.folder.put(&succession.to_string(), Default::default()).await?;
        }
        let before = contents.backups;
        let name = self.name_after(&before)?;
        let file = backup_store.file.clone().unwrap_or_else(|| name.to_string());
        let (mut outvoted, kind) = (vec![], Kind::Snapshot(name.serial));
        for (id, member) in self.order.sources.iter().cloned() {
            let (snapshot, mark, is_split) =
                match self.stream(dialer, id, backup_store, (&file, kind), progress).await {
                    Ok(streamed) => streamed,
                    Err(error) if error.is::<Outvoted>() => {
                        outvoted.push(member);
                        continue;
                    }
                    Err(error) => return Err(error.context(format!("nothing was saved from {member}"))),
                };
            if self.begins_chain && backup_store.file.is_none() {
                self.deltas_in(backup_store)?.put(&mark.to_string(), Default::default()).await?;
            }
            // The older backups may be the only ones from before the members came to differ.
            let unpruned = match is_split {
                true => Some("the members' data differs, and no majority agrees".into()),
                false => {
                    self.prune(backup_store, &before, &name).await.err().map(|error| format!("{error:#}"))
                }
            };
            let location = backup_store.folder.locate(&file);
            return Ok(SavedBackup {
                location,
                snapshot,
                member,
                revision: mark.first,
                name,
                outvoted,
                unpruned,
            });
        }
        bail!("nothing was saved: the data of {} differs from the majority's", outvoted.join(" and "))
    }

    /// The markers to write: one for each ancestor with backups there, unless this cluster has marked it.
    fn unmarked(&self, contents: &Contents) -> Vec<Succession> {
        let ancestors = self.order.epoch.ancestors.iter().copied();
        let present = ancestors.filter(|old| contents.backups.iter().any(|it| it.name.cluster_id == *old));
        let successions = present.map(|old| Succession { new: self.order.cluster_id, old });
        successions.filter(|succession| !contents.successions.contains(succession)).collect()
    }

    fn name_after(&self, before: &[Stored]) -> Result<Name> {
        let highest = before.iter().map(|stored| stored.name.serial).fold(self.order.last_serial(), u64::max);
        let next = highest.checked_add(1);
        Ok(Name {
            serial: next.context("a backup there has the highest possible number; move it away")?,
            time: Timestamp::from_second(Timestamp::now().as_second())?,
            cluster: self.order.cluster.clone(),
            cluster_id: self.order.cluster_id,
            scheduled: self.scheduled,
            extensions: self.packing.extensions(),
        })
    }

    fn deltas_in(&self, backup_store: &BackupStore) -> Result<Box<dyn Folder>> {
        chain::folder_of(&*backup_store.folder, &self.order.cluster, self.order.cluster_id)
    }

    async fn client(&self, dialer: &Dialer, id: MemberId) -> Result<Client> {
        Ok(Client::new(dialer, self.routes.get(&id).context("it has not answered")?).await?)
    }

    /// Saves member `id`'s snapshot as `file`. Also returns its entry among the deltas, and whether the members
    /// differ with no majority to decide. The hashes are compared while it streams, so that the check costs no time.
    async fn stream(
        &self,
        dialer: &Dialer,
        id: MemberId,
        backup_store: &BackupStore,
        (file, kind): (&str, Kind),
        progress: &Progress,
    ) -> Result<(Snapshot, Entry, bool)> {
        let client = self.client(dialer, id).await?;
        // etcd gives a snapshot with no quorum too, of any age.
        let at_least = client.revision().await.context("it is not in touch with a quorum")?;
        let packer = self.packing.for_file(file)?.packer()?;
        // The destination is opened first, so that etcd waits for none of it.
        let existing = if backup_store.file.is_some() { Existing::Replace } else { Existing::Keep };
        let draft = backup_store.folder.draft(file, client.status().await?.db_size, existing).await?;
        let (draft, crc) = packer.around(draft);
        let open = async { anyhow::Ok((Source::member(&client).await?, client.status().await?.revision)) };
        let ((source, relay), mark) = match open.await {
            Ok((source, at_most)) => (
                spool::relay(source, backup_store.folder.path(), &self.spools),
                Entry::new(kind, at_least, at_most),
            ),
            Err(error) => {
                draft.discard().await;
                return Err(error);
            }
        };
        let mut is_split = false;
        let agreement = async { self.require_agreement(dialer, id).await.map(|split| is_split = split) };
        let meanwhile = async { tokio::try_join!(relay, agreement).map(drop) };
        let snapshot = source.publish(draft, meanwhile, progress).await?;
        Ok((snapshot, Entry { crc: crc.await?, ..mark }, is_split))
    }

    /// Fails if a majority's data differs from `source`'s. True if the members differ with no majority.
    async fn require_agreement(&self, dialer: &Dialer, source: MemberId) -> Result<bool> {
        let Some(hash_check) = &self.order.hash_check else { return Ok(false) };
        let mut members = vec![];
        for id in &hash_check.members {
            members.push((*id, self.client(dialer, *id).await?));
        }
        let found = compare(&members, hash_check.voters).await.found;
        ensure!(!found.outvoted.contains(&source), Outvoted);
        Ok(found.split)
    }

    async fn prune(&self, backup_store: &BackupStore, before: &[Stored], new: &Name) -> Result<()> {
        let Some(keep) = self.order.keep else { return Ok(()) };
        let surplus = self.surplus(before, new);
        for old in &surplus {
            backup_store.folder.delete(&old.to_string()).await?;
        }
        if !self.begins_chain {
            return Ok(());
        }
        let left = before.iter().map(|it| &it.name).filter(|it| !surplus.contains(it)).chain([new]);
        let left: Vec<_> = left.filter(|it| it.cluster_id == new.cluster_id).collect();
        let kept: Vec<_> = left.iter().map(|it| it.serial).collect();
        let whole: Vec<_> =
            left.iter().rev().filter(|it| it.scheduled).take(keep).map(|it| it.serial).collect();
        let folder = self.deltas_in(backup_store)?;
        let names: Vec<_> = Chains::list(&*folder)
            .await?
            .surplus(&whole, &kept, self.order.spared)
            .into_iter()
            .map(Entry::to_string)
            .collect();
        let deletions: Vec<_> = names.iter().map(|name| folder.delete(name)).collect();
        futures::stream::iter(deletions).buffered(DELETIONS_AT_ONCE).try_collect().await
    }

    /// The backups that retention deletes: only this very cluster's scheduled ones from before the new one.
    fn surplus<'a>(&self, before: &'a [Stored], new: &'a Name) -> Vec<&'a Name> {
        let BackupOrder { cluster, cluster_id, keep, tiers, spared, .. } = &self.order;
        let is_ours =
            |name: &&Name| name.scheduled && (&name.cluster, &name.cluster_id) == (cluster, cluster_id);
        let ours: Vec<_> = before.iter().map(|it| &it.name).chain([new]).filter(is_ours).collect();
        let kept = retention::kept(&ours, keep.unwrap_or(usize::MAX).max(1), *tiers);
        ours.into_iter()
            .filter(|name| !kept.contains(&name.serial) && !spared.includes(name.serial))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Access;
    use super::super::check::example;
    use super::*;
    use crate::model::{ClusterId, Epoch, Spared, Verdict};
    use crate::spec::Location;

    fn backup_job(after: u64, keep: Option<usize>, epoch: Epoch) -> BackupJob {
        let (cluster, cluster_id, epoch) = ("etcd".into(), ClusterId(0xc1), epoch.into());
        let order = BackupOrder { cluster, cluster_id, epoch, after, keep, ..BackupOrder::default() };
        BackupJob {
            order,
            routes: BTreeMap::new(),
            scheduled: true,
            spools: vec![],
            packing: Packing::default(),
            begins_chain: false,
        }
    }

    /// The first epoch after a restore of cluster c0's data, on its own nodes or on others.
    fn restored(in_place: bool) -> Epoch {
        let (sources, ancestors) = ([ClusterId(0xc0)].into(), in_place.then_some(ClusterId(0xc0)));
        Epoch { number: 1, sources, ancestors: ancestors.into_iter().collect(), ..Epoch::default() }
    }

    #[test]
    fn a_new_epoch_numbers_above_the_old_one_even_in_an_empty_folder() {
        let serial = |after, epoch| backup_job(after, None, epoch).name_after(&[]).unwrap().serial;
        assert!(serial(0, restored(true)) > serial(500_000, Epoch::default()));
        assert_eq!(serial(serial(0, restored(true)), restored(true)), serial(0, restored(true)) + 1);
    }

    #[tokio::test]
    async fn one_file_is_kept_aside_for_an_ancestor_and_left_alone_by_a_rehearsal() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("last.db");
        let backup_store =
            BackupStore::open(&Location::Path(file.display().to_string()), &Access::from_env()).unwrap();
        let protect_previous_backup =
            async |after, epoch| backup_job(after, None, epoch).protect_previous_backup(&backup_store).await;
        protect_previous_backup(0, restored(false)).await.unwrap();

        std::fs::write(&file, example()).unwrap();
        let refusal = protect_previous_backup(0, restored(false)).await.unwrap_err();
        assert!(refusal.to_string().contains("in a rehearsal"));
        protect_previous_backup(0, Epoch::default()).await.unwrap();
        protect_previous_backup(7, restored(false)).await.unwrap();
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
        protect_previous_backup(0, restored(true)).await.unwrap();
        assert_eq!(std::fs::read(dir.path().join("last.db.before-c1")).unwrap(), example());
    }

    #[tokio::test]
    async fn retention_goes_by_serial_and_takes_only_this_clusters_scheduled_backups() {
        let dir = tempfile::tempdir().unwrap();
        let files = [
            "etcd-000001-20990101T000000Z-c1-auto.db",
            "etcd-000002-20260101T000000Z-c1-manual.db",
            "etcd-000003-20260101T000000Z-c2-auto.db",
            "other-000004-20260101T000000Z-c1-auto.db",
            "etcd-000005-20260101T000000Z-c1-auto.db",
            "etcd-000006-19990101T000000Z-c1-auto.db",
            "etcd-000000-20260101T000000Z-c1-auto.db.bak",
        ];
        files.iter().for_each(|file| std::fs::write(dir.path().join(file), "").unwrap());
        let location = Location::Path(format!("{}/", dir.path().display()));
        let before = BackupStore::open(&location, &Access::from_env()).unwrap().list().await.unwrap();
        let backup_job = |keep| backup_job(2, keep, Epoch::default());
        let new = backup_job(None).name_after(&before).unwrap();
        let surplus =
            |job: BackupJob| Vec::from_iter(job.surplus(&before, &new).iter().map(|old| old.serial));
        let pruned = |keep| surplus(backup_job(keep));
        assert_eq!([None, Some(4), Some(3), Some(1)].map(pruned), [vec![], vec![], vec![1], vec![1, 5, 6]]);
        assert_eq!(new.serial, 7);
        let mut after_a_drill = backup_job(Some(1));
        after_a_drill.order.spared.proven = Some(5);
        assert_eq!(surplus(after_a_drill.clone()), [1, 6]);
        after_a_drill.order.spared = Spared::default().after(Verdict::Failed, 1).after(Verdict::Failed, 6);
        assert_eq!(surplus(after_a_drill), [5, 6]);
    }
}
