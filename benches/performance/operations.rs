//! One life of a cluster, lived by wardens and by the floor in turn.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use etcd_warden::lab::{Lab, Node};
use nix::sys::signal::Signal;

use crate::bare::Bare;
use crate::bystander::{Bystander, CONNECTED, insist};
use crate::clients::{Clients, Noticed};
use crate::host::Host;
use crate::report::{Row, Table, Target, median};
use crate::runtime::{Hosts, Supervisor};
use crate::site::Site;
use crate::support::{etcdctl, output};
use crate::wardens::Wardens;

/// On slow hosts. With the default, a run would be over before any member could be replaced.
const SHORT_REPLACE_AFTER: Duration = Duration::from_secs(5);

/// Each call sets an operation going, or does all of it. `ranked` has the leader first.
pub trait Operator {
    /// Where a client on the first node sends its requests.
    fn endpoints(&self, nodes: &[&Node]) -> Vec<String>;
    fn pivot(&mut self, nodes: &[&Node]) -> Result<()>;
    /// A cluster of one, on the first node.
    fn found(&mut self, nodes: &[&Node]) -> Result<()>;
    fn grow(&mut self, nodes: &[&Node]) -> Result<()>;
    /// Returns once what follows an operation is over too.
    fn settle(&mut self, _: &[&Node]) -> Result<()> {
        Ok(())
    }
    fn remove_leader(&mut self, ranked: &[&Node]) -> Result<()>;
    /// The node is no place for a member any more.
    fn forget(&mut self, _: &Node) -> Result<()> {
        Ok(())
    }
    fn wipe(&mut self, victim: &Node, id: u64, leader: &Node) -> Result<()>;
    fn kill(&mut self, victim: &Node) -> Result<()>;
    fn drain_leader(&mut self, ranked: &[&Node]) -> Result<()>;
    fn restart_all(&mut self, ranked: &[&Node]) -> Result<()>;
    fn defragment(&mut self, ranked: &[&Node]) -> Result<()>;
    fn restore(&mut self, ranked: &[&Node], snapshot: &Path) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
enum Figure {
    Start,
    Pivot,
    Grow,
    Wipe,
    Kill,
    Gap,
    SlowestWrite,
    RestorePause,
    Restore,
    Resume,
    AfterStop,
    AfterKill,
    Replaced,
}

impl Figure {
    fn row(self) -> Row {
        let (name, unit, target) = match self {
            Self::Start => ("one start of a member", "s", Target::None),
            Self::Pivot => ("pivot and grow to 3", "s", Target::Times(0.6)),
            Self::Grow => ("grow from 1 to 5", "s", Target::Times(0.3)),
            Self::Wipe => ("a wiped member is replaced", "s", Target::WorstPlus(1.5)),
            Self::Kill => ("a killed member serves again", "s", Target::Plus(0.5)),
            Self::Gap => ("planned changes: the write gap", "ms", Target::Under(150.0)),
            Self::SlowestWrite => ("planned changes: the slowest write", "ms", Target::Under(150.0)),
            Self::RestorePause => ("writes pause for a restore", "s", Target::Under(4.0)),
            Self::Restore => ("all three serve again after a restore", "s", Target::Times(0.6)),
            Self::Resume => ("a restarted warden resumes", "s", Target::Under(1.0)),
            Self::AfterStop => ("another takes over from a stopped one", "s", Target::Under(0.3)),
            Self::AfterKill => ("another takes over from a killed one", "s", Target::Under(3.0)),
            Self::Replaced => ("healthy members that were replaced", "", Target::Zero),
        };
        Row::new(name, unit, target)
    }
}

/// One run, by one operator. Of several values for a figure, the highest counts.
#[derive(Default)]
struct Run(Vec<(Figure, f64)>);

impl Run {
    fn figure(&self, wanted: Figure) -> Option<f64> {
        self.0.iter().filter(|(figure, _)| *figure == wanted).map(|(_, value)| *value).reduce(f64::max)
    }

    fn note_planned(&mut self, what: &str, noticed: &Noticed) {
        let Noticed { seconds, longest_gap, slowest_write } = *noticed;
        eprintln!(
            "  {what}: {seconds:.2} s, a gap of {longest_gap:.0} ms, the slowest write {slowest_write:.0} ms"
        );
        self.0.extend([(Figure::Gap, longest_gap), (Figure::SlowestWrite, slowest_write)]);
    }
}

/// Hands its argument a new lab, whose nodes run nothing.
type InNewLab<'a> = &'a dyn Fn(&mut dyn FnMut(&Bystander) -> Result<()>) -> Result<()>;

pub fn measure_processes(version: &str, runs: u8) -> Result<Table> {
    let rows = measure(runs, &|work| work(&Bystander::new(&crate::lab(version)?)?))?;
    Ok(Table::new(crate::lab(version)?.version, runs, rows))
}

pub fn measure_units(site: &Site, _: &[Host; 5], runs: u8) -> Result<Table> {
    Ok(Table::new(site.lab.version, runs, measure_on_hosts(site, Supervisor::Systemd, runs, |_| {})?))
}

pub fn measure_pods(site: &Site, _: &[Host; 5], runs: u8) -> Result<Table> {
    let mut rows = measure_on_hosts(site, Supervisor::Kubelet, runs, |_| {})?;
    let start = median(&rows[Figure::Start as usize].floor);
    [Figure::Grow, Figure::Wipe].into_iter().for_each(|figure| rows[figure as usize].allowance = start);
    Ok(Table::new(site.lab.version, runs, rows))
}

pub fn measure_slow_hosts(site: &Site, _: &[Host; 5]) -> Result<Table> {
    crate::slow::slow_down(site)?;
    let impatient = |lab: &mut Lab| lab.cluster.spec.healing.replace_after = Some(SHORT_REPLACE_AFTER);
    let mut rows = measure_on_hosts(site, Supervisor::Systemd, 1, impatient)?;
    rows[..Figure::Replaced as usize].iter_mut().for_each(|row| row.target = Target::None);
    Ok(Table::new(site.lab.version, 1, rows))
}

fn measure_on_hosts(site: &Site, supervisor: Supervisor, runs: u8, edit: fn(&mut Lab)) -> Result<Vec<Row>> {
    supervisor.install(site)?;
    measure(runs, &|work| {
        let mut lab = crate::site::lab(&site.lab.version.to_string())?;
        edit(&mut lab);
        let etcd = Bystander::in_runtime(&lab, Box::new(Hosts::new(site, &lab, supervisor)?))?;
        work(&etcd).inspect_err(|_| eprintln!("{}", lab.report()))
    })
}

/// A row for each figure, in their order.
fn measure(runs: u8, in_new_lab: InNewLab) -> Result<Vec<Row>> {
    let figures = <Figure as strum::VariantArray>::VARIANTS;
    let mut rows: Vec<_> = figures.iter().map(|figure| figure.row()).collect();
    for run in 1..=runs {
        let (mut floor, mut ours) = (Run::default(), Run::default());
        eprintln!("run {run}, the floor");
        in_new_lab(&mut |etcd| {
            etcd.lab.start_boot(&["boot"])?;
            pivot(etcd, &mut Bare::new(etcd), &mut floor)
        })?;
        in_new_lab(&mut |etcd| {
            let mut bare = Bare::new(etcd);
            live(etcd, &mut bare, &mut floor)?;
            floor.0.push((Figure::Start, median(&bare.starts)));
            Ok(())
        })?;
        eprintln!("run {run}, the wardens");
        in_new_lab(&mut |etcd| {
            etcd.lab.start_boot(&["boot"])?;
            pivot(etcd, &mut Wardens::with_gateways(etcd, 3)?, &mut ours)
        })?;
        in_new_lab(&mut |etcd| {
            let mut wardens = Wardens::with_gateways(etcd, 5)?;
            let nodes = live(etcd, &mut wardens, &mut ours)?;
            ours.0.push((Figure::Resume, wardens.time_resumption(nodes[0])?));
            ours.0.push((Figure::AfterStop, wardens.time_takeover(&nodes, Signal::SIGTERM)?));
            ours.0.push((Figure::AfterKill, wardens.time_takeover(&nodes, Signal::SIGKILL)?));
            Ok(())
        })?;
        for (row, figure) in rows.iter_mut().zip(figures) {
            row.floor.extend(floor.figure(*figure));
            row.wardens.extend(ours.figure(*figure));
        }
    }
    Ok(rows)
}

fn clients<'a>(lab: &'a Lab, operator: &dyn Operator, nodes: &[&Node]) -> Clients<'a> {
    let members = nodes.iter().map(|node| lab.client_url(node)).collect();
    Clients { lab, members, endpoints: operator.endpoints(nodes) }
}

fn pivot(etcd: &Bystander, operator: &mut dyn Operator, run: &mut Run) -> Result<()> {
    let three = [1, 2, 3].map(|number| etcd.lab.node(number));
    let mut clients = clients(etcd.lab, operator, &three);
    clients.members.extend(etcd.lab.boot_url());
    let pivot = clients.during(|| operator.pivot(&three).and_then(|()| etcd.await_members(&three)))?;
    run.note_planned("pivot", &pivot);
    run.0.push((Figure::Pivot, pivot.seconds));
    Ok(())
}

/// Returns the three nodes that have a member at the end.
fn live<'a>(etcd: &Bystander<'a>, operator: &mut dyn Operator, run: &mut Run) -> Result<Vec<&'a Node>> {
    let (lab, mut nodes) = (etcd.lab, Vec::from_iter(etcd.lab.masters().take(5)));
    let with_clients =
        |operator: &mut dyn Operator, nodes: &[&Node], act: &dyn Fn(&mut dyn Operator) -> Result<()>| {
            clients(lab, operator, nodes).during(|| act(operator).and_then(|()| etcd.await_members(nodes)))
        };
    operator.found(&nodes)?;
    let grow = with_clients(operator, &nodes, &|it| it.grow(&nodes))?;
    run.note_planned("grow", &grow);
    run.0.push((Figure::Grow, grow.seconds));
    let mut ids = nodes.iter().map(|node| etcd.id_on(node)).collect::<Result<Vec<_>>>()?;
    let aftermath = with_clients(operator, &nodes, &|it| it.settle(&nodes).map(|()| sleep(CONNECTED / 2)))?;
    run.note_planned("after the growth", &aftermath);

    while nodes.len() > 3 {
        let ranked = etcd.by_rank(&nodes)?;
        nodes = ranked[1..].into();
        let clients = clients(lab, operator, &ranked);
        let removal =
            clients.during(|| operator.remove_leader(&ranked).and_then(|()| etcd.await_members(&nodes)))?;
        run.note_planned("remove the leader", &removal);
        operator.forget(ranked[0])?;
    }

    let ranked = etcd.by_rank(&nodes)?;
    let (victim, old) = (ranked[1], etcd.id_on(ranked[1])?);
    let wipe = with_clients(operator, &ranked, &|it| {
        it.wipe(victim, old, ranked[0])?;
        insist("a new member", || {
            ensure!(etcd.id_on(victim)? != old);
            Ok(())
        })
    })?;
    ids.push(etcd.id_on(victim)?);
    let kill = with_clients(operator, &ranked, &|it| it.kill(ranked[2]))?;

    type Change = fn(&mut dyn Operator, &[&Node]) -> Result<()>;
    let changes: [(&str, Change); 3] = [
        ("drain the leader", |it, ranked| it.drain_leader(ranked)),
        ("restart all", |it, ranked| it.restart_all(ranked)),
        ("defragment all", |it, ranked| it.defragment(ranked)),
    ];
    for (what, change) in changes {
        let ranked = etcd.by_rank(&nodes)?;
        run.note_planned(what, &with_clients(operator, &ranked, &|it| change(it, &ranked))?);
    }
    let last_ids = nodes.iter().map(|node| etcd.id_on(node)).collect::<Result<Vec<_>>>()?;
    run.0.push((Figure::Replaced, last_ids.iter().filter(|id| !ids.contains(id)).count() as f64));

    let (ranked, old_cluster) = (etcd.by_rank(&nodes)?, etcd.cluster_on(nodes[0])?);
    let snapshot = ranked[0].state_dir().join("snapshot.db");
    output(etcdctl(lab, &lab.client_url(ranked[0])).args(["snapshot", "save"]).arg(&snapshot))?;
    let restore = with_clients(operator, &ranked, &|it| it.restore(&ranked, &snapshot))?;
    ensure!(etcd.cluster_on(ranked[0])? != old_cluster, "the old cluster still serves");
    operator.settle(&ranked)?;
    eprintln!(
        "  wipe: {:.2} s; kill: {:.2} s; restore: {:.2} s",
        wipe.seconds, kill.seconds, restore.seconds
    );
    run.0.extend([
        (Figure::Wipe, wipe.seconds),
        (Figure::Kill, kill.seconds),
        (Figure::Restore, restore.seconds),
    ]);
    run.0.push((Figure::RestorePause, restore.longest_gap / 1000.0));
    Ok(ranked)
}
