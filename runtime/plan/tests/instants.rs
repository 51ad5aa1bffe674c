//! Values with a date, a time and an offset compare by time.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_plan::expression::Expression;
use stipule_source::{Excerpt, Source};

const EIGHT: &str = "2026-03-01T10:00:00+02:00";
const ALSO_EIGHT: &str = "2026-03-01t08:00:00.000z";
const NINE: &str = "2026-03-01T09:00:00Z";
const TEN: &str = "2026-02-28T23:00:00-11:00";

fn evaluate(text: &str, scope: &Value) -> Value {
    Expression::bare(Excerpt::of(&Source::new("test", text)))
        .unwrap()
        .evaluate(scope)
        .unwrap()
}

#[test]
fn operators_tests_and_filters_go_by_time_and_keep_the_spelling() {
    let rows = json!([
        {"id": 1, "at": TEN},
        {"id": 2, "at": ALSO_EIGHT},
        {"id": 1, "at": EIGHT},
        {"id": 3, "at": NINE},
    ]);
    let scope = json!({
        "eight": EIGHT,
        "also": ALSO_EIGHT,
        "nine": NINE,
        "all": [TEN, EIGHT, NINE, ALSO_EIGHT],
        "rows": rows,
    });

    for (text, expected) in [
        (
            "[eight > nine, eight < nine, eight <= also, eight == also, eight != also]",
            json!([false, true, true, true, false]),
        ),
        (
            "[eight in [also], eight not in [nine], [eight] == [also], eight is lt(nine)]",
            json!([true, true, true, true]),
        ),
        ("all | select('gt', nine)", json!([TEN])),
        ("all | sort", json!([EIGHT, ALSO_EIGHT, NINE, TEN])),
        ("all | sort(reverse=true) | first", json!(TEN)),
        (
            "[all | min, all | max, all | unique]",
            json!([EIGHT, TEN, [TEN, EIGHT, NINE]]),
        ),
        (
            "rows | sort(attribute='id, at') | map(attribute='at')",
            json!([EIGHT, TEN, ALSO_EIGHT, NINE]),
        ),
        ("rows | max(attribute='at')", rows[0].clone()),
        (
            "rows | unique(attribute='at') | map(attribute='id')",
            json!([1, 2, 3]),
        ),
        (
            "rows | groupby('at') | first",
            json!([ALSO_EIGHT, [rows[1], rows[2]]]),
        ),
        ("rows | groupby('id') | last", json!([3, [rows[3]]])),
        (
            "{'a': nine, 'b': eight} | dictsort(by='value')",
            json!([["b", EIGHT], ["a", NINE]]),
        ),
    ] {
        assert_eq!(evaluate(text, &scope), expected, "{text}");
    }
}

#[test]
fn the_edges_of_the_format_are_instants_and_other_text_is_not() {
    for text in [
        "'2026-03-01T09:00:00.5Z' > '2026-03-01T09:00:00Z'",
        "'2026-03-01T10:00:00.123456789012+02:00' < '2026-03-01T09:00:00Z'",
        "'2026-03-01 10:00+02:00' == '2026-03-01T08:00:00Z'",
        "'9999-12-31T20:00:00-05:00' > '9999-12-31T23:59:59Z'",
        "'0000-01-01T01:00:00+02:00' < '0000-01-01T00:00:00Z'",
        "'2026-03-01T09:00:00Z[u-ca=iso8601]' != '2026-03-01T09:00:00Z'",
        "'2026-03-01T09:00:00' != '2026-03-01T09:00:00Z'",
        "'2026-03-01T00:30:00+02:00' > '2026-03-01'",
    ] {
        assert_eq!(evaluate(text, &Value::Null), true, "{text}");
    }
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        cases: 100,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn instants_sort_by_time_even_among_other_text(
        times in prop::collection::vec((0..24, -11..12, any::<bool>()), 0..60),
    ) {
        let mut values = Vec::new();
        let mut others = Vec::new();
        let mut instants = Vec::new();
        for (hour, offset, has_offset) in times {
            let mut text = format!("2026-03-01T{hour:02}:00:00");
            if has_offset {
                text += &format!("{offset:+03}:00");
                instants.push((hour - offset, text.clone()));
            } else {
                others.push(text.clone());
            }
            values.push(text);
        }
        instants.sort_by_key(|(utc_hour, _)| *utc_hour);
        let expected: Value = instants.into_iter().map(|(_, text)| text).collect();

        let scope = json!({"values": values, "others": others});
        prop_assert_eq!(evaluate("values | sort | reject('in', others)", &scope), expected);
    }
}
