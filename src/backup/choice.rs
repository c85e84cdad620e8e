//! Choosing the backup to use when a folder is named instead of a file.
//!
//! A folder may hold backups of several clusters of one name: each `restore` and `recover` changes the ID,
//! and a rehearsal with production's spec writes beside production. So the highest serial number does not decide.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::contents::{Contents, Name, Stored, Succession};
use crate::model::{BackupRecord, ClusterId, Epoch};
use crate::problem::Problem;

const NAME_A_FILE: &str = "name the file that you mean; `backup list` shows them all";

/// What a node knows of its cluster's identity and ancestry. A new host knows the name at most.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineage {
    pub name: Option<String>,
    pub id: Option<ClusterId>,
    pub epoch: Epoch,
    pub last_backup: Option<BackupRecord>,
}

/// The chosen backup, and what the operator should be told about the choice.
pub struct Choice {
    pub file: String,
    /// A line for each other cluster that the operator may have had in mind.
    pub passed_over: Vec<String>,
    /// Why it is not the newest backup of this cluster, although it is the only candidate here.
    pub doubt: Option<Problem>,
}

impl Contents {
    /// The newest backup of each cluster, oldest first.
    fn newest(&self) -> Vec<&Stored> {
        let by_cluster = self.backups.iter().map(|it| ((&it.name.cluster, it.name.cluster_id), it));
        let mut newest: Vec<_> = by_cluster.collect::<BTreeMap<_, _>>().into_values().collect();
        newest.sort_by_key(|it| &it.name);
        newest
    }

    fn replaces(&self, new: &Stored, old: &Stored) -> bool {
        self.successions.contains(&Succession { new: new.name.cluster_id, old: old.name.cluster_id })
    }

    /// Whether a successor has replaced `old`'s cluster and written a later backup. A cluster that has
    /// written later than its successor was only assumed to be down.
    fn has_ended(&self, old: &Stored) -> bool {
        self.backups.iter().any(|new| self.replaces(new, old) && new.name > old.name)
    }
}

impl Lineage {
    pub(super) fn choose(&self, place: &str, contents: &Contents) -> Result<Choice> {
        let newest = contents.newest();
        let (candidates, is_related) = match self.own_line(contents, &newest) {
            own if own.is_empty() => self.others(contents, &newest),
            own => (own, true),
        };
        let chosen = match (&candidates[..], self.missing(place, contents, None)) {
            ([], Some(elsewhere)) => bail!(elsewhere),
            ([], None) => bail!(Problem::new(
                format!("there is no backup of a warden's in {place}"),
                "check the place, or name the snapshot's file"
            )),
            ([only], _) => *only,
            (several, _) => {
                let lines: String = several.iter().map(|it| format!("\n  {}", it.location)).collect();
                let message =
                    format!("{place} holds backups of more than one cluster. The newest of each:{lines}");
                bail!(Problem::new(message, NAME_A_FILE))
            }
        };
        let location = &chosen.location;
        let unrelated = match self.id {
            Some(id) if !is_related => {
                Some(format!("{location} is of another cluster, and {place} holds none of this one, {id}"))
            }
            _ => None,
        };
        let is_past = |it: &Stored| self.is_in_line(it) || self.is_source(it) || contents.has_ended(it);
        let rivals =
            newest.iter().filter(|it| it.name > chosen.name || (it.name < chosen.name && !is_past(it)));
        // As after a total loss: `init` with production's spec makes an empty cluster, which backs itself up.
        let first_own = contents.backups.iter().filter(|it| self.is_in_line(it)).map(|it| &it.name).min();
        let is_predecessor = |it: &&&Stored| {
            !is_past(it)
                && it.name.cluster == chosen.name.cluster
                && first_own.is_some_and(|own| it.name < *own)
        };
        let predecessor = newest.iter().rfind(is_predecessor).map(|it| {
            format!("{location} is of this cluster, and {} of another that had its name before", it.location)
        });
        let ambiguity = unrelated.or(predecessor).map(|message| Problem::new(message, NAME_A_FILE));
        let lines = rivals.map(|it| format!("passed over {}, which is of another cluster", it.location));
        let doubt = self.missing(place, contents, Some(&chosen.name)).or(ambiguity);
        Ok(Choice { file: chosen.name.to_string(), passed_over: lines.collect(), doubt })
    }

    /// The backups of `newest`'s cluster, and then those of each cluster that it has replaced, the last first.
    pub(super) fn ancestry<'a>(&self, contents: &'a Contents, newest: &Name) -> Vec<Vec<&'a Stored>> {
        let is_ours = self.id == Some(newest.cluster_id) || self.epoch.ancestors.contains(&newest.cluster_id);
        let is_earlier = |it: &&Stored| {
            let succession = Succession { new: newest.cluster_id, old: it.name.cluster_id };
            it.name < *newest
                && (contents.successions.contains(&succession) || (is_ours && self.is_in_line(it)))
        };
        let earlier = contents.newest().into_iter().rev().filter(is_earlier).map(|it| it.name.cluster_id);
        let of = |id| contents.backups.iter().filter(|it| it.name.cluster_id == id).collect();
        [newest.cluster_id].into_iter().chain(earlier).map(of).collect()
    }

    /// Whether the backup is of this cluster or of an ancestor.
    fn is_in_line(&self, backup: &Stored) -> bool {
        self.id == Some(backup.name.cluster_id) || self.epoch.ancestors.contains(&backup.name.cluster_id)
    }

    fn is_source(&self, backup: &Stored) -> bool {
        self.epoch.sources.contains(&backup.name.cluster_id)
    }

    /// This cluster's newest backup, or else its last ancestor's, and any successor's that this node missed.
    fn own_line<'a>(&self, contents: &Contents, newest: &[&'a Stored]) -> Vec<&'a Stored> {
        let (line, rest): (Vec<&Stored>, Vec<&Stored>) = newest.iter().partition(|it| self.is_in_line(it));
        let own = line.iter().rfind(|it| self.id == Some(it.name.cluster_id));
        let last = || line.iter().rfind(|old| !line.iter().any(|new| contents.replaces(new, old)));
        let Some(&tip) = own.or_else(last) else { return vec![] };
        [tip].into_iter().chain(rest.into_iter().filter(|new| contents.replaces(new, tip))).collect()
    }

    /// The candidates when there is no backup of this cluster or an ancestor. Of the clusters that have not
    /// ended, they are those that the data came from, or else those of this name, or else all. The flag is
    /// true in the first case.
    fn others<'a>(&self, contents: &Contents, newest: &[&'a Stored]) -> (Vec<&'a Stored>, bool) {
        let living = |fits: &dyn Fn(&Stored) -> bool| -> Vec<&'a Stored> {
            newest.iter().copied().filter(|it| !contents.has_ended(it) && fits(it)).collect()
        };
        let follows_source =
            |new: &Stored| newest.iter().any(|old| self.is_source(old) && contents.replaces(new, old));
        let sources = living(&|it| self.is_source(it) || follows_source(it));
        let same_named = living(&|it| self.name.as_ref() == Some(&it.name.cluster));
        match (sources.is_empty(), same_named.is_empty()) {
            (false, _) => (sources, true),
            (true, false) => (same_named, false),
            (true, true) => (living(&|_| true), false),
        }
    }

    /// A problem if the cluster's last recorded backup is newer than `chosen` and is not here. A path that is
    /// no shared mount is another folder on each node, and the coordinator writes to its own.
    fn missing(&self, place: &str, contents: &Contents, chosen: Option<&Name>) -> Option<Problem> {
        let BackupRecord { location, node, .. } = self.last_backup.as_ref()?;
        let last = Name::parse(location.strip_prefix(place)?)?;
        let is_newer = chosen.is_none_or(|chosen| last.serial > chosen.serial || last.time > chosen.time);
        (is_newer && contents.backups.iter().all(|it| it.name != last)).then(|| {
            Problem::new(
                format!("the cluster's last backup is {location}, which {node} wrote and which is not here"),
                format!("run this on {node}, or copy that file here, or name an older one"),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::local::Directory;
    use super::*;

    fn file(serial: u64, id: &str) -> String {
        format!("etcd-{serial:06}-20260101T000000Z-{id}-auto.db")
    }

    fn replaces(new: &str, old: &str) -> String {
        format!(".etcd-warden-{new}-replaces-{old}")
    }

    fn knowing(id: u64, ancestors: &[u64], sources: &[u64]) -> Lineage {
        let ids = |ids: &[u64]| ids.iter().copied().map(ClusterId).collect();
        let epoch = Epoch { ancestors: ids(ancestors), sources: ids(sources), ..Epoch::default() };
        Lineage { name: Some("etcd".into()), id: Some(ClusterId(id)), epoch, last_backup: None }
    }

    fn choose(lineage: &Lineage, files: &[String]) -> Result<Choice> {
        let files: Vec<_> = files.iter().map(|file| (file.clone(), 0)).collect();
        lineage.choose("/b/", &Contents::of(&Directory("/b".into()), &files))
    }

    /// The serial number of the chosen backup. `None` if `restore` would refuse.
    fn serial(lineage: &Lineage, files: &[String]) -> Option<u64> {
        let choice = choose(lineage, files).ok().filter(|choice| choice.doubt.is_none())?;
        Some(Name::parse(&choice.file).unwrap().serial)
    }

    #[test]
    fn a_cluster_takes_its_own_newest_then_an_ancestors_and_then_its_sources() {
        let files = [file(1, "a"), file(2, "b"), file(3, "b"), file(4, "d")];
        assert_eq!(serial(&knowing(0xa, &[], &[]), &files), Some(1));
        assert_eq!(serial(&knowing(0xb, &[0xa], &[0xa]), &files), Some(3));
        assert_eq!(serial(&knowing(0xc, &[0xa, 0xb], &[0xd]), &files), Some(3));
        assert_eq!(serial(&knowing(0xe, &[], &[0xb]), &files), Some(3));
        let passed_over = choose(&knowing(0xb, &[0xa], &[]), &files).unwrap().passed_over;
        assert!(matches!(&passed_over[..], [rehearsal] if rehearsal.contains(&files[3])), "{passed_over:?}");
    }

    #[test]
    fn a_cluster_that_was_founded_anew_does_not_pass_over_the_one_before_it() {
        assert_eq!(serial(&knowing(0xe, &[], &[]), &[file(7, "a"), file(8, "e")]), None);
        assert_eq!(serial(&knowing(0xa, &[], &[]), &[file(7, "a"), file(8, "d"), file(9, "a")]), Some(9));
    }

    #[test]
    fn a_strangers_backup_is_only_for_a_host_that_has_no_cluster() {
        assert_eq!(serial(&knowing(0xa, &[], &[]), &[file(4, "d")]), None);
        assert_eq!(serial(&Lineage::default(), &[file(3, "d"), file(4, "d")]), Some(4));
        let named = Lineage { name: Some("etcd".into()), ..Lineage::default() };
        assert_eq!(serial(&named, &[file(3, "d"), file(4, "e").replace("etcd", "events")]), Some(3));
    }

    #[test]
    fn a_new_host_follows_successions_and_refuses_a_fork() {
        let new_host = |files: &[String]| serial(&Lineage::default(), files);
        assert_eq!(new_host(&[file(1, "a"), file(2, "b"), replaces("b", "a")]), Some(2));
        assert_eq!(new_host(&[file(1, "a"), replaces("b", "a")]), Some(1));
        assert_eq!(new_host(&[file(1, "a"), file(2, "d")]), None);
        assert_eq!(new_host(&[file(3, "a"), file(2, "b"), replaces("b", "a")]), None);
    }

    #[test]
    fn a_cluster_that_was_assumed_down_decides_for_neither_side() {
        let files = [file(2, "b"), file(3, "a"), replaces("b", "a")];
        assert_eq!(serial(&knowing(0xa, &[], &[]), &files), None);
        assert_eq!(serial(&knowing(0xc, &[0xa, 0xb], &[]), &files), Some(2));
    }

    #[test]
    fn a_newer_backup_on_another_node_is_named() {
        let record = BackupRecord {
            serial: 5,
            time: jiff::Timestamp::UNIX_EPOCH,
            node: "master-2".into(),
            destination: "/b".into(),
            location: format!("/b/{}", file(5, "a")),
            size: 0,
            unpruned: None,
        };
        let lineage = Lineage { last_backup: Some(record), ..knowing(0xa, &[], &[]) };
        let doubt = choose(&lineage, &[file(4, "a")]).unwrap().doubt.unwrap();
        assert!(doubt.fix.unwrap().contains("run this on master-2"));
        assert!(choose(&lineage, &[]).err().unwrap().to_string().contains("run this on master-2"));
        assert_eq!([5, 6].map(|here| serial(&lineage, &[file(here, "a")])), [Some(5), Some(6)]);
    }
}
