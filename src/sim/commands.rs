//! What a person asks of the wardens.

use super::act::revisions;
use super::event::{Command, Ending};
use super::host::{Host, Power};
use super::rollout::{on_minor, tuned};
use super::state::Sim;
use super::{Checked, require, tally};
use crate::model::*;
use crate::plan::adopt::Side;
use crate::plan::request::{self, Refusal, RequestDecision};
use crate::plan::*;
use crate::spec::{Backup, Defrag, Spec, Upgrade};

impl Sim {
    /// Runs the command on the host. Returns whether it changed anything.
    pub fn command(&mut self, command: Command, host: usize) -> Checked<bool> {
        let is_unattended = self.hosts.iter().all(|it| it.warden.is_none() && it.migrator.is_none());
        match command {
            Command::Adopt => return Ok(self.begin_migration(host, Side::Warden)),
            Command::Release => return Ok(self.begin_migration(host, Side::Standalone)),
            Command::Claim => return Ok(self.claim(host)),
            Command::Dismantle => return Ok(self.dismantle(host)),
            Command::Remove(place) if is_unattended => return Ok(self.remove_with_etcdctl(place)),
            Command::ClearSlot if !self.is_slot_abandoned() => return Ok(false),
            _ if !self.hosts[host].is_idle() => return Ok(false),
            Command::Recovery(kind) => return self.order_recovery(kind, host),
            _ => {}
        }
        let world = self.observe(host, None);
        let decision = match command {
            Command::Init => request::init(&world),
            _ => request::cluster(&world)
                .map_err(Refusal::from)
                .and_then(|cluster| self.answer(command, cluster)),
        };
        match (command, decision) {
            (_, Ok(Some(step))) => {
                self.check_step(host, &world, &step)?;
                self.check_format(&step)?;
                let took_effect = self.carry_out(host, &step, revisions(&world), Ending::Clean)?;
                self.hosts[host].drained &= command != Command::Undrain;
                Ok(took_effect)
            }
            (Command::WipeNode, Ok(None)) => {
                let is_held_elsewhere = !self.is_member(&self.hosts[host]) && self.tip.is_some();
                require(is_held_elsewhere, || "promise 5: a member's node is wiped".into()).map(|()| true)
            }
            (Command::Drain, Ok(None)) if !self.hosts[host].drained => {
                self.check_drain(host)?;
                self.hosts[host].drained = true;
                Ok(true)
            }
            (_, Err(Refusal::Blocked(wait))) => {
                tally::note_wait(&wait);
                Ok(false)
            }
            _ => Ok(false),
        }
    }

    /// Removes a dead member by hand, where no warden is there to remove it or none owns it.
    pub fn remove_with_etcdctl(&mut self, place: usize) -> bool {
        let member = self.members().nth(place).map(|member| member.id);
        let is_dead = |id: &MemberId| !self.hosts.iter().any(|host| host.data_id() == Some(*id));
        match (self.leader.filter(|_| self.has_quorum()), member.filter(is_dead)) {
            (Some(via), Some(member)) => self.land(&Call::Remove { via, member }, false),
            _ => false,
        }
    }

    /// Whether the slot's holder is gone for good, or is left from an `adopt` that failed with no quorum.
    fn is_slot_abandoned(&self) -> bool {
        let is_gone = |at: &Host| at.power == Power::Destroyed || at.is_standalone();
        self.slot_holder().is_some_and(|host| is_gone(&self.hosts[host]))
    }

    pub fn slot_holder(&self) -> Option<usize> {
        let hold = self.state()?.slot.as_ref()?;
        self.hosts.iter().position(|host| host.node.name == hold.node)
    }

    /// Checks that no format comes into use that a registered warden does not read.
    fn check_format(&self, step: &Step) -> Checked {
        let (Step::Commit(commit), Some(tip)) = (step, &self.tip) else { return Ok(()) };
        let needed = format::needed_by(&(
            &commit.desired,
            commit.state.as_ref().filter(|it| !it.exclusions.is_empty()),
        ));
        let is_registered = |host: &&Host| tip.records().nodes.iter().any(|it| Some(it.run) == host.run());
        let all_read_it =
            self.hosts.iter().filter(is_registered).all(|it| it.release().formats.contains(&needed));
        let in_use = format::needed_by(&(tip.state(), &tip.records().desired));
        require(needed <= in_use || all_read_it, || {
            format!("format {needed} is written beside a warden that does not read it")
        })
    }

    fn answer(&self, command: Command, cluster: Cluster) -> RequestDecision {
        let (clients, name) = (self.clients, |host: usize| &self.hosts[host].node.name);
        let (own, slot) = (cluster.own_member(), cluster.state.slot.as_ref());
        let change = |spec| request::change_spec(cluster, spec, true);
        let spec = cluster.spec.clone();
        match command {
            Command::Init | Command::Recovery(_) | Command::Adopt | Command::Release | Command::Dismantle => {
                Ok(None)
            }
            Command::Claim => request::claim(cluster.world),
            Command::Scale(size) => change(Spec { size, ..spec }),
            Command::Grow => request::change_spec(cluster, Spec { size: spec.size + 1, ..spec }, false),
            Command::Pause(paused) => change(Spec { paused, ..spec }),
            Command::SetMinor(minor) => {
                // The refusal carries only this reason's words.
                let spec = on_minor(&spec, minor);
                rollout::may_begin(Cluster { spec: &spec, ..cluster })
                    .err()
                    .iter()
                    .for_each(tally::note_wait);
                change(spec)
            }
            Command::Secure { is_for_all } => {
                clients.map_or(Ok(None), |it| change(it.secure(&spec, is_for_all)))
            }
            Command::Unsecure => clients.map_or(Ok(None), |it| change(it.as_at_first(&spec))),
            Command::Tune { is_fatal } => change(tuned(&spec, is_fatal)),
            Command::ScheduleMaintenance => {
                let (destination, backup_interval_in_second) = ("/backups".into(), Some(30));
                let (continuous, drill_interval_in_second) = (true, Some(30));
                let backup = Backup {
                    destination,
                    backup_interval_in_second,
                    continuous,
                    drill_interval_in_second,
                    ..Backup::default()
                };
                change(Spec { backup: Some(backup), defrag: Some(Defrag::default()), ..spec })
            }
            Command::UseNewFormat(later_field) => {
                change(Spec { upgrade: Upgrade { later_field, ..spec.upgrade.clone() }, ..spec })
            }
            Command::ReplaceOwnMember => own.map_or(Ok(None), |own| request::replace(cluster, own)),
            Command::MoveOwnMember(to) => {
                own.map_or(Ok(None), |own| request::replace_on(cluster, own, name(to)))
            }
            Command::CordonNode(host) => nodes::cordon(cluster, name(host)),
            Command::UncordonNode(host) => nodes::uncordon(cluster, name(host), true),
            Command::RetireNode(host) => nodes::retire(cluster, name(host)),
            Command::WipeNode => nodes::may_wipe(cluster).map(|()| None),
            Command::Remove(place) => {
                cluster.view.members.get(place).map_or(Ok(None), |it| request::remove(cluster, it))
            }
            Command::RaiseQuota => super::maintenance::raise_quota(cluster),
            Command::Defrag => maintenance::request_defrag(cluster, false, &mut vec![]),
            Command::Drain => request::drain(cluster),
            Command::Undrain => request::undrain(cluster, None),
            Command::ClearSlot => slot.map_or(Ok(None), |hold| request::undrain(cluster, Some(&hold.node))),
        }
    }
}
