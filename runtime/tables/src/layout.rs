//! What the columns of a batch and those of eval cases mean.

use stipule_contracts::Schema;
use stipule_contracts::schema::Kinds;
use stipule_source::suggest;

use crate::cells::{CellType, quoted};
use crate::field::{Field, simplified};
use crate::results::RUN_COLUMNS;
use crate::shape::Shape;

/// The keys of a case that a column can fill, other than `input` and `expect`.
const CASE_KEYS: [(&str, Kinds); 10] = [
    ("name", Kinds::STRING),
    ("judge", Kinds::STRING),
    ("assert", Kinds::STRING),
    ("capabilities", Kinds::OBJECT),
    ("calls", Kinds::LIST),
    ("scope", Kinds::OBJECT),
    ("findings", Kinds::OBJECT),
    ("step", Kinds::STRING),
    ("stack", Kinds::STRING),
    ("specialization", Kinds::OBJECT),
];
const EXPECT_WORDS: [&str; 3] = ["expect", "expected", "output"];

/// What the records of a table are.
#[derive(Clone, Copy)]
pub enum Layout<'a> {
    /// Each row is an input, which may have a schema. A column is `x` or `input.x`.
    Inputs(Option<&'a Schema>),
    /// Each row is an eval case. A column is `x`, `input.x`, `expect.y` or another key of a case.
    Cases {
        /// The schema of the skill's input.
        input: &'a Schema,
        /// The schema of the skill's output.
        output: &'a Schema,
    },
}

impl<'a> Layout<'a> {
    fn input(self) -> Shape<'a> {
        match self {
            Self::Inputs(schema) => Shape::of(schema),
            Self::Cases { input, .. } => Shape::of(Some(input)),
        }
    }

    /// Returns the kinds of value that a record may be.
    pub(crate) fn record_kinds(self) -> Kinds {
        match self {
            Self::Inputs(_) => self.input().kinds(),
            Self::Cases { .. } => Kinds::OBJECT,
        }
    }

    /// Returns the names of the columns that a header is recognised by.
    pub(crate) fn known_columns(self) -> Vec<String> {
        let mut names: Vec<_> = self
            .input()
            .declared()
            .into_iter()
            .map(str::to_owned)
            .collect();
        if let Self::Cases { output, .. } = self {
            for name in Shape::of(Some(output)).declared() {
                names.push(format!("expect.{name}"));
            }
        }
        names
    }

    /// Returns the field of each header, or what is wrong with it. An extra column has no field.
    pub(crate) fn fields(self, headers: &[String]) -> Vec<Result<Option<Field>, String>> {
        let input = self.input();
        let mut prefixed = Vec::new();
        for header in headers {
            prefixed.extend(after_word(header, &["input"]).map(simplified));
        }

        let mut fields = Vec::new();
        for header in headers {
            // Beside `input.name`, a bare `name` cannot be the input's.
            let is_taken = prefixed.contains(&simplified(header));
            fields.push(match self {
                Self::Inputs(_) if is_taken && RUN_COLUMNS.contains(&header.as_str()) => Ok(None),
                Self::Inputs(_) => input_field(&input, header),
                Self::Cases { .. } if is_taken && case_key(header).is_some() => {
                    Ok(case_key(header))
                }
                Self::Cases { output, .. } => self.case_field(&Shape::of(Some(output)), header),
            });
        }
        fields
    }

    fn case_field(self, output: &Shape<'_>, header: &str) -> Result<Option<Field>, String> {
        let input = self.input();
        let of_input = input_field(&input, header)?.map(|field| field.under("input"));
        if of_input.as_ref().is_some_and(|field| field.is_declared) {
            return Ok(of_input);
        }
        if let Some(field) = case_key(header) {
            return Ok(Some(field));
        }

        let simple = simplified(header);
        if simple == "input" {
            return Ok(Some(Field::whole(input.cell_type()).under("input")));
        }
        if EXPECT_WORDS.contains(&simple.as_str()) {
            return Ok(Some(Field::whole(output.cell_type()).under("expect")));
        }
        if let Some(capability) = header.strip_prefix("capabilities.") {
            let result = CellType::of(Kinds::ANY.without(Kinds::STRING));
            return Ok(Some(
                Field::whole(result).under(capability).under("capabilities"),
            ));
        }

        let expected_name = after_word(header, &EXPECT_WORDS);
        for name in [Some(header), expected_name].into_iter().flatten() {
            if let Some(mut field) = Field::find(output, name)?
                && (field.is_declared || Some(name) == expected_name)
            {
                // An empty cell expects nothing.
                field.is_required = false;
                return Ok(Some(field.under("expect")));
            }
        }

        // A misspelled column must not be dropped, or its cases would pass without being checked.
        let mut known = self.known_columns();
        known.extend(output.declared().into_iter().map(str::to_owned));
        known.extend(["judge".to_owned(), "assert".to_owned()]);
        let is_prefixed = expected_name.is_some() || after_word(header, &["input"]).is_some();
        if of_input.is_none() && (is_prefixed || suggest::closest(header, &known).is_some()) {
            let advice = suggest::advice(header, &known).unwrap_or_default();
            return Err(format!(
                "the column {} names no field; {advice}",
                quoted(header)
            ));
        }
        Ok(of_input)
    }
}

fn input_field(input: &Shape<'_>, header: &str) -> Result<Option<Field>, String> {
    let field = Field::find(input, header)?;
    if field.as_ref().is_some_and(|field| field.is_declared) {
        return Ok(field);
    }
    let Some(name) = after_word(header, &["input"]) else {
        return Ok(field);
    };

    // Where no schema says otherwise, `input_file` is a name of its own.
    let inner = Field::find(input, name)?;
    if header.starts_with("input.") || inner.as_ref().is_some_and(|field| field.is_declared) {
        return Ok(inner);
    }
    Ok(field)
}

fn case_key(header: &str) -> Option<Field> {
    let simple = simplified(header);
    let (key, kinds) = CASE_KEYS.into_iter().find(|(key, _)| *key == simple)?;
    Some(Field::whole(CellType::of(kinds)).under(key))
}

/// Returns the rest of a header that starts with one of `words`, as `y` of `expect.y`.
fn after_word<'h>(header: &'h str, words: &[&str]) -> Option<&'h str> {
    let (first, rest) = header.split_once(['.', ' ', '_', ':'])?;
    let is_known = words.iter().any(|word| first.eq_ignore_ascii_case(word));
    is_known.then_some(rest.trim())
}
