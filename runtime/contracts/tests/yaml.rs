//! YAML and JSON as people write them.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_contracts::{Code, Diagnostic, Source, read_text, yaml};

fn parse(text: &str) -> Result<Value, Diagnostic> {
    yaml::parse(&Source::new("test.yaml", text)).map(|node| node.to_json())
}

#[test]
fn only_json_spellings_are_numbers_and_booleans() {
    let parsed =
        parse("[no, on, 007, 0x1F, 1_000, .inf, 2024-01-02, !!str 5, '5', 5, -1.5, .5, True, ~]")
            .unwrap();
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
    assert_eq!(
        parse("{\n\t\"a\":\t\"\\ud83d\\ude00\\/\"\n}").unwrap(),
        json!({"a": "😀/"})
    );
}

#[test]
fn merged_keys_yield_to_written_ones() {
    assert_eq!(
        parse("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}").unwrap()["b"],
        json!({"x": 1, "y": 3})
    );
}

#[test]
fn a_repeated_key_is_placed_by_line_and_character() {
    let error = parse("é: 1\r\n\r\nb: {é: 1, é: 2}\r\n").unwrap_err();
    assert_eq!(
        (error.code, error.span.line(), error.span.column()),
        (Code::Duplicate, 3, 11)
    );
}

#[test]
fn bombs_and_deep_nesting_are_refused() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    assert_eq!(
        parse(&format!("a0: &a0 x\n{}", levels.collect::<String>()))
            .unwrap_err()
            .code,
        Code::Limit
    );
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(&nested(128)).is_ok());
    assert_eq!(parse(&nested(129)).unwrap_err().code, Code::Limit);
    assert!(parse(&nested(100_000)).is_err());
}

#[test]
fn a_byte_order_mark_says_the_encoding_and_bad_bytes_have_a_line() {
    let utf16: Vec<u8> = "\u{feff}é"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(read_text(&utf16[..], 100).unwrap(), "é");
    assert_eq!(read_text("\u{feff}é".as_bytes(), 100).unwrap(), "é");
    assert!(
        read_text(&b"a\ncaf\xe9"[..], 100)
            .unwrap_err()
            .to_string()
            .starts_with("line 2")
    );
}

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
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn json_reads_as_itself(value in any_json()) {
        prop_assert_eq!(parse(&format!("{value:#}").replace('\n', "\r\n")).unwrap(), value);
    }

    #[test]
    fn any_text_gives_a_tree_or_a_diagnostic_that_can_be_shown(text in "[-:\\[\\]{},&*!|>'\"#? \t\naé1]{0,30}") {
        if let Err(error) = parse(&text) {
            prop_assert!(error.to_string().contains("test.yaml"));
        }
    }
}
