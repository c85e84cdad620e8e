//! A client of etcd tampers with the wardens' records.

use anyhow::{Context, Result};
use etcd_client::DeleteOptions;
use etcd_warden::lab::block_on;
use serde_json::{Value, json};

use crate::client::Connector;
use crate::fault::{Fault, Turn, passing};
use crate::support::{SPEC, STATE, seal};

#[derive(Clone, Copy, Debug)]
enum Tampering {
    Delete,
    Cut,
    Forge,
    Mirror,
}

pub fn tamper(turn: &mut Turn) -> Result<Option<Fault>> {
    // With a warden away, the last commit may be in no copy, and a size that was acknowledged would be lost.
    if !turn.in_effect.is_empty() || !turn.rig.watcher.serving().contains(&turn.host) {
        return Ok(None);
    }
    let kinds = [Tampering::Delete, Tampering::Cut, Tampering::Forge, Tampering::Mirror];
    let (lab, tampering) = (&turn.rig.lab, turn.rng.choice(kinds).context("no kind")?);
    let outcome = block_on(carry_out(Connector::new(lab)?, &lab.client_url(lab.node(turn.host)), tampering));
    // A call that fails may have taken effect all the same.
    let doubt = outcome.err().map(|error| format!(" ({error})")).unwrap_or_default();
    passing(format!("tamper with the records: {tampering:?}{doubt}"), vec![])
}

async fn carry_out(connector: Connector, url: &str, tampering: Tampering) -> Result<()> {
    let mut client = connector.client(url).await?;
    let (key, field, value) = match tampering {
        Tampering::Delete => {
            client.delete("/etcd-warden/live/", Some(DeleteOptions::new().with_prefix())).await?;
            return Ok(());
        }
        Tampering::Cut => return Ok(client.put(STATE, r#"{"format":1,"crc"#, None).await.map(drop)?),
        Tampering::Forge => (SPEC, "/spec/size", json!(1)),
        Tampering::Mirror => (STATE, "/cluster", json!("f0f0")),
    };
    let stored = client.get(key, None).await?;
    let mut record =
        serde_json::from_slice::<Value>(stored.kvs().first().context("no record")?.value())?["record"].take();
    *record.pointer_mut(field).context("no such field")? = value;
    Ok(client.put(key, seal(1, &record), None).await.map(drop)?)
}
