//! The warden and its member as processes: signals, locks, environment and logs.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use crate::harness::*;

#[test]
fn one_member_outlives_its_wardens_and_a_bare_run_resumes() -> Result<()> {
    on("3.5", |lab| {
        lab.cluster.spec.tls = None;
        let ([node], journal) = (nodes(lab), lab.dir().join("logs/debug.log"));
        add_flags(node, &["--debug-logfile-path", &journal.display().to_string()]);
        node.setup().env.push(("ETCD_NAME".into(), "meant-for-another".into()));
        let quota = variable("ETCD_QUOTA_BACKEND_BYTES", "123456789");
        let writer = found(lab, &[node], 1, |spec| spec.pod.etcd_env.push(quota))?;
        expect(node, "endpoints", 0, &["http://"])?;
        expect(node, "status", 0, &["warning: TLS: not set", "plain HTTP"])?;

        let member = node.member_pid()?.context("no member")?;
        let environment = environment(node)?;
        in_order(&environment, &["ETCD_QUOTA_BACKEND_BYTES=123456789\0"])?;
        lacks(&environment, "ETCD_NAME")?;
        lacks(&environment, "ETCD_WARDEN")?;
        judge(node.run_command().output()?, 1, &["another warden is running", "fix:"])?;

        node.command(&["pause"])?;
        node.await_status("the pause", |status| status.paused)?;
        for ending in [Signal::SIGTERM, Signal::SIGINT] {
            signal(node.warden_pid(), ending)?;
            until("the warden to exit", || Ok(node.exit_status().is_some()))?;
            ensure!(node.exit_status().is_some_and(|exit| exit.success()), "{ending} ended it badly");
            await_writes(&writer)?;
            forget_arguments(node);
            node.start()?;
            node.await_ready(1)?;
            ensure!(node.member_pid()? == Some(member), "the member was restarted");
        }
        lacks(&node.log(), " is down")?;

        node.kill_member()?;
        node.await_ready(1)?;
        let journal = fs::read_to_string(journal)?;
        ensure!(journal.matches(" started ").count() == 3, "a start is missing from:\n{journal}");
        in_order(&journal, &["kube-etcd-0000 is a voter", "spec generation 2 of", "old=", "new=", "paused"])?;
        in_order(&journal, &["stopping", "stopping", " is down", " starting this node's member"])?;
        writer.finish()?.check()
    })
}

/// Leaves the next `run` nothing but its state directory.
fn forget_arguments(node: &Node) {
    let command = node.run_command();
    let names = command.get_envs().map(|(name, _)| name.display().to_string());
    let ours = names.filter(|name| name.starts_with("ETCD_WARDEN_") && name != "ETCD_WARDEN_STATE_DIR");
    node.setup().env.extend(ours.map(|name| (name, String::new())));
    node.set_flags(&[]);
}

#[test]
fn as_the_first_process_of_a_container_a_warden_ends_on_term_whether_it_runs_or_is_released() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        lab.write_spec(|_| {})?;
        let container = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"];
        node.setup().wrapper = container.map(String::from).into();
        let terminate = || {
            let unshare = node.warden_pid().context("no warden")?;
            let warden = fs::read_to_string(format!("/proc/{unshare}/task/{unshare}/children"))?;
            signal(warden.trim().parse::<u32>()?, Signal::SIGTERM)?;
            until("the warden to exit", || Ok(node.exit_status().is_some()))?;
            ensure!(node.exit_status().is_some_and(|exit| exit.success()), "it ended badly");
            Ok(())
        };
        start(&[node])?;
        terminate()?;
        in_order(&node.log(), &["stopping; etcd is left running"])?;

        expect(node, "release", 0, &["released this node"])?;
        node.start()?;
        until("the warden to idle", || Ok(node.log().contains("this node was released")))?;
        terminate()
    })
}

#[test]
fn a_steady_cluster_logs_nothing_and_writes_nothing() -> Result<()> {
    on("3.5", |lab| {
        let all @ [first, ..] = [lab.node(1), lab.node(2), lab.worker()];
        all.iter().for_each(|node| add_flags(node, &["--log-format", "json"]));
        found(lab, &all, 1, |_| {})?.finish()?.check()?;
        await_all_ready(&all, 1)?;

        let etcd = || lab.call(&lab.client_url(first), async |client| client.status().await);
        let traces = || anyhow::Ok((all.map(Node::log), etcd()?.revision));
        let before = traces()?;
        // Longer than the slow tick, the lease, and the interval at which secrets are read.
        throughout(Duration::from_secs(11), || {
            let now = traces()?;
            ensure!(now == before, "from {before:#?} to {now:#?}");
            Ok(())
        })?;

        for line in before.0.concat().lines() {
            let entry: Value = serde_json::from_str(line).context(line.to_owned())?;
            ensure!(entry["timestamp"].is_string() && entry["message"].is_string(), "{line} lacks a field");
            lacks(line, "eligible nodes")?;
        }
        Ok(())
    })
}

#[test]
fn hup_reads_the_spec_again_and_a_pause_puts_off_the_restart_for_new_leaves() -> Result<()> {
    on_nodes("3.1", |lab, [node]| {
        hide_spec_edits(lab, node)?;
        let writer = found(lab, &[node], 1, |_| {})?;
        let (member, copy) = (node.member_pid()?, node.state_dir().join("tls/current/peer.crt"));

        lab.write_spec(|spec| spec.paused = true)?;
        signal(node.warden_pid(), Signal::SIGHUP)?;
        node.await_status("the edit", |status| status.paused)?;
        let pki_init = format!("pki init --secrets-dir {}/secrets --host new-host", lab.dir().display());
        expect(node, &pki_init, 0, &[])?;
        let offered = fs::read(lab.dir().join("secrets/etcd-peer-tls/peer.crt"))?;
        until("the new certificate", || Ok(fs::read(&copy)? == offered))?;
        in_order(&node.log(), &["reading the spec and the secrets again", "spec generation 2"])?;
        let is_served = |status: &Status| status.tls.as_ref().is_some_and(|tls| tls.served);
        ensure!(!is_served(&node.status()?) && node.member_pid()? == member, "it was restarted while paused");

        node.command(&["resume"])?;
        node.await_status("the new certificates", is_served)?;
        writer.finish()?.check()
    })
}
