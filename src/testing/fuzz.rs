//! Feeds damaged input to the parsers that we wrote. None may panic, and each target checks what comes out.
//!
//! proptest chooses and shrinks the damage. `PROPTEST_CASES` sets how many inputs each target gets, and
//! `FUZZ_SEED` chooses others.

mod targets;

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::simulation::setting;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", ",", ":", "::", ".", "..", "/", "//", "\\\\", "\\\\,", "\"", "`", "[", "]", "{", "}", "%", "@", "#", "?", "-", "_", "+",
    "\\u0000", "\\n", "\\u001b", "\u{feff}", "\u{202e}", "é", "İ", "0", "0x", "-1", "65535", "65536", "1e999", "nan", "null", "true",
    "18446744073709551616", "$POD_NAME", "consul", "consul-tender", "tender-seed", "managed-by", "-sidecar-proxy",
    "_node_maintenance", "_service_maintenance:", "connect-proxy", "prepared_query", ".svc", ".peer", ".dc", "http://", "https",
    "tcp", "node", "192.0.2.1", "[2001:db8::1]", "1s", "1h", "Args", "ScriptArgs", "Token", "9999-12-30T22:00:00Z",
];

/// `target` returns what it has to say of an input, which is one of the seeds with a few of its words replaced.
fn fuzz(seeds: Vec<Vec<u8>>, target: impl Fn(&[u8]) -> String) {
    let word = prop_oneof![9 => select(WORDS).prop_map(Vec::from), 1 => vec(any::<u8>(), 0..8)];
    let outcomes = RefCell::new(BTreeSet::new());
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(setting("FUZZ_SEED", 0)), ..ProptestConfig::default() };
    proptest!(config, |(seed in select(seeds), edits in vec((any::<Index>(), word), 1..4))| {
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric();
        let mut parts = Vec::from_iter(seed.chunk_by(|a, b| is_word(a) == is_word(b)));
        // Leaving the punctuation alone keeps most inputs well-formed, so that they get past the first check.
        let words = Vec::from_iter((0..parts.len()).filter(|at| is_word(&parts[*at][0])));
        edits.iter().for_each(|(at, word)| parts[*at.get(&words)] = word);
        outcomes.borrow_mut().insert(target(&parts.concat()));
    });
    assert!(outcomes.borrow().len() > 1, "the inputs never got past the first check");
}
