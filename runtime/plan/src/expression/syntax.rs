//! Making sure that all of a text is parsed, and saying what to write where it cannot be.

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;

/// What people write out of habit from other languages, and what to write here.
const HABITS: &[(&str, &str)] = &[
    ("&&", "`and`"),
    ("||", "`or`"),
    ("===", "`==`"),
    ("!==", "`!=`"),
    ("??", "`| default(…)`"),
    ("?.", "`.`, which returns null if the value is null"),
    ("?", "`a if test else b`"),
    ("${{", "the expression without `${{ }}`"),
    ("{{", "the expression without `{{ }}`"),
    ("${", "the expression without `${ }`"),
    ("‘", "a straight quote, `'`"),
    ("’", "a straight quote, `'`"),
    ("“", "a straight quote, `\"`"),
    ("”", "a straight quote, `\"`"),
    ("&", "`and`"),
    (";", "one expression, joined by `and`"),
    (" = ", "`==`"),
];

type Lexed<'a> = Result<(Token<'a>, Span), minijinja::Error>;

pub(super) fn expression_tokens(text: &str) -> impl Iterator<Item = Lexed<'_>> {
    let in_expression = true;
    tokenize(text, in_expression, SyntaxConfig::default())
}

pub(super) fn template_tokens(text: &str) -> impl Iterator<Item = Lexed<'_>> {
    let in_expression = false;
    tokenize(text, in_expression, SyntaxConfig::default())
}

/// Fails on the first part of an expression that is no token.
///
/// minijinja's parser cannot be left to do this. When it looks past a string for a second string,
/// it discards the tokenizer's error, and then takes the text to have ended there.
pub(super) fn check_expression(text: &str) -> Result<(), minijinja::Error> {
    for token in expression_tokens(text) {
        token?;
    }
    Ok(())
}

/// Fails on the first part of a template that is no token, for the same reason.
pub(super) fn check_template(text: &str) -> Result<(), minijinja::Error> {
    for token in template_tokens(text) {
        token?;
    }
    Ok(())
}

/// Returns advice for a malformed expression, if it shows a habit from another language.
pub(super) fn hint(text: &str) -> Option<String> {
    let code = without_strings(text);
    if let Some((habit, instead)) = HABITS.iter().find(|(habit, _)| code.contains(habit)) {
        return Some(format!("instead of `{}`, write {instead}", habit.trim()));
    }

    if code.contains(['\u{a0}', '\u{202f}']) {
        return Some(
            "the expression contains a no-break space; replace it with an ordinary space"
                .to_owned(),
        );
    }
    if code.replace("!=", "").contains('!') {
        return Some("instead of `!`, write `not`".to_owned());
    }
    if code.contains('#') {
        return Some("an expression cannot contain a comment".to_owned());
    }
    None
}

/// Blanks out what is between quotes. Every other byte stays where it is.
pub(super) fn without_strings(text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    let mut quote = None;
    let mut is_escaped = false;

    for character in text.chars() {
        match quote {
            None => {
                if matches!(character, '"' | '\'') {
                    quote = Some(character);
                }
                code.push(character);
            }
            Some(opening) if character == opening && !is_escaped => {
                quote = None;
                code.push(character);
            }
            Some(_) => {
                is_escaped = character == '\\' && !is_escaped;
                code.extend(std::iter::repeat_n('_', character.len_utf8()));
            }
        }
    }
    code
}
