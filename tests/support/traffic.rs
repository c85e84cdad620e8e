//! A client that keeps writing ConfigMaps, and one that watches them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use etcd_warden::lab::block_on;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const PACE: Duration = Duration::from_millis(100);
/// As client-go waits. A removed member goes on refusing writes for a tenth of a second, before it exits.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// More than an API server takes to redial an etcd that has been away for long.
const PATIENCE: Duration = Duration::from_secs(300);
const WATCH_PATIENCE: Duration = Duration::from_secs(120);

pub struct Traffic {
    stop: watch::Sender<bool>,
    thread: JoinHandle<Result<Tally>>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub written: usize,
    pub failures: Vec<String>,
    /// The most attempts that one write took.
    pub attempts: usize,
    pub slowest: Duration,
    /// The longest time between two acknowledged writes.
    pub longest_gap: Duration,
    /// How often the watch could not resume where it was.
    pub relists: usize,
    /// How often it could not be opened, or its connection broke.
    pub broken_watches: usize,
}

/// What the watch has seen.
#[derive(Default)]
struct Watched {
    names: BTreeSet<String>,
    relists: usize,
    broken: usize,
}

impl Traffic {
    pub fn start(config: Config, label: String) -> Self {
        let (stop, stopped) = watch::channel(false);
        Self { stop, thread: std::thread::spawn(move || block_on(run(config, &label, stopped))) }
    }

    /// Ends after one more write. Fails if the watch missed any.
    pub fn tally(self) -> Result<Tally> {
        self.stop.send_replace(true);
        let tally = self.thread.join().map_err(|_| anyhow!("the client panicked"))??;
        println!("{tally:.1?}");
        Ok(tally)
    }

    /// Also fails if a write failed twice, or the watch broke or had to list again. Returns how many writes failed once.
    pub fn finish(self) -> Result<usize> {
        let Tally { failures, attempts, relists, broken_watches, .. } = self.tally()?;
        ensure!(attempts <= 2, "a write failed twice: {failures:?}");
        ensure!(relists == 0, "the watch had to list again");
        ensure!(broken_watches == 0, "the watch failed");
        Ok(failures.len())
    }
}

async fn run(config: Config, label: &str, stopped: watch::Receiver<bool>) -> Result<Tally> {
    let api = Api::<ConfigMap>::namespaced(Client::try_from(config)?, "kube-system");
    let (sender, mut watched) = watch::channel(Watched::default());
    let write_and_check = async {
        let tally = write(&api, label, stopped).await?;
        let caught_up = watched.wait_for(|watched| watched.names.len() >= tally.written);
        let seen = timeout(WATCH_PATIENCE, caught_up).await.context("the watch missed a write")??;
        Ok(Tally { relists: seen.relists, broken_watches: seen.broken, ..tally })
    };
    tokio::select! {
        tally = write_and_check => tally,
        never = follow(&api, label, sender) => match never {},
    }
}

async fn write(api: &Api<ConfigMap>, label: &str, stopped: watch::Receiver<bool>) -> Result<Tally> {
    let (mut tally, params, mut acknowledged) =
        (Tally::default(), PatchParams::apply("traffic"), Instant::now());
    loop {
        let (name, is_last) = (format!("{label}-{}", tally.written), *stopped.borrow());
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "labels": { label: "" } } });
        for attempt in 1.. {
            let began = Instant::now();
            let outcome = api.patch(&name, &params, &Patch::Apply(&map)).await;
            (tally.slowest, tally.attempts) =
                (tally.slowest.max(began.elapsed()), tally.attempts.max(attempt));
            let Err(error) = outcome else { break };
            ensure!(acknowledged.elapsed() < PATIENCE, "{name} cannot be written: {error}");
            tally.failures.push(error.to_string().chars().take(100).collect());
            sleep(RETRY_AFTER).await;
        }
        (tally.written, tally.longest_gap) =
            (tally.written + 1, tally.longest_gap.max(acknowledged.elapsed()));
        acknowledged = Instant::now();
        if is_last {
            return Ok(tally);
        }
        sleep(PACE).await;
    }
}

/// Watches as client-go does: it resumes where it was, and lists again only if the server answers with an error.
async fn follow(api: &Api<ConfigMap>, label: &str, watched: watch::Sender<Watched>) -> Infallible {
    let (mut version, params) = ("0".to_owned(), WatchParams::default().labels(label));
    loop {
        let mut events = stream::iter([api.watch(&params, &version).await]).try_flatten().boxed();
        while let Some(event) = events.next().await {
            let Ok(event) = event else {
                watched.send_modify(|watched| watched.broken += 1);
                break;
            };
            match event {
                WatchEvent::Added(map) => {
                    version = map.resource_version().unwrap_or_default();
                    watched.send_modify(|watched| _ = watched.names.insert(map.name_any()));
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(_) => {
                    version = "0".into();
                    watched.send_modify(|watched| watched.relists += 1);
                }
                WatchEvent::Modified(_) | WatchEvent::Deleted(_) => {}
            }
        }
        sleep(RETRY_AFTER).await;
    }
}
