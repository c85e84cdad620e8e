//! One node's part of a bundle. Whatever may be secret is taken out here, before it leaves the node.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::{Handle, Reply, Request};
use crate::node::{Holding, destination_folder, on_thread};
use crate::spec::Spec;
use crate::store::StateDir;

const LINES: usize = 200;
const LONGEST_LINE: usize = 1000;
/// Less than the life of a connection to the warden port.
const LIMIT: Duration = Duration::from_secs(4);
/// A shorter value is no secret, and hiding it would hide common words.
const SHORTEST_SECRET: usize = 6;

static LAST_LINES: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// Keeps the end of the warden's log in memory, since only the runtime knows where standard error leads.
pub struct LogTail;

impl io::Write for LogTail {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let mut lines = LAST_LINES.lock().unwrap_or_else(PoisonError::into_inner);
        lines.push_back(String::from_utf8_lossy(entry).trim_end().into());
        if lines.len() > LINES {
            lines.pop_front();
        }
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnostics {
    pub version: String,
    pub kernel: String,
    /// These three are as their release has them.
    pub status: Value,
    pub live_spec: Value,
    pub spec_file: Value,
    /// `None` if a disk was too slow.
    pub holdings: Option<Vec<Holding>>,
    pub warden_log: Vec<String>,
    /// `None` if the warden was too busy to read it.
    pub member_log: Option<Vec<String>>,
}

impl Handle {
    pub async fn diagnostics(&self) -> serde_json::Result<Value> {
        let node_state = StateDir::peek_node_state(&self.places.state_dir).unwrap_or_default();
        let live = node_state.cluster.as_ref().map(|known| Spec::clone(&known.desired.spec));
        let file = self.inputs.borrow().source.as_ref().map(|source| Spec::clone(&source.spec));
        let running = node_state.member.as_ref().map(|own| own.settings.as_spec());
        let (places, destination) = (self.places.clone(), live.as_ref().and_then(destination_folder));
        // The destination may be a mount that hangs.
        let holdings = on_thread(async move || Ok(places.holdings(destination.as_deref())));
        let (member_log, holdings) =
            tokio::join!(timeout(LIMIT, self.ask(Request::MemberLog)), timeout(LIMIT, holdings));
        let member_log = if let Ok(Reply::MemberLog(text)) = member_log { Some(text) } else { None };
        let mut diagnostics = serde_json::to_value(Diagnostics {
            version: env!("CARGO_PKG_VERSION").into(),
            kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into(),
            status: serde_json::to_value(&*self.status.borrow())?,
            live_spec: serde_json::to_value(live.as_ref().map(Spec::redacted))?,
            spec_file: serde_json::to_value(file.as_ref().map(Spec::redacted))?,
            holdings: holdings.ok().and_then(Result::ok),
            warden_log: LAST_LINES
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .iter()
                .map(|it| cut(it))
                .collect(),
            member_log: member_log.map(|text| {
                // The first line may begin anywhere, also inside a value.
                let lines: Vec<_> = text.lines().skip(1).map(without_data).collect();
                lines[lines.len().saturating_sub(LINES)..].into()
            }),
        })?;
        hide_values(&mut diagnostics, [&live, &file, &running].into_iter().flatten());
        Ok(diagnostics)
    }
}

fn cut(line: &str) -> String {
    line.chars().take(LONGEST_LINE).collect()
}

/// Hides the value of each variable and annotation of `specs`, wherever an error has repeated it.
pub fn hide_values<'a>(document: &mut Value, specs: impl IntoIterator<Item = &'a Spec>) {
    fn hide(document: &mut Value, secrets: &BTreeSet<&String>) {
        match document {
            // In reverse, so that a value goes before another that it begins with.
            Value::String(text) => secrets.iter().rev().for_each(|it| *text = text.replace(*it, "(hidden)")),
            Value::Array(items) => items.iter_mut().for_each(|item| hide(item, secrets)),
            Value::Object(fields) => fields.values_mut().for_each(|field| hide(field, secrets)),
            _ => {}
        }
    }
    let of_spec =
        |spec: &'a Spec| spec.pod.etcd_env.iter().map(|it| &it.value).chain(spec.pod.annotations.values());
    let secrets = specs.into_iter().flat_map(of_spec).filter(|value| value.len() >= SHORTEST_SECRET);
    hide(document, &secrets.collect());
}

/// A line of etcd's log with only its time, level and message. etcd logs requests, with keys and values, and
/// its variables: in fields of their own, or else after a quote, a brace or an equals sign.
fn without_data(line: &str) -> String {
    let head = |text: &str| match text.split_once(['"', '{', '=']) {
        Some((head, _)) => format!("{head}…"),
        None => text.into(),
    };
    let Ok(Value::Object(fields)) = serde_json::from_str(line) else { return cut(&head(line)) };
    let kept =
        ["ts", "level", "msg", "error", "took"].into_iter().filter_map(|name| fields.get(name)?.as_str());
    cut(&kept.map(head).collect::<Vec<_>>().join("  "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_etcds_log_keeps_a_key_a_value_or_a_variable() {
        for (line, kept) in [
            (
                r#"{"level":"warn","ts":"T","msg":"apply request took too long","took":"2s","request":"key:\"/s\""}"#,
                "T  warn  apply request took too long  2s",
            ),
            (r#"{"level":"info","msg":"used variable","variable-value":"s"}"#, "info  used variable"),
            (
                r#"T W | etcdserver: request "put:<key:\"/s\" value:\"s\">" took"#,
                "T W | etcdserver: request …",
            ),
            (
                "T I | pkg/flags: used environment variable ETCD_X=s",
                "T I | pkg/flags: used environment variable ETCD_X…",
            ),
            (r#"{"level":"warn","request":"key:/s"#, "…"),
        ] {
            assert_eq!(without_data(line), kept);
        }
    }
}
