//! Carrying out an `EtcdRestore`, by the requests that the `restore` command makes.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::link::{Link, POLL, insist, reason};
use crate::JOURNAL;
use crate::api::{RecoveryAnswer, RecoveryAsk, Reply, Request};
use crate::backup::{self, BackupStore, Identities, Target};
use crate::fs::{remove_durably, write_atomically};
use crate::model::resources::{EtcdRestore, RestoreStatus};
use crate::model::{ClusterId, EpochId};
use crate::node::on_thread;
use crate::plan::recovery::request::{RecoveryRequest, Snapshot};
use crate::plan::resources::Place;
use crate::plan::resources::restore::{Attempt, Settlement, epoch_id};

/// The file that holds the attempt until its result is in the API. It never makes a warden restore.
fn file(link: &Link) -> PathBuf {
    link.options.state_dir.join("restore-resource.json")
}

/// The attempt of an earlier run of this warden, if its result has yet to be written.
pub fn left_behind(link: &Link) -> Option<Attempt> {
    serde_json::from_slice(&fs::read(file(link)).ok()?).ok()
}

/// Saves the attempt, and marks the resource as running here unless it has changed.
pub async fn claim(link: &Link, object: &EtcdRestore, running: &RestoreStatus) -> Result<Attempt> {
    let (attempt, path) = (Attempt::of(object), file(link));
    let saved = write_atomically(&path, &serde_json::to_vec(&attempt)?, 0o600);
    saved.with_context(|| {
        format!("EtcdRestore {} cannot begin: cannot write {}", object.name, path.display())
    })?;
    link.restores.write_status(object, running).await.inspect_err(|_| _ = fs::remove_file(&path))?;
    Ok(attempt)
}

/// Restores, and writes the result. `confirmed` is the cluster that is to be replaced, and the annotation.
pub async fn carry_out(link: Link, attempt: Attempt, place: Place, confirmed: (ClusterId, String)) {
    tracing::info!(target: JOURNAL, "EtcdRestore {} is confirmed; fetching {}", attempt.name, place.path());
    let begun = begin(&link, &attempt, place, &confirmed).await;
    // A request that got no answer may have been taken, so the loop has the last word either way.
    let outcome = follow(&link, epoch_id(&attempt.uid)).await;
    let outcome = outcome.map_err(|why| reason(&begun.err().unwrap_or(anyhow::Error::msg(why))));
    settle(&link, &attempt, outcome).await;
}

/// Writes the result of an attempt that an earlier run began. Past a certain point the loop completes it.
pub async fn resume(link: Link, attempt: Attempt) {
    let id = epoch_id(&attempt.uid);
    let outcome = follow(&link, id).await;
    if outcome.is_err()
        && let Ok(download) = inbox(&link, id).await
    {
        fs::remove_file(download).ok();
    }
    let outcome = outcome.map_err(|_| format!("the warden on {} was restarted", link.options.node));
    settle(&link, &attempt, outcome).await;
}

async fn begin(link: &Link, attempt: &Attempt, place: Place, confirmed: &(ClusterId, String)) -> Result<()> {
    let id = epoch_id(&attempt.uid);
    let request = |source, size| RecoveryRequest {
        id,
        confirm: link.options.target.name.clone(),
        assumed_down: [].into(),
        snapshot: Some(Snapshot { source, has_hash: true, size, ..Snapshot::default() }),
    };
    // A refusal should not come only after a long download.
    submit(link, RecoveryAsk::Preview(request(place.path(), None)), confirmed).await?;
    let credentials = link.credentials("restore", &place).await?;
    let (briefing, access) = (link.briefing(false).await?, credentials.access.clone());
    // The loop takes the file away as it begins. Otherwise it is deleted here.
    let staged = tempfile::TempPath::try_from_path(inbox(link, id).await?)?;
    let path = staged.to_path_buf();
    let verified = on_thread(async move || {
        let store = match place.is_folder() {
            true => BackupStore::open(&place.location, &access)?,
            false => BackupStore::open_object(&place.location, None, &access)?,
        };
        let identities = Identities::of_spec(briefing.backup.as_ref(), &briefing.secrets_dir);
        backup::fetch(&store.with_identities(identities), &briefing.lineage, Target::Newest, &path).await
    })
    .await?;
    if let Ok(found) = link.restores.get(&attempt.name).await {
        let is_wanted = found.is_some_and(|found| attempt.is_running(&found, &link.options.node));
        ensure!(is_wanted, "the resource was deleted or given up while the snapshot was fetched");
    }
    submit(link, RecoveryAsk::Begin(request(verified.location, Some(staged.metadata()?.len()))), confirmed)
        .await
}

/// Previews or begins the restore, unless the confirmation has become void.
async fn submit(link: &Link, ask: RecoveryAsk, (cluster, confirmation): &(ClusterId, String)) -> Result<()> {
    let is_still_confirmed = || {
        let now = link.handle.status.borrow().as_ref().and_then(|status| status.cluster_id);
        ensure!(now == Some(*cluster), "cluster {cluster}, for which it was confirmed, has been replaced");
        let seen = link.seen.borrow();
        let is_withdrawn =
            seen.resource.as_ref().is_some_and(|it| it.confirmation.as_ref() != Some(confirmation));
        ensure!(!is_withdrawn, "its confirmation was withdrawn");
        Ok(())
    };
    match link.ask(Request::Recovery(ask), is_still_confirmed).await? {
        Reply::Recovery(RecoveryAnswer::Briefed { refusal: None, .. }) => Ok(()),
        Reply::Recovery(RecoveryAnswer::Briefed { refusal: Some(why), .. }) => bail!(why),
        _ => bail!("the warden gave no briefing"),
    }
}

async fn inbox(link: &Link, id: EpochId) -> Result<PathBuf> {
    match link.ask(Request::Recovery(RecoveryAsk::Inbox(id)), || Ok(())).await? {
        Reply::Recovery(RecoveryAnswer::Inbox(path)) => Ok(path),
        _ => bail!("the warden named no place"),
    }
}

/// Waits until the epoch serves, and returns its cluster ID, or why it never will.
async fn follow(link: &Link, id: EpochId) -> Result<ClusterId, String> {
    loop {
        match link.handle.ask(Request::Recovery(RecoveryAsk::Progress(id))).await {
            Reply::Recovery(RecoveryAnswer::Serving { cluster, .. }) => return Ok(cluster),
            Reply::Recovery(RecoveryAnswer::Failed(why)) => return Err(why),
            _ => tokio::time::sleep(POLL).await,
        }
    }
}

/// Shows the result in the API, whenever that is back, and then forgets the attempt.
async fn settle(link: &Link, attempt: &Attempt, outcome: Result<ClusterId, String>) {
    let Attempt { name, spec, .. } = attempt;
    match &outcome {
        Ok(cluster) => {
            tracing::info!(target: JOURNAL, "EtcdRestore {name} has succeeded: cluster {cluster} serves")
        }
        Err(why) => tracing::warn!(target: JOURNAL, "EtcdRestore {name} has failed: {why}"),
    }
    insist(|| async {
        let cluster = link.handle.status.borrow().as_ref().and_then(|status| status.cluster_id);
        if outcome.as_ref().is_ok_and(|restored| cluster.is_some_and(|now| now != *restored)) {
            // Another restore has come since, so this result would mislead.
            return Ok(());
        }
        for _ in 0..2 {
            let found = link.restores.get(name).await?;
            match (attempt.settle(&outcome, found.as_ref(), &link.options.node), &found) {
                (Settlement::PutBack, _) => link.restores.put(name, spec, found.as_ref()).await?,
                (Settlement::Write(status), Some(found)) => {
                    return link.restores.write_status(found, &status).await;
                }
                _ => break,
            }
        }
        Ok(())
    })
    .await;
    if let Err(error) = remove_durably(&file(link)) {
        tracing::warn!("{error:#}");
    }
}
