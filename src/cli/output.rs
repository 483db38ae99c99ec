//! How a command ends: what it prints, as text or JSON, and its exit code.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;

use serde::Serialize;

use super::layout::Palette;
use crate::model::kubernetes::KubeError;
use crate::util::text::escape_control;

const FOUND_TROUBLE: u8 = 1;
const NO_ANSWER: u8 = 3;

pub struct Report {
    text: String,
    all_well: bool,
}

impl Report {
    pub fn plain(text: String) -> Self {
        Self { text, all_well: true }
    }

    pub fn trouble(text: String) -> Self {
        Self { text, all_well: false }
    }
}

/// Why there is no report.
pub enum Failure {
    BadInput(String),
    NoAnswer(String),
}

impl From<KubeError> for Failure {
    fn from(error: KubeError) -> Self {
        Self::NoAnswer(error.condition().message)
    }
}

#[derive(Debug, clap::Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    pub fn report(
        &self,
        all_well: bool,
        value: &impl Serialize,
        text: impl FnOnce(Palette) -> String,
    ) -> Report {
        Report { text: if self.json { ascii_json(value) } else { text(Palette::for_stdout()) }, all_well }
    }
}

/// JSON itself lets through characters that can steer a terminal.
fn ascii_json(value: &impl Serialize) -> String {
    let mut text = String::new();
    for unit in serde_json::to_string_pretty(value).unwrap_or_default().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => text.push(byte.into()),
            _ => drop(write!(text, "\\u{unit:04x}")),
        }
    }
    text + "\n"
}

/// Prints the outcome. Bad input is left to the caller, as for every other command.
pub fn conclude(outcome: Result<Report, Failure>) -> Result<ExitCode, String> {
    match outcome {
        Ok(Report { text, all_well }) => {
            print(&text).map(|success| if all_well { success } else { FOUND_TROUBLE.into() })
        }
        Err(Failure::BadInput(cause)) => Err(cause),
        Err(Failure::NoAnswer(cause)) => {
            let _ = writeln!(std::io::stderr(), "error: {}", escape_control(&cause));
            Ok(NO_ANSWER.into())
        }
    }
}

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<ExitCode, String> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(format!("cannot write: {error}")),
        _ => Ok(ExitCode::SUCCESS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_cannot_steer_a_terminal_and_means_the_same() {
        let name = "a\u{1b}\u{9b}\u{202e}é😀";
        let json = ascii_json(&name);
        assert_eq!(json, "\"a\\u001b\\u009b\\u202e\\u00e9\\ud83d\\ude00\"\n");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), name);
    }
}
