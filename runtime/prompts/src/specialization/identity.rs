//! Writes the sentence that says who the model is. Whatever is not known is left out of it.

use std::path::Path;

use super::library::{Lookup, TemplateLibrary};
use super::role::Role;
use super::stack::Stack;
use super::template::{Template, TemplateKind};
use super::versions::canonical_name;
use crate::text::one_line;

/// A language or a framework. A part of it that is not known is empty.
#[derive(Default)]
struct Technology {
    name: String,
    version: String,
}

/// Returns a sentence such as "You are a Python 3.12 Developer specialized in FastAPI."
///
/// `templates` are all that were requested, since one that does not suit the role still says what
/// the stack is.
pub(super) fn sentence(
    role: Role,
    stack: &Stack,
    templates: &[Template],
    library: &TemplateLibrary,
) -> String {
    let evidence = Evidence {
        stack,
        templates,
        library,
    };
    let language = evidence.technology(TemplateKind::Language, &stack.languages);
    let framework = evidence.technology(TemplateKind::Framework, &stack.frameworks);

    let title = job_title(role, &language, &framework, &evidence.domain());
    let article = if title.starts_with(['A', 'E', 'I', 'O', 'i']) {
        "an"
    } else {
        "a"
    };
    format!("You are {article} {title}.")
}

fn job_title(role: Role, language: &Technology, framework: &Technology, domain: &str) -> String {
    match role {
        Role::Developer | Role::SeniorSoftwareEngineer => {
            let framework = join_words(&[&framework.name, &framework.version]);
            let specialty = phrase("specialized in", &framework, "");
            let language = join_words(&[&language.name, &language.version]);
            join_words(&[&language, domain, "Developer", &specialty])
        }
        Role::QaExpert => {
            let expertise = phrase("with expertise in", &framework.name, "testing patterns");
            join_words(&[&language.name, "QA Specialist", &expertise])
        }
        Role::TechLead => {
            let job = "Tech Lead focused on code quality and security";
            join_words(&[&language.name, &framework.name, job])
        }
        Role::RequirementsEngineer => {
            let stack = join_non_empty(&[&language.name, &framework.name], "/");
            let expertise = phrase("with", &stack, "technical expertise");
            join_words(&["Requirements Engineer", &expertise])
        }
        Role::Investigator => {
            let job = "Investigator specializing in debugging and root cause analysis";
            join_words(&[&language.name, &framework.name, job])
        }
    }
}

/// Everything that says what the work is about.
struct Evidence<'a> {
    stack: &'a Stack,
    templates: &'a [Template],
    library: &'a TemplateLibrary,
}

impl Evidence<'_> {
    /// Chooses the language or the framework. A requested template that agrees with the stack comes
    /// first, then any requested one, and then the stack alone.
    fn technology(&self, kind: TemplateKind, names_in_stack: &[String]) -> Technology {
        for name in names_in_stack {
            if let Some(template) = self.of_kind(kind).find(|template| template.is_about(name)) {
                return self.with_version(template.title.clone(), name);
            }
        }
        if let Some(template) = self.of_kind(kind).next() {
            return self.with_version(template.title.clone(), &template.title);
        }
        match names_in_stack.first() {
            Some(name) => self.with_version(display_name(name, self.library), name),
            None => Technology::default(),
        }
    }

    fn with_version(&self, name: String, version_key: &str) -> Technology {
        let version = self.stack.versions.get(version_key).unwrap_or_default();
        Technology { name, version }
    }

    /// Returns the kind of work, such as "Backend API", or nothing if it is not known.
    fn domain(&self) -> String {
        if let Some(template) = self.of_kind(TemplateKind::Domain).next() {
            return template.title.clone();
        }
        match &self.stack.component_type {
            Some(component_type) => title_case(component_type),
            None => String::new(),
        }
    }

    fn of_kind(&self, kind: TemplateKind) -> impl Iterator<Item = &Template> {
        self.templates
            .iter()
            .filter(move |template| template.kind == kind)
    }
}

/// Spells a technology's name as the library's template for it does, if there is one.
fn display_name(name: &str, library: &TemplateLibrary) -> String {
    let paths = library.paths();
    if let Some(path) = paths.iter().find(|path| is_named_after(path, name))
        && let Ok(Lookup::Found(template)) = library.get(path)
    {
        return template.title;
    }
    title_case(name)
        .replace("Php", "PHP")
        .replace("Javascript", "JavaScript")
}

fn is_named_after(path: &str, name: &str) -> bool {
    let Some(stem) = Path::new(path).file_stem() else {
        return false;
    };
    canonical_name(&stem.to_string_lossy()) == canonical_name(name)
}

/// Turns `spring-boot` into `Spring Boot`.
fn title_case(name: &str) -> String {
    let name = one_line(name);
    let words: Vec<_> = name.split([' ', '-', '_']).map(capitalize).collect();
    words.join(" ")
}

fn capitalize(word: &str) -> String {
    let mut characters = word.chars();
    match characters.next() {
        Some(first) => format!("{}{}", first.to_uppercase(), characters.as_str()),
        None => String::new(),
    }
}

/// Puts words around a subject. Without a subject, there is no phrase.
fn phrase(before: &str, subject: &str, after: &str) -> String {
    if subject.is_empty() {
        return String::new();
    }
    format!("{before} {subject} {after}")
}

fn join_words(parts: &[&str]) -> String {
    join_non_empty(parts, " ")
}

fn join_non_empty(parts: &[&str], separator: &str) -> String {
    let parts: Vec<_> = parts
        .iter()
        .map(|part| part.trim())
        .filter(|part| !part.is_empty())
        .collect();
    parts.join(separator)
}
