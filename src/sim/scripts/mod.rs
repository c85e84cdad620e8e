//! Scenarios that are written out event by event, with the verbs of [`super::script`].

mod adopt;
mod backups;
mod bad_days;
mod choices;
mod clients;
mod exemptions;
mod late_adds;
mod learners;
mod maintenance;
mod nodes;
mod releases;
mod rollout;
mod tls;
mod transport;
mod traps;
mod wal_dir;

use std::sync::Arc;
use std::time::Duration;

use test_case::test_matrix;

use super::Checked;
use super::event::Event::{AWhilePasses, AgesPass, MinutesPass};
use super::event::Fault::*;
use super::event::{Command, Ending, Event, LocalFault, RecoveryKind, TlsEvent};
use super::exemption::Exemption;
use super::host::Host;
use super::script::*;
use super::settle::Fate::Rescued;
use super::state::{Sim, WITH_HANDOVER_ONLY, WITH_LEARNERS, WITHOUT_LEARNERS};
use super::tally::has_occurred;
use crate::model::*;
use crate::plan::tests::case::{blind, commit, node_state};
use crate::plan::*;
use crate::spec::{Spec, Version};

fn cluster(nodes: usize, size: usize) -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, nodes, size)
}

fn three() -> Checked<Script> {
    cluster(3, 3)
}

/// The size is raised by one, the add goes unanswered, and the size is put back.
fn leave_an_add_unanswered(script: Script) -> Checked<Script> {
    let size = script.sim().size();
    script.scale(size + 1)?.until(add)?.then(Event::Act(0, Ending::Delayed))?.scale(size)?.work()
}

fn with_an_unanswered_add(size: usize) -> Checked<Script> {
    leave_an_add_unanswered(Script::cluster(WITHOUT_LEARNERS, size + 1, size)?)
}

fn id_on(sim: &Sim, host: usize) -> MemberId {
    sim.hosts[host].data_id().unwrap()
}

fn view_in(world: &mut World) -> &mut View {
    let ClusterView::Current(view) = &mut world.cluster_view else { panic!("no quorum") };
    view
}

fn records_in(world: &mut World) -> &mut Records {
    view_in(world).records.as_mut().unwrap()
}

fn state_in(world: &mut World) -> &mut ClusterState {
    Arc::make_mut(records_in(world).state.as_mut().unwrap())
}
