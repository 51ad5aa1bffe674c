//! The YAML at the top of a Markdown file, read as leniently as people write it.

use indexmap::IndexMap;
use stipule_contracts::yaml::{self, Node};
use stipule_contracts::{Diagnostic, Source, Span};

use crate::one_line;

pub(crate) struct Document<'a> {
    pub body: &'a str,
    /// In lower case.
    keys: IndexMap<String, Field>,
    pub flaw: Option<Flaw>,
}

pub(crate) enum Flaw {
    Absent,
    /// All of the file is then its body.
    Unclosed,
    NotYaml(Box<Diagnostic>),
}

struct Field {
    /// Absent if it is not YAML.
    node: Option<Node>,
    written: String,
    line: usize,
}

impl<'a> Document<'a> {
    pub(crate) fn read(source: &'a Source) -> Self {
        let (text, is_fence) = (source.text(), |line: &str| line.trim_end() == "---");
        let without = |flaw| Self {
            body: text.trim(),
            keys: IndexMap::new(),
            flaw: Some(flaw),
        };
        let mut ends = text
            .split_inclusive('\n')
            .scan(0, |end, line| Some((line, (*end += line.len(), *end).1)));
        let Some((_, start)) = ends
            .find(|(line, _)| !line.trim().is_empty())
            .filter(|(line, _)| is_fence(line))
        else {
            return without(Flaw::Absent);
        };
        let Some((fence, end)) = ends.find(|(line, _)| is_fence(line)) else {
            return without(Flaw::Unclosed);
        };
        // Blank lines stand in for what is above, so that lines keep their numbers.
        let yaml = "\n".repeat(text[..start].lines().count()) + &text[start..end - fence.len()];
        let (keys, flaw) = match yaml::parse(&Source::new(source.path(), &yaml)) {
            Ok(whole) => (fields(&whole), None),
            Err(error) => (key_by_key(&yaml), Some(Flaw::NotYaml(Box::new(error)))),
        };
        Self {
            body: text[end..].trim(),
            keys,
            flaw,
        }
    }

    /// Text that YAML takes for something else, such as `[beta]`, is given as it is written.
    pub(crate) fn text(&self, key: &str) -> Option<String> {
        let field = self
            .keys
            .get(key)
            .filter(|field| !field.node.as_ref().is_some_and(Node::is_null))?;
        let text = field
            .node
            .as_ref()
            .and_then(|node| node.text().ok())
            .unwrap_or(&field.written)
            .trim();
        (!text.is_empty()).then(|| text.to_owned())
    }

    /// A list, or words with commas between them.
    pub(crate) fn list(&self, key: &str) -> Vec<String> {
        let listed = self
            .keys
            .get(key)
            .and_then(|field| field.node.as_ref()?.list().ok());
        let items: Vec<_> = match listed {
            Some(items) => items.iter().filter_map(|item| item.string().ok()).collect(),
            None => self
                .text(key)
                .unwrap_or_default()
                .trim_matches(['[', ']'])
                .split(',')
                .map(|it| unquoted(it).to_owned())
                .collect(),
        };
        items
            .iter()
            .map(|item| one_line(item))
            .filter(|item| !item.is_empty())
            .collect()
    }

    /// Each key, with its line.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&str, usize)> {
        self.keys
            .iter()
            .map(|(key, field)| (key.as_str(), field.line))
    }
}

fn fields(map: &Node) -> IndexMap<String, Field> {
    let field = |key: &Span, node: &Node| Field {
        node: Some(node.clone()),
        written: one_line(node.span.text()),
        line: key.line(),
    };
    map.map()
        .into_iter()
        .flatten()
        .map(|(name, entry)| (name.to_lowercase(), field(&entry.key, &entry.value)))
        .collect()
}

/// One key's mistake, such as a colon in its text, then spoils no other, and that key keeps its
/// text.
fn key_by_key(yaml: &str) -> IndexMap<String, Field> {
    let mut chunks = Vec::<(&str, usize, String)>::new();
    for (line, number) in yaml.split_inclusive('\n').zip(1..) {
        match (key_of(line), chunks.last_mut()) {
            (Some(key), _) => chunks.push((key, number, line.to_owned())),
            (None, Some((.., chunk))) => *chunk += line,
            (None, None) => {}
        }
    }
    let field = |(key, line, chunk): (&str, usize, String)| {
        let node = yaml::parse(&Source::new("", &chunk))
            .ok()
            .and_then(|map| map.get(key).cloned());
        let value = chunk
            .split_once(':')
            .map_or("", |(_, value)| value)
            .trim_start();
        let is_block = |(first, _): &(&str, &str)| matches!(first.trim(), ">" | ">-" | "|" | "|-");
        let value = value
            .split_once('\n')
            .filter(is_block)
            .map_or(value, |(_, rest)| rest);
        (
            key.to_lowercase(),
            Field {
                node,
                written: one_line(unquoted(value)),
                line,
            },
        )
    };
    chunks.into_iter().map(field).collect()
}

/// A line of wrapped text may have a colon too, but seldom after a single word in lower case.
fn key_of(line: &str) -> Option<&str> {
    let (key, rest) = line.split_once(':')?;
    let is_known = ["name", "description"]
        .iter()
        .any(|known| key.eq_ignore_ascii_case(known));
    let is_word = key.starts_with(|c: char| c.is_ascii_lowercase())
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (is_known || (is_word && !rest.starts_with("//"))).then_some(key)
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}
