//! Watches the resource, the Node and the secrets, each by name, and keeps the cache up to date.

use std::collections::BTreeSet;

use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::{Api, Client};
use tokio::sync::watch;

use super::Options;
use super::resource::Resource;
use super::secrets::{self, CopiedSecret, Secrets};
use super::seen::{Seen, State, states, update};
use crate::spec::Tls;

fn secret_states(api: &Api<Secret>, tls: Option<&Tls>) -> BoxStream<'static, (String, State<Secret>)> {
    let names: BTreeSet<_> = tls.into_iter().flat_map(Tls::secret_names).collect();
    let watch = |name: String| states(api.clone(), name.clone()).map(move |state| (name.clone(), state));
    stream::select_all(names.into_iter().map(watch)).boxed()
}

/// Runs all the watches, and publishes what they see in `seen`. Never returns.
pub async fn follow(client: Client, options: Options, seen: watch::Sender<Seen>) {
    tokio::join!(
        follow_secret(CopiedSecret::Credentials, &client, &options, &seen),
        follow_secret(CopiedSecret::Identity, &client, &options, &seen),
        follow_secret(CopiedSecret::Password, &client, &options, &seen),
        follow_cluster(&client, &options, &seen)
    );
}

async fn follow_cluster(client: &Client, options: &Options, seen: &watch::Sender<Seen>) {
    let Options { target, node, .. } = options;
    let mut resources = states(target.api(client), target.name.clone());
    let mut nodes = states(Api::<Node>::all(client.clone()), node.clone());
    let secret_api = Api::namespaced(client.clone(), &target.namespace);
    let mut tls = seen.borrow().tls(options);
    let (mut secrets, mut secret_changes) = (Secrets::new(), secret_states(&secret_api, tls.as_ref()));
    loop {
        tokio::select! {
            Some(state) = resources.next() => update(seen, options, |seen| {
                seen.note("resource", trouble(&state, &format!("EtcdCluster {target}")));
                seen.is_missing = matches!(state, Ok(None));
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
        if seen.borrow().tls(options) != tls {
            tls = seen.borrow().tls(options);
            (secrets, secret_changes) = (Secrets::new(), secret_states(&secret_api, tls.as_ref()));
            update(seen, options, |seen| seen.secret_problem = None);
        }
    }
}

/// Watches a secret that the spec names, and copies it to the host.
async fn follow_secret(secret: CopiedSecret, client: &Client, options: &Options, seen: &watch::Sender<Seen>) {
    let subject = secret.subject();
    let api = Api::<Secret>::namespaced(client.clone(), &options.target.namespace);
    let named = |seen: &Seen| {
        let is_on_host = |name: &String| secrets::folder(&options.state_dir).join(name).is_symlink();
        let name = secret.name(&seen.cache.resource.as_ref()?.spec);
        name.filter(|name| secret != CopiedSecret::Password || !is_on_host(name))
    };
    let mut changes = seen.subscribe();
    loop {
        let name = named(&changes.borrow_and_update());
        update(seen, options, |seen| seen.note(subject, None));
        let watching = async {
            if let Some(name) = &name {
                let mut states = states(api.clone(), name.clone());
                while let Some(state) = states.next().await {
                    let kept = secret.keep(&options.state_dir, name, state);
                    let trouble = kept.err().map(|error| format!("{error:#}"));
                    // While the resource cannot be read either, it is the API that fails and not a secret.
                    update(seen, options, |seen| {
                        seen.note(subject, trouble.filter(|_| !seen.troubles.contains_key("resource")))
                    });
                }
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = watching => {}
            _ = async { changes.wait_for(|seen| named(seen) != name).await.is_ok() } => {}
        }
        name.iter().for_each(|name| secret.release(&options.state_dir, name));
    }
}

fn trouble<K>(state: &State<K>, what: &str) -> Option<String> {
    match state {
        Ok(Some(_)) => None,
        Ok(None) => Some(format!("there is no {what}; what was last seen of it stays in force")),
        Err(error) => Some(format!("cannot watch {what}: {error}")),
    }
}

/// Checks the TLS secrets once the API has answered for all, and saves them on the host if they are valid.
fn take_secrets(seen: &mut Seen, options: &Options, secrets: &Secrets) {
    let Some(set) = seen.tls(options).and_then(|tls| secrets::read(&tls, secrets)) else { return };
    // While the resource cannot be read either, it is the API that fails and not a secret.
    let is_outage = seen.resource.is_none() && secrets.values().any(Result::is_err);
    seen.secret_problem = set.as_ref().err().filter(|_| !is_outage).map(ToString::to_string);
    if let Ok(set) = set {
        let kept = set.keep(&options.state_dir);
        seen.note("secrets", kept.err().map(|error| format!("{error:#}")));
        seen.secrets = Some(set.fingerprint());
    }
}
