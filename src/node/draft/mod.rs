//! Making the draft: the data of a new epoch's first member, prepared in the background beside the live data.
//!
//! etcd is run on it before anything depends on it. So the wardens' old records are gone before any warden
//! can read them, and data that this etcd cannot use is found out while the old cluster can still go on.

mod unpack;

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::{Notify, watch};

use super::preflight::room_for;
use super::work_dir::WorkDir;
use crate::backup;
use crate::etcd::{self, Bootstrap, Client, Consistency, DataDir};
use crate::model::{Blueprint, Capability, Commit, Draft, Drafted, LOG_SPACE, Origin};
use crate::plan::format::Permit;
use crate::problem::Problem;
use crate::spec::Bytes;
use crate::store::Signer;
use crate::store::shared::{self, Author};

pub const SNAPSHOT: &str = "snapshot.db";
pub const DRAFT: &str = "draft";
const COPY: &str = "copy";
/// How often a call is tried. It may time out on a database that is still being compacted.
const TRIES: usize = 20;

pub struct Drafter {
    pub work_dir: WorkDir,
    pub blueprint: Arc<Blueprint>,
    pub live: DataDir,
    pub node: String,
    pub signer: Arc<dyn Signer>,
    /// The spec as the old epoch stored it, for the fields that this release does not know. It may be empty.
    pub old_spec: Vec<u8>,
    /// Shows the planner how far the draft has come.
    pub progress: watch::Sender<Draft>,
    pub wake: Arc<Notify>,
}

impl Drafter {
    pub async fn run(mut self) {
        let outcome = match self.blueprint.amends.clone() {
            Some(drafted) => self.amend(&drafted).await,
            None => self.draft().await,
        };
        let explain = |why: String| match etcd::unsupported_storage(&why) {
            Some(newer) => {
                format!("{why}; the snapshot is from a newer etcd, so pass --etcd-version {newer}")
            }
            None => why,
        };
        self.report(outcome.map_or_else(|error| Draft::Failed(explain(format!("{error:#}"))), Draft::Ready));
    }

    pub fn report(&self, state: Draft) {
        self.progress.send_replace(state);
        self.wake.notify_one();
    }

    async fn draft(&mut self) -> Result<Arc<Drafted>> {
        self.work_dir.config.version = self.work_dir.one_off.version(self.blueprint.version).await?;
        let has_hash = match self.blueprint.order.origin {
            Origin::Snapshot { has_hash, .. } => has_hash,
            Origin::Survivors(_) => self.salvage().await.map(|()| true)?,
        };
        let size = fs::metadata(self.work_dir.dir.join(SNAPSHOT))?.len();
        room_for(&self.live, size.saturating_add(LOG_SPACE))?;
        let tool = self.work_dir.one_off.tool(self.work_dir.config.version).await;
        let revision = match &tool {
            Some(tool) => self.unpack_by_tool(tool, has_hash).await?,
            None => self.unpack_by_etcd(has_hash).await?,
        };
        self.report(Draft::Working("trying the new data, and replacing the wardens' records in it"));
        let (mut etcd, client) = self.work_dir.serve(DRAFT, Bootstrap::Sealed).await?;
        let drafted = self.identify(&client, revision).await?;
        self.record(&client, &drafted).await?;
        if tool.is_some() && drafted.version.has(Capability::BumpRevision) {
            etcd.stop().await?;
        } else {
            compact(&client).await?;
            etcd.stop().await?;
            self.raise_revision(revision).await?;
        }
        Ok(Arc::new(drafted))
    }

    /// Writes the records of a finished draft again, for an order that has changed since.
    async fn amend(&mut self, earlier: &Drafted) -> Result<Arc<Drafted>> {
        self.report(Draft::Working("carrying over what was changed meanwhile"));
        self.work_dir.config.version = earlier.version;
        let drafted = Drafted { order: self.blueprint.order.clone(), ..earlier.clone() };
        let (mut etcd, client) = self.work_dir.serve(DRAFT, Bootstrap::Sealed).await?;
        self.old_spec = with_retries(|| shared::stored_spec(&client)).await?;
        self.record(&client, &drafted).await?;
        etcd.stop().await?;
        Ok(Arc::new(drafted))
    }

    /// Writes the records, and sees to it that there is room for more.
    async fn record(&mut self, client: &Client, drafted: &Drafted) -> Result<()> {
        let records = self.blueprint.first_records(drafted);
        let Self { old_spec, node, signer, .. } = &*self;
        let writing = with_retries(|| replace_records(client, old_spec, &records, node, &**signer));
        writing.await.context("cannot write to the new data")?;

        let quota = drafted.order.desired.spec.quota();
        let fits = |size| size <= quota - quota / 20;
        let size = with_retries(|| client.status()).await?.db_size;
        if fits(size) {
            return Ok(());
        }
        self.report(Draft::Working("compacting and defragmenting the new data, which fills the quota"));
        compact(client).await?;
        room_for(&self.live, size)?;
        client.defragment().await.context("cannot defragment the new data")?;
        let size = with_retries(|| client.status()).await?.db_size;
        // A survivor's data is all that there is, and it was no smaller before.
        if fits(size) || matches!(drafted.order.origin, Origin::Survivors(_)) {
            return Ok(());
        }
        let (data, quota, enough) =
            (Bytes(size), Bytes(quota), size.saturating_mul(2).next_multiple_of(1 << 20));
        let message = format!(
            "the snapshot's live data takes {data}, and the quota is {quota}, so etcd would refuse writes"
        );
        bail!(Problem::new(message, format!("pass a larger quota, such as --quota-backend-bytes {enough}")))
    }

    /// Raises the draft's revision where no tool has done so, and checks the result.
    async fn raise_revision(&mut self, revision: i64) -> Result<()> {
        self.report(Draft::Working("raising the revision of the new data"));
        etcd::raise_revision(&DataDir(self.work_dir.dir.join(DRAFT)), revision)
            .context("cannot raise the revision")?;
        let (mut etcd, client) = self.work_dir.serve(DRAFT, Bootstrap::Sealed).await?;
        let found = with_retries(|| client.revision()).await?;
        ensure!(found >= revision, "etcd begins at revision {found}, and not at {revision}");
        etcd.stop().await
    }

    /// Takes a snapshot of a copy of this node's stopped member. The original is only read.
    async fn salvage(&mut self) -> Result<()> {
        self.report(Draft::Working("copying this node's data"));
        room_for(&self.live, self.live.size().saturating_mul(2))?;
        let (live, copy) = (self.live.clone(), DataDir(self.work_dir.dir.join(COPY)));
        let copying = move || etcd::salvage(&live, &copy, fastrand::u64(1..));
        tokio::task::spawn_blocking(copying).await?.context("cannot copy this node's data")?;

        self.report(Draft::Working("replaying the log of this node's member"));
        let (mut etcd, client) = self.work_dir.serve(COPY, Bootstrap::Sealed).await?;
        self.old_spec = with_retries(|| shared::stored_spec(&client)).await?;
        backup::save_file(&client, &self.work_dir.dir.join(SNAPSHOT)).await?;
        etcd.stop().await?;
        Ok(tokio::fs::remove_dir_all(self.work_dir.dir.join(COPY)).await?)
    }

    /// Reads the new cluster's and member's IDs from the draft, and works out the new epoch.
    async fn identify(&mut self, client: &Client, revision: i64) -> Result<Drafted> {
        let signer = &*self.signer;
        let shared::Reading { cluster, witness, records } =
            with_retries(|| shared::read(client, signer, Consistency::Quorum)).await?;
        let (found, version) = (records.ok().and_then(|records| records.state), self.work_dir.config.version);
        let epoch = self.blueprint.epoch(found.as_deref(), revision);
        Ok(Drafted { cluster, member: witness, version, epoch, order: self.blueprint.order.clone() })
    }
}

async fn with_retries<T, E, F: Future<Output = Result<T, E>>>(call: impl Fn() -> F) -> Result<T, E> {
    for _ in 1..TRIES {
        if let Ok(answer) = call().await {
            return Ok(answer);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    call().await
}

/// Compacts away all history. No client can ask for it, since the new epoch begins compacted.
async fn compact(client: &Client) -> Result<()> {
    let revision = with_retries(|| client.revision()).await?;
    client.compact(revision).await.context("cannot compact the new data")
}

/// Disarms the alarms, and replaces the old epoch's records with `records`.
/// The alarms name members that are no more, so nothing could disarm them later.
async fn replace_records(
    client: &Client,
    old_spec: &[u8],
    records: &Commit,
    node: &str,
    signer: &dyn Signer,
) -> Result<()> {
    for alarm in ["CORRUPT", "NOSPACE"] {
        client.disarm(alarm).await?;
    }
    shared::purge(client).await?;
    let seen = shared::put_spec_back(client, old_spec).await?;
    let author = Author { node, signer, seen };
    let is_written = shared::commit(client, author, Permit::for_new_epoch(records)).await?;
    ensure!(is_written, "an earlier try came between");
    Ok(())
}
