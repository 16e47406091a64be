use std::path::PathBuf;
use std::{env, fs};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::super::lines::Recorder;
use super::super::{load, read_text};

/// Whether the short cut takes the text. If so, its values, places and lines are the full parser's.
fn is_taken(text: &str) -> bool {
    let Some(short) = super::documents(text, true) else { return false };
    let mut full = load::documents(text, &mut 0, Some(Recorder::default())).expect(text);
    full.retain(|(document, _)| !document.value.is_null());
    assert!(short == full, "{text:?}");
    true
}

#[test]
fn what_programs_write_is_taken_and_the_rest_is_left() {
    let taken = [
        "# remark\n---\na:\n- b: 1\n  c: []\n- - on # remark\nd:\n---\n\"e\": {}",
        "a: one\n  - two\n\n  three\nb: 'it''s\n  long'\nc: \"\\u00e9\\n\\\n  \\ x\"\n",
        "a: |\n  one\n  \ttwo\n\nb:\n- >-\n  one\n  two\n\n   three\n  four\n",
    ];
    let left =
        ["a: &b c", "a: !!str b", "a: [b]", "<<: {}", "a: b\r\n", "a:\tb", "a: |+\n b\n", "a: b: c", "a: \u{85}"];
    for text in taken.iter().chain(&left) {
        assert_eq!(is_taken(text), taken.contains(text), "{text:?}");
    }
}

#[test]
fn nearly_all_of_the_corpus_is_taken() {
    let Some(corpus) = env::var_os("MARLINE_CORPUS") else { return };
    let (mut paths, mut taken, mut all) = (vec![PathBuf::from(corpus).join("bundles")], 0, 0);
    while let Some(path) = paths.pop() {
        paths.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        // The larger files are more of the same.
        if let Some(text) = read_text(&path).ok().filter(|text| text.len() < 50_000) {
            taken += usize::from(is_taken(&text));
            all += 1;
        }
    }
    assert!(taken * 10 > all * 8, "{taken} of {all}");
}

const OPENINGS: &[&str] = &["a: ", "- ", "a:\n  b: ", "", "a: \"", "a: >\n  x", "- k: '"];
const PIECES: &[&str] = &[
    "\n", "\n ", "\n  ", "\n    ", "a", "b: ", "c:\n  ", "\nk: ", "- ", "\n- ", " ", "#", " #", ":", "'", "\"", "\\",
    "|\n  ", ">-\n    ", "\t", "\n---\n", "{}", "1", "-", "...", "\\n", "é", "~", "\"q\": ", "on",
];
const ENDINGS: &[&str] = &["", "\n", "\"\n", "'\n", "\nz: 1\n"];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn both_readers_agree(
        opening in select(OPENINGS), pieces in prop::collection::vec(select(PIECES), 0..10), ending in select(ENDINGS),
    ) {
        is_taken(&[opening, &pieces.concat(), ending].concat());
    }
}
