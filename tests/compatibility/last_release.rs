//! Today's build beside the last release.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::records::*;
use crate::wardens::*;

/// All that would differ if a node's member had been restarted, replaced, or given other settings or certificates.
fn members(nodes: &[&Node]) -> Result<Vec<(u32, Value, PathBuf)>> {
    let of = |node: &&Node| {
        let remembered = on_disk(node)?["state.json"]["record"]["member"].clone();
        ensure!(remembered.is_object(), "it remembers no member");
        let pid = node.member_pid()?.context("it runs no member")?;
        Ok((pid, remembered, node.state_dir().join("tls/current").read_link()?))
    };
    nodes.iter().map(of).collect()
}

/// Each warden writes the spec and the history, and the next reads them.
fn pass_the_records_round(nodes: &[&Node]) -> Result<()> {
    for (writer, reader) in nodes.iter().zip(nodes.iter().cycle().skip(1)) {
        until_ok("a pause", || writer.command(&["pause"]))?;
        reader.await_status("the pause", |status| status.paused)?;
        until_ok("its end", || reader.command(&["resume"]))?;
    }
    Ok(())
}

#[test]
fn wardens_move_forward_back_and_forward_under_a_writer_and_then_scale_and_restore() -> Result<()> {
    let Some(last) = last_release()? else { return Ok(()) };
    on_nodes("3.6", |lab, all @ [first, second, third, fourth]| {
        all.iter().for_each(|node| node.setup().program = Some(last.clone()));
        let (three, backups) = ([first, second, third], path_in(lab, "backups"));
        let writer = found(lab, &three, 3, |_| {})?;
        etcdctl(lab, first, "put kept yes")?;
        until_ok("a backup", || first.command(&["backup", "save", &backups]))?;
        etcdctl(lab, first, "put lost yes")?;
        let (founded, before) = (first.await_ready(3)?, members(&three)?);

        for (node, program, versions) in [
            (first, None, [TODAY, LAST, LAST]),
            (second, None, [TODAY, TODAY, LAST]),
            (third, None, [TODAY; 3]),
            (second, Some(&*last), [TODAY, LAST, TODAY]),
            (second, None, [TODAY; 3]),
        ] {
            switch(node, program)?;
            await_versions(first, &versions)?;
            let table = first.command(&["status"])?;
            match versions.iter().position(|version| *version == LAST) {
                Some(old) => in_order(&table, &["Wardens:", LAST, &three[old].name, TODAY, &first.name])?,
                None => lacks(&table, "Wardens:")?,
            }
            pass_the_records_round(&three)?;
            await_writes(&writer)?;
            require_format_1(lab, &three)?;
            ensure!(members(&three)? == before, "a member was disturbed on the way to {versions:?}");
        }

        // The new node still has the last release, so both write the cluster state of this join.
        join_through(lab, fourth, first);
        switch(fourth, Some(&last))?;
        first.command(&["scale", "4"])?;
        ensure!(ids(&first.await_ready(4)?).is_superset(&ids(&founded)), "a member ID has changed");
        ensure!(members(&three)? == before, "a member was disturbed by the join");
        writer.finish()?.check()?;

        expect(first, &format!("restore {backups} --confirm kube-etcd"), 0, &["restored", "epoch 1"])?;
        await_epoch(&all, 1)?;
        ensure!(keys(lab, fourth, &["kept", "lost"])? == ["kept"], "it is not the backup's data");
        require_format_1(lab, &all)
    })
}

#[test]
fn a_new_format_waits_until_every_warden_is_known_to_read_it() -> Result<()> {
    let Some(last) = last_release()? else { return Ok(()) };
    on_nodes("3.6", |lab, all @ [first, second]| {
        second.setup().program = Some(last.clone());
        let writer = found(lab, &all, 2, |_| {})?;
        let before = members(&all)?;
        let apply_plain = format!("apply -f {}", lab.write_spec(|spec| spec.size = 2)?.display());
        let later = edited_spec(lab, |spec| spec["upgrade"] = json!({"laterField": true}))?;
        let apply_later = format!("apply -f {later}");
        let await_fleet = |wanted: Value| {
            let has = |status: &Status| {
                wanted.as_object().into_iter().flatten().all(|it| json!(status.fleet)[it.0] == *it.1)
            };
            first.await_status(&wanted.to_string(), has)
        };

        await_fleet(json!({"versions": {LAST: ["master-2"], TODAY: ["master-1"]}, "formatUsable": 1}))?;
        expect(first, &apply_later, 1, &["format 2", "master-2 runs 0.1.0", "fix:"])?;
        stop(second)?;
        await_fleet(json!({"unregistered": ["master-2"], "formatUsable": 1}))?;
        let says = ["format 2", "master-2 has a member, and its warden is not registered"];
        expect(first, &apply_later, 1, &says)?;
        require_format_1(lab, &all)?;

        switch(second, None)?;
        await_fleet(json!({"formatInUse": 1, "formatUsable": 2}))?;
        expect(first, &apply_later, 0, &[])?;
        await_fleet(json!({"formatInUse": 2}))?;
        ensure!(in_etcd(lab, first)?[SPEC]["format"] == 2, "the last release would drop the field");

        // Once the field is out of use, nothing stands in the way of a rollback.
        expect(first, &apply_plain, 0, &[])?;
        until_ok("format 1", || require_format_1(lab, &all))?;
        switch(second, Some(&last))?;
        ensure!(members(&all)? == before, "a member was disturbed");
        writer.finish()?.check()
    })
}

#[test]
fn the_backup_among_the_fixtures_restores_on_a_new_host() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let fixtures = Path::new(ROOT).join("tests/fixtures/format-1/backup");
        let mut files = fixtures.read_dir()?.flatten().map(|file| file.path());
        let packed =
            files.find(|path| path.to_string_lossy().ends_with("-manual.db.gz")).context("no backup")?;
        let snapshot = lab.dir().join("snapshot.db");
        fs::write(&snapshot, Command::new("gzip").arg("-dc").arg(packed).output()?.stdout)?;
        lab.write_spec(|_| {})?;
        start(&[node])?;
        let restore = format!("restore {} --confirm kube-etcd --wait", snapshot.display());
        expect(node, &restore, 0, &["restored"])?;
        in_order(&etcdctl(lab, node, "get /fixture")?, &["written-by-0.1.0"])?;
        in_order(&node.command(&["history"])?, &["took the disruption slot", "began epoch 1"])
    })
}

#[test]
fn a_cluster_with_a_setting_that_is_now_refused_runs_and_grows_and_no_new_member_gets_it() -> Result<()> {
    const REFUSED: &str = "ETCD_UNSAFE_NO_FSYNC";
    let Some(last) = last_release()? else { return Ok(()) };
    on_nodes("3.6", |lab, [first, second]| {
        let has_it = |node| anyhow::Ok(environment(node)?.contains(REFUSED));
        first.setup().program = Some(last.clone());
        let writer = found(lab, &[first], 1, |spec| spec.pod.etcd_env = vec![variable(REFUSED, "true")])?;
        let member = first.member_pid()?;

        switch(first, None)?;
        await_words(first, &[REFUSED, "may not be set", "fix: remove it"])?;
        expect(first, "wait --for ready", 0, &[])?;
        join_through(lab, second, first);
        second.start()?;
        until_ok("the growth", || first.command(&["scale", "2", "--wait"]))?;
        ensure!(first.member_pid()? == member && has_it(first)?, "the member was restarted");
        ensure!(!has_it(second)?, "the new member has the setting");
        writer.finish()?.check()
    })
}
