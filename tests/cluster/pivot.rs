//! Taking over from boot members.

use crate::harness::*;

#[test]
fn the_boot_member_stays_and_serves_until_a_slow_successor_has_caught_up_and_is_never_needed_again()
-> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        lab.start_boot(&["default"])?;
        let (writer, boot) = (lab.start_writer()?, lab.client_urls().remove(0));
        for key in 0..40 {
            let key = format!("/bulk/{key}/{}", "x".repeat(250_000));
            lab.call(&boot, async |client| client.put(&key, SHORT_PATIENCE).await)?;
        }
        let gate = Gate::before(lab, node)?;
        gate.hold()?;
        lab.write_spec(|_| {})?;
        start(&[node])?;
        until("the successor's start", || Ok(gate.starts().len() == 1))?;
        // etcd itself would allow the promotion and the removal after five seconds.
        throughout(SHORT_PATIENCE, || {
            let members = lab.call(&boot, async |client| client.members().await)?.members;
            let voters: Vec<_> =
                members.iter().filter(|member| !member.is_learner).map(|voter| &voter.name).collect();
            ensure!(members.len() == 2 && voters == ["default"], "the voters are {voters:?}");
            await_writes(&writer)
        })?;

        gate.release()?;
        let pivoted = node.await_ready(1)?;
        ensure!(member_on(&pivoted, node)?.db_size > Some(20_000_000), "the bulk is missing");
        let story = ["as a learner", "promoting member", "handing leadership", "removing member"];
        in_order(&node.log(), &story)?;
        ensure!(lab.dir().join("default.etcd/member/snap/db").exists(), "the boot member's data is gone");

        // The spec still names the boot endpoint.
        lab.kill_boot()?;
        power_off(&[node])?;
        node.start()?;
        let rebooted = node.await_ready(1)?;
        ensure!(rebooted.cluster_id == pivoted.cluster_id, "it is another cluster");
        ensure!(ids(&rebooted) == ids(&pivoted), "it is another member");
        writer.finish()?.check()
    })
}

#[test]
fn three_boot_members_each_leave_for_a_successor_whatever_their_names() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, _, _]| {
        lab.start_boot(&["boot-etcd", "default", "kube-etcd-0001"])?;
        let writer = lab.start_writer()?;
        lab.write_spec(|spec| spec.size = 3)?;
        start(&all)?;
        let status = first.await_ready(3)?;
        let names: Vec<_> = status.members.iter().map(|member| &member.name).collect();
        ensure!(names == ["kube-etcd-0002", "kube-etcd-0003", "kube-etcd-0004"], "the members are {names:?}");
        lab.kill_boot()?;
        writer.finish()?.check()
    })
}

#[test]
fn skip_boot_member_removal_keeps_it_until_the_spec_says_otherwise() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        lab.start_boot(&["boot-etcd"])?;
        let writer = lab.start_writer()?;
        lab.write_spec(|spec| {
            spec.self_hosted.iter_mut().for_each(|boot| boot.skip_boot_member_removal = true)
        })?;
        start(&[node])?;
        node.await_ready(2)?;
        expect(node, "init", 0, &["unchanged"])?;
        expect(node, "wait --for members=1", 0, &[])?;
        throughout(SHORT_PATIENCE, || expect(node, "member list", 0, &["boot-etcd", "(boot)"]).map(drop))?;

        let file = lab.write_spec(|_| {})?.display().to_string();
        until_ok("the change", || node.command(&["apply", "-f", &file]))?;
        ensure!(node.await_ready(1)?.members.iter().all(|member| !member.boot), "the wrong member left");
        writer.finish()?.check()
    })
}
