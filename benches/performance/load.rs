//! Clients that write flat out, to find the throughput or to fill a database.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::{Txn, TxnOp};
use etcd_warden::lab::{Client, EtcdError, Lab, Node};
use futures::future::try_join_all;

const BEFORE_RETRY: Duration = Duration::from_millis(5);
const WRITE_LIMIT: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_mins(1);

pub async fn clients(lab: &Lab, nodes: &[&Node]) -> Result<Vec<Client>> {
    try_join_all(nodes.iter().map(async |node| lab.client(&lab.client_url(node)).await)).await
}

/// Writes each second, by `writers` that each wait for their last.
pub async fn throughput(clients: &[Client], writers: usize, window: Duration) -> Result<f64> {
    let began = Instant::now();
    let write = async |(writer, client): (usize, &Client)| {
        let (key, mut written) = (format!("/load/{writer}"), 0_u32);
        while began.elapsed() < window {
            client.put(&key, WRITE_LIMIT).await?;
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
            Err(_) if began.elapsed() < STALL => tokio::time::sleep(BEFORE_RETRY).await,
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
