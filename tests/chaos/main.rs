//! Five hosts under random faults and concurrent writers. `scripts/chaos` sets the length and the seed.

mod auth;
mod client;
mod commands;
mod disks;
mod fault;
mod gateway;
mod injector;
mod last_day;
mod links;
mod network;
mod nodes;
mod record;
mod records;
mod report;
mod rollout;
mod rotation;
mod stalls;
#[path = "../support/mod.rs"]
mod support;
mod transport;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, Status, block_on, until, until_ok};

use gateway::Gateways;
use injector::Injector;
use record::HOSTS;
use report::Report;
use support::setting;
use watcher::Watcher;

const FIRST_SIZE: usize = 3;
/// Shorter than the long faults, so that members get replaced.
const REPLACE_AFTER: Duration = Duration::from_secs(8);

/// What a fault acts on.
struct Rig {
    gateways: Gateways,
    lab: Lab,
    watcher: Arc<Watcher>,
}

#[test]
fn faults_cost_no_write_and_no_more_than_their_own_stall() -> Result<()> {
    let seed = setting("CHAOS_SEED", 1_u64)?;
    let length = Duration::from_mins(setting::<u16>("CHAOS_MINUTES", 1)?.into());
    let version = setting("CHAOS_ETCD", "3.6".to_owned())?;
    let warden = setting("CHAOS_WARDEN", support::WARDEN.into())?;
    transport::choose_beginning(seed);
    let Some(lab) = network::isolated_lab(&version, warden)? else { return Ok(()) };
    println!("\nseed {seed}, etcd {}, files in {}", lab.version, lab.dir().display());
    found_cluster(&lab).inspect_err(|_| println!("{}", lab.report()))?;
    let rig = Rig { gateways: Gateways::start(&lab)?, watcher: Watcher::start(&lab)?, lab };
    // A kept lab's processes end with the namespace.
    run(&rig, seed, length)
        .inspect_err(|_| println!("{}", rig.lab.report()))
        .with_context(|| format!("seed {seed} failed; the logs are kept in {}", rig.lab.keep().display()))
}

fn write_spec(lab: &Lab) -> Result<()> {
    let written = lab.write_spec(|spec| {
        (spec.size, spec.healing.replace_after) = (FIRST_SIZE, Some(REPLACE_AFTER));
        spec.backup = Some(last_day::backup(lab));
        spec.transport = transport::in_spec();
    });
    written.map(drop)
}

fn found_cluster(lab: &Lab) -> Result<()> {
    write_spec(lab)?;
    let everyone = HOSTS.map(|host| lab.client_url(lab.node(host))).join(",");
    let installed = ["--etcd-dir".into(), support::etcd_dir().display().to_string()];
    let fetched = rollout::flags_to_fetch(lab)?;
    for host in HOSTS {
        let node = lab.node(host);
        node.set_flags(&["--join", &everyone]);
        node.setup().flags.extend_from_slice(if host % 2 == 0 { &fetched } else { &installed });
        if let Some(dir) = disks::wal_dir(lab, host) {
            node.setup().flags.extend(["--wal-dir".into(), dir.display().to_string()]);
        }
        if host >= 4 {
            node.setup()
                .flags
                .extend(["--listen-client=0.0.0.0:22379", "--listen-peer=0.0.0.0:22380"].map(String::from));
        }
        node.setup().wrapper = network::enter(host).into();
        node.start()?;
    }
    for host in HOSTS {
        lab.node(host).await_status("a first status", |_| true)?;
    }
    lab.node(1).command(&["init"])?;
    lab.node(1).await_ready(FIRST_SIZE).map(drop)
}

fn run(rig: &Rig, seed: u64, length: Duration) -> Result<()> {
    let writer = rig.lab.start_writer()?;
    let relayed =
        rig.lab.start_writer_at(HOSTS.map(|host| rig.lab.gateway_url(rig.lab.node(host))).into())?;
    until("the first write", || Ok(writer.acknowledged() > 0 && rig.watcher.view().is_ok()))?;
    let mut injector = Injector::new(rig, seed);
    let convergence = injector.run_for(length).and_then(|size| converge(rig, size));
    let mut record = rig.watcher.finish()?;
    let tally = writer.finish();

    if let Ok(tally) = &tally {
        let times = tally.times.iter().map(|at| rig.watcher.time_of(*at));
        record.other_writes = times.filter(|at| *at <= record.end).collect();
    }
    record.minor = rig.lab.version.minor;
    (record.harms, record.restarts) = (injector.harms, rollout::restarts(rig));
    let hashes = block_on(compare_hashes(rig));
    let report = Report { seed, record, injected: injector.counts, tally, convergence, hashes };
    report.print_and_check()?;
    rig.gateways.require_none_exited()?;
    relayed.finish()?.check().context("through the gateways")?;
    last_day::destroy_and_restore(&rig.lab)?;
    last_day::lose_majority_and_recover(&rig.lab)
}

/// Returns how long it took, with every fault healed, until etcd and all five wardens agreed with the spec.
fn converge(rig: &Rig, size: usize) -> Result<Duration> {
    commands::finish(rig)?;
    let began = rig.watcher.now();
    // An earlier `scale` may have gone unanswered.
    until_ok("the last resize", || rig.lab.node(1).command(&["scale", &size.to_string()]))?;
    // Two kills in a row look like a member that fails on its new settings.
    let has_stopped = |status: &Status| status.activity.reason == "RolloutStopped";
    let has_ended = |status: &Status| {
        transport::answer_gate(rig, rig.lab.node(1));
        has_stopped(status) || (status.ready && status.activity.reason != "ClientsMoved")
    };
    if has_stopped(&rig.lab.node(1).await_status("an end", has_ended)?) {
        ["pause", "resume"].iter().try_for_each(|command| rig.lab.node(1).command(&[command]).map(drop))?;
    }
    rotation::finish(rig)?;
    for host in HOSTS {
        rig.lab.node(host).await_ready(size)?;
    }
    until("a serving voter on as many hosts as the size, and no other etcd", || {
        let (view, serving) = (rig.watcher.view()?, rig.watcher.serving());
        ensure!(view.voters.len() == size && view.learners.is_empty(), "the members are {view}");
        for host in HOSTS {
            let is_voter = view.voter_on(host).is_some();
            ensure!(serving.contains(&host) == is_voter, "{serving:?} serve, and the members are {view}");
            ensure!(rig.lab.node(host).member_pid()?.is_some() == is_voter, "host {host} has a stray etcd");
        }
        Ok(true)
    })?;
    Ok(rig.watcher.now() - began)
}

/// Returns the revision at which every voter has the same hash.
async fn compare_hashes(rig: &Rig) -> Result<i64> {
    let (mut revision, mut hashes) = (None, Vec::new());
    for voter in rig.watcher.view()?.voters {
        let mut client = client::connect(&rig.lab, voter.host).await?;
        // After this read through the quorum, the member has applied whatever the first one had.
        let reached = client.get("any", None).await?.header().context("no header")?.revision();
        let at = *revision.get_or_insert(reached);
        hashes.push((voter.host, client::hash(&mut client, at, rig.lab.version.minor).await?));
    }
    ensure!(hashes.array_windows().all(|[a, b]| a.1 == b.1), "the hashes differ, by host: {hashes:x?}");
    revision.context("there is no voter")
}
