//! Finds Unicode spaces that YAML does not treat as white space. They come with text that is
//! copied from a web page, a chat or a word processor.

use std::sync::Arc;

use crate::{Code, Diagnostic, Source, Span};

fn is_special_space(character: char) -> bool {
    matches!(
        character,
        '\u{a0}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{205f}' | '\u{3000}'
    )
}

/// Refuses an unquoted scalar that would be a key or a list item if its spaces were ordinary ones.
pub(super) fn check_scalar(span: &Span) -> Result<(), Diagnostic> {
    let text = span.text();
    if !text.contains(is_special_space) {
        return Ok(());
    }

    // The value of a key may well be a sentence that starts with `Note:`.
    let before = &span.source().text()[..span.range().start];
    let follows_key = before.trim_end_matches(' ').ends_with(':');
    if follows_key && !text.starts_with(is_special_space) {
        return Ok(());
    }

    match find_in_structure(text) {
        Some(offset) => Err(special_space_error(&span.part(offset..offset + 1))),
        None => Ok(()),
    }
}

/// Looks for a special space as the cause of a syntax error. The parser notices such an error on
/// the space's line, or on one beside it.
pub(super) fn find_near(source: &Arc<Source>, error: &Span) -> Option<Diagnostic> {
    let mut line_start = 0;
    for (index, line) in source.text().split_inclusive('\n').enumerate() {
        let is_near = error.line().abs_diff(index + 1) <= 1;
        if is_near && let Some(offset) = find_in_structure(line) {
            let start = line_start + offset;
            return Some(special_space_error(&source.span(start..start + 1)));
        }
        line_start += line.len();
    }
    None
}

/// Returns the offset of a special space in a line's indentation, after its `-`, or after the colon
/// of its key.
fn find_in_structure(line: &str) -> Option<usize> {
    let mut rest = line.trim_start_matches([' ', '-']);
    if !rest.starts_with(is_special_space) {
        let after_key = rest.trim_start_matches(is_key_character);
        rest = after_key.strip_prefix(':')?.trim_start_matches(' ');
    }

    if rest.starts_with(is_special_space) {
        Some(line.len() - rest.len())
    } else {
        None
    }
}

fn is_key_character(character: char) -> bool {
    character.is_alphanumeric() || "_-.$/\"'".contains(character)
}

fn special_space_error(space: &Span) -> Diagnostic {
    let character = space.text().chars().next().unwrap_or_default();
    let name = match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
        _ => "a special space",
    };

    let code = u32::from(character);
    let message = format!("this is {name} (U+{code:04X}), which YAML does not treat as a space");
    let help = "replace each one in the file with an ordinary space; \
                if it is part of a value, put that value in quotes";
    Diagnostic::error(Code::Syntax, message, space).help(help)
}
