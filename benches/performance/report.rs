//! The figures, their targets, and the tables that they make.

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::{Context, Result};

/// A bound holds for the worst run. A comparison is of the medians.
#[derive(Clone, Copy)]
pub enum Target {
    Times(f64),
    AtLeastTimes(f64),
    Plus(f64),
    /// The worst run, beside the median of the floor.
    WorstPlus(f64),
    Under(f64),
    AtLeast(f64),
    Zero,
    None,
}

pub struct Row {
    pub name: String,
    pub unit: &'static str,
    pub target: Target,
    /// The seconds that a comparison allows on top, for one start of a pod.
    pub allowance: f64,
    /// Empty where bare etcd has nothing of the kind.
    pub floor: Vec<f64>,
    pub wardens: Vec<f64>,
}

pub struct Table {
    caption: String,
    pub rows: Vec<Row>,
}

/// Processor time since the boot: all that was asked for, and what a hypervisor withheld of that.
pub struct Ticks {
    wanted: f64,
    stolen: f64,
}

impl Ticks {
    pub fn now() -> Self {
        let stat = std::fs::read_to_string("/proc/stat").unwrap_or_default();
        let ticks: Vec<f64> = stat.split_whitespace().skip(1).map_while(|it| it.parse().ok()).collect();
        match ticks[..] {
            [user, nice, system, _idle, _iowait, irq, softirq, stolen, ..] => {
                Self { wanted: user + nice + system + irq + softirq + stolen, stolen }
            }
            _ => Self { wanted: 0.0, stolen: 0.0 },
        }
    }
}

pub fn median(figures: &[f64]) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    let at = |index: usize| sorted.get(index).copied().unwrap_or(f64::NAN);
    at(sorted.len() / 2).midpoint(at(sorted.len().saturating_sub(1) / 2))
}

impl Row {
    pub fn new(name: &str, unit: &'static str, target: Target) -> Self {
        Self { name: name.into(), unit, target, allowance: 0.0, floor: vec![], wardens: vec![] }
    }

    pub fn worst(&self, figures: &[f64]) -> f64 {
        let worse = if matches!(self.target, Target::AtLeastTimes(_) | Target::AtLeast(_)) {
            f64::min
        } else {
            f64::max
        };
        figures.iter().copied().fold(f64::NAN, worse)
    }

    pub fn show(&self, figure: f64) -> String {
        let decimals = match self.unit {
            "s" | "%" => 2,
            "MiB" => 1,
            _ => 0,
        };
        format!("{figure:.decimals$} {}", self.unit).trim_end().replace(" %", "%")
    }

    fn cell(&self, figures: &[f64]) -> String {
        match figures {
            [] => String::new(),
            [only] => self.show(*only),
            _ => format!("{} ({})", self.show(median(figures)), self.show(self.worst(figures))),
        }
    }

    fn verdict(&self) -> (String, String) {
        let (floor, ours, worst) = (median(&self.floor), median(&self.wardens), self.worst(&self.wardens));
        let ratio = format!(": {:.3} times", ours / floor);
        let (target, is_met, margin) = match self.target {
            Target::Times(most) => (format!("{most} times"), ours <= floor * most + self.allowance, ratio),
            Target::AtLeastTimes(least) => (format!("{least} times"), ours >= floor * least, ratio),
            Target::Plus(most) => (
                format!("plus {most} {}", self.unit),
                ours <= floor + most,
                format!(": plus {}", self.show(ours - floor)),
            ),
            Target::WorstPlus(most) => (
                format!("at worst plus {most} {}", self.unit),
                worst <= floor + most + self.allowance,
                format!(": plus {}", self.show(worst - floor)),
            ),
            Target::Under(bound) => {
                (format!("under {bound} {}", self.unit).replace(" %", "%"), worst < bound, String::new())
            }
            Target::AtLeast(bound) => (format!("{bound} or more"), worst >= bound, String::new()),
            Target::Zero => ("none".into(), worst == 0.0, String::new()),
            Target::None => return Default::default(),
        };
        let target = if self.allowance > 0.0 { format!("{target}, and one start") } else { target };
        let verdict = if is_met { "met" } else { "**missed**" };
        (target, format!("{verdict}{}", margin.replace("plus -", "minus ")))
    }
}

impl Table {
    pub fn new(version: impl Display, runs: u8, rows: Vec<Row>) -> Self {
        let about = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            about.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let is_debug = crate::support::WARDEN.ends_with("debug/etcd-warden");
        let build = if is_debug { ", in a debug build" } else { "" };
        let machine = format!("{cores} cores of {}", model.unwrap_or(std::env::consts::ARCH));
        let runs = if runs == 1 { "One run".into() } else { format!("Median (worst) of {runs} runs") };
        let caption = format!("{runs} on etcd {version} and {machine}{build}.");
        Self { caption, rows }
    }

    /// On a virtual machine this is most of the difference between two runs.
    pub fn note_theft(&mut self, before: Ticks) {
        let now = Ticks::now();
        let percent = 100.0 * (now.stolen - before.stolen) / (now.wanted - before.wanted);
        if percent >= 1.0 {
            self.caption += &format!(" The hypervisor withheld {percent:.0}% of the processor time.");
        }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| | floor | wardens | target | |\n|---|---|---|---|---|")?;
        for row in &self.rows {
            let (target, verdict) = row.verdict();
            let (floor, wardens) = (row.cell(&row.floor), row.cell(&row.wardens));
            writeln!(f, "| {} | {floor} | {wardens} | {target} | {verdict} |", row.name)?;
        }
        writeln!(f, "\n{}", self.caption)
    }
}

pub fn docs() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("docs")
}

/// Replaces what is between the part's two marks.
pub fn record(part: &str, table: &Table) -> Result<()> {
    let (path, mark) = (docs().join("performance.md"), mark(part));
    let page = std::fs::read_to_string(&path)?;
    let around = page.split_once(&mark).and_then(|(before, rest)| Some((before, rest.split_once(&mark)?.1)));
    let (before, after) = around.with_context(|| format!("{} lacks two lines {mark}", path.display()))?;
    Ok(std::fs::write(path, format!("{before}{mark}\n{table}\n{mark}{after}"))?)
}

/// The medians of the floor and of the wardens, in that row of the part's table on `page`.
pub fn recorded_seconds(page: &str, part: &str, row: &str) -> Option<[f64; 2]> {
    let table = page.split(&mark(part)).nth(1)?;
    let cells = table.lines().find_map(|line| line.strip_prefix(&format!("| {row} | ")))?;
    let mut medians = cells.split(" | ").map(|cell| cell.split(' ').next()?.parse().ok());
    Some([medians.next()??, medians.next()??])
}

fn mark(part: &str) -> String {
    format!("<!-- {part} -->\n")
}
