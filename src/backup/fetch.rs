//! Reading a backup back: finding the chain that holds a target, and checking or copying it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use jiff::SignedDuration;

use super::chain::{self, Chains, Target};
use super::choice::{Choice, Lineage};
use super::contents::{Name, Stored};
use super::folder::Folder;
use super::local::Directory;
use super::replay::{Replayed, Route};
use super::{BackupStore, Progress, Snapshot, pack, scratch_dir, unpack};
use crate::etcd::mvcc::Backend;
use crate::problem::Problem;

/// A snapshot whose checksum has matched, and where it is from.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Verified {
    pub location: String,
    /// The snapshot's size and checksum, after unpacking it and replaying the deltas.
    #[serde(flatten)]
    pub snapshot: Snapshot,
    /// The last revision that was replayed, if any was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayed: Option<Replayed>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// The snapshot to begin with, and what may follow it.
pub struct Base<'a> {
    backup_store: &'a BackupStore,
    folder: &'a dyn Folder,
    choice: Choice,
    target: Target,
    /// `None` for a file that stands alone.
    later: Option<Later>,
}

struct Later {
    name: Name,
    folder: Box<dyn Folder>,
    chains: Chains,
}

/// Reads a backup to its end and checks it: of a folder, the newest chain of this cluster or an ancestor.
pub async fn verify(backup_store: &BackupStore, lineage: &Lineage) -> Result<Verified> {
    let base = Base::find(backup_store, lineage, Target::Newest).await?;
    let progress = Progress::shown("verifying");
    let mut verified = if base.has_deltas() {
        base.copy(&scratch_dir()?.path().join("snapshot.db"), &progress).await?
    } else {
        let (scratch, file) = (scratch_dir(), &base.choice.file);
        // Only a packed object needs the folder.
        let scratch = Directory(scratch.as_ref().map_or(super::VAR_TMP.as_ref(), |dir| dir.path()).into());
        let check = async {
            unpack::read(base.folder, file, &scratch, &backup_store.identities).await?.check(&progress).await
        };
        base.verified(check.await.with_context(|| base.blame())?, None)
    };
    verified.warnings.splice(..0, base.choice.doubt.map(String::from));
    Ok(verified)
}

/// As [`verify`], and leaves a private, plain snapshot of the target at `path`. A bad backup leaves nothing,
/// and a doubtful choice is refused, since the copy is to replace a cluster's data.
pub async fn fetch(
    backup_store: &BackupStore,
    lineage: &Lineage,
    target: Target,
    path: &Path,
) -> Result<Verified> {
    let base = Base::find(backup_store, lineage, target).await?;
    if let Some(doubt) = base.choice.doubt {
        bail!(doubt);
    }
    base.copy(path, &Progress::shown("verifying")).await
}

impl Later {
    async fn of(parent: &dyn Folder, name: &Name) -> Result<Self> {
        let folder = chain::folder_of(parent, &name.cluster, name.cluster_id)?;
        Ok(Self { name: name.clone(), chains: Chains::list(&*folder).await?, folder })
    }

    /// The newest of a cluster's backups from which the target may be reached.
    fn base_among<'a>(&self, backups: &[&'a Stored], target: Target) -> Option<&'a Stored> {
        let mark = |it: &Stored| self.chains.snapshot(it.name.serial);
        let newest = |fits: &dyn Fn(&Stored) -> bool| backups.iter().copied().rfind(|it| fits(it));
        match target {
            Target::Newest => newest(&|_| true),
            // One that etcd's answers place on either side of the revision is the last resort.
            Target::Revision(wanted) => {
                let reach = |it: &Stored| self.chains.reach(it.name.serial);
                newest(&|it| {
                    reach(it).is_some_and(|it| (it.first_revision..=it.last_revision).contains(&wanted))
                })
                .or_else(|| newest(&|it| mark(it).is_some_and(|mark| mark.first <= wanted)))
            }
            Target::Time(wanted) => {
                // A name's time is cut to the second.
                let named = |it: &Stored| it.name.time.saturating_add(SignedDuration::from_secs(1)).ok();
                newest(&|it| mark(it).map(|mark| mark.time).or(named(it)).is_some_and(|time| time <= wanted))
            }
        }
    }
}

impl<'a> Base<'a> {
    pub async fn find(backup_store: &'a BackupStore, lineage: &Lineage, target: Target) -> Result<Self> {
        let contents = backup_store.contents().await?;
        let (folder, mut choice) = backup_store.choose(lineage, &contents)?;
        let is_named = contents.backups.is_empty();
        let later = match (Name::parse(&choice.file), is_named, target) {
            (_, true, Target::Newest) => None,
            (None, ..) => {
                let message =
                    format!("{} is one snapshot, and no deltas belong to it", folder.locate(&choice.file));
                bail!(Problem::new(message, "name a folder of backups, or ask for no revision or time"))
            }
            (Some(name), true, _) => Some(Later::of(folder, &name).await?),
            (Some(newest), false, _) => {
                let mut found = None;
                for backups in lineage.ancestry(&contents, &newest) {
                    let Some(any) = backups.first() else { continue };
                    let later = Later::of(folder, &any.name).await?;
                    if let Some(Stored { name, .. }) = later.base_among(&backups, target) {
                        found = Some(Later { name: name.clone(), ..later });
                        break;
                    }
                }
                let message = format!("no backup in {} reaches {target}", folder.locate(""));
                let found = found.ok_or(Problem::new(message, "`backup list` shows what can be restored"))?;
                choice.file = found.name.to_string();
                Some(found)
            }
        };
        Ok(Self { backup_store, folder, choice, target, later })
    }

    pub fn location(&self) -> String {
        self.folder.locate(&self.choice.file)
    }

    pub fn serial(&self) -> Option<u64> {
        Some(self.later.as_ref()?.name.serial)
    }

    /// Whether it takes a private key that is not at hand.
    pub fn is_locked(&self) -> bool {
        let mut deltas = self.later.iter().flat_map(|later| {
            let first = later.chains.snapshot(later.name.serial).map_or(0, |mark| mark.first);
            later.chains.deltas().filter(move |delta| delta.last > first)
        });
        self.backup_store.identities.is_empty()
            && (pack::is_encrypted(&self.choice.file) || deltas.any(|it| pack::is_encrypted(&it.extensions)))
    }

    fn has_deltas(&self) -> bool {
        self.later.as_ref().is_some_and(|later| later.chains.0.len() > later.chains.snapshots().count())
    }

    fn blame(&self) -> String {
        format!("cannot use {}", self.location())
    }

    fn verified(&self, snapshot: Snapshot, replayed: Option<Replayed>) -> Verified {
        Verified { location: self.location(), snapshot, replayed, warnings: self.choice.passed_over.clone() }
    }

    fn route(&'a self, later: &'a Later, revision: i64) -> Result<Route<'a>> {
        let place = format!("cannot reach {} from {}", self.target, self.location());
        let deltas = later.chains.route(revision, self.target).map_err(|problem| problem.within(place))?;
        let (cluster, identities) = (later.name.cluster_id, &self.backup_store.identities);
        Ok(Route { folder: &*later.folder, deltas, cluster, identities })
    }

    /// Leaves the target's snapshot at `path`, or nothing.
    pub async fn copy(&self, path: &Path, progress: &Progress) -> Result<Verified> {
        let ((dir, name), identities) = (Directory::around(path)?, &self.backup_store.identities);
        let copy = async {
            unpack::read(self.folder, &self.choice.file, &dir, identities)
                .await?
                .save(&dir, &name, progress)
                .await
        };
        let snapshot = copy.await.with_context(|| self.blame())?;
        let replayed = self.replay(path).await.inspect_err(|_| _ = std::fs::remove_file(path))?;
        Ok(match replayed {
            Some((snapshot, replayed)) => self.verified(snapshot, replayed),
            None => self.verified(snapshot, None),
        })
    }

    async fn replay(&self, path: &Path) -> Result<Option<(Snapshot, Option<Replayed>)>> {
        let Some(later) = self.later.as_ref().filter(|_| self.has_deltas() || self.target != Target::Newest)
        else {
            return Ok(None);
        };
        let revision = Backend::open(path).and_then(|it| it.revision()).with_context(|| self.blame())?;
        let is_late = match self.target {
            Target::Newest => false,
            Target::Revision(wanted) => wanted < revision,
            Target::Time(wanted) => wanted < later.name.time,
        };
        let message =
            format!("{} is of revision {revision}, which is after {}", self.location(), self.target);
        ensure!(!is_late, Problem::new(message, "`backup list` shows what can be restored"));
        let route = self.route(later, revision)?;
        if route.deltas.is_empty() {
            Ok(None)
        } else {
            route.replay(path, revision, self.target).await.map(Some)
        }
    }

    /// Checks with no key that the chain is whole, and that each file is as it was written.
    /// Returns how many deltas it has.
    pub async fn audit(&self) -> Result<usize> {
        let marked =
            self.later.as_ref().and_then(|later| Some((later, later.chains.snapshot(later.name.serial)?)));
        let (later, mark) =
            marked.with_context(|| format!("{} has no checksum on record", self.location()))?;
        let (mut source, mut crc) = (self.folder.read(&self.choice.file).await?, crc32fast::Hasher::new());
        while let Some(chunk) = source.chunks.try_next().await? {
            crc.update(&chunk);
        }
        ensure!(crc.finalize() == mark.crc, "{} is not as it was written", self.location());
        let route = self.route(later, mark.first)?;
        route.stored().try_for_each(async |_| Ok(())).await?;
        Ok(route.deltas.len())
    }
}
