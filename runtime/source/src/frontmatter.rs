//! Reads the YAML at the top of a Markdown file, as leniently as people write it.

use indexmap::IndexMap;

use crate::yaml::{self, Node};
use crate::{Diagnostic, Source, one_line};

/// A Markdown file, split into its frontmatter and its body.
pub struct Document<'a> {
    /// The trimmed text below the frontmatter.
    pub body: &'a str,
    /// What is wrong with the frontmatter, if anything.
    pub problem: Option<Problem>,
    /// The frontmatter's values, by their keys in lower case.
    fields: IndexMap<String, Field>,
}

/// A defect in a file's frontmatter.
pub enum Problem {
    /// The file does not start with a `---` line.
    Missing,
    /// No second `---` line closes the frontmatter, so the whole file is the body.
    Unclosed,
    /// The frontmatter is not valid YAML, so each key was read on its own.
    InvalidYaml(Box<Diagnostic>),
}

struct Field {
    /// The parsed value. It is `None` if the value is not valid YAML.
    node: Option<Node>,
    /// The value as it is written, on one line.
    raw_text: String,
    line_number: usize,
}

impl<'a> Document<'a> {
    /// Splits a file, and parses as much of its frontmatter as possible.
    pub fn parse(source: &'a Source) -> Self {
        let (frontmatter, body) = match split(source.text()) {
            Ok(parts) => parts,
            Err(problem) => {
                return Self {
                    body: source.text().trim(),
                    problem: Some(problem),
                    fields: IndexMap::new(),
                };
            }
        };

        match yaml::parse(&Source::new(source.path(), &frontmatter)) {
            Ok(root) => Self {
                body,
                problem: None,
                fields: fields_of(&root),
            },
            Err(error) => Self {
                body,
                problem: Some(Problem::InvalidYaml(Box::new(error))),
                fields: parse_each_key(&frontmatter),
            },
        }
    }

    /// Returns whether the frontmatter lacks its closing `---` line.
    pub fn is_unclosed(&self) -> bool {
        matches!(self.problem, Some(Problem::Unclosed))
    }

    /// Returns a key's value as trimmed text, unless that is empty. Text that YAML takes for
    /// something else, such as `[beta]`, is returned as it is written.
    pub fn text(&self, key: &str) -> Option<String> {
        let field = self.fields.get(key)?;
        let text = match &field.node {
            Some(node) if node.is_null() => return None,
            Some(node) => node.text().unwrap_or(&field.raw_text),
            None => &field.raw_text,
        };

        match text.trim() {
            "" => None,
            text => Some(text.to_owned()),
        }
    }

    /// Returns the items of a key's value, which is a list or words with commas between them.
    pub fn list(&self, key: &str) -> Vec<String> {
        let mut items: Vec<_> = if let Some(field) = self.fields.get(key)
            && let Some(node) = &field.node
            && let Ok(nodes) = node.list()
        {
            let texts = nodes.iter().filter_map(|item| item.text().ok());
            texts.map(one_line).collect()
        } else {
            let text = self.text(key).unwrap_or_default();
            let words = text.trim_matches(['[', ']']).split(',');
            words.map(|word| one_line(unquote(word))).collect()
        };

        items.retain(|item| !item.is_empty());
        items
    }

    /// Returns each key with its line number.
    pub fn keys(&self) -> impl Iterator<Item = (&str, usize)> {
        self.fields
            .iter()
            .map(|(key, field)| (key.as_str(), field.line_number))
    }

    /// Returns the line number of a key.
    pub fn line_number(&self, key: &str) -> Option<usize> {
        self.fields.get(key).map(|field| field.line_number)
    }
}

/// Returns a file's frontmatter and its trimmed body. The frontmatter starts with blank lines in
/// place of those above it, so that its lines keep their numbers.
fn split(text: &str) -> Result<(String, &str), Problem> {
    let mut frontmatter = String::new();
    let mut is_open = false;
    let mut offset = 0;

    for line in text.split_inclusive('\n') {
        offset += line.len();
        let is_fence = line.trim_end() == "---";

        if is_open && is_fence {
            return Ok((frontmatter, text[offset..].trim()));
        } else if is_open {
            frontmatter += line;
        } else if is_fence || line.trim().is_empty() {
            frontmatter.push('\n');
            is_open = is_fence;
        } else {
            return Err(Problem::Missing);
        }
    }

    if is_open {
        Err(Problem::Unclosed)
    } else {
        Err(Problem::Missing)
    }
}

fn fields_of(root: &Node) -> IndexMap<String, Field> {
    let mut fields = IndexMap::new();
    let Ok(entries) = root.map() else {
        return fields;
    };

    for (key, entry) in entries {
        let field = Field {
            node: Some(entry.value.clone()),
            raw_text: one_line(entry.value.span.text()),
            line_number: entry.key.line(),
        };
        fields.insert(key.to_lowercase(), field);
    }
    fields
}

/// The lines from one top-level key up to the next.
struct Chunk<'a> {
    key: &'a str,
    line_number: usize,
    text: String,
}

/// Parses each key on its own. A mistake in one key, such as a colon in its text, then spoils no
/// other, and that key keeps its raw text.
fn parse_each_key(frontmatter: &str) -> IndexMap<String, Field> {
    let mut chunks: Vec<Chunk<'_>> = Vec::new();
    for (index, line) in frontmatter.split_inclusive('\n').enumerate() {
        if let Some(key) = leading_key(line) {
            chunks.push(Chunk {
                key,
                line_number: index + 1,
                text: line.to_owned(),
            });
        } else if let Some(chunk) = chunks.last_mut() {
            chunk.text += line;
        }
    }

    chunks
        .iter()
        .map(|chunk| (chunk.key.to_lowercase(), chunk.parse()))
        .collect()
}

impl Chunk<'_> {
    fn parse(&self) -> Field {
        let node = match yaml::parse(&Source::new("", &self.text)) {
            Ok(root) => root.get(self.key).cloned(),
            Err(_) => None,
        };

        Field {
            node,
            raw_text: one_line(unquote(self.raw_value())),
            line_number: self.line_number,
        }
    }

    /// Returns the text after the key, without the `>` or `|` that starts a block.
    fn raw_value(&self) -> &str {
        let (_, value) = self.text.split_once(':').unwrap_or_default();
        let value = value.trim_start();

        match value.split_once('\n') {
            Some((first, rest)) if matches!(first.trim(), ">" | ">-" | "|" | "|-") => rest,
            _ => value,
        }
    }
}

/// Returns the key that a line starts with. A line of wrapped text may have a colon too, but seldom
/// after a single word in lower case.
fn leading_key(line: &str) -> Option<&str> {
    let (key, rest) = line.split_once(':')?;
    if key.eq_ignore_ascii_case("name") || key.eq_ignore_ascii_case("description") {
        return Some(key);
    }

    let is_key_char =
        |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    let is_word =
        key.starts_with(|first: char| first.is_ascii_lowercase()) && key.chars().all(is_key_char);
    let is_url = rest.starts_with("//");
    (is_word && !is_url).then_some(key)
}

/// Trims a text, and removes one pair of quotes around it.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    for quote in ['"', '\''] {
        if let Some(rest) = text.strip_prefix(quote)
            && let Some(inner) = rest.strip_suffix(quote)
        {
            return inner;
        }
    }
    text
}
