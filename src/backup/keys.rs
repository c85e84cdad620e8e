//! A backup's keys beside a live cluster's: comparing them, and putting the missing ones back.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt};

use crate::etcd::mvcc::Pair;
use crate::etcd::{Client, Pages};

const PUTS_AT_ONCE: usize = 16;

/// The result of a comparison that found no difference.
pub struct Agreement {
    pub keys: u64,
    /// False if the cluster has compacted the revision. Then only the keys that it has not changed since count.
    pub is_complete: bool,
}

/// A difference, as opposed to a failure to compare. It names the key and never its value.
#[derive(Debug, thiserror::Error)]
#[error("the key {} {how} at revision {revision}", key.escape_ascii())]
pub struct Difference {
    key: Vec<u8>,
    how: &'static str,
    revision: i64,
}

struct Cursor {
    pages: Pages,
    page: VecDeque<Pair>,
}

impl Cursor {
    /// The next pair. If the revision has been compacted and it `may_move_on`, that is of the newest revision.
    async fn peek(&mut self, may_move_on: bool) -> Result<Option<&Pair>> {
        while self.page.is_empty() {
            match self.pages.next().await {
                Err(error) if error.is_compacted() && may_move_on && self.pages.revision != 0 => {
                    self.pages.revision = 0
                }
                page => {
                    self.page = page?.into();
                    break;
                }
            }
        }
        Ok(self.page.front())
    }
}

/// Compares every key's value, revisions, version and lease at `revision`.
pub async fn compare_keys(restored: &Client, live: &Client, revision: i64) -> Result<Agreement> {
    let [mut restored, mut live] =
        [restored, live].map(|it| Cursor { pages: it.pages(revision), page: VecDeque::new() });
    let mut keys = 0;
    let differs = |pair: &Pair, how| Difference { key: pair.key.clone(), how, revision };
    loop {
        live.peek(true).await.context("cannot read the cluster's keys")?;
        let is_complete = live.pages.revision != 0;
        match (restored.peek(false).await.context("cannot read the restored keys")?, live.page.front()) {
            (None, None) => return Ok(Agreement { keys, is_complete }),
            (_, Some(theirs)) if theirs.mod_revision > revision => _ = live.page.pop_front(),
            (Some(ours), theirs) if theirs.is_none_or(|theirs| ours.key < theirs.key) => {
                if is_complete {
                    bail!(differs(ours, "is in the backup, and was not in the cluster"));
                }
                restored.page.pop_front();
            }
            (Some(ours), Some(theirs)) if ours == theirs => {
                (keys, _, _) = (keys + 1, restored.page.pop_front(), live.page.pop_front());
            }
            (Some(ours), Some(theirs)) if ours.key == theirs.key => {
                bail!(differs(ours, "differs from the cluster's"))
            }
            (_, Some(theirs)) | (Some(theirs), None) => bail!(differs(theirs, "is missing from the backup")),
        }
    }
}

/// Puts each pair whose key is absent, or if it `overwrites` each that differs. Returns whether it put each.
/// A lease that has ended is granted again for its time in `ttls`, or else the key would never expire.
pub async fn put_back(
    client: &Client,
    pairs: &[Pair],
    ttls: &BTreeMap<i64, i64>,
    overwrites: bool,
    dry_run: bool,
) -> Result<Vec<bool>> {
    let put = async |pair: &Pair| {
        if overwrites || dry_run {
            let present = client.value_of(&pair.key).await?;
            let is_due = present.is_none_or(|value| overwrites && value != pair.value);
            if !is_due || dry_run {
                return Ok(is_due);
            }
        }
        let outcome = match (client.put_pair(pair, overwrites).await, ttls.get(&pair.lease)) {
            (Err(error), Some(ttl)) if error.is_lease_gone() => {
                client.revive_lease(pair.lease, *ttl).await?;
                client.put_pair(pair, overwrites).await
            }
            (outcome, _) => outcome,
        };
        outcome
            .with_context(|| format!("cannot put {}; it is safe to run this again", pair.key.escape_ascii()))
    };
    futures::stream::iter(pairs).map(put).buffered(PUTS_AT_ONCE).try_collect().await
}
