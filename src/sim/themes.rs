//! The faults and commands that go together. A schedule draws a few, so each rare state is common somewhere.

use fastrand::Rng;

use super::event::Command::{self, *};
use super::event::Event::{self, AWhilePasses, AgesPass, Decide, FillUp, Mend, Raft, Read};
use super::event::Fault::{self, *};
use super::event::LocalFault::{self, *};
use super::event::RecoveryKind::{Recover, Restore, RestoreUnaware};
use super::event::{Ending, Tampering, TlsEvent};
use super::state::Setup;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter)]
pub enum Theme {
    Upgrades,
    /// The schedule begins with one, if its version is recent enough.
    Downgrades,
    Settings,
    Scaling,
    Drains,
    Replacements,
    /// The `node` commands, and `member replace --to`.
    Retirements,
    Pauses,
    Placement,
    Misconfiguration,
    Defragmentation,
    NoSpace,
    Divergence,
    Disasters,
    /// `adopt` and `release`.
    Migrations,
    /// Wardens of different releases.
    Releases,
    Certificates,
    /// The move to mutual TLS.
    Transport,
    Clients,
}

impl Theme {
    /// Draws one trouble, mostly on `node`: a single event, or a few that seldom meet by chance.
    pub fn draw(self, rng: &mut Rng, Setup { version, nodes, size, .. }: Setup, node: usize) -> Vec<Event> {
        let other = (node + rng.usize(1..nodes)) % nodes;
        let ask = |command: Command| vec![Event::Person(command, node)];
        let fault = |fault: Fault| vec![Event::Fault(fault, node)];
        let local = |fault: LocalFault| vec![Event::Local(fault, node)];
        let all = |event: &dyn Fn(usize) -> Event| (0..nodes).map(event).collect::<Vec<_>>();
        let turns = || all(&|node| Event::Turn(node, Ending::Clean));
        let rounds = |n| [turns(), vec![Raft(0)]].concat().repeat(n);
        let kill_members = all(&|node| Event::Fault(KillMember, node));
        let everywhere = |fault: LocalFault| all(&|node| Event::Local(fault, node));
        let (minor, tune) = (|above| ask(SetMinor(version.minor + above)), |is_fatal| ask(Tune { is_fatal }));
        let troubles: &[&[Vec<Event>]] = match self {
            Self::Upgrades => &[
                &[minor(0)],
                &[ask(SetMinor(version.minor - 1))],
                &[minor(1)],
                &[minor(2)],
                &[local(NoOtherEtcd), minor(1)],
                &[
                    everywhere(EtcdToFetch),
                    local(rng.choice([SlowDisk, FullDisk]).unwrap()),
                    rounds(1),
                    minor(1),
                ],
                &[everywhere(SlowDisk), minor(1)],
                &[everywhere(FullDisk), minor(1)],
            ],
            Self::Downgrades if version.minor < 5 => &[&[]],
            Self::Downgrades => &[
                &[rounds(3)],
                &[rounds(3), ask(SetMinor(rng.u32(5..=7)))],
                &[rounds(3), ask(Scale(size + 1))],
                &[rounds(3), ask(ReplaceOwnMember)],
            ],
            Self::Settings => {
                &[&[tune(false)], &[tune(true)], &[everywhere(PullFails), tune(false)], &[local(CrashLoop)]]
            }
            Self::Scaling => &[
                &[ask(Scale(1))],
                &[ask(Scale(2))],
                &[ask(Scale(rng.usize(1..=nodes)))],
                &[ask(Scale(size + 1))],
                &[ask(Scale(size.max(2) - 1))],
                &[ask(Grow)],
                &[ask(Scale(1)), rounds(12), ask(Scale(nodes)), rounds(rng.usize(..12))],
            ],
            Self::Drains => &[
                &[ask(Drain)],
                &[ask(Drain).repeat(4)],
                &[ask(Undrain)],
                &[everywhere(StuckGateway), rounds(1), ask(Drain).repeat(3)],
                &[ask(Drain).repeat(4), fault(PowerOff)],
                &[ask(Drain).repeat(4), fault(Destroy), vec![Event::Person(ClearSlot, other)]],
                &[everywhere(SeesNoLeader), ask(Drain).repeat(2)],
            ],
            Self::Replacements => &[
                &[ask(ReplaceOwnMember)],
                &[ask(Remove(other))],
                &[local(Wedged), fault(RestartWarden)],
                &[local(UnknownDamage)],
                &[ask(Scale(nodes + 1)), ask(ReplaceOwnMember)],
            ],
            Self::Retirements => &[
                &[ask(CordonNode(other))],
                &[ask(UncordonNode(other))],
                &[ask(RetireNode(node)), rounds(rng.usize(..12)), ask(WipeNode)],
                &[vec![Event::Fault(Destroy, other)], ask(RetireNode(other))],
                &[ask(MoveOwnMember(other))],
            ],
            Self::Pauses => &[&[ask(Pause(true))], &[ask(Pause(false))], &[ask(Pause(true)), fault(Wipe)]],
            Self::Placement => &[
                &[local(Cordon)],
                &[local(Taint)],
                &[everywhere(SlowClients)],
                &[everywhere(StuckGateway), tune(false)],
                &[everywhere(SlowClients), ask(Drain)],
                &[ask(Scale(rng.usize(1..=nodes)))],
            ],
            Self::Misconfiguration => &[
                &[local(PortTaken)],
                &[local(PortTaken), fault(ChangeAddress)],
                &[local(ForeignData)],
                &[everywhere(Cloned)],
                &[fault(PowerOff), everywhere(Cloned)],
                &[local(Unmounted)],
                &[local(Unmounted), ask(Claim)],
                &[local(NoSpec), ask(Init)],
                &[local(WrongSpec)],
                &[local(RecordsUnreadable)],
            ],
            Self::Defragmentation => &[
                &[ask(Defrag)],
                &[ask(ScheduleMaintenance), everywhere(Fragmented)],
                &[ask(ScheduleMaintenance), everywhere(Fragmented), everywhere(FullDisk)],
            ],
            Self::NoSpace => &[
                &[vec![FillUp]],
                &[vec![AWhilePasses]],
                &[vec![FillUp, AWhilePasses], ask(RaiseQuota)],
                &[everywhere(RiskyDefrag), vec![FillUp, AWhilePasses], rounds(1)],
                &[everywhere(TooManyKeys), vec![FillUp, AWhilePasses], rounds(4), all(&Mend), rounds(1)],
                &[
                    everywhere(rng.choice([TooManyKeys, SlowDisk, FullDisk, RiskyDefrag]).unwrap()),
                    vec![FillUp, AWhilePasses],
                ],
            ],
            Self::Divergence => &[
                &[local(Diverged)],
                &[local(CorruptAlarm)],
                &[ask(Scale(2)), rounds(12), local(Diverged), vec![AgesPass], rounds(3), ask(Scale(1))],
                &[ask(ReplaceOwnMember)],
                &[ask(ScheduleMaintenance)],
                &[
                    ask(ScheduleMaintenance),
                    rounds(4),
                    vec![AWhilePasses, AWhilePasses],
                    rounds(4),
                    local(FullDisk),
                ],
                &[ask(ScheduleMaintenance), all(&Read), kill_members, all(&Decide)],
            ],
            Self::Disasters => &[
                &[fault(rng.choice([Destroy, PowerOff, CutOff]).unwrap())],
                &[ask(Recovery(rng.choice([Restore, RestoreUnaware]).unwrap()))],
                &[local(SlowDisk), ask(Recovery(Recover))],
                &[fault(CutOff), vec![Raft(other), Raft(other)]],
                &[fault(Reimage), vec![Mend(node)], ask(Recovery(Recover))],
                &[ask(Recovery(Recover)), vec![Event::Fault(Unreadable, other)]],
                // Only two are left, and a person acts before raft has brought them into step.
                &[
                    all(&|it| if it == node || it == other { Mend(it) } else { Event::Fault(PowerOff, it) }),
                    ask(Recovery(Recover)),
                ],
            ],
            Self::Migrations => &[
                &[ask(Adopt)],
                &[ask(Release)],
                &[all(&|node| Event::Person(Release, node))],
                &[ask(Adopt), ask(Release), local(CrashLoop)],
                &[everywhere(WardenBeside)],
                &[minor(1)],
                &[ask(Release), vec![Event::Person(SetMinor(version.minor + 1), other)]],
            ],
            Self::Releases => &[
                &[local(OlderRelease)],
                &[local(StateTooNew)],
                &[ask(UseNewFormat(true))],
                &[ask(UseNewFormat(false))],
            ],
            Self::Clients => &[
                &[vec![Event::Tamper(Tampering::EnableAuth)]],
                &[tune(false), rounds(3), local(WrongPassword), vec![AgesPass], rounds(2)],
                &[ask(Drain).repeat(4)],
                &[turns(), vec![Event::Tamper(Tampering::Delete)]],
                &[turns(), vec![Event::Tamper(Tampering::Forge)]],
                &[turns(), vec![Event::Tamper(Tampering::Mirror)]],
            ],
            Self::Transport => &[
                &[ask(Secure { is_for_all: true })],
                &[ask(Secure { is_for_all: true }), rounds(8), vec![Event::Tls(TlsEvent::Confirm(other))]],
                &[ask(Secure { is_for_all: false })],
                &[ask(Unsecure)],
                &[vec![Event::Tls(TlsEvent::Confirm(node))]],
            ],
            // The scheduler hands out the secrets.
            Self::Certificates => &[&[]],
        };
        troubles[rng.usize(..troubles.len())].concat()
    }
}
