//! A cloned disk, a node that has really moved, and a mount that is missing.

use std::sync::Arc;
use std::time::Duration;

use super::case::{Case, SAVING, begins, id, mount, node_state, site};
use crate::model::*;
use crate::plan::request::Refusal;
use crate::plan::*;

const MOVED_ASIDE: &str = "retiring copy-of-m1 and moving its data aside";

/// `n1`'s disk, started under that name at the address of node 7, with things as they are for that long.
fn started_as(name: &str, case: Case, seconds: u64) -> World {
    let mut world = case.world();
    world.node = Arc::new(Node { name: name.into(), site: site(7), ..Node::clone(&world.node) });
    (world.caller, world.local.process) = (Caller::new(RunId(7)), Process::Stopped(String::new()));
    for elapsed in [0, seconds] {
        world.clocks = Clocks::advanced(&world, Duration::from_secs(elapsed));
    }
    world
}

fn seeing(cluster_view: ClusterView, world: &World) -> World {
    World { cluster_view, ..world.clone() }
}

fn without_state(mut world: World) -> World {
    (world.node_state.member, world.node_state.provenance) = (None, None);
    world
}

fn claimed(world: &World) -> World {
    World { node_state: node_state(request::claim(world).unwrap().map(Ok)), ..world.clone() }
}

fn registration(world: &World) -> Arc<Registration> {
    match plan(world).presence {
        Some(Ok(Step::SaveState(node_state))) => registration(&World { node_state, ..world.clone() }),
        Some(Ok(Step::Register(registration))) => registration,
        other => panic!("{other:?} is no registration"),
    }
}

#[test]
fn a_clone_starts_nothing_and_does_not_speak_for_the_member() {
    for case in [Case::of(3), Case::of(3).gone(1)] {
        let mut clone = started_as("n7", case, 0);
        for cluster_view in [clone.cluster_view.clone(), ClusterView::Unreachable, ClusterView::Unobserved] {
            begins(plan(&seeing(cluster_view, &clone)).member, "Cloned");
        }
        begins(plan(&without_state(clone.clone())).member, "Cloned");
        assert!(request::drain(Cluster::current(&clone).unwrap()).is_err());
        assert_eq!(recovery::recovery_status(&clone).member, None);

        clone.local.data = Data::Empty;
        assert_eq!(registration(&clone).member, None);
        assert!(registration(&clone).obstacle.as_ref().is_some_and(|why| why.contains("clone")));
    }
}

#[test]
fn a_clone_moves_its_copy_aside_only_once_the_original_has_shown_itself_for_longer_than_a_lease() {
    for name in ["n7", "n1"] {
        begins(plan(&started_as(name, Case::of(3), 9)).member, "Cloned");
        begins(plan(&started_as(name, Case::of(3), 10)).member, MOVED_ASIDE);
        begins(plan(&started_as(name, Case::of(3).down(1), 3600)).member, "Cloned");
        begins(plan(&started_as(name, Case::of(3).without_warden(1), 3600)).member, "Cloned");
        let mut running = started_as(name, Case::of(3), 3600);
        running.local.process = Process::Running;
        begins(plan(&running).member, "Cloned");
    }
    begins(plan(&started_as("n7", Case::of(3).unlisted(1), 0)).member, SAVING);
}

#[test]
fn a_namesake_leaves_the_name_free_and_writes_off_no_member_that_may_be_rebooting() {
    let blank = |case, seconds| {
        let mut world = without_state(started_as("n1", case, seconds));
        world.local.data = Data::Empty;
        plan(&world)
    };
    begins(blank(Case::of(3).without_warden(1), 0).presence, "NameTaken");
    begins(blank(Case::of(3).gone(1), 299).member, "nothing");
    begins(blank(Case::of(3).gone(1), 300).member, SAVING);
}

#[test]
fn a_node_with_a_new_address_or_a_new_name_is_the_same_node() {
    let moved = started_as("n1", Case::of(3).gone(1), 0);
    begins(plan(&seeing(ClusterView::Unobserved, &moved)).member, "Looking");
    for cluster_view in [moved.cluster_view.clone(), ClusterView::Unreachable] {
        let saved = node_state(plan(&seeing(cluster_view, &moved)).member);
        assert_eq!(saved.member.unwrap().settings.site, site(7));
    }

    let mut renamed = seeing(ClusterView::Unobserved, &started_as("n7", Case::of(3).gone(1), 0));
    Arc::make_mut(&mut renamed.node).site = site(1);
    begins(plan(&renamed).member, "starting this node's member");
    assert_eq!(node_state(plan(&renamed).presence).former_name("n1"), Some("n7"));
}

#[test]
fn a_node_with_both_is_claimed_without_quorum_but_not_beside_its_original() {
    let moved = started_as("n7", Case::of(3).gone(1), 0);
    let after = node_state(plan(&claimed(&seeing(ClusterView::Unreachable, &moved))).member);
    assert_eq!(after.member.unwrap().settings.site, site(7));
    assert_eq!(request::claim(&claimed(&moved)), Ok(None));
    begins(plan(&claimed(&without_state(moved))).member, "starting this node's member");

    for case in [Case::of(3).down(1), Case::of(3).without_warden(1)] {
        assert!(matches!(request::claim(&started_as("n7", case, 0)), Err(Refusal::Invalid(_))));
    }
}

/// The member's data was at `before` within its file system, and the directory is now an empty one at `now`.
fn emptied(case: Case, before: &str, now: &str) -> World {
    let mut world = case.here(|world| world.local.mount = mount(before, None)).world();
    world.local.process = Process::Stopped(String::new());
    world.find_data(Data::Empty, mount(now, None));
    world
}

#[test]
fn an_empty_directory_is_unknown_only_where_a_mount_is_missing() {
    let unmounted = emptied(Case::of(3).down(1), "etcd", "mnt/disk/etcd");
    begins(plan(&unmounted).member, "NotMounted");
    let condition = &registration(&unmounted).member.clone().unwrap().condition;
    assert!(matches!(condition, Condition::Down(why) if why.contains("is not mounted")));

    for (before, now) in [("etcd", "etcd"), ("", ""), ("mnt/disk/etcd", "etcd"), ("mnt/disk/etcd", "")] {
        begins(plan(&emptied(Case::of(3).down(1), before, now)).member, "DataLost");
    }
    let mut given_up = claimed(&unmounted);
    given_up.find_data(Data::Empty, mount("mnt/disk/etcd", None));
    begins(plan(&given_up).member, "DataLost");
}

#[test]
fn a_node_whose_mount_is_missing_retires_nothing_and_takes_no_new_member() {
    let mut removed = emptied(Case::of(3).unlisted(1), "etcd", "mnt/disk/etcd");
    removed.node_state = node_state(plan(&removed).member);
    begins(plan(&removed).member, "NotMounted");

    // The state directory was on that mount too.
    let mut blank = without_state(emptied(Case::of(3).gone(1), "etcd", "etcd"));
    blank.find_data(Data::Empty, mount("mnt/disk/etcd", Some("/mnt/disk")));
    begins(plan(&blank).member, "NotMounted");
    assert!(blank.obstacle().is_some_and(|why| why.contains("/etc/fstab")));
    assert_eq!(claimed(&blank).node_state.volume().map(|it| &it.within), Some(&"mnt/disk/etcd".into()));
    assert_eq!(Case::of(3).world().node_state.provenance.unwrap().member, Some(id(1)));
}

#[test]
fn a_clone_of_a_member_that_is_not_assigned_yet_moves_its_copy_aside_too() {
    begins(plan(&started_as("n7", Case::of(3).unassigned(1), 60)).member, MOVED_ASIDE);
}
