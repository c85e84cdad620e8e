//! New leaves and a new CA, from `TLS.static`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::secrets::*;
use super::trial::offer_a_key_that_etcd_cannot_read;
use crate::harness::*;
use crate::support::api_server::{ApiServer, Requests};

#[test]
fn leaves_and_then_the_ca_change_under_an_api_server_while_wardens_are_killed() -> Result<()> {
    on_nodes("3.6", |lab, nodes @ [first, _, _]| {
        let Some(mut api) = ApiServer::beside(lab)? else { return Ok(()) };
        give_each_its_own(lab, &nodes)?;
        let points = lab.dir().join("crash-points");
        for node in nodes {
            node.setup().env.push(("ETCD_WARDEN_CRASH_POINTS".into(), points.display().to_string()));
        }
        let writer = found(lab, &nodes, 3, |_| {})?;
        let urls = nodes.map(|node| lab.client_url(node));
        api.restart(&urls, &exported_by(first))?;
        let members = ids(&first.await_ready(3)?);

        let (before, direct) = (pids(&nodes)?, lab.start_writer_at(urls.to_vec())?);
        let requests = api.under_load(|| rotate_leaves(lab, nodes))?;
        let Tally { failed, acknowledged, .. } = direct.finish()?;
        ensure!(requests.failures.is_empty() && failed == 0, "{failed} writes failed, and {requests:?}");
        ensure!(pids(&nodes)? == before, "a member was restarted for new leaves");
        println!("leaves: {acknowledged} writes and {} objects, none failed", requests.created.len());

        let old_client = lab.dir().join("old-client");
        fs::create_dir(&old_client)?;
        copy_files(&exported_by(first), &old_client)?;
        let mut kills = 0;
        let mut stage = |api: &ApiServer, story: &dyn Fn() -> Result<()>| {
            let Requests { created, failures, .. } =
                api.under_load(|| with_wardens_dying(&points, &nodes, story).map(|died| kills += died))?;
            println!("CA: {} objects, and {} requests failed", created.len(), failures.len());
            anyhow::Ok(())
        };

        let old_leaves = newest_leaves(lab)?;
        lab.restart_clients(first)?;
        stage(&api, &|| swap_the_ca_node_by_node(lab, nodes))?;
        // Every member has restarted, so an API server that was left alone has had to connect anew.
        api.create()?;
        for node in nodes {
            ensure!(served(lab, node)? == old_leaves, "{} serves new leaves before the gate", node.name);
        }
        api.restart(&urls, &exported_by(first))?;
        lab.restart_clients(first)?;

        stage(&api, &|| {
            confirm(first, "clients-trust").and_then(|()| await_gate(first, "ClientsReissued").map(drop))
        })?;
        expect(first, "pki rotate-ca --confirm clients-trust", 0, &["unchanged"])?;
        for node in nodes {
            ensure!(serves_newest(lab, node)?, "{} serves old leaves after the gate", node.name);
        }
        let read = || lab.call(&urls[1], async |client| client.quorum_read().await);
        read().context("a client of the old CA is refused before the second gate")?;
        fs::copy(exported_by(first).join("etcd-client-ca.crt"), old_client.join("etcd-client-ca.crt"))?;
        lab.restart_clients(first)?;

        // It reads its certificate at each handshake, so on the exported files it needs no second restart.
        stage(&api, &|| {
            confirm(first, "clients-reissued").and_then(|()| await_end_of_rotation(first).map(drop))
        })?;
        until_ok("the API server on the new CA alone", || api.create())?;
        let tally = writer.finish()?;
        let gap = tally.longest_gap();
        println!("CA: {kills} kills, {} writes, the longest gap {gap:.1?}", tally.acknowledged);
        tally.check()?;
        ensure!(kills >= 15 && ids(&first.await_ready(3)?) == members, "{kills} kills, or other members");
        let story =
            ["began a CA rotation", "confirmed clients-trust", "confirmed clients-reissued", "finished"];
        in_order(&first.command(&["history"])?, &story)?;
        lacks(&nodes.map(Node::log).concat(), "PRIVATE KEY")?;

        lab.restart_clients_on(&old_client)?;
        ensure!(read().is_err(), "a client of the old CA is still let in");
        Ok(())
    })
}

/// The first node gets its files one at a time, by way of every kind of bad set.
fn rotate_leaves(lab: &Lab, nodes @ [first, second, last]: [&Node; 3]) -> Result<()> {
    let (old_serial, old_leaves) = (serial(&first.status()?), newest_leaves(lab)?);
    pki(lab, "rotate")?;
    let (from, to) = (origin(lab).join("etcd-peer-tls"), secrets_of(lab, first).join("etcd-peer-tls"));
    let certificate = fs::read_to_string(from.join("peer.crt"))?;
    for (contents, fault) in [
        ("", "peer.crt is empty"),
        (&certificate[..200], "peer.crt is truncated"),
        (&certificate[..], "peer.key is not the key of"),
    ] {
        fs::write(to.join("peer.crt"), contents)?;
        let status = await_words(first, &[fault, "fix:"])?;
        ensure!(words(&status).matches(fault).count() == 1 && status.ready, "{}", words(&status));
        ensure!(served(lab, first)? == old_leaves, "a bad set reached the member");
    }
    fs::copy(from.join("peer.key"), to.join("peer.key"))?;
    first.await_status("the new peer leaf", |status| serial(status) != old_serial)?;
    for secret in &STATIC[1..] {
        copy_files(&origin(lab).join(secret), &secrets_of(lab, first).join(secret))?;
    }
    until("the first node's server leaf", || serves_newest(lab, first))?;

    deliver(lab, second)?;
    for node in [first, second] {
        until("both ports", || serves_newest(lab, node))?;
    }
    for node in [first, last] {
        let status = await_words(node, &[&format!("bring the new secrets to {}", last.name)])?;
        ensure!(!status.ready, "it is ready while {} serves the old certificates", last.name);
    }
    deliver(lab, last)?;
    for node in nodes {
        let status = await_other_leaves(node, old_serial.as_ref())?;
        ensure!(status.warnings.is_empty(), "{:?}", status.warnings);
        until("both ports", || serves_newest(lab, node))?;
    }
    Ok(())
}

fn swap_the_ca_node_by_node(lab: &Lab, nodes @ [first, second, third]: [&Node; 3]) -> Result<()> {
    let before = pids(&nodes)?;
    pki(lab, "rotate-ca")?;
    deliver(lab, first)?;
    let status = await_words(first, &["another CA", "peer-ca.crt", "on master-2, master-3 too"])?;
    ensure!(!status.ready, "it is ready with a CA in its secrets that is not in force");
    expect(first, "pki rotate-ca --confirm clients-trust", 1, &["no CA rotation is under way"])?;
    deliver(lab, second)?;
    await_words(third, &["on master-1, master-2 hold another CA", "on master-3 too"])?;
    ensure!(pids(&nodes)? == before, "a member was restarted before every node had the secrets");

    deliver(lab, third)?;
    let status = await_gate(first, "ClientsTrust")?;
    in_order(&words(&status), &["client/etcd-client-ca.crt", "--confirm clients-trust"])?;
    ensure!(pids(&nodes)?.iter().all(|pid| !before.contains(pid)), "a member has not been restarted");
    Ok(())
}

/// The first warden to pass each crash point dies there, and is started again. Returns how many did.
/// It fails if two members are ever down at once.
fn with_wardens_dying(points: &Path, nodes: &[&Node], story: &dyn Fn() -> Result<()>) -> Result<usize> {
    fs::create_dir_all(points.join("fired"))?;
    fs::write(points.join("armed"), "*")?;
    let revive = || nodes.iter().filter(|node| node.warden_pid().is_none()).try_for_each(|node| node.start());
    let mut most_down = 0;
    let watch = || {
        revive()?;
        most_down = most_down.max(pids(nodes)?.iter().filter(|pid| pid.is_none()).count());
        Ok(())
    };
    alongside(Duration::from_millis(50), watch, story)?;
    ensure!(most_down <= 1, "{most_down} members were down at once");
    let died = fs::read_dir(points.join("fired"))?.count();
    fs::remove_dir_all(points)?;
    revive()?;
    await_all_ready(nodes, 3)?;
    Ok(died)
}

#[test]
fn an_etcd_that_does_not_reload_is_restarted_for_new_leaves_and_changes_its_ca() -> Result<()> {
    on_nodes("3.1", |lab, nodes @ [first, _, _]| {
        give_each_its_own(lab, &nodes)?;
        let writer = found(lab, &nodes, 3, |_| {})?;
        let (before, old) = (pids(&nodes)?, serial(&first.status()?));
        offer_a_key_that_etcd_cannot_read(lab, &nodes)?;

        pki(lab, "rotate")?;
        nodes.iter().try_for_each(|node| deliver(lab, node))?;
        for node in nodes {
            await_other_leaves(node, old.as_ref())?;
            ensure!(serves_newest(lab, node)?, "{} is done, and serves old leaves", node.name);
        }
        ensure!(pids(&nodes)?.iter().all(|pid| !before.contains(pid)), "a member has not been restarted");

        lab.restart_clients(first)?;
        pki(lab, "rotate-ca")?;
        nodes.iter().try_for_each(|node| deliver(lab, node))?;
        pass_both_gates(lab, first)?;
        ensure!(serves_newest(lab, first)?, "the old leaves are served");
        writer.finish()?.check()
    })
}

/// The two that are left cannot restart to accept the new CA, and it has nothing from the old.
#[test]
fn a_node_that_is_reimaged_before_any_member_trusts_its_ca_comes_back() -> Result<()> {
    on_cluster("3.5", |lab, [first, _, third], _| {
        let lost = member_on(&first.status()?, third)?.id;
        lab.restart_clients(first)?;
        reimage(third)?;
        pki(lab, "rotate-ca")?;
        await_words(first, &["on master-3 too"])?;
        third.start()?;
        await_replacement(first, lost, 3)?;
        pass_both_gates(lab, first)
    })
}
