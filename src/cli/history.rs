//! `history`: the changes that the wardens recorded in etcd, and every node's journal, merged by time.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::output::Output;
use super::peers::Peers;
use super::table::table;
use super::warden::Warden;
use crate::api::{JOURNAL_ROUTE, Reply, Request};
use crate::model::Severity;
use crate::paint::warn;
use crate::store::HistoryCopy;
use crate::store::journal::{self, Entry, Kind};

/// How far apart two nodes may see one event: an idle warden looks every 5 s, and their clocks differ.
const SAME_EVENT: SignedDuration = SignedDuration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Only from this time on, such as 2026-01-02T03:04:05Z, or from this long ago, such as 12h
    #[arg(long, value_name = "TIME|DURATION", value_parser = parse_since)]
    since: Option<Timestamp>,
    #[command(flatten)]
    output: Output,
}

fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |span| Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN);
    let time = humantime::parse_duration(text.trim()).map(ago).ok().or_else(|| text.trim().parse().ok());
    time.ok_or("write a duration, such as 12h, or a time with its zone, such as 2026-01-02T03:04:05Z")
}

/// One event, as the first node to see it tells it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    time: Timestamp,
    node: String,
    also_seen_by: Vec<String>,
    severity: Severity,
    kind: String,
    message: String,
}

pub fn run(warden: Warden, args: &Args) -> Result<()> {
    let (mut lines, gaps) = gather(warden)?;
    warn(gaps);
    lines.retain(|line| Some(line.time) >= args.since);
    args.output.print(&lines, |lines| {
        let row = |line: &Line| {
            let nodes = [std::slice::from_ref(&line.node), &line.also_seen_by].concat().join(",");
            let severity =
                if line.severity == Severity::Info { "".into() } else { format!("{}: ", line.severity) };
            let event = format!("{severity}{}", line.message).replace(char::is_control, " ");
            [format!("{:.0}", line.time), nodes, event]
        };
        table(["TIME", "BY", "EVENT"], lines.iter().map(row))
    })
}

/// Every event that can be had, and a note on each source that is missing.
pub fn gather(warden @ Warden(state_dir): Warden) -> Result<(Vec<Line>, Vec<String>)> {
    let (peers, mut gaps) = (Peers::of(state_dir), vec![]);
    let changes = match warden.ask(&Request::History, Duration::ZERO) {
        Ok(Reply::History(changes)) => {
            gaps.extend(warden.status().ok().and_then(|status| status.last_known()));
            changes
        }
        Err(error) if peers.known.is_none() => return Err(error),
        answer => {
            let why = answer.err().map(|error| format!(": {error}")).unwrap_or_default();
            gaps.push(format!("the changes are as this node last knew them{why}"));
            HistoryCopy::peek(state_dir)
        }
    };
    let mut journals = peers.ask::<Vec<Entry>>(JOURNAL_ROUTE, |_| true)?;
    journals.insert(peers.own_name()?, Ok(journal::read(state_dir)));
    let change = |it: crate::store::Event| {
        (it.node, Entry { message: it.message, ..Entry::new(it.time, Severity::Info, Kind::Change, "") })
    };
    let mut entries: Vec<_> = changes.into_iter().map(change).collect();
    for (node, journal) in journals {
        match journal {
            Ok(journal) => entries.extend(journal.into_iter().map(|entry| (node.clone(), entry))),
            Err(why) => gaps.push(format!("the journal of {node} is missing: {why}")),
        }
    }
    Ok((merged(entries), gaps))
}

/// Sorts the entries by time, and makes one line of an event that several nodes saw.
fn merged(mut entries: Vec<(String, Entry)>) -> Vec<Line> {
    entries.sort_by_key(|(_, entry)| entry.time);
    let (mut lines, mut last_with) = (Vec::<Line>::new(), BTreeMap::new());
    for (node, entry) in entries {
        let is_seen_by_all = !entry.is(Kind::Command) && !entry.is(Kind::Change);
        let same =
            last_with.get(&entry.message).and_then(|index: &usize| lines.get_mut(*index)).filter(|line| {
                let is_new_witness = line.node != node && !line.also_seen_by.contains(&node);
                is_seen_by_all && is_new_witness && entry.time.duration_since(line.time) <= SAME_EVENT
            });
        match same {
            Some(line) => {
                line.also_seen_by.push(node);
                line.severity = line.severity.max(entry.severity);
            }
            None => {
                let (message, Entry { time, severity, kind, message: key, .. }) = (entry.text(), entry);
                last_with.insert(key, lines.len());
                lines.push(Line { time, node, also_seen_by: vec![], severity, kind, message });
            }
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_several_nodes_saw_is_one_line_and_what_happened_twice_is_two() {
        let entry = |node: &str, second, kind| {
            (
                node.to_owned(),
                Entry::new(Timestamp::from_second(second).unwrap(), Severity::Info, kind, <&str>::from(kind)),
            )
        };
        let seen = [("b", 3), ("a", 1), ("a", 5), ("b", 6), ("c", 60)]
            .map(|(it, at)| entry(it, at, Kind::QuorumLost));
        let asked = [("a", 2), ("b", 4)].map(|(node, at)| entry(node, at, Kind::Command));
        let show = |it: Line| format!("{} {}{}", it.time.as_second(), it.node, it.also_seen_by.concat());
        let lines: Vec<_> = merged([&seen[..], &asked].concat()).into_iter().map(show).collect();
        assert_eq!(lines, ["1 ab", "2 a", "4 b", "5 ab", "60 c"]);
    }
}
