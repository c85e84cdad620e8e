//! The calls that concern a member's database as a whole.

use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmMember, AlarmOptions, AlarmType, CompactionOptions, GetOptions, SnapshotStreaming,
};

use super::client::{CHANGE, QUERY};
use super::error::{Error, within};
use super::{Client, Consistency, Dialer};

/// The deadline for a compaction or a defragmentation. etcd goes on with the work after it has passed.
const REWRITE: Duration = Duration::from_mins(30);
const HASH: Duration = Duration::from_mins(1);

/// The longest gap in a snapshot's stream. It may take as long as it needs, so long as it keeps coming.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const DIGEST: u64 = 32;

/// A snapshot as it arrives: the database, and then its SHA-256.
pub struct SnapshotStream {
    pub size: u64,
    first: Vec<u8>,
    /// The rest of the stream. `None` once it has ended.
    rest: Option<SnapshotStreaming>,
}

impl Client {
    pub async fn snapshot(&self) -> Result<SnapshotStream, Error> {
        // A refusal may come in place of the first message.
        let begin = || async {
            let mut stream = self.local.maintenance_client().snapshot().await?;
            Ok((stream.message().await?, stream))
        };
        let (first, stream) = self.call(LONGEST_SILENCE, begin).await?;
        let first = first.ok_or(Error::Failed("it sent nothing".into()))?;
        let size = first.remaining_bytes().saturating_add(first.blob().len() as u64 + DIGEST);
        Ok(SnapshotStream { size, first: first.blob().into(), rest: Some(stream) })
    }

    /// The member's revision once it has applied all that is committed.
    pub async fn revision(&self) -> Result<i64, Error> {
        let answer = self.get("health", GetOptions::new().with_count_only(), Consistency::Quorum).await?;
        Ok(answer.header().ok_or(Error::Failed("its answer has no header".into()))?.revision())
    }

    /// The hash of the history up to `revision`, and the compaction that it begins at.
    pub async fn hash_at(&self, revision: i64) -> Result<(u32, i64), Error> {
        let answer =
            self.call(HASH, || async { self.local.maintenance_client().hash_kv(revision).await }).await?;
        Ok((answer.hash(), answer.compact_version()))
    }

    /// Whether a compaction to `revision` would discard anything.
    pub async fn has_history_before(&self, revision: i64) -> Result<bool, Error> {
        let before = GetOptions::new().with_count_only().with_revision(revision.saturating_sub(1));
        match self.get("health", before, Consistency::Quorum).await {
            Err(error) if error.is_compacted() => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// Compacts to `revision`, and returns once this member has freed the pages, even if another asked first.
    pub async fn compact(&self, revision: i64) -> Result<(), Error> {
        let physical = Some(CompactionOptions::new().with_physical());
        match self
            .call(REWRITE, || async { self.led.kv_client().compact(revision, physical.clone()).await })
            .await
        {
            Err(error) if !error.is_compacted() => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn defragment(&self) -> Result<(), Error> {
        self.call(REWRITE, || async { self.local.maintenance_client().defragment().await }).await.map(drop)
    }

    async fn raised_alarms(&self) -> Result<Vec<AlarmMember>, Error> {
        let list =
            || async { self.led.maintenance_client().alarm(AlarmAction::Get, AlarmType::None, None).await };
        Ok(self.call(QUERY, list).await?.alarms().to_vec())
    }

    /// The alarms that are raised, worded as in a member's status.
    pub async fn alarms(&self) -> Result<Vec<String>, Error> {
        let word = |raised: &AlarmMember| {
            format!("memberID:{} alarm:{}", raised.member_id(), raised.alarm().as_str_name())
        };
        Ok(self.raised_alarms().await?.iter().map(word).collect())
    }

    /// Disarms `alarm`, which is `NOSPACE` or `CORRUPT`, for each member that has raised it.
    pub async fn disarm(&self, alarm: &str) -> Result<(), Error> {
        for raised in self.raised_alarms().await?.iter().filter(|it| it.alarm().as_str_name() == alarm) {
            let disarm = || async {
                let mut options = AlarmOptions::new();
                options.with_member(raised.member_id());
                self.led
                    .maintenance_client()
                    .alarm(AlarmAction::Deactivate, raised.alarm(), Some(options))
                    .await
            };
            self.call(CHANGE, disarm).await?;
        }
        Ok(())
    }
}

impl SnapshotStream {
    /// Reads about `wanted` bytes, and none at the end. The digest comes after etcd says that none remain.
    pub async fn read(&mut self, wanted: usize) -> Result<Vec<u8>, Error> {
        let mut batch = std::mem::take(&mut self.first);
        batch.reserve_exact(wanted.saturating_sub(batch.len()));
        while batch.len() < wanted
            && let Some(stream) = &mut self.rest
        {
            match within(LONGEST_SILENCE, stream.message()).await? {
                Some(message) => batch.extend_from_slice(message.blob()),
                None => self.rest = None,
            }
        }
        Ok(batch)
    }
}

/// The quota that the member runs with, if its version tells.
pub async fn quota(dialer: &Dialer, client_url: &str) -> Result<Option<u64>, Error> {
    let metrics = dialer.get(client_url, "/metrics", QUERY).await?;
    let metrics = String::from_utf8_lossy(metrics.body());
    let quota = |line: &str| line.strip_prefix("etcd_server_quota_backend_bytes ")?.parse::<f64>().ok();
    let told = metrics.lines().find_map(quota);
    // A negative quota means that there is no limit.
    Ok(told.filter(|bytes| *bytes != 0.0).map(|bytes| if bytes < 0.0 { u64::MAX } else { bytes as u64 }))
}
