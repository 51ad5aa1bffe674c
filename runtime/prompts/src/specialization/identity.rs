//! The sentence that says who the model is. What is not known is left out.

use std::path::Path;

use super::versions::subject;
use super::{Role, Shelf, Stack, Template};

/// A language or a framework.
#[derive(Default)]
struct Part {
    name: String,
    version: String,
}

/// `templates` are all that were named: one that does not suit the role still says what the stack
/// is.
pub(super) fn of(role: Role, stack: &Stack, templates: &[Template], shelf: &Shelf) -> String {
    let part = |kind, known| part(kind, known, stack, templates, shelf).unwrap_or_default();
    let (language, framework) = (
        part("language", &stack.languages),
        part("framework", &stack.frameworks),
    );
    let domain = templates
        .iter()
        .find(|template| template.kind == "domain")
        .map(|template| template.title.clone());
    let domain = domain
        .or_else(|| stack.kind.as_deref().map(capitalised))
        .unwrap_or_default();
    let around = |before: &str, text: String, after: &str| {
        if text.is_empty() {
            text
        } else {
            format!("{before} {text} {after}")
        }
    };
    let described = match role {
        Role::Developer | Role::SeniorSoftwareEngineer => {
            let specialty = around(
                "specialized in",
                joined(&[&framework.name, &framework.version], " "),
                "",
            );
            joined(
                &[
                    &language.name,
                    &language.version,
                    &domain,
                    "Developer",
                    &specialty,
                ],
                " ",
            )
        }
        Role::QaExpert => joined(
            &[
                &language.name,
                "QA Specialist",
                &around("with expertise in", framework.name, "testing patterns"),
            ],
            " ",
        ),
        Role::TechLead => joined(
            &[
                &language.name,
                &framework.name,
                "Tech Lead focused on code quality and security",
            ],
            " ",
        ),
        Role::RequirementsEngineer => joined(
            &[
                "Requirements Engineer",
                &around(
                    "with",
                    joined(&[&language.name, &framework.name], "/"),
                    "technical expertise",
                ),
            ],
            " ",
        ),
        Role::Investigator => joined(
            &[
                &language.name,
                &framework.name,
                "Investigator specializing in debugging and root cause analysis",
            ],
            " ",
        ),
    };
    format!(
        "You are {} {described}.",
        if described.starts_with(['A', 'E', 'I', 'O', 'i']) {
            "an"
        } else {
            "a"
        }
    )
}

/// A named template that agrees with the stack comes first, then any named one, then the stack
/// alone.
fn part(
    kind: &str,
    known: &[String],
    stack: &Stack,
    templates: &[Template],
    shelf: &Shelf,
) -> Option<Part> {
    let named = || templates.iter().filter(|template| template.kind == kind);
    let agreeing = known.iter().find_map(|name| {
        Some((
            named()
                .find(|template| template.is_about(name))?
                .title
                .clone(),
            name.clone(),
        ))
    });
    let any = || {
        named()
            .next()
            .map(|template| (template.title.clone(), template.title.clone()))
    };
    let unnamed = || known.first().map(|name| (title(name, shelf), name.clone()));
    let (name, key) = agreeing.or_else(any).or_else(unnamed)?;
    Some(Part {
        name,
        version: stack.versions.get(&key).unwrap_or_default(),
    })
}

fn title(name: &str, shelf: &Shelf) -> String {
    let is_named = |path: &String| {
        Path::new(path)
            .file_stem()
            .is_some_and(|stem| subject(&stem.to_string_lossy()) == subject(name))
    };
    let template = shelf
        .names()
        .into_iter()
        .find(is_named)
        .and_then(|path| shelf.get(&path).ok()??.ok());
    template.map_or_else(
        || capitalised(name).replace("Javascript", "JavaScript"),
        |template| template.title,
    )
}

fn capitalised(name: &str) -> String {
    let word = |word: &str| {
        word.chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .collect::<String>()
    };
    crate::one_line(name)
        .split([' ', '-', '_'])
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}

fn joined(parts: &[&str], separator: &str) -> String {
    parts
        .iter()
        .map(|part| part.trim())
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(separator)
}
