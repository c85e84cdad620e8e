//! A client that keeps writing ConfigMaps, and one that watches them.

use std::collections::BTreeSet;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;
use tokio::sync::watch;

use crate::bed::Bed;

const PACE: Duration = Duration::from_millis(100);
/// As client-go waits. A removed member goes on refusing writes for a tenth of a second, before it exits.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const WATCH_PATIENCE: Duration = Duration::from_secs(120);

pub struct Traffic {
    stop: watch::Sender<bool>,
    thread: JoinHandle<Result<Tally>>,
}

#[derive(Default)]
struct Tally {
    written: BTreeSet<String>,
    failed_once: Vec<String>,
    slowest: Duration,
}

impl Traffic {
    pub fn start(bed: &Bed, label: &'static str) -> Result<Self> {
        let (config, (stop, stopped)) = (bed.config()?, watch::channel(false));
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { stop, thread: std::thread::spawn(move || executor.block_on(run(config, label, stopped))) })
    }

    /// Fails if a write failed twice, or the watch missed one.
    pub fn finish(self) -> Result<()> {
        self.stop.send_replace(true);
        let Tally { written, failed_once, slowest } =
            self.thread.join().map_err(|_| anyhow!("the client panicked"))??;
        ensure!(!written.is_empty(), "the client wrote nothing");
        let (written, failed) = (written.len(), failed_once.len());
        println!(
            "{written} writes, all watched; the slowest took {slowest:.1?}; {failed} took a retry: {failed_once:?}"
        );
        Ok(())
    }
}

async fn run(config: Config, label: &'static str, stopped: watch::Receiver<bool>) -> Result<Tally> {
    let api = Api::<ConfigMap>::namespaced(Client::try_from(config)?, "kube-system");
    let (sender, mut watched) = watch::channel(BTreeSet::new());
    let write_and_check = async {
        let tally = write(&api, label, stopped).await?;
        let caught_up = watched.wait_for(|watched| watched.is_superset(&tally.written));
        tokio::time::timeout(WATCH_PATIENCE, caught_up).await.context("the watch missed a write")??;
        Ok(tally)
    };
    tokio::select! {
        tally = write_and_check => tally,
        error = follow(&api, label, sender) => error.context("the watch failed"),
    }
}

async fn write(api: &Api<ConfigMap>, label: &str, stopped: watch::Receiver<bool>) -> Result<Tally> {
    let (mut tally, params) = (Tally::default(), PatchParams::apply("traffic"));
    while !*stopped.borrow() {
        let name = format!("{label}-{}", tally.written.len());
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "labels": { label: "" } } });
        let (began, patch) = (Instant::now(), Patch::Apply(map));
        if let Err(error) = api.patch(&name, &params, &patch).await {
            tally.failed_once.push(error.to_string().chars().take(100).collect());
            tokio::time::sleep(RETRY_AFTER).await;
            api.patch(&name, &params, &patch)
                .await
                .with_context(|| format!("{name} failed twice; first: {error}"))?;
        }
        tally.slowest = tally.slowest.max(began.elapsed());
        tally.written.insert(name);
        tokio::time::sleep(PACE).await;
    }
    Ok(tally)
}

/// Resumes where it was when a watch times out, and never lists again, which would hide a missed event.
async fn follow(
    api: &Api<ConfigMap>,
    label: &str,
    watched: watch::Sender<BTreeSet<String>>,
) -> Result<Tally> {
    let mut version = "0".to_owned();
    loop {
        let mut events = api.watch(&WatchParams::default().labels(label), &version).await?.boxed();
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(map) => {
                    version = map.resource_version().unwrap_or_default();
                    watched.send_modify(|watched| _ = watched.insert(map.name_any()));
                }
                WatchEvent::Error(status) => return Err(anyhow!(status.message)),
                _ => {}
            }
        }
    }
}
