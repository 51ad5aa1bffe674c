//! The tech stack of a piece of work, and how a project's context file describes it.

use std::ffi::OsString;
use std::path::{Component, Path};

use stipule_contracts::skill::ContextSource;
use stipule_source::Files;
use stipule_source::yaml::{self, Node};

use super::template::Template;
use super::versions::{StackVersions, canonical_name};
use crate::Result;

/// The languages, frameworks and tools that a piece of work uses.
#[derive(Debug, Default)]
pub(super) struct Stack {
    /// The languages, with the likeliest first. Manifests can show several.
    pub languages: Vec<String>,
    /// The frameworks, with the likeliest first.
    pub frameworks: Vec<String>,
    /// The `type` of the context file's component, such as `backend`.
    pub component_type: Option<String>,
    /// The context file's `testing` values, each as JSON text, and the names in a stated stack.
    pub test_frameworks: Vec<String>,
    /// The versions that are known.
    pub versions: StackVersions,
    /// The files that were read.
    pub sources: Vec<ContextSource>,
}

/// The keys under which one level of a context file names a technology and its version.
struct Keys {
    name: &'static str,
    version: &'static str,
}

const PRIMARY_LANGUAGE: Keys = Keys {
    name: "primary_language",
    version: "primary_language_version",
};
const COMPONENT_LANGUAGE: Keys = Keys {
    name: "language",
    version: "language_version",
};
const FRAMEWORK: Keys = Keys {
    name: "framework",
    version: "framework_version",
};

impl Stack {
    /// Reads the stack from a context file.
    ///
    /// The file may describe several components. The one that holds `work_folder` applies, or,
    /// without a folder, the first that one of `templates` is about.
    pub(super) fn read(
        files: &Files,
        context_file: &Path,
        work_folder: Option<&Path>,
        templates: &[Template],
    ) -> Result<Self> {
        let source = files.open(context_file, None)?;
        let context = yaml::parse(&source)?;
        context.map()?;

        let components = match context.get("components") {
            Some(components) => components.list().unwrap_or_default(),
            None => &[],
        };
        let chosen = match work_folder {
            Some(folder) => innermost_component(components, folder),
            None => components
                .iter()
                .find(|component| has_template(component, templates)),
        };

        let mut stack = Self::default();
        stack.apply(&context, &PRIMARY_LANGUAGE);
        if let Some(component) = chosen {
            stack.apply(component, &COMPONENT_LANGUAGE);
            stack.component_type = text(component, "type").map(str::to_owned);
            stack.add_test_frameworks(component);
        } else {
            for component in components {
                stack.add_test_frameworks(component);
            }
        }
        stack.add_test_frameworks(&context);

        let source = ContextSource::of("project context", source.path(), source.text());
        stack.sources.push(source);
        Ok(stack)
    }

    /// Applies the top level of a context file, or a component, over what is known so far.
    fn apply(&mut self, level: &Node, language: &Keys) {
        apply_technology(level, language, &mut self.languages, &mut self.versions);
        apply_technology(level, &FRAMEWORK, &mut self.frameworks, &mut self.versions);

        let Ok(entries) = level.map() else { return };
        for (key, entry) in entries {
            if key == language.version || key == FRAMEWORK.version {
                continue;
            }
            if let Some(tool) = key.strip_suffix("_version")
                && canonical_name(tool) != "schema"
                && let Ok(version) = entry.value.text()
            {
                // `database_version` is about the tool that `database` names, if there is that key.
                let name = text(level, tool).unwrap_or(tool);
                self.versions.set(name, version);
            }
        }
    }

    fn add_test_frameworks(&mut self, level: &Node) {
        if let Some(testing) = level.get("testing") {
            self.test_frameworks.push(testing.to_json().to_string());
        }
    }
}

fn apply_technology(
    level: &Node,
    keys: &Keys,
    names: &mut Vec<String>,
    versions: &mut StackVersions,
) {
    if let Some(name) = text(level, keys.name) {
        *names = vec![name.to_owned()];
    }
    if let Some(name) = names.first()
        && let Some(version) = text(level, keys.version)
    {
        versions.set(name, version);
    }
}

/// Returns the component with the longest `path` that holds `folder`, or the first of several.
fn innermost_component<'a>(components: &'a [Node], folder: &Path) -> Option<&'a Node> {
    let folder = segments(folder);

    let mut innermost = None;
    let mut max_depth = 0;
    for component in components {
        let Some(path) = text(component, "path") else {
            continue;
        };
        let path = segments(Path::new(&path.replace('\\', "/")));
        if folder.starts_with(&path) && (innermost.is_none() || path.len() > max_depth) {
            innermost = Some(component);
            max_depth = path.len();
        }
    }
    innermost
}

/// Returns whether one of the templates is about a component's language or framework.
fn has_template(component: &Node, templates: &[Template]) -> bool {
    for key in [COMPONENT_LANGUAGE.name, FRAMEWORK.name] {
        if let Some(name) = text(component, key)
            && templates.iter().any(|template| template.is_about(name))
        {
            return true;
        }
    }
    false
}

/// Returns a key's value as trimmed text, unless that is empty.
fn text<'a>(map: &'a Node, key: &str) -> Option<&'a str> {
    match map.get(key)?.text().ok()?.trim() {
        "" => None,
        text => Some(text),
    }
}

/// Returns the names in a path, without any `.`, `..` or root.
fn segments(path: &Path) -> Vec<OsString> {
    path.components()
        .filter(|component| matches!(component, Component::Normal(_)))
        .map(|component| component.as_os_str().to_owned())
        .collect()
}
