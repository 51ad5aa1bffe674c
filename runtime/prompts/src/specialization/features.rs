//! Finds the names of the features that a template's text introduces, and mentions of them.
//!
//! A name is a few words in lower case and in the singular, so that `**Records**` matches `record`.

use std::collections::HashSet;

use super::template::{Item, Section, is_bullet};

/// A longer lead is a sentence, and no name.
const MAX_NAME_WORDS: usize = 5;
/// A lead's name ends before any of these, as in "Signals for state".
const NAME_ENDS: [&str; 3] = [" (", " for ", " by default"];
/// These words after a name only say what kind of thing it is, as in "var keyword".
const KIND_WORDS: [&str; 7] = [
    "directive",
    "keyword",
    "macro",
    "operator",
    "pattern",
    "stable",
    "syntax",
];
/// A lead with one of these words introduces nothing, as in "No generics" or "Improved errors".
const NON_INTRODUCING_WORDS: [&str; 9] = [
    "avoid",
    "enhanced",
    "improved",
    "improvement",
    "migration",
    "no",
    "not",
    "removed",
    "replace",
];
/// A name that has only these words is about programming in general, whatever guard it is under.
const GENERAL_WORDS: &str = "annotation assert async caching class component composition config \
    configuration connect constraint constructor data dto effect error event exception fetching \
    function group handling image immutable injection input label lazy loading management \
    metadata mock null output parallel parameter pattern performance print profile prop resource \
    route scenario schema security state structure test testing type use validation";

/// The words of one feature's name.
pub(super) type Name = Vec<String>;

/// Returns the names that an item introduces: its bold lead, and the identifiers that it quotes.
pub(super) fn introduced_by(item: &Item) -> Vec<Name> {
    let (lead, explanation) = split_lead(&item.text).unwrap_or(("", &item.text));
    if words(lead)
        .iter()
        .any(|word| NON_INTRODUCING_WORDS.contains(&word.as_str()))
    {
        return Vec::new();
    }

    let mut names = in_label(lead);
    names.extend(quoted_in(lead));
    if item.section == Section::Code {
        // One word before an example is only a caption, unless the code has that word too.
        let code = words(explanation);
        names.retain(|name| name.len() > 1 || code.contains(&name[0]));
    }

    for code in explanation.split('`').skip(1).step_by(2) {
        if is_identifier(code) {
            names.push(words(code));
        }
    }
    names.retain(|name| is_specific(name));
    names
}

/// Returns the names in a lead or a heading: the phrase itself, and each identifier in it.
pub(super) fn in_label(mut label: &str) -> Vec<Name> {
    for end in NAME_ENDS {
        if let Some((before, _)) = label.split_once(end) {
            label = before;
        }
    }

    let mut phrase = words(label.trim_start_matches("Use "));
    phrase.pop_if(|last| KIND_WORDS.contains(&last.as_str()));
    phrase.pop_if(|last| last == "(");

    let mut names = vec![phrase];
    for word in label.split([' ', '/', '`']) {
        if is_identifier(word) {
            names.push(words(word));
        }
    }
    names.retain(|name| is_specific(name));
    names
}

/// Returns whether a text mentions one of the names.
pub(super) fn mentions(text: &str, names: &HashSet<Name>) -> bool {
    if names.is_empty() {
        return false;
    }
    if quoted_in(text).any(|name| names.contains(&name)) {
        return true;
    }
    let words = words(text);
    (1..=MAX_NAME_WORDS).any(|length| words.windows(length).any(|phrase| names.contains(phrase)))
}

/// Returns the code that a text quotes. Each name keeps its backticks, since a keyword such as
/// `var` or `with` may also be an ordinary word.
fn quoted_in(text: &str) -> impl Iterator<Item = Name> {
    let quoted = text.split('`').skip(1).step_by(2);
    quoted.map(|code| vec![format!("`{code}`")])
}

/// Splits a bullet such as `- **Lead**: explanation`. No letter may come before the lead.
pub(super) fn split_lead(text: &str) -> Option<(&str, &str)> {
    let (before, rest) = text.split_once("**")?;
    if !is_bullet(text) || before.contains(char::is_alphabetic) {
        return None;
    }
    rest.split_once("**")
}

fn is_specific(name: &[String]) -> bool {
    let is_general = |word: &String| GENERAL_WORDS.split(' ').any(|general| general == word);
    name.len() <= MAX_NAME_WORDS && !name.iter().all(is_general)
}

/// Returns whether a text is one name that only code would have, such as `List.of()` or `$state`.
fn is_identifier(text: &str) -> bool {
    let name = text.trim_end_matches("()");
    let is_one_name = name
        .chars()
        .all(|character| character.is_alphanumeric() || "$@_.:".contains(character));
    if !is_one_name || name.starts_with(|first: char| first.is_numeric() || first == '.') {
        return false;
    }

    let is_camel_case = name
        .as_bytes()
        .windows(2)
        .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    is_camel_case
        || text
            .trim_end_matches([':', '.'])
            .contains(['$', '@', '_', '.', ':', '('])
}

/// Splits a text into words. The `(` of a call is a word too, which tells `use()` from "use".
fn words(text: &str) -> Vec<String> {
    let is_separator =
        |character: char| !character.is_alphanumeric() && !"$@_-".contains(character);

    let mut words = Vec::new();
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator).trim_matches('-');
        if word.is_empty() {
            continue;
        }
        words.push(singular(&word.to_lowercase()).to_owned());
        if piece.ends_with('(') {
            words.push("(".to_owned());
        }
    }
    words
}

fn singular(word: &str) -> &str {
    if word.ends_with("sses") {
        return &word[..word.len() - "es".len()];
    }
    if word.len() <= 3 || word.ends_with("ss") {
        return word;
    }
    word.strip_suffix('s').unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_keyword_is_mentioned_only_where_it_is_quoted() {
        let names = quoted_in("Local `with` blocks").collect();

        assert!(mentions("- [ ] Use `with` for files", &names));
        assert!(!mentions("- [ ] Test with real data", &names));
    }
}
