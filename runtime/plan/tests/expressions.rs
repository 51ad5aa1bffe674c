//! What expressions and prompt templates evaluate to.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_plan::expression::{EvalError, Expression, Template};
use stipule_source::{Code, Excerpt, Source};

fn excerpt(text: &str) -> Excerpt {
    Excerpt::of(&Source::new("test", text))
}

fn scope() -> Value {
    json!({"input": {
        "text": "Hello",
        "big": 9_007_199_254_740_993_u64,
        "none": null,
        "flag": true,
        "map": {"a": [1, 2.5]},
        "people": [{"name": "bo", "age": 30}, {"name": "Al", "age": 17, "nick": "a"}],
    }})
}

fn evaluate(text: &str) -> Result<Value, EvalError> {
    Expression::bare(excerpt(text))
        .unwrap_or_else(|error| panic!("{error}"))
        .evaluate(&scope())
}

#[test]
fn operators_and_filters_give_json() {
    for (text, expected) in [
        ("input.big + 1", json!(9_007_199_254_740_994_u64)),
        ("input.big > 9007199254740992", json!(true)),
        (
            "[7 // 2, -7 // 2, -7 % 3, 7 / 2, 2 ** 3, 1 + 2 * 3 - 4, -input.map.a[1]]",
            json!([3, -4, 2, 3.5, 8, 3, -2.5]),
        ),
        (
            "1 == 1.0 and 1 < 2 <= 2 and 'ell' in input.text and 3 not in [1]",
            json!(true),
        ),
        (
            "[input.absent, input.none.deeper, input.people[5].name, null, 1 if false]",
            json!([null, null, null, null, null]),
        ),
        (
            "[input.none | default(1), 0 | default(1), 0 | default(1, true), input.none or 'x']",
            json!([1, 0, 1, "x"]),
        ),
        (
            "[input.text[1:3], input.text[::-1], input.map.a[-1], input.map['a'][:1]]",
            json!(["el", "olleH", 2.5, [1]]),
        ),
        (
            "input.people | map(attribute='name') | map('upper') | join(', ')",
            json!("BO, AL"),
        ),
        (
            "input.people | selectattr('age', '>=', 18) | map(attribute='name') | list",
            json!(["bo"]),
        ),
        (
            "input.people | rejectattr('nick', 'defined') | length",
            json!(1),
        ),
        (
            "input.people | map(attribute='nick') | select | list",
            json!(["a"]),
        ),
        (
            "[input.people | sum(attribute='age'), \
             (input.people | sort(attribute='name') | first).age]",
            json!([47, 17]),
        ),
        (
            "[2.567 | round(1), '12' | int, 'a,b' | split(','), ' a ' | trim, \
             'aa' | replace('a', 'b'), range(1, 3)]",
            json!([2.6, 12, ["a", "b"], "a", "bb", [1, 2]]),
        ),
        (
            "[[true, none] | join('/'), input.flag ~ '', '<' | tojson, \
             'a\\nb' | indent(2), '%s!' | format('a')]",
            json!(["true/null", "true", "\"<\"", "a\n  b", "a!"]),
        ),
        (
            "[input.absent is defined, input.none is none, 3 is odd, \
             input.text is startingwith('He')]",
            json!([false, true, true, true]),
        ),
    ] {
        assert_eq!(evaluate(text).unwrap(), expected, "{text}");
    }
}

#[test]
fn methods_give_what_python_gives() {
    for (text, expected) in [
        (
            "[input.map.keys(), input.map.values(), input.map.items()]",
            json!([["a"], [[1, 2.5]], [["a", [1, 2.5]]]]),
        ),
        (
            "[input.get('text'), input.get('absent'), input.get('absent', 1)]",
            json!(["Hello", null, 1]),
        ),
        (
            "[' a '.strip(), ' a '.lstrip(), 'xyaxy'.rstrip('yx'), 'a.md'.removesuffix('.md')]",
            json!(["a", "a ", "xya", "a"]),
        ),
        (
            "['a1'.islower(), 'Ab'.islower(), '1'.isupper(), 'É!'.isupper()]",
            json!([true, false, false, true]),
        ),
        (
            "'-'.join(input.text.lower().replace('l', ' ', 1).split())",
            json!("he-lo"),
        ),
        (
            "['ab'.startswith('b'), 'ab'.endswith(('x', 'b')), 'ab'.startswith(['x'])]",
            json!([false, true, false]),
        ),
        (
            "['éa'.find('a'), 'a'.find('b'), 'aaa'.count('aa'), [1, 1.0, 2].count(1)]",
            json!([1, -1, 1, 2]),
        ),
        (
            "['12'.isdigit(), ''.isdigit(), 'é'.isalpha(), len('é'), str(1), int('2')]",
            json!([true, false, true, 1, "1", 2]),
        ),
    ] {
        assert_eq!(evaluate(text).unwrap(), expected, "{text}");
    }

    let unknown = Expression::bare(excerpt("input.text.stirp()")).unwrap_err();
    assert_eq!(unknown.help.unwrap(), "did you mean `strip`?");
}

#[test]
fn truncate_gives_what_jinja_gives() {
    for (arguments, expected) in [
        ("9", "foo..."),
        ("9, true", "foo ba..."),
        ("11", "foo bar baz qux"),
        ("11, false, '…', 0", "foo bar…"),
    ] {
        let text = format!("'foo bar baz qux' | truncate({arguments})");
        assert_eq!(evaluate(&text).unwrap(), expected);
    }
    assert!(evaluate("'a' | truncate(2)").is_err());
    assert!(evaluate("'a' | truncate(-1)").is_err());
}

#[test]
fn arithmetic_on_integers_is_exact_or_fails() {
    for text in [
        "input.big / 1",
        "input.big * 1.0",
        "input.big + 0.0",
        "input.big // 1.0",
        "input.big | round",
    ] {
        assert_eq!(
            evaluate(text).unwrap(),
            json!(9_007_199_254_740_993_u64),
            "{text}"
        );
    }

    let whole = evaluate("[41.6 | round, 8.5 // 2, 84 / 2 ~ '']").unwrap();
    assert_eq!(whole.to_string(), r#"[42,4,"42"]"#);

    for text in [
        "input.big * input.big",
        "input.big % 2.5",
        "'89470000000123456789' | int",
        "[2 ** 63, 2 ** 63] | sum",
    ] {
        assert!(matches!(evaluate(text), Err(EvalError::Value(_))), "{text}");
    }
}

#[test]
fn a_stored_template_keeps_its_dollar_sign() {
    let stored = Excerpt::of(&Source::stored("test", "${{ input.text }}"));

    let rendered = Template::parse(stored).unwrap().render(&scope()).unwrap();

    assert_eq!(rendered, "$Hello");
    assert!(Template::parse(excerpt("${{ input.text }}")).is_err());
}

#[test]
fn a_value_of_the_wrong_type_is_an_error_and_not_a_guess() {
    for text in [
        "input.none <= 500",
        "'5' < 6",
        "true < 2",
        "input.none | upper",
        "input.none + 1",
        "input.text.length",
        "input.people | selectattr('nick', '<', 'z')",
        "1 in input.none",
    ] {
        assert!(matches!(evaluate(text), Err(EvalError::Type(_))), "{text}");
    }
    for text in ["1 / 0", "9 ** 99", "1e308 * 10", "'nan' | float"] {
        assert!(matches!(evaluate(text), Err(EvalError::Value(_))), "{text}");
    }
}

#[test]
fn alone_an_expression_keeps_its_type_and_in_text_it_is_json() {
    for (text, expected) in [
        ("${{ input.map }}", json!({"a": [1, 2.5]})),
        ("${{ input.flag }}\n", json!(true)),
        (
            "${{ input.text }} ${{ input.map }} ${{ input.none }} ${{ input.flag }}",
            json!("Hello {\"a\":[1,2.5]} null true"),
        ),
        ("${{ {'a': {'b': '}}'}} }}", json!({"a": {"b": "}}"}})),
        ("${{ '${{' }} {{ plain }} $5", json!("${{ {{ plain }} $5")),
    ] {
        let expression = Expression::embedded(excerpt(text)).unwrap();
        assert_eq!(expression.evaluate(&scope()).unwrap(), expected, "{text}");
    }
}

#[test]
fn a_slice_picks_what_python_picks() {
    for (bounds, expected) in [
        ("::2", "ace"),
        ("1::2", "bd"),
        ("-2:", "de"),
        (":-1", "abcd"),
        ("-99:99", "abcde"),
        ("3:1", ""),
        ("::-2", "eca"),
        ("3:0:-1", "dcb"),
        ("99:-99:-3", "eb"),
        ("1:3:-1", ""),
        ("-99::-1", ""),
        ("1::1e30", "b"),
        ("1::-1e30", "b"),
    ] {
        let sliced = evaluate(&format!("'abcde'[{bounds}]")).unwrap();
        assert_eq!(sliced, expected, "{bounds}");
    }
    assert_eq!(evaluate("[][::-1]").unwrap(), json!([]));
}

/// Runs a test with as much stack as a main thread has, since unoptimised frames are large.
fn with_main_stack(test: fn()) {
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    thread.spawn(test).unwrap().join().unwrap();
}

#[test]
fn the_length_of_an_expression_is_limited() {
    with_main_stack(|| {
        let long = "1+".repeat(2000) + "1";
        let too_long = "1+".repeat(100_000) + "1";

        let alone = Expression::bare(excerpt(&too_long));
        let in_template = Template::parse(excerpt(&format!("{{{{ {too_long} }}}}")));

        assert_eq!(evaluate(&long).unwrap(), json!(2001));
        assert_eq!(alone.unwrap_err().code, Code::Limit);
        assert_eq!(in_template.unwrap_err().code, Code::Limit);
    });
}

#[test]
fn nesting_is_limited() {
    with_main_stack(|| {
        for text in [
            "(".repeat(2000) + &")".repeat(2000),
            "-".repeat(4000) + "1",
            "a".to_owned() + &".a".repeat(2000),
            "not ".repeat(1000) + "1",
            "1 if 1 else ".repeat(300) + "1",
        ] {
            assert!(Expression::bare(excerpt(&text)).is_err());
        }

        let branches = "{% elif a %}".repeat(50_000);
        let template = format!("{{% if a %}}{branches}{{% endif %}}");
        assert!(Template::parse(excerpt(&template)).is_err());
    });
}

#[test]
fn work_is_limited() {
    with_main_stack(|| {
        for text in [
            "'a' * 99999999999",
            "range(99999999999)",
            "'a' | indent(99999999999, true)",
            "[1] | batch(99999999999, 0)",
            "[1] | slice(99999999999)",
            "'%99999999999s' | format('a')",
            "range(99999) | join('a' * 999999)",
            "('a' * 999999) | replace('a', 'a' * 999999)",
        ] {
            assert!(evaluate(text).is_err(), "{text}");
        }
    });
}

#[test]
fn a_template_loops_branches_and_leaves_data_alone() {
    let source = "\
        {% for p in input.people if p.age > 1 %}\
        {{ loop.index }}. {{ p.name }}{% if p.nick %} ({{ p.nick }}){% endif %}\n\
        {% endfor -%}
        {% for k, v in input.map | items %}\
        {% set n = v | length %}{{ k }}={{ v }}/{{ n }}\
        {% endfor %}
        {%- for x in input.absent %}x{% else %} none{% endfor %} {{ input.text }}\n";
    let mut scope = scope();
    scope["input"]["text"] = "{{ 1 + 1 }} <b>".into();

    let template = Template::parse(excerpt(source)).unwrap();
    let rendered = template.render(&scope).unwrap();

    assert_eq!(
        rendered,
        "1. bo\n2. Al (a)\na=[1,2.5]/2 none {{ 1 + 1 }} <b>"
    );
}

/// A pattern for up to a dozen pieces of the language, in any order.
const JUMBLE: &str = concat!(
    r#"(\$\{\{|\}\}|input|\.text|\.map|steps|\.a|[-+*/%<(){}\[\]:,|'"\\ é01]"#,
    r"| if | else | in |first|map|round){0,12}",
);

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_text_parses_and_evaluates_or_says_why_not(text in JUMBLE) {
        for parsed in [Expression::embedded(excerpt(&text)), Expression::bare(excerpt(&text))] {
            let outcome = match parsed {
                Ok(expression) => format!("{:?}", expression.evaluate(&scope())),
                Err(error) => error.to_string(),
            };
            prop_assert!(!outcome.is_empty());
        }
    }

    #[test]
    fn integer_division_and_remainder_agree(
        a in -99_i64..99,
        b in (-9_i64..9).prop_filter("not zero", |b| *b != 0),
    ) {
        let text = format!("({a}) // ({b}) * ({b}) + ({a}) % ({b})");
        prop_assert_eq!(evaluate(&text).unwrap(), json!(a));
    }
}
