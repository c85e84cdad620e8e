//! The last events, which are kept beside the live records so that no pass has to read them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Unreadable};
use super::keys::HISTORY;
use crate::etcd::Error;

const KEPT: usize = 100;
const LONGEST_NOTE: usize = 1000;

/// One line of `history`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    /// The node whose warden recorded it.
    pub node: String,
    pub message: String,
}

impl Event {
    /// The name and the ID of the member whose removal it records, in the words of every release.
    pub fn removed_member(&self) -> Option<[&str; 2]> {
        Some(self.message.strip_prefix("removed ")?.strip_suffix(')')?.rsplit_once(" (")?.into())
    }
}

/// Decodes the stored history. A damaged one is begun afresh: it must not stand in the way of a repair.
pub(super) fn events(stored: &[u8]) -> Result<Vec<Event>, Error> {
    match envelope::open(stored) {
        Err(newer @ Unreadable::Newer(_)) => Err(Error::Failed(format!("{HISTORY}: {newer}"))),
        events => Ok(events.unwrap_or_default()),
    }
}

pub(super) fn with_note(stored: &[u8], node: &str, note: &str) -> Result<Vec<Event>, Error> {
    let mut events = events(stored)?;
    append(&mut events, node, note);
    Ok(events)
}

pub(super) fn append(events: &mut Vec<Event>, node: &str, note: &str) {
    let message = note.chars().take(LONGEST_NOTE).collect();
    events.push(Event { time: Timestamp::now(), node: node.into(), message });
    events.drain(..events.len().saturating_sub(KEPT));
}
