//! `recover`, when a majority is gone or no member is where the others look for it.

use test_case::test_case;

use crate::harness::*;

const RECOVER: &str = "recover --confirm kube-etcd";

/// A new epoch has another cluster ID, which `Tally::check` would take for a split.
fn nothing_is_lost(writer: Writer) -> Result<()> {
    let Tally { lost, rewound, clusters, .. } = writer.finish()?;
    ensure!((lost, rewound, clusters) == (0, 0, 2), "{lost} lost, {rewound} rewound, {clusters} clusters");
    Ok(())
}

#[test]
fn one_survivor_is_recovered_and_an_old_quorum_that_returns_is_fenced() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second, third]| {
        drop(found(lab, &all, 3, |_| {})?);
        expect(first, RECOVER, 1, &["has quorum", "nothing to recover"])?;
        etcdctl(lab, first, "put kept yes")?;
        let reached = revision(lab, first)?;

        power_off(&[second, third])?;
        await_words(first, &["no quorum", "etcd-warden recover"])?;
        let account = ["master-1: has the newest data", "may be lost: any write after entry"];
        let refusal = expect(first, &format!("{RECOVER} --assume-down master-2"), 1, &account)?;
        in_order(&refusal, &["no warden answers on master-3", "--assume-down master-3"])?;
        let command = format!("{RECOVER} --assume-down master-2 --assume-down {}", third.address());
        expect(first, &command, 0, &["assumed to be down: master-2, master-3", "recovered", "epoch 1"])?;
        ensure!(revision(lab, first)? > reached, "the revision went back");

        // Within reach of the new epoch, the first etcd that each of them runs is one that joins it.
        let gates = [Gate::before(lab, second)?, Gate::before(lab, third)?];
        start(&[second, third])?;
        await_epoch(&all, 1)?;
        let names_first = format!("//{}:", first.address());
        let joins = |gate: &Gate| gate.starts().first().is_some_and(|line| line.contains(&names_first));
        ensure!(gates.iter().all(joins), "an old member was started");

        // This is what cannot be fenced: they do not reach the new epoch, and are a majority of the old.
        power_off(&[second, third])?;
        await_words(first, &["no quorum"])?;
        expect(first, &command, 0, &["recovered", "epoch 2"])?;
        first.kill()?;
        start(&[second, third])?;
        second.await_status("the old quorum", |status| status.quorum && status.epoch == 1)?;
        until_ok("a write to it", || etcdctl(lab, second, "put split yes"))?;
        first.start()?;
        await_epoch(&all, 2)?;
        ensure!(keys(lab, third, &["kept", "split"])? == ["kept"], "it is not the survivor's data");
        ensure!(all.iter().all(|node| retired(node) >= 2), "old data was not kept");
        Ok(())
    })
}

#[test]
fn when_every_address_has_changed_the_newest_data_is_found_and_no_write_is_lost() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, second, third]| {
        let writer = found(lab, &all, 3, |_| {})?;
        power_off(&[first])?;
        await_writes(&writer)?;
        // Both at a stroke, so that neither has stored the news of the last commit.
        [second, third].iter().try_for_each(|node| signal(node.member_pid()?, Signal::SIGSTOP))?;
        power_off(&[second, third])?;

        let places = [5, 6, 7].map(|place| lab.node(place));
        let join = places.map(|place| lab.client_url(place)).join(",");
        for (node, place) in all.iter().zip(places) {
            node.set_flags(&["--address", &place.address(), "--join", &join]);
        }
        start(&all)?;
        await_words(first, &["address has changed", "etcd-warden recover"])?;
        let account = ["master-1: has older data", "has the newest data", "no acknowledged write is lost"];
        expect(first, &format!("{RECOVER} --wait"), 0, &[&account[..], &["recovered", "ready"]].concat())?;
        await_epoch(&all, 1)?;
        nothing_is_lost(writer)
    })
}

#[test]
fn the_one_whole_member_of_three_is_recovered_from() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, second, third]| {
        drop(found(lab, &all, 3, |_| {})?);
        etcdctl(lab, first, "put kept yes")?;
        power_off(&[second, third])?;
        [second, third].into_iter().try_for_each(crate::damage::damage_log)?;
        start(&[second, third])?;
        await_words(second, &["its data is damaged", "etcd-warden recover"])?;
        expect(second, RECOVER, 0, &["master-2: not usable", "master-1: has the newest data", "recovered"])?;
        await_epoch(&all, 1)?;
        ensure!(keys(lab, second, &["kept"])?.len() == 1 && retired(second) == 1, "data is gone");
        Ok(())
    })
}

#[test]
fn an_upgrade_that_a_recovery_interrupts_takes_its_snapshot_again() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, second]| {
        all.iter()
            .for_each(|node| add_flags(node, &["--etcd-dir", &crate::support::etcd_dir().to_string_lossy()]));
        let died = arm(lab, second, "before-restart")?;
        drop(found(lab, &all, 2, |_| {})?);
        lab.write_spec(|spec| (spec.size, spec.version) = (2, "3.6".parse().ok()))?;
        until("the first restart", || Ok(died.exists()))?;
        power_off(&[second])?;
        let snapshot = first.state_dir().join("upgrades/etcd-3.5.db");
        std::fs::remove_file(&snapshot)?;

        await_words(first, &["no quorum"])?;
        expect(first, &format!("{RECOVER} --assume-down master-2"), 0, &["recovered"])?;
        until("the upgrade", || {
            Ok(first.command(&["history"])?.contains("restarted kube-etcd-0000 on etcd 3.6"))
        })?;
        ensure!(snapshot.exists(), "the snapshot of the old epoch was taken for the new one's");
        Ok(())
    })
}

/// It is also all that a voter's warden knows, if both were down before it saw the promotion.
/// 3.4.13 is the last etcd that panics when a new cluster is forced on a log that has added a learner.
#[test_case("3.4.13")]
#[test_case("3.7")]
fn a_learner_is_recovered_from(version: &str) -> Result<()> {
    on_nodes(version, |lab, all @ [first, second]| {
        let died = [arm(lab, first, "before-promote")?, arm(lab, second, "before-promote")?];
        drop(found(lab, &all, 1, |_| {})?);
        etcdctl(lab, first, "put kept yes")?;
        // After a restore the log begins with a snapshot, and only that names the first member.
        let snapshot = path_in(lab, "snapshot.db");
        first.command(&["backup", "save", &snapshot])?;
        first.command(&["restore", &snapshot, "--confirm", "kube-etcd", "--wait"])?;
        until_ok("the growth", || first.command(&["scale", "2"]))?;
        until("the learner to catch up", || Ok(died.iter().any(|it| it.exists())))?;
        power_off(&all)?;
        start(&[second])?;
        let command = format!("{RECOVER} --assume-down master-1");
        expect(second, &command, 0, &["master-2: has the newest data", "may be lost", "recovered"])?;
        ensure!(keys(lab, second, &["kept"])?.len() == 1, "the data is gone");
        Ok(())
    })
}

/// For each etcd that no other test recovers. Their tools differ, and before 3.4.27 cannot bump the revision.
#[test_case("3.1")]
#[test_case("3.2")]
#[test_case("3.3")]
#[test_case("3.4")]
#[test_case("3.7")]
fn one_of_two_is_recovered_and_restored(version: &str) -> Result<()> {
    on_nodes(version, |lab, all @ [first, second]| {
        let writer = found(lab, &all, 2, |_| {})?;
        let snapshot = lab.dir().join("snapshot.db");
        first.command(&["backup", "save", &snapshot.display().to_string()])?;
        await_writes(&writer)?;
        power_off(&all)?;
        std::fs::remove_dir_all(second.state_dir())?;
        start(&[first])?;
        expect(first, &format!("{RECOVER} --assume-down master-2"), 0, &["no acknowledged", "recovered"])?;
        second.start()?;
        await_epoch(&all, 1)?;
        nothing_is_lost(writer)?;

        let reached = revision(lab, first)?;
        let restore = format!("restore {} --confirm kube-etcd --wait", snapshot.display());
        lacks(&expect(second, &restore, 0, &["epoch 2", "ready"])?, "restart every API server")?;
        await_epoch(&all, 2)?;
        for node in all {
            ensure!(revision(lab, node)? > reached, "the revision went back on {}", node.name);
            let read = etcdctl(lab, node, &format!("get --rev {reached} a"));
            in_order(&format!("{read:?}"), &["compacted"])?;
        }
        Ok(())
    })
}
