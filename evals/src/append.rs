//! Adds cases to a file that people also edit, without changing any of their text.

use serde_json::{Value, json};
use stipule_source::yaml::{self, Entry, Node};
use stipule_source::{Diagnostic, Source};

const DEFAULT_INDENT: &str = "  ";

/// Returns the text of a file of cases, with one more case at the end of its list.
pub fn append_case(document: &Node, case: &Value) -> Result<String, Diagnostic> {
    append_cases(document, std::slice::from_ref(case))
}

/// Returns the text of a file of cases, with more cases at the end of its list.
///
/// Several ways of writing the cases are tried, in order of preference. Whichever is returned reads
/// back as the old document with the new cases.
pub fn append_cases(document: &Node, cases: &[Value]) -> Result<String, Diagnostic> {
    let file = CaseFile::new(document);
    let expected = file.json_with(cases);
    let as_json: Vec<_> = cases.iter().map(Value::to_string).collect();
    let as_yaml: String = cases.iter().map(block_item).collect();

    let mut candidates = Vec::new();
    if let Some(text) = file.with_flow_item(&as_json.join(", ")) {
        candidates.push(text);
    }
    candidates.push(file.with_block_item(&as_yaml));
    candidates.push(file.with_block_item(&format!("- {}", as_json.join("\n- "))));

    for text in candidates {
        if yaml::parse(&Source::new("", &text)).is_ok_and(|parsed| parsed.to_json() == expected) {
            return Ok(text);
        }
    }

    let place = file.list.unwrap_or(document);
    let error = place.invalid("a case cannot be added to this file automatically");
    match cases {
        [case] => Err(error.help(format!("add the case manually: {case}"))),
        _ => Err(error.help("write `cases` as a plain list, with a `-` before each case")),
    }
}

/// Returns a case as an item of a block list. It is JSON if its YAML would read back otherwise.
fn block_item(case: &Value) -> String {
    if let Ok(item) = serde_saphyr::to_string(&[case])
        && item.ends_with('\n')
        && yaml::parse(&Source::new("", &item)).is_ok_and(|list| list.to_json()[0] == *case)
    {
        return item;
    }
    format!("- {case}\n")
}

struct CaseFile<'a> {
    document: &'a Node,
    text: &'a str,
    /// The value of the `cases` key if the file has that key, or the file if it is a bare list.
    list: Option<&'a Node>,
    cases: &'a [Node],
}

impl<'a> CaseFile<'a> {
    fn new(document: &'a Node) -> Self {
        let list = match document.list() {
            Ok(_) => Some(document),
            Err(_) => document.get("cases"),
        };
        Self {
            document,
            text: document.span.source().text(),
            list,
            cases: list.and_then(|list| list.list().ok()).unwrap_or_default(),
        }
    }

    /// Returns the document as it should read with the new cases.
    fn json_with(&self, new_cases: &[Value]) -> Value {
        let mut cases: Vec<_> = self.cases.iter().map(Node::to_json).collect();
        cases.extend_from_slice(new_cases);

        let mut document = self.document.to_json();
        if document.is_array() {
            return Value::Array(cases);
        }
        if !document.is_object() {
            document = json!({});
        }
        document["cases"] = Value::Array(cases);
        document
    }

    /// Inserts some JSON before the `]` of the list. Returns `None` if the list has no brackets.
    fn with_flow_item(&self, item: &str) -> Option<String> {
        // The last item of a block list may itself end in a bracket.
        if let Some(line) = self.text_from_first_case()
            && line.trim_start().starts_with('-')
        {
            return None;
        }

        let through_list = self.text.get(..self.list?.span.range().end)?;
        let before = through_list.strip_suffix(']')?.trim_end();
        let after = &self.text[before.len()..];
        let separator = if before.ends_with(['[', ',']) {
            ""
        } else {
            ", "
        };
        Some(format!("{before}{separator}{item}{after}"))
    }

    /// Inserts an item of a block list, indented as the first case is.
    fn with_block_item(&self, item: &str) -> String {
        let (before, after) = self.text.split_at(self.end_of_block_list());

        let mut text = before.to_owned();
        if !before.is_empty() && !before.ends_with('\n') {
            text += "\n";
        }
        if self.list.is_none() {
            text += "cases:\n";
        }
        for line in item.lines() {
            if !line.is_empty() {
                text += self.indent();
            }
            text += line;
            text += "\n";
        }
        text + after
    }

    /// Returns the offset at which a new item belongs: above the next key, or at the end.
    fn end_of_block_list(&self) -> usize {
        let Some(next) = self.entry_after_list() else {
            return self.text.len();
        };
        let next_line = start_of_line(self.text, next.key.range().start);

        // The comments and blank lines just above the next key belong to that key.
        let comments_length: usize = self.text[..next_line]
            .split_inclusive('\n')
            .rev()
            .take_while(|line| line.starts_with(['#', '\n']))
            .map(str::len)
            .sum();
        next_line - comments_length
    }

    fn entry_after_list(&self) -> Option<&'a Entry> {
        let entries = self.document.map().ok()?;
        let (_, entry) = entries.get_index(entries.get_index_of("cases")? + 1)?;
        Some(entry)
    }

    fn indent(&self) -> &'a str {
        let Some(line) = self.text_from_first_case() else {
            return DEFAULT_INDENT;
        };
        let width = line.len() - line.trim_start_matches(' ').len();
        &line[..width]
    }

    /// Returns the text from the start of the line that the first case is on.
    fn text_from_first_case(&self) -> Option<&'a str> {
        let offset = self.cases.first()?.span.range().start;
        Some(&self.text[start_of_line(self.text, offset)..])
    }
}

fn start_of_line(text: &str, offset: usize) -> usize {
    match text[..offset].rfind('\n') {
        Some(newline) => newline + 1,
        None => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Node {
        yaml::parse(&Source::new("", text)).unwrap()
    }

    /// Returns whether `whole` has all the characters of `part`, in order.
    fn is_subsequence(part: &str, whole: &str) -> bool {
        let mut rest = whole.chars();
        part.chars()
            .all(|wanted| rest.any(|character| character == wanted))
    }

    #[test]
    fn a_case_is_added_to_any_style_of_file_and_nothing_is_lost() {
        let case = json!({
            "name": "no: 1",
            "input": {"a": "004", "b": "yes", "c": " two\n\nlines\n", "d": "${{ x }}"},
        });

        for original in [
            "",
            "# Mine.",
            "cases:\n",
            "cases: []\nthresholds: {}",
            "cases:\n- input: [1]\n\n# Strict.\nthresholds: {}\n",
            "thresholds: {}\ncases:\n    -   input: |\n          text\n    # More to come.",
            "{\"cases\": [\n {\"input\": 1}\n]}",
        ] {
            let text = append_case(&parse(original), &case).unwrap();

            let document = parse(&text).to_json();
            let cases = document["cases"].as_array().unwrap();
            assert_eq!(cases.last(), Some(&case), "{text}");
            assert!(is_subsequence(original, &text), "{text}");
        }
    }
}
