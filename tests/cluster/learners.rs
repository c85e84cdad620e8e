//! Several learners at once.

use std::fs::{self, File};
use std::process::Command;

use crate::harness::*;

/// The founder has the adds in its own log, so it is the member that would lose voters without the flag.
#[test]
fn four_learners_are_added_before_the_first_votes_and_no_member_needs_the_flag_afterwards() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second, _, _, _]| {
        let writer = found(lab, &all, 1, |_| {})?;
        expect(first, "scale 5 --wait", 0, &["ready"])?;
        expect(
            first,
            "history",
            0,
            &["added kube-etcd-0004", "kube-etcd-0001 on master-2 is a healthy voter"],
        )?;
        lacks(&all.map(Node::log).concat(), "unhealthy cluster")?;
        expect(first, "status -o json", 0, &["\"formatInUse\": 1"])?;
        writer.finish()?.check()?;

        let mut args = command_line(first)?;
        let (program, flags) = (args.remove(0), args.len());
        args.retain(|flag| flag != "--max-learners=8");
        ensure!(args.len() == flags - 1, "it has no limit: {args:?}");
        power_off(&[first])?;
        let log = lab.dir().join("bare.log");
        let _bare = KilledOnDrop(Command::new(program).args(args).stderr(File::create(&log)?).spawn()?);
        until_ok("its return", || lab.call(&lab.client_url(first), async |etcd| etcd.quorum_read().await))?;
        ensure!(member_count(lab, &lab.client_url(second))? == 5);
        lacks(&fs::read_to_string(log)?, "too many learner")
    })
}

#[test]
fn learners_that_wait_outlast_a_power_cut_and_the_loss_of_one_of_them() -> Result<()> {
    on_nodes("3.7", |lab, all @ [first, second, doomed, fourth]| {
        let gate = Gate::before(lab, second)?;
        gate.hold()?;
        let writer = found(lab, &all, 1, |spec| spec.healing.replace_after = Some(SHORT_PATIENCE))?;
        first.command(&["scale", "4"])?;
        until("the first learner's start", || Ok(!gate.starts().is_empty()))?;
        ensure!(member_count(lab, &lab.client_url(first))? == 4 && pids(&[doomed, fourth])? == [None; 2]);

        power_off(&all)?;
        gate.release()?;
        start(&[first, second, fourth])?;
        until_ok("three voters", || expect(first, "history", 0, &["removed kube-etcd-0002"]))?;
        first.command(&["scale", "3"])?;
        member_on(&first.await_ready(3)?, fourth)?;
        writer.finish()?.check()
    })
}
