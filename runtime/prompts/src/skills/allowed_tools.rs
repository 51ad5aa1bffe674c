//! Reads `allowed-tools`, in which a SKILL.md names the tools of the agent that it was written for.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;
use stipule_source::{Source, Span};

use super::lint::line_span;
use crate::frontmatter::Document;

const KEY: &str = "allowed-tools";

/// The `allowed-tools` of one SKILL.md.
#[derive(Debug)]
pub struct AllowedTools {
    /// Each entry once, in the order in which they are written.
    pub tools: Vec<AllowedTool>,
    /// The line of the key.
    pub span: Span,
}

/// One entry, such as `Read` or `Bash(git diff:*)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AllowedTool {
    /// The tool's name.
    pub name: String,
    /// The text in parentheses, which narrows what the tool may be used for.
    pub pattern: Option<String>,
}

impl AllowedTools {
    /// Reads the key from a SKILL.md, if it has it. The value is a list, or entries with commas or
    /// spaces between them.
    pub fn read(source: &Arc<Source>) -> Option<Self> {
        let document = Document::parse(source);
        let span = line_span(source, document.line_number(KEY)?);
        let is_list = document.text(KEY)?.starts_with(['[', '-']);

        // A list is split at each comma, even within parentheses, so it is put together again.
        let joined = document.list(KEY).join(",");
        let mut tools = IndexSet::new();
        for item in split_outside_parentheses(&joined, |character| character == ',') {
            // In a list, `My Server/tool` is one tool of an MCP server.
            if is_list && item.contains('/') && !item.contains('(') {
                tools.extend(parse_entry(item));
                continue;
            }
            for entry in split_outside_parentheses(item, char::is_whitespace) {
                tools.extend(parse_entry(entry));
            }
        }

        Some(Self {
            tools: tools.into_iter().collect(),
            span,
        })
    }
}

impl fmt::Display for AllowedTool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Some(pattern) => write!(formatter, "{}({pattern})", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

fn split_outside_parentheses(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut depth = 0_usize;
    let parts = text.split(|character| {
        match character {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && is_separator(character)
    });
    parts.map(str::trim).collect()
}

/// Returns a tool for each pattern of an entry, as `Bash(git add:*, git commit:*)` has two.
fn parse_entry(entry: &str) -> Vec<AllowedTool> {
    let entry = entry.trim_matches(['"', '\'']);
    let (name, patterns) = entry.split_once('(').unwrap_or((entry, ""));
    if !name.contains(char::is_alphanumeric) {
        return Vec::new();
    }

    let mut tools = Vec::new();
    for pattern in patterns.strip_suffix(')').unwrap_or(patterns).split(',') {
        let pattern = pattern.trim();
        tools.push(AllowedTool {
            name: name.to_owned(),
            pattern: (!pattern.is_empty()).then(|| pattern.to_owned()),
        });
    }
    tools
}
