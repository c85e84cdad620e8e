//! Moves to mutual TLS, written out.

use super::*;
use crate::spec::Security;

const SECURE: Command = Command::Secure { is_for_all: true };

fn plain(nodes: usize) -> Checked<Script> {
    Ok(cluster(nodes, 3)?.with(|sim| sim.begin_without_tls(Security::Http, false)))
}

impl Script {
    fn running(self, peers: Mode, clients: Mode) -> Self {
        self.expect(&format!("three members with {}", Modes { peers, clients }), |sim| {
            let settings = sim.hosts.iter().filter_map(|host| host.process.as_ref()?.settings.as_ref());
            settings.filter(|it| it.site.modes() == Modes { peers, clients }).count() == 3
        })
    }
}

fn readdress(step: &Step) -> bool {
    matches!(step, Step::Call(Call::Readdress { .. }))
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    let asked = plain(3)?.ask(SECURE, 0)?;
    match guard {
        Guard::ListedBeforeNextRestart => {
            // A warden dies before the coordinator has noticed that its member has a new scheme.
            let has_scheme = |step: &Step| match step {
                Step::SaveState(it) => {
                    it.member.iter().any(|own| own.settings.site.modes().peers == Mode::MutualTls)
                }
                _ => false,
            };
            let first = asked.until(has_scheme)?;
            let node = first.paused_node();
            first.resume()?.without(0)?.fault(KillWarden, node)?.then(Event::Expire(node))?.work()
        }
        _ => asked.work(),
    }
}

#[test]
fn peers_move_first_and_clients_wait_for_the_gate_and_may_go_back_before_it() -> Checked {
    let at_the_gate = plain(3)?.ask(SECURE, 0)?.work()?.running(Mode::MutualTls, Mode::HttpOrTls);
    let kept = at_the_gate
        .refused(Event::Person(Command::Unsecure, 0))?
        .ask(Command::Secure { is_for_all: false }, 0)?;
    let again = kept.work()?.running(Mode::MutualTls, Mode::Http).ask(SECURE, 0)?.work()?;
    again.then(Event::Tls(TlsEvent::Confirm(1)))?.work()?.running(Mode::MutualTls, Mode::MutualTls).end()
}

#[test]
fn a_power_cut_before_the_member_list_is_updated_changes_no_other_members_scheme() -> Checked {
    plain(3)?.ask(SECURE, 0)?.until(readdress)?.faults(PowerOff, 0..3)?.end()
}

#[test]
fn a_member_that_is_replaced_half_way_joins_in_the_stage_of_the_others() -> Checked {
    let lost = plain(4)?.ask(SECURE, 0)?.until(readdress)?.resume()?.fault(Destroy, 2)?;
    lost.work()?.then(AgesPass)?.work()?.running(Mode::MutualTls, Mode::HttpOrTls).end()
}

#[test]
fn nothing_restarts_while_a_members_warden_is_away_and_the_edit_can_still_be_taken_back() -> Checked {
    let waiting = plain(3)?.fault(Destroy, 2)?.ask(SECURE, 0)?.never(restart)?;
    let withdrawn = waiting.ask(Command::Unsecure, 0)?.never(restart)?;
    withdrawn.expect("no change left", |sim| sim.state().is_some_and(|it| it.transport.is_none())).end()
}

#[test_matrix([WITH_LEARNERS, WITHOUT_LEARNERS])]
fn a_boot_member_on_http_pivots_to_members_with_tls(version: Version) -> Checked {
    let script = Script::unsettled(version, 3, 1, 3).with(|sim| sim.begin_without_tls(Security::Http, true));
    script.work()?.running(Mode::MutualTls, Mode::HttpOrTls).end()
}
