//! Looking at the cluster from a command, with no warden to ask.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::LOOK_EVERY;
use crate::agent::inputs::Inputs;
use crate::agent::observe::{Observation, Observer, Targets};
use crate::agent::warden::LONGEST_GAP;
use crate::etcd::{self, Client, Consistency, MemberStatus};
use crate::model::{Clocks, ClusterView, Node, NodeState, RunId, Wait, World};
use crate::pki::TlsSet;
use crate::plan::adopt::MigrationStatus;
use crate::plan::request::Refusal;
use crate::store::shared;

/// Sees the cluster, and changes nothing on this node.
pub struct CommandObserver {
    pub world: World,
    pub(super) inputs: Inputs,
    pub(super) observer: Observer,
    pub(super) observation: Observation,
    last_look: Instant,
    said: Option<String>,
}

impl CommandObserver {
    /// `inputs` says which cluster is meant, and where it is.
    pub fn new(node: Node, node_state: NodeState, tls: Option<&TlsSet>, inputs: Inputs) -> Self {
        let observer = Observer::new(tls, "it takes TLS, and this member has none");
        let world = World::unobserved(node, node_state, RunId(fastrand::u64(..)));
        Self {
            world,
            inputs,
            observer,
            observation: Observation::of(ClusterView::Unobserved),
            last_look: Instant::now(),
            said: None,
        }
    }

    pub async fn ask(&self, url: &str) -> Result<MemberStatus, etcd::Error> {
        self.observer.pool.call(url, async |client| client.status().await).await
    }

    /// Whether the member lets this node read the records, which takes no quorum.
    pub async fn try_reading(&self, url: &str) -> Result<()> {
        Ok(self
            .observer
            .pool
            .call(url, async |client| shared::read(client, &*self.observer.signer, Consistency::Local).await)
            .await
            .map(drop)?)
    }

    pub(super) async fn look(&mut self) {
        let targets = Targets::new(&self.world, &self.inputs);
        self.observation = self.observer.observation(&targets, self.observation.home()).await;
        self.observation.show(&mut self.world);
        let elapsed = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        self.world.clocks = Clocks::advanced(&self.world, elapsed.min(LONGEST_GAP));
    }

    /// Looks until `judge` is content, or there is no more point in waiting.
    pub async fn until<T>(
        &mut self,
        patience: Duration,
        judge: impl Fn(&World) -> Result<T, Refusal>,
    ) -> Result<T> {
        let mut status = MigrationStatus { patience, ..MigrationStatus::default() };
        let mut clock = WaitClock::new();
        loop {
            self.look().await;
            let refusal = match judge(&self.world) {
                Ok(decision) => return Ok(decision),
                Err(refusal) => refusal,
            };
            if let Refusal::Blocked(wait) = &refusal {
                status.waited = clock.waited_for(Some(wait));
                self.say(wait.to_string());
            }
            status.give_up(&refusal).map_or(Ok(()), |why| Err(anyhow::Error::msg(why)))?;
            tokio::time::sleep(LOOK_EVERY * 2).await;
        }
    }

    /// False if the records have changed since the last look.
    pub async fn clear_records(&self) -> Result<bool> {
        Ok(shared::clear(&self.home().await?, self.observation.revisions()?).await?)
    }

    pub(super) async fn home(&self) -> Result<Client> {
        Ok(self.observer.pool.client(self.observation.home().context("no member answers")?).await?)
    }

    /// Once for each change. The terminal may be gone, which must not end the work.
    pub(super) fn say(&mut self, text: String) {
        use std::io::Write as _;
        if self.said.as_ref() != Some(&text) {
            writeln!(std::io::stderr(), "{text}").ok();
            self.said = Some(text);
        }
    }
}

/// Minutes in the queue for the slot must not use up the few seconds that a passing trouble gets.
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
