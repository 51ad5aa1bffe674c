//! Strings and numbers that are likely to fit a schema's keywords, and to lie at their edges.

use jsonschema::canonical::StringView;
use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Number, Value};

use super::{LONGEST, count};

const FORMATS: &[(&str, &str)] = &[
    ("date", "2024-01-31"),
    ("date-time", "2024-01-31T12:00:00Z"),
    ("duration", "P1D"),
    ("email", "a@example.com"),
    ("hostname", "example.com"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("iri", "https://example.com"),
    ("time", "12:00:00Z"),
    ("uri", "https://example.com"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
];

pub(super) fn strings(string: &StringView) -> Vec<Value> {
    let shortest = count(string.min_length.as_ref()).unwrap_or(0);
    let lengths = [
        shortest,
        shortest.saturating_add(1),
        count(string.max_length.as_ref()).unwrap_or(shortest.saturating_add(300)),
    ];
    let formatted = FORMATS
        .iter()
        .filter(|(format, _)| string.formats.iter().any(|wanted| wanted == format))
        .map(|(_, text)| (*text).to_owned());
    let matches: Vec<_> = string
        .patterns
        .iter()
        .map(|pattern| matching(pattern, shortest))
        .collect();
    let joined: String = matches
        .iter()
        .filter_map(|texts| texts.first().cloned())
        .collect();
    let seeds: Vec<String> = formatted
        .chain(matches.into_iter().flatten())
        .chain([joined])
        .collect();
    let mut texts = seeds.clone();
    for length in lengths.into_iter().filter(|&length| length <= LONGEST) {
        for (seed, filler) in seeds
            .iter()
            .flat_map(|seed| ["a", "0", "A", " ", "!"].map(|filler| (seed, filler)))
        {
            let padding = filler.repeat(length.saturating_sub(seed.chars().count()));
            texts.extend([format!("{seed}{padding}"), format!("{padding}{seed}")]);
        }
    }
    texts.into_iter().map(Value::from).collect()
}

/// Texts that match a pattern: short ones, ones of about `length`, and ones that take its other
/// branches.
pub(super) fn matching(pattern: &str, length: usize) -> Vec<String> {
    let Ok(parsed) = regex_syntax::parse(pattern) else {
        return Vec::new();
    };
    let least = parsed.properties().minimum_len().unwrap_or(0);
    let ways = [0, length.saturating_sub(least), 1, 3]
        .into_iter()
        .flat_map(|spare| (0..4).map(move |choice| (spare, choice)));
    let text = |(mut spare, choice): (usize, usize)| {
        let mut text = String::new();
        spell(&parsed, choice, &mut spare, &mut text);
        text
    };
    if least.max(length) > LONGEST {
        Vec::new()
    } else {
        ways.map(text).collect()
    }
}

/// `spare` is how many optional repetitions are still to be spent.
fn spell(pattern: &Hir, choice: usize, spare: &mut usize, text: &mut String) {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {}
        HirKind::Literal(literal) => text.push_str(&String::from_utf8_lossy(&literal.0)),
        HirKind::Class(Class::Unicode(class)) => {
            let holds = |c: &char| {
                class
                    .iter()
                    .any(|range| (range.start()..=range.end()).contains(c))
            };
            let members: Vec<_> = "a0A_ -z9Z!".chars().filter(holds).collect();
            text.extend(
                members
                    .iter()
                    .cycle()
                    .nth(choice)
                    .copied()
                    .or_else(|| class.iter().next().map(|range| range.start())),
            );
        }
        HirKind::Repetition(repeat) => {
            let extra = repeat
                .max
                .map_or(*spare, |max| (*spare).min((max - repeat.min) as usize));
            *spare -= extra;
            for _ in 0..(repeat.min as usize + extra).min(LONGEST) {
                if text.len() < LONGEST {
                    spell(&repeat.sub, choice, spare, text);
                }
            }
        }
        HirKind::Capture(group) => spell(&group.sub, choice, spare, text),
        HirKind::Concat(parts) => parts
            .iter()
            .for_each(|part| spell(part, choice, spare, text)),
        HirKind::Alternation(branches) => branches
            .iter()
            .cycle()
            .nth(choice)
            .into_iter()
            .for_each(|branch| spell(branch, choice, spare, text)),
    }
}

pub(super) fn numbers(
    minimum: Option<&Number>,
    maximum: Option<&Number>,
    multiple_of: &[Number],
) -> Vec<Value> {
    let bounds = || minimum.into_iter().chain(maximum);
    let (low, high) = (
        minimum.and_then(Number::as_f64),
        maximum.and_then(Number::as_f64),
    );
    let unit: f64 = multiple_of.iter().filter_map(Number::as_f64).product();
    let mut floats = Vec::new();
    for anchor in [0.0].into_iter().chain(low).chain(high) {
        floats.extend(
            [0.0, 1.0, -1.0, 2.0, 3.0, -2.0, -3.0]
                .map(|steps| ((anchor / unit).round() + steps) * unit),
        );
        floats.extend(
            [0.0, 0.5, -0.5, 0.1, -0.1, 0.001, -0.001, 1000.0, -1000.0]
                .map(|offset| anchor + offset),
        );
    }
    floats.extend(
        low.zip(high)
            .into_iter()
            .flat_map(|(low, high)| [low / 2.0 + high / 2.0, low * 0.75 + high / 4.0]),
    );
    let simplest = |float: f64| {
        if float.fract() == 0.0 && float.abs() < 1e15 {
            Some((float as i64).into())
        } else {
            Number::from_f64(float)
        }
    };
    // Beyond 2^53, a bound's neighbours are not floats.
    let neighbours = bounds()
        .filter_map(Number::as_i128)
        .flat_map(|bound| [bound, bound + 1, bound - 1])
        .filter_map(Number::from_i128);
    floats
        .into_iter()
        .filter_map(simplest)
        .chain(neighbours)
        .map(Value::Number)
        .collect()
}
