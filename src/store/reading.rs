//! Reading the live records, and finding out who wrote them.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::keys::{CLUSTER_STATE, COORDINATOR, DESIRED, LIVE, NODES, SIGNATURE, Stored};
use super::signature::{self, Position};
use super::{Signer, envelope};
use crate::etcd::Error;
use crate::etcd::kv::{self, Consistency, KeyValue, Kv};
use crate::model::{Authorship, ClusterId, Format, MemberId, Records, Registration, TooNew, Unread};

/// The records as one member returned them.
pub struct Reading {
    pub cluster: ClusterId,
    /// The member that answered.
    pub witness: MemberId,
    pub records: Result<Records, Unread>,
}

pub async fn read(etcd: &impl Kv, signer: &dyn Signer, consistency: Consistency) -> Result<Reading, Error> {
    let response = etcd.range(kv::below(LIVE), consistency).await?;
    let (cluster, witness) = (ClusterId(response.cluster), MemberId(response.member));
    Ok(Reading { cluster, witness, records: Stored { cluster, pairs: response.pairs }.decode(signer) })
}

impl Stored {
    fn decode(&self, signer: &dyn Signer) -> Result<Records, Unread> {
        // First, since a newer release may have written what looks like damage.
        let format = self.format()?;
        // One that is damaged, or was mirrored without its lease, is as good as lapsed.
        let leased = self.pair(COORDINATOR).filter(|pair| pair.lease != 0);
        let coordinator = leased.and_then(|pair| envelope::open(&pair.value).ok());
        let mut records = Records { format, revisions: self.revisions(), coordinator, ..Records::default() };
        for pair in self.pairs.iter().filter(|pair| pair.lease != 0) {
            if let Some(name) = pair.key.strip_prefix(NODES)
                && let Ok(registration) = envelope::open::<Arc<Registration>>(&pair.value)
                && registration.node.name == name
            {
                if !self.is_registered_by_a_warden(pair, signer) {
                    records.unsigned.insert(registration.node.name.clone());
                }
                records.nodes.push(registration);
            }
        }
        match self.open(DESIRED).and_then(|desired| Ok((desired, self.open(CLUSTER_STATE)?))) {
            Ok(both) => (records.desired, records.state) = both,
            Err(why) => return Ok(Records { authorship: Authorship::Damaged(why), ..records }),
        }
        records.authorship = match records.state.as_ref().and_then(|state| state.cluster) {
            Some(other) if other != self.cluster => Authorship::Foreign(other),
            _ if self.is_committed_by_a_warden(signer) => Authorship::Signed,
            _ => Authorship::Unsigned,
        };
        Ok(records)
    }

    fn open<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let Some(pair) = self.pair(key) else { return Ok(None) };
        envelope::open(&pair.value).map(Some).map_err(|error| format!("{key}: {error}"))
    }

    /// The newest format among the records. A newer release's own kinds of record count too.
    fn format(&self) -> Result<Format, Unread> {
        self.pairs.iter().try_fold(Format::FIRST, |newest, pair| {
            let format = envelope::format_of(&pair.value).unwrap_or_default();
            let too_new = || Unread::TooNew(TooNew { record: pair.key.clone(), format });
            if format > Format::NEWEST { Err(too_new()) } else { Ok(newest.max(format)) }
        })
    }

    fn is_committed_by_a_warden(&self, signer: &dyn Signer) -> bool {
        let (Some(pair), Ok(Some(signed))) = (self.pair(SIGNATURE), self.open::<String>(SIGNATURE)) else {
            return false;
        };
        let (spec, state) = (self.value(DESIRED), self.value(CLUSTER_STATE));
        signer.verify(&signature::of_records(self.cluster, Position::before(pair), spec, state), &signed)
    }

    fn is_registered_by_a_warden(&self, pair: &KeyValue, signer: &dyn Signer) -> bool {
        envelope::signed_part(&pair.value).is_some_and(|(bytes, signed)| {
            signer.verify(&signature::of_registration(self.cluster, pair.lease, bytes), &signed)
        })
    }
}
