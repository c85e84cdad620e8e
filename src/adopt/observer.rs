//! Observing the cluster from a command, with no warden to ask.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::agent::start::Flags;
use crate::etcd::{self, Client, Consistency, MemberStatus};
use crate::model::{Clocks, ClusterId, ClusterView, Node, NodeState, Posture, RunId, Site, Wait, World};
use crate::node::{Connections, Inputs};
use crate::observe::{LONGEST_GAP, Observation, Targets, observe_cluster};
use crate::pki::TlsSet;
use crate::plan::adopt::MigrationStatus;
use crate::plan::request::Refusal;
use crate::problem::Problem;
use crate::store::shared;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Observes the cluster for `adopt` and `release`, and changes nothing on this node.
pub struct CommandObserver {
    pub world: World,
    pub(super) inputs: Inputs,
    pub(super) connections: Connections,
    pub(super) observation: Observation,
    last_observed: Instant,
    said: Option<String>,
}

impl CommandObserver {
    /// An observer of the cluster that has a member at `site`.
    pub fn at(
        flags: &Flags,
        state_dir: &Path,
        site: &Site,
        node_state: NodeState,
        cluster: Option<ClusterId>,
        tls: Option<&TlsSet>,
    ) -> Result<Self> {
        let (labels, taints) = (flags.label.iter().cloned().collect(), flags.taint.clone());
        let node = Node { name: flags.node_name()?, site: site.clone(), labels, taints, cordoned: false };
        let no_tls = Problem::without_fix("it takes TLS, and this member has none");
        let (world, connections) = (
            World::unobserved(node, node_state, RunId(fastrand::u64(..))),
            Connections::new(tls, Posture::like(site), &no_tls),
        );
        connections.pool.dialer.login.look_in(&flags.secrets_in_use(state_dir), world.specs());
        Ok(Self {
            world,
            inputs: Inputs { join: vec![site.client_url()], cluster, ..Inputs::default() },
            connections,
            observation: Observation::of(ClusterView::Unobserved),
            last_observed: Instant::now(),
            said: None,
        })
    }

    pub async fn ask(&self, url: &str) -> Result<MemberStatus, etcd::Error> {
        self.connections.pool.call(url, async |client| client.status().await).await
    }

    /// Checks that the member lets this node read the records, and do all else that a warden does.
    pub async fn try_reading(&self, url: &str) -> Result<(), etcd::Error> {
        let Connections { pool, signer, .. } = &self.connections;
        pool.call(url, async |client| shared::read(client, &**signer, Consistency::Local).await).await?;
        pool.client(url).await?.require_root().await
    }

    pub(super) async fn observe(&mut self) {
        let targets = Targets::new(&self.world, &self.inputs);
        self.observation = observe_cluster(&self.connections, &targets, self.observation.home()).await;
        self.observation.show(&mut self.world);
        let elapsed = std::mem::replace(&mut self.last_observed, Instant::now()).elapsed();
        self.world.clocks = Clocks::advanced(&self.world, elapsed.min(LONGEST_GAP));
    }

    /// Observes until `check` succeeds, or there is no more point in waiting.
    pub async fn until<T>(
        &mut self,
        patience: Duration,
        check: impl Fn(&World) -> Result<T, Refusal>,
    ) -> Result<T> {
        let mut status = MigrationStatus { patience, ..MigrationStatus::default() };
        let mut clock = WaitClock::new();
        loop {
            self.observe().await;
            let refusal = match check(&self.world) {
                Ok(decision) => return Ok(decision),
                Err(refusal) => refusal,
            };
            if let Refusal::Blocked(wait) = &refusal {
                status.waited = clock.waited_for(Some(wait));
                self.say(wait.to_string());
            }
            if let Some(why) = status.give_up(&refusal) {
                bail!(why);
            }
            tokio::time::sleep(POLL_INTERVAL * 2).await;
        }
    }

    /// Deletes the wardens' records from etcd. False if they have changed since the last observation.
    pub async fn clear_records(&self) -> Result<bool> {
        Ok(shared::clear(&self.home().await?, self.observation.revisions()?).await?)
    }

    /// A client of the member that gave the last cluster view.
    pub(super) async fn home(&self) -> Result<Client> {
        Ok(self.observation.home_client(&self.connections).await?)
    }

    /// Prints `text`, unless it was the last thing printed. A lost terminal must not end the work.
    pub(super) fn say(&mut self, text: String) {
        use std::io::Write as _;
        if self.said.as_ref() != Some(&text) {
            writeln!(std::io::stderr(), "{text}").ok();
            self.said = Some(text);
        }
    }
}

/// Times a wait. Time in the queue for the disruption slot is counted apart, since minutes there must not use
/// up the few seconds that a transient fault gets.
pub(super) struct WaitClock {
    began: Instant,
    last_in_queue: Instant,
}

impl WaitClock {
    pub(super) fn new() -> Self {
        Self { began: Instant::now(), last_in_queue: Instant::now() }
    }

    pub(super) fn waited_for(&mut self, wait: Option<&Wait>) -> Duration {
        if matches!(wait, Some(Wait::LooseAdd { .. })) {
            *self = Self::new();
        }
        if !matches!(wait, Some(Wait::SlotHeld { .. } | Wait::Busy(_))) {
            return self.last_in_queue.elapsed();
        }
        self.last_in_queue = Instant::now();
        self.began.elapsed()
    }
}
