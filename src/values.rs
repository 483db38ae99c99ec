//! `consul-tender values`: the Helm values that add the sidecar to the official chart.
//!
//! Helm replaces lists instead of merging them, so a fixed overlay would drop the user's own
//! `extraContainers` and `extraVolumes`. This one is worked out from their values.
//!
//! ```text
//! files --read--> chart::Values --overlay::fit--> Overlay --> standard output
//! ```

mod chart;
mod mesh;
mod overlay;
mod read;
mod security;

use std::io::{self, Write};
use std::path::PathBuf;

use crate::config::{Config, parse};

const DEFAULT_IMAGE: &str = concat!("consul-tender:", env!("CARGO_PKG_VERSION"));

const HEADER: &str = "\
# Made by `consul-tender values`; run it again whenever your own values change.
# Give this file to the consul-tender chart, and to the Consul chart after your own values.
";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Your values for the Consul chart, as YAML or JSON; `-` is standard input. Repeat it as
    /// you do for Helm: later files win
    #[arg(short = 'f', long = "values", value_name = "FILE", value_delimiter = ',')]
    files: Vec<PathBuf>,

    /// The name of your Consul release
    #[arg(long, value_name = "NAME", default_value = "consul", value_parser = word)]
    release: String,

    /// The version of the Consul chart. Mesh pods use the agents only before 1.0
    #[arg(long = "chart-version", value_name = "VERSION", value_parser = major_version)]
    chart_major: Option<u32>,

    /// Leave the journal off, and so make no namespace for it
    #[arg(long)]
    no_journal: bool,

    /// The sidecar's image, where your nodes can pull it
    #[arg(long, default_value = DEFAULT_IMAGE, value_parser = word)]
    image: String,

    /// Also serve the health endpoints on each node's own address
    #[arg(long)]
    host_port: bool,

    /// Flags for `consul-tender run`, such as --observe
    #[arg(last = true, value_name = "SIDECAR_FLAG")]
    sidecar_flags: Vec<String>,
}

impl Args {
    fn bridges(&self) -> bool {
        self.sidecar_switch("--bridge") == Some(true) && self.sidecar_switch("--observe") != Some(true)
    }

    /// `None` if the sidecar is not given this switch.
    fn sidecar_switch(&self, flag: &str) -> Option<bool> {
        self.sidecar_value(flag).map(|value| value.is_none_or(|text| parse::boolean(text) == Ok(true)))
    }

    /// `None` if the sidecar is not given this flag; else the value, if any, of its last use.
    fn sidecar_value(&self, flag: &str) -> Option<Option<&str>> {
        let at = self.sidecar_flags.iter().rposition(|arg| arg.split('=').next() == Some(flag))?;
        let joined = self.sidecar_flags.get(at)?.split_once('=').map(|(_, value)| value);
        Some(
            joined.or(self
                .sidecar_flags
                .get(at + 1)
                .map(String::as_str)
                .filter(|next| !next.starts_with('-'))),
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the sidecar's flags: {0}")]
    SidecarFlags(String),
    #[error("{file}: {cause}")]
    File { file: String, cause: read::Error },
    #[error("the values, once merged: {0}")]
    Merged(serde_json::Error),
    #[error(transparent)]
    Unfit(#[from] overlay::Unfit),
    #[error("cannot print the overlay: {0}")]
    Encode(#[from] serde_saphyr::SerializeError),
    #[error("cannot print the overlay: {0}")]
    Write(#[from] io::Error),
}

/// Prints the overlay, or nothing at all if it fails. Warnings go to standard error.
pub fn run(args: &Args) -> Result<(), Error> {
    check_sidecar_flags(&args.sidecar_flags)?;
    let mut merged = serde_json::json!({});
    let mut warnings = Vec::new();
    for path in &args.files {
        let file = if path == read::STDIN { "standard input".to_owned() } else { path.display().to_string() };
        let documents = read::documents(path).map_err(|cause| Error::File { file: file.clone(), cause })?;
        if documents.is_empty() {
            // Valid, but also what a failed `helm get values` leaves.
            warnings.push(format!("{file} holds no values"));
        }
        for document in documents {
            read::merge(&mut merged, document);
        }
    }
    let values: chart::Values = serde_json::from_value(merged).map_err(Error::Merged)?;
    let overlay = overlay::fit(&values, args)?;

    // Folding would hide that the gate is one line of shell.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, compact_list_indent: false };
    let yaml = serde_saphyr::to_string_with_options(&overlay, options)?;
    for warning in warnings.into_iter().chain(overlay::warnings(&values, args)) {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    Ok(write!(io::stdout(), "{HEADER}{yaml}")?)
}

/// A typing mistake is better found here than by a sidecar that exits on the first node.
fn check_sidecar_flags(flags: &[String]) -> Result<(), Error> {
    // What is required comes from the pod's environment, and the user's own is beside the point.
    let run = <Config as clap::Args>::augment_args(clap::Command::new("run"))
        .no_binary_name(true)
        .disable_help_flag(true)
        .args_override_self(true)
        .mut_args(|arg| arg.required(false).env(None));
    run.try_get_matches_from(flags).map(drop).map_err(|error| {
        let text = error.to_string();
        Error::SidecarFlags(text.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned())
    })
}

/// `0.49.8`, `v1.2`, or `consul-0.49.8` as `helm list` shows it.
fn major_version(text: &str) -> Result<u32, &'static str> {
    let version = text.trim().trim_start_matches("consul-").trim_start_matches('v');
    version.split('.').next().and_then(|major| major.parse().ok()).ok_or("expected a version, such as 0.49.8")
}

fn word(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is empty"),
        word if word.contains(char::is_whitespace) => Err("it contains a space"),
        word => Ok(word.to_owned()),
    }
}
