//! The calls that concern every key: reading them a page at a time, and putting one back with its lease.

use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp};

use super::Client;
use super::client::CHANGE;
use super::error::Error;
use super::mvcc::Pair;

/// The limit on a page, above the 10 MiB that etcd recommends as the most for one request.
const LARGEST_PAGE: usize = 12 << 20;
const USUAL_PAGE: usize = 2 << 20;
const MOST_KEYS_IN_A_PAGE: usize = 10_000;
const PAGE_LIMIT: Duration = Duration::from_secs(30);

/// Reads every key in order.
pub struct Pages {
    client: Client,
    /// The revision to read at, or 0 for the newest.
    pub revision: i64,
    next_key: Option<Vec<u8>>,
    keys: usize,
}

impl Client {
    pub fn pages(&self, revision: i64) -> Pages {
        Pages { client: self.clone(), revision, next_key: Some(vec![0]), keys: 100 }
    }

    /// The time to live that the lease was granted. `None` once it has ended.
    pub async fn granted_ttl(&self, lease: i64) -> Result<Option<i64>, Error> {
        match self.call(CHANGE, || async { self.led.lease_client().time_to_live(lease, None).await }).await {
            Err(error) if error.is_lease_gone() => Ok(None),
            answer => Ok(Some(answer?.granted_ttl()).filter(|ttl| *ttl > 0)),
        }
    }

    /// Grants the lease of that ID again, unless it lives.
    pub async fn revive_lease(&self, id: i64, ttl: i64) -> Result<(), Error> {
        match self
            .call(CHANGE, || async {
                self.led.lease_client().grant(ttl, Some(LeaseGrantOptions::new().with_id(id))).await
            })
            .await
        {
            Err(error) if !error.to_string().contains("lease already exists") => Err(error),
            _ => Ok(()),
        }
    }

    /// Puts the pair with its lease if its key is absent, or if it `overwrites`. Returns whether it did.
    pub async fn put_pair(
        &self,
        Pair { key, value, lease, .. }: &Pair,
        overwrites: bool,
    ) -> Result<bool, Error> {
        let is_absent = (!overwrites).then(|| Compare::create_revision(&**key, CompareOp::Equal, 0));
        let put = TxnOp::put(&**key, &**value, Some(PutOptions::new().with_lease(*lease)));
        self.txn(Txn::new().when(Vec::from_iter(is_absent)).and_then([put])).await
    }

    pub async fn value_of(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let response = self.get(key, GetOptions::new(), super::Consistency::Quorum).await?;
        Ok(response.kvs().first().map(|pair| pair.value().into()))
    }
}

impl Pages {
    /// The next keys, and none at the end. After an error it may be called again.
    pub async fn next(&mut self) -> Result<Vec<Pair>, Error> {
        let Some(from) = &self.next_key else { return Ok(vec![]) };
        let kv = || self.client.led.kv_client().max_decoding_message_size(LARGEST_PAGE);
        // etcd limits a page by its keys and not by its size, so the number follows the sizes so far.
        let page = loop {
            let options =
                GetOptions::new().with_from_key().with_revision(self.revision).with_limit(self.keys as i64);
            match self
                .client
                .call(PAGE_LIMIT, || async { kv().get(&**from, Some(options.clone())).await })
                .await
            {
                Err(error) if self.keys > 1 && error.to_string().contains("too large") => {
                    self.keys = self.keys.div_ceil(8)
                }
                page => break page?.0,
            }
        };
        let size: usize = page.kvs.iter().map(|pair| pair.key.len() + pair.value.len()).sum();
        self.keys =
            (page.kvs.len() * USUAL_PAGE / size.max(1)).clamp(1, MOST_KEYS_IN_A_PAGE.min(self.keys * 2));
        self.next_key = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
        Ok(page.kvs)
    }
}
