//! What three API servers see of the wardens' acts, through gateways and with their own lists of members.

use std::time::Duration;

use anyhow::{Context, Result};
use etcd_warden::lab::{Lab, Node, Status, ids, until_ok};

use crate::bystander::{Bystander, CONNECTED};
use crate::report::Target::{Under, Zero};
use crate::report::{Row, Table};
use crate::support::api_server::{ApiServer, Requests};
use crate::support::{KilledOnDrop, await_new_process, variable};
use crate::wardens;

/// Each is given the nodes, the leader's first.
type Act = fn(&Lab, &[&Node]) -> Result<()>;

const ACTS: [(&str, Act); 4] = [
    ("a setting is rolled out", roll_out),
    ("every member is defragmented", |_, nodes| nodes[0].command(&["defrag"]).map(drop)),
    ("the leader is replaced", replace),
    ("the leader's node reboots", reboot),
];
/// What an act leaves behind is watched for this long.
const MARGIN: Duration = Duration::from_secs(1);

pub fn measure(version: &str, runs: u8) -> Result<Table> {
    let rows = ACTS.iter().flat_map(|(name, _)| {
        [
            Row::new(&format!("{name}: failed requests"), "", Zero),
            Row::new(&format!("{name}: the slowest"), "ms", Under(1000.0)),
        ]
    });
    let mut rows: Vec<_> = rows.chain([Row::new("relists in all four", "", Zero)]).collect();
    let lab = crate::lab(version)?;
    let (etcd, nodes) = (Bystander::new(&lab)?, [1, 2, 3].map(|number| lab.node(number)));
    wardens::found(&lab, &nodes, 3, |_| {})?;
    for is_relayed in [false, true] {
        let gateways =
            nodes.iter().filter(|_| is_relayed).map(|node| node.start_gateway(&[]).map(KilledOnDrop));
        let _gateways = gateways.collect::<Result<Vec<_>>>()?;
        let start = |node: &&Node| {
            let direct = nodes.map(|node| lab.client_url(node)).into();
            start_api_server(&lab, node, if is_relayed { vec![lab.gateway_url(node)] } else { direct })
        };
        let servers = nodes.iter().map(start).collect::<Result<Vec<_>>>()?;
        for _ in 0..runs {
            for (row, figure) in rows.iter_mut().zip(run(&etcd, &nodes, &servers)?) {
                if is_relayed { &mut row.wardens } else { &mut row.floor }.push(figure);
            }
        }
    }
    Ok(Table::new(lab.version, runs, rows))
}

fn start_api_server(lab: &Lab, node: &Node, etcd_servers: Vec<String>) -> Result<ApiServer> {
    let mut server = ApiServer::on(lab, node)?.context("kube-apiserver is missing")?;
    (server.watch_cache, server.pause) = (true, 50..150);
    server.restart(&etcd_servers, &lab.dir().join("secrets/etcd-client-tls"))?;
    until_ok("every watch cache", || server.request("GET", "/readyz", ""))?;
    Ok(server)
}

/// One figure for each row.
fn run<'a>(etcd: &Bystander<'a>, nodes: &[&'a Node], servers: &[ApiServer]) -> Result<Vec<f64>> {
    let lists = || servers.iter().map(ApiServer::cache_lists).collect::<Result<Vec<_>>>();
    let (before, mut figures) = (lists()?, vec![]);
    for (_, act) in ACTS {
        std::thread::sleep(CONNECTED / 2);
        let (ranked, mut seen) = (etcd.by_rank(nodes)?, vec![]);
        under_load(servers, &mut seen, &|| {
            act(etcd.lab, &ranked)?;
            wardens::settle(nodes, 3).map(|()| std::thread::sleep(MARGIN))
        })?;
        figures.push(seen.iter().map(|it| it.failures.len()).sum::<usize>() as f64);
        figures.push(seen.iter().map(|it| it.slowest).max().unwrap_or_default().as_secs_f64() * 1000.0);
    }
    let changed = |(now, then): (Vec<_>, Vec<_>)| now.iter().filter(|line| !then.contains(*line)).count();
    figures.push(lists()?.into_iter().zip(before).map(changed).sum::<usize>() as f64);
    Ok(figures)
}

fn under_load(servers: &[ApiServer], seen: &mut Vec<Requests>, act: &dyn Fn() -> Result<()>) -> Result<()> {
    let Some((first, rest)) = servers.split_first() else { return act() };
    let requests = first.under_load(|| under_load(rest, seen, act))?;
    seen.push(requests);
    Ok(())
}

fn roll_out(lab: &Lab, nodes: &[&Node]) -> Result<()> {
    let old = nodes.iter().map(|node| node.member_pid()).collect::<Result<Vec<_>>>()?;
    let env = vec![variable("GOMEMLIMIT", fastrand::u64(1 << 32..1 << 33))];
    lab.write_spec(|spec| (spec.size, spec.pod.etcd_env) = (3, env))?;
    nodes.iter().zip(old).try_for_each(|(node, old)| await_new_process(node, old))
}

fn replace(_: &Lab, nodes: &[&Node]) -> Result<()> {
    let status = nodes[0].status()?;
    let own =
        status.members.iter().find(|it| it.node.as_ref() == Some(&nodes[0].name)).context("no member")?.id;
    nodes[0].command(&["member", "replace", &own.to_string()])?;
    nodes[1]
        .await_status("the replacement", |it: &Status| it.is_ready_with(3) && !ids(it).contains(&own))
        .map(drop)
}

fn reboot(_: &Lab, nodes: &[&Node]) -> Result<()> {
    nodes[0].command(&["drain", "--timeout", "1m"])?;
    let old = nodes[0].member_pid()?;
    nodes[0].kill_member()?;
    await_new_process(nodes[0], old)?;
    nodes[0].command(&["undrain"]).map(drop)
}
