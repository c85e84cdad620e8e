//! Everything that can happen. Hosts are given by number.

use strum::{EnumIter, IntoStaticStr, VariantNames};

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantNames)]
pub enum Event {
    /// A warden reads the records and the member list, and does not probe the members yet.
    Read(usize),
    Decide(usize),
    Act(usize, Ending),
    /// Decide and act with nothing in between.
    Turn(usize, Ending),
    /// Raft runs for one election timeout. This host is the first candidate.
    Raft(usize),
    /// The lease of a warden that is dead or cut off runs out.
    Expire(usize),
    /// The call in flight with this number takes effect.
    Land(usize),
    /// The call in flight with this number is lost.
    Vanish(usize),
    /// Every fault of the host that can be undone is undone.
    Mend(usize),
    /// Every member's file fills its quota, and etcd raises NOSPACE.
    FillUp,
    /// A person lifts that alarm.
    ByHand,
    /// Turns scheduled backups and hash checks on or off. With them, the wardens never run out of steps.
    Periodic(bool),
    AWhilePasses,
    /// Time passes, just short of `replaceAfter`.
    MinutesPass,
    /// Enough time passes for every timeout.
    AgesPass,
    Fault(Fault, usize),
    Local(LocalFault, usize),
    Person(Command, usize),
    Tls(TlsEvent),
    Tamper(Tampering),
}

/// How a step ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
pub enum Ending {
    Clean,
    /// The warden dies between the step's writes, or just after it has sent its call.
    Crash,
    /// The call lands, and its reply is lost.
    ReplyLost,
    /// The call times out, and is still on its way.
    Delayed,
}

impl Ending {
    pub const TROUBLED: [Self; 3] = [Self::Crash, Self::ReplyLost, Self::Delayed];
}

/// A fault that strikes one host at one moment.
#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr, VariantNames)]
pub enum Fault {
    KillWarden,
    RestartWarden,
    /// A live warden's lease runs out, as it does for one that is paused.
    Lapse,
    KillMember,
    /// Kills a member that has stored its last entry, and has not learned that it was committed.
    KillMemberUnaware,
    CutOff,
    CutOffUnaware,
    PowerOff,
    Destroy,
    Wipe,
    WipeUnderRunningMember,
    Damage,
    Reimage,
    Unreadable,
    ChangeAddress,
}

/// A lasting fault of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumIter, IntoStaticStr, VariantNames)]
pub enum LocalFault {
    Cordon,
    Taint,
    /// Its API server has yet to connect to the newest member.
    SlowClients,
    /// Its gateway never moves a connection, and never holds a request back.
    StuckGateway,
    /// Its probes fall into elections: the members take reads, and name no leader.
    SeesNoLeader,
    PortTaken,
    /// Its member keeps exiting, and the next start is not due.
    CrashLoop,
    /// Another cluster's data is mounted over an empty directory.
    ForeignData,
    NoSpec,
    /// Its spec file is another cluster's.
    WrongSpec,
    RecordsUnreadable,
    /// etcd's authentication refuses its warden, and admits the others.
    WrongPassword,
    /// Only the etcd that its member runs is installed.
    NoOtherEtcd,
    /// The same, and its warden can fetch the others.
    EtcdToFetch,
    PullFails,
    /// Snapshots, compactions and the preparation of a new epoch's data take long.
    SlowDisk,
    /// There is no room for a snapshot, a compaction or a defragmentation.
    FullDisk,
    /// Its member's file is mostly unused. A defragmentation cures that too.
    Fragmented,
    /// Its member's live data fills the quota, once there is an alarm.
    TooManyKeys,
    /// Under an alarm, its member is of a version whose defragmentation can damage data.
    RiskyDefrag,
    /// Its member's data differs from the others'.
    Diverged,
    /// The same, and etcd has raised CORRUPT for it.
    CorruptAlarm,
    /// Its warden reads only the first format.
    OlderRelease,
    /// A newer warden has written its state directory.
    StateTooNew,
    /// A warden runs beside its standalone member.
    WardenBeside,
    /// It has started from a copy of a member's disk, under its own name and address.
    Cloned,
    /// The mount of its data directory was left out.
    Unmounted,
    /// Its member's process runs, and does nothing.
    Wedged,
    /// Its member keeps exiting on its data, with a message that the warden does not know.
    UnknownDamage,
}

/// A command that a person runs on a node.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantNames)]
pub enum Command {
    Init,
    /// Sets the size, with `--allow-pending`.
    Scale(usize),
    /// Raises the size by one, and only if a node is there for it.
    Grow,
    Pause(bool),
    ReplaceOwnMember,
    /// Names the node with this number for the successor.
    MoveOwnMember(usize),
    CordonNode(usize),
    /// Also takes a retired node back.
    UncordonNode(usize),
    RetireNode(usize),
    /// Asks whether this node's data may be deleted, which nothing in the model reads again.
    WipeNode,
    /// Removes the member at this place in the member list.
    Remove(usize),
    Drain,
    Undrain,
    ClearSlot,
    Claim,
    Defrag,
    RaiseQuota,
    /// Puts `defrag` and `backup` in the spec.
    ScheduleMaintenance,
    /// Sets or clears a field of the spec that the first release cannot keep.
    UseNewFormat(bool),
    Recovery(RecoveryKind),
    /// Asks for mutual TLS between peers, and perhaps for clients too.
    Secure {
        is_for_all: bool,
    },
    /// Takes that back.
    Unsecure,
    SetMinor(u32),
    Tune {
        is_fatal: bool,
    },
    Adopt,
    Release,
    /// Stops an etcd that no warden has for good and erases its data. On a node, a warden takes its place.
    Dismantle,
}

/// The command with which a person begins a new epoch.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantNames)]
pub enum RecoveryKind {
    Restore,
    Recover,
    /// A `restore`, although a node that is off is in an epoch that the others know nothing of.
    RestoreUnaware,
}

/// Something that happens to the certificates.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantNames)]
pub enum TlsEvent {
    /// Puts a cluster that has settled on certificates from the first CA.
    Secure,
    /// Issues new secrets from the CA with this number, which reach no host yet.
    Issue(u64),
    Deliver(usize),
    /// `Secure`, and then another CA's secrets on every host at once.
    SwapCa,
    /// A person does what `status` on this host asks at a gate.
    Confirm(usize),
    /// A person gives a host with no member what the members accept.
    Lend(usize),
    /// New connections fail with whatever this host tries next, for a reason that no check foresaw.
    Refuse(usize),
    /// That reason is gone, and it is time for another trial.
    Relent(usize),
}

/// What a client of etcd does behind the wardens' backs.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantNames)]
pub enum Tampering {
    Delete,
    /// Puts a spec with another image.
    Forge,
    /// Puts another cluster's records.
    Mirror,
    /// Turns on etcd's own authentication, which knows no warden.
    EnableAuth,
}
