//! What wardens cost, each figure beside bare etcd in the same run. `docs/performance.md` gives the method.

mod api_servers;
mod bare;
mod bystander;
mod continuous;
mod footprint;
mod gateway;
#[path = "../../tests/systemd/host.rs"]
#[allow(dead_code)]
mod host;
mod kubeadm;
mod large;
mod load;
#[path = "../../tests/systemd/masters.rs"]
#[allow(dead_code)]
mod masters;
mod operations;
mod pivot;
mod plot;
mod report;
#[path = "../../tests/systemd/site.rs"]
#[allow(dead_code)]
mod site;
#[path = "../../tests/support/mod.rs"]
mod support;
mod upgrades;
mod wardens;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use etcd_warden::lab::Lab;

/// Measures wardens beside bare etcd. Run it on a quiet machine.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Args {
    /// [default: all]
    parts: Vec<Part>,
    /// How often each figure is measured. The parts under kubeadm run once
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=30))]
    runs: u8,
    /// The minor version of etcd
    #[arg(long, default_value = "3.6", value_parser = ["3.5", "3.6", "3.7"])]
    etcd: String,
    /// Write the figures into docs/performance.md
    #[arg(long)]
    record: bool,
    /// cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Part {
    Operations,
    Upgrades,
    Footprint,
    Gateway,
    Clients,
    Backup,
    Continuous,
    Large,
    Masters,
    Single,
    Pivot,
}

fn lab(version: &str) -> Result<Lab> {
    support::lab(version).with_context(|| format!("etcd {version} is missing"))
}

fn main() -> Result<()> {
    let Args { parts, runs, etcd, record, .. } = Args::parse();
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        if matches!(part, Part::Masters | Part::Single | Part::Pivot) && !site::is_isolated() {
            let mut again = site::again_in_isolation()?;
            ensure!(
                again.arg(part.to_string()).args(record.then_some("--record")).status()?.success(),
                "{part} failed"
            );
            continue;
        }
        let began = report::Ticks::now();
        let mut table = match part {
            Part::Operations => operations::measure(&etcd, runs),
            Part::Upgrades => upgrades::measure(runs),
            Part::Footprint => footprint::measure(&etcd, runs),
            Part::Gateway => gateway::measure(&etcd, runs),
            Part::Clients => api_servers::measure(&etcd, runs),
            Part::Backup => large::measure_backup(&etcd, runs),
            Part::Continuous => continuous::measure(&etcd, runs),
            Part::Large => large::measure_join(&etcd, runs),
            Part::Masters => site::with_hosts("3.6", kubeadm::measure_three),
            Part::Single => site::with_hosts("3.6", kubeadm::measure_one),
            Part::Pivot => site::with_hosts("3.6", pivot::measure),
        }?;
        table.note_theft(began);
        println!("\n{table}");
        if record {
            report::record(&part.to_string(), &table)?;
        }
        if record && *part == Part::Operations {
            std::fs::write(report::docs().join("performance.svg"), plot::draw(&table))?;
        }
    }
    Ok(())
}
