//! The lab itself, whose checks and reports every other test relies on.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use etcd_client::{DeleteOptions, Txn, TxnOp};

use crate::harness::*;

#[test]
fn the_writer_notices_a_lost_write() -> Result<()> {
    on("3.5", |lab| {
        lab.start_boot(&["boot-etcd"])?;
        let writer = lab.start_writer()?;
        await_writes(&writer)?;
        let delete =
            Txn::new().and_then([TxnOp::delete("/written/", Some(DeleteOptions::new().with_prefix()))]);
        lab.call(&lab.client_urls()[0], async |client| client.txn(delete).await)?;
        let tally = writer.finish()?;
        ensure!(tally.lost >= 20, "{} of {} are lost", tally.lost, tally.acknowledged);
        ensure!(tally.check().is_err(), "the check has passed");
        Ok(())
    })
}

/// Set for the copy of the test that hangs.
const HANGS: &str = "ETCD_WARDEN_TEST_HANGS";

/// SIGTERM is how the test runner ends a test that is out of time.
#[test]
fn a_test_that_times_out_shows_status_and_logs_and_leaves_nothing_running() -> Result<()> {
    if std::env::var_os(HANGS).is_some() {
        return on_nodes("3.5", |lab, both @ [first, spare]| {
            drop(found(lab, &both, 1, |_| {})?);
            let pids = [first.warden_pid(), spare.warden_pid(), first.member_pid()?];
            eprintln!("running {}", pids.map(|pid| pid.unwrap_or_default().to_string()).join(" "));
            until("what never happens", || Ok(false))
        });
    }
    if crate::support::lab("3.5").is_none() {
        return Ok(());
    }
    let name = std::thread::current().name().context("the test has no name")?.to_owned();
    let mut test = Command::new(std::env::current_exe()?);
    test.args(["--exact", &name, "--nocapture"]).env(HANGS, "1").stdout(Stdio::null()).stderr(Stdio::piped());
    let mut test = test.spawn()?;
    let (mut output, mut said) = (BufReader::new(test.stderr.take().context("no output")?), String::new());
    output.read_line(&mut said)?;
    signal(test.id(), Signal::SIGTERM)?;
    output.read_to_string(&mut said)?;
    ensure!(!test.wait()?.success(), "it passed");

    let of_founder = ["status on master-1", "kube-etcd-0000", "has quorum", "log of master-1", "coordinator"];
    in_order(&said, &[&["running "], &of_founder[..], &["status on master-2", "log of master-2"]].concat())?;
    for pid in said.lines().next().unwrap_or_default().split(' ').skip(1) {
        ensure!(pid != "0" && !Path::new(&format!("/proc/{pid}/exe")).exists(), "process {pid} is left");
    }
    Ok(())
}
