//! The upkeep's effects. Its calls may take minutes, so each runs beside the loop and wakes it at its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{Notify, oneshot};

use super::act::Failure;
use super::warden::Warden;
use super::{JOURNAL, scheduled_backup};
use crate::backup::{self, Errand};
use crate::etcd::Client;
use crate::plan::upkeep::{BackupOrder, Chore, Panel};
use crate::plan::*;

#[derive(Default)]
pub struct Jobs {
    compaction: Runner<Result<(), String>>,
    defrag: Runner<Result<(), String>>,
    backup: Runner<Result<BackupRecord, String>>,
    comparison: Runner<Comparison>,
}

struct Runner<T>(Option<(oneshot::Receiver<T>, Instant)>);

impl<T> Default for Runner<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Runner<T> {
    fn start(&mut self, wake: Arc<Notify>, work: impl Future<Output = T> + Send + 'static) {
        let (sender, receiver) = oneshot::channel();
        tokio::spawn(async move {
            sender.send(work.await).ok();
            wake.notify_one();
        });
        self.0 = Some((receiver, Instant::now()));
    }

    fn collect(&mut self, job: &mut Job<T>) {
        let Some((receiver, began)) = &mut self.0 else { return };
        *job = match receiver.try_recv() {
            Ok(outcome) => Job::Ended { outcome, took: began.elapsed(), ago: Duration::ZERO },
            Err(oneshot::error::TryRecvError::Empty) => return,
            Err(oneshot::error::TryRecvError::Closed) => Job::Idle,
        };
        self.0 = None;
    }
}

impl Jobs {
    pub fn collect(&mut self, chores: &mut Chores) {
        self.compaction.collect(&mut chores.compaction);
        self.defrag.collect(&mut chores.defrag);
        self.backup.collect(&mut chores.backup);
        self.comparison.collect(&mut chores.comparison);
    }
}

impl Warden {
    pub async fn do_chore(&mut self, chore: &Chore) -> Result<(), Failure> {
        let wake = self.handle.wake.clone();
        match chore {
            &Chore::Compact { member, revision } => {
                let client = self.client_of(member).await?;
                self.jobs.compaction.start(wake, async move {
                    client.compact(revision).await.map_err(|error| error.to_string())
                });
            }
            Chore::Defragment(member) => {
                let client = self.client_of(*member).await?;
                self.require_fresh_evidence()?;
                self.jobs.defrag.start(wake, defragment(client));
            }
            Chore::Disarm { via, alarm, then } => {
                self.require_fresh_evidence()?;
                self.client_of(*via).await?.disarm(alarm.into()).await?;
                self.world.chores.begin(chore);
                return self.commit(then).await;
            }
            Chore::Compare(Panel { members, voters }) => {
                let (mut clients, voters) = (vec![], *voters);
                for id in members {
                    clients.push((*id, self.client_of(*id).await?));
                }
                self.jobs.comparison.start(wake, async move { backup::compare(&clients, voters).await });
            }
            Chore::BackUp(order) => {
                let spec = self
                    .world
                    .spec()
                    .and_then(|spec| spec.backup.clone())
                    .context("the spec has no backup")?;
                let (errand, dialer) =
                    (self.errand(order.clone(), true), self.surveyor.pool.dialer().clone());
                let (node, secrets_dir) = (self.options.node_name.clone(), self.options.secrets_dir.clone());
                self.jobs.backup.start(wake, scheduled_backup::run(errand, dialer, spec, secrets_dir, node));
            }
        }
        self.world.chores.begin(chore);
        Ok(())
    }

    pub fn errand(&self, order: BackupOrder, scheduled: bool) -> Errand {
        Errand { order, routes: self.survey.routes.clone().into_iter().collect(), scheduled }
    }

    pub async fn client_of(&self, member: MemberId) -> Result<Client, Failure> {
        let url = self.survey.routes.get(&member).context("the member to ask has not answered")?;
        Ok(self.surveyor.pool.client(url).await?)
    }
}

async fn defragment(client: Client) -> Result<(), String> {
    let began = Instant::now();
    let outcome = client.defragment().await.map_err(|error| error.to_string());
    if outcome.is_ok() {
        tracing::info!(target: JOURNAL, "the defragmentation took {:.1?}", began.elapsed());
    }
    outcome
}
