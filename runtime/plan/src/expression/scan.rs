//! Finding `${{ … }}` in text.

use std::ops::Range;

use stipule_contracts::yaml::Read;
use stipule_contracts::{Code, Diagnostic, Excerpt};

use super::tree::{Expr, Kind};

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

/// Parses the expression at a range of a text.
type Parser = fn(&Excerpt, Range<usize>) -> Read<Expr>;

/// How expressions stand in a text.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// Each `${{ … }}` is one.
    Embedded,
    /// The whole text is one, with or without `${{ }}`.
    Bare,
}

impl Layout {
    pub(super) fn parse(self, source: &Excerpt, parser: Parser) -> Read<Expr> {
        match self {
            Self::Embedded => embedded(source, parser),
            Self::Bare => bare(source, parser),
        }
    }

    /// Returns the ranges of the text that hold expressions.
    pub(super) fn expressions(self, source: &Excerpt) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        if matches!(self, Self::Bare) {
            ranges.push(0..source.text.len());
            return ranges;
        }

        let mut done = 0;
        while let Some(inner) = source.text[done..]
            .find(OPEN)
            .and_then(|at| inner_range(source, done + at).ok())
        {
            done = inner.end + CLOSE.len();
            ranges.push(inner);
        }
        ranges
    }
}

fn embedded(source: &Excerpt, parser: Parser) -> Read<Expr> {
    let text = &*source.text;
    let literal = |range: Range<usize>| Expr {
        kind: Kind::Literal(text[range.clone()].into()),
        range,
    };
    let mut parts = Vec::new();
    let mut done = 0;

    while let Some(open) = text[done..].find(OPEN).map(|at| done + at) {
        let inner = inner_range(source, open)?;
        let end = inner.end + CLOSE.len();
        let expr = parser(source, inner)?;
        // YAML's block scalars end in a newline that their authors do not mean.
        if open == 0 && matches!(&text[end..], "" | "\n") {
            return Ok(expr);
        }
        parts.extend([literal(done..open), expr.in_text()]);
        done = end;
    }

    if parts.is_empty() {
        return Ok(literal(0..text.len()));
    }
    parts.push(literal(done..text.len()));
    Ok(Expr {
        kind: Kind::Text(parts),
        range: 0..text.len(),
    })
}

pub(super) fn around_expressions(source: &Excerpt) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut done = 0;
    for inner in Layout::Embedded.expressions(source) {
        pieces.push(&source.text[done..inner.start - OPEN.len()]);
        done = inner.end + CLOSE.len();
    }

    pieces.push(&source.text[done..]);
    pieces
}

fn bare(source: &Excerpt, parser: Parser) -> Read<Expr> {
    let text = &*source.text;
    let start = text.len() - text.trim_start().len();
    if !text[start..].starts_with(OPEN) {
        return parser(source, 0..text.len());
    }

    let inner = inner_range(source, start)?;
    // As text, `${{ a }} and ${{ b }}` would always hold.
    if !text[inner.end + CLOSE.len()..].trim().is_empty() {
        return Err(Diagnostic::error(
            Code::InvalidExpression,
            "a condition is one expression",
            &source.span,
        )
        .help("put all of it inside one `${{ }}`, or leave the braces out"));
    }
    parser(source, inner)
}

/// What lies between the `${{` at `open` and its `}}`, which is not one inside a string or an
/// object.
fn inner_range(source: &Excerpt, open: usize) -> Read<Range<usize>> {
    let start = open + OPEN.len();
    let rest = &source.text.as_bytes()[start..];
    let (mut depth, mut quote, mut escaped) = (0_usize, None, false);
    for (at, &byte) in rest.iter().enumerate() {
        match (quote, byte) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), b'\\') => escaped = true,
            (Some(opening), _) if byte == opening => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'}') if depth == 0 && rest.get(at + 1) == Some(&b'}') => {
                return Ok(start..start + at);
            }
            (None, b'{') => depth += 1,
            (None, b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    let error = Diagnostic::error(
        Code::InvalidExpression,
        "this `${{` is never closed by `}}`",
        &source.locate(open..start),
    );
    Err(if quote.is_some() {
        error.help("a quote inside it is left open")
    } else {
        error
    })
}
