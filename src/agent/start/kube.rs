//! `run --kube`: the wiring between the Kubernetes API and the warden's loop.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::watch;

use super::address::is_on_this_host;
use super::flags::Flags;
use crate::agent::resources;
use crate::api::status::Status;
use crate::api::{Handle, Reply, Request};
use crate::kube::{self, Cache, Connections, Member, Observation, Options, Seen};
use crate::model::{Authority, NodeState, Reason, Role, Source};
use crate::node::Inputs;
use crate::problem::{BadInput, Problem};

/// How long a node that has a member waits for its Node, if the cache has none that it can use.
const NODE_PATIENCE: Duration = Duration::from_secs(5);
const COUNT_CONNECTIONS_EVERY: Duration = Duration::from_millis(500);

/// The warden's connection to Kubernetes. With no client, it runs from the cache.
pub struct Link {
    options: Options,
    flags: Flags,
    client: Option<::kube::Client>,
    seen: watch::Sender<Seen>,
}

impl Link {
    /// Starts watching the API, if `--kube` is given.
    /// Returns once this node's labels and address are known, which with a cache is at once.
    pub async fn open(
        flags: &Flags,
        node_state: &NodeState,
        state_dir: &Path,
        is_adopted: bool,
    ) -> Result<Option<Self>> {
        let Some(target) = flags.kube.clone() else { return Ok(None) };
        let (node, allow_founding) = (flags.node_name()?, flags.allow_founding);
        let options = Options {
            target,
            node,
            state_dir: state_dir.into(),
            allow_founding,
            creates_resource: is_adopted,
        };
        let spec = node_state.cluster.as_ref().map(|known| &known.desired.spec);
        if let Some((spec, secrets_dir)) = spec.zip(flags.secrets_dir.as_ref()).filter(|_| is_adopted) {
            kube::link_host_secrets(state_dir, secrets_dir, spec)?;
        }
        let mut seen = Seen { cache: Cache::load(&options), ..Seen::default() };
        let client = match kube::connect(flags.kubeconfig.as_deref(), flags.api_server.as_deref()).await {
            Ok(client) => Some(client),
            Err(error) if node_state.cluster.is_none() && seen.cache.node.is_none() => {
                bail!(BadInput(format!("--kube: {error:#}")))
            }
            Err(error) => {
                seen.troubles.insert("client", format!("running from the cache, without the API: {error:#}"));
                None
            }
        };
        let link = Self { options, flags: flags.clone(), client, seen: watch::Sender::new(seen) };
        if let Some(client) = &link.client {
            tokio::spawn(kube::follow(client.clone(), link.options.clone(), link.seen.clone()));
            if node_state.member.is_none() {
                link.await_node().await;
            } else {
                tokio::time::timeout(NODE_PATIENCE, link.await_node()).await.ok();
            }
        }
        Ok(Some(link))
    }

    async fn await_node(&self) {
        let (mut changes, mut said) = (self.seen.subscribe(), None);
        while self.seen.borrow().cache.node.is_none()
            || (self.flags.address.is_none() && self.address().is_none())
        {
            let seen = changes.borrow_and_update().clone();
            let no_address =
                seen.cache.node.map(|_| "it lists no address of this host; pass --address".into());
            let why = seen.troubles.get("node").cloned().or(no_address);
            if why != said
                && let Some(why) = &why
            {
                tracing::warn!("waiting for Node {}: {why}", self.options.node);
            }
            said = why;
            changes.changed().await.ok();
        }
    }

    /// The first of the Node's addresses that belongs to this host.
    pub fn address(&self) -> Option<IpAddr> {
        self.seen.borrow().cache.node.as_ref()?.addresses.iter().copied().find(|ip| is_on_this_host(*ip))
    }

    /// The loop's inputs: what the API says, plus what the flags add.
    pub fn inputs(&self) -> Inputs {
        let Seen { cache, resource, secret_problem, troubles, .. } = self.seen.borrow().clone();
        let (node, flags) = (cache.node.unwrap_or_default(), &self.flags);
        let marked = |warning| format!("Kubernetes: {warning}");
        Inputs {
            source: cache.resource.map(|accepted| Source {
                name: self.options.target.name.clone(),
                spec: accepted.spec,
                authority: Authority::Resource(accepted.edition),
                switched_off: [].into(),
            }),
            file: None,
            problem: resource.and_then(|resource| resource.reading.err()).map(|it| it.within("Kubernetes")),
            labels: node.labels.into_iter().chain(flags.label.clone()).collect(),
            taints: [node.taints, flags.taint.clone()].concat(),
            cordoned: node.cordoned,
            join: [flags.join.clone(), cache.client_urls].concat(),
            cluster: cache.cluster,
            warnings: troubles.into_values().chain(secret_problem).map(marked).collect(),
            unconnected: None,
        }
    }

    /// Passes changes from the API to the warden's loop, reports the loop's status to the API, and carries
    /// out the backup and restore resources.
    pub async fn serve(self, handle: Handle, listener: SocketAddr) {
        let Some(client) = self.client.clone() else { return };
        let observe = || Some(self.observation(handle.status.borrow().as_ref()?, listener));
        let found = || found(&handle);
        let link =
            resources::Link::new(client.clone(), self.options.clone(), self.seen.clone(), handle.clone());
        tokio::spawn(resources::serve(link));
        let report = kube::report(client, self.options.clone(), self.seen.clone(), observe, found);
        tokio::join!(report, self.feed(&handle, observe));
    }

    /// Keeps the loop's inputs up to date, and has it reread the secrets when they change.
    async fn feed(&self, handle: &Handle, observe: impl Fn() -> Option<Observation>) {
        let mut connections = Connections::default();
        let (mut changes, mut secrets) = (self.seen.subscribe(), None);
        loop {
            let cached = changes.borrow_and_update().secrets.clone();
            let unconnected = observe().and_then(|seen| connections.unconnected(&seen));
            let inputs = Inputs { unconnected, ..self.inputs() };
            if *handle.inputs.borrow() != inputs {
                handle.inputs.send_replace(inputs);
            }
            if cached != secrets {
                secrets = cached;
                handle.reread();
            }
            tokio::time::timeout(COUNT_CONNECTIONS_EVERY, changes.changed()).await.ok();
        }
    }

    fn observation(&self, status: &Status, listener: SocketAddr) -> Observation {
        let members = status.members.iter().map(|member| Member {
            id: member.id,
            name: member.name.clone(),
            boot: member.boot,
            voter: member.role == Role::Voter,
            healthy: member.healthy,
            version: member.version,
            client_urls: member.client_urls.clone(),
        });
        let activity = &status.activity;
        let message = Problem { message: activity.message.clone(), fix: activity.fix.clone() }.into();
        // What came from the API is not reported back to it, since it may be stale by now.
        let of_loop = status.warnings.iter().filter(|it| !status.from_inputs.contains(it));
        let warnings = of_loop.chain(self.seen.borrow().troubles.values()).cloned().collect();
        Observation {
            listener: Some(listener),
            cluster: status.generation.and(status.cluster_id),
            epoch: status.epoch,
            edition: status.edition,
            is_coordinator: status.coordinator.as_ref() == Some(&status.node),
            quorum: status.quorum,
            ready: status.ready,
            paused: status.paused,
            finds_nothing: activity.is(Reason::NotFounded) && !status.founding,
            obstacle: status.obstacle.clone(),
            members: members.collect(),
            reason: activity.reason.clone(),
            message,
            warnings,
        }
    }
}

/// Asks the loop to found a cluster, as `init` does.
async fn found(handle: &Handle) -> Result<()> {
    match handle.ask(Request::Init).await {
        Reply::Blocked(why) | Reply::Refused(why) => bail!(why),
        _ => Ok(()),
    }
}
