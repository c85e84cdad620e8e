//! Clients of two kinds: on a beat, to find gaps in service, and flat out, to find the throughput.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::{Txn, TxnOp};
use etcd_warden::lab::{Client, EtcdError, Lab, Node, block_on};
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use tokio::time::MissedTickBehavior;

const BEAT: Duration = Duration::from_millis(5);
const WRITE_LIMIT: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_mins(1);
/// Connections are made before, and what an operation leaves behind is watched after.
const MARGIN: Duration = Duration::from_millis(1200);

pub async fn clients(lab: &Lab, nodes: &[&Node]) -> Result<Vec<Client>> {
    try_join_all(nodes.iter().map(async |node| lab.client(&lab.client_url(node)).await)).await
}

/// In milliseconds, between two acknowledged writes, from the start of `work` until a moment after its end.
pub fn longest_gap(lab: &Lab, nodes: &[&Node], work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| block_on(write_on_a_beat(lab, nodes, &done)));
        std::thread::sleep(MARGIN);
        let (began, outcome) = (Instant::now(), work());
        std::thread::sleep(MARGIN);
        let during = began..Instant::now();
        done.store(true, Ordering::Relaxed);
        let acks = outcome.and(writing.join().ok().context("the writer panicked")?)?;
        let acks = acks.into_iter().filter(|at| during.contains(at));
        let times: Vec<_> = [during.start].into_iter().chain(acks).chain([during.end]).collect();
        let gap = times.array_windows().map(|[earlier, later]| *later - *earlier).max();
        Ok(gap.unwrap_or_default().as_secs_f64() * 1000.0)
    })
}

/// No write waits for another. A handover drops those in flight, and clients that waited for theirs would
/// measure their own timeout.
async fn write_on_a_beat(lab: &Lab, nodes: &[&Node], done: &AtomicBool) -> Result<Vec<Instant>> {
    let clients = clients(lab, nodes).await?;
    let (mut turns, mut in_flight, mut acks) = (clients.iter().cycle(), FuturesUnordered::new(), vec![]);
    let mut beat = tokio::time::interval(BEAT);
    beat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while !done.load(Ordering::Relaxed) {
        tokio::select! {
            _ = beat.tick() => in_flight.extend(turns.next().map(|client| client.put("/beat", WRITE_LIMIT))),
            Some(written) = in_flight.next() => acks.extend(written.ok().map(|_| Instant::now())),
        }
    }
    Ok(acks)
}

/// Writes each second, by `writers` that each wait for their last.
pub async fn throughput(clients: &[Client], writers: usize, window: Duration) -> Result<f64> {
    let began = Instant::now();
    let write = async |(writer, client): (usize, &Client)| {
        let (key, mut written) = (format!("/load/{writer}"), 0_u32);
        while began.elapsed() < window {
            client.put(&key, WRITE_LIMIT * 10).await?;
            written += 1;
        }
        anyhow::Ok(written)
    };
    let written = try_join_all(clients.iter().cycle().take(writers).enumerate().map(write)).await?;
    Ok(f64::from(written.into_iter().sum::<u32>()) / began.elapsed().as_secs_f64())
}

/// While etcd syncs gigabytes to a slow disk it answers nothing in time.
pub async fn patiently<T, F: Future<Output = Result<T, EtcdError>>>(ask: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match ask().await {
            Err(_) if began.elapsed() < STALL => tokio::time::sleep(BEAT).await,
            answer => return answer.context("etcd stalled while it was being filled"),
        }
    }
}

/// Random values, until the database has that size.
pub async fn fill(client: &Client, bytes: u64) -> Result<()> {
    let mut value = vec![0; 1 << 20];
    while patiently(|| client.status()).await?.db_size < bytes {
        fastrand::fill(&mut value);
        let put = TxnOp::put(format!("/ballast/{}", fastrand::u64(..)), value.clone(), None);
        // A slow disk makes one late now and then, and only the size counts.
        client.txn(Txn::new().and_then([put])).await.ok();
    }
    Ok(())
}
