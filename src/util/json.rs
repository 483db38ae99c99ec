//! JSON from outside, in bounded memory.

use serde::Deserialize;

use super::text::json_error;

/// All that surrounds a list's items.
const MAX_OUTLINE: usize = 256 << 10;
const MAX_TREE: usize = 2 << 20;

/// Whether it is safe to decode into a `Value`, where an object takes some 700 bytes however short its text.
pub fn fits_as_tree(json: &[u8]) -> bool {
    let cost = |byte: &u8| match byte {
        b'{' => 700,
        b'[' | b',' => 100,
        _ => 1,
    };
    json.iter().map(cost).sum::<usize>() <= MAX_TREE
}

/// One element of an array, or one member of an object.
#[derive(Hash)]
pub struct Item<'a> {
    /// Empty in an array.
    pub key: String,
    /// `None` if it is over the limit.
    json: Option<&'a [u8]>,
}

impl<'a> Item<'a> {
    /// `None` if it is over the limit.
    pub fn decode<T: Deserialize<'a>>(&self) -> Result<Option<T>, String> {
        self.json.map(serde_json::from_slice).transpose().map_err(|error| json_error(&error))
    }
}

/// Tells the syntax of JSON from the content of its strings, byte by byte.
#[derive(Default)]
pub struct Strings {
    is_inside: bool,
    is_escaped: bool,
}

impl Strings {
    /// Takes the next byte, and returns whether it is outside every string and its quotes.
    pub fn is_outside(&mut self, byte: u8) -> bool {
        let was_inside = self.is_inside;
        self.is_inside ^= byte == b'"' && !self.is_escaped;
        self.is_escaped = was_inside && !self.is_escaped && byte == b'\\';
        !was_inside && !self.is_inside
    }
}

/// What a `Cutter` finds in its list.
pub enum Piece<'a> {
    /// More of the current item.
    Text(&'a [u8]),
    /// The end of that item, which may have been blank.
    End { is_member: bool },
}

/// Finds the items of a list as the text arrives. serde's own streaming blocks, and buffers a string of any
/// length. This finds only the boundaries: whoever decodes the items and the outline checks the syntax.
#[derive(Default)]
pub struct Cutter {
    /// The text that comes before the list, such as `"items":`. Empty if the list is the whole.
    field: String,
    outline: Vec<u8>,
    /// The bracket that opened the list, while we are in it.
    list: Option<u8>,
    depth: usize,
    strings: Strings,
}

type Take<'a> = &'a mut dyn FnMut(Piece) -> Result<(), String>;

impl Cutter {
    pub fn new(field: Option<&str>) -> Self {
        Self { field: field.map(|name| format!("\"{name}\":")).unwrap_or_default(), ..Self::default() }
    }

    pub fn feed(&mut self, chunk: &[u8], take: Take) -> Result<(), String> {
        let (outside, mut kept) = (usize::from(!self.field.is_empty()), 0);
        for (at, &byte) in chunk.iter().enumerate() {
            let is_boundary = match byte {
                _ if !self.strings.is_outside(byte) => continue,
                b'[' | b'{' => {
                    self.depth += 1;
                    self.depth == outside + 1
                }
                b']' | b'}' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.depth == outside
                }
                b',' => self.depth == outside + 1,
                _ => continue,
            };
            if is_boundary {
                self.keep(chunk.get(kept..at).unwrap_or_default(), take)?;
                self.cross(byte, take)?;
                kept = at + 1;
            }
        }
        self.keep(chunk.get(kept..).unwrap_or_default(), take)
    }

    /// The text with its list left empty.
    pub fn finish(self) -> Vec<u8> {
        self.outline
    }

    fn keep(&mut self, text: &[u8], take: Take) -> Result<(), String> {
        if self.list.is_some() {
            return take(Piece::Text(text));
        }
        if self.outline.len() + text.len() > MAX_OUTLINE {
            return Err(format!("the reply has over {} KiB outside its list", MAX_OUTLINE >> 10));
        }
        self.outline.extend_from_slice(text);
        Ok(())
    }

    fn cross(&mut self, byte: u8, take: Take) -> Result<(), String> {
        let Some(bracket) = self.list else {
            let before = self.outline.trim_ascii_end().strip_suffix(self.field.as_bytes());
            let opens = matches!(byte, b'[' | b'{') && before.is_some_and(|text| !text.ends_with(b"\\"));
            self.keep(&[byte], take)?;
            self.list = opens.then_some(byte);
            return Ok(());
        };
        take(Piece::End { is_member: bracket == b'{' })?;
        if byte != b',' {
            self.list = None;
            self.keep(&[byte], take)?;
        }
        Ok(())
    }
}

/// Hands over each item of a list whole, unless it is over a limit.
pub struct Splitter {
    cutter: Cutter,
    max_item: usize,
    /// At most one byte over the limit.
    item: Vec<u8>,
}

impl Splitter {
    pub fn new(field: Option<&str>, max_item: usize) -> Self {
        Self { cutter: Cutter::new(field), max_item, item: Vec::new() }
    }

    pub fn feed(
        &mut self,
        chunk: &[u8],
        each: &mut dyn FnMut(Item) -> Result<(), String>,
    ) -> Result<(), String> {
        let Self { cutter, max_item, item } = self;
        cutter.feed(chunk, &mut |piece| {
            match piece {
                Piece::Text(text) => {
                    let room = (*max_item + 1).saturating_sub(item.len());
                    item.extend_from_slice(text.get(..room).unwrap_or(text));
                }
                Piece::End { .. } if item.trim_ascii().is_empty() => item.clear(),
                Piece::End { is_member } => {
                    let (key, json) = if is_member { split_member(item) } else { (String::new(), &**item) };
                    each(Item { key, json: Some(json).filter(|_| item.len() <= *max_item) })?;
                    item.clear();
                }
            }
            Ok(())
        })
    }

    /// The text with its list left empty.
    pub fn finish(self) -> Vec<u8> {
        self.cutter.finish()
    }
}

/// What makes no sense gives an empty value, which no decoder takes.
fn split_member(member: &[u8]) -> (String, &[u8]) {
    let mut values = serde_json::Deserializer::from_slice(member).into_iter();
    let Some(Ok(key)) = values.next() else { return Default::default() };
    let value =
        member.get(values.byte_offset()..).and_then(|rest| rest.trim_ascii_start().strip_prefix(b":"));
    (key, value.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each item's key and value, and the outline. It must not matter where the chunks end.
    fn split(field: Option<&str>, text: &str) -> Result<Value, String> {
        let in_chunks = |size| {
            let (mut splitter, mut items) = (Splitter::new(field, 40), Vec::new());
            let mut each =
                |item: Item| item.decode::<Value>().map(|value| items.push(json!([item.key, value])));
            text.as_bytes().chunks(size).try_for_each(|chunk| splitter.feed(chunk, &mut each))?;
            let outline: Value =
                serde_json::from_slice(&splitter.finish()).map_err(|error| json_error(&error))?;
            Ok(json!([items, outline]))
        };
        (1..9).for_each(|size| assert_eq!(in_chunks(size), in_chunks(usize::MAX)));
        in_chunks(usize::MAX)
    }

    #[test]
    fn strings_may_hold_anything() {
        let items = json!([["", "a,]\"}"], ["", {"b\\": ["\\", 1]}]]);
        assert_eq!(split(None, r#"["a,]\"}" , {"b\\": ["\\", 1]}]"#), Ok(json!([items, []])));
        assert_eq!(split(None, r#"{"a\":,": 1, "b" : {}}"#), Ok(json!([[["a\":,", 1], ["b", {}]], {}])));
    }

    #[test]
    fn only_the_named_field_of_the_outermost_object_is_split() {
        let text = r#"{"a": {"items": [0], "b": 1}, "items": [1, {"items": [2]}], "z": [3, 4]}"#;
        let outline = json!({"a": {"items": [0], "b": 1}, "items": [], "z": [3, 4]});
        assert_eq!(split(Some("items"), text), Ok(json!([[["", 1], ["", {"items": [2]}]], outline])));
        assert_eq!(split(Some("items"), r#"{"\"items":[1]}"#), Ok(json!([[], {"\"items": [1]}])));
        assert_eq!(split(Some("items"), "null"), Ok(json!([[], null])));
    }

    #[test]
    fn an_item_over_the_limit_keeps_its_key_and_stops_no_other() {
        let text = json!({"a": "x".repeat(1000), "b": 1}).to_string();
        assert_eq!(split(None, &text), Ok(json!([[["a", null], ["b", 1]], {}])));
    }

    #[test]
    fn a_list_that_breaks_off_is_not_a_shorter_list() {
        for text in ["", "[1, 2", "[1, 2,", r#"{"a": 1, "b"}"#, "[1 2]", "[1}", "<html>"] {
            assert!(split(None, text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_short_text_can_be_too_large_a_tree() {
        assert!(fits_as_tree(json!({"a": "x".repeat(500_000)}).to_string().as_bytes()));
        assert!(!fits_as_tree(json!(vec![json!({"": 0}); 5000]).to_string().as_bytes()));
    }
}
