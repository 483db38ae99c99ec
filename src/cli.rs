//! The command line: which command runs, and with what exit code.

mod attach;
mod client_pod;
mod clients;
mod completions;
mod doctor;
mod fleet;
mod import;
mod kubeconfig;
mod layout;
mod output;
mod policy;
mod progress;
mod status;
mod survey;
mod verdict;
mod vetting;

use std::io::Write;
use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::doctor::args::Args as DoctorArgs;
use self::output::{conclude, print};
use crate::sidecar::config::Config;
use crate::sidecar::run;
use crate::util::setting::variable;
use crate::util::text::escape_control;

/// The same code that clap gives for a bad flag.
const BAD_INPUT: u8 = 2;

#[derive(Parser)]
#[command(version, about, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Attend this node's Consul agent: the sidecar itself
    Run(Box<Config>),
    /// Show this node at a glance, or why one service, pod or address is or is not registered
    Status(status::Args),
    /// Check this node's agent, permissions and catalog entry. Needs no sidecar, and changes nothing
    Doctor(Box<DoctorArgs>),
    /// Ask every sidecar in the cluster, and group the nodes by what is wrong; or find one service, pod or address
    Fleet(fleet::Args),
    /// Before you install: what every node holds, what is at risk, where the locks are, and the rules to allow
    Survey(survey::Args),
    /// Give stock client pods the sidecar while they run, so that the first rollout loses nothing; or just try it
    Attach(attach::Args),
    /// Exit with an attached sidecar's verdict. `attach` runs this in each pod
    #[command(hide = true)]
    AttachCheck(attach::check::Args),
    /// Write one node's journal from its agent's files, where `attach` cannot be used
    Import(import::Args),
    /// Print the least Consul policy, or Kubernetes roles, that the chosen features need; or grant or revoke that policy
    Policy(policy::Args),
    /// Print a shell completion script
    Completions(completions::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::command().mut_subcommands(|command| command.mut_args(tend_variable));
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    let result = match cli.command {
        Command::Run(config) => on_one_thread(async {
            run::run(*config).await.map(|()| ExitCode::SUCCESS).map_err(|error| error.to_string())
        }),
        Command::Status(args) => on_one_thread(async { conclude(status::run(args).await) }),
        Command::Doctor(args) => on_one_thread(async { conclude(doctor::run(*args).await) }),
        Command::Fleet(args) => on_one_thread(async { conclude(fleet::run(args).await) }),
        Command::Survey(args) => on_one_thread(async { conclude(survey::run(args).await) }),
        Command::Attach(args) => on_one_thread(async { conclude(attach::run(args).await) }),
        Command::AttachCheck(args) => on_one_thread(async { conclude(Ok(attach::check::run(args).await)) }),
        Command::Import(args) => on_one_thread(async { conclude(import::run(args).await) }),
        Command::Completions(args) => print(&completions::render(&args, Cli::command())),
        Command::Policy(args) => on_one_thread(async { conclude(policy::run(&args).await) }),
    };
    result.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {}", escape_control(&error));
        ExitCode::from(BAD_INPUT)
    })
}

/// A blank variable counts as unset. One that is set is named in errors, which clap does not do.
fn tend_variable(arg: Arg) -> Arg {
    let Some(name) = arg.get_env().and_then(|name| name.to_str()).map(str::to_owned) else { return arg };
    match (std::env::var_os(&name), variable(&name), arg.get_value_names()) {
        (Some(_), None, _) => arg.env(None),
        (_, Some(_), Some([value])) => {
            let value = format!("{value} or ${name}");
            arg.value_name(value)
        }
        _ => arg,
    }
}

fn on_one_thread(work: impl Future<Output = Result<ExitCode, String>>) -> Result<ExitCode, String> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|e| e.to_string())?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}
