//! Following every change of every key.
//!
//! etcd sends a watch that is up to date one message for each revision, which costs a busy cluster a tenth of
//! its writes. It sends one that is behind up to a thousand at once. So while the cluster is busy, the watch is
//! closed for a moment each time that it has caught up.

use std::time::Duration;

use etcd_client::{GetOptions, WatchOptions, WatchStream};
use tokio::time::Instant;

use super::client::QUERY;
use super::error::{Error, within};
use super::mvcc::Revision;
use super::{Client, Consistency};

/// A cluster is busy if it makes this many revisions within this time.
const BUSY: (usize, Duration) = (150, Duration::from_millis(300));
/// How long the watch stays closed. etcd then takes up to 100 ms more to serve it.
const REST: Duration = Duration::from_millis(120);

pub struct Changes {
    client: Client,
    /// `None` until it is opened, and while it rests.
    stream: Option<WatchStream>,
    /// The last revision that was handed on.
    last: i64,
    /// The revisions that have come since. The last may go on in the next fragment.
    unfinished: Vec<Revision>,
    /// How many were handed on since when.
    recent: (usize, Instant),
    opens_at: Instant,
}

impl Changes {
    /// Follows the revisions after `revision`. It fails if the member loses its leader.
    pub fn after(client: Client, revision: i64) -> Self {
        let now = Instant::now();
        Self { client, stream: None, last: revision, unfinished: vec![], recent: (0, now), opens_at: now }
    }

    /// The next whole revisions, which may be none. `None` if they have been compacted. It may be cancelled.
    pub async fn next(&mut self) -> Result<Option<Vec<Revision>>, Error> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self.stream.insert(self.open().await?),
        };
        let ended = |why: &str| Error::Failed(format!("it ended the watch {why}").trim_end().into());
        let answer = stream.message().await?.ok_or_else(|| ended(""))?.0;
        if answer.compact_revision != 0 {
            return Ok(None);
        }
        if answer.canceled {
            return Err(ended(&answer.cancel_reason));
        }
        let seen_at = jiff::Timestamp::now().as_millisecond();
        for event in answer.events {
            let number = event.kv.as_ref().map_or(0, |pair| pair.mod_revision);
            match self.unfinished.last_mut().filter(|last| last.number == number) {
                Some(last) => last.events.push(event),
                None => {
                    self.unfinished.push(Revision { number, seen_at, events: vec![event], leases: vec![] })
                }
            }
        }
        let whole = self.unfinished.len().saturating_sub(answer.fragment.into());
        let new: Vec<_> = self.unfinished.drain(..whole).filter(|it| it.number > self.last).collect();
        self.last = new.last().map_or(self.last, |last| last.number);
        self.recent.0 += new.len();
        if !new.is_empty() && !answer.fragment && answer.header.is_some_and(|it| it.revision <= self.last) {
            self.rest_if_busy();
        }
        Ok(Some(new))
    }

    async fn open(&self) -> Result<WatchStream, Error> {
        tokio::time::sleep_until(self.opens_at).await;
        // A watch is not made again when it is refused, so this renews the token first.
        if let Err(denial @ Error::Denied(_)) =
            self.client.get("health", GetOptions::new().with_count_only(), Consistency::Local).await
        {
            return Err(denial);
        }
        // From one revision early: a compaction at the first one would hide its deletions, with no error.
        let options = WatchOptions::new().with_all_keys().with_start_revision(self.last).with_fragment();
        // Before 3.4 etcd sends no fragments.
        let mut client = self.client.led.watch_client().max_decoding_message_size(usize::MAX);
        within(QUERY, client.watch("", Some(options))).await
    }

    fn rest_if_busy(&mut self) {
        let ((count, since), (many, period)) = (self.recent, BUSY);
        if since.elapsed() <= period && count < many {
            return;
        }
        if count as f64 / since.elapsed().as_secs_f64() >= many as f64 / period.as_secs_f64() {
            (self.stream, self.opens_at) = (None, Instant::now() + REST);
        }
        self.recent = (0, Instant::now());
    }
}
