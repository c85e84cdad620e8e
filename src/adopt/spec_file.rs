//! The spec file and the secrets that an adoption leaves for the warden.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::paths::{config_dir, installed_certificates};
use super::standalone;
use crate::agent::start::Flags;
use crate::fs::write_atomically;
use crate::model::{Desired, NodeState};
use crate::paint::warn;
use crate::pki::TlsSet;
use crate::problem::Problem;
use crate::spec;

/// The spec as an `EtcdCluster` document in YAML.
pub fn document(desired: &Desired) -> Result<String> {
    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Document<'a> {
        api_version: &'a str,
        kind: &'a str,
        metadata: serde_json::Value,
        spec: &'a spec::Spec,
    }
    Ok(serde_saphyr::to_string(&Document {
        api_version: "etcd.database.coreos.com/v1beta2",
        kind: "EtcdCluster",
        metadata: serde_json::json!({ "name": desired.name }),
        spec: &desired.spec,
    })?)
}

/// Writes the spec file and the secrets that the warden will look for, if they are not there.
/// The member needs neither, so a failure only warns.
pub fn write_spec_and_secrets(state_dir: &Path, flags: &Flags, node_state: &NodeState) {
    let write = || {
        let desired = &node_state.cluster.as_ref().context("this node knows no cluster")?.desired;
        let (mut written, file) = (vec![], config_dir(state_dir).join("cluster.yaml"));
        if !file.exists() {
            fs::create_dir_all(config_dir(state_dir))?;
            write_atomically(&file, document(desired)?.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", file.display()))?;
            written.push(file);
        }
        if let (Some(dir), Some(names), Some(set)) =
            (&flags.secrets_dir, desired.spec.secrets(), installed_certificates(state_dir))
        {
            written.extend(standalone::supply_secrets(dir, &names, &set)?);
            if TlsSet::load(dir, &names).is_ok_and(|it| (&it.peer, &it.server) != (&set.peer, &set.server)) {
                let dir = dir.display();
                warn([format!(
                    "{dir} has other certificates than the member, and the warden will change to them"
                )]);
            }
        }
        anyhow::Ok(written)
    };
    match write() {
        Ok(written) => written.iter().for_each(|path| say!("wrote {}", path.display())),
        Err(error) => {
            warn([Problem::new(format!("{error:#}"), "run `etcd-warden adopt` again, as root on the host")])
        }
    }
}
