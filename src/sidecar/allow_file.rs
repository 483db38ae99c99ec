//! Follows `--allow-file`. The last rules that could be read stay in force, also through a restart of our container.

use std::path::PathBuf;

use tracing::{info, warn};

use super::config::Config;
use crate::disk::{ALLOW_FILE, read_allow_file};
use crate::model::{Allow, AllowFlags, Condition, Reason, Rules};
use crate::util::files;

pub struct AllowFile<'a> {
    flags: &'a AllowFlags,
    /// Where the rules in force are kept.
    copy: Option<PathBuf>,
    rules: Option<Rules>,
    pub condition: Option<Condition>,
}

impl<'a> AllowFile<'a> {
    pub fn new(config: &'a Config) -> Self {
        let copy = config.pod.state_dir.as_ref().map(|directory| directory.join(ALLOW_FILE));
        let rules =
            config.allow.allow_file.as_ref().and(copy.as_deref()).and_then(|it| read_allow_file(it).ok());
        Self { flags: &config.allow, copy, rules, condition: None }
    }

    /// Reads the file, and returns the rules in force.
    pub fn read(&mut self) -> Allow {
        self.condition = self.flags.allow_file.as_deref().and_then(|path| match read_allow_file(path) {
            Ok(rules) => {
                self.adopt(rules);
                None
            }
            Err(cause) if self.rules.is_some() => Some(Condition::new(
                Reason::InvalidAllowFile,
                format!("{cause}; the last rules stay in force"),
            )),
            Err(cause) => {
                let message = format!("{cause}; no new name is registered");
                Some(Condition { clears_ready: true, ..Condition::new(Reason::InvalidAllowFile, message) })
            }
        });
        self.flags.with(self.rules.as_ref())
    }

    fn adopt(&mut self, rules: Rules) {
        if self.rules.as_ref() != Some(&rules) {
            info!("read new rules from --allow-file");
            if let Some(copy) = &self.copy
                && let Err(error) = files::replace(copy, rules.to_string().as_bytes(), files::PRIVATE)
            {
                warn!("cannot write {}, so a restart will not find it: {error}", copy.display());
            }
            self.rules = Some(rules);
        }
    }
}
