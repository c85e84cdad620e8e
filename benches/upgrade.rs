//! The longest gap between acknowledged writes while three TLS members are upgraded from 3.4 to 3.7.
//! The baselines are the same cluster left alone, and a rolling restart by SIGTERM, with etcd's own handover.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_warden::lab::{Lab, Node, Status, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Long enough for etcd to count a restarted member as connected.
const REST: Duration = Duration::from_secs(6);

fn main() -> Result<()> {
    let lab = support::lab("3.4").context("etcd 3.4 is missing")?;
    let nodes = [1, 2, 3].map(|number| lab.node(number));
    found(&lab, &nodes)?;
    println!("{:<34}{:>8}{:>9}{:>6}{:>14}", "", "took", "writes", "lost", "longest gap");
    measure(&lab, &nodes, "left alone", || {
        std::thread::sleep(REST * 3);
        Ok(())
    })?;
    for minor in 5..=7 {
        measure(&lab, &nodes, &format!("SIGTERM to each, on 3.{}", minor - 1), || terminate_each(&nodes))?;
        measure(&lab, &nodes, &format!("upgrade from 3.{} to 3.{minor}", minor - 1), || {
            lab.write_spec(|spec| (spec.size, spec.version) = (3, format!("3.{minor}").parse().ok()))?;
            let is_there = |status: &Status| {
                status.members.iter().all(|it| it.version.is_some_and(|it| it.minor == minor))
            };
            nodes[0].await_status("the upgrade", |status| status.ready && is_there(status)).map(drop)
        })?;
    }
    Ok(())
}

fn found(lab: &Lab, nodes: &[&Node]) -> Result<()> {
    lab.write_spec(|spec| spec.size = 3)?;
    for node in nodes {
        node.set_flags(&[
            "--join",
            &lab.client_url(nodes[0]),
            "--etcd-dir",
            &support::etcd_dir().to_string_lossy(),
        ]);
        node.start()?;
    }
    until("a founding", || nodes[0].command(&["init"]).map(|_| true))?;
    nodes[0].await_ready(3).map(drop)
}

/// Its warden starts it again.
fn terminate_each(nodes: &[&Node]) -> Result<()> {
    for node in nodes {
        let pid = node.member_pid()?.context("no member")?;
        kill(Pid::from_raw(pid.try_into()?), Signal::SIGTERM)?;
        until("a new process", || Ok(node.member_pid()?.is_some_and(|new| new != pid)))?;
        node.await_ready(3)?;
        std::thread::sleep(REST);
    }
    Ok(())
}

/// Three clients write through each member.
fn measure(lab: &Lab, nodes: &[&Node], name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let writers = nodes.iter().map(|node| lab.start_writer_at(vec![lab.client_url(node)]));
    let writers = writers.collect::<Result<Vec<_>>>()?;
    until("the first writes", || Ok(writers.iter().all(|writer| writer.acknowledged() > 3)))?;
    let began = Instant::now();
    work()?;
    let during = began..Instant::now();
    let (mut times, mut lost) = (vec![during.start, during.end], 0);
    for writer in writers {
        let tally = writer.finish()?;
        lost += tally.lost;
        times.extend(tally.times.into_iter().filter(|at| during.contains(at)));
    }
    times.sort();
    let gap = times.array_windows().map(|[earlier, later]| *later - *earlier).max().unwrap_or_default();
    let took = (during.end - during.start).as_secs();
    println!("{name:<34}{took:>6} s{:>9}{lost:>6}{:>11} ms", times.len() - 2, gap.as_millis());
    anyhow::ensure!(lost == 0, "acknowledged writes are lost");
    Ok(())
}
