//! Reading and writing the `EtcdBackup` and `EtcdRestore` resources in the cluster resource's namespace.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::client::{CALL_LIMIT, MANAGER, call, is_denial};
use super::resource::{GROUP, VERSION};
use super::secrets::CopiedSecret;
use super::seen::states;
use crate::model::resources::{BackupSpec, BackupStatus, Object, RestoreSpec, RestoreStatus};

pub(super) const BACKUP_KIND: &str = "EtcdBackup";
pub(super) const RESTORE_KIND: &str = "EtcdRestore";
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// How often a kind is asked for whose CRD or RBAC rule is absent.
const SLOWEST_RETRY: Duration = Duration::from_mins(1);
const SLOWEST_RETRY_IN_OUTAGE: Duration = Duration::from_secs(4);

pub type Backups = Objects<BackupSpec, BackupStatus>;
pub type Restores = Objects<RestoreSpec, RestoreStatus>;

/// The resources of one kind.
#[derive(Clone)]
pub struct Objects<Spec, Status> {
    api: Api<DynamicObject>,
    kind: &'static str,
    types: PhantomData<fn() -> (Spec, Status)>,
}

impl Backups {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self::of_kind(BACKUP_KIND, client, namespace)
    }
}

impl Restores {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self::of_kind(RESTORE_KIND, client, namespace)
    }

    /// Creates the resource with this spec, or gives the spec to the one that was `found`.
    pub async fn put(
        &self,
        name: &str,
        spec: &RestoreSpec,
        found: Option<&Object<RestoreSpec, RestoreStatus>>,
    ) -> Result<()> {
        if let Some(found) = found {
            let mut spec = json!(spec);
            // A merge patch keeps whatever it does not name.
            add_removals(&mut spec, &json!(found.spec));
            return self.patch(found, json!({ "spec": spec })).await;
        }
        let object = serde_json::from_value(json!({
            "apiVersion": format!("{GROUP}/{VERSION}"),
            "kind": self.kind,
            "metadata": { "name": name },
            "spec": spec,
        }))?;
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        call(self.api.create(&params, &object)).await.map(drop)
    }
}

fn add_removals(patch: &mut Value, old: &Value) {
    let (Value::Object(patch), Value::Object(old)) = (patch, old) else { return };
    for (key, old) in old {
        add_removals(patch.entry(key).or_insert(Value::Null), old);
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

impl<Spec, Status> Objects<Spec, Status>
where
    Spec: Clone + Default + DeserializeOwned,
    Status: Clone + Default + DeserializeOwned + Serialize,
{
    fn of_kind(kind: &'static str, client: &Client, namespace: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, kind));
        Self { api: Api::namespaced_with(client.clone(), namespace, &resource), kind, types: PhantomData }
    }

    /// `None` if it has another shape, as from a later release. A status that is not understood may be final.
    fn read(DynamicObject { metadata, mut data, .. }: DynamicObject) -> Option<Object<Spec, Status>> {
        let created = metadata.creation_timestamp?.0.as_second();
        let mut part = |name| data.get_mut(name).map(Value::take).unwrap_or_default();
        Some(Object {
            name: metadata.name?,
            uid: metadata.uid?,
            version: metadata.resource_version?,
            generation: metadata.generation.unwrap_or_default(),
            created: Timestamp::from_second(created).ok()?,
            is_deleted: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            spec: serde_json::from_value::<Option<_>>(part("spec")).ok()?.unwrap_or_default(),
            status: serde_json::from_value::<Option<_>>(part("status")).ok()?.unwrap_or_default(),
        })
    }

    /// Keeps `all` up to date, and empty while they cannot be watched. Never returns.
    /// That is no fault and is not reported: a cluster need have neither these CRDs nor the RBAC for them.
    pub async fn follow(&self, all: &watch::Sender<Vec<Object<Spec, Status>>>) {
        let mut pause = FIRST_RETRY;
        loop {
            let mut events = watcher(self.api.clone(), watcher::Config::default()).boxed();
            let (mut known, mut is_listed, mut slowest) = (BTreeMap::new(), false, SLOWEST_RETRY_IN_OUTAGE);
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => (known, is_listed) = (BTreeMap::new(), false),
                    Ok(Event::InitDone) => (is_listed, pause) = (true, FIRST_RETRY),
                    Ok(Event::InitApply(object) | Event::Apply(object)) => {
                        known.insert(object.metadata.name.clone(), Self::read(object));
                    }
                    Ok(Event::Delete(object)) => _ = known.remove(&object.metadata.name),
                    Err(
                        watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error),
                    ) if is_denial(&error) => {
                        // A Role that allows the list and not the watch has just had the pause reset.
                        (slowest, pause) = (SLOWEST_RETRY, if is_listed { SLOWEST_RETRY } else { pause });
                        break;
                    }
                    Err(_) => break,
                }
                if is_listed {
                    all.send_replace(known.values().flatten().cloned().collect());
                }
            }
            all.send_replace(vec![]);
            tokio::time::sleep(pause.min(slowest)).await;
            pause = (pause * 2).min(slowest);
        }
    }

    /// Reads one from etcd itself. After a restore the API server's cache may hold what is gone.
    pub async fn get(&self, name: &str) -> Result<Option<Object<Spec, Status>>> {
        Ok(call(self.api.get_opt(name)).await?.and_then(Self::read))
    }

    /// Writes the status, if the resource is still as `object` has it.
    pub async fn write_status(&self, object: &Object<Spec, Status>, status: &Status) -> Result<()> {
        let patch =
            Patch::Merge(json!({ "metadata": { "resourceVersion": object.version }, "status": status }));
        let written = call(self.api.patch_status(&object.name, &patch_params(), &patch)).await;
        written.map(drop).with_context(|| format!("cannot write the status of {} {}", self.kind, object.name))
    }

    pub async fn remove_finalizer(&self, object: &Object<Spec, Status>, finalizer: &str) -> Result<()> {
        let others: Vec<_> = object.finalizers.iter().filter(|it| *it != finalizer).collect();
        self.patch(object, json!({ "metadata": { "finalizers": others } })).await
    }

    async fn patch(&self, object: &Object<Spec, Status>, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = json!(object.version);
        let written = call(self.api.patch(&object.name, &patch_params(), &Patch::Merge(patch))).await;
        written.map(drop).with_context(|| format!("cannot change {} {}", self.kind, object.name))
    }
}

/// Copies a secret with a bucket's credentials to the folder of secrets in `dir`.
pub async fn copy_secret(client: &Client, namespace: &str, name: &str, dir: &Path) -> Result<()> {
    let mut states = states(Api::<Secret>::namespaced(client.clone(), namespace), name.into());
    let state = tokio::time::timeout(CALL_LIMIT, states.next()).await.ok().flatten();
    let state = state.with_context(|| format!("the API server does not answer for the secret {name}"))?;
    CopiedSecret::Credentials.keep(dir, name, state)
}
