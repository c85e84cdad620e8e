//! Watches every host, and the machine itself, and keeps the record.
//!
//! Each host has a writer of its own, so a gap in the writes means that no member at all took one.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::Client;
use etcd_warden::lab::{Lab, block_on, locked};
use tokio::time::timeout;

use crate::client::Connector;
use crate::record::{HOSTS, Host, Member, Record, Time, View};

const PERIOD: Duration = Duration::from_millis(100);
const CALL_LIMIT: Duration = Duration::from_millis(500);
/// About how often a write waits for a thread to be run, on its way from the client to a quorum and back.
const WAKE_UPS: u32 = 20;
/// That many wake-ups and an fsync, if together they run this much late, are a hiccup.
const HICCUP: Duration = Duration::from_millis(250);

pub struct Watcher {
    threads: Mutex<Vec<JoinHandle<Result<()>>>>,
    began: Instant,
    began_on_the_clock: jiff::Timestamp,
    record: Mutex<Record>,
    /// The highest raft term seen, and the leader's latest view in it.
    latest: Mutex<(u64, Option<View>)>,
    stop: AtomicBool,
}

impl Watcher {
    pub fn start(lab: &Lab) -> Result<Arc<Self>> {
        let watcher = Arc::new(Self {
            threads: Mutex::default(),
            began: Instant::now(),
            began_on_the_clock: jiff::Timestamp::now(),
            record: Mutex::default(),
            latest: Mutex::default(),
            stop: AtomicBool::new(false),
        });
        let (connector, urls) =
            (Connector::new(lab)?, HOSTS.map(|host| (host, lab.client_url(lab.node(host)))));
        let file = File::create(lab.dir().join("fsync-probe"))?;
        let (first, second) = (watcher.clone(), watcher.clone());
        let hosts = std::thread::spawn(move || {
            let each = urls.iter().map(|(host, url)| first.watch_host(&connector, *host, url));
            block_on(futures::future::try_join_all(each)).map(drop)
        });
        let machine = std::thread::spawn(move || second.watch_machine(&file));
        *locked(&watcher.threads) = vec![hosts, machine];
        Ok(watcher)
    }

    pub fn now(&self) -> Time {
        self.began.elapsed()
    }

    pub fn time_of(&self, instant: Instant) -> Time {
        instant.saturating_duration_since(self.began)
    }

    pub fn time_of_day(&self, time: jiff::Timestamp) -> Time {
        time.duration_since(self.began_on_the_clock).try_into().unwrap_or_default()
    }

    pub fn tell(&self, line: &str) {
        self.tell_at(self.now(), line);
    }

    pub fn view(&self) -> Result<View> {
        locked(&self.latest).1.clone().context("no leader was seen")
    }

    /// The hosts that have only just acknowledged a write.
    pub fn serving(&self) -> Vec<Host> {
        let (record, now) = (locked(&self.record), self.now());
        let is_recent = |times: &[Time]| times.last().is_some_and(|last| *last + CALL_LIMIT >= now);
        record.writes.iter().filter(|(_, times)| is_recent(times)).map(|(host, _)| *host).collect()
    }

    pub fn finish(&self) -> Result<Record> {
        let end = self.now();
        self.stop.store(true, Ordering::Relaxed);
        for thread in locked(&self.threads).drain(..) {
            thread.join().ok().context("the watcher panicked")??;
        }
        Ok(Record { end, ..std::mem::take(&mut locked(&self.record)) })
    }

    /// A line of the timeline. The time of day is there to find the place in the logs.
    fn tell_at(&self, at: Time, line: &str) {
        println!("{} {:7.1}  {line}", (self.began_on_the_clock + at).strftime("%T"), at.as_secs_f32());
    }

    async fn watch_host(&self, connector: &Connector, host: Host, url: &str) -> Result<()> {
        let mut client = connector.client(url).await?;
        while !self.stop.load(Ordering::Relaxed) {
            // Failures are what the faults are for; they show as gaps in the record.
            _ = timeout(CALL_LIMIT, self.look(&mut client, host)).await;
            if let Ok(Ok(_)) = timeout(CALL_LIMIT, client.put(format!("/pulse/{host}"), "", None)).await {
                locked(&self.record).writes.entry(host).or_default().push(self.now());
            }
            tokio::time::sleep(PERIOD).await;
        }
        Ok(())
    }

    async fn look(&self, client: &mut Client, host: Host) -> Result<()> {
        let status = client.status().await?;
        let header = status.header().context("no header")?;
        locked(&self.record).cluster_ids.insert(header.cluster_id());
        if status.leader() != header.member_id() {
            return Ok(());
        }
        let list = client.member_list().await?;
        let mut view = View { at: self.now(), leader: host, voters: vec![], learners: vec![] };
        for listed in list.members() {
            let host = listed.peer_urls().iter().find_map(|url| host_of(url)).context("no peer URL")?;
            let member = Member { id: listed.id(), host, has_started: !listed.name().is_empty() };
            if listed.is_learner() { &mut view.learners } else { &mut view.voters }.push(member);
        }
        view.voters.sort_by_key(|voter| voter.host);
        self.note(status.raft_term(), view);
        Ok(())
    }

    fn note(&self, term: u64, view: View) {
        let mut latest = locked(&self.latest);
        // A deposed leader may not know it yet.
        if term < latest.0 {
            return;
        }
        let is_same = |last: &View| {
            (last.leader, &last.voters, &last.learners) == (view.leader, &view.voters, &view.learners)
        };
        if !latest.1.as_ref().is_some_and(is_same) {
            if latest.1.as_ref().is_none_or(|last| last.to_string() != view.to_string()) {
                self.tell_at(view.at, &format!("    {view}"));
            }
            locked(&self.record).views.push(view.clone());
        }
        *latest = (term, Some(view));
    }

    /// Does what etcd does for a write, on the same disk, with no etcd in the way.
    fn watch_machine(&self, file: &File) -> Result<()> {
        let mut last = self.now();
        while !self.stop.load(Ordering::Relaxed) {
            (0..WAKE_UPS).for_each(|_| std::thread::sleep(PERIOD / WAKE_UPS));
            file.write_all_at(&last.as_nanos().to_le_bytes(), 0)?;
            file.sync_all()?;
            let now = self.now();
            if now - last > PERIOD + HICCUP {
                locked(&self.record).hiccups.push(last..now);
            }
            last = now;
        }
        Ok(())
    }
}

fn host_of(url: &str) -> Option<Host> {
    url.rsplit_once(':')?.0.rsplit_once('.')?.1.parse().ok()
}
