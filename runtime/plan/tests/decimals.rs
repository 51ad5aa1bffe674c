//! Arithmetic on decimals, compared with arithmetic on whole cents.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_plan::expression::{EvalError, Expression};
use stipule_source::{Excerpt, Source};

fn evaluate(text: &str, scope: &Value) -> Result<Value, EvalError> {
    let source = Excerpt::of(&Source::new("test", text));
    Expression::bare(source).unwrap().evaluate(scope)
}

fn number(text: &str, scope: &Value) -> f64 {
    evaluate(text, scope).unwrap().as_f64().unwrap()
}

/// Returns what a parser makes of `units` with the decimal point moved left by `places`.
fn written(units: impl Into<i128>, places: u8) -> f64 {
    format!("{}e-{places}", units.into()).parse().unwrap()
}

#[test]
fn arithmetic_gives_what_a_person_works_out() {
    for text in [
        "1100.10 + 2200.20 == 3300.30",
        "0.3 - 0.1 == 0.2",
        "19.99 * 3 == 59.97",
        "1.1 * 1.1 == 1.21",
        "1.1 ** 2 == 1.21",
        "0.1 ** -2 == 100",
        "4 ** 0.5 == 2",
        "0.3 / 0.1 == 3",
        "0.3 // 0.1 == 3",
        "0.3 % 0.1 == 0",
        "-0.35 // 0.1 == -4",
        "-0.35 % 0.1 == 0.05",
        "0.35 % -0.1 == -0.05",
        "0.3 is divisibleby(0.1)",
        "(4.35 * 100) | int == 435",
        "[0.1, 0.2, 0.3] | sum == 0.6",
        "[] | sum == 0",
        "12345678901234.56 + 0.01 == 12345678901234.57",
    ] {
        assert_eq!(evaluate(text, &Value::Null).unwrap(), true, "{text}");
    }
}

#[test]
fn a_quotient_that_does_not_end_is_not_rounded_twice() {
    for text in [
        "1 / 3 * 3 == 1",
        "100 / 3 * 3 == 100",
        "1 / 3 + 1 / 3 + 1 / 3 == 1",
        "[1 / 3, 1 / 3, 1 / 3] | sum == 1",
    ] {
        assert_eq!(evaluate(text, &Value::Null).unwrap(), true, "{text}");
    }
}

#[test]
fn round_takes_a_half_away_from_zero() {
    for (text, expected) in [
        ("2.675 | round(2)", "2.68"),
        ("1.005 | round(2)", "1.01"),
        ("(-1.005) | round(2)", "-1.01"),
        ("2.5 | round", "3"),
        ("(-0.4) | round", "0"),
        ("1.1 | round(2, 'ceil')", "1.1"),
        ("4.35 | round(2, 'floor')", "4.35"),
        ("(-4.351) | round(2, 'floor')", "-4.36"),
        ("4.1 | round(method='ceil')", "5"),
        ("1250 | round(-2)", "1300"),
        ("7 | round(2)", "7"),
        ("0.1 | round(9999999999)", "0.1"),
        ("5.5 | round(-9999999999)", "0"),
    ] {
        let rounded = evaluate(text, &Value::Null).unwrap();
        assert_eq!(rounded.to_string(), expected, "{text}");
    }
}

#[test]
fn very_large_and_very_small_numbers_work() {
    for (text, expected) in [
        ("1e300 + 1e-300", 1e300),
        ("1e300 * 1e-300", 1.0),
        ("1e-300 * 1e-300", 0.0),
        ("5e-324 + 5e-324", 1e-323),
        ("1e308 // 1e300", 1e8),
        ("1e300 % 0.3", 0.1),
        ("[1e308, 1e308, -1e308] | sum", 1e308),
        ("[1e300, 0.1, -1e300] | sum", 0.1),
        ("1e300 | round(2)", 1e300),
        ("1.0 ** 1e30", 1.0),
    ] {
        assert_eq!(number(text, &Value::Null), expected, "{text}");
    }
    for text in [
        "1e308 + 1e308",
        "1e308 / 1e-308",
        "[1e308, 1e308] | sum",
        "0.0 ** -1",
        "0.5 % 0.0",
        "1.5 | round(-400, 'ceil')",
        "18446744073709551615 | round(-1)",
    ] {
        let result = evaluate(text, &Value::Null);
        assert!(matches!(result, Err(EvalError::Value(_))), "{text}");
    }
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(20),
        failure_persistence: None,
        cases: 1000,
        ..ProptestConfig::default()
    }
}

/// Amounts of up to ten billion, half of them small.
fn cents() -> impl Strategy<Value = i64> {
    prop_oneof![-9999_i64..9999, -999_999_999_999_i64..999_999_999_999]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn operators_agree_with_whole_cents(a in cents(), b in cents()) {
        let scope = json!({"a": written(a, 2), "b": written(b, 2)});
        let product = i128::from(a) * i128::from(b);

        prop_assert_eq!(number("a + b", &scope), written(a + b, 2));
        prop_assert_eq!(number("a - b", &scope), written(a - b, 2));
        prop_assert_eq!(number("a * b", &scope), written(product, 4));
        if b != 0 {
            let remainder = (a % b + b) % b;
            prop_assert_eq!(number("a / b", &scope), a as f64 / b as f64);
            prop_assert_eq!(number("a % b", &scope), written(remainder, 2));
            prop_assert_eq!(number("a // b", &scope), ((a - remainder) / b) as f64);
            prop_assert_eq!(number("a // b * b + a % b", &scope), written(a, 2));
        }
    }

    #[test]
    fn a_sum_agrees_with_whole_cents(amounts in prop::collection::vec(cents(), 0..40)) {
        let lines: Vec<_> = amounts.iter().map(|&amount| written(amount, 2)).collect();
        let total: i64 = amounts.iter().sum();

        prop_assert_eq!(number("lines | sum", &json!({"lines": lines})), written(total, 2));
    }

    #[test]
    fn rounded_tax_agrees_with_whole_cents(net in cents(), percent in 0_i64..100) {
        let scope = json!({"net": written(net, 2), "rate": written(percent, 2)});
        let tax = net.signum() * ((net.abs() * percent + 50) / 100);

        prop_assert_eq!(number("(net * rate) | round(2)", &scope), written(tax, 2));
    }

    #[test]
    fn any_two_floats_give_nearly_what_floats_give(
        a in prop::num::f64::NORMAL,
        b in prop::num::f64::NORMAL,
    ) {
        let scope = json!({"a": a, "b": b});
        for (text, expected) in [("a * b", a * b), ("a / b", a / b)] {
            if expected.is_normal() {
                prop_assert!((number(text, &scope) / expected - 1.0).abs() < 1e-15);
            }
        }
    }
}
