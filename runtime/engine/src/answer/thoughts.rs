//! Setting aside the thoughts that reasoning models write before their answer.

/// The tags that open and close thoughts. Most models use the first pair, Magistral the brackets, and Kimi the triangles.
const TAGS: [(&str, &str); 7] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
];

/// Returns the thoughts at the start of a reply, if there are any, and the rest.
pub(crate) fn split_thoughts(reply: &str) -> (Option<String>, &str) {
    let mut thoughts = Vec::new();
    let mut rest = reply;
    if let Some((thought, after)) = unopened_block(reply) {
        thoughts.push(thought.trim());
        rest = after.trim_start();
    }
    while let Some((thought, after)) = leading_block(rest) {
        thoughts.push(thought.trim());
        rest = after.trim_start();
    }

    // A model whose thinking is turned off still writes the empty tags.
    thoughts.retain(|thought| !thought.is_empty());
    if thoughts.is_empty() { (None, rest) } else { (Some(thoughts.join("\n\n")), rest) }
}

/// Thoughts that are never closed take the whole text, so that a draft in them is not taken for the answer.
fn leading_block(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let (inside, close) = TAGS.iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, close)))?;
    Some(inside.split_once(close).unwrap_or((inside, "")))
}

/// Some chat templates write the opening tag themselves, so that the reply has only the closing one.
fn unopened_block(text: &str) -> Option<(&str, &str)> {
    let (open, close) = TAGS[0];
    let (before, after) = text.split_once(close)?;

    // An answer may well mention the tag: in a sentence, in a code block or in a JSON string.
    let is_at_line_break = before.ends_with('\n') || after.starts_with(['\n', '\r', '{']);
    let is_in_code = before.matches("```").count() % 2 == 1;
    if !is_at_line_break || is_in_code || before.contains(open) || ends_in_quotes(before) {
        return None;
    }
    Some((before, after))
}

/// A JSON string has no line break, so only the last line can leave one open.
fn ends_in_quotes(text: &str) -> bool {
    let last_line = text.rsplit('\n').next().unwrap_or(text);
    let quotes = last_line.replace("\\\\", "").replace("\\\"", "").matches('"').count();
    quotes % 2 == 1
}
