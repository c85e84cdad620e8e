//! Probing the members with no key.
//!
//! The local member shows its health on its metrics port. A TLS client port shows only that etcd listens and
//! runs, and etcd logs each such probe, so that port is probed only when there is a doubt.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::Gateway;
use super::relay::dial;
use crate::model::Departure;
use crate::plan::gateway::connection::{Traffic, has_recovered, is_stalled};
use crate::plan::gateway::routes::{Health, Route};

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// The pace during a restart. etcd's stop waits for the watches, which are closed once its port is.
const PROBE_RESTART_EVERY: Duration = Duration::from_millis(200);
const PROBE_LIMIT: Duration = Duration::from_secs(1);
/// How long a request may go unanswered before its member is probed.
const SLOW_ANSWER: Duration = Duration::from_millis(500);
/// How long a member is avoided after its clients' requests have stalled, unless a later one is answered.
const SHUNNED_FOR: Duration = Duration::from_secs(30);
const LARGEST_PAGE: u64 = 4 << 10;
/// Under NOSPACE every member serves reads alike.
const HEALTH: &str = "/health?exclude=NOSPACE";

pub async fn watch(gateway: Rc<Gateway>) {
    let (table, own) = (&gateway.table, gateway.options.listen);
    let mut stalled = BTreeMap::<String, Instant>::new();
    loop {
        let routes: Vec<_> =
            table.routes().into_iter().map(|it| (table.traffic_to(&it.backend.address), it)).collect();
        stalled.retain(|address, seen| {
            seen.elapsed() < SHUNNED_FOR && !has_recovered(&table.traffic_to(address), seen.elapsed())
        });
        let opaque =
            routes.iter().filter(|(traffic, route)| route.backend.metrics.is_none() && is_stalled(traffic));
        stalled.extend(opaque.map(|(_, route)| (route.backend.address.clone(), Instant::now())));
        let probes = routes.iter().map(async |(traffic, route)| {
            let address = &route.backend.address;
            let at_best = if stalled.contains_key(address) { Health::Unhealthy } else { Health::Up };
            table.set_health(address, probe(route, traffic, own).await.max(at_best));
        });
        join_all(probes).await;
        let is_restarting = table.routes().iter().any(|it| it.backend.departure == Some(Departure::Restart));
        sleep(if is_restarting { PROBE_RESTART_EVERY } else { PROBE_EVERY }).await;
    }
}

async fn probe(Route { backend, health, .. }: &Route, traffic: &[Traffic], own: SocketAddr) -> Health {
    let is_stopping = backend.departure == Some(Departure::Restart) && !traffic.is_empty();
    let is_doubted = match backend.metrics {
        Some(_) => *health == Health::Closed,
        None => {
            *health != Health::Up || traffic.iter().any(|it| it.awaits_answer() && it.waited >= SLOW_ANSWER)
        }
    };
    if is_stopping || is_doubted {
        match get(&backend.address, HEALTH, own).await {
            // TLS hangs up on plain text, which only a process that runs can do.
            Ok(page) if !page.starts_with("HTTP/") || is_ok(&page) => {}
            Ok(_) => return Health::Unhealthy,
            Err(health) => return health,
        }
    }
    let Some(metrics) = backend.metrics else { return Health::Up };
    match get(&metrics.to_string(), HEALTH, own).await {
        Ok(page) if is_ok(&page) => Health::Up,
        _ => Health::Unhealthy,
    }
}

fn is_ok(page: &str) -> bool {
    page.split(' ').nth(1) == Some("200")
}

/// Whatever `address` sends in answer to a GET, until it closes the connection.
async fn get(address: &str, path: &str, own: SocketAddr) -> Result<String, Health> {
    let (mut stream, mut page) = (dial(address, own).await?, Vec::new());
    let exchange = async {
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        (&mut stream).take(LARGEST_PAGE).read_to_end(&mut page).await
    };
    // A reset is an answer too.
    timeout(PROBE_LIMIT, exchange).await.map_err(|_| Health::Unhealthy)?.ok();
    Ok(String::from_utf8_lossy(&page).into_owned())
}
