//! Finding `${{ … }}` in text.

use std::ops::Range;

use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic, Excerpt};

use super::tree::{Expr, Kind};

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

/// Parses the expression at a range of a text.
type Parser = fn(&Excerpt, Range<usize>) -> Read<Expr>;

/// How expressions stand in a text.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// Each `${{ … }}` is an expression.
    Embedded,
    /// The whole text is one expression, with or without `${{ }}`.
    Bare,
}

impl Layout {
    pub(super) fn parse(self, source: &Excerpt, parser: Parser) -> Read<Expr> {
        match self {
            Self::Embedded => parse_embedded(source, parser),
            Self::Bare => parse_bare(source, parser),
        }
    }

    /// Returns the ranges of the text that hold expressions.
    pub(super) fn expressions(self, source: &Excerpt) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        if matches!(self, Self::Bare) {
            ranges.push(0..source.text.len());
            return ranges;
        }

        let mut scanned = 0;
        while let Some(open) = next_opening(&source.text, scanned)
            && let Ok(inner) = inner_range(source, open)
        {
            scanned = inner.end + CLOSE.len();
            ranges.push(inner);
        }
        ranges
    }
}

fn parse_embedded(source: &Excerpt, parser: Parser) -> Read<Expr> {
    let text = &*source.text;
    let literal = |range: Range<usize>| Expr::literal(&text[range.clone()], range);
    let mut parts = Vec::new();
    let mut scanned = 0;

    while let Some(open) = next_opening(text, scanned) {
        let inner = inner_range(source, open)?;
        let end = inner.end + CLOSE.len();
        let expr = parser(source, inner)?;

        // YAML's block scalars end in a newline that their authors do not mean.
        let stands_alone = open == 0 && matches!(&text[end..], "" | "\n");
        if stands_alone {
            return Ok(expr);
        }
        parts.push(literal(scanned..open));
        parts.push(expr.into_text_part());
        scanned = end;
    }

    if parts.is_empty() {
        return Ok(literal(0..text.len()));
    }
    parts.push(literal(scanned..text.len()));
    Ok(Expr::new(Kind::Text(parts), 0..text.len()))
}

/// Returns the plain text before, between and after the expressions.
pub(super) fn around_expressions(source: &Excerpt) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut scanned = 0;
    for inner in Layout::Embedded.expressions(source) {
        pieces.push(&source.text[scanned..inner.start - OPEN.len()]);
        scanned = inner.end + CLOSE.len();
    }

    pieces.push(&source.text[scanned..]);
    pieces
}

fn parse_bare(source: &Excerpt, parser: Parser) -> Read<Expr> {
    let text = &*source.text;
    let start = text.len() - text.trim_start().len();
    if !text[start..].starts_with(OPEN) {
        return parser(source, 0..text.len());
    }

    let inner = inner_range(source, start)?;
    // As text, `${{ a }} and ${{ b }}` would always hold.
    if !text[inner.end + CLOSE.len()..].trim().is_empty() {
        let message = "a condition must be a single expression";
        let error = Diagnostic::error(Code::InvalidExpression, message, &source.span);
        return Err(error.help("put the whole condition inside one `${{ }}`, or remove the braces"));
    }
    parser(source, inner)
}

/// Returns the offset of the first `${{` at or after `from`.
fn next_opening(text: &str, from: usize) -> Option<usize> {
    Some(from + text[from..].find(OPEN)?)
}

/// Returns what lies between the `${{` at `open` and its `}}`. Braces inside a string or an object
/// do not close it.
fn inner_range(source: &Excerpt, open: usize) -> Read<Range<usize>> {
    let start = open + OPEN.len();
    let rest = &source.text.as_bytes()[start..];
    let mut open_objects: usize = 0;
    let mut quote = None;
    let mut is_escaped = false;

    for (offset, &byte) in rest.iter().enumerate() {
        if let Some(opening) = quote {
            if byte == opening && !is_escaped {
                quote = None;
            }
            is_escaped = byte == b'\\' && !is_escaped;
            continue;
        }

        match byte {
            b'"' | b'\'' => quote = Some(byte),
            b'{' => open_objects += 1,
            b'}' if open_objects > 0 => open_objects -= 1,
            b'}' if rest.get(offset + 1) == Some(&b'}') => return Ok(start..start + offset),
            _ => {}
        }
    }

    let message = "this `${{` is never closed by `}}`";
    let span = source.locate(open..start);
    let mut error = Diagnostic::error(Code::InvalidExpression, message, &span);
    if quote.is_some() {
        error = error.help("a quote inside the expression is never closed");
    }
    Err(error)
}
