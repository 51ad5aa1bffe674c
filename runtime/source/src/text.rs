//! Flattens text.

/// Trims a text, and replaces each run of whitespace and control characters with one space.
pub fn one_line(text: &str) -> String {
    let words: Vec<_> = text
        .split(|character: char| character.is_whitespace() || character.is_control())
        .filter(|word| !word.is_empty())
        .collect();
    words.join(" ")
}
