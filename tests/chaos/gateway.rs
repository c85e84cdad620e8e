//! A gateway on each host, as a victim of faults and as a way for writers to reach the cluster.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, MemberId, locked, until_ok};
use nix::sys::signal::Signal;
use tokio::time::timeout;

use crate::client::Connector;
use crate::fault::{Fault, Turn, lasting};
use crate::record::{HOSTS, Host};
use crate::support::{self, KilledOnDrop, kill_wardens, signal};
use crate::{found_cluster, network};

/// Each host's gateway, by its place in `HOSTS`.
pub struct Gateways(Mutex<Vec<KilledOnDrop>>);

impl Gateways {
    pub fn start(lab: &Lab) -> Result<Self> {
        let started = HOSTS.iter().map(|host| lab.node(*host).start_gateway(&[]).map(KilledOnDrop));
        Ok(Self(Mutex::new(started.collect::<Result<_>>()?)))
    }

    fn pid(&self, host: Host) -> u32 {
        locked(&self.0)[usize::from(host - 1)].0.id()
    }

    pub fn require_none_exited(&self) -> Result<()> {
        for gateway in locked(&self.0).iter_mut() {
            ensure!(gateway.0.try_wait()?.is_none(), "a gateway ended by itself");
        }
        Ok(())
    }
}

/// A gateway that hangs must not keep the wardens from acting.
pub fn pause(turn: &mut Turn) -> Result<Option<Fault>> {
    let pid = turn.rig.gateways.pid(turn.host);
    signal(pid, Signal::SIGSTOP)?;
    lasting(format!("pause gateway {}", turn.host), vec![], move |_| signal(pid, Signal::SIGCONT))
}

#[test]
fn with_no_warden_a_gateway_leaves_a_member_that_is_cut_off_from_its_peers() -> Result<()> {
    let Some(lab) = network::isolated_lab("3.6", support::WARDEN.into())? else { return Ok(()) };
    found_cluster(&lab)?;
    let (node, nodes) = (lab.node(1), HOSTS.map(|host| lab.node(host)));
    let members = node.await_ready(3)?.members;
    let host_of = |id| {
        let name = members.iter().find(|member| member.id == id)?.node.as_ref()?;
        HOSTS.into_iter().find(|host| lab.node(*host).name == *name)
    };
    kill_wardens(&nodes)?;
    let _gateway = KilledOnDrop(node.start_gateway(&[])?);

    // One client throughout. As an API server's, its writes wait for a leader.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut client = runtime.block_on(Connector::new(&lab)?.client(&lab.gateway_url(node)))?;
    let mut write = || {
        until_ok("a write", || {
            let put = async { timeout(Duration::from_secs(1), client.put("key", "", None)).await };
            let member = runtime.block_on(put)??.header().context("no header")?.member_id();
            host_of(MemberId(member)).context("a stranger answered")
        })
    };
    ensure!(write()? == 1);
    network::cut_off_member("own", 1)?;
    let other = write()?;
    network::mend_host("own", 1)?;
    network::cut_off_member("other", other)?;
    ensure!(other != 1 && write()? != other, "a member that is cut off took a write");
    Ok(())
}
