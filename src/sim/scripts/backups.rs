//! A node's own backups, continuous backup and the drills, as the planner decides on them.

use test_case::test_case;

use super::*;
use crate::plan::maintenance::{exposure, warnings};
use crate::spec::Backup;

const GB: u64 = 1_000_000_000;

/// The coordinator's world, with a database of 1 GB and a member that has long been healthy.
fn settled(on_disk: LocalBackups, edit: impl FnOnce(&mut Spec)) -> Checked<World> {
    let mut world = three()?.world(0);
    edit(Arc::make_mut(&mut records_in(&mut world).desired.as_mut().unwrap().spec));
    for probe in view_in(&mut world).members.iter_mut().flat_map(|member| &mut member.probe) {
        (probe.db_size, probe.db_in_use, probe.revision) = (GB, Some(GB), 9);
    }
    world.now += Duration::from_hours(1000);
    (world.jobs.backups.on_disk, world.jobs.backups.healthy_for) = (Some(on_disk), Some(FOREVER));
    Ok(world)
}

/// So many backups of 1 GB, the newest of them old, on etcd's disk.
fn disk(backups: u64, free: u64, disk: u64) -> LocalBackups {
    let newest = (backups > 0).then(|| LocalBackup { serial: backups, size: GB, ..LocalBackup::default() });
    LocalBackups { newest, held: backups * GB, free: free * GB, disk: disk * GB, shares_disk_with_etcd: true }
}

fn step_of(decision: &Decision) -> Option<&MaintenanceStep> {
    if let Some(Ok(Step::Maintenance(step))) = decision { Some(step) } else { None }
}

fn local(world: &World) -> String {
    let plan = plan(world);
    match step_of(&plan.maintenance[3]) {
        Some(MaintenanceStep::BackUpLocally(_)) => "back up".into(),
        Some(MaintenanceStep::PruneLocalBackups { room, .. }) => format!("prune to {}", room / GB),
        _ => warnings(Cluster::current(world).unwrap(), &plan).concat(),
    }
}

#[test_case(disk(0, 50, 100), "back up"; "the first")]
#[test_case(disk(9, 50, 100), "back up"; "up to a tenth of the disk")]
#[test_case(disk(10, 50, 100), "prune to 9"; "and not beyond")]
#[test_case(disk(4, 3, 100), "prune to 3"; "room for etcd comes before older backups")]
#[test_case(disk(1, 3, 100), "no room"; "the only one is not given up for the next")]
#[test_case(disk(1, 2, 100), "prune to 0"; "but it is for etcd")]
#[test_case(disk(0, 8, 9), "no room"; "one that is larger than the share")]
#[test_case(LocalBackups { shares_disk_with_etcd: false, ..disk(1, 2, 100) }, "back up"; "on a disk without etcd")]
fn a_nodes_own_backups_keep_to_their_room(on_disk: LocalBackups, expected: &str) -> Checked {
    let found = local(&settled(on_disk, |_| {})?);
    assert!(found.contains(expected), "{found}");
    Ok(())
}

#[test]
fn none_is_taken_if_switched_off_or_recent_or_of_the_same_revision() -> Checked {
    assert_eq!(local(&settled(disk(0, 50, 100), |spec| spec.local_backups = Some(false))?), "");
    let world = settled(disk(1, 50, 100), |_| {})?;
    let with = |edit: &dyn Fn(&mut LocalBackup)| {
        let mut world = world.clone();
        edit(world.jobs.backups.on_disk.as_mut().and_then(|it| it.newest.as_mut()).unwrap());
        (local(&world), exposure(Cluster::current(&world).unwrap()).unsaved_for.map(|it| it.as_secs()))
    };
    assert_eq!(with(&|newest| newest.revision = 9), (String::new(), Some(0)));
    assert_eq!(
        with(&|newest| newest.time = world.now - Duration::from_mins(59)),
        (String::new(), Some(3540))
    );
    assert_eq!(
        with(&|newest| newest.time = world.now - Duration::from_mins(60)),
        ("back up".into(), Some(3600))
    );
    Ok(())
}

/// With a destination that has a recent backup.
fn with_destination() -> Checked<World> {
    let destination = "s3://b".to_owned();
    let backup = Backup { destination: destination.clone(), continuous: true, ..Backup::default() };
    let mut world = settled(disk(0, 50, 100), |spec| spec.backup = Some(backup))?;
    let (node, time) = (world.node.name.clone(), world.now);
    let record = BackupRecord { serial: 7, time, node, destination, ..BackupRecord::default() };
    state_in(&mut world).maintenance.last_backup = Some(record.clone());
    world.jobs.last_backup =
        Some(SeenBackup { record, watched_for: Duration::from_mins(1), age_at_start: Duration::ZERO });
    Ok(world)
}

#[test]
fn the_coordinator_streams_and_leaves_a_member_before_it_restarts() -> Checked {
    let mut world = with_destination()?;
    let take = |world: &mut World| {
        let step = step_of(&plan(world).stream).cloned()?;
        world.jobs.begin(&step);
        Some(world.jobs.backups.stream_order.as_ref().map(|order| order.source))
    };
    let (own, node) = (world.node_state.member.as_ref().unwrap().id, world.node.name.clone());
    assert_eq!([take(&mut world), take(&mut world)], [Some(Some(own)), None]);
    state_in(&mut world).slot = Some(Hold { member: own, node, purpose: Purpose::Restart, since: world.now });
    assert!(take(&mut world).flatten().is_some_and(|other| other != own));
    state_in(&mut world).slot = None;
    assert_eq!(take(&mut world), None);
    records_in(&mut world).coordinator = None;
    assert_eq!([take(&mut world), take(&mut world)], [Some(None), None]);
    Ok(())
}

#[test]
fn a_failed_drill_begins_one_new_chain_and_is_tried_again_soon() -> Checked {
    let mut world = with_destination()?;
    let Some(MaintenanceStep::Drill(order)) = step_of(&plan(&world).maintenance[4]).cloned() else {
        panic!("no drill")
    };
    let (destination, cluster_id) = (order.backup.map(|it| it.destination), order.cluster_id);
    let mut after = |result, after, hours| {
        let (time, destination) = (world.now - Duration::from_hours(hours), destination.clone());
        world.jobs.backups.last_drill =
            Some(DrillRecord { cluster_id, time, destination, result, after, ..Default::default() });
        let Plan { maintenance: [_, _, backup, _, drill], .. } = plan(&world);
        let keep =
            if let Some(MaintenanceStep::BackUp(order)) = step_of(&backup) { Some(order.keep) } else { None };
        (keep, drill.is_some())
    };
    assert_eq!([after(Verdict::Passed, 7, 23), after(Verdict::Passed, 7, 24)], [(None, false), (None, true)]);
    assert_eq!(
        [after(Verdict::Failed, 7, 0), after(Verdict::Failed, 6, 1)],
        [(Some(Some(6)), false), (None, true)]
    );
    assert_eq!(after(Verdict::Skipped, 7, 1), (None, true));
    Ok(())
}
