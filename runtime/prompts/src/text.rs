//! Measures text.

pub(crate) use stipule_source::one_line;

/// No tokenizer is at hand for every model, so this many characters count as one token.
pub(crate) const CHARS_PER_TOKEN: usize = 4;

/// Estimates how many tokens a text has.
pub fn estimate_tokens(text: &str) -> usize {
    text.chars().count().div_ceil(CHARS_PER_TOKEN)
}
