//! What the records have gained since format 1, and so which format a record needs.

use serde::Serialize;

use super::scan::scan;
use crate::model::Format;

/// Each field and variant that 0.1.0 does not know: its type, its name in JSON, and its first format.
/// A test holds this list against the stored types. `docs/stored-state.md` says how to choose the format.
pub const ADDITIONS: &[(&str, &str, Format)] = &[
    ("Spec", "authSecret", Format(2)),
    ("Spec", "localBackups", Format(2)),
    ("Flags", "walDir", Format(2)),
    ("Standalone", "walDir", Format(2)),
    ("Spec", "transport", Format(2)),
    ("ClusterState", "transport", Format(2)),
    ("KnownCluster", "transport", Format(2)),
    ("Order", "transport", Format(2)),
    ("ClusterState", "learners", Format(2)),
    ("Learners", "waiting", Format(2)),
    ("Learners", "lastIndex", Format(2)),
    ("KnownCluster", "needsMaxLearners", Format(2)),
    ("ClusterState", "destinations", Format(2)),
    ("ClusterState", "exclusions", Format(2)),
    ("KnownCluster", "exclusions", Format(2)),
    ("Order", "exclusions", Format(2)),
    ("Transport", "peers", Format(2)),
    ("Transport", "clients", Format(2)),
    ("TransportChange", "from", Format(2)),
    ("TransportChange", "stage", Format(2)),
    ("TransportChange", "wardens", Format(2)),
    ("TransportChange", "confirmed", Format(2)),
    ("Modes", "peers", Format(2)),
    ("Modes", "clients", Format(2)),
    ("Addresses", "advertisePeer", Format(2)),
    ("Addresses", "advertiseClient", Format(2)),
    ("Addresses", "listenPeer", Format(2)),
    ("Addresses", "listenClient", Format(2)),
    ("Addresses", "listenMetrics", Format(2)),
    ("Site", "modes", Format(2)),
    ("Site", "addresses", Format(2)),
    ("Flags", "advertisePeer", Format(2)),
    ("Flags", "advertiseClient", Format(2)),
    ("Flags", "listenPeer", Format(2)),
    ("Flags", "listenClient", Format(2)),
    ("Flags", "listenMetrics", Format(2)),
    ("Backup", "retention", Format(2)),
    ("Backup", "continuous", Format(2)),
    ("Backup", "compression", Format(2)),
    ("Backup", "encryption", Format(2)),
    ("Backup", "drillIntervalInSecond", Format(2)),
    ("Retention", "hours", Format(2)),
    ("Retention", "days", Format(2)),
    ("Retention", "weeks", Format(2)),
    ("Encryption", "recipients", Format(2)),
    ("Encryption", "identitySecret", Format(2)),
    ("Backup", "gcs", Format(2)),
    ("Backup", "abs", Format(2)),
    ("Backup", "workloadIdentity", Format(2)),
    ("Gcs", "gcpSecret", Format(2)),
    ("Gcs", "endpoint", Format(2)),
    ("Abs", "absSecret", Format(2)),
    ("Abs", "endpoint", Format(2)),
    ("Upgrade", "source", Format(2)),
    ("Upgrade", "sha256", Format(2)),
    ("Flags", "etcdSource", Format(2)),
    ("Flags", "etcdSha256sums", Format(2)),
    #[cfg(feature = "test-support")]
    ("Upgrade", "laterField", Format(2)),
];

/// The lowest format that holds `record`. A field counts only if it is serialized.
pub fn needed_by(record: &impl Serialize) -> Format {
    let mut needed = Format::FIRST;
    scan(record, &mut |owner, name| {
        let declared = ADDITIONS.iter().filter(|addition| (addition.0, addition.1) == (owner, name));
        needed = declared.fold(needed, |needed, (.., format)| needed.max(*format));
    });
    needed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::read_bytes;

    const RECIPIENT: &str = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p";

    #[test]
    fn only_the_backups_that_the_first_release_can_take_stay_in_its_format() {
        let format = |backup: &str| {
            let read = read_bytes(format!("size: 3\nbackup: {{{backup}}}").as_bytes(), "spec");
            read.map(|reading| needed_by(&reading.cluster.spec)).map_err(|error| error.to_string())
        };
        let as_before =
            "destination: 's3://b', gcs: {}, continuous: false, compression: none, retention: {days: 0}";
        assert_eq!(format(as_before), Ok(Format::FIRST));
        for backup in [
            "destination: 'gs://b'",
            "destination: 'az://b'",
            "destination: 's3://b', workloadIdentity: true",
            "destination: /b, continuous: true",
            "destination: /b, compression: zstd",
            "destination: /b, retention: {days: 1}",
            &format!("destination: /b, encryption: {{recipients: [{RECIPIENT}]}}"),
        ] {
            assert_eq!(format(backup), Ok(Format(2)), "{backup}");
        }
        let stray = format("destination: 'az://b', gcs: {gcpSecret: a}").unwrap_err();
        assert!(stray.contains("backup.gcs: is set, but the destination is in Azure"), "{stray}");
    }
}
