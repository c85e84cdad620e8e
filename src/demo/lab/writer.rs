//! Clients that write throughout, remember what was acknowledged, and read it all back.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::GetOptions;
use rustls::ClientConfig;

use super::common::{locked, until, until_ok};
use crate::block_on::block_on;
use crate::etcd::{Consistency, Dialer, Error, Pool};
use crate::pki::Identity;

const WRITERS: usize = 3;
const BETWEEN_WRITES: Duration = Duration::from_millis(75);
const WRITE_LIMIT: Duration = Duration::from_secs(1);
const PAGE: i64 = 5000;

/// The certificate and CA that the clients were last restarted with. Its clones share one state.
#[derive(Clone, Default)]
pub struct ClientFiles(pub(super) Arc<Mutex<Option<Identity>>>);

impl ClientFiles {
    /// The clients' TLS configuration, or `None` until their first restart.
    pub fn config(&self) -> Option<ClientConfig> {
        locked(&self.0).as_ref()?.client_config().ok()
    }
}

/// A background thread that writes keys until it is finished or dropped.
pub struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<()>>>,
}

struct Shared {
    first_dialer: Dialer,
    files: ClientFiles,
    failed: AtomicUsize,
    urls: Vec<String>,
    prefix: String,
    acks: Mutex<Vec<Ack>>,
    stop: AtomicBool,
}

/// A write that etcd acknowledged.
#[derive(Clone)]
struct Ack {
    key: String,
    cluster: u64,
    revision: i64,
    sent: Instant,
    at: Instant,
}

/// What became of a [`Writer`]'s writes.
#[derive(Debug)]
pub struct Tally {
    pub acknowledged: usize,
    /// Writes that got an error. Timeouts are not counted, since a busy machine causes them.
    #[cfg(feature = "test-support")]
    pub failed: usize,
    /// Acknowledged writes that are missing, or at another revision than was acknowledged.
    pub lost: usize,
    /// Writes that got a revision no higher than one acknowledged before they were sent.
    pub rewound: usize,
    /// The number of distinct cluster IDs that acknowledged writes.
    pub clusters: usize,
    /// When each write was acknowledged, in order.
    pub times: Vec<Instant>,
}

impl Tally {
    pub fn check(&self) -> Result<()> {
        ensure!(self.lost == 0, "{} of {} acknowledged writes are lost", self.lost, self.acknowledged);
        ensure!(self.rewound == 0, "the revision went back {} times", self.rewound);
        ensure!(self.clusters == 1, "writes were acknowledged by {} clusters", self.clusters);
        Ok(())
    }

    pub fn longest_gap(&self) -> Duration {
        self.times.array_windows().map(|[earlier, later]| *later - *earlier).max().unwrap_or_default()
    }
}

impl Writer {
    pub(super) fn start(first_dialer: Dialer, files: ClientFiles, urls: Vec<String>) -> Self {
        let prefix = format!("/written/{:08x}/", fastrand::u32(..));
        let shared = Arc::new(Shared {
            first_dialer,
            files,
            failed: AtomicUsize::new(0),
            urls,
            prefix,
            acks: Mutex::default(),
            stop: AtomicBool::new(false),
        });
        let theirs = shared.clone();
        let write = move || {
            block_on(async {
                futures::future::join_all((0..WRITERS).map(|writer| theirs.write(writer))).await;
                Ok(())
            })
        };
        Self { shared, thread: Some(std::thread::spawn(write)) }
    }

    pub fn acknowledged(&self) -> usize {
        locked(&self.shared.acks).len()
    }

    /// Waits for one more acknowledged write, stops writing, and reads everything back.
    pub fn finish(mut self) -> Result<Tally> {
        let so_far = self.acknowledged();
        until("one more write", || Ok(self.acknowledged() > so_far))?;
        self.shared.stop.store(true, Ordering::Relaxed);
        self.thread.take().and_then(|thread| thread.join().ok()).context("the writer panicked")??;
        let acks = locked(&self.shared.acks).clone();

        let mut urls = self.shared.urls.iter().cycle();
        let read_back = || block_on(self.shared.read_back(urls.next().context("no URL")?));
        let stored = until_ok("the writes to be read back", read_back)?;
        let mut highest = Vec::new();
        for ack in &acks {
            highest.push(highest.last().map_or(ack.revision, |so_far| ack.revision.max(*so_far)));
        }
        let highest_before = |sent| {
            acks.partition_point(|ack| ack.at < sent).checked_sub(1).and_then(|last| highest.get(last))
        };
        let is_rewound =
            |ack: &&Ack| highest_before(ack.sent).is_some_and(|highest| ack.revision <= *highest);
        Ok(Tally {
            acknowledged: acks.len(),
            #[cfg(feature = "test-support")]
            failed: self.shared.failed.load(Ordering::Relaxed),
            lost: acks.iter().filter(|ack| stored.get(&ack.key) != Some(&ack.revision)).count(),
            rewound: acks.iter().filter(is_rewound).count(),
            clusters: acks.iter().map(|ack| ack.cluster).collect::<BTreeSet<_>>().len(),
            times: acks.iter().map(|ack| ack.at).collect(),
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    fn pool(&self) -> Pool {
        Pool::new(
            self.files.config().map_or_else(|| self.first_dialer.clone(), |config| Dialer::new(Ok(config))),
        )
    }

    /// One client's write loop. It stays with a member until that fails, as etcd's older clients do.
    /// No key is written twice.
    async fn write(&self, writer: usize) {
        let mut sequence = 0_u64;
        for url in self.urls.iter().cycle().skip(writer * 2) {
            let pool = self.pool();
            loop {
                if self.stop.load(Ordering::Relaxed) {
                    return;
                }
                sequence += 1;
                let (key, sent) = (format!("{}{writer}/{sequence:010}", self.prefix), Instant::now());
                let written = pool.call(url, async |client| client.put(&key, WRITE_LIMIT).await).await;
                let Ok((cluster, revision)) = written else {
                    if !matches!(written, Err(Error::Timeout(_))) {
                        self.failed.fetch_add(1, Ordering::Relaxed);
                    }
                    break;
                };
                locked(&self.acks).push(Ack { key, cluster, revision, sent, at: Instant::now() });
                tokio::time::sleep(BETWEEN_WRITES).await;
            }
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
    }

    async fn read_back(&self, url: &str) -> Result<HashMap<String, i64>> {
        let client = self.pool().client(url).await?;
        let (mut stored, mut from) = (HashMap::new(), self.prefix.clone());
        loop {
            let options = GetOptions::new().with_range(format!("{}~", self.prefix)).with_limit(PAGE);
            let page = client.get(&from, options, Consistency::Quorum).await?;
            for pair in page.kvs() {
                from = format!("{}\0", pair.key_str()?);
                stored.insert(pair.key_str()?.to_owned(), pair.mod_revision());
            }
            if !page.more() {
                return Ok(stored);
            }
        }
    }
}
