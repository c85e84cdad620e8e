//! From plain HTTP and from auto-TLS to mutual TLS, by one edit of the spec.

use std::fs;

use crate::harness::*;

fn plain(url: &str) -> String {
    url.replacen("https://", "http://", 1)
}

fn await_gate(node: &Node, gate: &str) -> Result<Status> {
    expect(node, &format!("wait --for {gate} --timeout 4m"), 0, &[&format!("at the gate {gate}")])?;
    await_words(node, &[&format!("pki confirm {gate}")])
}

/// Confirms the last gate, and waits until the members and the wardens take nothing but mutual TLS.
fn close_the_door(lab: &Lab, nodes: &[&Node]) -> Result<Status> {
    await_gate(nodes[0], "clients-moved")?;
    until_ok("the confirmation", || nodes[0].command(&["pki", "confirm", "clients-moved"]))?;
    until("the end of the move", || {
        Ok(nodes[0].command(&["history"])?.contains("ended the move to TLS, with mutual TLS"))
    })?;
    await_all_ready(nodes, nodes.len())?;
    for node in nodes {
        let url = lab.client_url(node);
        ensure!(!lab.admits_anyone(&url) && !lab.admits_anyone(&plain(&url)), "{} is open", node.name);
        let command_line = fs::read_to_string(format!(
            "/proc/{}/cmdline",
            node.member_pid().ok().flatten().context("no member")?
        ))?;
        in_order(&command_line, &["--listen-peer-urls=https:", "--peer-client-cert-auth=true"])?;
    }
    expect(nodes[0], "pki confirm clients-moved", 0, &["unchanged"])?;
    nodes[0].await_ready(nodes.len())
}

fn is_live_over_http(node: &Node) -> bool {
    let url = format!("http://{}:22390/livez", node.address());
    output(std::process::Command::new("curl").args(["--silent", "--fail", "--noproxy", "*", &url])).is_ok()
}

#[test]
fn plain_http_becomes_mutual_tls_peers_first_and_a_spare_that_missed_it_all_still_joins() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second, third, spare]| {
        let members = [first, second, third];
        let urls = all.map(|node| lab.client_url(node));
        let late_secrets = lab.dir().join("late-secrets");
        add_flags(third, &["--secrets-dir", &late_secrets.to_string_lossy()]);
        all.iter()
            .for_each(|node| add_flags(node, &["--join", &urls.each_ref().map(|url| plain(url)).join(",")]));
        lab.write_spec(|spec| (spec.size, spec.tls) = (3, None))?;
        start(&members)?;
        until_ok("a founding", || first.command(&["init"]))?;
        let writer = lab.start_writer_at(urls.iter().flat_map(|url| [plain(url), url.clone()]).collect())?;
        let before = first.await_ready(3)?;
        start(&[spare])?;
        spare.await_ready(3)?;
        spare.kill()?;

        let file = crate::support::proposal(lab, 3, "3.6", |_| {})?;
        let way = [
            "wait for the secrets",
            "mutual TLS for peers, plain HTTP for clients",
            "clients-moved",
            "with mutual TLS",
        ];
        expect(first, &format!("plan -f {file}"), 0, &way)?;
        let untouched = pids(&members)?;
        lab.write_spec(|spec| spec.size = 3)?;
        await_words(first, &["usable secrets from one CA on master-3"])?;
        expect(first, "pki confirm clients-moved", 1, &["usable secrets"])?;
        ensure!(pids(&members)? == untouched, "a member restarted before every node had the secrets");
        std::os::unix::fs::symlink(lab.dir().join("secrets"), late_secrets)?;

        let has_tls = |member: &MemberStatus| member.peer_urls[0].starts_with("https:");
        first.await_status("the first peer with TLS", |status| status.members.iter().any(has_tls))?;
        kill_wardens(&members)?;
        start(&members)?;
        let at_the_gate = await_gate(first, "clients-moved")?;
        ensure!(at_the_gate.members.iter().all(has_tls) && is_live_over_http(first));
        for url in &urls[..3] {
            ensure!(lab.admits_anyone(&plain(url)), "{url} has shut its clients out");
            lab.call(url, async |client| client.quorum_read().await)?;
        }
        lacks(&first.command(&["endpoints"])?, "http://")?;
        let off = crate::support::proposal(lab, 3, "3.6", |spec| spec.tls = None)?;
        expect(first, &format!("apply -f {off}"), 1, &["TLS cannot be switched off"])?;

        let after = close_the_door(lab, &members)?;
        ensure!(ids(&after) == ids(&before) && !is_live_over_http(first));
        spare.start()?;
        first.command(&["scale", "4", "--allow-pending"])?;
        await_all_ready(&all, 4)?;
        writer.finish()?.check()
    })
}

#[test]
fn auto_tls_becomes_mutual_tls_with_no_plain_text_on_the_way() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, _, third]| {
        let on_both = |security| Transport { peers: Some(security), clients: Some(security) };
        lab.write_spec(|spec| (spec.size, spec.tls, spec.transport) = (3, None, on_both(Security::AutoTls)))?;
        introduce(lab, &all);
        start(&all)?;
        until_ok("a founding", || first.command(&["init"]))?;
        let (writer, before) = (lab.start_unverifying_writer()?, first.await_ready(3)?);
        let snapshot = path_in(lab, "auto.db");
        first.command(&["backup", "save", &snapshot])?;

        lab.write_spec(|spec| (spec.size, spec.transport) = (3, on_both(Security::MutualTls)))?;
        await_gate(first, "clients-know-ca")?;
        let url = lab.client_url(third);
        ensure!(lab.call(&url, async |client| client.status().await).is_err(), "it serves the CA's already");
        until_ok("the confirmation", || first.command(&["pki", "confirm", "clients-know-ca"]))?;
        await_gate(first, "clients-moved")?;
        ensure!(lab.admits_anyone(&url) && lab.call(&url, async |client| client.status().await).is_ok());

        ensure!(ids(&close_the_door(lab, &all)?) == ids(&before), "a member was replaced");
        lacks(&first.command(&["history"])?, "plain HTTP")?;
        ensure!(
            !third.state_dir().join("data/fixtures/peer/key.pem").exists(),
            "a key is left with the data"
        );
        writer.finish()?.check()
    })
}

#[test]
fn a_boot_member_on_http_pivots_to_a_member_with_tls() -> Result<()> {
    on("3.4", |lab| {
        let tls = lab.cluster.spec.tls.take();
        lab.start_boot(&["default"])?;
        lab.cluster.spec.tls = tls;
        let [node] = nodes(lab);
        let (boot, own) = (lab.client_urls().remove(0), lab.client_url(node));
        let writer = lab.start_writer_at(vec![boot, plain(&own), own])?;
        await_writes(&writer)?;
        lab.write_spec(|_| {})?;
        start(&[node])?;
        ensure!(close_the_door(lab, &[node])?.members.iter().all(|member| !member.boot));
        writer.finish()?.check()
    })
}

#[test]
fn peers_that_ask_for_no_certificate_verify_each_other_by_the_clusters_ca() -> Result<()> {
    on_nodes("3.6", |lab, all @ [_, _]| {
        found(lab, &all, 2, |spec| spec.transport.peers = Some(Security::ServerTls))?.finish()?.check()
    })
}
