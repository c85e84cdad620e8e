//! The files of a restore or a recovery: taking a snapshot in, preparing the draft, and moving it into place.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::draft::{DRAFT, Drafter, SNAPSHOT};
use super::host::Host;
use super::mount::Mounts;
use super::preflight::room_for;
use super::systems::Systems;
use super::work_dir::WorkDir;
use crate::etcd::{Bootstrap, Contents, DataDir};
use crate::model::{Blueprint, Draft, EpochId, MAX_LEARNERS, NewEpoch, Settings};
use crate::problem::Problem;
use crate::spec::{Bytes, Version};

impl Systems {
    /// The folder of the work directories: inside the data directory, so that the draft moves in by a rename.
    fn work_dirs(&self) -> PathBuf {
        self.host.data.0.join("rebuild")
    }

    fn work_dir(&self, id: EpochId) -> PathBuf {
        self.work_dirs().join(id.to_string())
    }

    pub fn has_draft_files(&self) -> bool {
        self.work_dirs().exists()
    }

    /// Where `restore` leaves a snapshot for the warden, which may be unable to read it where it is.
    fn inbox(&self) -> PathBuf {
        self.host.data.0.join("incoming")
    }

    /// Returns where `restore` is to put the snapshot for epoch `id`.
    pub fn open_inbox(&self, id: EpochId) -> Result<PathBuf> {
        let inbox = DataDir(self.inbox());
        inbox.create().with_context(|| format!("cannot create {}", inbox.0.display()))?;
        Ok(inbox.0.join(format!("{id}.db")))
    }

    /// Moves the snapshot for epoch `id` from the inbox to its work directory.
    pub fn take_snapshot_in(&self, id: EpochId) -> Result<()> {
        let (staged, dir) = (self.inbox().join(format!("{id}.db")), DataDir(self.work_dir(id)));
        let take = dir.create().and_then(|()| fs::rename(&staged, dir.0.join(SNAPSHOT)));
        take.with_context(|| format!("cannot take {}", staged.display()))?;
        // With it goes whatever a command that was killed has left.
        fs::remove_dir_all(self.inbox()).ok();
        Ok(())
    }

    /// `old_spec` is the spec as the old epoch stored it, or empty.
    pub fn start_draft(&mut self, blueprint: &Arc<Blueprint>, old_spec: Vec<u8>) {
        let Blueprint { order, site, .. } = &**blueprint;
        // The version is filled in once it is known.
        let settings = Settings::new(site, Version::new(3, 0, 0), &order.desired.spec);
        // etcd does not start on a copy that has more learners than it allows.
        let settings = Settings { max_learners: Some(MAX_LEARNERS), ..settings };
        let work_dir = WorkDir {
            dir: self.work_dir(order.id()),
            one_off: self.host.runtime.one_off(),
            dialer: self.connections.pool.dialer.clone(),
            site: site.clone(),
            config: self.host.config(&order.first_name(), &settings, Bootstrap::Sealed),
        };
        let drafter = Drafter {
            work_dir,
            blueprint: blueprint.clone(),
            live: self.host.data.clone(),
            node: self.options.node_name.clone(),
            signer: self.connections.signer.clone(),
            old_spec,
            progress: self.jobs.draft.clone(),
            wake: self.jobs.wake.clone(),
        };
        drafter.report(Draft::Working("looking for etcd and its tools"));
        self.jobs.drafting.start(drafter.run());
    }

    pub async fn discard_draft(&mut self) {
        self.jobs.drafting.cancel().await;
        self.jobs.draft.send_replace(Draft::None);
        // A pod may still be writing there. The next pass tries again.
        tokio::fs::remove_dir_all(self.work_dirs()).await.ok();
    }

    pub async fn halt(&mut self) -> Result<()> {
        // etcd waits for an open watch before it stops.
        self.session.use_voters(vec![], false);
        self.jobs.backups.stop_stream();
        self.host.runtime.halt().await
    }

    /// Sets the old data aside and moves the draft in, where the new epoch asks for each.
    /// A crash at any point leaves each of the two sets of data whole, in one place or the other.
    pub fn move_data(&self, new_epoch: &NewEpoch) -> Result<()> {
        let (data, draft) = (&self.host.data, DataDir(self.work_dir(new_epoch.cluster.epoch.id).join(DRAFT)));
        let is_new = |contents| matches!(contents, Contents::Member { cluster, .. } if cluster == new_epoch.cluster.id.0);
        if new_epoch.member.is_some() {
            if data.contents().is_ok_and(is_new) {
                return Ok(());
            }
            if !is_new(draft.contents()?) {
                let why = format!("the prepared data is gone from {}", draft.0.display());
                self.jobs.draft.send_replace(Draft::Failed(why.clone()));
                bail!(why);
            }
            Host::place_wal(&draft, self.mounted_wal_dir());
            #[cfg(feature = "test-support")]
            if self.host.wal_dir.is_some() {
                super::crash_point::pass_point("after-move-log", &self.options.node_name);
            }
        }
        if let Some(name) = &new_epoch.set_aside_as
            && data.0.join("member").try_exists()?
        {
            self.host.set_aside(name)?;
            #[cfg(feature = "test-support")]
            super::crash_point::pass_point("after-set-aside", &self.options.node_name);
        }
        if new_epoch.member.is_some() {
            data.take_data_from(&draft).with_context(|| format!("cannot move {} in", draft.0.display()))?;
            #[cfg(feature = "test-support")]
            super::crash_point::pass_point("after-move-in", &self.options.node_name);
        }
        Ok(())
    }

    /// `--wal-dir`, unless its disk is missing. A log below the mount point would be hidden when that returns.
    fn mounted_wal_dir(&self) -> Option<&Path> {
        let root = self.host.wal_dir.as_deref()?;
        let node_state = self.state.load_node_state().unwrap_or_default();
        let mount = Mounts::default().of(&DataDir(root.into()));
        let Some(why) = mount.and_then(|mount| mount.absence(node_state.wal_volume())) else {
            return Some(root);
        };
        tracing::warn!(target: crate::JOURNAL, "the member's log stays with its data: {why}");
        None
    }

    /// Gives each upgrade snapshot a second name, by a hard link.
    /// The new epoch need not hold their data, and its own upgrades replace the files of the first name.
    pub fn keep_upgrade_snapshots(&self, old_epoch: u32) -> std::io::Result<()> {
        let extension = format!("epoch-{old_epoch}.db");
        for file in self.state.path().join("upgrades").read_dir().into_iter().flatten() {
            let (path, name) =
                file.map(|file| (file.path(), file.file_name().to_string_lossy().into_owned()))?;
            let minor = name.strip_prefix("etcd-3.").and_then(|rest| rest.strip_suffix(".db"));
            if minor.is_some_and(|minor| minor.parse::<u32>().is_ok()) && path.metadata()?.nlink() == 1 {
                std::fs::hard_link(&path, path.with_extension(&extension))?;
            }
        }
        Ok(())
    }
}

/// Copies a member's `member/snap/db`, which has no checksum to verify. `announce` is told its size first.
pub fn copy_database(source: &str, staged: &Path, announce: impl FnOnce(Bytes)) -> Result<()> {
    let size = fs::metadata(source).with_context(|| format!("cannot read {source}"))?.len();
    ensure!(size > 0, Problem::new(format!("{source} is empty"), "use another backup"));
    room_for(&DataDir(staged.into()), size)?;
    announce(Bytes(size));
    fs::copy(source, staged).with_context(|| format!("cannot copy {source}"))?;
    Ok(fs::set_permissions(staged, PermissionsExt::from_mode(0o600))?)
}

/// Gives the file to the warden's user, who owns its folder.
pub fn hand_over(staged: &Path) -> Result<()> {
    let owner = staged.parent().context("the warden named no place")?.metadata()?;
    if staged.metadata()?.uid() != owner.uid() {
        chown(staged, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}
