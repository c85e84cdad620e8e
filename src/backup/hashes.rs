//! Asking the members for the hash of their data at one revision.

use futures::future::join_all;

use crate::etcd::Client;
use crate::model::{Comparison, Divergence, Fingerprint, MemberId};

/// Compares the members' hashes. A difference counts only if a second round finds the same one.
pub async fn compare(members: &[(MemberId, Client)], voters: usize) -> Comparison {
    let first = round(members, voters).await;
    if first.found == Divergence::default() || round(members, voters).await.found == first.found {
        return first;
    }
    Comparison::default()
}

async fn round(members: &[(MemberId, Client)], voters: usize) -> Comparison {
    let revisions = join_all(members.iter().map(|(_, client)| client.revision())).await;
    let Some(revision) = revisions.into_iter().flatten().max() else { return Comparison::default() };
    let ask = members.iter().map(async |(id, client)| Some((*id, fingerprint(client, revision).await?)));
    Comparison::of(&join_all(ask).await.into_iter().flatten().collect::<Vec<_>>(), voters)
}

/// A member's hash at `revision`. A linearizable read comes first, so that lag explains no difference.
async fn fingerprint(client: &Client, revision: i64) -> Option<Fingerprint> {
    if client.revision().await.ok()? < revision {
        return Some(Fingerprint::Short);
    }
    let (hash, compacted) = client.hash_at(revision).await.ok()?;
    Some(Fingerprint::Hash { compacted, hash })
}
