//! Watches the resource, the Node and the secrets, each by name, and keeps the cache up to date.

use std::collections::BTreeSet;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::{Api, Client};
use tokio::sync::watch;

use super::resource::Resource;
use super::secrets::{self, Secrets};
use super::seen::{Seen, states, update};
use super::{Options, backup_secret};
use crate::spec::Tls;

fn secret_states(
    api: &Api<Secret>,
    tls: Option<&Tls>,
) -> impl Stream<Item = (String, Result<Option<Secret>, String>)> + use<> {
    let names: BTreeSet<_> = tls.into_iter().flat_map(Tls::secret_names).collect();
    let watch = |name: String| states(api.clone(), name.clone()).map(move |state| (name.clone(), state));
    stream::select_all(names.into_iter().map(watch))
}

/// Runs all the watches, and publishes what they see in `seen`. Never returns.
pub async fn follow(client: Client, options: Options, seen: watch::Sender<Seen>) {
    tokio::join!(
        backup_secret::follow(client.clone(), &options, &seen),
        follow_cluster(client, &options, &seen)
    );
}

async fn follow_cluster(client: Client, options: &Options, seen: &watch::Sender<Seen>) {
    let Options { target, node, .. } = options;
    let mut resources = states(target.api(&client), target.name.clone());
    let mut nodes = states(Api::<Node>::all(client.clone()), node.clone());
    let secret_api = Api::namespaced(client, &target.namespace);
    let mut tls = seen.borrow().tls();
    let (mut secrets, mut secret_changes) = (Secrets::new(), secret_states(&secret_api, tls.as_ref()));
    loop {
        tokio::select! {
            Some(state) = resources.next() => update(seen, options, |seen| {
                seen.note("resource", trouble(&state, &format!("EtcdCluster {target}")));
                seen.resource = state.ok().flatten().map(Resource::read);
                seen.resource.iter().for_each(|resource| seen.cache.take(resource));
            }),
            Some(state) = nodes.next() => update(seen, options, |seen| {
                seen.note("node", trouble(&state, &format!("Node {node}")));
                seen.cache.node = state.ok().flatten().map(Into::into).or(seen.cache.node.take());
            }),
            Some((name, state)) = secret_changes.next() => {
                secrets.insert(name, state);
                update(seen, options, |seen| take_secrets(seen, options, &secrets));
            }
        }
        if seen.borrow().tls() != tls {
            tls = seen.borrow().tls();
            (secrets, secret_changes) = (Secrets::new(), secret_states(&secret_api, tls.as_ref()));
            update(seen, options, |seen| seen.secret_problem = None);
        }
    }
}

fn trouble<K>(state: &Result<Option<K>, String>, what: &str) -> Option<String> {
    match state {
        Ok(Some(_)) => None,
        Ok(None) => Some(format!("there is no {what}; what was last seen of it stays in force")),
        Err(error) => Some(format!("cannot watch {what}: {error}")),
    }
}

/// Checks the TLS secrets once the API has answered for all, and saves them on the host if they are valid.
fn take_secrets(seen: &mut Seen, options: &Options, secrets: &Secrets) {
    let Some(set) = seen.tls().and_then(|tls| secrets::read(&tls, secrets)) else { return };
    // While the resource cannot be read either, it is the API that fails and not a secret.
    let is_outage = seen.resource.is_none() && secrets.values().any(Result::is_err);
    seen.secret_problem = set.as_ref().err().filter(|_| !is_outage).map(ToString::to_string);
    if let Ok(set) = set {
        let kept = set.keep(&options.state_dir);
        seen.note("secrets", kept.err().map(|error| format!("{error:#}")));
        seen.secrets = Some(set.fingerprint());
    }
}
