//! Decodes JSON of any length in bounded memory, by dropping the values that its type ignores as they arrive.
//!
//! ```text
//! {"spec":{"env":[...megabytes...],"nodeName":"a"}}   -->   {"spec":{"env":0,"nodeName":"a"}}
//! ```
//!
//! The type is asked which values those are, so there is no second list of its fields to keep in step.

use std::cell::Cell;
use std::iter::once;
use std::ops::Range;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::json::Strings;
use super::text::json_error;

/// The most that the kept text and its decoded form may cost, in bytes. Small parts may add a third to that.
const MAX_COST: usize = 3 << 20;
const SMALL_PART: usize = 64 << 10;
/// What a decoded value takes beyond its text, roughly.
const MEMBER_COST: usize = 100;
const ELEMENT_COST: usize = 200;
const MAX_DEPTH: usize = 64;
/// Stands in for a part that is left out. No struct has a field with this name.
const NO_MEMBER: &[u8] = br#""":0"#;

/// One step of the path to a value.
pub enum Step {
    Key(String),
    Element,
}

/// Whether decoding a `T` looks at the value at `path`.
pub fn reads<T: DeserializeOwned>(path: &[Step]) -> bool {
    let is_ignored = Cell::new(false);
    let _ = T::deserialize(Probe { path, is_ignored: &is_ignored });
    !is_ignored.get()
}

/// A document that has nothing but one path, and notes whether its reader skips that.
struct Probe<'a> {
    path: &'a [Step],
    is_ignored: &'a Cell<bool>,
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Some((step, path)) = self.path.split_first() else { return Err(Error::custom("")) };
        let inner = Self { path, ..self };
        match step {
            Step::Key(key) => visitor.visit_map(MapDeserializer::new(once((key.as_str(), inner)))),
            Step::Element => visitor.visit_seq(SeqDeserializer::new(once(inner))),
        }
    }

    /// An `Option` looks at its value even if it ignores the content, to tell it from `null`.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.path.is_empty() { Err(Error::custom("")) } else { visitor.visit_some(self) }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        self.is_ignored.set(true);
        Err(Error::custom(""))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Takes one value. The members at one depth are its *parts*: a part that is too large even when sifted, or that
/// does not fit its type, is left out, and the rest is still decoded.
pub struct Sieve {
    reads: fn(&[Step]) -> bool,
    part_depth: usize,
    text: Vec<u8>,
    cost: usize,
    strings: Strings,
    /// One step for each bracket that is open in `text`.
    path: Vec<Step>,
    member_start: usize,
    /// While a value is being dropped, how many of its brackets are open.
    dropping: Option<usize>,
    /// Where the part that is arriving began, and the cost up to there.
    open_part: Option<(usize, usize)>,
    parts: Vec<Range<usize>>,
    is_partial: bool,
}

impl Sieve {
    pub fn new(reads: fn(&[Step]) -> bool, part_depth: usize) -> Self {
        let (text, cost, strings, path, member_start, dropping, open_part, parts, is_partial) =
            Default::default();
        Self {
            reads,
            part_depth,
            text,
            cost,
            strings,
            path,
            member_start,
            dropping,
            open_part,
            parts,
            is_partial,
        }
    }

    /// Returns the value so far, and starts on the next.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.reads, self.part_depth))
    }

    pub fn is_empty(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }

    /// Whether a part has been left out.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub fn feed(&mut self, chunk: &[u8]) -> Result<(), String> {
        for &byte in chunk {
            let is_syntax = self.strings.is_outside(byte);
            match (&mut self.dropping, byte) {
                (Some(_), _) if !is_syntax => {}
                (None, _) | (Some(0), b',' | b'}') => self.keep(byte, is_syntax)?,
                (Some(open), b'{' | b'[') => *open += 1,
                (Some(open), b'}' | b']') => *open = open.saturating_sub(1),
                (Some(_), _) => {}
            }
        }
        Ok(())
    }

    pub fn decode<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        loop {
            let error = match serde_json::from_slice(&self.text) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let is_at_fault = |part: &mut Range<usize>| {
                error.is_data() && (part.start + 1..=part.end).contains(&error.column())
            };
            let part = self.parts.extract_if(.., is_at_fault).next().ok_or_else(|| json_error(&error))?;
            // The padding keeps the other parts where they are.
            let padded = NO_MEMBER.iter().chain(std::iter::repeat(&b' '));
            self.text
                .iter_mut()
                .take(part.end)
                .skip(part.start)
                .zip(padded)
                .for_each(|(old, new)| *old = *new);
            self.is_partial = true;
        }
    }

    fn keep(&mut self, byte: u8, is_syntax: bool) -> Result<(), String> {
        // On one line, the column of an error is its offset.
        self.text.push(if is_syntax && byte == b'\n' { b' ' } else { byte });
        self.cost += 1;
        if is_syntax {
            self.follow_syntax(byte);
        }
        if let Some((start, cost)) = self.open_part
            && self.cost > MAX_COST
            && self.cost - cost > SMALL_PART
        {
            self.text.truncate(start);
            self.text.extend(NO_MEMBER);
            self.dropping = Some(self.path.len().saturating_sub(self.part_depth));
            self.path.truncate(self.part_depth);
            (self.cost, self.open_part, self.is_partial) = (cost + MEMBER_COST, None, true);
        }
        if self.cost > MAX_COST + MAX_COST / 3 || self.path.len() > MAX_DEPTH {
            return Err(too_large());
        }
        Ok(())
    }

    fn follow_syntax(&mut self, byte: u8) {
        let end = self.text.len() - 1;
        if matches!(byte, b',' | b'}') {
            self.dropping = None;
            if self.path.len() == self.part_depth {
                self.parts.extend(self.open_part.take().map(|(start, _)| start..end));
            }
        }
        match (byte, self.path.last_mut()) {
            (b'{', _) => {
                self.path.push(Step::Key(String::new()));
                self.member_start = end + 1;
            }
            (b'[', _) => {
                self.path.push(Step::Element);
                self.cost += ELEMENT_COST;
            }
            (b'}' | b']', _) => drop(self.path.pop()),
            (b',', Some(Step::Element)) => self.cost += ELEMENT_COST,
            (b',', _) => self.member_start = end + 1,
            (b':', Some(Step::Key(key))) => {
                let start = std::mem::replace(&mut self.member_start, end);
                *key =
                    serde_json::from_slice(self.text.get(start..end).unwrap_or_default()).unwrap_or_default();
                if !(self.reads)(&self.path) {
                    self.text.push(b'0');
                    self.dropping = Some(0);
                    return;
                }
                if self.path.len() == self.part_depth {
                    self.open_part = Some((start, self.cost));
                }
                self.cost += MEMBER_COST;
            }
            _ => {}
        }
    }
}

fn too_large() -> String {
    format!("the fields in use take over {} MiB", MAX_COST >> 20)
}

/// Decodes a text that is at hand, unless the result would be too large.
pub fn sift<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let mut sieve = Sieve::new(reads::<T>, usize::MAX);
    sieve.feed(json)?;
    sieve.decode()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;
    use serde::de::IgnoredAny;
    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Thing {
        labels: BTreeMap<String, String>,
        parts: Vec<Thing>,
        ended: Option<IgnoredAny>,
        size: u8,
        name: String,
    }

    /// Returns the thing, whether it is partial, and the length of the text that was kept.
    fn read(json: &Value) -> Result<(Thing, bool, usize), String> {
        let mut sieve = Sieve::new(reads::<Thing>, 1);
        format!("{json:#}").as_bytes().chunks(7).try_for_each(|chunk| sieve.feed(chunk))?;
        Ok((sieve.decode()?, sieve.is_partial(), sieve.text.len()))
    }

    #[test]
    fn what_the_type_ignores_takes_no_room_at_any_depth() {
        let junk = json!([{"name": "\"}],\\".repeat(500_000)}, {}]);
        let json = json!({"junk": junk, "labels": {"junk": "a:{"}, "ended": null, "name": "outer",
            "parts": [{"ended": {"at": 1}, "junk": junk, "size": 7}]});
        let (thing, is_partial, kept) = read(&json).unwrap();
        assert_eq!((thing, is_partial), (serde_json::from_value(json).unwrap(), false));
        assert!(kept < 300, "{kept}");
    }

    #[test]
    fn a_part_that_is_too_large_or_of_another_type_is_left_out_alone() {
        for (part, value) in [
            ("labels", json!({"a": "x".repeat(MAX_COST)})),
            ("labels", Value::from_iter((0..40_000).map(|n| (n.to_string(), "")))),
            ("parts", json!(vec![json!({}); 20_000])),
            ("parts", json!([{"size": 256}])),
            ("labels", json!([])),
            ("size", json!(-1)),
        ] {
            let (thing, is_partial, _) = read(&json!({part: value, "name": "a"})).unwrap();
            assert_eq!((thing, is_partial), (Thing { name: "a".into(), ..Thing::default() }, true), "{part}");
        }
    }

    #[test]
    fn a_text_that_breaks_off_or_has_no_bound_is_an_error() {
        for text in ["", r#"{"junk": [1"#, r#"{"junk": 1"#, r#"{"junk": "}"#, r#"{"size": 1 2}"#, "<html>"] {
            assert!(sift::<Thing>(text.as_bytes()).is_err(), "{text}");
        }
        assert_eq!(sift::<Value>("[".repeat(1000).as_bytes()), Err(too_large()));
        assert_eq!(sift::<Value>(json!(vec![0; 30_000]).to_string().as_bytes()), Err(too_large()));
    }
}
