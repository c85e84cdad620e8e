//! The API writes: the founding marker, an adopted cluster's resource, the status, its Events and the Service. Nothing is decided here.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::client::{MANAGER, call};
use super::events::{self, Transition};
use super::facts::Facts;
use super::founding::{self, Founding};
use super::reporter::{self, Duty};
use super::resource::{self, GROUP, KIND, Resource, VERSION};
use super::seen::{State, states, update};
use super::status::ClusterStatus;
use super::{Observation, Options, Seen, service};
use crate::store::StateDir;

/// The time between rounds. It bounds the rate of writes, which land in the very etcd that is being changed.
const PACE: Duration = Duration::from_millis(500);
const DIAL_LIMIT: Duration = Duration::from_secs(2);
/// How long the status must be wrong before this warden stands in for its reporter.
/// It doubles with each stand-in, so that two wardens that disagree for long do not keep writing.
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_PATIENCE: Duration = Duration::from_mins(10);

/// An object that the wardens write, and a watch on it.
struct Watched<K> {
    api: Api<K>,
    name: String,
    state: watch::Receiver<State<K>>,
}

struct Writer {
    client: Client,
    options: Options,
    seen: watch::Sender<Seen>,
    marker: Option<Watched<ConfigMap>>,
    service: Watched<Service>,
    slice: Watched<EndpointSlice>,
    wrong_since: Option<Instant>,
    patience: Duration,
}

/// Keeps the founding marker, the status and the Service up to date. Never returns.
/// `observe` gives `None` until the loop's first observation, and `found` asks the loop to found a cluster.
pub async fn report<Asked: Future<Output = Result<()>>>(
    client: Client,
    options: Options,
    seen: watch::Sender<Seen>,
    observe: impl Fn() -> Option<Observation>,
    found: impl Fn() -> Asked,
) {
    let name = &options.target.name;
    let marker = options.allow_founding.then(|| Watched::new(&client, &options, founding::marker_name(name)));
    let service = Watched::new(&client, &options, service::name(name));
    let slice = Watched::new(&client, &options, service::name(name));
    let mut writer =
        Writer { client, options, seen, marker, service, slice, wrong_since: None, patience: FIRST_PATIENCE };
    let mut failures = 0_u32;
    loop {
        tokio::time::sleep(PACE * 2_u32.pow(failures.min(4))).await;
        let Some(mut own) = observe() else { continue };
        if let Err(why) = writer.try_founding(&own, found()).await {
            own.message = format!("{why:#}");
        }
        let outcome = writer.reconcile_status(&own).await;
        failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        // A write may lose a race or meet an election; only a run of failures is worth a warning.
        let trouble = outcome.err().filter(|_| failures >= 3).map(|error| format!("{error:#}"));
        update(&writer.seen, &writer.options, |seen| seen.note("report", trouble));
    }
}

impl Writer {
    /// Claims the founding, or founds the cluster, if that is called for. The error says why it cannot.
    async fn try_founding(&self, own: &Observation, found: impl Future<Output = Result<()>>) -> Result<()> {
        let marker = self.marker.as_ref().map_or(Ok(None), Watched::state);
        let stored = marker.as_ref().ok().and_then(Option::as_ref);
        let decision = founding::decide(&self.options, &self.seen.borrow(), own, stored);
        match (decision, &self.marker) {
            (Founding::Blocked(why), _) => Err(anyhow::Error::msg(why)),
            (Founding::Found, _) => found.await,
            (Founding::Claim, Some(watched)) => {
                marker?;
                update(&self.seen, &self.options, |seen| {
                    seen.cache.claim.get_or_insert_with(|| format!("{:032x}", fastrand::u128(..)));
                });
                let Seen { cache, troubles, .. } = self.seen.borrow().clone();
                ensure!(!troubles.contains_key("cache"), "the claim to found cannot be saved on this node");
                watched.apply(&founding::marker(&self.options, &cache.claim.unwrap_or_default())).await
            }
            _ => Ok(()),
        }
    }

    /// Writes the Service, the status and its Events, if it is this warden's duty.
    async fn reconcile_status(&mut self, own: &Observation) -> Result<()> {
        let Seen { resource, is_missing, secret_problem, .. } = self.seen.borrow().clone();
        if is_missing && self.options.creates_resource && own.is_coordinator && own.quorum {
            return self.create_resource().await.context("cannot create the resource");
        }
        let Some(resource) = resource else {
            // Clients of the Service outlast the resource too.
            return if own.is_coordinator { self.reconcile_service(own).await } else { Ok(()) };
        };
        let (node, secret_problem, now) = (&self.options.node, secret_problem.as_deref(), Timestamp::now());
        let status = Facts { node, resource: &resource, secret_problem, observation: own, now }.status();
        if !self.is_on_duty(reporter::duty(&resource.status, &status, own), &resource.status).await {
            return Ok(());
        }
        // The Service first, so that it is right for whoever waits on the status. A failure blocks nothing.
        let service = self.reconcile_service(own).await;
        if status != resource.status {
            self.write_status(&resource, &status).await.context("cannot write the resource's status")?;
            for transition in events::between(&resource.status, &status) {
                self.record(&resource, transition).await.context("cannot record an Event")?;
            }
        }
        service
    }

    /// Creates the resource from the live spec. The API refuses that if somebody has created one meanwhile.
    async fn create_resource(&self) -> Result<()> {
        let Options { target, state_dir, .. } = &self.options;
        let known = StateDir::peek_node_state(state_dir)?.cluster.context("this node knows no cluster")?;
        let name = &known.desired.name;
        ensure!(
            *name == target.name,
            "the cluster is called {name}, so pass --kube {}/{name}",
            target.namespace
        );
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        call(target.api(&self.client).create(&params, &resource::of_adopted(&known.desired)?)).await.map(drop)
    }

    /// Whether this warden writes now. A stand-in first waits to see whether the status stays wrong.
    async fn is_on_duty(&mut self, duty: Duty, stored: &ClusterStatus) -> bool {
        if matches!(duty, Duty::Report | Duty::None) {
            self.wrong_since = None;
            return duty == Duty::Report;
        }
        if self.wrong_since.get_or_insert_with(Instant::now).elapsed() < self.patience {
            return false;
        }
        self.wrong_since = None;
        if duty == Duty::StandInIfDead && is_listening(&stored.reporter.address).await {
            return false;
        }
        self.patience = (self.patience * 2).min(LONGEST_PATIENCE);
        true
    }

    /// Patches the status if the resource is unchanged, so each transition has one writer and one Event.
    async fn write_status(&self, resource: &Resource, status: &ClusterStatus) -> Result<()> {
        let target = &self.options.target;
        let patch = json!({ "metadata": { "resourceVersion": resource.version }, "status": status });
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let api = target.api(&self.client);
        call(api.patch_status(&target.name, &params, &Patch::Merge(patch))).await.map(drop)
    }

    async fn record(&self, resource: &Resource, transition: Transition) -> Result<()> {
        let (target, now) = (&self.options.target, format!("{:.0}", Timestamp::now()));
        let event: Event = serde_json::from_value(json!({
            "metadata": { "generateName": format!("{}.", target.name) },
            "involvedObject": {
                "apiVersion": format!("{GROUP}/{VERSION}"),
                "kind": KIND,
                "namespace": target.namespace,
                "name": target.name,
                "uid": resource.uid,
            },
            "type": if transition.is_warning { "Warning" } else { "Normal" },
            "reason": transition.reason,
            "message": transition.message,
            "source": { "component": MANAGER, "host": self.options.node },
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }))?;
        let api = Api::namespaced(self.client.clone(), &target.namespace);
        call(api.create(&PostParams::default(), &event)).await.map(drop)
    }

    async fn reconcile_service(&self, own: &Observation) -> Result<()> {
        let Some([service, slice]) = service::objects(&self.options.target.name, own) else { return Ok(()) };
        self.service.ensure(&service).await?;
        self.slice.ensure(&slice).await
    }
}

async fn is_listening(address: &str) -> bool {
    let Ok(address) = address.parse::<std::net::SocketAddr>() else { return false };
    matches!(tokio::time::timeout(DIAL_LIMIT, TcpStream::connect(address)).await, Ok(Ok(_)))
}

impl<K> Watched<K>
where
    K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    fn new(client: &Client, options: &Options, name: String) -> Self {
        let api = Api::namespaced(client.clone(), &options.target.namespace);
        let (sender, state) = watch::channel(Err("no answer yet".into()));
        let mut states = states(api.clone(), name.clone());
        let pass_on = async move { while states.next().await.is_some_and(|it| sender.send(it).is_ok()) {} };
        tokio::spawn(pass_on);
        Self { api, name, state }
    }

    fn state(&self) -> Result<Option<K>> {
        let state = self.state.borrow().clone();
        state.map_err(|error| anyhow::anyhow!("cannot watch {} {}: {error}", K::kind(&()), self.name))
    }

    async fn ensure(&self, wanted: &Value) -> Result<()> {
        if service::covers(&json!(self.state()?), wanted) { Ok(()) } else { self.apply(wanted).await }
    }

    /// Writes the object by server-side apply, which RBAC can grant for one name, unlike a plain create.
    async fn apply(&self, object: &Value) -> Result<()> {
        let params = PatchParams::apply(MANAGER).force();
        let outcome = call(self.api.patch(&self.name, &params, &Patch::Apply(object))).await;
        outcome.map(drop).with_context(|| format!("cannot write {} {}", K::kind(&()), self.name))
    }
}
