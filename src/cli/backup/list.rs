//! The text of `backup list`.

use crate::backup::{Reach, Stored};
use crate::cli::table::table;
use crate::spec::Bytes;

pub fn listing(stored: &[Stored]) -> String {
    if stored.is_empty() {
        return "no backups".into();
    }
    let row = |Stored { location, name, size, .. }: &Stored| {
        let kind = if name.scheduled { "scheduled" } else { "manual" };
        let size = Bytes(*size).to_string();
        [name.serial.to_string(), name.time.to_string(), kind.into(), size, location.clone()]
    };
    let backups = table(["SERIAL", "TIME", "KIND", "SIZE", "LOCATION"], stored.iter().map(row));
    let row = |it: Reach| {
        let note = if it.ends_at_gap { "later ones were compacted before they were saved" } else { "" };
        let revisions = format!("{} to {}", it.first_revision, it.last_revision);
        [revisions, format!("{:.0}", it.from), format!("{:.0}", it.until), note.into()]
    };
    match ranges(stored) {
        none if none.is_empty() => backups,
        some => format!(
            "{backups}\n\n{}",
            table(["REVISIONS", "FROM", "UNTIL", "NOTE"], some.into_iter().map(row))
        ),
    }
}

/// The ranges that can be restored. Chains that overlap make one.
fn ranges(stored: &[Stored]) -> Vec<Reach> {
    let mut ranges: Vec<Reach> = vec![];
    for reach in stored.iter().filter_map(|backup| backup.reach) {
        match ranges
            .last_mut()
            .filter(|last| (last.first_revision..=last.last_revision).contains(&reach.first_revision))
        {
            Some(last) => *last = Reach { first_revision: last.first_revision, from: last.from, ..reach },
            None => ranges.push(reach),
        }
    }
    ranges
}
