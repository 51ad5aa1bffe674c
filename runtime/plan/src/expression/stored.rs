//! Expressions in stored runs and published skills that a file can no longer hold.
//!
//! Version 0.1 stopped reading at a stray character after a string, so it took `a == 'x' && b` for
//! `a == 'x'`. Nobody can edit a stored text, so its plan must still be made, but it must not act
//! on half of a condition.

use std::ops::Range;

use stipule_source::yaml::Read;
use stipule_source::{Excerpt, json};

use super::scan::Layout;
use super::tree::{Expr, Kind};
use super::{Expression, lower, syntax};

/// The operators of other languages that can be translated, each with ours.
const OPERATORS: [(&str, &str); 2] = [("&&", " and "), ("||", " or ")];

/// Reads a stored text that does not parse as it stands.
pub(super) fn read(source: Excerpt, layout: Layout) -> Read<Expression> {
    let checked_root = layout.parse(&source, lower::parse_start)?;
    let as_checked = Expression::new(source, checked_root);

    let source = translate_operators(&as_checked.source, layout);
    let root = layout.parse(&source, parse_or_fail_later)?;
    Ok(Expression {
        source,
        root,
        as_checked: Some(Box::new(as_checked)),
    })
}

fn translate_operators(source: &Excerpt, layout: Layout) -> Excerpt {
    let mut text = String::new();
    let mut copied = 0;

    for range in layout.expressions(source) {
        let code = syntax::without_strings(&source.text[range.clone()]);
        for (offset, _) in code.char_indices() {
            let at = range.start + offset;
            let operator = OPERATORS
                .iter()
                .find(|(theirs, _)| code[offset..].starts_with(theirs));
            if let Some((theirs, ours)) = operator
                && at >= copied
            {
                text.push_str(&source.text[copied..at]);
                text.push_str(ours);
                copied = at + theirs.len();
            }
        }
    }

    text.push_str(&source.text[copied..]);
    Excerpt {
        text: text.into(),
        span: source.span.clone(),
    }
}

/// Parses an expression, or else returns a node that fails when it is evaluated.
fn parse_or_fail_later(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    let error = match lower::parse(source, range.clone()) {
        Ok(expr) => return Ok(expr),
        Err(error) => error,
    };

    let quoted = json::shorten(source.text[range.clone()].trim(), 100);
    let mut reason = error.message;
    if let Some(help) = error.help {
        reason += &format!(" ({help})");
    }
    let message = format!(
        "only the start of the stored expression `{quoted}` can be read: {reason}; correct it in \
         its file, and start a new run"
    );
    Ok(Expr::new(Kind::Malformed(message), range))
}
