//! Turning a snapshot into the data of a new cluster of one, with etcd's tool or without.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{DRAFT, Drafter, SNAPSHOT, with_retries};
use crate::etcd::{self, Bootstrap, DataDir};
use crate::model::{Capability, Draft};
use crate::plan::recovery::first_revision;

impl Drafter {
    /// Restores the snapshot into the draft, and returns the revision that the data is to begin at.
    pub(super) async fn unpack_by_tool(&mut self, tool: &Path, has_hash: bool) -> Result<i64> {
        self.report(Draft::Working("reading the snapshot"));
        let status = ["snapshot", "status", SNAPSHOT, "--write-out=json"].map(String::from);
        let status = self.work_dir.run_tool(tool, status.into()).await?;
        let revision = revision_in(&status).context("etcd's tool names no revision for the snapshot")?;

        let config @ etcd::MemberConfig { name, peer_urls, version, .. } = &self.work_dir.config;
        let mut args: Vec<_> =
            ["snapshot", "restore", SNAPSHOT, "--data-dir", DRAFT].map(String::from).into();
        args.extend([
            format!("--name={name}"),
            format!("--initial-cluster={}", config.own_entries().join(",")),
            format!("--initial-advertise-peer-urls={}", peer_urls.join(",")),
            // etcd derives the cluster ID from the addresses and the token alone.
            format!("--initial-cluster-token={}", self.blueprint.order.id()),
            format!("--skip-hash-check={}", !has_hash),
        ]);
        let first = self.first_revision(revision);
        if version.has(Capability::BumpRevision) {
            args.extend([format!("--bump-revision={}", first - revision), "--mark-compacted".into()]);
        }
        self.report(Draft::Working("unpacking the snapshot"));
        self.work_dir.run_tool(tool, args).await?;
        tokio::fs::remove_file(self.work_dir.dir.join(SNAPSHOT)).await?;
        Ok(first)
    }

    /// As [`Self::unpack_by_tool`], with nothing but etcd, which founds a cluster on the snapshot's database.
    /// Some images have no tool, and a disaster is no time to find that out.
    pub(super) async fn unpack_by_etcd(&mut self, has_hash: bool) -> Result<i64> {
        self.report(Draft::Working("unpacking the snapshot"));
        let (snapshot, draft) = (self.work_dir.dir.join(SNAPSHOT), DataDir(self.work_dir.dir.join(DRAFT)));
        etcd::plant_snapshot(&snapshot, has_hash, &draft).context("unpacking the snapshot failed")?;
        let token = self.blueprint.order.id().to_string();
        let (mut etcd, client) = self.work_dir.serve(DRAFT, Bootstrap::Found { token }).await?;
        let revision = with_retries(|| client.revision()).await?;
        etcd.stop().await?;
        let lack = "etcd has taken no raft snapshot of the new data, so no other member would get it";
        ensure!(etcd::LogReader::has_snapshot(&draft)?, lack);
        Ok(self.first_revision(revision))
    }

    fn first_revision(&self, of_snapshot: i64) -> i64 {
        first_revision(of_snapshot.max(self.blueprint.order.fence.epoch.revision), jiff::Timestamp::now())
    }
}

fn revision_in(status: &str) -> Option<i64> {
    let mut objects = status.lines().flat_map(serde_json::from_str::<serde_json::Value>);
    objects.find_map(|object| object["revision"].as_i64())
}
