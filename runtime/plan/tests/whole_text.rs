//! No part of an expression's text is ignored.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_plan::expression::{Expression, Template};
use stipule_source::{Excerpt, Source};

fn written(text: &str) -> Excerpt {
    Excerpt::of(&Source::new("test", text))
}

fn stored(text: &str) -> Excerpt {
    Excerpt::of(&Source::stored("test", text))
}

#[test]
fn a_habit_after_a_string_is_an_error_with_a_hint_in_every_kind_of_text() {
    for (text, hint) in [
        ("currency == 'EUR' && amount <= 100", "write `and`"),
        ("currency == 'EUR' || amount <= 100", "write `or`"),
        ("currency == \"EUR\" ? 1 : 2", "write `a if test else b`"),
        ("currency == 'why?' & amount", "write `and`"),
        ("currency == 'a&&b' !amount", "write `not`"),
        ("currency == 'EUR' # and amount <= 100", "comment"),
        ("currency == 'EUR'; amount <= 100", "one expression"),
    ] {
        for error in [
            Expression::bare(written(text)).unwrap_err(),
            Expression::bare(written(&format!("${{{{ {text} }}}}"))).unwrap_err(),
            Expression::embedded(written(&format!("Why? ${{{{ {text} }}}}!"))).unwrap_err(),
            Template::parse(written(&format!("Q&&A {{{{ {text} }}}}?"))).unwrap_err(),
            Template::parse(written(&format!("{{% if {text} %}}Why?{{% endif %}}"))).unwrap_err(),
        ] {
            let help = error.help.unwrap_or_default();
            assert!(help.contains(hint), "{text}: {help}");
        }
    }
}

#[test]
fn a_stored_expression_is_read_whole() {
    let source = stored("currency == 'E&&R'&&amount <= 100 || (vip && true)");
    let condition = Expression::bare(source).unwrap();
    let holds = |scope: Value| condition.holds(&scope).unwrap();

    assert!(holds(json!({"currency": "E&&R", "amount": 100})));
    assert!(!holds(json!({"currency": "E&&R", "amount": 5000})));
    assert!(holds(json!({"currency": "USD", "vip": true})));

    let text = Expression::embedded(stored("it's a && b: ${{ a == 'x' && b }} || c")).unwrap();
    assert_eq!(
        text.evaluate(&json!({"a": "x", "b": false})).unwrap(),
        "it's a && b: false || c"
    );
}

#[test]
fn a_stored_expression_that_cannot_be_read_whole_fails_only_when_it_is_evaluated() {
    let condition = Expression::bare(stored("currency == 'EUR' && !blocked")).unwrap();

    let error = condition.holds(&json!({"currency": "EUR"})).unwrap_err();

    let message = error.to_string();
    assert!(message.contains("!blocked"), "{message}");
    assert!(message.contains("write `not`"), "{message}");
}

/// Expressions that end in each kind of token, with strings in each kind of place.
const STARTS: &[&str] = &[
    "a == 'x'",
    "a == \"x\"",
    "a == 'it\\'s'",
    "'x' 'y'",
    "a is eq 'x'",
    "a if a else 'x'",
    "not 'x'",
    "a in ['x']",
    "a | default('x')",
    "a.b",
    "a > 1.5",
];

/// A pattern for up to three pieces of text, at which a parser might stop.
const OBSTACLES: &str = concat!(
    r"( |\n|&&|\|\||and|or|==|if|\}\}|%\}|1_|0x|9{40}|'\\u1'",
    r"|[-+*/%<>=!?&#@$^;:,~`\\(){}\[\]é“\u{a0}\u{0}]){0,3}",
);

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        cases: 3000,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_name_after_any_other_text_is_read_or_the_text_is_refused(
        start in prop::sample::select(STARTS),
        between in OBSTACLES,
    ) {
        let text = format!("{start}{between} (last)");
        if let Ok(expression) = Expression::bare(written(&text)) {
            prop_assert!(expression.mentions("last"), "{text}");
        }
        if let Ok(expression) = Expression::bare(stored(&text)) {
            let is_refused = || expression.evaluate(&Value::Null).is_err();
            prop_assert!(expression.mentions("last") || is_refused(), "{text}");
        }

        // Here the name may also be plain text, after braces that close the expression early.
        if let Ok(expression) = Expression::embedded(written(&format!("${{{{ {text} }}}}"))) {
            let is_plain_text = expression.literal_parts().concat().contains("last");
            prop_assert!(expression.mentions("last") || is_plain_text, "{text}");
        }
        if let Ok(template) = Template::parse(written(&format!("{{{{ {text} }}}}"))) {
            let tree = format!("{template:?}");
            let (_, body) = tree.split_once("body:").unwrap();
            prop_assert!(body.contains("last"), "{text}");
        }
    }
}
