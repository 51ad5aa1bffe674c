//! Compares the output that a page shows with the real one.

use std::sync::LazyLock;

use regex::Regex;

/// In the shown output, this stands for any lines, or for the rest of the line that it ends.
const ELISION: &str = "...";

/// What differs each time that a command runs, and what it is compared as.
const VARYING: &[(&str, &str)] = &[
    (r"\b[0-9][0-9a-z]{19}\b", "RUN"),
    (r"\b[0-9a-f]{12,64}\b", "DIGEST"),
    (r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?", "TIME"),
    (r"\b(\d+m \d+s|\d+\.\ds|\d+ms)\b", "DURATION"),
    (r"\b[\d,]+ tokens in, [\d,]+ out\b", "TOKENS"),
    // Columns are as wide as the durations in them.
    (r"(\S) +", "$1 "),
];

static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    VARYING
        .iter()
        .map(|(pattern, name)| (Regex::new(pattern).unwrap(), *name))
        .collect()
});

pub(crate) fn matches(shown: &str, real: &str) -> bool {
    lines_match(&comparable_lines(shown), &comparable_lines(real))
}

fn comparable_lines(output: &str) -> Vec<String> {
    let mut text = output.trim_end().to_owned();
    for (pattern, name) in PATTERNS.iter() {
        text = pattern.replace_all(&text, *name).into_owned();
    }
    text.lines()
        .map(|line| line.trim_end().to_owned())
        .collect()
}

fn lines_match(shown: &[String], real: &[String]) -> bool {
    let Some((first, rest)) = shown.split_first() else {
        return real.is_empty();
    };

    if first.trim() == ELISION {
        return (0..=real.len()).any(|skipped| lines_match(rest, &real[skipped..]));
    }
    let Some((real_first, real_rest)) = real.split_first() else {
        return false;
    };
    let is_same = match first.strip_suffix(ELISION) {
        Some(start) => real_first.starts_with(start),
        None => real_first == first,
    };
    is_same && lines_match(rest, real_rest)
}

#[test]
fn ids_and_durations_may_differ_but_words_and_numbers_may_not() {
    let shown = "Run 1mb7ha9w1c0j645nd4hn succeeded in 6.1s (2 model calls).\n";

    assert!(matches(
        shown,
        "Run 1mb7hb00000j645nd4zz succeeded in 80ms (2 model calls).\n"
    ));
    assert!(!matches(shown, &shown.replace("succeeded", "failed")));
    assert!(!matches(shown, &shown.replace("(2", "(3")));
}

#[test]
fn only_an_elision_lets_text_be_left_out() {
    assert!(matches("a\n...\nd\n", "a\nb\nc\nd\n"));
    assert!(!matches("a\nd\n", "a\nb\nc\nd\n"));
    assert!(!matches("a\n...\nd\n", "a\nb\nd\ne\n"));
    assert!(!matches("", "a\n"));
    assert!(matches("a, ...\n", "a, b\n"));
    assert!(!matches("a, ...\n", "b, a\n"));
}
