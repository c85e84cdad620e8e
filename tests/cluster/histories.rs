//! Random histories, restored to random revisions and compared with what etcd itself had then.
//!
//! `HISTORY_SEED` chooses another history, and `HISTORY_WRITES` a longer one.

use std::collections::BTreeMap;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use etcd_client::{DeleteOptions, PutOptions, Txn, TxnOp};
use fastrand::Rng;
use serde_json::Value;
use test_case::test_case;

use crate::harness::*;
use crate::support::chains::{Pair, await_saved, continuous, pairs};
use crate::support::setting;

const PREFIX: &str = "/h/";
const TTL: i64 = 3000;
const COMPACTIONS: usize = 4;
const EXTRACTIONS: usize = 25;

async fn write(client: &Client, rng: &mut Rng, leases: &mut Vec<i64>) -> Result<(), EtcdError> {
    let group = format!("{PREFIX}{}/", rng.u8(..6));
    let ops = match rng.u8(..20) {
        0 => return client.grant_lease(TTL).await.map(|lease| leases.push(lease)),
        1 if leases.len() > 1 => return client.revoke_lease(leases.remove(0), SHORT_PATIENCE).await,
        2 => vec![TxnOp::delete(group, Some(DeleteOptions::new().with_prefix()))],
        _ => {
            let count = rng.usize(1..5);
            let keys = rng.choose_multiple(0..12_u8, count);
            let op = |number: u8| {
                // Keys need not be text, and a value may take several pages.
                let key = [group.as_bytes(), &[number * 23]].concat();
                let size = if rng.u8(..8) == 0 { rng.usize(..20_000) } else { rng.usize(..900) };
                let lease =
                    rng.choice(&*leases).filter(|_| rng.bool()).map(|id| PutOptions::new().with_lease(*id));
                match rng.u8(..5) {
                    0 => TxnOp::delete(key, None),
                    _ => TxnOp::put(key, vec![rng.u8(..); size], lease),
                }
            };
            keys.into_iter().map(op).collect()
        }
    };
    client.txn(Txn::new().and_then(ops)).await.map(drop)
}

fn extract(node: &Node, target: &str) -> Result<Vec<Pair>> {
    let output = node.try_command(&["backup", "extract", "--prefix", PREFIX, target, "-o", "json"])?;
    if !output.status.success() {
        return judge(output, 1, &["no key began with"]).map(|_| vec![]);
    }
    let pair = |it: &Value| {
        let bytes = |name| BASE64_STANDARD.decode(it[name].as_str().unwrap_or_default());
        let numbers = ["create_revision", "mod_revision", "version", "lease"]
            .map(|name| it[name].as_i64().unwrap_or(-1));
        Ok((bytes("key")?, bytes("value")?, numbers))
    };
    serde_json::from_slice::<Value>(&output.stdout)?["kvs"]
        .as_array()
        .context("no keys")?
        .iter()
        .map(pair)
        .collect()
}

fn restore(lab: &Lab, node: &Node, flag: &str, wanted: &[Pair]) -> Result<()> {
    let (before, line) =
        (revision(lab, node)?, format!("restore {} --confirm kube-etcd {flag}", path_in(lab, "backups")));
    expect(node, &line, 0, &["verified", "restored"])?;
    let (revision, found) = pairs(lab, node, PREFIX)?;
    ensure!(
        found == wanted && revision > before,
        "etcd has other keys after {flag}, or its revision went back"
    );
    // Taking the keys out makes etcd rebalance the pages that the replay wrote.
    if let Some((.., [_, _, _, lease])) = wanted.iter().find(|(.., [_, _, _, lease])| *lease != 0) {
        in_order(&etcdctl(lab, node, &format!("lease timetolive {lease:x}"))?, &[&format!("TTL({TTL}s)")])?;
        etcdctl(lab, node, &format!("lease revoke {lease:x}"))?;
        ensure!(
            pairs(lab, node, PREFIX)?.1.iter().eq(wanted.iter().filter(|it| it.2[3] != *lease)),
            "a key outlived its lease"
        );
    }
    compact(lab, node)?;
    node.await_status("a backup of the new cluster", |status| status.maintenance.last_backup.is_some())?;
    await_saved(lab, node).map(drop)
}

#[test_case("3.1", 1)]
#[test_case("3.6", 2)]
fn a_random_history_is_restored_to_any_revision(version: &str, seed: u64) -> Result<()> {
    let (seed, writes) = (setting("HISTORY_SEED", seed)?, setting("HISTORY_WRITES", 400)?);
    let run = |lab: &Lab, [node]: [&Node; 1]| {
        let backup = Backup { max_backups: Some(0), ..continuous(&lab.dir().join("backups")) };
        drop(found(lab, &[node], 1, |spec| spec.backup = Some(backup))?);
        let (mut rng, mut leases, mut history, mut moment) =
            (Rng::with_seed(seed), vec![], BTreeMap::new(), None);
        let (url, mut compacted) = (lab.client_url(node), await_saved(lab, node)?);
        for round in 0..COMPACTIONS {
            for _ in 0..writes / COMPACTIONS {
                lab.call(&url, async |client| write(client, &mut rng, &mut leases).await)?;
                history.extend([pairs(lab, node, PREFIX)?]);
            }
            let saved = await_saved(lab, node)?;
            moment.get_or_insert((jiff::Timestamp::now(), pairs(lab, node, PREFIX)?.1));
            compacted = rng.i64(compacted..=saved);
            lab.call(&url, async |client| client.compact(compacted).await)?;
            if round == 1 {
                node.command(&["backup", "save"])?;
            }
        }
        for (revision, wanted) in rng.choose_multiple(&history, EXTRACTIONS) {
            ensure!(
                extract(node, &format!("--to-revision={revision}"))? == *wanted,
                "revision {revision} differs"
            );
        }
        let (time, then) = moment.context("no moment")?;
        ensure!(extract(node, &format!("--to-time={time}"))? == then, "the state at {time} differs");

        // The second restore goes back into the history of the cluster that the first has replaced.
        let with_leases = history.iter().filter(|(_, pairs)| pairs.iter().any(|it| it.2[3] != 0));
        let (revision, wanted) =
            rng.choose_multiple(with_leases, 1).pop().context("no key ever had a lease")?;
        restore(lab, node, &format!("--to-revision {revision}"), wanted)?;
        restore(lab, node, &format!("--to-time {time}"), &then)?;

        // etcd's tool checks every page of the restored database.
        let (tool, snapshot) =
            (if lab.version.minor < 6 { "etcdctl" } else { "etcdutl" }, path_in(lab, "last.db"));
        node.command(&["backup", "save", &snapshot])?;
        output(
            Command::new(lab.etcd.with_file_name(tool))
                .env("ETCDCTL_API", "3")
                .args(["snapshot", "status", &snapshot]),
        )
        .map(drop)
    };
    on_nodes(version, run).with_context(|| format!("seed {seed}"))
}
