//! Whose data `recover` goes on from, and what it may lack.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::inventory::Inventory;
use crate::model::{DataStatus, Guard, KnownCluster, LogEnd, Node, RecoveryStatus};

/// A reached node whose member's data is usable.
#[derive(Clone, Copy)]
pub struct Survivor<'a> {
    pub status: &'a RecoveryStatus,
    pub known: &'a KnownCluster,
    pub log: LogEnd,
}

impl Survivor<'_> {
    pub fn node(&self) -> &str {
        &self.status.node.name
    }

    /// The key that orders data from oldest to newest: the epoch, and then raft's own order of logs.
    fn age(&self) -> (u32, u64, u64) {
        (self.known.epoch.number, self.log.term, self.log.index)
    }
}

/// The survivors, newest first. Among equals this node comes first.
pub fn ranked<'a>(inventory: &'a Inventory, may_serve: impl Fn(&Node) -> bool) -> Vec<Survivor<'a>> {
    let survivor = |status: &'a RecoveryStatus| match (&status.data_status, &status.known) {
        (DataStatus::Log(log), Some(known)) => Some(Survivor { status, known, log: *log }),
        _ => None,
    };
    let candidates = inventory.reached().filter(|it| may_serve(&it.node));
    let mut survivors: Vec<_> = candidates.filter_map(survivor).collect();
    if Guard::NewestSurvivor.is_on() {
        survivors.sort_by_key(|survivor| Reverse(survivor.age()));
    }
    survivors
}

/// A reached node that sees a quorum, which rules `recover` out.
pub fn with_quorum<'a>(inventory: &'a Inventory) -> Option<&'a RecoveryStatus> {
    inventory.reached().find(|status| status.quorum && Guard::RecoverOnlyWithoutQuorum.is_on())
}

/// One line for each node that has data, and then one on what may be lost.
pub fn account(inventory: &Inventory, survivors: &[Survivor]) -> Vec<String> {
    let newest = survivors.first();
    let line = |status: &RecoveryStatus| {
        let node = &status.node.name;
        let state = match (&status.data_status, survivors.iter().find(|it| it.node() == node), newest) {
            (DataStatus::Nothing | DataStatus::Unread, ..) => return None,
            (DataStatus::Unusable(why), ..) => format!("not usable: {why}"),
            (_, Some(survivor), Some(newest)) => describe(survivor, newest),
            _ => "left out by --assume-down".into(),
        };
        Some(format!("{node}: {state}"))
    };
    let loss = newest.map(|newest| loss(inventory, survivors, newest));
    inventory.reached().filter_map(line).chain(loss).collect()
}

fn describe(survivor: &Survivor, newest: &Survivor) -> String {
    let LogEnd { term, index, written } = survivor.log;
    let rank = match survivor.age() {
        _ if survivor.node() == newest.node() => "has the newest data",
        age if age == newest.age() => "has the same data",
        _ => "has older data",
    };
    format!("{rank}, up to log entry {index} of term {term}, last written to at {written:.0}")
}

/// Says which writes may be lost.
/// Each acknowledged write is on a majority. Unless the missing voters are one, the newest survivor has it.
fn loss(inventory: &Inventory, survivors: &[Survivor], newest: &Survivor) -> String {
    let present: BTreeSet<_> = survivors.iter().filter_map(|survivor| survivor.status.member).collect();
    let lists = inventory.member_lists().into_iter().filter(|(cluster, _)| *cluster == newest.known.id);
    let mut missing_majorities = lists.filter_map(|(_, members)| {
        let voters = members.iter().filter(|member| member.is_voter());
        let missing = voters.clone().filter(|voter| !present.contains(&voter.id));
        let missing: Vec<_> = missing.map(|voter| voter.label()).collect();
        (missing.len() > voters.count() / 2).then_some(missing)
    });
    match missing_majorities.next_back() {
        Some(missing) => format!(
            "may be lost: any write after entry {} that {} acknowledged without {}",
            newest.log.index,
            missing.join(" and "),
            newest.node()
        ),
        None => "no acknowledged write is lost: each majority of the last known voters has a survivor".into(),
    }
}
