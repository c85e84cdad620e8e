//! Wardens of different releases in one cluster.

use super::*;
use crate::plan::request::Refusal;

const LATER: Format = Format(2);

/// The spec file on every node gains a field of the later format.
fn edit_file(sim: &mut Sim) {
    Arc::make_mut(&mut sim.source.spec).upgrade.later_field = true;
}

fn is_in_force(sim: &Sim) -> bool {
    sim.tip.iter().flat_map(|tip| &tip.records().desired).any(|desired| desired.spec.upgrade.later_field)
}

/// What node 0 sees if the warden on `node` is the first release, or with `None` is not registered.
fn seen_with(script: &Script, node: usize, release: Option<Arc<Release>>) -> World {
    let (mut world, name) = (script.world(0), &script.sim().hosts[node].node.name);
    let nodes = &mut records_in(&mut world).nodes;
    let registered = nodes.remove(nodes.iter().position(|it| it.node.name == *name).unwrap());
    nodes.extend(release.map(|release| Registration { release, ..Registration::clone(&registered) }.into()));
    world
}

fn is_held_back(world: &World) -> bool {
    let cluster = Cluster::current(world).unwrap();
    let asked = request::change_spec(cluster, Spec::clone(&world.source.as_ref().unwrap().spec), false);
    match (plan(world).spec, asked) {
        (Some(Ok(Step::Commit(_))), Ok(Some(_))) => false,
        (Some(Err(wait @ Wait::FormatHeldBack { format: LATER, .. })), Err(Refusal::Blocked(same)))
            if wait == same =>
        {
            true
        }
        other => panic!("an edit and a command fare differently: {other:?}"),
    }
}

#[test]
fn a_new_format_waits_for_any_older_warden_and_for_a_silent_one_that_has_a_member() -> Checked {
    let script = cluster(4, 3)?.with(edit_file);
    let (member, spare) = (1, 3);
    assert!(!is_held_back(&script.world(0)));
    assert!(is_held_back(&seen_with(&script, member, Some(Release::first()))));
    assert!(is_held_back(&seen_with(&script, spare, Some(Release::first()))));
    assert!(is_held_back(&seen_with(&script, member, None)));
    assert!(!is_held_back(&seen_with(&script, spare, None)));
    script.work()?.expect("the field in force", is_in_force).end()
}

#[test]
fn a_repair_goes_ahead_of_a_new_format_that_waits_for_the_same_node() -> Checked {
    let script = cluster(4, 3)?.fault(KillWarden, 1)?.work()?.with(edit_file).work()?;
    assert!(is_held_back(&script.world(0)));
    let script = script.fault(Wipe, 2)?.until(remove)?;
    script.expect("the field still held back", |sim| !is_in_force(sim)).end()
}

#[test]
fn a_format_that_is_in_use_holds_nothing_back() -> Checked {
    let script = cluster(4, 3)?.with(edit_file).work()?;
    let world = seen_with(&script, 1, Some(Release::first()));
    let cluster = Cluster::current(&world).unwrap();
    assert_eq!(format::in_use(&world), LATER);
    let grown = Spec { size: 4, ..cluster.spec.clone() };
    assert!(matches!(request::change_spec(cluster, grown, true), Ok(Some(_))));
    script.end()
}

#[test]
fn on_a_format_too_new_a_warden_only_starts_its_member() -> Checked {
    let found = TooNew { record: "a record".into(), format: Format(Format::NEWEST.0 + 1) };
    let script = cluster(4, 3)?.scale(4)?.with(edit_file).fault(KillMember, 1)?;
    for (node, expected) in [(0, None), (1, Some(&Step::Launch(Launch::Resume))), (3, None)] {
        let (mut in_etcd, mut on_disk) = (script.world(node), script.world(node));
        view_in(&mut in_etcd).records = Err(Unread::TooNew(found.clone()));
        on_disk.node_state.too_new = Some(found.clone().into());
        for world in [in_etcd, on_disk] {
            let (plan, wait) = (plan(&world), Wait::FormatTooNew(found.clone()));
            assert!(plan.resigns && plan.steps().eq(expected), "node {node}: {plan:?}");
            assert_eq!((plan.cluster, request::cluster(&world).err()), (Some(Err(wait.clone())), Some(wait)));
        }
    }
    script.end()
}
