//! What lies in a cluster's folder of deltas, which is known by the names alone, and what it can restore.
//!
//! The deltas are one row of revisions that goes on across snapshots. A snapshot and the deltas after it are a
//! chain. The names say enough to check and prune a chain on a node that has no key to read it.

use std::fmt;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::folder::Folder;
use super::pack::split_extensions;
use crate::model::{ClusterId, Spared};
use crate::problem::Problem;

/// The state to restore.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Target {
    #[default]
    Newest,
    Revision(i64),
    /// The last revision that a warden had seen by then.
    Time(Timestamp),
}

/// A file of the folder: `KIND-FIRST-LAST-TIME-CRC`, with the extensions of its packing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub first: i64,
    pub last: i64,
    /// When a warden saw `last`.
    pub time: Timestamp,
    /// The CRC-32 of the delta or the snapshot, as it is stored.
    pub crc: u32,
    pub kind: Kind,
    pub extensions: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Holds these revisions.
    Delta,
    /// Empty. These revisions were compacted before they could be saved.
    Gap,
    /// Empty. The snapshot with this serial number is of one of these revisions: etcd does not say which.
    Snapshot(u64),
}

/// The entries of one cluster, by their first revision.
#[derive(Default)]
pub struct Chains(pub Vec<Entry>);

/// The revisions that one chain can be restored to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    pub first_revision: i64,
    pub last_revision: i64,
    pub from: Timestamp,
    pub until: Timestamp,
    /// The revisions after it were compacted before they could be saved.
    pub ends_at_gap: bool,
}

pub fn folder_of(parent: &dyn Folder, cluster: &str, id: ClusterId) -> Result<Box<dyn Folder>> {
    parent.child(&format!("{cluster}-{id}.deltas"))
}

impl Entry {
    pub fn new(kind: Kind, first: i64, last: i64) -> Self {
        Self { first, last, time: Timestamp::now(), crc: 0, kind, extensions: String::new() }
    }

    /// Parses only a name exactly as a warden would write it.
    fn parse(text: &str) -> Option<Self> {
        let (plain, extensions) = split_extensions(text);
        let [kind, first, last, time, crc] = Vec::from_iter(plain.split('-')).try_into().ok()?;
        let entry = Self {
            first: first.parse().ok()?,
            last: last.parse().ok().filter(|last| *last < i64::MAX)?,
            time: Timestamp::from_millisecond(time.parse().ok()?).ok()?,
            crc: u32::from_str_radix(crc, 16).ok()?,
            kind: match kind {
                "delta" => Kind::Delta,
                "gap" => Kind::Gap,
                other => Kind::Snapshot(other.strip_prefix("snapshot")?.parse().ok()?),
            },
            extensions: extensions.into(),
        };
        (entry.to_string() == text).then_some(entry)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last, time, crc, kind, extensions } = self;
        match kind {
            Kind::Delta => f.write_str("delta"),
            Kind::Gap => f.write_str("gap"),
            Kind::Snapshot(serial) => write!(f, "snapshot{serial:06}"),
        }?;
        write!(f, "-{first:019}-{last:019}-{}-{crc:08x}{extensions}", time.as_millisecond())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Newest => f.write_str("the newest state"),
            Self::Revision(revision) => write!(f, "revision {revision}"),
            Self::Time(time) => write!(f, "the state at {time}"),
        }
    }
}

impl Target {
    /// Whether it lies no later than a revision that was seen at `time`.
    fn is_within(self, revision: i64, time: Option<Timestamp>) -> bool {
        match self {
            Self::Newest => false,
            Self::Revision(wanted) => wanted <= revision,
            Self::Time(wanted) => time.is_some_and(|time| wanted < time),
        }
    }

    pub fn includes(self, revision: i64, seen_at: i64) -> bool {
        match self {
            Self::Newest => true,
            Self::Revision(wanted) => revision <= wanted,
            Self::Time(wanted) => seen_at <= wanted.as_millisecond(),
        }
    }
}

impl Chains {
    pub async fn list(folder: &dyn Folder) -> Result<Self> {
        Self::list_from(folder, 0).await
    }

    /// Leaves out the deltas that begin before `revision`. The other kinds sort after all deltas.
    async fn list_from(folder: &dyn Folder, revision: i64) -> Result<Self> {
        let names = folder.list_after(&format!("delta-{revision:019}")).await?;
        let mut entries: Vec<_> = names.into_iter().filter_map(|name| Entry::parse(&name)).collect();
        entries.sort();
        Ok(Self(entries))
    }

    /// Lists only the last deltas, of a cluster that is at `revision`. A folder may have a day's worth.
    pub async fn list_tail(folder: &dyn Folder, revision: i64) -> Result<Self> {
        let mut span = 1024_i64;
        loop {
            let chains = Self::list_from(folder, revision.saturating_sub(span).max(0)).await?;
            if span >= revision || chains.deltas().next().is_some() {
                return Ok(chains);
            }
            span = span.saturating_mul(32);
        }
    }

    pub fn deltas(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| entry.kind == Kind::Delta)
    }

    pub fn snapshots(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.0.iter().filter(|entry| matches!(entry.kind, Kind::Snapshot(_)))
    }

    pub fn snapshot(&self, serial: u64) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.kind == Kind::Snapshot(serial))
    }

    /// The deltas that follow `revision` with none missing. Two overlap if a deposed writer's last one was late.
    fn following(&self, mut revision: i64) -> impl Iterator<Item = &Entry> {
        self.deltas().filter(move |delta| {
            let follows = delta.first <= revision + 1 && revision < delta.last;
            revision = if follows { delta.last } else { revision };
            follows
        })
    }

    fn gap_after(&self, revision: i64) -> Option<&Entry> {
        self.0.iter().find(|it| it.kind == Kind::Gap && (it.first..=it.last).contains(&(revision + 1)))
    }

    /// The revision up to which nothing is left to save: it is in a delta, or in a recorded gap.
    pub fn end(&self) -> Option<i64> {
        let saved = self.0.iter().filter(|it| !matches!(it.kind, Kind::Snapshot(_))).map(|it| it.last).max();
        saved.or(self.snapshots().next_back().map(|snapshot| snapshot.first))
    }

    /// Whether the deltas to come would follow the snapshot `serial`, or a later one, with no gap between.
    /// A path that is no shared mount lacks the snapshots that other nodes took.
    pub fn goes_on_from(&self, serial: u64) -> bool {
        let newest = self.snapshots().rfind(|it| it.kind >= Kind::Snapshot(serial));
        newest.is_some_and(|newest| self.0.iter().all(|it| it.kind != Kind::Gap || it.last <= newest.first))
    }

    pub fn reach(&self, serial: u64) -> Option<Reach> {
        let snapshot = self.snapshot(serial)?;
        let last = self.following(snapshot.first).last();
        let (last_revision, until) = last.map_or((snapshot.first, snapshot.time), |it| (it.last, it.time));
        (last_revision >= snapshot.last).then(|| Reach {
            first_revision: snapshot.last,
            last_revision,
            from: snapshot.time,
            until: until.max(snapshot.time),
            ends_at_gap: self.gap_after(last_revision).is_some(),
        })
    }

    /// The deltas that lead from a snapshot of `revision` to the target.
    pub fn route(&self, revision: i64, target: Target) -> Result<Vec<&Entry>, Problem> {
        let (mut route, mut reached, mut time) = (vec![], revision, None);
        let mut following = self.following(revision);
        while !target.is_within(reached, time) {
            let Some(delta) = following.next() else {
                return self.why_not_beyond(reached, target).map_or(Ok(route), Err);
            };
            (reached, time) = (delta.last, Some(delta.time));
            route.push(delta);
        }
        Ok(route)
    }

    /// Why a chain that ends at `reached` does not hold the target. It does if nothing later is known.
    fn why_not_beyond(&self, reached: i64, target: Target) -> Option<Problem> {
        let fix = format!("pass --to-revision {reached} for the last state before that");
        let (from, next) = (reached + 1, self.deltas().find(|delta| delta.first > reached));
        let message = match (self.gap_after(reached), next) {
            (Some(gap), _) => {
                format!("revisions {from} to {} were compacted before they could be saved", gap.last)
            }
            (_, Some(next)) => {
                format!("the delta with revisions {from} to {} is missing, or pruned", next.first - 1)
            }
            _ if matches!(target, Target::Revision(_)) => format!("the deltas end at revision {reached}"),
            _ => return None,
        };
        Some(Problem::new(message, fix))
    }

    /// The entries that are not needed, if the snapshots `kept` stay. The deltas stay from the oldest of those
    /// in `whole` on, and from each that is `spared` up to the next.
    pub fn surplus(&self, whole: &[u64], kept: &[u64], spared: Spared) -> Vec<&Entry> {
        let first_of = |serial: &u64| Some(self.snapshot(*serial)?.first);
        let next =
            |first: i64| self.snapshots().map(|it| it.first).find(|next| *next > first).unwrap_or(i64::MAX);
        let spared = kept.iter().filter(|serial| spared.includes(**serial)).filter_map(first_of);
        let floor = whole.iter().filter_map(first_of).min().unwrap_or_default();
        let needed: Vec<_> = spared.map(|first| (first, next(first))).chain([(floor, i64::MAX)]).collect();
        let is_surplus = |entry: &&Entry| match entry.kind {
            // One with a higher number is of a backup that has ended meanwhile.
            Kind::Snapshot(serial) => !kept.contains(&serial) && kept.iter().any(|it| *it > serial),
            Kind::Delta | Kind::Gap => {
                !needed.iter().any(|(after, to)| entry.last > *after && entry.first <= *to)
            }
        };
        self.0.iter().filter(is_surplus).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries whose time in seconds is their last revision.
    fn chains(entries: &[(Kind, i64, i64)]) -> Chains {
        let entry = |&(kind, first, last)| Entry { time: at(last), ..Entry::new(kind, first, last) };
        let mut entries: Vec<_> = entries.iter().map(entry).collect();
        entries.sort();
        Chains(entries)
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn broken() -> Chains {
        use Kind::{Delta, Gap, Snapshot};
        let (first, second) = (
            [(Snapshot(1), 10, 12), (Delta, 11, 20), (Delta, 11, 15), (Delta, 21, 30)],
            (Snapshot(2), 45, 45),
        );
        chains(&[&first[..], &[(Gap, 31, 40), (Delta, 41, 50), second, (Delta, 61, 70)]].concat())
    }

    #[test]
    fn a_route_ends_at_its_target_and_names_what_is_in_the_way() {
        let chains = broken();
        let route = |from, target| {
            chains
                .route(from, target)
                .map(|it| it.iter().map(|it| it.last).collect())
                .map_err(|it| it.message)
        };
        assert_eq!(route(12, Target::Revision(12)), Ok(vec![]));
        assert_eq!(route(12, Target::Revision(21)), Ok(vec![15, 20, 30]));
        assert_eq!(route(16, Target::Time(at(19))), Ok(vec![20]));
        assert_eq!(route(65, Target::Time(at(99))), Ok(vec![70]));
        assert_eq!(route(70, Target::Newest), Ok(vec![]));
        assert!(route(12, Target::Time(at(35))).unwrap_err().contains("31 to 40 were compacted"));
        let at_a_gap = self::chains(&[(Kind::Delta, 11, 20), (Kind::Gap, 21, 30)]);
        assert!([Target::Newest, Target::Time(at(25))].iter().all(|it| at_a_gap.route(10, *it).is_err()));
        assert!(route(45, Target::Newest).unwrap_err().contains("51 to 60 is missing"));
        assert!(route(65, Target::Revision(71)).unwrap_err().contains("end at revision 70"));
    }

    #[test]
    fn a_chain_reaches_from_its_snapshot_to_the_first_break() {
        let reach =
            |serial| broken().reach(serial).map(|it| (it.first_revision, it.last_revision, it.ends_at_gap));
        assert_eq!([1, 2, 3].map(reach), [Some((12, 30, true)), Some((45, 50, false)), None]);
        let at_a_gap = chains(&[(Kind::Snapshot(1), 10, 10), (Kind::Gap, 11, 30)]);
        assert_eq!((broken().end(), at_a_gap.end()), (Some(70), Some(30)));
        assert_eq!(
            [broken().goes_on_from(2), broken().goes_on_from(3), at_a_gap.goes_on_from(1)],
            [true, false, false]
        );
    }

    #[test]
    fn only_what_comes_before_every_whole_chain_is_surplus() {
        let chains = broken();
        let surplus = |whole, kept| {
            chains.surplus(whole, kept, Spared::default()).iter().map(|it| it.last).collect::<Vec<_>>()
        };
        assert!(surplus(&[1, 2], &[1, 2]).is_empty() && surplus(&[3], &[1, 2, 3]).is_empty());
        assert_eq!(surplus(&[2], &[1, 2]), [15, 20, 30, 40]);
        assert_eq!(surplus(&[2], &[2]), [12, 15, 20, 30, 40]);
        let mut longer = broken();
        longer.0.push(Entry::new(Kind::Snapshot(3), 80, 80));
        let beside_a_proven = longer.surplus(&[3], &[1, 3], Spared { proven: Some(1), up_to: None });
        assert_eq!(Vec::from_iter(beside_a_proven.iter().map(|it| it.last)), [45, 70]);
    }

    #[test]
    fn a_name_is_read_back_and_no_other_spelling_is() {
        for entry in broken().0 {
            let entry = Entry { extensions: ".zst.age".into(), crc: 0xabc, ..entry };
            assert_eq!(Entry::parse(&entry.to_string()).as_ref(), Some(&entry));
            assert_eq!(Entry::parse(&entry.to_string().replacen("-00", "-", 1)), None);
        }
    }
}
