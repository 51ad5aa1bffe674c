//! Agent Skills' own rules, which other tools may hold a SKILL.md to.

use std::path::Path;

use stipule_contracts::{Code, Diagnostic, Files, Span};

use crate::frontmatter::{Document, Flaw};

const KEYS: &[&str] = &[
    "name",
    "description",
    "license",
    "compatibility",
    "metadata",
    "allowed-tools",
];

pub fn lint(files: &Files, path: &Path) -> Vec<Diagnostic> {
    let source = match files.open_found(path) {
        Ok(source) => source,
        Err(unreadable) => return vec![unreadable],
    };
    let document = Document::read(&source);
    let line = |number: usize| -> Span {
        let start = source
            .text()
            .split_inclusive('\n')
            .take(number - 1)
            .map(str::len)
            .sum();
        source.span(start..source.text().len()).first_line()
    };
    let place = |wanted: &str| {
        line(
            document
                .keys()
                .find(|(key, _)| *key == wanted)
                .map_or(1, |(_, number)| number),
        )
    };
    let mut found = match &document.flaw {
        Some(Flaw::Absent) => {
            return vec![Diagnostic::error(
                Code::MissingKey,
                "it has no frontmatter, with its `name` and `description`",
                &line(1),
            )];
        }
        Some(Flaw::Unclosed) => {
            return vec![Diagnostic::error(
                Code::Syntax,
                "no `---` line closes its frontmatter",
                &line(1),
            )];
        }
        Some(Flaw::NotYaml(error)) => {
            vec![
                (**error)
                    .clone()
                    .help("put text that has `: ` in it, or starts with a sign, in quotes"),
            ]
        }
        None => Vec::new(),
    };
    for (key, most) in [("name", 64), ("description", 1024), ("compatibility", 500)] {
        match document.text(key).map(|text| text.chars().count()) {
            None if key != "compatibility" => found.push(Diagnostic::error(
                Code::MissingKey,
                format!("it needs a `{key}`"),
                &place(key),
            )),
            Some(length) if length > most => {
                found.push(Diagnostic::error(
                    Code::Limit,
                    format!("its `{key}` has {length} characters, of at most {most}"),
                    &place(key),
                ));
            }
            _ => {}
        }
    }
    if let Some(name) = document.text("name") {
        let whole_path = std::path::absolute(files.root().join(path)).unwrap_or_default();
        let folder = whole_path
            .parent()
            .and_then(Path::file_name)
            .unwrap_or_default()
            .to_string_lossy();
        let is_word = |word: &str| {
            !word.is_empty()
                && word
                    .chars()
                    .all(|c| c.is_alphanumeric() && !c.is_uppercase())
        };
        let faults = [
            (!name.split('-').all(is_word)).then(|| {
                format!("the name `{name}` is not lower-case letters and digits, with single hyphens between them")
            }),
            (name != folder).then(|| format!("the name `{name}` is not that of its folder, `{folder}`")),
        ];
        found.extend(
            faults
                .into_iter()
                .flatten()
                .map(|fault| Diagnostic::error(Code::InvalidValue, fault, &place("name"))),
        );
    }
    for (key, number) in document.keys().filter(|(key, _)| !KEYS.contains(key)) {
        let unknown = Diagnostic::error(
            Code::UnknownKey,
            format!("Agent Skills has no key `{key}`"),
            &line(number),
        );
        let meant = stipule_contracts::suggest::closest(key, KEYS)
            .map(|meant| format!("did you mean `{meant}`?"));
        found.push(unknown.into_warning().help(
            meant.unwrap_or_else(|| "strict tools take it only under `metadata`".to_owned()),
        ));
    }
    found
}
