//! The errors of validation, with advice for the values that only look right.

use std::fmt;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use stipule_source::json::{self, LongInteger};

use crate::instant;

const MAX_MESSAGE_CHARS: usize = 500;

/// One way in which a value breaks a schema.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The JSON pointer of the part of the value that is wrong.
    pub pointer: String,
    /// What is wrong with that part.
    pub message: String,
}

impl From<&ValidationError<'_>> for Violation {
    fn from(error: &ValidationError<'_>) -> Self {
        let with_brief_value = error.masked_with(json::brief(error.instance()));
        let mut message = json::shorten(&with_brief_value.to_string(), MAX_MESSAGE_CHARS);
        if let Some(advice) = advice(error) {
            message = format!("{message} ({advice})");
        }

        Self {
            pointer: error.instance_path().to_string(),
            message,
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pointer.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "{}: {}", self.pointer, self.message)
        }
    }
}

/// The ways in which one value breaks a schema.
#[derive(Clone, Debug)]
pub struct Violations(pub Vec<Violation>);

impl fmt::Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        f.write_str(&messages.join("; "))
    }
}

impl std::error::Error for Violations {}

/// Explains why a string is refused although it looks right to the one who sent it.
fn advice(error: &ValidationError<'_>) -> Option<String> {
    let text = error.instance().as_str()?;
    let is_oversized_integer = matches!(LongInteger::read(text), Some(LongInteger::Oversized(_)));

    match error.kind() {
        ValidationErrorKind::Format { format } if format == "date-time" => {
            Some(date_time_advice(text))
        }
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            context.iter().flatten().find_map(advice)
        }
        ValidationErrorKind::Type { .. } if is_oversized_integer => {
            let advice = "this integer does not fit in 64 bits, \
                          so give it `type: string` and send it as a string";
            Some(advice.to_owned())
        }
        _ => None,
    }
}

fn date_time_advice(text: &str) -> String {
    let mut local = text.replacen(' ', "T", 1);
    let lacks_only_offset = instant::sort_key(&format!("{local}Z")).is_some();
    if !lacks_only_offset {
        let advice = r#"write it as in "2026-03-01T10:00:00Z" or "2026-03-01T10:00:00+02:00""#;
        return advice.to_owned();
    }

    let lacks_seconds = local.matches(':').count() == 1;
    if lacks_seconds {
        local.push_str(":00");
    }
    format!(
        "it has no offset from UTC; write \"{local}Z\" for UTC, or one such as \"{local}+02:00\""
    )
}
