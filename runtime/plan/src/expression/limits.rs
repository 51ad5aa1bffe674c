//! Refusing, from its tokens alone, what would overflow the stack of minijinja's parser.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use stipule_contracts::json::MAX_DEPTH;
use stipule_contracts::yaml::Read;
use stipule_contracts::{Code, Diagnostic, Excerpt};

const MAX_CHARS: usize = 4096;

/// Checks the expression at `range`.
pub(super) fn expression(source: &Excerpt, range: Range<usize>) -> Read<()> {
    let text = source.text[range.clone()].trim();
    if text.chars().nth(MAX_CHARS).is_some() {
        return Err(limit(
            format!("the expression is longer than {MAX_CHARS} characters"),
            source,
            range.start,
        ));
    }
    if text.len() <= MAX_DEPTH {
        return Ok(());
    }
    // The parser guards brackets itself, but recurses freely on `-`, `not` and `else`.
    let (mut prefixes, mut choices) = (0, 0);
    for (token, _) in tokenize(text, true, SyntaxConfig::default()).map_while(Result::ok) {
        match token {
            Token::Minus | Token::Plus | Token::Ident("not") => prefixes += 1,
            Token::ParenOpen | Token::BracketOpen => {}
            Token::Ident("else") => choices += 1,
            _ => prefixes = 0,
        }
        if prefixes + choices > MAX_DEPTH {
            return Err(too_deep(source, range.start));
        }
    }
    Ok(())
}

/// Checks each tag of a template, and its chains of `elif`.
pub(super) fn template(source: &Excerpt) -> Read<()> {
    let (mut tag, mut open_ifs, mut branches) = (0..0, Vec::new(), 0);
    for (token, span) in
        tokenize(&source.text, false, SyntaxConfig::default()).map_while(Result::ok)
    {
        let (end, is_keyword) = (span.end_offset as usize, tag.is_empty());
        match token {
            Token::Ident("if") if is_keyword => open_ifs.push(branches),
            Token::Ident("elif") if is_keyword => branches += 1,
            Token::Ident("endif") if is_keyword => branches = open_ifs.pop().unwrap_or(0),
            _ => {}
        }
        match token {
            Token::VariableStart | Token::BlockStart => {
                expression(source, std::mem::replace(&mut tag, end..end))?
            }
            Token::TemplateData(_) | Token::VariableEnd | Token::BlockEnd => {}
            _ => tag.end = end,
        }
        if open_ifs.len() + branches > MAX_DEPTH {
            return Err(too_deep(source, tag.start));
        }
    }
    expression(source, tag)
}

pub(super) fn too_deep(source: &Excerpt, at: usize) -> Diagnostic {
    limit(
        format!("this is nested deeper than {MAX_DEPTH} levels"),
        source,
        at,
    )
}

fn limit(message: String, source: &Excerpt, at: usize) -> Diagnostic {
    Diagnostic::error(Code::Limit, message, &source.locate(at..at))
}
