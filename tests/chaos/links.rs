//! The links between members, which a partition leaves blocked for longer than it lasts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, MemberId, Node, block_on};

use crate::record::HOSTS;
use crate::support::KilledOnDrop;
use crate::{FIRST_SIZE, found_cluster, network};

const LINKS_TIME_OUT: Duration = Duration::from_secs(6);
/// Longer than etcd's own timeout, so that only a write which raft has dropped fails.
const WRITE_LIMIT: Duration = Duration::from_secs(10);

/// The members of a new cluster with their nodes, the leader first.
fn found_and_rank(lab: &Lab) -> Result<[(MemberId, &Node); 3]> {
    found_cluster(lab)?;
    let mut members = lab.node(1).await_ready(FIRST_SIZE)?.members;
    members.sort_by_key(|member| !member.leader);
    let ranked = members.iter().map(|member| Ok((member.id, lab.node_of(member)?)));
    ranked.collect::<Result<Vec<_>>>()?.try_into().ok().context("not three members")
}

/// Cuts a member off until `witness` has seen that, and returns when the partition ended.
fn partition(lab: &Lab, (id, node): (MemberId, &Node), witness: &Node) -> Result<Instant> {
    let host = HOSTS.into_iter().find(|host| lab.node(*host).name == node.name).context("no host")?;
    network::cut_off_member("follower", host)?;
    witness.await_status("the follower's trouble", |status| {
        status.members.iter().any(|it| it.id == id && !it.healthy)
    })?;
    let mended = Instant::now();
    network::mend_host("follower", host).map(|()| mended)
}

#[test]
fn a_leader_is_not_drained_until_the_links_of_a_member_that_was_cut_off_have_timed_out() -> Result<()> {
    let Some(lab) = network::isolated_lab("3.6", crate::support::WARDEN.into())? else { return Ok(()) };
    let [(_, leader), follower, _] = found_and_rank(&lab)?;
    let mended = partition(&lab, follower, leader)?;
    leader.command(&["drain"])?;
    ensure!(mended.elapsed() >= LINKS_TIME_OUT, "it was drained after {:.1?}", mended.elapsed());
    Ok(())
}

#[test]
fn a_leader_that_is_removed_after_a_partition_hands_over_while_the_gateways_hold_writes_back() -> Result<()> {
    let Some(lab) = network::isolated_lab("3.6", crate::support::WARDEN.into())? else { return Ok(()) };
    let [(id, leader), follower, (_, other)] = found_and_rank(&lab)?;
    let _gateway = KilledOnDrop(other.start_gateway(&[])?);
    let mended = partition(&lab, follower, leader)?;
    std::thread::scope(|scope| {
        let removal = scope.spawn(|| {
            leader.command(&["member", "remove", &id.to_string()])?;
            other.await_status("the removal", |status| status.members.iter().all(|it| it.id != id))
        });
        block_on(async {
            let client = lab.client(&lab.gateway_url(other)).await?;
            let write = async |_| {
                while !removal.is_finished() {
                    client.put("key", WRITE_LIMIT).await.context("a write was dropped")?;
                }
                anyhow::Ok(())
            };
            futures::future::try_join_all((0..4).map(write)).await
        })?;
        removal.join().ok().context("the removal panicked")?
    })?;
    ensure!(mended.elapsed() >= LINKS_TIME_OUT, "it was removed after {:.1?}", mended.elapsed());
    Ok(())
}
