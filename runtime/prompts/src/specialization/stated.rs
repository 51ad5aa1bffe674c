//! Reads a stack that the caller states, in entries such as `python 3.12`, `Java 8` or `react`.

use super::detection::FRAMEWORKS;
use super::library::TemplateLibrary;
use super::stack::Stack;
use super::template::{Template, TemplateKind};
use super::versions::canonical_name;
use crate::text::one_line;

/// These are known to be languages even if the library has no template for them.
const LANGUAGES: &[&str] = &[
    "bash",
    "c",
    "clojure",
    "cpp",
    "csharp",
    "dart",
    "elixir",
    "erlang",
    "go",
    "haskell",
    "java",
    "javascript",
    "kotlin",
    "lua",
    "perl",
    "php",
    "python",
    "r",
    "ruby",
    "rust",
    "scala",
    "swift",
    "typescript",
    "zig",
];
/// These are known to be frameworks too, besides those that manifests are searched for.
const OTHER_FRAMEWORKS: &[&str] = &[
    "aspnetcore",
    "flutter",
    "gin",
    "laravel",
    "phoenix",
    "rails",
    "reactnative",
    "spring",
    "springboot",
];
/// These may stand between a name and its version, as in `react@18` or `python >= 3.10`.
const SEPARATORS: [char; 11] = [' ', '@', ':', '=', '>', '<', '!', '^', '~', '(', '-'];

/// The technologies that the caller says the work uses.
pub(super) struct StatedStack {
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    /// The version or the range, which may be empty.
    version: String,
    kind: TemplateKind,
    /// The path of the library's template for this language or framework.
    template: Option<String>,
}

impl StatedStack {
    /// Reads the entries. The library says which of them are languages and frameworks.
    pub(super) fn parse(texts: &[String], library: &TemplateLibrary) -> Self {
        let mut entries = Vec::new();
        if texts.is_empty() {
            return Self { entries };
        }

        let mut templates = library.all();
        templates.retain(Template::is_language_or_framework);
        for text in texts {
            entries.push(Entry::parse(one_line(text).trim(), &templates));
        }
        Self { entries }
    }

    /// Returns the paths of the templates for the stated languages and frameworks.
    pub(super) fn template_paths(&self) -> impl Iterator<Item = String> {
        self.entries
            .iter()
            .filter_map(|entry| entry.template.clone())
    }

    /// Puts what is stated over what was detected.
    pub(super) fn apply_to(&self, stack: &mut Stack) {
        for entry in &self.entries {
            stack.versions.override_with(&entry.name, &entry.version);
            stack.test_frameworks.push(entry.name.clone());
        }

        let languages = self.names_of(TemplateKind::Language);
        let frameworks = self.names_of(TemplateKind::Framework);

        // Otherwise Java, stated in a Python project, would be "specialized in FastAPI".
        if contradicts(&languages, &stack.languages) || contradicts(&frameworks, &stack.frameworks)
        {
            stack.languages.clear();
            stack.frameworks.clear();
            stack.component_type = None;
        }
        if !languages.is_empty() {
            stack.languages = languages;
        }
        if !frameworks.is_empty() {
            stack.frameworks = frameworks;
        }
    }

    fn names_of(&self, kind: TemplateKind) -> Vec<String> {
        self.entries
            .iter()
            .filter(|entry| entry.kind == kind)
            .map(|entry| entry.name.clone())
            .collect()
    }
}

impl Entry {
    fn parse(text: &str, templates: &[Template]) -> Self {
        let (name, version) = split_version(text);
        let entry = Self::new(name, version, templates);
        if entry.kind != TemplateKind::Other && !name.ends_with(char::is_numeric) {
            return entry;
        }

        // Digits that touch a name are a version in `Java8`, but not in `s3`.
        let name = text.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        let joined = Self::new(name, &text[name.len()..], templates);
        if joined.kind == TemplateKind::Other {
            return entry;
        }
        joined
    }

    fn new(name: &str, version: &str, templates: &[Template]) -> Self {
        let template = templates.iter().find(|template| template.is_about(name));
        let kind = match template {
            Some(template) => template.kind,
            None => well_known_kind(name),
        };
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            kind,
            template: template.map(|template| template.path.clone()),
        }
    }
}

/// Splits an entry before the first number that follows a separator.
fn split_version(text: &str) -> (&str, &str) {
    for (index, _) in text.match_indices(SEPARATORS) {
        let (name, version) = text.split_at(index);
        let number = version
            .trim_start_matches(SEPARATORS)
            .trim_start_matches(['v', 'V']);
        if number.starts_with(|first: char| first.is_ascii_digit()) {
            return (name, version);
        }
    }
    (text, "")
}

fn well_known_kind(name: &str) -> TemplateKind {
    let name = canonical_name(name);
    if LANGUAGES.contains(&name.as_str()) {
        TemplateKind::Language
    } else if FRAMEWORKS.contains(&name.as_str()) || OTHER_FRAMEWORKS.contains(&name.as_str()) {
        TemplateKind::Framework
    } else {
        TemplateKind::Other
    }
}

/// Returns whether both lists have names, but none in common.
fn contradicts(stated: &[String], detected: &[String]) -> bool {
    let detected: Vec<_> = detected.iter().map(|name| canonical_name(name)).collect();
    let agrees = stated
        .iter()
        .any(|name| detected.contains(&canonical_name(name)));
    !stated.is_empty() && !detected.is_empty() && !agrees
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_a_name_and_any_version() {
        for (text, name, version) in [
            ("python 3.12", "python", Some("3.12")),
            (" Java 17 (LTS) ", "java", Some("17")),
            ("Spring Boot 2.7", "spring-boot", Some("2.7")),
            ("python >= 3.10, <4", "python", Some("3.10")),
            ("Node.js v20", "node", Some("20")),
            ("react@^18.2", "react", Some("18.2")),
            ("C++20", "cpp", Some("20")),
            ("go1.21", "go", Some("1.21")),
            ("python < 3", "python", None),
            ("s3", "s", None),
            ("", "", None),
        ] {
            let mut stack = Stack::default();
            StatedStack::parse(&[text.to_owned()], &TemplateLibrary::BuiltIn).apply_to(&mut stack);

            assert_eq!(stack.versions.get(name).as_deref(), version, "{text}");
        }
    }
}
