//! The command line: parses the arguments, runs the command, and prints its output.

mod args;
mod backup;
mod change;
mod check_epoch;
#[cfg(test)]
mod compatibility;
mod defrag;
mod doctor;
mod examples;
mod gateway;
#[cfg(test)]
mod layers;
mod logging;
#[cfg(test)]
mod manual;
mod member;
mod pki;
mod reboot;
mod recovery;
#[cfg(test)]
mod reference;
mod run;
mod show;
mod table;
mod ticker;
mod warden;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::FromArgMatches;

use self::args::{Cli, Command};
use self::warden::Warden;
use crate::adopt;
use crate::api::Request;
use crate::problem::BadInput;
use crate::spec::SpecError;

/// Runs the command line. The exit status is 0 for done, 1 for failed or refused, 2 for bad usage or input.
pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&args::command().get_matches()).unwrap_or_else(|error| error.exit());
    let Err(error) = dispatch(cli) else { return ExitCode::SUCCESS };
    logging::fatal(&error);
    ExitCode::from(if error.is::<SpecError>() || error.is::<BadInput>() { 2 } else { 1 })
}

fn dispatch(Cli { state_dir, command }: Cli) -> Result<()> {
    let warden = Warden(&state_dir);
    match command {
        Command::Run(args) => run::run(&state_dir, *args),
        Command::Gateway(args) => gateway::run(state_dir, args),
        Command::CheckEpoch(args) => check_epoch::run(&state_dir, &args),
        Command::Init => change::init(warden),
        Command::Adopt(args) => adopt::adopt(&state_dir, &args),
        Command::Release(patience) => adopt::release(&state_dir, patience.timeout),
        Command::Status(args) => show::status(warden, &args),
        Command::Wait(args) => show::wait(warden, &args),
        Command::Doctor(args) => doctor::run(warden, &state_dir, *args),
        Command::Validate(file) => change::validate(&file),
        Command::Plan(file) => change::plan(warden, &file),
        Command::Apply { file, options } => change::apply(warden, &file, &options),
        Command::Scale { size, options } => change::scale(warden, size.into(), &options),
        Command::Pause => warden.tell(&Request::Pause(true), "paused"),
        Command::Resume => warden.tell(&Request::Pause(false), "resumed"),
        Command::History(output) => show::history(warden, output),
        Command::Endpoints(output) => show::endpoints(warden, output),
        Command::Member(command) => member::run(warden, command),
        Command::Restore(args) => recovery::restore(warden, &args),
        Command::Recover(args) => recovery::recover(warden, &args),
        Command::Drain(args) => reboot::drain(warden, &args),
        Command::Undrain(args) => reboot::undrain(warden, args),
        Command::Pki(command) => pki::run(command, warden),
        Command::Backup(command) => backup::run(warden, command),
        Command::Defrag(args) => defrag::run(warden, &args),
        Command::Demo(args) => crate::demo::run(&args),
        Command::ManPages { dir } => clap_mangen::generate_to(args::command(), &dir)
            .with_context(|| format!("cannot write to {}", dir.display())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::command(), "etcd-warden", &mut script);
            say!("{}", String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}
