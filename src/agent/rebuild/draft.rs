//! Making the first member's data of a new epoch, beside the loop and beside the live data.
//!
//! It is run once before anything depends on it. So the wardens' old records are gone before any warden can
//! read them, and data that this etcd cannot use is found out while the old cluster can still go on.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::{Notify, watch};

use super::bench::Bench;
use crate::agent::observe::room_for;
use crate::agent::warden::Warden;
use crate::backup;
use crate::etcd::{self, Bootstrap, Client, Consistency, DataDir};
use crate::plan::rebuild::{Blueprint, bumps_revision, first_revision};
use crate::plan::*;
use crate::spec::Version;
use crate::store::shared;

pub const SNAPSHOT: &str = "snapshot.db";
pub const DRAFT: &str = "draft";
const COPY: &str = "copy";
/// Two log segments, as etcd allocates them.
const LOG_SPACE: u64 = 128 << 20;
/// A call may time out on a database that is still being compacted.
const TRIES: usize = 20;

struct Drafter {
    bench: Bench,
    blueprint: Arc<Blueprint>,
    live: DataDir,
    node: String,
    state: watch::Sender<Draft>,
    wake: Arc<Notify>,
}

impl Warden {
    pub(super) fn begin_draft(&mut self, blueprint: &Arc<Blueprint>) {
        let Blueprint { order, site, .. } = &**blueprint;
        // The version is filled in once it is known.
        let settings = Settings::new(site, Version::new(3, 0, 0), &order.desired.spec);
        let bench = Bench {
            dir: self.work_dir(order.id()),
            workshop: self.host.runtime.workshop(),
            dialer: self.surveyor.pool.dialer().clone(),
            site: site.clone(),
            config: self.host.config(&order.first_name(), &settings, Bootstrap::Sealed),
        };
        let mut drafter = Drafter {
            bench,
            blueprint: blueprint.clone(),
            live: self.host.data.clone(),
            node: self.world.node.name.clone(),
            state: self.rebuilder.draft.clone(),
            wake: self.handle.wake.clone(),
        };
        drafter.report(Draft::Working("looking for etcd and its tools"));
        self.rebuilder.drafting.spawn(async move {
            let outcome = drafter.draft().await;
            drafter.report(outcome.map_or_else(|error| Draft::Failed(format!("{error:#}")), Draft::Ready));
        });
    }
}

impl Drafter {
    fn report(&self, state: Draft) {
        self.state.send_replace(state);
        self.wake.notify_one();
    }

    async fn draft(&mut self) -> Result<Arc<Drafted>> {
        self.bench.config.version = self.bench.workshop.version(self.blueprint.version).await?;
        let has_hash = match self.blueprint.order.origin {
            Origin::Snapshot { has_hash, .. } => has_hash,
            Origin::Survivors(_) => self.salvage().await.map(|()| true)?,
        };
        let revision = self.unpack(has_hash).await?;
        self.report(Draft::Working("trying the new data, and replacing the wardens' records in it"));
        let (mut etcd, client) = self.bench.serve(DRAFT, Bootstrap::Sealed).await?;
        let drafted = self.identify(&client, revision).await?;
        let records = self.blueprint.first_records(&drafted);
        let mut tries = 1..TRIES;
        while let Err(error) = replace_records(&client, &records, &self.node).await {
            ensure!(tries.next().is_some(), "cannot write to the new data: {error:#}");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        etcd.stop().await?;
        Ok(Arc::new(drafted))
    }

    /// Takes a snapshot of a copy of this node's stopped member, forced to be alone. The original is only read.
    async fn salvage(&mut self) -> Result<()> {
        self.report(Draft::Working("copying this node's data"));
        room_for(&self.live, self.live.size().saturating_mul(2)).map_err(anyhow::Error::msg)?;
        let (live, copy) = (self.live.clone(), DataDir(self.bench.dir.join(COPY)));
        let copying = move || live.copy_into(&copy).and_then(|()| etcd::commit_whole_log(&copy));
        tokio::task::spawn_blocking(copying).await?.context("cannot copy this node's data")?;

        self.report(Draft::Working("replaying the log of this node's member"));
        let (mut etcd, client) = self.bench.serve(COPY, Bootstrap::ForceAlone).await?;
        backup::save_file(&client, &self.bench.dir.join(SNAPSHOT)).await?;
        etcd.stop().await?;
        Ok(tokio::fs::remove_dir_all(self.bench.dir.join(COPY)).await?)
    }

    /// Returns the revision that the data now begins at.
    async fn unpack(&mut self, has_hash: bool) -> Result<i64> {
        let size = fs::metadata(self.bench.dir.join(SNAPSHOT))?.len();
        room_for(&self.live, size.saturating_add(LOG_SPACE)).map_err(anyhow::Error::msg)?;
        self.report(Draft::Working("reading the snapshot"));
        let status = ["snapshot", "status", SNAPSHOT, "--write-out=json"].map(String::from);
        let status = self.bench.run_tool(status.into(), |output, _| revision_in(output).is_some()).await?;
        let mut revision = revision_in(&status).context("etcd's tool names no revision for the snapshot")?;

        let etcd::MemberConfig { name, peer_url, version, .. } = &self.bench.config;
        let mut args: Vec<_> =
            ["snapshot", "restore", SNAPSHOT, "--data-dir", DRAFT].map(String::from).into();
        args.extend([
            format!("--name={name}"),
            format!("--initial-cluster={name}={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            // etcd derives the cluster ID from the addresses and the token alone.
            format!("--initial-cluster-token={}", self.blueprint.order.id()),
            format!("--skip-hash-check={}", !has_hash),
        ]);
        let highest = revision.max(self.blueprint.order.fence.epoch.revision);
        if bumps_revision(*version) {
            let first = first_revision(highest, jiff::Timestamp::now());
            args.extend([format!("--bump-revision={}", first - revision), "--mark-compacted".into()]);
            revision = first;
        }
        self.report(Draft::Working("unpacking the snapshot"));
        let is_done = if version.minor < 4 {
            has_log
        } else {
            |output: &str, _: &Path| output.contains("restored snapshot")
        };
        self.bench.run_tool(args, is_done).await?;
        tokio::fs::remove_file(self.bench.dir.join(SNAPSHOT)).await?;
        Ok(revision.max(highest))
    }

    async fn identify(&mut self, client: &Client, revision: i64) -> Result<Drafted> {
        let mut tries = 1..TRIES;
        let shared::Reading { cluster, witness, records } = loop {
            match shared::read(client, Consistency::Quorum).await {
                Err(_) if tries.next().is_some() => {}
                reading => break reading?,
            }
        };
        let (found, version) = (records.ok().and_then(|records| records.ledger), self.bench.config.version);
        let epoch = self.blueprint.epoch(found.as_deref(), revision, version);
        Ok(Drafted { cluster, member: witness, version, epoch })
    }
}

/// The alarms name members that are no more, so nothing could disarm them later.
async fn replace_records(client: &Client, records: &Commit, node: &str) -> Result<()> {
    for alarm in ["CORRUPT", "NOSPACE"] {
        client.disarm(alarm).await?;
    }
    shared::purge(client).await?;
    ensure!(
        shared::commit(client, Revisions::default(), records, node).await?,
        "an earlier try came between"
    );
    Ok(())
}

/// The older tools say nothing at the end. The log is the last thing that they write.
fn has_log(_: &str, dir: &Path) -> bool {
    dir.join(DRAFT).join("member/wal").exists()
}

fn revision_in(status: &str) -> Option<i64> {
    status
        .lines()
        .find_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()?.get("revision")?.as_i64())
}
