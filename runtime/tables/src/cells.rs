//! Reads one cell as the type that its field has.

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_source::{json, suggest};

use crate::dates::{self, DateFormat};
use crate::field::simplified;
use crate::numbers;
use crate::readings::{Evidence, Readings};
use crate::sheet::Cell;

/// Excel saves a boolean in the language of its menus.
const TRUE_WORDS: &[&str] = &[
    "true",
    "t",
    "yes",
    "y",
    "1",
    "on",
    "x",
    "✓",
    "✔",
    "wahr",
    "ja",
    "vrai",
    "oui",
    "verdadero",
    "sí",
    "si",
    "vero",
    "waar",
    "verdadeiro",
    "sim",
];
const FALSE_WORDS: &[&str] = &[
    "false", "f", "no", "n", "0", "off", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee",
    "não",
];
const MAX_QUOTED_CHARS: usize = 40;

/// The values that a field takes.
#[derive(Clone, Debug)]
pub(crate) struct CellType {
    /// It has `STRING` only if any text will do, and not for a date, a file or a listed word.
    pub kinds: Kinds,
    /// The values of `enum` and `const`.
    pub constants: Vec<Value>,
    pub date_format: Option<DateFormat>,
    pub is_file: bool,
    /// The type of the items, if a list is allowed.
    pub item: Option<Box<CellType>>,
}

/// What the cells of a column have shown of how they are written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conventions {
    /// The first convention is the decimal point, and the second is the decimal comma.
    pub numbers: Evidence,
    /// The first convention has the day first, and the second has the month first.
    pub dates: Evidence,
    /// Whether the file as a whole suggests that `1.234` is what it is in JSON.
    pub has_plain_numbers: bool,
}

impl CellType {
    pub(crate) fn of(kinds: Kinds) -> Self {
        Self {
            kinds,
            constants: Vec::new(),
            date_format: None,
            is_file: false,
            item: None,
        }
    }

    fn takes_text(&self) -> bool {
        self.kinds.overlaps(Kinds::STRING)
    }

    fn takes_numbers(&self) -> bool {
        self.kinds.overlaps(Kinds::NUMBER)
    }

    /// Returns whether the other cells of a column can change how one is read.
    pub(crate) fn depends_on_column(&self) -> bool {
        !self.takes_text() && (self.takes_numbers() || self.date_format.is_some())
    }

    /// Adds what a cell shows of its column's conventions.
    pub(crate) fn observe(&self, cell: &Cell, conventions: &mut Conventions) {
        let Cell::Text(text) = cell else {
            return;
        };
        if self.takes_numbers()
            && let Some(readings) = numbers::read(text)
        {
            conventions.numbers.add(&readings);
        }
        if let Some(format) = self.date_format
            && let Some(readings) = dates::read(text, format)
        {
            conventions.dates.add(&readings);
        }
    }

    /// Returns the value of a cell, or a sentence that says what is wrong with it.
    pub(crate) fn read(&self, cell: &Cell, conventions: Conventions) -> Result<Value, String> {
        match cell {
            Cell::Broken(problem) => Err(problem.clone()),
            Cell::Boolean(value) if self.kinds.overlaps(Kinds::BOOLEAN) => Ok((*value).into()),
            Cell::Number { value, .. } if self.takes_numbers() => parse_json(&value.to_string()),
            Cell::Number { .. } => {
                let plain = Conventions {
                    has_plain_numbers: true,
                    ..Conventions::default()
                };
                self.read_text(&cell.text(), plain)
            }
            _ => self.read_text(&cell.text(), conventions),
        }
    }

    fn read_text(&self, whole_text: &str, conventions: Conventions) -> Result<Value, String> {
        if self.takes_text() {
            return Ok(whole_text.into());
        }

        let text = whole_text.trim();
        if let Some(constant) = self.find_constant(text)? {
            return Ok(constant);
        }
        if self.takes_numbers()
            && let Some(readings) = numbers::read(text)
        {
            return self.choose_number(text, readings, conventions);
        }
        if let Some(format) = self.date_format
            && let Some(readings) = dates::read(text, format)
        {
            return choose_date(text, readings, conventions.dates);
        }
        if self.kinds.overlaps(Kinds::BOOLEAN)
            && let Some(value) = read_boolean(text)
        {
            return Ok(value.into());
        }
        if self.kinds.overlaps(Kinds::NULL) && text.eq_ignore_ascii_case("null") {
            return Ok(Value::Null);
        }

        let takes_json = self.is_file || self.kinds.overlaps(Kinds::LIST.or(Kinds::OBJECT));
        if takes_json && text.starts_with(['[', '{']) {
            // A file's name may start with a bracket too.
            let parsed = parse_json(text);
            if parsed.is_ok() || !self.is_file {
                return parsed;
            }
        }
        if self.is_file {
            return Ok(text.into());
        }

        // Text with a separator may be one item or several, so it has to be JSON.
        if let Some(item) = &self.item
            && !text.contains([',', ';', '|', '\n'])
        {
            return Ok(Value::Array(vec![item.read_text(text, conventions)?]));
        }
        Err(self.mismatch(text))
    }

    /// Finds the listed word that a text is, exactly or else but for its case and its spaces.
    fn find_constant(&self, text: &str) -> Result<Option<Value>, String> {
        let words = || self.constants.iter().filter_map(Value::as_str);
        if words().any(|word| word == text) {
            return Ok(Some(text.into()));
        }

        let lowercase = text.to_lowercase();
        let mut near: Vec<_> = words()
            .filter(|word| word.to_lowercase() == lowercase)
            .collect();

        // Signs and digits tell `A+` from `A-` and `1.1` from `11`, so only words are simplified.
        if near.is_empty() && is_words(text) {
            let simple = simplified(text);
            near.extend(words().filter(|word| is_words(word) && simplified(word) == simple));
        }
        near.sort_unstable();
        near.dedup();
        match near.as_slice() {
            [] => Ok(None),
            [word] => Ok(Some((*word).into())),
            _ => Err(format!(
                "{} fits each of {}",
                quoted(text),
                suggest::listed(near)
            )),
        }
    }

    fn choose_number(
        &self,
        text: &str,
        readings: Readings<String>,
        conventions: Conventions,
    ) -> Result<Value, String> {
        let evidence = conventions.numbers;
        let takes_fractions = self.kinds.overlaps(Kinds::FRACTION);
        let is_plain = conventions.has_plain_numbers && text.parse::<f64>().is_ok();

        let number = match evidence.choose(readings) {
            Ok(number) => number,
            Err([with_point, _]) if evidence.is_empty() && is_plain => with_point,
            // No program writes a count of 1 as `1,000` in a file of this kind.
            Err([with_point, _])
                if evidence.is_empty()
                    && conventions.has_plain_numbers
                    && !takes_fractions
                    && text.contains(',') =>
            {
                with_point
            }
            Err(both) => {
                let mut whole = both.iter().filter(|number| !number.contains('.'));
                match (whole.next(), whole.next()) {
                    (Some(only), None) if !takes_fractions => only.clone(),
                    _ => {
                        let [first, second] = both;
                        return Err(format!(
                            "{} can mean {first} or {second}, and {}; write it without a thousands \
                             separator, or with other than three decimals",
                            quoted(text),
                            evidence.why_undecided()
                        ));
                    }
                }
            }
        };

        // Excel saves a long number as `1.23457E+11`, and its other digits are then lost.
        if !takes_fractions && number.contains(['.', 'e']) {
            return Err(format!(
                "{} is not an integer with all its digits",
                quoted(text)
            ));
        }
        parse_json(&number)
    }

    fn mismatch(&self, text: &str) -> String {
        let shown = quoted(text);
        if !self.constants.is_empty() && !self.takes_numbers() {
            let values = self.constants.iter().map(json::to_text);
            return format!("{shown} is not one of {}", suggest::listed(values));
        }
        if self.date_format.is_some() {
            return format!("{shown} is not a date with a four-digit year, such as `2026-01-31`");
        }
        if self.takes_numbers() && text.ends_with('%') {
            return format!("{shown} has a percent sign; write the number that is meant");
        }

        let kinds = self.kinds.without(Kinds::NULL);
        if kinds.overlaps(Kinds::LIST) {
            format!("{shown} is not a list in JSON, such as `[\"a\", \"b\"]`")
        } else if kinds.overlaps(Kinds::OBJECT) {
            format!("{shown} is not an object in JSON; or give each field a column, as `a.b`")
        } else if kinds == Kinds::BOOLEAN {
            format!("{shown} is not a boolean, such as `true` or `no`")
        } else {
            format!("{shown} is not {kinds}")
        }
    }
}

fn choose_date(
    text: &str,
    readings: Readings<String>,
    evidence: Evidence,
) -> Result<Value, String> {
    match evidence.choose(readings) {
        Ok(date) => Ok(date.into()),
        Err([day_first, _]) if evidence.is_empty() && dates::has_dots(text) => Ok(day_first.into()),
        Err([first, second]) => Err(format!(
            "{} can mean {first} or {second}, and {}; write the year first",
            quoted(text),
            evidence.why_undecided()
        )),
    }
}

fn read_boolean(text: &str) -> Option<bool> {
    let word = text.to_lowercase();
    if TRUE_WORDS.contains(&word.as_str()) {
        Some(true)
    } else if FALSE_WORDS.contains(&word.as_str()) {
        Some(false)
    } else {
        None
    }
}

/// Returns whether a text is letters, with nothing but spaces, `_` and `-` between them.
fn is_words(text: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(char::is_alphabetic);
    text.split([' ', '_', '-']).all(is_word)
}

fn parse_json(text: &str) -> Result<Value, String> {
    json::parse_input(text)
        .map_err(|error| format!("{} {}: {}", quoted(text), error.summary(), error.cause))
}

/// Quotes the start of a cell for a message, on one line.
pub(crate) fn quoted(text: &str) -> String {
    let short = json::shorten(text, MAX_QUOTED_CHARS);
    format!("`{}`", short.replace(['\r', '\n'], " "))
}
