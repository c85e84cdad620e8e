//! The spec has one live copy, and a file contributes only its edits.

use std::fs;
use std::time::Duration;

use crate::harness::*;

#[test]
fn no_restart_stale_file_unrelated_edit_or_bad_file_undoes_a_scale() -> Result<()> {
    on_nodes("3.5", |lab, [first, second, late]| {
        let writer = found(lab, &[first, second], 1, |_| {})?;
        first.command(&["scale", "2", "--wait"])?;
        let is_in_force = |generation| {
            let status =
                first.await_status("the generation", |status| status.generation >= Some(generation))?;
            ensure!((status.size, status.generation) == (Some(2), Some(generation)), "it is {status:?}");
            Ok(())
        };

        // The file still says 1, to a warden that restarts and to one that is new.
        first.kill()?;
        join_through(lab, late, first);
        start(&[first, late])?;
        first.await_status("the late node", |status| status.ready && status.nodes.len() == 3)?;
        is_in_force(2)?;

        let write = |size, minutes| {
            lab.write_spec(|spec| {
                (spec.size, spec.healing.replace_after) = (size, Some(Duration::from_mins(minutes)))
            })
        };
        write(1, 7)?;
        is_in_force(3)?;
        expect(first, "history", 0, &["spec generation 3: healing.replaceAfter"])?;

        let file = write(3, 7)?;
        for node in [first, second, late] {
            await_words(node, &["conflict", "the file changed from 1 to 3, but the live value is 2"])?;
        }
        is_in_force(3)?;

        fs::write(&file, "size: [")?;
        await_words(first, &["the last good spec stays in force", "cluster.json"])?;
        power_off(&[first])?;
        first.start()?;
        first.await_ready(2)?;
        await_words(first, &["the last good spec stays in force"])?;
        is_in_force(3)?;

        write(2, 8)?;
        is_in_force(4)?;
        let is_clear =
            |status: &Status| !words(status).contains("conflict") && !words(status).contains("last good");
        first.await_status("the warnings to go", is_clear)?;
        writer.finish()?.check()
    })
}

#[test]
fn a_file_takes_nothing_away_by_itself_and_wait_covers_what_is_on_disk() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        hide_spec_edits(lab, node)?;
        found(lab, &[node], 1, |_| {})?.finish()?.check()?;
        let write =
            |env: &[EnvVar]| lab.write_spec(|spec| (spec.size, spec.pod.etcd_env) = (1, env.to_vec()));
        let has_secret = || anyhow::Ok(environment(node)?.contains("hunter2"));

        let file = write(&[variable("ETCDCTL_PASSWORD", "hunter2")])?;
        expect(node, "wait --for ready", 0, &[])?;
        ensure!(has_secret()?, "`wait` returned before the edit was in force");
        lacks(&expect(node, "history", 0, &["ETCDCTL_PASSWORD"])?, "hunter2")?;
        lacks(&node.log(), "hunter2")?;

        let is_named = |words: &[&str]| {
            until_ok("the refusal", || expect(node, "wait --for ready --timeout 1s", 1, words))?;
            until_ok("a diagnosis", || expect(node, "doctor", 1, words)).map(drop)
        };
        fs::write(&file, "size: 1\npasued: true\n")?;
        is_named(&["pasued", "did you mean paused?"])?;
        write(&[])?;
        is_named(&["the file has lost pod.etcdEnv", "etcd-warden apply"])?;
        ensure!(has_secret()? && node.status()?.generation == Some(2), "the setting was taken away");

        until_ok("a pause", || node.command(&["pause"]))?;
        until_ok("the change", || node.command(&["apply", "-f", &file.to_string_lossy()]))?;
        let status = node.await_status("the change", |status| status.generation == Some(4))?;
        ensure!(status.paused, "`apply` lifted the pause");
        let resuming = edited_spec(lab, |spec| spec["paused"] = false.into())?;
        until_ok("the end of it", || node.command(&["apply", "-f", &resuming]))?;
        expect(node, "wait --for ready", 0, &[])?;
        ensure!(!has_secret()?, "the setting is still there");
        Ok(())
    })
}
