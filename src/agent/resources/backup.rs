//! Taking the backup that an `EtcdBackup` asks for.

use anyhow::{Context, Result};

use super::link::{Link, insist, now, reason};
use crate::JOURNAL;
use crate::api::Briefing;
use crate::backup::{Access, BackupStore, Progress, Series};
use crate::etcd::Client;
use crate::model::resources::EtcdBackup;
use crate::node::on_thread;
use crate::plan::resources::backup::{Taken, Work, ended};
use crate::problem::Problem;
use crate::spec::Bytes;

/// Takes the backup, and writes the result to the resource.
pub async fn carry_out(link: Link, object: EtcdBackup, work: Work) {
    let outcome = take(&link, work).await.map_err(|error| reason(&error));
    if let Some(why) = outcome.as_ref().err().filter(|why| object.status.reason.as_ref() != Some(why)) {
        tracing::warn!("EtcdBackup {} has failed: {why}", object.name);
    }
    let time = now();
    insist(|| async {
        match link.backups.get(&object.name).await?.filter(|found| found.uid == object.uid) {
            Some(found) => link.backups.write_status(&found, &ended(&found.status, &outcome, time)).await,
            None => Ok(()),
        }
    })
    .await;
}

async fn take(link: &Link, work: Work) -> Result<Taken> {
    let credentials = link.credentials("backup", &work.place).await?;
    let (briefing, access) = (link.briefing(true).await?, credentials.access.clone());
    // The spec in force, which has the say on encryption, may lag behind the resource.
    work.place.require_fit_for_backup(briefing.backup.as_ref())?;
    on_thread(async move || save(briefing, access, work).await).await
}

async fn save(briefing: Briefing, access: Access, work: Work) -> Result<Taken> {
    let Work { place, timeout, is_periodic, keep } = work;
    let dialer = briefing.dialer()?;
    let job = briefing.backup_job.context("the warden named no member")?;
    let url = job.order.sources.first().and_then(|(id, _)| job.routes.get(id));
    let source = Client::new(&dialer, url.context("no member has answered")?).await?.status().await?;

    let series = Series::of(&place.path());
    let name = is_periodic.then(|| series.name(source.revision, now()));
    let store = BackupStore::open_object(&place.location, name.as_deref(), &access)?;
    let too_slow = |_| {
        let message = format!("the backup took more than {}", humantime::format_duration(timeout));
        Problem::new(message, "raise backupPolicy.timeoutInSecond")
    };
    let progress = Progress::hidden();
    let saved =
        tokio::time::timeout(timeout, job.run(&dialer, &store, &progress)).await.map_err(too_slow)??;
    let (location, size) = (&saved.location, Bytes(saved.snapshot.size));
    tracing::info!(target: JOURNAL, sha256 = saved.snapshot.sha256, "saved {size} from {} to {location}", saved.member);

    if let Some(keep) = keep.filter(|_| is_periodic && saved.unpruned.is_none())
        && let Err(error) = series.prune(&store, keep).await
    {
        tracing::warn!("cannot prune the backups before {location}: {error:#}");
    }
    let path = location.split_once("://").map_or(&**location, |(_, path)| path).into();
    Ok(Taken { path, version: source.version, revision: source.revision })
}
