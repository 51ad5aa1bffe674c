//! Proposes strings and numbers that are likely to fit a schema's keywords, and to lie at their
//! edges.

use jsonschema::canonical::StringView;
use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind, Repetition};
use serde_json::{Number, Value};

use super::{MAX_LENGTH, count_or, cyclic};

/// One valid text for each common `format`.
const FORMAT_EXAMPLES: &[(&str, &str)] = &[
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
/// The characters that a text is padded with.
const FILLERS: [&str; 5] = ["a", "0", "A", " ", "!"];
/// Without a `maxLength`, a text is proposed that is this much longer than the shortest.
const UNBOUNDED_EXTRA_LENGTH: usize = 300;
/// A character class is represented by those of these characters that it has.
const PREFERRED_CHARACTERS: &str = "a0A_ -z9Z!";
/// This many branches of each alternation, and members of each class, are tried.
const PATTERN_CHOICES: usize = 4;

/// The multiples of `multipleOf` that are tried, counted from the one nearest to an anchor.
const MULTIPLE_STEPS: [f64; 7] = [0.0, 1.0, -1.0, 2.0, 3.0, -2.0, -3.0];
/// The distances from an anchor that are tried.
const OFFSETS: [f64; 9] = [0.0, 0.5, -0.5, 0.1, -0.1, 0.001, -0.001, 1000.0, -1000.0];

/// Proposes texts for the formats and patterns, as they are and padded to the limits of length.
pub(super) fn strings(string: &StringView) -> Vec<Value> {
    let shortest = count_or(string.min_length.as_ref(), 0);
    let long = shortest.saturating_add(UNBOUNDED_EXTRA_LENGTH);
    let longest = count_or(string.max_length.as_ref(), long);

    let seeds = seeds(string, shortest);
    let mut texts = seeds.clone();
    for length in [shortest, shortest.saturating_add(1), longest] {
        if length > MAX_LENGTH {
            continue;
        }
        for seed in &seeds {
            for filler in FILLERS {
                let padding = filler.repeat(length.saturating_sub(seed.chars().count()));
                texts.push(format!("{seed}{padding}"));
                texts.push(format!("{padding}{seed}"));
            }
        }
    }
    texts.into_iter().map(Value::from).collect()
}

/// Returns texts for each format and each pattern, and last one that joins a match of every
/// pattern.
fn seeds(string: &StringView, length: usize) -> Vec<String> {
    let mut seeds = Vec::new();
    for (format, example) in FORMAT_EXAMPLES {
        if string.formats.iter().any(|wanted| wanted == format) {
            seeds.push((*example).to_owned());
        }
    }

    let mut joined = String::new();
    for pattern in &string.patterns {
        let matches = matching(pattern, length);
        if let Some(first) = matches.first() {
            joined.push_str(first);
        }
        seeds.extend(matches);
    }
    seeds.push(joined);
    seeds
}

/// Returns texts that match a pattern: short ones, ones of about `length`, and ones that take its
/// other branches.
pub(super) fn matching(pattern: &str, length: usize) -> Vec<String> {
    let Ok(parsed) = regex_syntax::parse(pattern) else {
        return Vec::new();
    };
    let min_length = parsed.properties().minimum_len().unwrap_or(0);
    if min_length.max(length) > MAX_LENGTH {
        return Vec::new();
    }

    let mut texts = Vec::new();
    for spare_repetitions in [0, length.saturating_sub(min_length), 1, 3] {
        for choice in 0..PATTERN_CHOICES {
            let mut writer = MatchWriter {
                choice,
                spare_repetitions,
                text: String::new(),
            };
            writer.write(&parsed);
            texts.push(writer.text);
        }
    }
    texts
}

/// Writes one text that matches a regular expression.
struct MatchWriter {
    /// Which branch of each alternation, and which member of each class, to take.
    choice: usize,
    /// How many optional repetitions are still to be spent.
    spare_repetitions: usize,
    text: String,
}

impl MatchWriter {
    fn write(&mut self, pattern: &Hir) {
        match pattern.kind() {
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {}
            HirKind::Literal(literal) => self.text.push_str(&String::from_utf8_lossy(&literal.0)),
            HirKind::Class(Class::Unicode(class)) => self.write_class(class),
            HirKind::Repetition(repetition) => self.write_repetition(repetition),
            HirKind::Capture(group) => self.write(&group.sub),
            HirKind::Concat(parts) => {
                for part in parts {
                    self.write(part);
                }
            }
            HirKind::Alternation(branches) => {
                if let Some(branch) = cyclic(branches, self.choice) {
                    self.write(branch);
                }
            }
        }
    }

    fn write_class(&mut self, class: &ClassUnicode) {
        let is_member = |character: &char| {
            let mut ranges = class.iter();
            ranges.any(|range| (range.start()..=range.end()).contains(character))
        };
        let preferred: Vec<_> = PREFERRED_CHARACTERS.chars().filter(is_member).collect();

        if let Some(character) = cyclic(&preferred, self.choice) {
            self.text.push(*character);
        } else if let Some(range) = class.ranges().first() {
            self.text.push(range.start());
        }
    }

    fn write_repetition(&mut self, repetition: &Repetition) {
        let mut optional = self.spare_repetitions;
        if let Some(max) = repetition.max {
            optional = optional.min((max - repetition.min) as usize);
        }
        self.spare_repetitions -= optional;

        let count = (repetition.min as usize + optional).min(MAX_LENGTH);
        for _ in 0..count {
            if self.text.len() >= MAX_LENGTH {
                break;
            }
            self.write(&repetition.sub);
        }
    }
}

/// Proposes numbers near zero, near each bound, and between the bounds.
pub(super) fn numbers(
    minimum: Option<&Number>,
    maximum: Option<&Number>,
    multiple_of: &[Number],
) -> Vec<Value> {
    let low = minimum.and_then(Number::as_f64);
    let high = maximum.and_then(Number::as_f64);
    let unit: f64 = multiple_of.iter().filter_map(Number::as_f64).product();

    let mut floats = floats_near(0.0, unit);
    if let Some(low) = low {
        floats.extend(floats_near(low, unit));
    }
    if let Some(high) = high {
        floats.extend(floats_near(high, unit));
    }
    if let Some(low) = low
        && let Some(high) = high
    {
        floats.push(low / 2.0 + high / 2.0);
        floats.push(low * 0.75 + high / 4.0);
    }
    let mut numbers: Vec<_> = floats.into_iter().filter_map(simplest_number).collect();

    // Beyond 2^53, a bound's neighbours are not floats.
    for bound in [minimum, maximum] {
        if let Some(bound) = bound.and_then(Number::as_i128) {
            let neighbours = [bound, bound + 1, bound - 1];
            numbers.extend(neighbours.into_iter().filter_map(Number::from_i128));
        }
    }
    numbers.into_iter().map(Value::Number).collect()
}

/// Returns multiples of `unit` near `anchor`, and then other numbers near it.
fn floats_near(anchor: f64, unit: f64) -> Vec<f64> {
    let nearest_multiple = (anchor / unit).round();
    let mut floats = Vec::new();
    for steps in MULTIPLE_STEPS {
        floats.push((nearest_multiple + steps) * unit);
    }
    for offset in OFFSETS {
        floats.push(anchor + offset);
    }
    floats
}

/// Writes a whole float as an integer, unless it is too large for that to be exact.
fn simplest_number(float: f64) -> Option<Number> {
    if float.fract() == 0.0 && float.abs() < 1e15 {
        Some(Number::from(float as i64))
    } else {
        Number::from_f64(float)
    }
}
