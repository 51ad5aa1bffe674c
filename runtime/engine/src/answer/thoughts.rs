//! Setting aside the thoughts that reasoning models write before their answer.

use std::ops::Range;

use stipule_contracts::json;

use super::find;

/// The tags that open and close thoughts, in lower case. Most models use the first pair.
const TAGS: [(&str, &str); 11] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[think]", "[/think]"),
    ("◁think▷", "◁/think▷"),
    (
        "<|channel|>analysis<|message|>",
        "<|channel|>final<|message|>",
    ),
    ("<|channel>thought", "<channel|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|start_thinking|>", "<|end_thinking|>"),
];

/// An answer in XML may well have these elements, so they are thoughts only at its very start.
const ORDINARY_ELEMENTS: [&str; 2] = ["<thought>", "<reasoning>"];

/// Returns the thoughts at the start of a reply, if there are any, and the rest.
pub(crate) fn split_thoughts(reply: &str) -> (Option<String>, &str) {
    // This copy has each character at the same place.
    let lower = reply.to_ascii_lowercase();

    let mut blocks = Vec::new();
    let mut end = 0;
    while let Some((thought, after)) = leading_block(&lower, end) {
        blocks.push(thought);
        end = after;
    }
    if blocks.is_empty()
        && let Some(close) = late_closing_tag(reply, &lower)
    {
        blocks.push(0..close.start);
        end = close.end;
    }
    if blocks.is_empty() {
        return (None, reply);
    }

    // A model whose thinking is turned off still writes the empty tags.
    let thoughts: Vec<_> = blocks
        .into_iter()
        .map(|block| reply[block].trim())
        .filter(|it| !it.is_empty())
        .collect();
    let rest = reply[end..].trim_start();
    if thoughts.is_empty() {
        (None, rest)
    } else {
        (Some(thoughts.join("\n\n")), rest)
    }
}

/// Says whether a text closes thoughts, so that what came before it may be a draft.
pub(super) fn has_closing_tag(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    TAGS.iter().any(|(_, close)| lower.contains(close))
}

/// Returns where the thoughts of a block at `from` are, and where the block ends.
fn leading_block(text: &str, from: usize) -> Option<(Range<usize>, usize)> {
    let rest = text[from..]
        .trim_start_matches(|character: char| character.is_whitespace() || character == '\u{feff}');
    let (inside, close) = TAGS
        .iter()
        .find_map(|(open, close)| Some((rest.strip_prefix(open)?, close)))?;
    let start = text.len() - inside.len();

    match inside.find(close) {
        Some(length) => Some((start..start + length, start + length + close.len())),
        // Thoughts that are never closed take the whole text, so that a draft in them is not taken
        // for the answer.
        None => Some((start..text.len(), text.len())),
    }
}

/// Some chat templates write the opening tag themselves, and some models say a word before it.
fn late_closing_tag(reply: &str, lower: &str) -> Option<Range<usize>> {
    let tags = TAGS
        .iter()
        .filter(|(open, _)| !ORDINARY_ELEMENTS.contains(open));
    let (start, open, close) = tags
        .filter_map(|(open, close)| Some((lower.find(close)?, open, close)))
        .min()?;
    let tag = start..start + close.len();
    let before = &lower[..tag.start];
    let after = &lower[tag.end..];

    // An answer may well mention the tag: in a sentence, in code or in a JSON string.
    let ends_line = after.starts_with(['\n', '\r']);
    let is_word = before.ends_with([' ', '"', '\'', '(']) && !ends_line && !after.starts_with('{');
    let last_line = before.rsplit('\n').next().unwrap_or(before);
    let is_in_code =
        before.matches("```").count() % 2 == 1 || last_line.matches('`').count() % 2 == 1;
    let is_opened_in_sentence = last_line.find(open).is_some_and(|at| at > 0);

    if is_word || is_in_code || is_opened_in_sentence || is_in_json(reply, tag.start) {
        None
    } else {
        Some(tag)
    }
}

fn is_in_json(text: &str, at: usize) -> bool {
    let holds_it = |piece: Range<usize>| piece.contains(&at) && json::parse(&text[piece]).is_ok();
    json::parse(text).is_ok() || find::bracketed(text).into_iter().any(holds_it)
}
