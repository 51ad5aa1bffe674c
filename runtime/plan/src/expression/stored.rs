//! Expressions in stored runs and published skills that a file can no longer hold.
//!
//! Version 0.1 stopped reading at a stray character after a string, so `a == 'x' && b` passed as `a
//! == 'x'`. Nobody can edit a stored text, so its plan must still be made, but it must not act on
//! half of a condition.

use std::ops::Range;

use stipule_contracts::yaml::Read;
use stipule_contracts::{Excerpt, json};

use super::scan::Layout;
use super::tree::{Expr, Kind};
use super::{Expression, lower, syntax};

const OPERATORS: [(&str, &str); 2] = [("&&", " and "), ("||", " or ")];

/// Reads a stored text that does not parse as it stands.
pub(super) fn read(source: Excerpt, layout: Layout) -> Read<Expression> {
    let as_checked = Expression {
        root: layout.parse(&source, lower::parse_start)?,
        source,
        as_checked: None,
    };

    let source = with_our_operators(&as_checked.source, layout);
    let root = layout.parse(&source, parse_or_fail_later)?;
    Ok(Expression {
        source,
        root,
        as_checked: Some(Box::new(as_checked)),
    })
}

fn with_our_operators(source: &Excerpt, layout: Layout) -> Excerpt {
    let mut text = String::new();
    let mut done = 0;

    for range in layout.expressions(source) {
        let code = syntax::without_strings(&source.text[range.clone()]);
        for (offset, _) in code.char_indices() {
            let at = range.start + offset;
            let operator = OPERATORS
                .iter()
                .find(|(theirs, _)| code[offset..].starts_with(theirs));
            if let Some((theirs, ours)) = operator
                && at >= done
            {
                text.push_str(&source.text[done..at]);
                text.push_str(ours);
                done = at + theirs.len();
            }
        }
    }

    text.push_str(&source.text[done..]);
    Excerpt {
        text: text.into(),
        span: source.span.clone(),
    }
}

fn parse_or_fail_later(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    lower::parse(source, range.clone()).or_else(|error| {
        let quoted = json::shorten(source.text[range.clone()].trim(), 100);
        let advice = error.help.map(|help| format!(" ({help})")).unwrap_or_default();
        let message = format!(
            "only the start of the stored expression `{quoted}` can be read: {}{advice}; correct it in its file, and start a new run",
            error.message
        );
        Ok(Expr { kind: Kind::Malformed(message), range })
    })
}
