//! The writers and watchers that go on during an operation, and what they notice of it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Client, Lab, block_on};
use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use futures::stream::FuturesUnordered;
use tokio::time::{MissedTickBehavior, sleep, timeout};

const BEAT: Duration = Duration::from_millis(5);
const BEAT_LIMIT: Duration = Duration::from_secs(1);
/// The key of the sequential client, which the watchers watch.
const KEY: &str = "/sequential";
const BETWEEN_WRITES: Duration = Duration::from_millis(10);
const BEFORE_RETRY: Duration = Duration::from_millis(5);
/// Longer than etcd's own timeout, so that a write which is dropped shows in full.
const WRITE_LIMIT: Duration = Duration::from_secs(10);
const WATCHERS_EACH: usize = 2;
/// etcd would wait 7 s at each stop for a watch that stayed open, which only makes the run longer.
const WATCH_LIFE: Duration = Duration::from_secs(1);
/// Connections are made before, and what an operation leaves behind is watched after.
const MARGIN: Duration = Duration::from_millis(1200);

pub struct Clients<'a> {
    pub lab: &'a Lab,
    /// The client URL of each member, also of those to come.
    pub members: Vec<String>,
    /// The sequential client stays with one of these until it fails.
    pub endpoints: Vec<String>,
}

pub struct Noticed {
    /// How long the operation took.
    pub seconds: f64,
    /// The most milliseconds between two acknowledged writes.
    pub longest_gap: f64,
    /// The most milliseconds that a write of the sequential client took, with its retries.
    pub slowest_write: f64,
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

impl Clients<'_> {
    /// What they notice from the start of `work` until a moment after its end.
    pub fn during(&self, work: impl FnOnce() -> Result<()>) -> Result<Noticed> {
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let clients = scope.spawn(|| block_on(self.run(&done)));
            std::thread::sleep(MARGIN);
            let (began, outcome) = (Instant::now(), work());
            let seconds = began.elapsed().as_secs_f64();
            std::thread::sleep(MARGIN);
            let during = began..Instant::now();
            done.store(true, Ordering::Relaxed);
            outcome?;
            let (acks, writes) = clients.join().ok().context("a client panicked")??;
            let acks = acks.into_iter().filter(|at| during.contains(at));
            let times: Vec<_> = [during.start].into_iter().chain(acks).chain([during.end]).collect();
            let gap = times.array_windows().map(|[earlier, later]| *later - *earlier).max();
            let slowest = writes.iter().filter(|(_, at)| *at > began).map(|(sent, at)| *at - *sent).max();
            let [longest_gap, slowest_write] = [gap, slowest].map(|it| milliseconds(it.unwrap_or_default()));
            Ok(Noticed { seconds, longest_gap, slowest_write })
        })
    }

    async fn run(&self, done: &AtomicBool) -> Result<(Vec<Instant>, Vec<(Instant, Instant)>)> {
        let connect = |urls| try_join_all(<[_]>::iter(urls).map(|url: &String| self.lab.client(url)));
        let (members, endpoints) = (connect(&self.members).await?, connect(&self.endpoints).await?);
        let events = Cell::new(0);
        let watchers = members.iter().cycle().take(WATCHERS_EACH * members.len());
        let (acks, writes, _) = tokio::join!(
            write_on_a_beat(&members, done),
            write_in_sequence(&endpoints, done),
            join_all(watchers.map(|client| watch(client, &events, done))),
        );
        ensure!(events.get() > 0, "no watcher saw a write");
        Ok((acks, writes?))
    }
}

/// No write waits for another. A handover drops those in flight, and clients that waited for theirs would
/// measure their own timeout.
async fn write_on_a_beat(clients: &[Client], done: &AtomicBool) -> Vec<Instant> {
    let (mut turns, mut in_flight, mut acks) = (clients.iter().cycle(), FuturesUnordered::new(), vec![]);
    let mut beat = tokio::time::interval(BEAT);
    beat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while !done.load(Ordering::Relaxed) {
        tokio::select! {
            _ = beat.tick() => in_flight.extend(turns.next().map(|client| client.put("/beat", BEAT_LIMIT))),
            Some(written) = in_flight.next() => acks.extend(written.ok().map(|_| Instant::now())),
        }
    }
    acks
}

/// When each write was first sent, and when it was acknowledged.
async fn write_in_sequence(clients: &[Client], done: &AtomicBool) -> Result<Vec<(Instant, Instant)>> {
    let (mut writes, mut failures) = (vec![], 0);
    while !done.load(Ordering::Relaxed) {
        let sent = Instant::now();
        while let Err(error) = clients[failures % clients.len()].put(KEY, WRITE_LIMIT).await {
            ensure!(sent.elapsed() < WRITE_LIMIT * 6, "the sequential client cannot write: {error}");
            failures += 1;
            sleep(BEFORE_RETRY).await;
        }
        writes.push((sent, Instant::now()));
        sleep(BETWEEN_WRITES).await;
    }
    Ok(writes)
}

async fn watch(client: &Client, events: &Cell<usize>, done: &AtomicBool) {
    while !done.load(Ordering::Relaxed) {
        let follow = async {
            let mut stream = client.watch_prefix(KEY).await.ok()?;
            while !done.load(Ordering::Relaxed) {
                events.set(events.get() + stream.message().await.ok()??.events().len());
            }
            Some(())
        };
        if timeout(WATCH_LIFE, follow).await == Ok(None) {
            sleep(WATCH_LIFE / 10).await;
        }
    }
}
