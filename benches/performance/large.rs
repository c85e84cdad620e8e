//! Backups and joins of databases that are far larger than a control plane's usually is.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use etcd_warden::lab::{Backup, Lab, Node, Spec, block_on, until};
use nix::sys::signal::Signal;

use crate::bare::Bare;
use crate::bystander::{Bystander, CONNECTED, seconds};
use crate::footprint::{highest, memory, warden_pids};
use crate::report::Target::{Plus, Times, Under};
use crate::report::{Row, Table};
use crate::support::chains::{await_saved, continuous};
use crate::support::{etcdctl, output, path_in, signal, variable};
use crate::{load, wardens};

const GIB: u64 = 1 << 30;
const CROWD: u8 = 30;
/// More than etcd keeps of its log, so that a joiner is sent a snapshot, as in a cluster of some age.
const AGE: i64 = 120_000;

fn roomy(spec: &mut Spec) {
    spec.size = 1;
    spec.pod.etcd_env = vec![variable("ETCD_QUOTA_BACKEND_BYTES", 8 * GIB)];
}

fn fill(lab: &Lab, node: &Node, bytes: u64) -> Result<()> {
    block_on(async {
        let clients = load::clients(lab, &[node]).await?;
        load::fill(&clients[0], bytes).await?;
        while load::patiently(|| clients[0].revision()).await? < AGE {
            load::throughput(&clients, 200, Duration::from_secs(1)).await?;
        }
        Ok(())
    })
}

/// Its seconds, and its peak of memory.
fn run(command: &mut Command) -> Result<(f64, f64)> {
    Command::new("sync").status()?;
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    loop {
        peak = memory(child.id(), "VmHWM").unwrap_or(peak);
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{command:?}: {status}");
            return Ok((began.elapsed().as_secs_f64(), peak));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn measure_backup(version: &str, runs: u8) -> Result<Table> {
    let lab = crate::lab(version)?;
    let (node, file) = (lab.node(1), lab.dir().join("snapshot.db"));
    wardens::found(&lab, &[node], 1, roomy)?;
    // A node's own first backup would otherwise fall into one of the timed runs.
    node.await_status("its own backup", |status| status.maintenance.last_local_backup.is_some())?;
    fill(&lab, node, 2 * GIB)?;
    let mut theirs = etcdctl(&lab, &lab.client_url(node));
    theirs.args(["snapshot", "save"]).arg(&file);
    let mut ours = Command::new(lab.warden_program());
    ours.env_clear().arg("--state-dir").arg(node.state_dir()).args(["backup", "save"]).arg(&file);

    let mut time = Row::new("`backup save` of 2 GiB, beside `etcdctl snapshot save`", "s", Times(1.0));
    let mut peak = Row::new("the command's peak of memory", "MiB", Under(64.0));
    run(&mut theirs)?;
    for _ in 0..runs {
        for (command, times, peaks) in [
            (&mut theirs, &mut time.floor, &mut peak.floor),
            (&mut ours, &mut time.wardens, &mut peak.wardens),
        ] {
            std::fs::remove_file(&file)?;
            let (took, held) = run(command)?;
            times.push(took);
            peaks.push(held);
        }
    }
    let mut restore = Command::new(lab.etcd.with_file_name("etcdutl"));
    run(restore.current_dir(lab.dir()).args(["snapshot", "restore"]).arg(&file))?;
    Ok(Table::new(lab.version, runs, vec![time, peak, scheduled_peak(&lab, node)?]))
}

/// The command streams by itself, so the running warden is measured on its own work: a packed snapshot, the
/// deltas of a busy cluster, and a drill of both.
fn scheduled_peak(lab: &Lab, node: &Node) -> Result<Row> {
    let mut row = Row::new(
        "the running warden's peak, through a packed snapshot, deltas and a drill",
        "MiB",
        Under(64.0),
    );
    let key = path_in(lab, "key.txt");
    output(Command::new("age-keygen").args(["-o", &key]))?;
    let mut backup = Backup { compression: Some("zstd".into()), ..continuous(&lab.dir().join("scheduled")) };
    backup.encryption.recipients.push(output(Command::new("age-keygen").args(["-y", &key]))?.trim().into());
    lab.write_spec(|spec| {
        roomy(spec);
        spec.backup = Some(backup);
    })?;
    node.await_status("a backup", |status| status.maintenance.last_backup.is_some())?;
    block_on(async {
        load::throughput(&load::clients(lab, &[node]).await?, 200, Duration::from_secs(10)).await
    })?;
    await_saved(lab, node)?;
    eprintln!("{}", node.command(&["backup", "drill", "--identity", &key])?);
    row.wardens.push(highest(&warden_pids(&[node])?, |pid| memory(pid, "VmHWM"))?);
    Ok(row)
}

pub fn measure_join(version: &str, runs: u8) -> Result<Table> {
    let mut lab = crate::lab(version)?;
    lab.add_masters(CROWD);
    let (etcd, mut nodes) = (Bystander::new(&lab)?, lab.masters().take(CROWD.into()).collect::<Vec<_>>());
    // Among equals, the first by name gets the member.
    nodes.sort_by_key(|node| &node.name);
    let (first, unwarded) = (nodes[0], lab.worker());
    wardens::found(&lab, &nodes, 1, roomy)?;
    let resident = || highest(&warden_pids(&nodes)?, |pid| memory(pid, "VmHWM"));
    let mut time = Row::new("a member joins: 2 GiB, 30 nodes", "s", Times(1.1));

    let mut peak =
        Row::new("the wardens' peak of memory, beside that with an empty database", "MiB", Plus(2.0));
    join_and_leave(&etcd, &nodes)?;
    peak.floor.push(resident()?);
    fill(&lab, first, 2 * GIB)?;

    for run in 1..=runs {
        time.wardens.push(join_and_leave(&etcd, &nodes)?);
        peak.wardens.push(resident()?);
        let pids = warden_pids(&nodes)?;
        rest(&nodes)?;
        pids.iter().try_for_each(|pid| signal(*pid, Signal::SIGSTOP))?;
        let mut bare = Bare::new(&etcd);
        time.floor.push(seconds(|| {
            bare.join(unwarded, &lab.client_url(first))?;
            etcd.await_members(&[first, unwarded])
        })?);
        bare.remove(etcd.id_on(unwarded)?, first)?;
        bare.discard(unwarded)?;
        pids.iter().try_for_each(|pid| signal(*pid, Signal::SIGCONT))?;
        eprintln!("run {run}: floor {:.1?}, wardens {:.1?}", time.floor, time.wardens);
    }

    Ok(Table::new(lab.version, runs, vec![time, peak]))
}

/// Wardens that were frozen register again. The floor rests as long, so that neither side
/// begins on the heels of the other's deleted gigabytes.
fn rest(nodes: &[&Node]) -> Result<()> {
    std::thread::sleep(CONNECTED);
    wardens::settle(nodes, 1)?;
    Ok(Command::new("sync").status().map(drop)?)
}

fn join_and_leave(etcd: &Bystander, nodes: &[&Node]) -> Result<f64> {
    rest(nodes)?;
    let next = nodes[1];
    let took =
        seconds(|| nodes[0].command(&["scale", "2"]).and_then(|_| etcd.await_members(&[nodes[0], next])))?;
    nodes[0].command(&["scale", "1", "--wait"])?;
    until("its data to be moved aside", || {
        Ok(std::fs::remove_dir_all(next.state_dir().join("data/retired")).is_ok())
    })?;
    Ok(took)
}
