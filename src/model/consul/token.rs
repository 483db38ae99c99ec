//! An ACL token. It has no `Display`, and its `Debug` shows nothing.

use std::fmt;

use uuid::Uuid;

#[derive(Clone, PartialEq)]
pub struct Token(String);

impl Token {
    /// `None` unless it can go into an HTTP header.
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t')))
            .then(|| Self(text.into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Tells one token from another without giving either away.
    pub fn fingerprint(&self) -> Uuid {
        Uuid::new_v5(&Uuid::NAMESPACE_OID, self.0.as_bytes())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<token>")
    }
}
