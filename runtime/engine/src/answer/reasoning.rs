//! Separates the reasoning that some models write before their answer from the answer itself.

use std::ops::Range;

use stipule_source::json;

use super::brackets::bracketed_ranges;

/// The tags that open and close reasoning, in lower case. Most models use the first pair.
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

/// An answer in XML may well have these elements, so they are reasoning only at its very start.
const ORDINARY_ELEMENTS: [&str; 2] = ["<thought>", "<reasoning>"];

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The position of one block of reasoning in a reply.
struct Block {
    /// The text between the tags.
    content: Range<usize>,
    /// The position after the closing tag.
    end: usize,
}

/// Returns the reasoning at the start of a reply, if there is any, and the rest of the reply.
pub(crate) fn split_reasoning(reply: &str) -> (Option<String>, &str) {
    let blocks = find_blocks(reply);
    let Some(last) = blocks.last() else {
        return (None, reply);
    };
    let rest = reply[last.end..].trim_start();

    // A model whose thinking is turned off still writes the empty tags.
    let parts: Vec<_> = blocks
        .into_iter()
        .map(|block| reply[block.content].trim())
        .filter(|part| !part.is_empty())
        .collect();
    if parts.is_empty() {
        return (None, rest);
    }
    (Some(parts.join("\n\n")), rest)
}

/// Returns whether a text closes a block of reasoning, so that what came before it may be a draft.
pub(super) fn has_closing_tag(text: &str) -> bool {
    let lowercase = text.to_ascii_lowercase();
    TAGS.iter().any(|(_, close)| lowercase.contains(close))
}

fn find_blocks(reply: &str) -> Vec<Block> {
    // This copy has each character at the same position.
    let lowercase = reply.to_ascii_lowercase();

    let mut blocks = Vec::new();
    let mut position = 0;
    while let Some(block) = block_at(&lowercase, position) {
        position = block.end;
        blocks.push(block);
    }

    if blocks.is_empty()
        && let Some(block) = block_without_opening_tag(reply, &lowercase)
    {
        blocks.push(block);
    }
    blocks
}

/// Returns the block that opens at `position`, or after whitespace there.
fn block_at(text: &str, position: usize) -> Option<Block> {
    let is_blank = |character: char| character.is_whitespace() || character == BYTE_ORDER_MARK;
    let rest = text[position..].trim_start_matches(is_blank);
    let (open, close) = TAGS.iter().find(|(open, _)| rest.starts_with(open))?;
    let start = text.len() - rest.len() + open.len();

    let Some(length) = text[start..].find(close) else {
        // A block that is never closed takes the whole text, so that a draft in it is not taken for
        // the answer.
        return Some(Block {
            content: start..text.len(),
            end: text.len(),
        });
    };
    Some(Block {
        content: start..start + length,
        end: start + length + close.len(),
    })
}

/// Returns a block from the start of the reply to its first closing tag. Some chat templates write
/// the opening tag themselves, and some models say a word before it.
fn block_without_opening_tag(reply: &str, lowercase: &str) -> Option<Block> {
    let (tag_start, open, close) = TAGS
        .iter()
        .filter(|(open, _)| !ORDINARY_ELEMENTS.contains(open))
        .filter_map(|(open, close)| Some((lowercase.find(close)?, open, close)))
        .min()?;
    let tag_end = tag_start + close.len();
    let before = &lowercase[..tag_start];
    let after = &lowercase[tag_end..];
    let line_before = before.rsplit('\n').next().unwrap_or(before);

    // An answer may well mention the tag: in a sentence, in code or in a JSON string.
    let is_word = before.ends_with([' ', '"', '\'', '(']) && !after.starts_with(['\n', '\r', '{']);
    let is_in_code_block = before.matches("```").count() % 2 == 1;
    let is_in_inline_code = line_before.matches('`').count() % 2 == 1;
    let is_opened_in_sentence = line_before.find(open).is_some_and(|index| index > 0);
    let is_mentioned = is_word || is_in_code_block || is_in_inline_code || is_opened_in_sentence;
    if is_mentioned || is_in_json(reply, tag_start) {
        return None;
    }

    Some(Block {
        content: 0..tag_start,
        end: tag_end,
    })
}

/// Returns whether a position in a text is inside a valid JSON value.
fn is_in_json(text: &str, position: usize) -> bool {
    if json::parse(text).is_ok() {
        return true;
    }
    bracketed_ranges(text)
        .into_iter()
        .filter(|range| range.contains(&position))
        .any(|range| json::parse(&text[range]).is_ok())
}
