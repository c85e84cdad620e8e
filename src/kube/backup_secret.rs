//! The secret with the credentials for S3, kept on the host so that backups and restores need no API server.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tokio::sync::watch;

use super::seen::{Seen, states, update};
use super::{Options, secrets};
use crate::fs::write_atomically;
use crate::problem::Problem;

const SUBJECT: &str = "backup secret";

/// Watches the secret that the spec's backup names, and copies it to the host. Never returns.
pub async fn follow(client: Client, options: &Options, seen: &watch::Sender<Seen>) {
    let api = Api::<Secret>::namespaced(client, &options.target.namespace);
    let named = |seen: &Seen| seen.cache.resource.as_ref()?.spec.backup.as_ref()?.s3.aws_secret.clone();
    let mut changes = seen.subscribe();
    loop {
        let name = named(&changes.borrow_and_update());
        update(seen, options, |seen| seen.note(SUBJECT, None));
        let watching = async {
            if let Some(name) = &name {
                let mut states = states(api.clone(), name.clone());
                while let Some(state) = states.next().await {
                    // While the resource cannot be read either, it is the API that fails and not a secret.
                    let trouble = take(&options.state_dir, name, state);
                    update(seen, options, |seen| {
                        seen.note(SUBJECT, trouble.filter(|_| !seen.troubles.contains_key("resource")))
                    });
                }
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = watching => {}
            _ = async { changes.wait_for(|seen| named(seen) != name).await.is_ok() } => {}
        }
    }
}

/// Saves the secret if it could be read, and returns what is wrong, if anything. The last copy stays in use.
fn take(state_dir: &Path, name: &str, state: Result<Option<Secret>, String>) -> Option<String> {
    let (fault, fix) = match state {
        Ok(Some(secret)) => {
            let kept = keep(&secrets::folder(state_dir).join(name), &secret);
            return kept.err().map(|error| format!("{error:#}"));
        }
        Ok(None) => ("does not exist".into(), "create it in the resource's namespace"),
        Err(error) => {
            (format!("cannot be read: {error}"), "add its name to the secrets in the warden's Role")
        }
    };
    Some(Problem::new(format!("the secret {name} {fault}"), fix).into())
}

/// Writes the secret's keys that backups use to `dir`.
/// A key that has left the secret, such as a token, is removed from the copy too.
fn keep(dir: &Path, secret: &Secret) -> Result<()> {
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        crate::backup::secret_keys().try_for_each(|key| {
            let (path, value) = (dir.join(key), secret.data.as_ref().and_then(|data| data.get(key)));
            match (value, fs::read(&path).ok()) {
                (Some(value), kept) if kept.as_ref() != Some(&value.0) => {
                    write_atomically(&path, &value.0, 0o600)
                }
                (None, Some(_)) => fs::remove_file(path),
                _ => Ok(()),
            }
        })
    };
    write().with_context(|| format!("cannot write to {}", dir.display()))
}
