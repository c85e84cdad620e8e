//! The commands of docs/runbooks.md, as they are written there.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::harness::*;

/// Runs each command under that heading, on the node that its comment names or else on the first.
/// Returns all that they print.
fn follow(lab: &Lab, heading: &str) -> Result<String> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/runbooks.md"))?;
    let section = page.split("\n#").find(|it| it.trim_start_matches(['#', ' ']).starts_with(heading));
    let lines =
        section.context("no such runbook")?.lines().filter_map(|it| it.trim().strip_prefix("etcd-warden "));
    let run = |line: &str| {
        let (line, node) = line.split_once("# on ").unwrap_or((line, "master-1"));
        judge(warden(lab, lab.node_named(node)?, line.trim()).output()?, 0, &[]).context(line.to_owned())
    };
    lines.map(run).collect()
}

/// Each file below `path`, with when it was last written.
fn files(path: &Path) -> Vec<(String, Option<SystemTime>)> {
    match path.read_dir() {
        Ok(entries) => entries.flatten().flat_map(|entry| files(&entry.path())).collect(),
        Err(_) => vec![(path.display().to_string(), path.metadata().and_then(|it| it.modified()).ok())],
    }
}

fn has_a_private_key(node: &Node) -> bool {
    files(&node.state_dir())
        .iter()
        .any(|(path, _)| fs::read_to_string(path).is_ok_and(|it| it.contains("PRIVATE KEY")))
}

#[test]
fn a_member_moves_to_new_hardware_and_a_live_and_a_dead_host_are_retired() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second, third, _, spare]| {
        let writer = found(lab, &all, 3, |_| {})?;
        third.await_status("a backup", |status| status.maintenance.last_local_backup.is_some())?;

        let moved = follow(lab, "Moving to new hardware")?;
        in_order(
            &moved,
            &["cordoned master-3", "(dry run)", "replaced", "master-3", "cordoned", "master-4", "member"],
        )?;
        ensure!(
            follow(lab, "Moving to new hardware")?.matches("unchanged").count() == 3,
            "it has moved again"
        );

        expect(first, "node retire master-3 --wipe", 2, &["run it on master-3"])?;
        ensure!(retired(third) == 1 && has_a_private_key(third));
        let holds = [
            "master-3 still holds",
            "data set aside",
            "backups",
            "keys",
            "--wipe",
            "would delete",
            "deleted",
        ];
        in_order(&follow(lab, "Retiring a host")?, &holds)?;
        ensure!(retired(third) == 0 && !third.state_dir().join("snapshots").exists());
        ensure!(lab.secrets().is_ok(), "the other nodes' secrets are gone");
        expect(third, "node retire master-3 --wipe", 0, &["unchanged"])?;
        until("an idle warden", || Ok(third.log().contains("released or wiped")))?;
        ensure!(!has_a_private_key(third), "it has a key again");

        power_off(&[second])?;
        let waiting = first.await_status("a deadline", |status| status.activity.deadline.is_some())?;
        ensure!(waiting.activity.since < Some(waiting.observed_at));
        until_ok("a silent node", || expect(spare, "status", 0, &["silent master-2", "since 20", " left"]))?;
        in_order(
            &follow(lab, "A host that is dead")?,
            &["retired master-2", "cannot survive", "does not answer"],
        )?;
        member_on(&first.await_ready(3)?, spare)?;

        second.start()?;
        second.await_status("its member's end", |status| status.ready && retired(second) == 1)?;
        expect(first, "scale 4", 1, &["eligible nodes", "master-2 is retired"])?;
        expect(first, "node uncordon master-2", 1, &["--retired"])?;
        expect(first, "node cordon master-9", 1, &["master-1, master-2, master-3, master-4"])?;
        ensure!(first.status()?.counters.replacements == 2);
        writer.finish()?.check()
    })
}

#[test]
fn an_outage_is_read_during_it_and_afterwards_and_its_bundle_holds_no_secret() -> Result<()> {
    on_nodes("3.4", |lab, all @ [first, second, third]| {
        let planted = ["hush-variable", "hush-annotation", "hush-key", "hush-value", "hush-environment"];
        all.iter()
            .for_each(|node| node.setup().env.push(("AWS_SECRET_ACCESS_KEY".into(), planted[4].into())));
        let writer = found(lab, &all, 3, |spec| {
            spec.pod.etcd_env =
                vec![variable("ETCDCTL_PASSWORD", planted[0]), variable("ETCD_LOG_LEVEL", "debug")];
            spec.pod.annotations.insert("token".into(), planted[1].into());
            spec.local_backups = Some(false);
        })?;
        writer.finish()?.check()?;
        await_all_ready(&all, 3)?;
        lacks(&all.map(Node::log).concat(), "ERROR")?;

        let own_files =
            || Vec::from_iter(files(&first.state_dir()).into_iter().filter(|it| it.0.contains(".json")));
        // The copies of the records follow the founding by a moment.
        until_ok("an idle disk", || {
            let before = own_files();
            throughout(Duration::from_secs(6), || first.status().map(drop))?;
            ensure!(own_files() == before, "an idle warden writes");
            Ok(())
        })?;

        judge(warden(lab, third, "member move-leader master-2").env("SUDO_USER", "admin").output()?, 0, &[])?;
        for kills in 1..=3 {
            await_restart(third)?;
            third.await_status("the count", |status| {
                status.ready && status.counters.member_restarts == kills
            })?;
        }
        let during = ["error: quorum is lost", "the journal of master-2 is missing"];
        power_off(&[second, third])?;
        until_ok("the history without quorum", || {
            in_order(&expect(first, "history", 0, &during)?, &["kube-etcd-0001 is lost"])
        })?;
        start(&[second, third])?;
        first.await_ready(3)?;
        put(lab, first, planted[2], planted[3])?;
        let forgery = format!(
            "{{\"level\":\"warn\",\"msg\":\"slow\",\"request\":\"{}={}\"}}\n",
            planted[2], planted[3]
        );
        fs::OpenOptions::new()
            .append(true)
            .open(first.state_dir().join("etcd.log"))?
            .write_all(forgery.as_bytes())?;
        await_all_ready(&all, 3)?;

        let night = [
            "admin, as",
            "move-leader",
            "is down: etcd exited",
            "SIGKILL",
            "error: quorum is lost",
            "was not running",
        ];
        let read = follow(lab, "Reading an outage")?;
        in_order(&read, &night)?;
        in_order(&read, &["quorum is lost", "quorum is back: after", "with 3 of 3 nodes"])?;
        in_order(&read, &["is the leader"])?;
        ensure!(first.command(&["history", "--since", "0s"])?.lines().count() == 1);
        ensure!(first.status()?.counters.no_quorum_milliseconds >= 2000);
        in_order(&first.log(), &["ERROR quorum is lost", "INFO quorum is back"])?;
        in_order(&third.log(), &["WARN", "is down"])?;

        let text = fs::read_to_string(lab.dir().join("outage.json"))?;
        let raw = fs::read_to_string(first.state_dir().join("etcd.log"))?;
        ensure!(raw.contains(planted[2]) && environment(first)?.contains(planted[0]), "nothing was planted");
        planted.iter().chain(&["PRIVATE KEY"]).try_for_each(|secret| lacks(&text, secret))?;
        let bundle: Value = serde_json::from_str(&text)?;
        for node in all.map(|node| &bundle["nodes"][&node.name]) {
            let has_lines = |log: &str| node[log].as_array().is_some_and(|lines| !lines.is_empty());
            ensure!(
                node["status"]["quorum"] == true && has_lines("wardenLog") && has_lines("memberLog"),
                "{node}"
            );
            in_order(&node["liveSpec"].to_string(), &["ETCDCTL_PASSWORD", "(hidden)"])?;
        }
        in_order(&bundle["history"].to_string(), &["QuorumLost"])
    })
}
