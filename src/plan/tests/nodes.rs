//! A node's life: cordons, retirement, moves to a named node, and what each costs in failure tolerance.

use std::sync::Arc;

use super::case::{Case, begins, commit, id, member, state};
use crate::model::*;
use crate::plan::nodes::{cordon, may_wipe, retire, uncordon};
use crate::plan::request::{self, RequestDecision};
use crate::plan::{lost_tolerance, plan};
use crate::spec::Spec;

impl Case {
    pub fn excluded(self, n: u8, exclusion: Exclusion) -> Self {
        self.state(|state| _ = state.exclusions.insert(format!("n{n}"), exclusion))
    }

    fn moving(self, n: u8, to: u8) -> Self {
        self.condemned(n).state(|state| _ = state.destinations.insert(id(n), format!("n{to}")))
    }
}

#[test]
fn a_cordoned_node_keeps_its_member_and_gets_no_other() {
    let cordoned = |n| Case::of(3).spare(4).spare(5).excluded(n, Exclusion::Cordoned);
    cordoned(3).coordinator("nothing");
    cordoned(4).size(4).coordinator("recording: began checking n5");
    cordoned(4).answers(|it| cordon(it, "n4"), "nothing");
    cordoned(4).answers(|it| uncordon(it, "n4", false), "recording: uncordoned n4");
    cordoned(4).answers(|it| uncordon(it, "n5", false), "nothing");
    cordoned(4).answers(
        |it| cordon(it, "n9"),
        "refused: no node is called \"n9\"; the nodes are n1, n2, n3, n4, n5",
    );
    let alone = Case::of(3).excluded(3, Exclusion::Cordoned);
    alone.answers(|it| request::replace(it, member(it, 3)), "NotEnoughNodes");
    alone.condemned(3).coordinator("NeedsSpare");
}

#[test]
fn a_retired_nodes_member_gets_its_successor_first_unless_it_is_dead() {
    let n3 = |cluster: Cluster| retire(cluster, "n3");
    let asked = state(Case::of(3).spare(4).answers(n3, "recording: retired n3"));
    assert!(asked.is_retired("n3") && asked.condemned.contains(&id(3)));
    Case::of(3).answers(n3, "refused: m3 on n3 has no node to move to");
    Case::of(3).gone(3).answers(n3, "recording: retired n3");
    Case::of(2).gone(2).answers(|it| retire(it, "n2"), "QuorumAtRisk");
    Case::of(3).spare(4).unassigned(3).answers(n3, "refused: n3 has m3, which no warden runs");

    // A join that was under way can bring a member that nobody has condemned.
    let retired = Case::of(3).spare(4).excluded(3, Exclusion::Retired);
    retired.coordinator("recording: began checking n4");
    retired.answers(n3, "nothing");
    retired.answers(|it| cordon(it, "n3"), "nothing");
    retired.answers(|it| uncordon(it, "n3", false), "refused: n3 is retired");
    retired.answers(|it| uncordon(it, "n3", true), "recording: uncordoned n3");
    Case::of(4).size(3).excluded(2, Exclusion::Retired).coordinator("recording: began removing m2");
}

#[test]
fn a_named_node_is_waited_for_unless_a_repair_needs_any() {
    let to = |node| move |cluster: Cluster| request::replace_on(cluster, member(cluster, 3), node);
    let spares = || Case::of(3).spare(4).spare(5);
    spares().answers(to("n5"), "recording: asked to replace m3, on n5");
    spares().answers(to("n2"), "NodeNotReady: waiting to add a member on n2: it has a member");
    spares().answers(to("n3"), "refused: m3 is on n3 now");
    spares().moving(2, 5).answers(to("n5"), "refused: n5 is to get the successor");

    let moving = spares().moving(3, 5);
    moving.answers(to("n5"), "nothing");
    moving.coordinator("recording: began checking n5");
    let called_off = state(moving.answers(|it| cordon(it, "n5"), "recording"));
    assert!(called_off.destinations.is_empty() && called_off.condemned.is_empty());
    let away = moving.without_warden(5);
    away.coordinator("NodeNotReady: waiting to add a member on n5: its warden is silent");
    away.gone(2).after(600).coordinator("recording: began removing m2");
    let done = Case::of(2).voter(5).size(3).state(|state| _ = state.destinations.insert(id(3), "n5".into()));
    assert!(state(done.coordinator("updating the records")).destinations.is_empty());
}

#[test]
fn a_node_is_wiped_only_if_it_is_retired_and_every_voter_is_sound() {
    let wipe = |cluster: Cluster| may_wipe(cluster).map(|()| None);
    let vacated = Case::of(4).unlisted(1).unassigned(1).without_own_member().led_by(2);
    vacated.answers(wipe, "refused: n1 is not retired");
    let retired = vacated.excluded(1, Exclusion::Retired);
    retired.answers(wipe, "nothing");
    retired.clone().down(3).answers(wipe, "VoterUnhealthy");
    retired.outvoted(3).answers(wipe, "VoterUnhealthy");
    Case::of(4).excluded(1, Exclusion::Retired).answers(wipe, "Busy");
}

#[test]
fn a_command_warns_if_no_failure_could_be_survived() {
    let warning = |case: Case, command: &dyn Fn(Cluster) -> RequestDecision| {
        let commit = commit(case.answers(command, "recording"));
        let warning = lost_tolerance(Cluster::current(&case.world()).unwrap(), &commit);
        warning.map(|it| it.split(',').next().unwrap().to_owned())
    };
    let replace = |it: Cluster| request::replace(it, member(it, 3));
    let scale = |size| move |it: Cluster| request::change_spec(it, Spec { size, ..it.spec.clone() }, true);
    assert_eq!(warning(Case::of(3), &request::drain).unwrap(), "while m1 is down");
    assert_eq!(warning(Case::of(3), &replace).unwrap(), "until m3 has a successor");
    assert_eq!(warning(Case::of(3), &|it| request::remove(it, member(it, 3))).unwrap(), "at a size of 2");
    assert_eq!(warning(Case::of(5), &scale(1)).unwrap(), "at a size of 1");
    assert_eq!(warning(Case::of(5), &request::drain), None);
    assert_eq!(warning(Case::of(5), &replace), None);
    assert_eq!(warning(Case::of(5), &scale(3)), None);
    assert_eq!(warning(Case::of(3).spare(4), &replace), None);
}

#[test]
fn a_node_with_further_addresses_waits_to_register_and_to_move_only_for_a_registered_older_warden() {
    let addresses = Addresses { listen_metrics: vec![Endpoint::at("0.0.0.0", 2381)], ..Addresses::default() };
    let with_addresses = |case: Case| {
        case.here(|world| {
            Arc::make_mut(&mut world.node).site = world.node.site.clone().with_addresses(addresses.clone())
        })
    };
    let after_a_power_cut = with_addresses(Case::of(3).without_warden(1).without_warden(2).without_warden(3));
    begins(plan(&after_a_power_cut.world()).presence, "registering");
    let beside_an_older = with_addresses(Case::of(3).node(2, |it| it.release = Release::first()));
    begins(plan(&beside_an_older.world()).presence, "FormatHeldBack");
    beside_an_older.warden("FormatHeldBack");
}
