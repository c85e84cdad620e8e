//! What the gateway costs a client, beside a direct connection to the same member.

use std::time::{Duration, Instant};

use anyhow::Result;
use etcd_warden::lab::{Client, Lab, block_on};
use futures::future::try_join_all;

use crate::footprint::memory;
use crate::report::Target::{AtLeastTimes, Plus, Under};
use crate::report::{Row, Table, median};
use crate::support::KilledOnDrop;
use crate::{load, wardens};

const WINDOW: Duration = Duration::from_millis(500);
const WINDOWS: u8 = 8;
const WRITERS: usize = 48;
const READS: usize = 1000;
/// About as many connections as an API server keeps.
const IDLE_CLIENTS: usize = 100;

pub fn measure(version: &str, runs: u8) -> Result<Table> {
    let lab = crate::lab(version)?;
    let nodes = [1, 2, 3].map(|number| lab.node(number));
    wardens::found(&lab, &nodes, 3, |_| {})?;
    let gateway = KilledOnDrop(nodes[0].start_gateway(&[])?);
    let urls = [lab.client_url(nodes[0]), lab.gateway_url(nodes[0])];
    Ok(Table::new(lab.version, runs, block_on(compare(&lab, &urls, gateway.0.id(), runs))?))
}

/// Turn about, so that both ways meet the same machine.
async fn compare(lab: &Lab, [direct, relayed]: &[String; 2], pid: u32, runs: u8) -> Result<Vec<Row>> {
    let mut writes = Row::new("writes each second", "", AtLeastTimes(0.95));
    let mut latency = Row::new("a linearizable read, at the median", "µs", Plus(300.0));
    let mut resident = Row::new("the gateway's peak of memory", "MiB", Under(12.0));
    let idle = try_join_all((0..IDLE_CLIENTS).map(|_| lab.client(relayed))).await?;
    for client in &idle {
        client.status().await?;
    }
    let clients = [[lab.client(direct).await?], [lab.client(relayed).await?]];
    for _ in 0..runs {
        let (mut rates, mut times) = ([0.0; 2], [vec![], vec![]]);
        for _ in 0..WINDOWS {
            for (rate, client) in rates.iter_mut().zip(&clients) {
                *rate += load::throughput(client, WRITERS, WINDOW).await? / f64::from(WINDOWS);
            }
        }
        for _ in 0..READS {
            for (times, [client]) in times.iter_mut().zip(&clients) {
                times.push(microseconds_to_read(client).await?);
            }
        }
        writes.floor.push(rates[0]);
        writes.wardens.push(rates[1]);
        latency.floor.push(median(&times[0]));
        latency.wardens.push(median(&times[1]));
        resident.wardens.push(memory(pid, "VmHWM")?);
    }
    Ok(vec![writes, latency, resident])
}

async fn microseconds_to_read(client: &Client) -> Result<f64> {
    let began = Instant::now();
    client.quorum_read().await?;
    Ok(began.elapsed().as_secs_f64() * 1e6)
}
