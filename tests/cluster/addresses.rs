//! A member is its ID, wherever it listens.

use std::net::TcpListener;

use crate::harness::*;

/// The node's next start is at the address that `other` would have had.
fn move_to(node: &Node, other: &Node) {
    node.setup().env.push(("ETCD_WARDEN_ADDRESS".into(), other.address()));
}

fn await_move(witness: &Node, before: &Status, node: &Node, address: &str) -> Result<()> {
    let names_it = |urls: &[String]| urls.concat().contains(&format!("//{address}:"));
    let is_there = |member: &MemberStatus| names_it(&member.peer_urls) && names_it(&member.client_urls);
    let after = witness
        .await_status("the move", |status| status.ready && member_on(status, node).is_ok_and(is_there))?;
    ensure!(ids(&after) == ids(before) && retired(node) == 0, "the member was replaced");
    Ok(())
}

#[test]
fn the_only_member_follows_its_node_to_a_new_address() -> Result<()> {
    on_cluster("3.5", |lab, [node], writer| {
        let before = node.await_ready(1)?;
        // Once across a reboot, and once with the member still running at the old address.
        for (reboots, place) in [(true, lab.node(7)), (false, lab.node(8))] {
            if reboots { power_off(&[node]) } else { node.kill() }?;
            move_to(node, place);
            node.start()?;
            await_move(node, &before, node, &place.address())?;
            await_writes(writer)?;
        }
        Ok(())
    })
}

#[test]
fn one_of_three_moves_but_when_all_move_status_explains_and_nothing_is_wiped() -> Result<()> {
    on_cluster("3.5", |lab, all @ [first, _, third], _| {
        let before = first.await_ready(3)?;
        power_off(&[third])?;
        move_to(third, lab.node(4));
        third.start()?;
        await_move(first, &before, third, &lab.node(4).address())?;
        await_all_ready(&all, 3)?;

        power_off(&all)?;
        all.iter().zip(5..).for_each(|(node, place)| move_to(node, lab.node(place)));
        start(&all)?;
        for (node, place) in all.into_iter().zip(5..) {
            await_words(node, &["no quorum", "address has changed", &lab.node(place).address()])?;
        }

        power_off(&all)?;
        all.iter().for_each(|node| _ = node.setup().env.pop());
        start(&all)?;
        ensure!(ids(&first.await_ready(3)?) == ids(&before), "a member was replaced");
        Ok(())
    })
}

#[test]
fn a_clone_starts_nothing_and_a_node_that_has_changed_its_name_and_address_is_claimed() -> Result<()> {
    on_nodes("3.6", |lab, [first, second, original, early, late]| {
        let writer = found(lab, &[first, second, original], 3, |_| {})?;
        let before = original.await_ready(3)?;
        power_off(&[original])?;
        [early, late].into_iter().try_for_each(|clone| clone_disk(original, clone))?;
        // As an earlier release leaves it. A restart must not make it forget whose disk it is.
        std::fs::remove_file(early.state_dir().join("provenance.json")).ok();
        for _ in 0..2 {
            early.kill()?;
            early.start()?;
            await_words(early, &["may be a clone", &original.name, "etcd-warden member claim"])?;
        }

        original.start()?;
        original.await_ready(3)?;
        late.start()?;
        for clone in [early, late] {
            until("the copy to be moved aside", || Ok(retired(clone) == 1))?;
            lacks(&clone.log(), "starting this node's member")?;
            clone.kill()?;
        }
        ensure!(ids(&first.await_ready(3)?) == ids(&before), "a member was replaced");

        power_off(&[original])?;
        move_to(original, lab.node(6));
        original.setup().env.push(("ETCD_WARDEN_NODE_NAME".into(), "renamed".into()));
        original.start()?;
        await_words(original, &["may be a clone"])?;
        until_ok("the claim", || original.command(&["member", "claim"]))?;
        let is_there = |member: &MemberStatus| {
            member.node.as_deref() == Some("renamed") && member.peer_urls[0].contains(&lab.node(6).address())
        };
        let after =
            first.await_status("the move", |status| status.ready && status.members.iter().any(is_there))?;
        ensure!(ids(&after) == ids(&before), "the member was replaced");
        writer.finish()?.check()
    })
}

/// Below the ephemeral range, where no outgoing connection takes one.
fn free_ports(count: u16) -> Option<u16> {
    let is_free = |port| TcpListener::bind(("::1", port)).is_ok();
    (0..20).map(|_| fastrand::u16(24000..30000)).find(|first| (*first..first + count).all(is_free))
}

#[test]
fn members_on_ipv6_join_and_are_replaced_however_the_address_is_spelt() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, _, third]| {
        let Some(base) = free_ports(12) else {
            crate::support::missing("IPv6 on loopback");
            return Ok(());
        };
        let spellings = ["::1", "[::1]", "0:0:0:0:0:0:0:1"];
        for ((node, address), ports) in all.iter().zip(spellings).zip((base..).step_by(4)) {
            add_flags(node, &["--address", address, "--join", &format!("https://[0:0::0001]:{base}")]);
            for (flag, port) in ["client", "peer", "metrics", "warden"].into_iter().zip(ports..) {
                add_flags(node, &[&format!("--{flag}-port={port}")]);
            }
        }
        lab.write_spec(|spec| spec.size = 3)?;
        start(&all)?;
        first.command(&["init"])?;
        let mut urls: Vec<_> =
            (base..).step_by(4).take(3).map(|port| format!("https://[::1]:{port}")).collect();
        let writer = lab.start_writer_at(urls.clone())?;

        let wiped = member_on(&first.await_ready(3)?, third)?.id;
        third.wipe_data()?;
        await_replacement(first, wiped, 3)?;
        let endpoints = first.command(&["endpoints"])?;
        for url in endpoints.trim().split(',') {
            urls.remove(urls.iter().position(|ours| ours == url).context(endpoints.clone())?);
        }
        ensure!(urls.is_empty(), "{endpoints} lacks {urls:?}");
        writer.finish()?.check()
    })
}

#[test]
fn members_with_a_peer_network_and_several_urls_join_heal_and_are_restored() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, _, third]| {
        let other = |node: &Node| {
            lab.node(all.iter().position(|it| it.name == node.name).unwrap_or(0) as u8 + 4).address()
        };
        for node in all {
            let (own, other) = (node.address(), other(node));
            add_flags(node, &["--advertise-peer", &format!("{other}:22380,{other}:27001")]);
            add_flags(
                node,
                &[
                    "--advertise-client",
                    &format!("{own}:24001"),
                    "--listen-metrics",
                    &format!("{other}:29379"),
                ],
            );
            add_flags(node, &["--listen-client", &format!("{own}:22379,{own}:24001,http://{own}:24002")]);
        }
        let writer = found(lab, &all, 3, |_| {})?;
        let require_addresses = |status: &Status| {
            all.iter().try_for_each(|node| {
                let (own, other, member) = (node.address(), other(node), member_on(status, node)?);
                let peer_urls = [22380, 27001].map(|port| format!("https://{other}:{port}"));
                ensure!(member.peer_urls == peer_urls && member.client_urls.len() == 2, "{member:?}");
                ensure!(
                    TcpListener::bind((own.clone(), 22380)).is_ok(),
                    "peers listen on the clients' network"
                );
                lab.call(&format!("https://{own}:24001"), async |client| client.status().await)?;
                ensure!(lab.admits_anyone(&format!("http://{own}:24002")));
                Ok(std::net::TcpStream::connect((other, 29379)).map(drop)?)
            })
        };
        let wiped = member_on(&first.await_ready(3)?, third)?.id;
        third.wipe_data()?;
        await_replacement(first, wiped, 3)?;
        until_ok("every address", || require_addresses(&first.await_ready(3)?))?;
        writer.finish()?.check()?;

        let snapshot = path_in(lab, "snapshot.db");
        first.command(&["backup", "save", &snapshot])?;
        first.command(&["restore", &snapshot, "--confirm", "kube-etcd"])?;
        until_ok("every address", || require_addresses(&await_epoch(&all, 1)?))
    })
}
