//! What each version of etcd can do. The variables that each one reads are in `spec::env`.

use crate::spec::Version;

/// Something that only some of the supported versions of etcd have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// `--initial-election-tick-advance`.
    ElectionTickFlag,
    /// etcd rereads its certificates for each handshake, also for a client that dials an IP address.
    ReloadCertificates,
    CipherSuites,
    MoveLeader,
    HashKv,
    MetricsPort,
    AllowedCommonName,
    RevocationLists,
    /// Learner members. Without them, etcd silently takes the add of a learner for that of a voter.
    Learners,
    PreVote,
    AllowedHostname,
    /// A member's status lists the alarms.
    AlarmsInStatus,
    /// A member's status has the size of its database that is in use.
    SizeInUse,
    /// A member that learns from a raft snapshot that authentication is on issues tokens. Without this it takes
    /// no simple token until it restarts, and as the leader it lets no lease expire.
    TokensAfterSnapshot,
    Tls13,
    /// `snapshot restore --bump-revision`.
    BumpRevision,
    PreVoteByDefault,
    /// The downgrade protocol, with which a cluster goes from this minor version to the one below.
    Downgrade,
    /// `--max-learners`. Without it a cluster takes one learner at a time.
    MaxLearners,
    /// A raft snapshot lists the members that the database has, even if it is of an earlier entry.
    SnapshotsListNewestMembers,
}

impl Capability {
    /// The first patch that has it, for each minor version that gained it. Every later minor version has it.
    fn since(self) -> &'static [(u32, u32)] {
        match self {
            Self::ElectionTickFlag => &[(1, 14), (2, 19), (3, 4)],
            Self::ReloadCertificates => &[(2, 19), (3, 4)],
            Self::CipherSuites => &[(2, 22), (3, 7)],
            Self::MoveLeader | Self::HashKv | Self::MetricsPort => &[(3, 0)],
            Self::AllowedCommonName | Self::RevocationLists => &[(3, 0)],
            Self::Learners | Self::PreVote | Self::AllowedHostname => &[(4, 0)],
            Self::AlarmsInStatus | Self::SizeInUse => &[(4, 0)],
            Self::TokensAfterSnapshot => &[(4, 19), (5, 5)],
            Self::Tls13 => &[(4, 25), (5, 8)],
            Self::BumpRevision => &[(4, 27), (5, 10)],
            Self::PreVoteByDefault => &[(5, 0)],
            // 3.5 has the calls, but 3.4 does not start from its data.
            Self::Downgrade => &[(6, 0)],
            Self::MaxLearners | Self::SnapshotsListNewestMembers => &[(6, 0)],
        }
    }
}

impl Version {
    pub fn has(self, capability: Capability) -> bool {
        let since = capability.since();
        since.iter().all(|&(minor, _)| self.minor > minor)
            || since.iter().any(|&(minor, patch)| self.minor == minor && self.patch >= patch)
    }

    /// The oldest minor version that a cluster on this version can go back to, one at a time.
    pub fn lowest_downgrade(self) -> u32 {
        let can_leave = |minor: &u32| Self { minor: *minor, ..self }.has(Capability::Downgrade);
        (1..=self.minor).find(can_leave).map_or(self.minor, |minor| minor - 1)
    }

    /// Whether a crash during a defragmentation makes the member apply entries twice.
    pub fn has_risky_defrag(self) -> bool {
        self.minor == 5 && self.patch < 6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_that_was_backported_is_missing_from_the_first_patches_of_each_minor() {
        let has = |(minor, patch)| Version::new(3, minor, patch).has(Capability::BumpRevision);
        assert_eq!([(3, 30), (4, 26), (5, 9)].map(has), [false; 3]);
        assert_eq!([(4, 27), (5, 10), (6, 0)].map(has), [true; 3]);
    }
}
