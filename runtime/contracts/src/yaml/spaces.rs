//! Spaces that YAML takes for letters. They come with text that is copied from a web page, a chat
//! or a word processor.

use std::sync::Arc;

use crate::{Code, Diagnostic, Source, Span};

fn is_odd_space(character: char) -> bool {
    matches!(
        character,
        '\u{a0}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{205f}' | '\u{3000}'
    )
}

/// Refuses an unquoted scalar that is one only because a space in it does not separate.
pub(super) fn check_scalar(span: &Span) -> Result<(), Diagnostic> {
    let text = span.text();
    if !text.contains(is_odd_space) {
        return Ok(());
    }

    // After its key, `Note:` may well start a sentence.
    let before = span.source().text()[..span.range().start].trim_end_matches(' ');
    let offset = if before.ends_with(':') && !text.starts_with(is_odd_space) {
        None
    } else {
        in_structure(text)
    };
    match offset {
        Some(offset) => Err(refuse(&span.part(offset..offset + 1))),
        None => Ok(()),
    }
}

/// Looks for such a space as the cause of a syntax error, which the parser notices on that line or
/// one beside it.
pub(super) fn near(source: &Arc<Source>, error: &Span) -> Option<Diagnostic> {
    let mut offset = 0;
    for (index, line) in source.text().split_inclusive('\n').enumerate() {
        if error.line().abs_diff(index + 1) <= 1
            && let Some(found) = in_structure(line)
        {
            return Some(refuse(&source.span(offset + found..offset + found + 1)));
        }
        offset += line.len();
    }
    None
}

/// Returns the offset of an odd space in a line's indentation, after its `-`, or after the colon of
/// its key.
fn in_structure(line: &str) -> Option<usize> {
    let mut rest = line.trim_start_matches([' ', '-']);
    if !rest.starts_with(is_odd_space) {
        let after_key =
            rest.trim_start_matches(|c: char| c.is_alphanumeric() || "_-.$/\"'".contains(c));
        rest = after_key.strip_prefix(':')?.trim_start_matches(' ');
    }
    rest.starts_with(is_odd_space)
        .then(|| line.len() - rest.len())
}

fn refuse(space: &Span) -> Diagnostic {
    let code = space.text().chars().next().map_or(0, u32::from);
    let name = if matches!(code, 0xA0 | 0x2007 | 0x202F) {
        "a no-break space"
    } else {
        "a special space"
    };
    Diagnostic::error(
        Code::Syntax,
        format!("this is {name} (U+{code:04X}), which YAML does not take for a space"),
        space,
    )
    .help("replace each one in the file with an ordinary space; if it is part of a value, put that value in quotes")
}
