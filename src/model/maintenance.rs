//! What the cluster state holds about the database itself: backups, defragmentation and divergence.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::MemberId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Maintenance {
    pub last_backup: Option<BackupRecord>,
    /// Why the last scheduled backup failed, if none has succeeded since.
    pub backup_failure: Option<String>,
    /// The members for which the last `defrag` command is still pending, or has failed.
    pub defrag: BTreeMap<MemberId, DefragRequest>,
    pub divergence: Divergence,
}

/// A scheduled backup that was published.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct BackupRecord {
    /// A sequence number. It orders the backups, which their times cannot.
    pub serial: u64,
    pub time: jiff::Timestamp,
    pub node: String,
    /// The destination as the spec gave it.
    pub destination: String,
    pub location: String,
    pub size: u64,
    /// Why older backups were not pruned.
    pub unpruned: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum DefragRequest {
    Asked { allow_pause: bool },
    Failed(String),
}

/// The differences between the members' data that hash checks have found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Divergence {
    /// The members whose data differs from a majority's.
    pub outvoted: BTreeSet<MemberId>,
    /// Members differ, and no majority of the voters agrees.
    pub split: bool,
}

/// The result of comparing the voters' hashes at one revision. A member that gave none is in neither set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Comparison {
    pub agreed: BTreeSet<MemberId>,
    pub found: Divergence,
}

/// What one member said when it was asked for its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fingerprint {
    /// The hash of its history since the revision `compacted`.
    Hash { compacted: i64, hash: u32 },
    /// It has applied the whole log, and still has not come to that revision.
    Short,
}

/// An etcd alarm. One member's alarm stops the writes of all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Alarm {
    Corrupt,
    NoSpace,
}

impl Comparison {
    pub fn of(answers: &[(MemberId, Fingerprint)], voters: usize) -> Self {
        let alike = |print: Fingerprint| answers.iter().filter(move |(_, other)| *other == print);
        let Some(&(_, usual)) = answers.iter().max_by_key(|(_, print)| alike(*print).count()) else {
            return Self::default();
        };
        let agreed: BTreeSet<_> = alike(usual).map(|(id, _)| *id).collect();
        let outvoted: BTreeSet<_> =
            answers.iter().filter(|(_, it)| it.contradicts(usual)).map(|(id, _)| *id).collect();
        if agreed.len() > voters / 2 {
            return Self { agreed, found: Divergence { outvoted, split: false } };
        }
        let found = Divergence { outvoted: BTreeSet::new(), split: !outvoted.is_empty() };
        Self { agreed: BTreeSet::new(), found }
    }
}

impl Fingerprint {
    /// Whether the data provably differs. A compaction between two hashes makes them of different things.
    fn contradicts(self, other: Self) -> bool {
        match (self, other) {
            (Self::Hash { compacted: one, .. }, Self::Hash { compacted: other, .. }) if one != other => false,
            _ => self != other,
        }
    }
}

impl Divergence {
    /// The divergence after a further hash check. A member stays outvoted until it is seen to agree.
    pub fn after(&self, comparison: &Comparison) -> Self {
        let still = self.outvoted.difference(&comparison.agreed);
        Self {
            outvoted: still.chain(&comparison.found.outvoted).copied().collect(),
            split: comparison.found.split || (self.split && comparison.agreed.is_empty()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(prints: &[Fingerprint], voters: usize) -> (Vec<u64>, bool) {
        let answers: Vec<_> = (0..).map(MemberId).zip(prints.iter().copied()).collect();
        let Divergence { outvoted, split } = Comparison::of(&answers, voters).found;
        (outvoted.iter().map(|id| id.0).collect(), split)
    }

    #[test]
    fn only_a_majority_of_all_voters_outvotes() {
        let [good, bad, later] =
            [(5, 1), (5, 2), (9, 3)].map(|(compacted, hash)| Fingerprint::Hash { compacted, hash });
        let short = Fingerprint::Short;
        assert_eq!(judge(&[bad, good, good], 3), (vec![0], false));
        assert_eq!(judge(&[good, short, good], 3), (vec![1], false));
        assert_eq!(judge(&[short, short, bad], 3), (vec![2], false));
        assert_eq!(judge(&[good, good, later], 3), (vec![], false));
        assert_eq!(judge(&[good, later], 3), (vec![], false));
        assert_eq!(judge(&[good, bad], 2), (vec![], true));
        assert_eq!(judge(&[good, good, bad], 5), (vec![], true));
    }
}
