//! One member's API. One client never speaks to two members, and no call is without a deadline.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{
    Compare, CompareOp, ConnectOptions, DeleteOptions, GetOptions, GetResponse, MemberAddOptions, PutOptions,
    ResponseHeader, Txn, TxnOp, WatchOptions, WatchStream,
};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tonic::transport::{Channel, Endpoint};

use super::dial::{Dialer, canonical_url};
use super::downgrade::minor_of;
use super::error::{Error, within};
use super::kv::{Consistency, KeyValue, Kv, Op, RangeResponse};
use super::token::Token;
use crate::spec::Version;

pub(super) const QUERY: Duration = Duration::from_millis(1500);
pub(super) const CHANGE: Duration = Duration::from_secs(3);
const LEADER_POLL: Duration = Duration::from_millis(5);
/// The limit on a response. gRPC's 4 MiB is too small for the records of a large spec, which 0.1.0 accepted.
const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Clone)]
pub struct Client {
    pub(super) url: Arc<str>,
    pub(super) dialer: Dialer,
    pub(super) token: Token,
    pub(super) local: etcd_client::Client,
    /// The client that requires a leader. It fails at once on a member that knows none, instead of hanging.
    pub(super) led: etcd_client::Client,
}

/// A member's answer to etcd's `Status` call.
#[derive(Clone, Debug)]
pub struct MemberStatus {
    pub cluster: u64,
    pub member: u64,
    pub version: Version,
    pub leader: Option<u64>,
    pub applied: u64,
    pub revision: i64,
    pub db_size: u64,
    /// The bytes of the database that are in use, which etcd reports from 3.4.
    pub db_in_use: Option<u64>,
    pub storage_minor: Option<u32>,
    pub downgrade_minor: Option<u32>,
    pub errors: Vec<String>,
}

pub struct MemberList {
    pub cluster: u64,
    pub members: Vec<ListedMember>,
}

/// A member in a list. It is deserialized from the peer port's `/members`.
#[derive(Deserialize)]
pub struct ListedMember {
    pub id: u64,
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "clientURLs")]
    pub client_urls: Vec<String>,
}

impl MemberList {
    /// The list, with each URL in its canonical spelling if it has one.
    pub(super) fn new(cluster: u64, mut members: Vec<ListedMember>) -> Self {
        for url in members.iter_mut().flat_map(|it| it.peer_urls.iter_mut().chain(&mut it.client_urls)) {
            *url = canonical_url(url).unwrap_or_else(|_| url.clone());
        }
        Self { cluster, members }
    }
}

fn header(header: Option<&ResponseHeader>) -> Result<&ResponseHeader, Error> {
    header.ok_or_else(|| Error::Failed("its answer has no header; is it etcd?".into()))
}

/// A channel that connects on first use, and again after a failure. Each time it drops `token`.
pub(super) fn channel(dialer: &Dialer, url: &str, token: Token) -> Result<Channel, Error> {
    // The dialer does the TLS, so tonic must not try to.
    let plain = url.replacen("https://", "http://", 1);
    let endpoint = Endpoint::from_shared(plain).map_err(Error::caused_by)?;
    let (dialer, target) = (dialer.clone(), url.to_string());
    Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
        token.forget();
        let (dialer, target) = (dialer.clone(), target.clone());
        async move { within(CHANGE, dialer.connect(&target, b"h2")).await.map(TokioIo::new) }
    })))
}

/// Two clients are the same when they share a connection.
impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.url, &other.url)
    }
}

impl Client {
    /// A client that connects on first use, and again after a failure.
    pub async fn new(dialer: &Dialer, url: &str) -> Result<Self, Error> {
        let token = Token::default();
        let channel = token.attach_to(channel(dialer, url, token.clone())?);
        let client = |options| etcd_client::Client::from_channel(channel.clone(), Some(options));
        let local = client(ConnectOptions::new()).await?;
        let led = client(ConnectOptions::new().with_require_leader(true)).await?;
        Ok(Self { url: url.into(), dialer: dialer.clone(), token, local, led })
    }

    pub async fn status(&self) -> Result<MemberStatus, Error> {
        let status = self.call(QUERY, || async { self.local.maintenance_client().status().await }).await?;
        let header = header(status.header())?;
        let unknown_version = |_| Error::Failed(format!("it runs version {:?}", status.version()));
        Ok(MemberStatus {
            cluster: header.cluster_id(),
            member: header.member_id(),
            version: status.version().parse().map_err(unknown_version)?,
            leader: Some(status.leader()).filter(|id| *id != 0),
            // Before 3.4 there is one index, and it is the applied one.
            applied: match status.raft_applied_index() {
                0 => status.raft_index(),
                applied => applied,
            },
            revision: header.revision(),
            db_size: status.db_size().try_into().unwrap_or_default(),
            db_in_use: status.raft_used_db_size().try_into().ok().filter(|size| *size > 0),
            storage_minor: minor_of(status.storage_version()),
            downgrade_minor: status
                .downgrade_info()
                .filter(|it| it.enabled())
                .and_then(|it| minor_of(it.target_version())),
            errors: status.errors().to_vec(),
        })
    }

    /// This member's own list. After a quorum read on the same client it is at least as new as that read.
    pub async fn members(&self) -> Result<MemberList, Error> {
        let list = self.call(QUERY, || async { self.local.cluster_client().member_list().await }).await?;
        let members = list.members().iter().map(|member| ListedMember {
            id: member.id(),
            name: member.name().into(),
            is_learner: member.is_learner(),
            peer_urls: member.peer_urls().into(),
            client_urls: member.client_urls().into(),
        });
        Ok(MemberList::new(header(list.header())?.cluster_id(), members.collect()))
    }

    pub async fn get(
        &self,
        key: &(impl AsRef<[u8]> + ?Sized),
        options: GetOptions,
        consistency: Consistency,
    ) -> Result<GetResponse, Error> {
        let (client, options) = match consistency {
            Consistency::Quorum => (&self.led, options),
            Consistency::Local => (&self.local, options.with_serializable()),
        };
        let kv = || client.kv_client().max_decoding_message_size(LARGEST_ANSWER);
        self.call(QUERY, || async { kv().get(key.as_ref(), Some(options.clone())).await }).await
    }

    /// Makes a linearizable read. It succeeds only on a voter that follows a leader with quorum and has
    /// applied all that is committed.
    pub async fn quorum_read(&self) -> Result<(), Error> {
        self.get("health", GetOptions::new().with_count_only(), Consistency::Quorum).await.map(drop)
    }

    /// Writes the key as its own value. Returns the cluster's ID and the new revision.
    pub async fn put(&self, key: &str, limit: Duration) -> Result<(u64, i64), Error> {
        let response = self.call(limit, || async { self.led.kv_client().put(key, key, None).await }).await?;
        header(response.header()).map(|header| (header.cluster_id(), header.revision()))
    }

    /// Runs a transaction, and returns whether its comparisons held.
    pub async fn txn(&self, txn: Txn) -> Result<bool, Error> {
        Ok(self.call(CHANGE, || async { self.led.kv_client().txn(txn.clone()).await }).await?.succeeded())
    }

    pub async fn watch_prefix(&self, prefix: &str) -> Result<WatchStream, Error> {
        self.call(QUERY, || async {
            self.led.watch_client().watch(prefix, Some(WatchOptions::new().with_prefix())).await
        })
        .await
    }

    pub async fn grant_lease(&self, seconds: i64) -> Result<i64, Error> {
        Ok(self.call(CHANGE, || async { self.led.lease_client().grant(seconds, None).await }).await?.id())
    }

    pub async fn renew_lease(&self, id: i64, limit: Duration) -> Result<(), Error> {
        self.call(limit, || async { self.led.lease_client().keep_alive(id).await }).await.map(drop)
    }

    pub async fn revoke_lease(&self, id: i64, limit: Duration) -> Result<(), Error> {
        self.call(limit, || async { self.led.lease_client().revoke(id).await }).await.map(drop)
    }

    pub async fn add_member(&self, peer_url: &str, as_learner: bool) -> Result<(), Error> {
        let options = as_learner.then(|| MemberAddOptions::new().with_is_learner());
        self.call(CHANGE, || async {
            self.led.cluster_client().member_add([peer_url.to_owned()], options.clone()).await
        })
        .await
        .map(drop)
    }

    pub async fn promote_member(&self, id: u64) -> Result<(), Error> {
        self.call(CHANGE, || async { self.led.cluster_client().member_promote(id).await }).await.map(drop)
    }

    pub async fn remove_member(&self, id: u64) -> Result<(), Error> {
        self.call(CHANGE, || async { self.led.cluster_client().member_remove(id).await }).await.map(drop)
    }

    pub async fn update_member(&self, id: u64, peer_urls: &[String]) -> Result<(), Error> {
        self.call(CHANGE, || async { self.led.cluster_client().member_update(id, peer_urls).await })
            .await
            .map(drop)
    }

    /// Hands leadership to the member `to`. Only the leader accepts this.
    pub async fn move_leader(&self, to: u64) -> Result<(), Error> {
        let call = self.call(CHANGE, || async { self.led.maintenance_client().move_leader(to).await });
        // etcd looks for the outcome only once in a heartbeat, and gateways hold requests back meanwhile.
        tokio::select! {
            outcome = call => outcome.map(drop),
            () = self.await_leader(|leader| leader == to) => Ok(()),
        }
    }

    /// Returns once this member follows a leader of whom that holds. It asks often, so it is for short waits.
    pub async fn await_leader(&self, is_awaited: impl Fn(u64) -> bool) {
        loop {
            tokio::time::sleep(LEADER_POLL).await;
            if self.status().await.is_ok_and(|status| status.leader.is_some_and(&is_awaited)) {
                return;
            }
        }
    }
}

impl Kv for Client {
    async fn range(&self, keys: Range<String>, consistency: Consistency) -> Result<RangeResponse, Error> {
        let response = self.get(&keys.start, GetOptions::new().with_range(keys.end), consistency).await?;
        let header = header(response.header())?;
        let pairs = response.kvs().iter().map(|pair| KeyValue {
            key: String::from_utf8_lossy(pair.key()).into(),
            value: pair.value().into(),
            create_revision: pair.create_revision(),
            mod_revision: pair.mod_revision(),
            version: pair.version(),
            lease: pair.lease(),
        });
        Ok(RangeResponse { cluster: header.cluster_id(), member: header.member_id(), pairs: pairs.collect() })
    }

    async fn write(&self, unchanged: &[(&str, i64)], ops: Vec<Op>) -> Result<bool, Error> {
        let compares =
            unchanged.iter().map(|&(key, seen)| Compare::mod_revision(key, CompareOp::Equal, seen));
        let ops = ops.into_iter().map(|op| match op {
            Op::Put { key, value, lease } => {
                TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease)))
            }
            Op::Delete(keys) => TxnOp::delete(keys.start, Some(DeleteOptions::new().with_range(keys.end))),
        });
        self.txn(Txn::new().when(Vec::from_iter(compares)).and_then(Vec::from_iter(ops))).await
    }
}
