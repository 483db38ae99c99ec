//! The flags of `values`.

use std::path::PathBuf;

use crate::util::parse;

pub const DEFAULT_IMAGE: &str = concat!("consul-tender:", env!("CARGO_PKG_VERSION"));
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Your values for the Consul chart, as YAML or JSON; `-` is standard input. Repeat it as
    /// you do for Helm: later files win
    #[arg(short = 'f', long = "values", value_name = "FILE", value_delimiter = ',')]
    pub files: Vec<PathBuf>,

    /// The name of your Consul release
    #[arg(long, value_name = "NAME", default_value = "consul", value_parser = word)]
    pub release: String,

    /// The version of the Consul chart. Mesh pods use the agents only before 1.0
    #[arg(long = "chart-version", value_name = "VERSION", value_parser = major_version)]
    pub chart_major: Option<u32>,

    /// Leave the journal off, and so make no namespace for it
    #[arg(long)]
    pub no_journal: bool,

    /// The sidecar's image, where your nodes can pull it
    #[arg(long, default_value = DEFAULT_IMAGE, value_parser = word)]
    pub image: String,

    /// Also serve the health endpoints on each node's own address
    #[arg(long)]
    pub host_port: bool,

    /// Flags for `consul-tender run`, such as --observe
    #[arg(last = true, value_name = "SIDECAR_FLAG")]
    pub sidecar_flags: Vec<String>,
}

impl Args {
    pub fn bridges(&self) -> bool {
        self.sidecar_switch("--bridge") == Some(true) && self.sidecar_switch("--observe") != Some(true)
    }

    /// `None` if the sidecar is not given this switch.
    pub fn sidecar_switch(&self, flag: &str) -> Option<bool> {
        self.sidecar_value(flag).map(|value| value.is_none_or(|text| parse::boolean(text) == Ok(true)))
    }

    /// `None` if the sidecar is not given this flag; else the value, if any, of its last use.
    pub fn sidecar_value(&self, flag: &str) -> Option<Option<&str>> {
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
