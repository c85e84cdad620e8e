//! The summary of a run, and its verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use etcd_warden::lab::Tally;

use crate::record::{Record, View};
use crate::stalls::{self, Cause, Stall};

pub struct Report {
    pub seed: u64,
    pub record: Record,
    pub injected: BTreeMap<&'static str, usize>,
    pub tally: Result<Tally>,
    pub convergence: Result<Duration>,
    /// The revision at which they agree.
    pub hashes: Result<i64>,
}

fn seconds(duration: Duration) -> String {
    format!("{:.1} s", duration.as_secs_f32())
}

fn row(name: &str, value: String) {
    println!("{name:<20}{value}");
}

fn outcome<T>(result: &Result<T>, describe: impl Fn(&T) -> String) -> String {
    result.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), describe)
}

fn describe(stall: &Stall) -> String {
    let mut causes: Vec<_> = stall.causes.iter().map(ToString::to_string).collect();
    if !stall.is_explained() {
        causes.push(format!("{} UNEXPLAINED", seconds(stall.uncovered)));
    }
    format!("at {}, for {}: {}", seconds(stall.during.start), seconds(stall.length()), causes.join("; "))
}

fn membership_changes(views: &[View]) -> String {
    let ids = |view: &View| view.members().map(|member| member.id).collect::<BTreeSet<_>>();
    let ever = views.iter().flat_map(ids).collect::<BTreeSet<_>>().len();
    let count = |view: Option<&View>| view.map_or(0, |view| view.members().count());
    let leaders = views.array_windows().filter(|[a, b]| a.leader != b.leader).count();
    let (added, removed) = (ever - count(views.first()), ever - count(views.last()));
    format!("{added} added, {removed} removed, {leaders} changes of leader")
}

impl Report {
    pub fn print_and_check(self) -> Result<()> {
        let stalls = stalls::stalls(&self.record);
        println!("\nstalls");
        stalls.iter().for_each(|stall| println!("  {}", describe(stall)));
        println!();
        self.print_summary(&stalls);

        self.tally?.check()?;
        ensure!(self.record.cluster_ids.len() == 1, "members answered for {:x?}", self.record.cluster_ids);
        self.convergence?;
        self.hashes?;
        ensure!(stalls.iter().all(Stall::is_explained), "writes stalled for longer than the faults explain");
        Ok(())
    }

    fn print_summary(&self, stalls: &[Stall]) {
        let record = &self.record;
        let kinds: Vec<_> = self.injected.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        row("run", format!("seed {}, etcd 3.{}, {}", self.seed, record.minor, seconds(record.end)));
        row("injected", format!("{}: {}", self.injected.values().sum::<usize>(), kinds.join(", ")));
        let changes = membership_changes(&record.views);
        row(
            "members",
            format!("{changes}, {} restarts and defragmentations by choice", record.restarts.len()),
        );
        let writes = |Tally { acknowledged, lost, rewound, .. }: &Tally| {
            format!("{acknowledged} acknowledged, {lost} lost, {rewound} with a revision that went back")
        };
        row("writes", outcome(&self.tally, writes));
        row("cluster IDs", record.cluster_ids.len().to_string());
        let took = |took: &Duration| format!("{} after the last fault", seconds(*took));
        row("convergence", outcome(&self.convergence, took));
        row("hashes", outcome(&self.hashes, |revision| format!("agree at revision {revision}")));

        let stalled = seconds(stalls.iter().map(Stall::length).sum());
        let tolerance = seconds(stalls::TOLERANCE);
        row("stalls", format!("{} longer than {tolerance}, {stalled} in all", stalls.len()));
        let longest = stalls.iter().max_by_key(|stall| stall.length());
        row("longest stall", longest.map_or("none".into(), describe));
        row("unexplained stalls", stalls.iter().filter(|stall| !stall.is_explained()).count().to_string());
        let exposed = stalls::share_without_excuse(record);
        row("no excuse at hand", format!("{:.0}% of the run", 100.0 * exposed));
        let still = seconds(record.hiccups.iter().map(|hiccup| hiccup.end - hiccup.start).sum());
        let excused = stalls.iter().filter(|stall| stall.causes.contains(&Cause::Machine)).count();
        let hiccups = record.hiccups.len();
        row("machine hiccups", format!("{hiccups}, {still} in all, a cause of {excused} stalls"));
    }
}
