//! Reading the live records, and finding out who wrote them.

use std::sync::Arc;

use etcd_client::{GetOptions, KeyValue};
use serde::de::DeserializeOwned;

use super::keys::{CLUSTER_STATE, COORDINATOR, DESIRED, LIVE, NODES, SIGNATURE};
use super::signature::{self, Position};
use super::{Signer, envelope};
use crate::etcd::{Client, Consistency, Error};
use crate::model::{
    Authorship, ClusterId, Format, MemberId, Records, Registration, Revisions, TooNew, Unread,
};

/// The records as one member returned them.
pub struct Reading {
    pub cluster: ClusterId,
    /// The member that answered.
    pub witness: MemberId,
    pub records: Result<Records, Unread>,
}

pub async fn read(client: &Client, signer: &dyn Signer, consistency: Consistency) -> Result<Reading, Error> {
    let response = client.get(LIVE, GetOptions::new().with_prefix(), consistency).await?;
    let header = response.header().ok_or_else(Error::no_header)?;
    let (cluster, witness) = (ClusterId(header.cluster_id()), MemberId(header.member_id()));
    Ok(Reading { cluster, witness, records: Live { cluster, pairs: response.kvs(), signer }.decode() })
}

/// The key-value pairs under the live prefix, before they are decoded.
struct Live<'a> {
    cluster: ClusterId,
    pairs: &'a [KeyValue],
    signer: &'a dyn Signer,
}

impl Live<'_> {
    fn decode(&self) -> Result<Records, Unread> {
        let revision = |key| self.pair(key).map_or(0, KeyValue::mod_revision);
        let mut records = Records {
            // First, since a newer release may have written what looks like damage.
            format: self.format()?,
            revisions: Revisions {
                desired: revision(DESIRED),
                state: revision(CLUSTER_STATE),
                coordinator: revision(COORDINATOR),
            },
            // One that is damaged, or was mirrored without its lease, is as good as lapsed.
            coordinator: self
                .pair(COORDINATOR)
                .filter(|pair| pair.lease() != 0)
                .and_then(|pair| envelope::open(pair.value()).ok()),
            ..Records::default()
        };
        for pair in self.pairs.iter().filter(|pair| pair.lease() != 0) {
            let Some(name) = pair.key().strip_prefix(NODES.as_bytes()) else { continue };
            let opened = envelope::open::<Arc<Registration>>(pair.value());
            let Some(registration) = opened.ok().filter(|it| it.node.name.as_bytes() == name) else {
                continue;
            };
            records
                .unsigned
                .extend((!self.is_registered_by_a_warden(pair)).then(|| registration.node.name.clone()));
            records.nodes.push(registration);
        }
        match self.open(DESIRED).and_then(|desired| Ok((desired, self.open(CLUSTER_STATE)?))) {
            Ok(both) => (records.desired, records.state) = both,
            Err(why) => return Ok(Records { authorship: Authorship::Damaged(why), ..records }),
        }
        records.authorship = match records.state.as_ref().and_then(|state| state.cluster) {
            Some(other) if other != self.cluster => Authorship::Foreign(other),
            _ if self.is_committed_by_a_warden() => Authorship::Signed,
            _ => Authorship::Unsigned,
        };
        Ok(records)
    }

    fn pair(&self, key: &str) -> Option<&KeyValue> {
        self.pairs.iter().find(|pair| pair.key() == key.as_bytes())
    }

    fn open<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        self.pair(key)
            .map(|pair| envelope::open(pair.value()).map_err(|error| format!("{key}: {error}")))
            .transpose()
    }

    /// The newest format among the records. A newer release's own kinds of record count too.
    fn format(&self) -> Result<Format, Unread> {
        self.pairs.iter().try_fold(Format::FIRST, |newest, pair| {
            match envelope::format_of(pair.value()).unwrap_or_default() {
                format if format > Format::NEWEST => {
                    Err(Unread::TooNew(TooNew { record: String::from_utf8_lossy(pair.key()).into(), format }))
                }
                format => Ok(newest.max(format)),
            }
        })
    }

    fn is_committed_by_a_warden(&self) -> bool {
        let (Some(pair), Ok(Some(signed))) = (self.pair(SIGNATURE), self.open::<String>(SIGNATURE)) else {
            return false;
        };
        let value = |key| self.pair(key).map_or(&[][..], KeyValue::value);
        let message =
            signature::of_records(self.cluster, Position::before(pair), value(DESIRED), value(CLUSTER_STATE));
        self.signer.verify(&message, &signed)
    }

    fn is_registered_by_a_warden(&self, pair: &KeyValue) -> bool {
        envelope::signed_part(pair.value()).is_some_and(|(bytes, signed)| {
            self.signer.verify(&signature::of_registration(self.cluster, pair.lease(), bytes), &signed)
        })
    }
}
