//! Quotes what the other side of a call has sent, for an error message.

use stipule_source::json;
use stipule_support::Redactor;

const MAX_QUOTED_CHARS: usize = 500;

/// Returns the start of a text. It is redacted before it is cut, since half a secret would not be
/// found.
pub(crate) fn quote(text: &str, redactor: &Redactor) -> String {
    json::shorten(redactor.redact(text).trim(), MAX_QUOTED_CHARS)
}

/// Returns the quote after a colon, or nothing if the text is blank.
pub(crate) fn quote_after_colon(text: &str, redactor: &Redactor) -> String {
    after_colon(&quote(text, redactor))
}

/// Returns a detail after a colon, or nothing if it is empty.
pub(crate) fn after_colon(detail: &str) -> String {
    if detail.is_empty() {
        String::new()
    } else {
        format!(": {detail}")
    }
}
