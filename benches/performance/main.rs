//! What wardens cost, each figure beside bare etcd in the same run. `docs/performance.md` gives the method.

mod api_servers;
mod bare;
mod bystander;
mod clients;
mod continuous;
mod footprint;
mod gateway;
#[path = "../../tests/systemd/host.rs"]
#[allow(dead_code)]
mod host;
mod idle;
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
mod runtime;
#[path = "../../tests/systemd/site.rs"]
#[allow(dead_code)]
mod site;
mod slow;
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
    /// How often each figure is measured. The parts under kubeadm, `slow` and `idle` run once
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=30))]
    runs: u8,
    /// How long `idle` watches
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u16).range(4..=1440))]
    minutes: u16,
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
#[strum(serialize_all = "kebab-case")]
enum Part {
    Process,
    Systemd,
    StaticPod,
    Slow,
    Upgrades,
    Idle,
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

impl Part {
    fn needs_hosts(self) -> bool {
        matches!(
            self,
            Self::Systemd | Self::StaticPod | Self::Slow | Self::Masters | Self::Single | Self::Pivot
        )
    }
}

fn lab(version: &str) -> Result<Lab> {
    support::lab(version).with_context(|| format!("etcd {version} is missing"))
}

fn main() -> Result<()> {
    let Args { parts, runs, minutes, etcd, record, .. } = Args::parse();
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        if part.needs_hosts() && !site::is_isolated() {
            let wrapper = if *part == Part::Slow { slow::with_slow_disks() } else { vec![] };
            let mut again = site::again_in_isolation(&wrapper)?;
            again.args([part.to_string(), format!("--runs={runs}"), format!("--etcd={etcd}")]);
            ensure!(again.args(record.then_some("--record")).status()?.success(), "{part} failed");
            continue;
        }
        let began = report::Ticks::now();
        let mut table = match part {
            Part::Process => operations::measure_processes(&etcd, runs),
            Part::Systemd => {
                site::with_hosts(&etcd, |site, hosts| operations::measure_units(site, hosts, runs))
            }
            Part::StaticPod => {
                site::with_hosts(&etcd, |site, hosts| operations::measure_pods(site, hosts, runs))
            }
            Part::Slow => site::with_hosts(&etcd, operations::measure_slow_hosts),
            Part::Idle => idle::measure(&etcd, minutes),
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
        if record && matches!(part, Part::Process | Part::Systemd | Part::StaticPod) {
            plot::redraw()?;
        }
    }
    Ok(())
}
