//! Tests that YAML and JSON are read as people write them.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_source::{Code, Diagnostic, Source, read_text, yaml};

fn parse(text: &str) -> Result<Value, Diagnostic> {
    yaml::parse(&Source::new("test.yaml", text)).map(|node| node.to_json())
}

#[test]
fn only_json_spellings_are_numbers_and_booleans() {
    let text = "[no, on, 007, 0x1F, 1_000, .inf, 2024-01-02, !!str 5, '5', 5, -1.5, .5, True, ~]";

    let parsed = parse(text).unwrap();

    assert_eq!(
        parsed,
        json!([
            "no",
            "on",
            "007",
            "0x1F",
            "1_000",
            ".inf",
            "2024-01-02",
            "5",
            "5",
            5,
            -1.5,
            0.5,
            true,
            null
        ])
    );
}

#[test]
fn json_with_tabs_and_surrogate_pairs_is_read() {
    let parsed = parse("{\n\t\"a\":\t\"\\ud83d\\ude00\\/\"\n}").unwrap();

    assert_eq!(parsed, json!({"a": "😀/"}));
}

#[test]
fn merged_keys_yield_to_written_ones() {
    let parsed = parse("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}").unwrap();

    assert_eq!(parsed["b"], json!({"x": 1, "y": 3}));
}

#[test]
fn a_repeated_key_is_placed_by_line_and_character() {
    let error = parse("é: 1\r\n\r\nb: {é: 1, é: 2}\r\n").unwrap_err();

    assert_eq!(error.code, Code::Duplicate);
    assert_eq!(error.span.line(), 3);
    assert_eq!(error.span.column(), 11);
}

#[test]
fn aliases_that_expand_exponentially_are_refused() {
    let mut text = "a0: &a0 x\n".to_owned();
    for level in 1..30 {
        let aliases = format!("*a{},", level - 1).repeat(9);
        text.push_str(&format!("a{level}: &a{level} [{aliases}]\n"));
    }

    let error = parse(&text).unwrap_err();

    assert_eq!(error.code, Code::Limit);
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);

    assert!(parse(&nested(128)).is_ok());
    assert_eq!(parse(&nested(129)).unwrap_err().code, Code::Limit);
    assert!(parse(&nested(100_000)).is_err());
}

#[test]
fn a_byte_order_mark_selects_the_encoding() {
    let text = "\u{feff}é";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();

    assert_eq!(read_text(&utf16[..], 100).unwrap(), "é");
    assert_eq!(read_text(text.as_bytes(), 100).unwrap(), "é");
}

#[test]
fn invalid_bytes_are_reported_with_their_line() {
    let error = read_text(&b"a\ncaf\xe9"[..], 100).unwrap_err();

    assert!(error.to_string().starts_with("line 2"));
}

/// A pattern for short texts that are dense in the characters of YAML's syntax.
const YAML_LIKE_TEXT: &str = "[-:\\[\\]{},&*!|>'\"#? \t\naé1]{0,30}";

fn any_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "\\PC{0,8}".prop_map(Value::from)
    ];
    scalar.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("\\PC{0,4}", inner, 0..4).prop_map(|map| json!(map))
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 500,
        ..ProptestConfig::default()
    })]

    #[test]
    fn json_reads_as_itself(value in any_json()) {
        let text = format!("{value:#}").replace('\n', "\r\n");

        prop_assert_eq!(parse(&text).unwrap(), value);
    }

    #[test]
    fn any_text_gives_a_tree_or_a_diagnostic_that_can_be_shown(text in YAML_LIKE_TEXT) {
        if let Err(error) = parse(&text) {
            prop_assert!(error.to_string().contains("test.yaml"));
        }
    }
}
