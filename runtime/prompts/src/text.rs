//! Measures and flattens text.

/// No tokenizer is at hand for every model, so this many characters count as one token.
pub(crate) const CHARS_PER_TOKEN: usize = 4;

/// Estimates how many tokens a text has.
pub fn estimate_tokens(text: &str) -> usize {
    text.chars().count().div_ceil(CHARS_PER_TOKEN)
}

/// Trims a text, and replaces each run of whitespace and control characters with one space.
pub(crate) fn one_line(text: &str) -> String {
    let words: Vec<_> = text
        .split(|character: char| character.is_whitespace() || character.is_control())
        .filter(|word| !word.is_empty())
        .collect();
    words.join(" ")
}
