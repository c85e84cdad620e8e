//! The test that the cluster heals. After any one fault on a steady cluster, which nobody mends, the cluster
//! returns to its spec by itself, or `status` names one command that takes it there.

use strum::IntoEnumIterator;

use super::event::{Command, Ending, Event, Fault, LocalFault, RecoveryKind};
use super::run::Run;
use super::settle::MAX_ROUNDS;
use super::state::{Setup, Sim, WITH_LEARNERS, WITHOUT_LEARNERS};
use super::{Checked, require};
use crate::model::*;
use crate::plan::*;

/// How often a long time passes. One of the wardens' clocks may begin only when another has run out.
const MAX_WAITS: usize = 4;

fn single_faults(victim: usize) -> impl Iterator<Item = Event> {
    let faults = Fault::iter().map(move |fault| Event::Fault(fault, victim));
    faults.chain(LocalFault::iter().map(move |fault| Event::Local(fault, victim)))
}

/// Whether the node can hold no member until a person has mended it.
fn disables_the_node(fault: Event) -> bool {
    use {Fault::*, LocalFault::*};
    matches!(fault, Event::Fault(PowerOff | Destroy | CutOff | CutOffUnaware | Unreadable, _))
        || matches!(fault, Event::Local(CrashLoop | Unmounted, _))
}

/// Whether the cluster may need a person's help after this fault. With three members or more, few do.
fn may_need_a_person(fault: Event, Setup { nodes, size, .. }: Setup) -> bool {
    let is_alarm = matches!(fault, Event::Local(LocalFault::CorruptAlarm, _));
    size < 3 || is_alarm || (disables_the_node(fault) && nodes == size)
}

impl Sim {
    /// Whether nothing is under way and there are only healthy voters, as the size and `nodes` allow.
    fn is_at_spec(&self, nodes: usize) -> bool {
        let Some(tip) = self.writable_tip() else { return false };
        let is_well = |member: &Entry| {
            self.host_in_sync(member.id)
                .is_some_and(|at| at.is_voter_in_place(member) && !at.runs_without_files())
        };
        tip.members.iter().all(|member| is_well(member))
            && (self.size().min(nodes)..=self.size()).contains(&tip.members.len())
            && tip.state().is_some_and(|state| state.operation.is_none() && state.slot.is_none())
    }

    /// The fixes that `status` gives on that node.
    fn advice(&self, node: usize) -> Option<String> {
        let at = &self.hosts[node];
        let Plan { member, maintenance: [maintenance, ..], cluster, .. } =
            (at.warden.is_some() && !at.cut_off).then(|| plan(&self.observe(node, None)))?;
        let fixes = [member, maintenance, cluster].into_iter().filter_map(|it| it?.err()?.fix());
        Some(fixes.collect::<Vec<_>>().join("; "))
    }

    /// The first command in `fix` that the model's person knows.
    fn command_in(&self, fix: &str) -> Option<Command> {
        let members = &self.tip.as_ref()?.members;
        let named = members.iter().position(|member| fix.contains(&member.name));
        let ailing = members.iter().position(|member| self.host_running(member.id).is_none());
        let known = [
            ("member claim", Some(Command::Claim)),
            ("member remove", named.or(ailing).map(Command::Remove)),
            ("member replace", Some(Command::ReplaceOwnMember)),
            ("etcd-warden recover", Some(Command::Recovery(RecoveryKind::Recover))),
            ("restore", Some(Command::Recovery(RecoveryKind::Restore))),
        ];
        let found = known.into_iter().filter_map(|(words, command)| fix.find(words).zip(command));
        found.min_by_key(|(place, _)| *place).map(|(_, command)| command)
    }
}

impl Run {
    /// Lets the wardens work and time pass. Nothing is mended.
    fn leave_alone(&mut self) -> Checked {
        for _ in 0..MAX_WAITS {
            for round in 0..MAX_ROUNDS / 10 {
                let mut progressed = self.apply(Event::Raft(round))?;
                for node in self.sim.nodes() {
                    progressed |= self.apply(Event::Expire(node))?;
                    progressed |= self.apply(Event::Turn(node, Ending::Clean))?;
                }
                if !progressed {
                    break;
                }
            }
            self.apply(Event::AgesPass)?;
        }
        Ok(())
    }

    /// Injects the fault, and checks that the cluster heals by itself or by the command that `status` names.
    /// Returns whether the fault was possible.
    fn check_heals(&mut self, setup: Setup, fault: Event, victim: usize) -> Checked<bool> {
        // No supervisor survives the loss of the only copy.
        if (setup.size == 1 && victim == 0 && disables_the_node(fault)) || !self.apply(fault)? {
            return Ok(false);
        }
        match fault {
            Event::Local(LocalFault::CorruptAlarm, _) => _ = self.apply(Event::Periodic(true))?,
            Event::Fault(Fault::Reimage, _) => self.edit(|sim| sim.hosts[victim].start_warden()),
            // It must not matter that the warden never saw the member answer.
            Event::Local(LocalFault::Wedged, _) => {
                _ = self.apply(Event::Fault(Fault::RestartWarden, victim))?
            }
            _ => {}
        }
        let nodes = setup.nodes - usize::from(disables_the_node(fault));
        self.leave_alone()?;
        if self.sim.is_at_spec(nodes) {
            return Ok(true);
        }
        require(may_need_a_person(fault, setup), || "it does not heal by itself".into())?;

        let is_in_doubt = matches!(fault, Event::Local(LocalFault::Unmounted, _));
        let first = Some(victim).filter(|_| is_in_doubt || !disables_the_node(fault));
        let mut asked = first.into_iter().chain(self.sim.nodes().filter(|node| *node != victim));
        let advice = asked.find_map(|node| {
            let fix = self.sim.advice(node)?;
            Some((node, self.sim.command_in(&fix)?, fix))
        });
        let (node, command, fix) = advice.ok_or("it does not heal, and no `status` names a command")?;
        // It is advised for members that are gone, and the person has to confirm that.
        if command == Command::Recovery(RecoveryKind::Recover) && disables_the_node(fault) {
            self.apply(Event::Fault(Fault::PowerOff, victim))?;
        }
        require(self.apply(Event::Person(command, node))?, || format!("the advice is refused: {fix}"))?;
        self.leave_alone()?;
        require(self.sim.is_at_spec(nodes), || format!("the advice does not work: {fix}")).map(|()| true)
    }
}

#[test]
fn after_any_one_fault_the_cluster_heals_or_status_names_the_command() -> Checked {
    let (mut failures, mut tried) = (vec![], vec![]);
    for version in [WITH_LEARNERS, WITHOUT_LEARNERS] {
        for (nodes, size) in [(2, 1), (2, 2), (3, 2), (3, 3), (4, 3), (5, 5)] {
            let setup = Setup { version, nodes, boot_members: 1, size };
            let mut steady = Run::new(Sim::new(setup), false);
            steady.settle()?;
            // The first leads and coordinates, and the last is the spare, if there is one.
            for victim in (0..nodes).filter(|node| *node < 2 || *node >= size) {
                for (kind, fault) in single_faults(victim).enumerate() {
                    let mut run = Run::new(steady.sim.clone(), std::env::var_os("SIM_TRACE").is_some());
                    match run.check_heals(setup, fault, victim) {
                        Ok(was_possible) => tried.extend(was_possible.then_some(kind)),
                        Err(why) => {
                            let (decisions, trace) = (run.sim.decisions(), run.trace());
                            failures.push(format!("{:?}: {why:?}\n{decisions}{trace}", (setup, fault)));
                        }
                    }
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let untried =
        single_faults(0).enumerate().filter_map(|(kind, it)| (!tried.contains(&kind)).then_some(it));
    // That takes a member which no warden has.
    assert_eq!(untried.collect::<Vec<_>>(), [Event::Local(LocalFault::WardenBeside, 0)]);
    println!("{} single faults", tried.len());
    Ok(())
}
