//! A token. It has no `Display`, and its `Debug` shows nothing.

use std::path::Path;

use reqwest::header::HeaderValue;
use uuid::Uuid;

use crate::files;

const LARGEST_FILE: u64 = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Secret(HeaderValue);

impl Secret {
    pub fn new(text: &str) -> Option<Self> {
        let mut header = HeaderValue::from_str(text)
            .ok()
            .filter(|header| !header.is_empty() && header.to_str().is_ok())?;
        header.set_sensitive(true);
        Some(Self(header))
    }

    /// `None` if the file is empty.
    pub fn read(path: &Path) -> Result<Option<Self>, String> {
        let content =
            files::read(path, LARGEST_FILE).map_err(|e| format!("cannot read {}: {e}", path.display()))?;
        match String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').trim() {
            "" => Ok(None),
            text => Self::new(text).map(Some).ok_or_else(|| format!("{} holds no token", path.display())),
        }
    }

    pub fn expose(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    pub fn header(&self) -> HeaderValue {
        self.0.clone()
    }

    /// Tells one token from another without giving either away.
    pub fn fingerprint(&self) -> Uuid {
        Uuid::new_v5(&Uuid::NAMESPACE_OID, self.0.as_bytes())
    }
}
