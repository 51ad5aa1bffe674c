//! `regex_search`, `regex_findall` and `regex_replace`, which give what Ansible's give.

use std::rc::Rc;

use regex_automata::util::captures::Captures;
use serde_json::Value;
use stipule_source::json;

use super::Invocation;
use super::pattern::{Flags, Pattern};
use crate::expression::EvalError;
use crate::expression::value::as_integer;

const MAX_QUOTED_CHARS: usize = 60;

/// A part of a replacement.
enum Piece<'a> {
    Text(&'a str),
    Group(usize),
}

pub(super) fn check_pattern(pattern: &Value) -> Result<(), EvalError> {
    Pattern::compile(&json::to_text(pattern), Flags::default()).map(drop)
}

/// Returns the first match or null. If groups are named, a match is the list of those groups.
pub(super) fn search(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let text = call.text();
    let pattern = pattern_of(call)?;

    let mut groups = Vec::new();
    let after_pattern = call.arguments.iter().skip(1);
    for reference in after_pattern.filter_map(|argument| argument.value.as_str()) {
        let [Piece::Group(group)] = parse_replacement(reference, &pattern)?[..] else {
            return Err(EvalError::Value(format!(
                r"`{}` is not a group such as '\1' or '\g<name>'",
                json::shorten(reference, MAX_QUOTED_CHARS)
            )));
        };
        groups.push(group);
    }

    let mut result = Value::Null;
    pattern.visit_matches(text, 1, call.evaluator, |found| {
        let part = |group: &usize| Value::from(group_text(text, found, *group));
        result = if groups.is_empty() {
            part(&0)
        } else {
            groups.iter().map(part).collect()
        };
        Ok(())
    })?;
    Ok(result)
}

/// Returns for each match its text, its one group, or the list of its groups.
pub(super) fn find_all(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let text = call.text();
    let pattern = pattern_of(call)?;

    let mut results = Vec::new();
    pattern.visit_matches(text, usize::MAX, call.evaluator, |found| {
        let part = |group| {
            let part = group_text(text, found, group).unwrap_or_default();
            call.charge(part.len()).map(|()| Value::from(part))
        };
        results.push(match pattern.group_count() {
            only @ (0 | 1) => part(only)?,
            count => (1..=count).map(part).collect::<Result<_, _>>()?,
        });
        Ok(())
    })?;
    Ok(results.into())
}

/// Replaces each match, or the first `count` of them if that is not zero.
pub(super) fn replace(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let text = call.text();
    let pattern = pattern_of(call)?;
    let replacement = call.given_text("replacement").unwrap_or_default();
    call.charge(replacement.len())?;
    let pieces = parse_replacement(replacement, &pattern)?;
    let limit = match call.given("count").and_then(as_integer) {
        None | Some(0) => usize::MAX,
        Some(count @ ..0) => {
            let message = format!("the `count` of `regex_replace` cannot be {count}");
            return Err(EvalError::Value(message));
        }
        Some(count) => usize::try_from(count).unwrap_or(usize::MAX),
    };

    let mut replaced = String::new();
    let mut copied = 0;
    pattern.visit_matches(text, limit, call.evaluator, |found| {
        if let Some(whole) = found.get_match() {
            replaced.push_str(&text[copied..whole.start()]);
            copied = whole.end();
        }
        for piece in &pieces {
            let part = match *piece {
                Piece::Text(part) => part,
                Piece::Group(group) => group_text(text, found, group).unwrap_or_default(),
            };
            call.charge(1 + part.len())?;
            replaced.push_str(part);
        }
        Ok(())
    })?;
    replaced.push_str(&text[copied..]);
    Ok(replaced.into())
}

fn pattern_of(call: &Invocation<'_>) -> Result<Rc<Pattern>, EvalError> {
    let flags = Flags {
        ignores_case: call.is_set("ignorecase"),
        is_multiline: call.is_set("multiline"),
    };
    let pattern = call.given_text("pattern").unwrap_or_default();
    Pattern::get(pattern, flags, call.evaluator)
}

fn group_text<'t>(text: &'t str, found: &Captures, group: usize) -> Option<&'t str> {
    text.get(found.get_group(group)?.range())
}

/// Reads Python's `\1`, `\g<1>` and `\g<name>`, and the escapes `\\`, `\n`, `\r` and `\t`. Any
/// other backslash stands for itself.
fn parse_replacement<'a>(
    mut rest: &'a str,
    pattern: &Pattern,
) -> Result<Vec<Piece<'a>>, EvalError> {
    let mut pieces = Vec::new();
    while let Some((before, escape)) = rest.split_once('\\') {
        if !before.is_empty() {
            pieces.push(Piece::Text(before));
        }
        let (piece, after) = parse_escape(escape, pattern)?;
        pieces.push(piece);
        rest = after;
    }
    if !rest.is_empty() {
        pieces.push(Piece::Text(rest));
    }
    Ok(pieces)
}

/// Reads what follows a backslash, and returns it with the rest of the text.
fn parse_escape<'a>(text: &'a str, pattern: &Pattern) -> Result<(Piece<'a>, &'a str), EvalError> {
    let group = |name: &str| {
        pattern.group(name).map(Piece::Group).ok_or_else(|| {
            let name = json::shorten(name, MAX_QUOTED_CHARS);
            EvalError::Value(format!("the pattern has no group `{name}`"))
        })
    };

    if let Some(named) = text.strip_prefix("g<") {
        let Some((name, rest)) = named.split_once('>') else {
            return Err(EvalError::Value(r"a `\g<` has no `>`".to_owned()));
        };
        return Ok((group(name)?, rest));
    }
    let digits = text.bytes().take(2).take_while(u8::is_ascii_digit).count();
    if digits > 0 {
        let (number, rest) = text.split_at(digits);
        return Ok((group(number)?, rest));
    }

    for (letter, meaning) in [('\\', "\\"), ('n', "\n"), ('r', "\r"), ('t', "\t")] {
        if let Some(rest) = text.strip_prefix(letter) {
            return Ok((Piece::Text(meaning), rest));
        }
    }
    Ok((Piece::Text("\\"), text))
}
