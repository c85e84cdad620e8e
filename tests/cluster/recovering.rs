//! `recover`, when a majority is gone or no member is where the others look for it.

use anyhow::{Result, ensure};

use crate::harness::*;

const RECOVER: &str = "recover --confirm kube-etcd";

/// A new epoch has another cluster ID, which `Tally::check` would take for a split.
fn nothing_is_lost(writer: Writer) -> Result<()> {
    let tally = writer.finish()?;
    ensure!(
        (tally.lost, tally.rewound, tally.clusters) == (0, 0, 2),
        "{} lost, {} rewound",
        tally.lost,
        tally.rewound
    );
    Ok(())
}

#[test]
fn one_survivor_is_recovered_and_an_old_quorum_that_returns_is_fenced() -> Result<()> {
    on("3.6", |lab| {
        let all @ [first, second, third] = nodes(lab);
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

        // This is what cannot be fenced: they do not reach the new epoch, and are a majority of the old.
        first.kill()?;
        start(&[second, third])?;
        second.await_status("the old quorum", |status| status.quorum && status.epoch == 0)?;
        until("a write to it", || etcdctl(lab, second, "put split yes").map(|_| true))?;
        first.start()?;
        await_epoch(&all, 1)?;
        ensure!(keys(lab, third, &["kept", "split"])? == ["kept"], "it is not the survivor's data");
        ensure!(all.iter().all(|node| retired(node) == 1), "old data was not kept");
        Ok(())
    })
}

#[test]
#[ignore = "long: scripts/test --long"]
fn when_every_address_has_changed_the_newest_data_is_found_and_no_write_is_lost() -> Result<()> {
    on("3.5", |lab| {
        let all @ [first, second, third] = nodes(lab);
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
#[ignore = "long: scripts/test --long"]
fn the_one_whole_member_of_three_is_recovered_from() -> Result<()> {
    on("3.5", |lab| {
        let all @ [first, second, third] = nodes(lab);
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
#[ignore = "long: scripts/test --long"]
fn an_upgrade_that_a_recovery_interrupts_takes_its_snapshot_again() -> Result<()> {
    on("3.5", |lab| {
        let all @ [first, second] = nodes(lab);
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

/// Their tools differ, and before 3.4.27 they cannot bump the revision.
fn one_of_two_is_recovered_and_restored(version: &str) -> Result<()> {
    on(version, |lab| {
        let all @ [first, second] = nodes(lab);
        let writer = found(lab, &all, 2, |_| {})?;
        let snapshot = lab.dir().join("snapshot.db");
        first.command(&["backup", "save", &snapshot.display().to_string()])?;
        await_writes(&writer)?;
        power_off(&all)?;
        std::fs::remove_dir_all(second.state_dir())?;
        start(&[first])?;
        let said = expect(
            first,
            &format!("{RECOVER} --assume-down master-2"),
            0,
            &["no acknowledged", "recovered"],
        )?;
        ensure!(said.contains("restart every API server") == (lab.version.minor < 5), "{said}");
        second.start()?;
        await_epoch(&all, 1)?;
        nothing_is_lost(writer)?;
        expect(
            second,
            &format!("restore {} --confirm kube-etcd --wait", snapshot.display()),
            0,
            &["epoch 2", "ready"],
        )
        .map(drop)
    })
}

#[test]
#[ignore = "long: scripts/test --long"]
fn the_oldest_etcd_and_any_that_are_asked_for_are_recovered_and_restored() -> Result<()> {
    let asked = std::env::var("ETCD_WARDEN_TEST_VERSIONS").unwrap_or_default();
    let versions = asked.split([',', ' ']).filter(|version| !version.is_empty());
    ["3.1"].into_iter().chain(versions).try_for_each(one_of_two_is_recovered_and_restored)
}
