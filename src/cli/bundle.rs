//! `doctor --bundle`: one file with what it takes to explain an outage, from every node that answers.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::history;
use super::peers::Peers;
use super::warden::{Warden, unexpected};
use crate::api::{DIAGNOSTICS_ROUTE, Reply, Request, hide_values};
use crate::doctor::Finding;
use crate::fs::write_atomically;
use crate::paint::warn;

/// The diagnostics of each node that `is_asked`, or why it gives none.
pub fn diagnostics(
    warden: Warden,
    is_asked: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, Result<Value, String>>> {
    let peers = Peers::of(warden.0);
    let (mut nodes, own) = (peers.ask(DIAGNOSTICS_ROUTE, &is_asked)?, peers.own_name()?);
    let ask_own = || match warden.ask_once(&Request::Diagnostics)? {
        Reply::Diagnostics(diagnostics) => Ok(diagnostics),
        Reply::Refused(why) => bail!(why),
        other => Err(unexpected(other)),
    };
    nodes.extend(is_asked(&own).then(|| (own, ask_own().map_err(|error| format!("{error:#}")))));
    Ok(nodes)
}

pub fn write(warden: Warden, path: &Path, findings: &[Finding]) -> Result<()> {
    let (mut nodes, mut silent) = (BTreeMap::new(), BTreeMap::new());
    for (node, answer) in diagnostics(warden, |_| true)? {
        match answer {
            Ok(diagnostics) => _ = nodes.insert(node, diagnostics),
            Err(why) => _ = silent.insert(node, why),
        }
    }
    let (history, _) = history::gather(warden).unwrap_or_default();
    let mut bundle = json!({
        "time": Timestamp::now(), "version": env!("CARGO_PKG_VERSION"),
        "findings": findings, "history": history, "nodes": nodes, "silent": silent,
    });
    hide_values(&mut bundle, Peers::of(warden.0).known.iter().map(|known| &*known.desired.spec));
    write_atomically(path, &serde_json::to_vec_pretty(&bundle)?, 0o600)
        .with_context(|| format!("cannot write {} (check --bundle)", path.display()))?;
    warn(silent.iter().map(|(node, why)| format!("the bundle lacks {node}: {why}")));
    eprintln!("wrote {}, with {} of {} nodes", path.display(), nodes.len(), nodes.len() + silent.len());
    Ok(())
}
