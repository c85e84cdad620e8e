//! The command line: parses the arguments, runs the command, and prints its output.

mod args;
mod backup;
mod bundle;
mod change;
mod check_epoch;
#[cfg(test)]
mod compatibility;
mod defrag;
mod doctor;
mod examples;
mod gateway;
mod history;
#[cfg(test)]
mod layers;
mod logging;
#[cfg(test)]
mod manual;
mod member;
mod node;
mod outcome;
mod output;
mod peers;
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
    dispatch(cli).unwrap_or_else(|error| {
        logging::fatal(&error);
        ExitCode::from(if error.is::<SpecError>() || error.is::<BadInput>() { 2 } else { 1 })
    })
}

fn dispatch(Cli { state_dir, command }: Cli) -> Result<ExitCode> {
    let warden = Warden(&state_dir);
    let done = match command {
        Command::Run(args) => run::run(&state_dir, *args),
        Command::Gateway(args) => gateway::run(state_dir, args),
        Command::CheckEpoch(args) => check_epoch::run(&state_dir, &args),
        Command::Init(how) => how.run(warden, change::init),
        Command::Adopt { args, how } => {
            how.run(warden, |it| adopt::adopt(&state_dir, &args, it.dry_run).map(|done| it.changed_if(done)))
        }
        Command::Release { patience, how } => how.run(warden, |it| {
            adopt::release(&state_dir, patience.timeout, it.dry_run).map(|done| it.changed_if(done))
        }),
        Command::Status(args) => show::status(warden, &args),
        Command::Wait(args) => show::wait(warden, &args),
        Command::Doctor(args) => doctor::run(warden, &state_dir, *args),
        Command::Validate { file, output } => change::validate(&file, output),
        Command::Spec(change::SpecCommand::Get(output)) => change::get(warden, output),
        Command::Plan(args) => return Ok(u8::from(change::plan(warden, &args)?).into()),
        Command::Apply { file, options } => options.how.run(warden, |it| change::apply(it, &file, &options)),
        Command::Scale { size, options } => {
            options.how.run(warden, |it| change::scale(it, size.into(), &options))
        }
        Command::Pause(how) => how.run(warden, |it| it.tell(Request::Pause(true), "paused")),
        Command::Resume(how) => how.run(warden, |it| it.tell(Request::Pause(false), "resumed")),
        Command::History(args) => history::run(warden, &args),
        Command::Endpoints(output) => show::endpoints(warden, output),
        Command::Member(command) => member::run(warden, command),
        Command::Node(command) => node::run(warden, command),
        Command::Restore(args) => args.common.how.run(warden, |it| recovery::restore(it, &args)),
        Command::Recover(args) => args.how.run(warden, |it| recovery::recover(it, &args)),
        Command::Drain(args) => args.how.run(warden, |it| reboot::drain(it, &args)),
        Command::Undrain(args) => args.how.run(warden, |it| reboot::undrain(it, &args)),
        Command::Pki(command) => pki::run(command, warden),
        Command::Backup(command) => backup::run(warden, command),
        Command::Defrag(args) => args.how.run(warden, |it| defrag::run(it, &args)),
        Command::Demo(args) => crate::demo::run(&args),
        Command::ManPages { dir } => clap_mangen::generate_to(args::command(), &dir)
            .with_context(|| format!("cannot write to {}", dir.display())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::command(), "etcd-warden", &mut script);
            say!("{}", String::from_utf8_lossy(&script));
            Ok(())
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
