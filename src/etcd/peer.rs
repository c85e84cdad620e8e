//! The peer port, which answers even on a member that has started without quorum and serves no client.

use serde::Deserialize;

use super::client::QUERY;
use super::downgrade::minor_of;
use super::{Dialer, Error, MemberList};

/// Proves that the address answers, and that each side accepts the other's peer certificate.
pub async fn peer_reachable(dialer: &Dialer, peer_url: &str) -> Result<(), Error> {
    dialer.get(peer_url, "/version", QUERY).await.map(drop)
}

/// The cluster's minor version according to this member, once its storage version has followed.
pub async fn cluster_minor(dialer: &Dialer, peer_url: &str) -> Result<Option<u32>, Error> {
    #[derive(Deserialize)]
    struct Wire {
        etcdcluster: String,
        /// The storage version, which etcd reports from 3.6.
        storage: Option<String>,
    }
    let response = dialer.get(peer_url, "/version", QUERY).await?;
    let wire: Wire = serde_json::from_slice(response.body())?;
    Ok(minor_of(&wire.etcdcluster)
        .filter(|cluster| wire.storage.is_none_or(|it| minor_of(&it) == Some(*cluster))))
}

pub async fn peer_members(dialer: &Dialer, peer_url: &str) -> Result<MemberList, Error> {
    let response = dialer.get(peer_url, "/members", QUERY).await?;
    let cluster = response.headers().get("x-etcd-cluster-id");
    let cluster = cluster.and_then(|id| u64::from_str_radix(id.to_str().ok()?, 16).ok());
    let members = serde_json::from_slice(response.body())?;
    Ok(MemberList::new(cluster.ok_or(Error::Failed("it names no cluster".into()))?, members))
}
