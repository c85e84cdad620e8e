//! The backups and the markers of succession among a folder's files, which are known by their names.
//!
//! A backup's name is like `kube-etcd-000042-20260102T030405Z-8e9e05c52164694d-auto.db`.
//! The serial number orders them. The time is only for people, since the clock that gave it may be wrong.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::chain::Reach;
use super::folder::Folder;
use super::pack::split_extensions;
use crate::model::ClusterId;

const TIME: &str = "%Y%m%dT%H%M%SZ";

/// A backup that a warden has put in a folder.
#[derive(Clone, Debug, Serialize)]
pub struct Stored {
    pub location: String,
    #[serde(flatten)]
    pub name: Name,
    pub size: u64,
    /// The revisions that it and the deltas after it can be restored to, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
}

/// What wardens have put in a folder.
#[derive(Default)]
pub(super) struct Contents {
    /// The backups, oldest first.
    pub backups: Vec<Stored>,
    pub successions: Vec<Succession>,
}

impl Contents {
    pub fn of(folder: &dyn Folder, files: &[(String, u64)]) -> Self {
        let stored = |(file, size): &(String, u64)| {
            Some(Stored { name: Name::parse(file)?, location: folder.locate(file), size: *size, reach: None })
        };
        let mut backups: Vec<_> = files.iter().filter_map(stored).collect();
        backups.sort_by(|one, other| one.name.cmp(&other.name));
        Self { backups, successions: files.iter().filter_map(|(file, _)| Succession::parse(file)).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name {
    pub serial: u64,
    pub time: Timestamp,
    pub cluster: String,
    #[serde(rename = "clusterID")]
    pub cluster_id: ClusterId,
    /// Whether the schedule took it. Retention deletes no others.
    pub scheduled: bool,
    /// What follows `.db`, such as `.zst.age`.
    #[serde(skip)]
    pub extensions: String,
}

/// A marker that one cluster has replaced another by a `restore` or a `recover`. An empty file with this name
/// says so to a host that remembers neither. It is hidden, so that no script takes it for the newest backup.
#[derive(PartialEq)]
pub struct Succession {
    pub new: ClusterId,
    pub old: ClusterId,
}

impl Succession {
    pub fn parse(text: &str) -> Option<Self> {
        let (new, old) = text.strip_prefix(".etcd-warden-")?.split_once("-replaces-")?;
        Some(Self { new: new.to_owned().try_into().ok()?, old: old.to_owned().try_into().ok()? })
    }
}

impl fmt::Display for Succession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".etcd-warden-{}-replaces-{}", self.new, self.old)
    }
}

impl Name {
    /// Parses only a name exactly as a warden would write it: any other file is somebody else's.
    pub fn parse(text: &str) -> Option<Self> {
        let (plain, extensions) = split_extensions(text);
        let mut parts = plain.strip_suffix(".db")?.rsplitn(5, '-');
        let name = Self {
            extensions: extensions.into(),
            scheduled: parts.next()? == "auto",
            cluster_id: parts.next()?.to_owned().try_into().ok()?,
            time: TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, parts.next()?).ok()?).ok()?,
            serial: parts.next()?.parse().ok()?,
            cluster: parts.next()?.into(),
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { serial, time, cluster, cluster_id, scheduled, extensions } = self;
        let kind = if *scheduled { "auto" } else { "manual" };
        write!(f, "{cluster}-{serial:06}-{}-{cluster_id}-{kind}.db{extensions}", time.strftime(TIME))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_spelling_is_ours() {
        let ours = "kube-etcd-000042-20260102T030405Z-8e9e05c52164694d-auto.db";
        let name = Name::parse(ours).unwrap();
        assert_eq!((name.cluster.as_str(), name.serial, name.scheduled), ("kube-etcd", 42, true));
        for (part, other) in
            [(".db", ".db.part"), ("auto", "keep"), ("000042", "42"), ("0102T", "1302T"), ("8e", "8E")]
        {
            assert_eq!(Name::parse(&ours.replace(part, other)), None, "{other}");
        }
        assert_eq!(Name::parse(&format!("{ours}.zst.age")).unwrap().extensions, ".zst.age");
        assert_eq!(Name::parse(&format!("{ours}.age.zst")), None);
        assert_eq!(Name::parse("snapshot.db"), None);
    }
}
