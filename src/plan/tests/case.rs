//! A cluster to put before the planner. Member `m3` has ID 3 and runs on node `n3`.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crate::model::*;
use crate::plan::request::{Refusal, RequestDecision};
use crate::plan::{member::keep_present, *};
use crate::problem::Problem;
use crate::spec::{EnvVar, SelfHosted, Spec, Version};

const CLUSTER: ClusterId = ClusterId(0xc1);
const MASTER: &str = "master";
/// The revision of the cluster state, and the index that healthy members have applied.
pub const TIP: u32 = 1000;
pub const SAVING: &str = "saving this node's state";

/// The world as the warden on `n1` sees it. At first all is well: `n1` coordinates and `m1` leads.
#[derive(Clone)]
pub struct Case {
    world: World,
    members: Vec<Member>,
    nodes: Vec<Registration>,
    state: ClusterState,
    spec: Spec,
    /// Set if there is no quorum: the member whose own view this is.
    witness: Option<MemberId>,
    unchanged_for: Duration,
}

pub fn id(n: u8) -> MemberId {
    MemberId(n.into())
}

pub fn site(n: u8) -> Site {
    let ip = Ipv4Addr::new(192, 0, 2, n).into();
    let (client_port, peer_port, metrics_port, warden_port) = (2379, 2380, 2381, 2390);
    Site::new(format!("h{n}"), ip, [client_port, peer_port, metrics_port, warden_port])
}

fn node(n: u8) -> Node {
    let labels = [(MASTER.into(), String::new())].into();
    Node { name: format!("n{n}"), site: site(n), labels, taints: vec![], cordoned: false }
}

impl Case {
    /// That many healthy voters on etcd 3.6, and a spec of that size.
    pub fn of(voters: u8) -> Self {
        let mut spec = Spec::of_size(voters.into());
        spec.pod.node_selector.insert(MASTER.into(), String::new());
        let mut world = World::unobserved(node(1), NodeState::default(), RunId(1));
        world.local.process = Process::Running;
        world.local.data = Data::Holds { cluster: CLUSTER, member: id(1) };
        world.local.etcd = Ok(Version::new(3, 6, 17));
        world.local.rollout.is_steady = true;
        world.node_state.member = Some(OwnMember::established(id(1), "m1".into(), settings(1, &spec)));
        let state = ClusterState { next_ordinal: 9, ..ClusterState::default() };
        let (witness, unchanged_for) = (None, Duration::ZERO);
        let empty = Self { world, members: vec![], nodes: vec![], state, spec, witness, unchanged_for };
        (1..=voters).fold(empty, Self::voter)
    }

    pub fn on_minor(self, minor: u32) -> Self {
        self.each_probe(|probe| probe.version.minor = minor)
    }

    pub fn led_by(self, n: u8) -> Self {
        self.each_probe(|probe| probe.leader = Some(id(n)))
    }

    pub fn leaderless(self) -> Self {
        self.each_probe(|probe| probe.leader = None)
    }

    fn each_probe(mut self, change: impl Fn(&mut Probe)) -> Self {
        self.members.iter_mut().flat_map(|member| &mut member.probe).for_each(change);
        self
    }

    pub fn without_quorum(mut self, witness: u8) -> Self {
        self.witness = Some(id(witness));
        self
    }

    /// Things have been as they are for that long.
    pub fn after(mut self, seconds: u64) -> Self {
        self.unchanged_for = Duration::from_secs(seconds);
        self
    }

    pub fn size(self, size: usize) -> Self {
        self.spec(|spec| spec.size = size)
    }

    pub fn paused(self) -> Self {
        self.spec(|spec| spec.paused = true)
    }

    pub fn replace_after(self, seconds: u64) -> Self {
        self.spec(|spec| spec.healing.replace_after = Some(Duration::from_secs(seconds)))
    }

    /// The spec has a setting that no member runs with yet.
    pub fn with_new_setting(self) -> Self {
        let setting = EnvVar { name: "ETCD_SNAPSHOT_COUNT".into(), value: "1".into() };
        self.spec(|spec| spec.pod.etcd_env = vec![setting])
    }

    /// `n1` follows a Kubernetes resource, which has that spec.
    pub fn with_resource(self, spec: Spec, generation: i64) -> Self {
        let authority = Authority::Resource(Edition { epoch: 0, created: self.world.now, generation });
        self.here(|world| world.source = Some(source(spec, authority)))
    }

    /// The warden on `n1` remembers no member.
    pub fn without_own_member(self) -> Self {
        self.here(|world| world.node_state.member = None)
    }

    /// `m1` has been restarted in that generation of the spec, from the settings that it had at first.
    pub fn on_probation(self, generation: u64) -> Self {
        let other = Self::of(3).world.node_state.member.unwrap().settings;
        self.here(|world| world.node_state.probation = Some(Probation { generation, other, failure: None }))
    }

    /// The spec has kubeadm's label, and the members run with it.
    pub fn under_kubeadm(self) -> Self {
        let mut case = self.spec(|spec| _ = spec.pod.labels.insert("component".into(), "etcd".into()));
        let reports = case.nodes.iter_mut().flat_map(|node| &mut node.member);
        reports.for_each(|report| report.settings = Some(settings(report.id.0 as u8, &case.spec)));
        let own = settings(1, &case.spec);
        case.own(|member| member.settings = own)
    }

    pub fn keeping_boot_members(self) -> Self {
        let keep = SelfHosted { boot_member_client_endpoint: None, skip_boot_member_removal: true };
        self.spec(|spec| spec.self_hosted = Some(keep))
    }

    /// A node with a warden and no member.
    pub fn spare(mut self, n: u8) -> Self {
        self.nodes.push(Registration {
            backups: None,
            node: node(n).into(),
            run: RunId(n.into()),
            member: None,
            obstacle: None,
            drained: false,
            unreachable_peers: Default::default(),
            unconnected: None,
            gateway: None,
            tls: None,
            heeds_may_restart: true,
            release: Release::this(),
        });
        self
    }

    /// A healthy voter that no warden owns.
    pub fn stranger(mut self, n: u8) -> Self {
        let entry = Entry::voter(id(n), format!("m{n}"), &site(n));
        let probe = Probe {
            version: Version::new(3, 6, 17),
            leader: Some(id(1)),
            applied: TIP.into(),
            revision: TIP.into(),
            db_size: 0,
            db_in_use: None,
            alarms: vec![],
            storage_minor: Some(6),
            downgrade_minor: None,
            quorum_read: Ok(()),
        };
        self.members.push(Member { entry: entry.into(), probe: Ok(probe) });
        self
    }

    pub fn boot(self, n: u8) -> Self {
        self.stranger(n).state(|state| _ = state.boot_members.insert(id(n)))
    }

    pub fn voter(self, n: u8) -> Self {
        let report = Report {
            id: id(n),
            condition: Condition::Answering,
            site: site(n),
            progress: 0,
            may_restart: false,
            replaceable: false,
            incarnation: None,
            settings: Some(settings(n, &self.spec)),
            available_versions: Some(AvailableVersions::Programs([Version::new(3, 6, 17)].into()).into()),
            fetching: None,
        };
        let assignment = MemberAssignment { node: format!("n{n}"), zone: None, misplaced: false };
        let assigned =
            self.stranger(n).spare(n).state(|state| _ = state.assignments.insert(id(n), assignment));
        assigned.node(n, |node| node.member = Some(report))
    }

    /// One that has caught up. A learner serves no read through a quorum.
    pub fn learner(self, n: u8) -> Self {
        self.voter(n).entry(n, |entry| entry.role = Role::Learner).cut_off(n)
    }

    pub fn unstarted(self, n: u8) -> Self {
        self.entry(n, |entry| entry.name.clear()).silent(n)
    }

    /// It answers, but not through a quorum.
    pub fn cut_off(self, n: u8) -> Self {
        self.probe(n, |probe| probe.quorum_read = Err("no quorum".into()))
    }

    /// It does not answer this warden, whatever its own says.
    pub fn silent(self, n: u8) -> Self {
        self.member(n, |member| member.probe = Err("no answer".into()))
    }

    /// Its process has exited.
    pub fn down(self, n: u8) -> Self {
        self.silent(n).condition(n, Condition::Down("it exited".into()))
    }

    /// Neither the member nor its warden is heard of.
    pub fn gone(self, n: u8) -> Self {
        self.silent(n).without_warden(n)
    }

    pub fn without_warden(mut self, n: u8) -> Self {
        self.nodes.retain(|it| it.node.name != format!("n{n}"));
        self
    }

    /// Its files were deleted under it.
    pub fn lost_data(self, n: u8) -> Self {
        self.condition(n, Condition::DataLost("its data directory is empty".into()))
    }

    pub fn condition(self, n: u8, condition: Condition) -> Self {
        self.report(n, |report| report.condition = condition)
    }

    pub fn cordoned(self, n: u8) -> Self {
        self.host(n, |node| node.cordoned = true)
    }

    /// The node no longer fits the spec.
    pub fn unlabelled(self, n: u8) -> Self {
        self.host(n, |node| _ = node.labels.remove(MASTER)).assignment(n, |it| it.misplaced = true)
    }

    pub fn in_zone(self, n: u8, zone: &str) -> Self {
        let label = ("topology.kubernetes.io/zone".to_owned(), zone.to_owned());
        self.host(n, |node| node.labels.extend([label])).assignment(n, |it| it.zone = Some(zone.into()))
    }

    pub fn condemned(self, n: u8) -> Self {
        self.state(|state| _ = state.condemned.insert(id(n)))
    }

    pub fn outvoted(self, n: u8) -> Self {
        self.state(|state| _ = state.maintenance.divergence.outvoted.insert(id(n)))
    }

    pub fn unassigned(self, n: u8) -> Self {
        self.state(|state| _ = state.assignments.remove(&id(n)))
    }

    pub fn holds(self, n: u8, purpose: Purpose) -> Self {
        let hold = Hold { node: format!("n{n}"), member: id(n), purpose, since: self.world.now };
        self.state(|state| state.slot = Some(hold))
    }

    /// An add at that node's peer URL got no answer.
    pub fn unanswered_add(self, n: u8, role: Role) -> Self {
        self.state(|state| _ = state.unanswered_adds.insert(site(n).peer_url(), role))
    }

    pub fn doing(self, task: Task) -> Self {
        let owner = self.world.caller.owner;
        self.state(|state| state.continue_operation(owner, task))
    }

    pub fn joining(self, n: u8, role: Role, stage: JoinStage) -> Self {
        let (name, node, peer_url) = (format!("m{n}"), format!("n{n}"), site(n).peer_url());
        self.doing(Task::Join(Join { name, node, peer_url, role, stage }))
    }

    pub fn removing(self, n: u8, cause: Cause) -> Self {
        let removal = Removal { member: id(n), name: format!("m{n}"), cause };
        let removals = [self.state.removals(), &[removal]].concat();
        self.doing(Task::Remove(removals))
    }

    /// Another warden began the operation.
    pub fn inherited(self) -> Self {
        self.state(|state| state.operation.as_mut().unwrap().owner.run = RunId(0xdead))
    }

    pub fn spec(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        change(&mut self.spec);
        self
    }

    pub fn state(mut self, change: impl FnOnce(&mut ClusterState)) -> Self {
        change(&mut self.state);
        self
    }

    /// What `n1`'s data directory holds.
    pub fn holding(self, data: Data) -> Self {
        self.here(|world| world.local.data = data)
    }

    /// For what only `n1` knows.
    pub fn here(mut self, change: impl FnOnce(&mut World)) -> Self {
        change(&mut self.world);
        self
    }

    pub fn own(self, change: impl FnOnce(&mut OwnMember)) -> Self {
        self.here(|world| change(world.node_state.member.as_mut().unwrap()))
    }

    pub fn node(mut self, n: u8, change: impl FnOnce(&mut Registration)) -> Self {
        change(self.nodes.iter_mut().find(|it| it.node.name == format!("n{n}")).unwrap());
        self
    }

    pub fn host(self, n: u8, change: impl FnOnce(&mut Node)) -> Self {
        self.node(n, |it| change(Arc::make_mut(&mut it.node)))
    }

    pub fn assignment(self, n: u8, change: impl FnOnce(&mut MemberAssignment)) -> Self {
        self.state(|state| _ = state.assignments.get_mut(&id(n)).map(change))
    }

    pub fn report(self, n: u8, change: impl FnOnce(&mut Report)) -> Self {
        self.node(n, |node| change(node.member.as_mut().unwrap()))
    }

    fn member(mut self, n: u8, change: impl FnOnce(&mut Member)) -> Self {
        change(self.members.iter_mut().find(|member| member.id == id(n)).unwrap());
        self
    }

    pub fn entry(self, n: u8, change: impl FnOnce(&mut Entry)) -> Self {
        self.member(n, |member| change(Arc::make_mut(&mut member.entry)))
    }

    pub fn probe(self, n: u8, change: impl FnOnce(&mut Probe)) -> Self {
        self.member(n, |member| change(member.probe.as_mut().unwrap()))
    }

    pub fn unlisted(mut self, n: u8) -> Self {
        self.members.retain(|member| member.id != id(n));
        self
    }

    /// The node has remembered the cluster, and the clocks have run.
    pub fn world(&self) -> World {
        let desired =
            Desired { name: "etcd".into(), generation: 1, spec: self.spec.clone().into(), edition: None };
        let records = Records {
            desired: Some(desired),
            state: Some(self.state.clone().into()),
            nodes: self.nodes.iter().cloned().map(Arc::new).collect(),
            coordinator: Some(Coordinator { node: "n1".into(), run: RunId(1) }),
            revisions: Revisions { state: TIP.into(), ..Revisions::default() },
            ..Records::default()
        };
        let witness = self.witness.unwrap_or(id(1));
        let view = View { cluster: CLUSTER, witness, members: self.members.clone(), records: Ok(records) };
        let mut world = World { cluster_view: ClusterView::Current(view.clone()), ..self.world.clone() };
        let Some(Ok(Step::SaveState(node_state))) = keep_present(&world) else { panic!("it learns nothing") };
        world.node_state = node_state;
        if self.witness.is_some() {
            world.cluster_view = ClusterView::Stale(view);
        }
        for elapsed in [Duration::ZERO, self.unchanged_for] {
            world.clocks = Clocks::advanced(&world, elapsed);
        }
        world
    }

    /// The coordinator's next step, or the reason that it waits, begins with `expected`.
    #[track_caller]
    pub fn coordinator(&self, expected: &str) -> Decision {
        begins(plan(&self.world()).cluster, expected)
    }

    /// The same for `n1`'s own member.
    #[track_caller]
    pub fn warden(&self, expected: &str) -> Decision {
        begins(plan(&self.world()).member, expected)
    }

    /// The same for an operator's command on `n1`.
    #[track_caller]
    pub fn answers(&self, command: impl Fn(Cluster) -> RequestDecision, expected: &str) -> Decision {
        let decision = match command(Cluster::current(&self.world()).unwrap()) {
            Ok(step) => step.map(Ok),
            Err(Refusal::Blocked(wait)) => Some(Err(wait)),
            Err(Refusal::Invalid(why)) => Some(Err(Wait::SpecRefused(Problem::without_fix(why)))),
        };
        begins(decision, expected)
    }
}

pub fn source(spec: Spec, authority: Authority) -> Source {
    Source { name: "etcd".into(), spec: spec.into(), authority, switched_off: [].into() }
}

pub fn ended<T>(outcome: T) -> Job<T> {
    Job::Ended { outcome, took: Duration::ZERO, ago: Duration::ZERO }
}

/// The data directory, at that path within its file system.
pub fn mount(within: &str, pending: Option<&str>) -> Option<Arc<Mount>> {
    let volume = Volume { data_dir: "/mnt/disk/etcd".into(), within: within.into() };
    Some(Arc::new(Mount { volume, pending: pending.map(Into::into) }))
}

/// The world with no member answering.
pub fn blind(world: World) -> World {
    World { cluster_view: ClusterView::Unreachable, ..world }
}

fn settings(n: u8, spec: &Spec) -> Arc<Settings> {
    Settings::new(&site(n), Version::new(3, 6, 17), spec).into()
}

#[track_caller]
pub fn begins(decision: Decision, expected: &str) -> Decision {
    let said = match &decision {
        None => "nothing".into(),
        Some(Ok(step)) => step.to_string(),
        Some(Err(Wait::SpecRefused(why))) => format!("refused: {why}"),
        Some(Err(wait)) => format!("{}: {wait}", wait.reason()),
    };
    assert!(said.starts_with(expected), "expected {expected:?}, not {said:?}");
    decision
}

pub fn commit(decision: Decision) -> Commit {
    let Some(Ok(Step::Commit(commit))) = decision else { panic!("{decision:?} is no commit") };
    commit
}

pub fn state(decision: Decision) -> ClusterState {
    commit(decision).state.unwrap()
}

pub fn call(decision: Decision) -> Call {
    let Some(Ok(Step::Call(call))) = decision else { panic!("{decision:?} is no call") };
    call
}

pub fn node_state(decision: Decision) -> NodeState {
    let Some(Ok(Step::SaveState(node_state))) = decision else { panic!("{decision:?} saves nothing") };
    node_state
}

pub fn member(cluster: Cluster<'_>, n: u8) -> &Member {
    cluster.view.member(id(n)).unwrap()
}
