//! How far a command has come, on standard error.

use std::io::{IsTerminal, Write};

use crate::util::text::escape_control;

/// On a terminal it is one line, which is wiped at the end.
pub struct Progress {
    on_terminal: bool,
    is_logged: bool,
    last: String,
}

impl Progress {
    /// For a count that runs up within seconds, and so is of no use in a log.
    pub fn brief() -> Self {
        Self { on_terminal: std::io::stderr().is_terminal(), is_logged: false, last: String::new() }
    }

    /// For a long wait. A log gets a line for each change.
    pub fn logged() -> Self {
        Self { on_terminal: std::io::stderr().is_terminal(), is_logged: true, last: String::new() }
    }

    pub fn show(&mut self, text: &str) {
        let width = self.last.chars().count();
        let line = match escape_control(text) {
            text if text == self.last => return,
            text if self.on_terminal => format!("\r{text:width$}\r"),
            text if self.is_logged && !text.is_empty() => text + "\n",
            _ => String::new(),
        };
        self.last = escape_control(text);
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}
