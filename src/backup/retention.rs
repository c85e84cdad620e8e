//! Which backups are kept. Their order goes by serial number; only the tiers go by the times in the names.

use std::collections::BTreeSet;

use super::contents::{Name, Stored};
use crate::model::ClusterId;
use crate::spec::Retention;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// 1970 began on a Thursday, and a week begins on a Monday.
const TO_MONDAY: i64 = 3 * DAY;
/// What a node keeps of a cluster, as far as there is room.
const LOCAL_NEWEST: usize = 4;
const LOCAL_TIERS: Retention = Retention { hours: 0, days: 3, weeks: 0 };
/// Of how many earlier clusters a node keeps the backups, which undo a restore or a founding by mistake.
const LOCAL_EARLIER_CLUSTERS: usize = 2;

/// The serial numbers that stay: the `newest`, and the last of each of the tiers' hours, days and weeks.
/// Only periods that have a backup count, so an outage or a wrong clock empties no tier.
pub fn kept(oldest_first: &[&Name], newest: usize, tiers: Retention) -> BTreeSet<u64> {
    let mut kept: BTreeSet<_> = oldest_first.iter().rev().take(newest).map(|name| name.serial).collect();
    for (count, length) in [(tiers.hours, HOUR), (tiers.days, DAY), (tiers.weeks, 7 * DAY)] {
        let mut periods = BTreeSet::new();
        let is_last = |name: &&&Name| periods.insert((name.time.as_second() + TO_MONDAY).div_euclid(length));
        kept.extend(oldest_first.iter().rev().filter(is_last).take(count).map(|name| name.serial));
    }
    kept
}

/// The local backups to delete, so that the rest takes no more than `room`.
pub fn local_surplus(oldest_first: &[Stored], cluster: ClusterId, mut room: u64) -> Vec<&Stored> {
    let scheduled = || oldest_first.iter().filter(|it| it.name.scheduled);
    let newest_first = |id: ClusterId| {
        let names: Vec<_> = scheduled().map(|it| &it.name).filter(|it| it.cluster_id == id).collect();
        let kept = kept(&names, LOCAL_NEWEST, LOCAL_TIERS);
        scheduled().rev().filter(move |it| it.name.cluster_id == id && kept.contains(&it.name.serial))
    };
    let mut seen = BTreeSet::from([cluster]);
    let earlier = scheduled().rev().map(|it| it.name.cluster_id).filter(|id| seen.insert(*id));
    let clusters: Vec<_> = [cluster].into_iter().chain(earlier.take(LOCAL_EARLIER_CLUSTERS)).collect();
    let newest = clusters.iter().flat_map(|id| newest_first(*id).take(1));
    let by_worth = newest.chain(clusters.iter().flat_map(|id| newest_first(*id).skip(1)));
    let fitting: Vec<_> =
        by_worth.filter(|it| room.checked_sub(it.size).map(|left| room = left).is_some()).collect();
    scheduled().filter(|it| fitting.iter().all(|kept| kept.name != it.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A backup of 10 bytes, so many hours after a Monday began.
    fn backup(serial: u64, hours: i64, cluster: u64) -> Stored {
        let time = jiff::Timestamp::from_second(4 * DAY + hours * HOUR).unwrap();
        let (cluster, cluster_id, extensions) = ("etcd".into(), ClusterId(cluster), String::new());
        let name = Name { serial, time, cluster, cluster_id, scheduled: true, extensions };
        Stored { location: String::new(), name, size: 10, reach: None }
    }

    #[test]
    fn each_tier_keeps_the_last_of_its_periods_whatever_was_pruned_before() {
        let (tiers, mut left) = (Retention { hours: 3, days: 2, weeks: 3 }, vec![]);
        for hour in 0..=24 * 15 {
            left.push(backup(hour as u64, hour, 1).name);
            let kept = kept(&Vec::from_iter(&left), 2, tiers);
            left.retain(|name| kept.contains(&name.serial));
        }
        assert_eq!(Vec::from_iter(left.iter().map(|it| it.serial)), [167, 335, 358, 359, 360]);
    }

    #[test]
    fn an_outage_or_a_wrong_clock_empties_no_tier() {
        let names =
            [backup(1, 0, 1), backup(2, 24, 1), backup(3, 99_999, 1), backup(4, 25, 1)].map(|it| it.name);
        let tiers = Retention { days: 3, ..Retention::default() };
        assert_eq!(kept(&names.each_ref(), 1, tiers), [1, 3, 4].into());
    }

    #[test]
    fn a_node_gives_up_its_newest_backup_last_and_an_earlier_clusters_just_before() {
        let earlier = [backup(1, 0, 0xa), backup(2, 1, 0xa)];
        let all: Vec<_> = earlier.into_iter().chain((3..9).map(|it| backup(it, it as i64, 0xb))).collect();
        let left = |room| {
            let surplus = local_surplus(&all, ClusterId(0xb), room);
            Vec::from_iter((1..9).filter(|serial| surplus.iter().all(|it| it.name.serial != *serial)))
        };
        assert_eq!(
            [u64::MAX, 50, 39, 20, 10, 9].map(left),
            [&[1, 2, 5, 6, 7, 8][..], &[2, 5, 6, 7, 8], &[2, 7, 8], &[2, 8], &[8], &[]]
        );
    }
}
