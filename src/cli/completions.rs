//! `consul-tender completions`.

use clap_complete::aot::{Bash, Fish, Zsh, generate};

use crate::util::parse;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  source <(consul-tender completions bash)\n\n\
    Exit codes: 0 printed, 2 bad input.")]
pub struct Args {
    /// The shell to complete for
    #[arg(value_parser = parse::choice::<Shell>())]
    shell: Shell,
}

pub fn render(args: &Args, mut command: clap::Command) -> String {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    match args.shell {
        Shell::Bash => {
            // With a hyphen in the name, clap_complete's script completes nothing after a subcommand.
            let alias = name.replace('-', "_");
            generate(Bash, &mut command.name(&alias), &alias, &mut script);
            return String::from_utf8_lossy(&script).replace(&format!(" {alias}\n"), &format!(" {name}\n"));
        }
        Shell::Zsh => generate(Zsh, &mut command, name, &mut script),
        Shell::Fish => generate(Fish, &mut command, name, &mut script),
    }
    String::from_utf8_lossy(&script).into()
}
