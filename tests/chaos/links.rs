//! The links between members, which a partition leaves blocked for longer than it lasts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::record::HOSTS;
use crate::{FIRST_SIZE, found_cluster, network};

const LINKS_TIME_OUT: Duration = Duration::from_secs(6);

#[test]
fn a_leader_is_not_drained_until_the_links_of_a_member_that_was_cut_off_have_timed_out() -> Result<()> {
    let Some(lab) = network::isolated_lab("3.6", crate::support::WARDEN.into())? else { return Ok(()) };
    found_cluster(&lab)?;
    let members = lab.node(1).await_ready(FIRST_SIZE)?.members;
    let leader = lab.node_of(members.iter().find(|it| it.leader).context("no leader")?)?;
    let follower = members.iter().find(|it| !it.leader).context("no follower")?;
    let host = HOSTS.into_iter().find(|host| follower.node.as_ref() == Some(&lab.node(*host).name));
    let host = host.context("the follower has no host")?;

    network::cut_off_member("follower", host)?;
    leader.await_status("the follower's trouble", |status| {
        status.members.iter().any(|it| it.id == follower.id && !it.healthy)
    })?;
    let mended = Instant::now();
    network::mend_host("follower", host)?;
    leader.command(&["drain"])?;
    ensure!(mended.elapsed() >= LINKS_TIME_OUT, "it was drained after {:.1?}", mended.elapsed());
    Ok(())
}
