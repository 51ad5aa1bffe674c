//! Refusing, from its tokens alone, what would overflow the stack of minijinja's parser.

use std::ops::Range;

use minijinja::machinery::Token;
use stipule_source::json::MAX_DEPTH;
use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic, Excerpt};

use super::syntax::{expression_tokens, template_tokens};

const MAX_CHARS: usize = 4096;

/// Checks the expression at `range`.
pub(super) fn check_expression(source: &Excerpt, range: Range<usize>) -> Read<()> {
    let text = source.text[range.clone()].trim();
    if text.chars().nth(MAX_CHARS).is_some() {
        let message = format!("the expression is longer than {MAX_CHARS} characters");
        return Err(limit_error(message, source, range.start));
    }
    if text.len() <= MAX_DEPTH {
        return Ok(());
    }

    // The parser guards brackets itself, but recurses freely on `-`, `not` and `else`.
    let mut prefixes = 0;
    let mut elses = 0;
    for (token, _) in expression_tokens(text).map_while(Result::ok) {
        match token {
            Token::Minus | Token::Plus | Token::Ident("not") => prefixes += 1,
            Token::ParenOpen | Token::BracketOpen => {}
            Token::Ident("else") => elses += 1,
            _ => prefixes = 0,
        }
        if prefixes + elses > MAX_DEPTH {
            return Err(too_deep(source, range.start));
        }
    }
    Ok(())
}

/// Checks each tag of a template, and its chains of `elif`.
pub(super) fn check_template(source: &Excerpt) -> Read<()> {
    // This is what has been seen of the latest tag.
    let mut tag = 0..0;
    // The parser nests each `elif` in the branch before it, so one is as deep as an `if`.
    let mut elifs = 0;
    let mut elifs_before_open_ifs = Vec::new();

    for (token, span) in template_tokens(&source.text).map_while(Result::ok) {
        let is_first_in_tag = tag.is_empty();
        if is_first_in_tag {
            match token {
                Token::Ident("if") => elifs_before_open_ifs.push(elifs),
                Token::Ident("elif") => elifs += 1,
                Token::Ident("endif") => elifs = elifs_before_open_ifs.pop().unwrap_or(0),
                _ => {}
            }
        }

        let end = span.end_offset as usize;
        match token {
            Token::VariableStart | Token::BlockStart => {
                check_expression(source, tag)?;
                tag = end..end;
            }
            Token::TemplateData(_) | Token::VariableEnd | Token::BlockEnd => {}
            _ => tag.end = end,
        }

        if elifs_before_open_ifs.len() + elifs > MAX_DEPTH {
            return Err(too_deep(source, tag.start));
        }
    }
    check_expression(source, tag)
}

pub(super) fn too_deep(source: &Excerpt, offset: usize) -> Diagnostic {
    let message = format!("this is nested deeper than {MAX_DEPTH} levels");
    limit_error(message, source, offset)
}

fn limit_error(message: String, source: &Excerpt, offset: usize) -> Diagnostic {
    Diagnostic::error(Code::Limit, message, &source.locate(offset..offset))
}
