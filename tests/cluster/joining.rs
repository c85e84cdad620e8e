//! Joins that go wrong cost the cluster nothing.

use crate::harness::*;

#[test]
fn a_dead_learner_is_withdrawn_so_that_another_node_can_join() -> Result<()> {
    on_nodes("3.5", |lab, [first, doomed, other]| {
        let gate = Gate::before(lab, doomed)?;
        gate.hold()?;
        let writer =
            found(lab, &[first, doomed], 1, |spec| spec.healing.replace_after = Some(SHORT_PATIENCE))?;
        first.command(&["scale", "2"])?;
        until("the learner's start", || Ok(!gate.starts().is_empty()))?;
        power_off(&[doomed])?;
        await_writes(&writer)?;

        join_through(lab, other, first);
        other.start()?;
        member_on(&first.await_ready(2)?, other)?;
        let story =
            ["added kube-etcd-0001", "withdrawing kube-etcd-0001", "removed kube-etcd-0001", "healthy voter"];
        expect(first, "history", 0, &story)?;
        writer.finish()?.check()
    })
}

#[test]
fn a_spare_that_fails_five_starts_replaces_a_dead_member_while_two_voters_serve() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, _, dead, spare]| {
        let gate = Gate::before(lab, spare)?;
        gate.fail_starts()?;
        let writer = found(lab, &all[..3], 3, |_| {})?;
        let lost = member_on(&first.await_ready(3)?, dead)?.clone();

        // With no spare, or before its time is up, the member keeps its place.
        power_off(&[dead])?;
        await_words(first, &[&lost.name, "will be replaced after 5m"])?;
        let impatient =
            |patience| lab.write_spec(|spec| (spec.size, spec.healing.replace_after) = (3, Some(patience)));
        impatient(SHORT_PATIENCE)?;
        await_words(first, &[&lost.name, "no spare node is ready", "start a warden on another node"])?;
        ensure!(member_count(lab, &lab.client_url(first))? == 3, "it was removed with no spare");

        join_through(lab, spare, first);
        spare.start()?;
        until("five failed starts", || Ok(gate.starts().len() > 5))?;
        await_writes(&writer)?;
        await_words(first, &["this start fails on purpose"])?;
        gate.release()?;
        member_on(&await_replacement(first, lost.id, 3)?, spare)?;
        let story = [&format!("removed {}", lost.name), "as a learner", "is a healthy voter"];
        expect(first, "history", 0, &story)?;

        for line in gate.starts() {
            let members =
                line.split(' ').find(|flag| flag.starts_with("--initial-cluster=")).context("no list")?;
            ensure!(members.split(',').count() == 3, "{members} is not the live list");
            lacks(members, &format!("{}:", dead.address()))?;
            in_order(&line, &["--initial-cluster-state=existing"])?;
        }
        writer.finish()?.check()
    })
}

#[test]
fn a_joiner_that_cannot_read_the_member_list_waits_and_founds_nothing() -> Result<()> {
    on_nodes("3.5", |lab, [first, joiner]| {
        let gate = Gate::before(lab, joiner)?;
        let died = arm(lab, joiner, "after-save-new-member")?;
        let writer = found(lab, &[first, joiner], 1, |_| {})?;
        first.command(&["scale", "2"])?;
        until("the joiner's death between the add and the start", || Ok(died.exists()))?;

        power_off(&[first, joiner])?;
        start(&[joiner])?;
        await_words(joiner, &["no quorum"])?;
        ensure!(gate.starts().is_empty(), "it started with no list: {:?}", gate.starts());

        first.start()?;
        let joined = joiner.await_ready(2)?.cluster_id;
        ensure!(joined == first.await_ready(2)?.cluster_id, "there are two clusters");
        gate.starts().iter().try_for_each(|line| in_order(line, &["--initial-cluster-state=existing"]))?;
        writer.finish()?.check()
    })
}

#[test]
fn a_repair_goes_ahead_of_a_restart_that_is_waiting_for_it() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, mover, dead, spare]| {
        let writer = found(lab, &all[..3], 3, |_| {})?;
        let lost = member_on(&first.await_ready(3)?, dead)?.id;
        power_off(&[dead])?;

        // A new address takes a restart, which two of three cannot afford.
        let (running, new_address) = (mover.member_pid()?, lab.node(7).address());
        mover.kill()?;
        add_flags(mover, &["--address", &new_address]);
        mover.start()?;
        await_words(mover, &["waiting to stop", "quorum takes 2"])?;
        ensure!(mover.member_pid()? == running, "it was restarted at the cost of quorum");

        lab.write_spec(|spec| (spec.size, spec.healing.replace_after) = (3, Some(SHORT_PATIENCE)))?;
        join_through(lab, spare, first);
        spare.start()?;
        until("the repair and the move", || {
            let status = await_replacement(first, lost, 3)?;
            Ok(member_on(&status, mover)?.peer_urls.concat().contains(&new_address))
        })?;
        let joined = format!("on {} is a healthy voter", spare.name);
        let story = ["unreachable for too long", &joined, "took the disruption slot", "moved"];
        expect(first, "history", 0, &story)?;
        writer.finish()?.check()
    })
}

/// It is a race within etcd, which about every other join loses.
#[test]
fn a_learner_that_misses_its_own_announcement_is_restarted_before_its_promotion() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, _, last]| {
        let writer = found(lab, &all, 3, |_| {})?;
        for _ in 0..30 {
            let (old, logged) = (member_on(&first.await_ready(3)?, last)?.id, last.log().len());
            last.wipe_data()?;
            await_replacement(first, old, 3)?;
            let log = last.log().split_off(logged);
            if log.contains("restarting this node's member") {
                let story = ["missed its own announcement", "restarting this node's member", "is a voter"];
                in_order(&log, &story)?;
                lacks(&first.command(&["history"])?, "disruption slot")?;
                return writer.finish()?.check();
            }
        }
        bail!("no learner was restarted")
    })
}
