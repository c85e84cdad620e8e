//! A new version and a bad setting, on a cluster of which one member is a static pod.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::bed::{Bed, condition};
use crate::{host, support};

pub fn story(bed: &Bed) -> Result<()> {
    let newer = support::lab("3.7").context("etcd 3.7 is missing")?;
    let (version, members) = (newer.version.to_string(), host::members()?);
    bed.patch_spec(json!({ "version": version }))?;
    bed.await_reason(&format!("etcd:v{version} cannot be pulled"))?;
    ensure!(bed.status()?["targetVersion"] == version.as_str(), "the status names no target");
    ensure!(host::members()? == members, "a member stopped before every node had the image");

    bed.import_image(&newer.etcd, Some(&format!("quay.io/coreos/etcd:v{version}")))?;
    bed.await_status("the upgrade", |status| {
        condition(status, "Ready") && status["currentVersion"] == version.as_str()
    })
}

/// For a cluster of one, so that it is the static pod which fails.
pub fn a_bad_setting_is_put_back(bed: &Bed) -> Result<()> {
    let fatal = json!({ "name": "ETCD_AUTH_TOKEN", "value": "jwt,sign-method=RS256,priv-key=/no/such/key" });
    bed.patch_spec(json!({ "pod": { "etcdEnv": [fatal] } }))?;
    bed.await_reason("failed on the new settings and is back on the old ones")?;
    bed.patch_spec(json!({ "pod": { "etcdEnv": null } }))?;
    bed.await_ready(1)
}
