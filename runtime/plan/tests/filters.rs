//! What the filters for dates, conversions, regular expressions and maps give.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_plan::expression::{EvalError, Expression};
use stipule_source::{Excerpt, Source};

fn evaluate_in(text: &str, scope: &Value) -> Result<Value, EvalError> {
    let source = Excerpt::of(&Source::new("test", text));
    Expression::bare(source).unwrap().evaluate(scope)
}

/// Takes a case on each line: an expression, `=>`, and its value as JSON.
fn assert_values(cases: &str) {
    let mut differences = Vec::new();
    for line in cases.trim().lines() {
        let (text, expected) = line.trim().split_once(" => ").unwrap();
        let expected: Value = serde_json::from_str(expected).unwrap();
        match evaluate_in(text, &Value::Null) {
            Ok(value) if value == expected => {}
            found => differences.push(format!("{text}: {found:?}")),
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

/// Takes a case on each line: an expression, `=>`, and a part of its error.
fn assert_errors(cases: &str) {
    let mut differences = Vec::new();
    for line in cases.trim().lines() {
        let (text, expected) = line.trim().split_once(" => ").unwrap();
        match evaluate_in(text, &Value::Null) {
            Err(error) if error.to_string().contains(expected) => {}
            Err(error) => differences.push(format!("{text}: {error}")),
            Ok(_) => differences.push(format!("{text} has a value")),
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn date_add_follows_the_calendar() {
    assert_values(
        r#"
        '2026-01-15' | date_add('60d') => "2026-03-16"
        '2026-01-15' | date_add(-3 ~ 'w') => "2025-12-25"
        '2026-01-31' | date_add('1mo') => "2026-02-28"
        '2024-03-31' | date_add('-1 month') => "2024-02-29"
        '2024-02-29' | date_add('1y') => "2025-02-28"
        '2026-01-15' | date_add('1y 2mo 3d') => "2027-03-18"
        '2026-01-15' | date_add('P1M') => "2026-02-15"
        '2026-01-15' | date_add('+48h') => "2026-01-17"
        '2026-01-15T23:30:00Z' | date_add('1h30m') => "2026-01-16T01:00:00Z"
        '2026-01-15t23:30:00.25-03:30' | date_add('1d') => "2026-01-16T23:30:00.25-03:30"
        '2026-01-15T23:30:00+00:00' | date_add('0s') => "2026-01-15T23:30:00+00:00"
        '9999-12-31T23:59:59Z' | date_add('-1s') => "9999-12-31T23:59:58Z"
        "#,
    );
}

#[test]
fn a_zone_brings_daylight_saving() {
    assert_values(
        r#"
        '2026-03-28T12:00:00+01:00' | date_add('1d') => "2026-03-29T12:00:00+01:00"
        '2026-03-28T11:00:00Z' | date_add('1d', 'Europe/Berlin') => "2026-03-29T12:00:00+02:00"
        '2026-03-28T11:00:00Z' | date_add('24h', 'Europe/Berlin') => "2026-03-29T13:00:00+02:00"
        '2026-03-28T01:30:00Z' | date_add('1d', 'Europe/Berlin') => "2026-03-29T03:30:00+02:00"
        '1850-01-01T00:00:00Z' | date_add('1h', 'Europe/Berlin') => "1850-01-01T01:00:00Z"
        '2026-03-29T10:00:00Z' | date_diff('2026-03-28T11:00:00Z') => 0
        '2026-03-29T10:00:00Z' | date_diff('2026-03-28T11:00:00Z', zone='Europe/Berlin') => 1
        '2026-03-30' | date_diff('2026-03-29', 'hours', 'Europe/Berlin') => 23
        '2026-07-01T22:30:00Z' | date_format('%F %R %Z', 'Europe/Berlin') => "2026-07-02 00:30 CEST"
        '2026-01-01T22:30:00Z' | date_format('%F %R %Z', 'Europe/Berlin') => "2026-01-01 23:30 CET"
        "#,
    );
}

#[test]
fn date_diff_counts_whole_units_from_the_other_date() {
    assert_values(
        "
        '2026-03-16' | date_diff('2026-01-15', 'days') => 60
        '2026-01-15' | date_diff('2026-03-16') => -60
        '2026-01-15' | date_diff('2026-03-16', 'weeks') => -8
        '2026-02-28' | date_diff('2026-01-31', 'months') => 1
        '2026-02-27' | date_diff('2026-01-31', 'month') => 0
        '2026-01-16' | date_diff('2026-03-15', 'months') => -1
        '2026-05-31' | date_diff('2008-06-01', 'years') => 17
        '2026-03-01T10:00:00+02:00' | date_diff('2026-03-01T06:30:00Z', 'minutes') => 90
        '2026-03-02' | date_diff('2026-03-01T23:00:00Z') => 1
        '2026-03-02' | date_diff('2026-03-01T23:00:00Z', zone='Asia/Tokyo') => 0
        '9999-12-31T23:59:59Z' | date_diff('9999-12-31', 'seconds') => 86399
        ",
    );
}

#[test]
fn date_format_writes_what_strftime_writes() {
    assert_values(
        r#"
        '2026-03-01' | date_format('%A, %-d %B %Y') => "Sunday, 1 March 2026"
        '2026-03-01' | date_format('%d.%m.%Y %H:%M', 'America/Los_Angeles') => "01.03.2026 00:00"
        '2026-03-01T23:00:00-05:00' | date_format('%F %T %:z') => "2026-03-01 23:00:00 -05:00"
        '2026-03-01T23:00:00-05:00' | date_format('%F %R', '+05:30') => "2026-03-02 09:30"
        '1970-01-02T00:00:00Z' | date_format('%s %Z') => "86400 UTC"
        '9999-12-31' | date_format('%d.%m.%Y') => "31.12.9999"
        "#,
    );
}

#[test]
fn a_bad_date_or_setting_is_named() {
    assert_errors(
        "
        '2026-02-30' | date_add('1d') => `2026-02-30` is not a date
        '01.03.2026' | date_format('%F') => is not a date
        '2026-03-01T10:00:00' | date_add('1d') => has no offset
        '2026-03-01' | date_add('60') => is not a duration
        '2026-03-01' | date_add('1m') => `mo` means months
        '2026-03-01' | date_add('9000y') => out of range
        '2026-03-01' | date_add('-3000y') => out of range
        '2026-03-01' | date_diff('2026-03-01', 'fortnights') => is not a unit
        '2026-03-01' | date_format('DD.MM.YYYY') => has no `%` field
        '2026-03-01' | date_format('%K') => is invalid
        '2026-03-01' | date_format('%F', 'UTC+2') => is not a time zone
        ",
    );
}

#[test]
fn values_are_converted() {
    assert_values(
        r#"
        '{"a": [1, 2.5, null]}' | from_json => {"a": [1, 2.5, null]}
        '89470000000123456789' | from_json => "89470000000123456789"
        'größe' | b64encode => "Z3LDtsOfZQ=="
        ('abc' | sha256)[:24] => "ba7816bf8f01cfea414140de"
        {'a': 1, 'b': {'x': 1}} | merge({'b': {'y': 2}}, {'c': 3}) => {"a": 1, "b": {"y": 2}, "c": 3}
        {'b': {'x': 1}} | merge({'b': {'y': 2}}, recursive=true) => {"b": {"x": 1, "y": 2}}
        [{'k': 'a'}, {'k': 'b'}, {'k': 'a'}, {}] | count_by('k') => {"a": 2, "b": 1, "null": 1}
        [{'k': {'n': 1}}, {'k': {'n': 1.0}}] | count_by(attribute='k.n') => {"1": 2}
        ['x', 'y', 'x'] | count_by => {"x": 2, "y": 1}
        "#,
    );
    assert_errors(
        "
        '{1}' | from_json => is not JSON
        ('[' * 999) | from_json => nested deeper
        {'a': 1} | sha256 => expected a file
        {'a': 1} | text => expected a file
        ",
    );
}

#[test]
fn csv_is_read_as_people_save_it() {
    assert_values(
        r#"
        'id,n\n007,"a, b"\n' | from_csv => [{"id": "007", "n": "a, b"}]
        '\ufeffid;n;\r\n\r\n1;2,5;\r\n;;\r\n3' | from_csv => [{"id": "1", "n": "2,5"}, {"id": "3", "n": ""}]
        'Orders;;\nX;ID;N\nx;1;2' | from_csv(['n', 'id']) => [{"n": "2", "id": "1"}]
        'a,b\n1,2' | from_csv(delimiter=';') => [{"a,b": "1,2"}]
        'a,b' | from_csv => []
        'Order Number;x\n7;1' | from_csv(['order_number']) => [{"order_number": "7"}]
        '' | from_csv => []
        "#,
    );
    assert_errors(
        r#"
        'a,b\n1,2\n1,2,3' | from_csv => row 3 has a cell in column 3
        'Orders;;\na;b;c' | from_csv => to skip a title
        'a,a\n1,2' | from_csv => two columns that are called `a`
        'a,b\n1,2' | from_csv(['c']) => no column `c`; row 1 has
        'a\n"1' | from_csv => never closed
        'a' | from_csv(delimiter='ab') => the `delimiter` must be
        "#,
    );
}

#[test]
fn csv_is_written_without_formulas() {
    assert_values(
        r#"
        [{'a': 1.5, 'b': 'x,y'}, {'c': true, 'a': -2}] | to_csv => "a,b,c\n1.5,\"x,y\",\n-2,,true\n"
        [{'=a': '=1+1'}] | to_csv => "'=a\n'=1+1\n"
        [{'a': 1, 'b': 2}] | to_csv(['b', 'a'], ';', header=false) => "2;1\n"
        [[1, 2]] | to_csv(['x', 'y']) => "x,y\n1,2\n"
        [] | to_csv(['x']) => "x\n"
        [] | to_csv => ""
        "#,
    );
    assert_errors("[1] | to_csv => is an object or a list");
}

#[test]
fn regular_expressions_give_what_ansible_gives() {
    assert_values(
        r#"
        'No. 42' | regex_search('\d+') => "42"
        'No. 42' | regex_search('no\\. (\\d+)', ignorecase=true) => "No. 42"
        'No. 42' | regex_search('x') => null
        'a=1' | regex_search('(?P<k>\w)=(\d)(x)?', '\2', '\g<k>', '\\3') => ["1", "a", null]
        'cat concat' | regex_findall('\bcat\b') => ["cat"]
        'cat concat' | regex_findall('\b' ~ 'cat') => ["cat"]
        'a=1 b=' | regex_findall('(\w)=') => ["a", "b"]
        'a=1 b=' | regex_findall('(\w)=(\d)?') => [["a", "1"], ["b", ""]]
        'a\r\nb\n' | regex_findall('^.+$', multiline=true) => ["a", "b"]
        '01.03.2026' | regex_replace('(\d+)\.(\d+)\.(\d+)', '\3-\\2-\g<1>') => "2026-03-01"
        '5' | regex_replace('(\d)', '$1 \g<1>0 \\\\') => "$1 50 \\"
        'aaa' | regex_replace('a', 'b', count=2) => "bba"
        'a b' | regex_replace('\s') => "ab"
        'aéxd' | regex_replace('x*', '-') => "-a-é--d-"
        ['a1', 'b2'] | map('regex_replace', '(.)(.)', '\2\1') => ["1a", "2b"]
        "#,
    );
    assert_errors(
        r"
        'a' | regex_search('(') => unclosed group
        'a' | regex_search('a(?=b)') => look-around
        'a' | regex_search('(a{999}){999}') => needs more than 10 MiB
        'a' | regex_search('a', 'x') => is not a group
        'a' | regex_replace('(b)', '\2') => has no group `2`
        ",
    );
}

#[test]
fn a_long_text_with_many_matches_is_within_the_limit() {
    assert_values(
        r"
        ('größe 12, ' * 40000) | regex_findall('\b\d+\b') | length => 40000
        ('a' * 100000) | regex_search('(a*)*b') => null
        ",
    );
}

#[test]
fn work_is_limited() {
    // Most of the allowance is used up first, so that an unoptimised build ends soon.
    assert_errors(
        r"
        ['x' * 260000000, ('A' * 50000) | regex_findall('.*[^A-Z]|[A-Z]')] | length => 256 MiB
        ('a' * 9999) | regex_replace('a', 'b' * 999999) => 256 MiB
        (('a' * 999999) ~ ('\nx' * 9999)) | from_csv => 256 MiB
        '2026-03-01' | date_format('%255Y' * 9999999) => 256 MiB
        ",
    );
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(20),
        failure_persistence: None,
        cases: 500,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn date_diff_undoes_date_add(
        day in 0..20_000,
        amount in -500..500,
        unit in "years|months|weeks|days",
        time in "|T23:15:00Z|T00:30:00-08:00",
    ) {
        let start = format!("(('1990-01-01' | date_add('{day}d')) ~ '{time}')");
        let text = format!("{start} | date_add('{amount} {unit}') | date_diff({start}, '{unit}')");

        prop_assert_eq!(evaluate_in(&text, &Value::Null).unwrap(), json!(amount));
    }

    #[test]
    fn from_csv_undoes_to_csv(cells in prop::collection::vec("[a=,;\" \n\té-]{0,6}", 1..6)) {
        let rows: Vec<_> = cells.iter().map(|cell| json!({"id": "x", "cell": cell})).collect();
        let scope = json!({"rows": rows});

        prop_assert_eq!(evaluate_in("rows | to_csv | from_csv", &scope).unwrap(), json!(rows));
    }

    #[test]
    fn any_pattern_gives_a_text_or_says_why_not(
        pattern in r"(a|é|\\b|\\|[()|*?.^$]){0,6}",
        replacement in r"(\\|g<|>|[01é]){0,4}",
    ) {
        let scope = json!({"pattern": pattern, "replacement": replacement});

        let result = evaluate_in("'aé a' | regex_replace(pattern, replacement)", &scope);

        prop_assert!(matches!(result, Ok(Value::String(_)) | Err(EvalError::Value(_))));
    }
}
