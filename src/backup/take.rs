//! One backup from start to end: name it, stream it from a member that the others agree with, and prune.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::copy::{self, Source};
use super::name::Name;
use super::{Progress, Shelf, Snapshot, Stored, compare};
use crate::etcd::{Client, Dialer};
use crate::plan::MemberId;
use crate::plan::upkeep::BackupOrder;

/// An order, with what it takes to carry it out away from the warden's loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub order: BackupOrder,
    /// The members' client URLs.
    pub routes: BTreeMap<MemberId, String>,
    pub scheduled: bool,
}

#[derive(Serialize)]
pub struct Taken {
    pub location: String,
    #[serde(flatten)]
    pub snapshot: Snapshot,
    pub member: String,
    #[serde(flatten)]
    pub name: Name,
    /// The members that were passed over.
    pub outvoted: Vec<String>,
    #[serde(skip)]
    pub unpruned: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("its data differs from the majority's")]
struct Outvoted;

impl Errand {
    pub async fn run(&self, dialer: &Dialer, shelf: &Shelf, progress: &Progress) -> Result<Taken> {
        let before = if shelf.file.is_some() { vec![] } else { shelf.list().await? };
        let name = self.name_after(&before)?;
        let file = shelf.file.clone().unwrap_or_else(|| name.to_string());
        let mut outvoted = vec![];
        for (id, member) in self.order.sources.iter().cloned() {
            let (snapshot, is_split) = match self.stream(dialer, id, shelf, &file, progress).await {
                Ok(streamed) => streamed,
                Err(error) if error.is::<Outvoted>() => {
                    outvoted.push(member);
                    continue;
                }
                Err(error) => return Err(error.context(format!("nothing was saved from {member}"))),
            };
            // The older backups may be the only ones from before the members came to differ.
            let unpruned = match is_split {
                true => Some("the members' data differs, and no majority agrees".into()),
                false => self.prune(shelf, &before).await.err().map(|error| format!("{error:#}")),
            };
            return Ok(Taken {
                location: shelf.folder.locate(&file),
                snapshot,
                member,
                name,
                outvoted,
                unpruned,
            });
        }
        bail!("nothing was saved: the data of {} differs from the majority's", outvoted.join(" and "))
    }

    fn name_after(&self, before: &[Stored]) -> Result<Name> {
        let highest = before.iter().map(|stored| stored.name.serial).fold(self.order.after, u64::max);
        Ok(Name {
            serial: highest
                .checked_add(1)
                .context("a backup there has the highest possible number; move it away")?,
            time: Timestamp::from_second(Timestamp::now().as_second())?,
            cluster: self.order.cluster.clone(),
            cluster_id: self.order.cluster_id,
            scheduled: self.scheduled,
        })
    }

    async fn client(&self, dialer: &Dialer, id: MemberId) -> Result<Client> {
        Ok(Client::new(dialer, self.routes.get(&id).context("it has not answered")?).await?)
    }

    /// The hashes are compared while it streams, so that the check costs no time.
    /// Also says whether the members differ with no majority to decide.
    async fn stream(
        &self,
        dialer: &Dialer,
        id: MemberId,
        shelf: &Shelf,
        file: &str,
        progress: &Progress,
    ) -> Result<(Snapshot, bool)> {
        let client = self.client(dialer, id).await?;
        // etcd gives a snapshot with no quorum too, of any age.
        client.quorum_read().await.context("it is not in touch with a quorum")?;
        let source = Source::member(&client).await?;
        let draft = shelf.folder.draft(file, source.size).await?;
        let mut is_split = false;
        let agreement = async { self.require_agreement(dialer, id).await.map(|split| is_split = split) };
        let snapshot = copy::publish(source, draft, agreement, progress).await?;
        Ok((snapshot, is_split))
    }

    async fn require_agreement(&self, dialer: &Dialer, source: MemberId) -> Result<bool> {
        let Some(panel) = &self.order.panel else { return Ok(false) };
        let mut members = vec![];
        for id in &panel.members {
            members.push((*id, self.client(dialer, *id).await?));
        }
        let found = compare(&members, panel.voters).await.found;
        if found.outvoted.contains(&source) {
            bail!(Outvoted);
        }
        Ok(found.split)
    }

    async fn prune(&self, shelf: &Shelf, before: &[Stored]) -> Result<()> {
        for old in self.surplus(before) {
            shelf.folder.delete(&old.name.to_string()).await?;
        }
        Ok(())
    }

    /// Of those that were there before the new one, only this very cluster's scheduled backups.
    fn surplus<'a>(&self, before: &'a [Stored]) -> impl Iterator<Item = &'a Stored> + Send {
        let BackupOrder { cluster, cluster_id, keep, .. } = &self.order;
        let is_ours = move |Stored { name, .. }: &&Stored| {
            name.scheduled && (&name.cluster, &name.cluster_id) == (cluster, cluster_id)
        };
        before.iter().rev().filter(is_ours).skip(keep.map_or(usize::MAX, |keep| keep.saturating_sub(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::ClusterId;
    use crate::spec::Location;

    #[tokio::test]
    async fn retention_goes_by_serial_and_takes_only_this_clusters_scheduled_backups() {
        let dir = tempfile::tempdir().unwrap();
        let files = [
            "etcd-000001-20990101T000000Z-c1-auto.db",
            "etcd-000002-20260101T000000Z-c1-manual.db",
            "etcd-000003-20260101T000000Z-c2-auto.db",
            "other-000004-20260101T000000Z-c1-auto.db",
            "etcd-000005-20260101T000000Z-c1-auto.db",
            "etcd-000006-19990101T000000Z-c1-auto.db",
            "etcd-000000-20260101T000000Z-c1-auto.db.bak",
        ];
        files.iter().for_each(|file| std::fs::write(dir.path().join(file), "").unwrap());
        let location = Location::Path(format!("{}/", dir.path().display()));
        let before = Shelf::open(&location, &super::super::Access::from_env()).unwrap().list().await.unwrap();
        let errand = |keep| Errand {
            order: BackupOrder {
                cluster: "etcd".into(),
                cluster_id: ClusterId(0xc1),
                sources: vec![],
                panel: None,
                after: 2,
                keep,
            },
            routes: BTreeMap::new(),
            scheduled: true,
        };
        let pruned = |keep| errand(keep).surplus(&before).map(|old| old.name.serial).collect::<Vec<_>>();
        assert_eq!([None, Some(4), Some(3), Some(1)].map(pruned), [vec![], vec![], vec![1], vec![6, 5, 1]]);
        assert_eq!(errand(None).name_after(&before).unwrap().serial, 7);
    }
}
