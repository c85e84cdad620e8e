//! etcd's downgrade protocol.

use etcd_client::DowngradeOptions;

use super::client::{CHANGE, QUERY};
use super::{Client, Dialer, Error};
use crate::spec::{Version, VersionReq};

pub(super) fn minor_of(version: &str) -> Option<u32> {
    version.parse::<Version>().ok().map(|version| version.minor)
}

impl Client {
    /// Validates a downgrade to that minor version, and enables it. One that is enabled already will do.
    pub async fn enable_downgrade(&self, minor: u32) -> Result<(), Error> {
        let target = format!("3.{minor}");
        for request in [DowngradeOptions::Validate(target.clone()), DowngradeOptions::Enable(target)] {
            self.downgrade(request, "downgrade job in progress").await?;
        }
        Ok(())
    }

    /// Cancels the downgrade, if one is enabled. A member on 3.5 does that too, but never answers.
    pub async fn cancel_downgrade(&self) -> Result<(), Error> {
        self.downgrade(DowngradeOptions::Cancel, "no inflight downgrade job").await
    }

    async fn downgrade(&self, request: DowngradeOptions, done_already: &str) -> Result<(), Error> {
        match self
            .call(CHANGE, || async { self.led.maintenance_client().downgrade(request.clone()).await })
            .await
        {
            Err(error) if !error.to_string().contains(done_already) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Whether a downgrade is enabled, as a new member asks it. 3.5 tells that nowhere else.
pub async fn is_downgrade_enabled(dialer: &Dialer, peer_url: &str) -> Result<bool, Error> {
    Ok(serde_json::from_slice(dialer.get(peer_url, "/downgrade/enabled", QUERY).await?.body())?)
}

/// The version that the data needs, if etcd has exited because its storage version is too new.
pub fn unsupported_storage(exit: &str) -> Option<VersionReq> {
    let (before, _) = exit.split_once(" is not supported")?;
    let version = before.rsplit_once("version ")?.1.trim_matches(['"', '\\']);
    version.parse().ok().map(VersionReq::any_patch_of)
}

#[test]
fn data_from_before_a_downgrade_names_its_version() {
    let needed = |exit| unsupported_storage(exit).map(|version| version.to_string());
    assert_eq!(needed(r#"discovery failed: version "3.7.0" is not supported"#).as_deref(), Some("3.7"));
    assert_eq!(needed("this operation is not supported"), None);
}
