//! Files are read and written in the dialect of Kubernetes' tools, within limits.

use std::fs;

use bundle_schema::yaml::{self, Error, MAX_BYTES, MAX_DEPTH, to_yaml};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn values(text: &str) -> Vec<Value> {
    let documents = yaml::parse(text).unwrap_or_else(|error| panic!("{text:?} {error}"));
    documents.into_iter().map(|document| document.value).collect()
}

#[test]
fn scalars_mean_what_they_mean_to_go() {
    let cases = [
        ("yes", json!(true)),
        ("Y", json!(true)),
        ("OFF", json!(false)),
        ("yEs", json!("yEs")),
        ("'on'", json!("on")),
        ("!!str no", json!("no")),
        ("~", json!(null)),
        ("nUll", json!("nUll")),
        ("0644", json!(420)),
        ("0o17", json!(15)),
        ("-0x1F", json!(-31)),
        ("0b11", json!(3)),
        ("089", json!(89)),
        ("1_000", json!(1000)),
        ("1e3", json!(1000)),
        (".5", json!(0.5)),
        ("._5", json!("._5")),
        ("1e999", json!("1e999")),
        ("-inf", json!("-inf")),
        ("1.2.3", json!("1.2.3")),
        ("12:30", json!("12:30")),
        ("2024-01-01T10:00:00Z", json!("2024-01-01T10:00:00Z")),
        ("=", json!("=")),
        ("!!binary aGk=", json!("hi")),
    ];
    for (text, expected) in cases {
        assert_eq!(values(&format!("key: {text}\n")), [json!({ "key": expected })], "{text}");
    }
}

#[test]
fn structures_are_read_as_go_reads_them() {
    let cases = [
        ("on: 1\n0x10: 2\n'off': 3", json!([{ "true": 1, "16": 2, "off": 3 }])),
        ("a: 1\na: 2", json!([{ "a": 2 }])),
        ("- &base {a: 1, b: 1}\n- {<<: *base, b: 2}", json!([[{ "a": 1, "b": 1 }, { "a": 1, "b": 2 }]])),
        ("a: 0\n<<: [{a: 1}, {a: 2, b: 2}]", json!([{ "a": 1, "b": 2 }])),
        ("'<<': 1", json!([{ "<<": 1 }])),
        ("a:\t1\t# note\r\nb: |\r\n  x\ty\r\n", json!([{ "a": 1, "b": "x\ty\n" }])),
        ("---\n# nothing\n---\na: 1\n...\n---\nb: 2\n---\n", json!([{ "a": 1 }, { "b": 2 }])),
        ("{\n\t\"a\": \"\\ud83d\\ude00\"\n}{\"b\": 2}\n", json!([{ "a": "😀" }, { "b": 2 }])),
        ("{\"a\": [443.0, 0.5]}", json!([{ "a": [443, 0.5] }])),
        (
            "a: \"1\"# one\nb: '2'#two\nc: [3]#three\nd: 4#four",
            json!([{ "a": "1", "b": "2", "c": [3], "d": "4#four" }]),
        ),
        ("a: ['1'#one\n , '\"#']\nb: |#two\n  'x'#y\n", json!([{ "a": ["1", "\"#"], "b": "'x'#y\n" }])),
        ("%YAML 1.1\n---\na: 1\n%YAML 1.1\n# next\n---\nb: 2", json!([{ "a": 1 }, { "b": 2 }])),
        ("a: |\n  %YAML 1.1\n---\nb: 2", json!([{ "a": "%YAML 1.1\n" }, { "b": 2 }])),
        ("{a: yes}", json!([{ "a": true }])),
        ("", json!([])),
    ];
    for (text, expected) in cases {
        assert_eq!(Value::from(values(text)), expected, "{text}");
    }
}

#[test]
fn a_syntax_error_has_its_line() {
    let cases = [
        ("a: 1\nb: c: d\n", 2),
        ("{\n\"a\": 1,\n\"b\" 2 ]", 3),
        ("a: 1\n\nb: .inf", 3),
        ("a: &x [*x]", 1),
        ("a: 1\n<<: 2", 2),
    ];
    for (text, line) in cases {
        let error = yaml::parse(text).unwrap_err();
        assert!(matches!(error, Error::Syntax { .. }) && error.line() == Some(line), "{text}: {error:?}");
    }
}

#[test]
fn nesting_stops_just_past_the_limit() {
    let forms: [fn(usize) -> String; 4] = [
        |depth| "[".repeat(depth) + &"]".repeat(depth),
        |depth| "- ".repeat(depth) + "x",
        |depth| "{\"a\":".repeat(depth) + "1" + &"}".repeat(depth),
        |depth| format!("- &deep {}{}\n- [*deep]", "[".repeat(depth - 2), "]".repeat(depth - 2)),
    ];
    for form in forms {
        assert_eq!(values(&form(MAX_DEPTH)).len(), 1);
        for depth in [MAX_DEPTH + 1, 100_000] {
            assert!(matches!(yaml::parse(&form(depth)), Err(Error::TooDeep { .. })), "{}", &form(depth)[..20]);
        }
    }
}

#[test]
fn alias_bombs_are_refused_but_many_aliases_are_not() {
    let level = |level: usize| format!("- &l{} [{}]\n", level + 1, format!("*l{level},").repeat(9));
    let deep = "- &l0 x\n".to_owned() + &(0..12).map(level).collect::<String>();
    let wide = format!("- &text {}\n{}", "x".repeat(100_000), "- *text\n".repeat(1000));
    for bomb in [deep, wide] {
        assert!(matches!(yaml::parse(&bomb), Err(Error::AliasBomb { .. })));
    }
    assert_eq!(values(&format!("- &one {{a: 1}}\n{}", "- *one\n".repeat(5000)))[0][5000], json!({ "a": 1 }));
}

#[test]
fn byte_order_marks_choose_the_encoding() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let marked = "\u{feff}a: é";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    for bytes in [marked.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(yaml::read_text(file.path()).unwrap(), "a: é");
    }
    fs::write(&file, "\u{feff}a: 1\n\u{feff}---\n\u{feff}b: '\u{feff}'").unwrap();
    assert_eq!(yaml::read_text(file.path()).unwrap(), "a: 1\n---\nb: '\u{feff}'");
    fs::write(&file, b"a: 1\nb: \xe9\n").unwrap();
    assert!(matches!(yaml::read_text(file.path()), Err(Error::Encoding { line: 2 })));
}

#[test]
fn only_regular_files_within_the_limit_are_opened() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_BYTES as u64 + 1).unwrap();
    assert!(matches!(yaml::read_text(file.path()), Err(Error::TooLarge)));
    assert!(matches!(yaml::read_text(tempfile::tempdir().unwrap().path()), Err(Error::NotAFile)));
}

#[test]
fn text_that_looks_like_something_else_is_quoted() {
    for text in ["yes", "on", "n", "0644", "1e3", "", "null", "~", "2024-01-01", "12:30", "<<", "=", "a: b", "a #b"] {
        assert_eq!(to_yaml(&json!({ text: text })), format!("{text:?}: {text:?}\n"));
    }
}

#[test]
fn output_has_the_layout_of_kubectls() {
    let value = json!({ "a": [{ "b": "one\n\ntwo\n", "c": [[1], {}] }], "d": { "e": "plain text" } });
    assert_eq!(to_yaml(&value), "a:\n- b: |\n    one\n\n    two\n  c:\n  - - 1\n  - {}\nd:\n  e: plain text\n");
}

fn any_json() -> impl Strategy<Value = Value> {
    let text =
        || prop_oneof!["[-ayn01.:#'\"\\\\<|\u{85}\u{2028} \t\r\n]{0,6}", "[a#\n -]{0,8}", any::<String>(), "k{1100}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i16>().prop_map(|whole| Value::from(f64::from(whole) + 0.25)),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_is_read_back(value in any_json()) {
        let document = json!({ "root": value });
        prop_assert_eq!(values(&to_yaml(&document)), [document]);
    }
}
