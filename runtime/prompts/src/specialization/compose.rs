//! Puts a specialization block together, and records how it came about.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use stipule_contracts::skill::ContextSource;
use stipule_source::Files;

use super::block::Block;
use super::library::{Lookup, TemplateLibrary};
use super::role::{Role, TestingMode, Tier};
use super::settings::SpecializationConfig;
use super::stack::Stack;
use super::stated::StatedStack;
use super::template::Template;
use super::{detection, identity};
use crate::paths::{first_existing_file, stays_inside};
use crate::{Error, Notice, Notify, Result, estimate_tokens};

const DEFAULT_CONTEXT_FILES: [&str; 2] = ["bazinga/project_context.json", "project_context.json"];
const START_MARKER: &str = "[SPECIALIZATION_BLOCK_START]";
const END_MARKER: &str = "[SPECIALIZATION_BLOCK_END]";

/// What a specialization block is asked for.
#[derive(Clone, Debug)]
pub struct SpecializationRequest<'a> {
    /// The role that the model plays.
    pub role: Role,
    /// The size of the model, which chooses the budget.
    pub tier: Tier,
    /// How much testing the project does.
    pub testing_mode: TestingMode,
    /// The paths of the templates to use, within the folder of templates.
    pub templates: &'a [String],
    /// The technologies that the work uses, such as `python 3.12`, `Java 8` or `react`.
    ///
    /// They take precedence over what is detected. If `templates` has no language or framework,
    /// they also choose the templates for those.
    pub stack: &'a [String],
    /// The folder of templates, in place of the default ones.
    pub templates_dir: Option<&'a Path>,
    /// The file that describes the project's stack, in place of the default ones.
    pub project_context: Option<&'a Path>,
    /// The part of the project that the work is in.
    pub path: Option<&'a str>,
}

/// A specialization block, and the record of how it came about.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Specialization {
    /// The text for the prompt, without its markers.
    pub block: String,
    /// Whether specialization is on. If it is off, the block is empty.
    pub enabled: bool,
    /// The id of the run, in a workflow.
    pub session_id: Option<String>,
    /// The step, in a workflow.
    pub group_id: Option<String>,
    /// The name of the role.
    pub agent_type: &'static str,
    /// The name of the tier.
    pub model: &'static str,
    /// The sentence that says who the model is.
    pub composed_identity: String,
    /// The templates that the block was made from.
    pub templates_used: Vec<String>,
    /// The templates among those that the role gets by default.
    pub augmented_templates: Vec<String>,
    /// The templates that do not exist.
    pub skipped_missing: Vec<String>,
    /// The templates that do not suit the role.
    pub skipped_incompatible: Vec<String>,
    /// The templates that could not be read.
    pub skipped_invalid: Vec<String>,
    /// How many of the requested templates were used.
    pub templates_before: usize,
    /// How many templates were used, with the role's default ones.
    pub templates_after: usize,
    /// The name of the testing mode.
    pub testing_mode_used: &'static str,
    /// Whether a QA expert got no templates, although testing is `full`.
    pub augmentation_error: bool,
    /// The estimated size of the block.
    pub token_count: usize,
    /// The soft limit, which trimming aims for.
    pub token_budget: usize,
    /// The hard limit, which the block never exceeds.
    pub token_limit: usize,
    /// The names of the parts that were trimmed, in order.
    pub trimmed_sections: Vec<&'static str>,
    /// The version of each language and tool whose version is known.
    pub versions_detected: IndexMap<String, String>,
    /// The files that were read.
    pub sources: Vec<ContextSource>,
}

/// Composes a specialization block. Without `settings`, they are read from another tool's file, if
/// the project has one.
pub fn compose(
    files: &Files,
    request: &SpecializationRequest<'_>,
    settings: Option<&SpecializationConfig>,
    notify: Notify<'_>,
) -> Result<Specialization> {
    let settings = match settings {
        Some(settings) => settings.clone(),
        None => SpecializationConfig::read_foreign_file(files)?,
    };
    let budget = settings.budget(request.tier);

    let mut result = Specialization {
        enabled: settings.enabled,
        agent_type: request.role.name(),
        model: request.tier.name(),
        testing_mode_used: request.testing_mode.name(),
        token_budget: budget.soft,
        token_limit: budget.hard,
        ..Specialization::default()
    };
    if !settings.enabled {
        return Ok(result);
    }

    let library = TemplateLibrary::open(files, request.templates_dir)?;
    let mut names = IndexSet::new();
    for path in request.templates {
        names.insert(library.normalize(path)?);
    }
    let mut requested = result.load_templates(names, &library, notify)?;

    let stated = StatedStack::parse(request.stack, &library);
    if !requested.iter().any(Template::is_language_or_framework) {
        let names = stated.template_paths().collect();
        requested.extend(result.load_templates(names, &library, notify)?);
        requested.sort_by_key(|template| template.priority);
    }

    let mut stack = find_stack(files, request, &requested, notify)?;
    stated.apply_to(&mut stack);
    let templates = result.select_templates(request, &requested, &stack, &library, notify)?;

    result.composed_identity = identity::sentence(request.role, &stack, &requested, &library);
    let block = Block::new(
        &result.composed_identity,
        &templates,
        request.role,
        &stack.versions,
    );
    let fitted = block.fit(budget);

    result.token_count = estimate_tokens(&fitted.text);
    result.block = fitted.text;
    result.trimmed_sections = fitted.trimmed;
    result.versions_detected = stack.versions.by_name();
    result.sources = stack.sources;
    for template in templates {
        result.sources.push(template.source);
    }
    Ok(result)
}

/// Returns the most tokens that [`compose`] gives a tier. That is 0 if specialization is off.
pub fn token_limit(
    files: &Files,
    settings: Option<&SpecializationConfig>,
    tier: Tier,
) -> Result<usize> {
    let settings = match settings {
        Some(settings) => settings.clone(),
        None => SpecializationConfig::read_foreign_file(files)?,
    };
    if !settings.enabled {
        return Ok(0);
    }
    Ok(settings.budget(tier).hard)
}

/// Finds out the stack from the project's context file, or else from its manifests.
fn find_stack(
    files: &Files,
    request: &SpecializationRequest<'_>,
    templates: &[Template],
    notify: Notify<'_>,
) -> Result<Stack> {
    let work_folder = match request.path {
        Some(path) => Some(folder_in_project(files, path)?),
        None => None,
    };
    let work_folder = work_folder.as_deref();

    if let Some(file) = request.project_context {
        return Stack::read(files, file, work_folder, templates);
    }
    if let Some(file) = first_existing_file(files, &DEFAULT_CONTEXT_FILES) {
        match Stack::read(files, file, work_folder, templates) {
            Ok(stack) => return Ok(stack),
            Err(error) => notify(Notice::Warning(format!(
                "{error}; the project's manifests are read instead"
            ))),
        }
    }
    Ok(detection::detect(files, work_folder, notify))
}

/// Makes a path relative to the project, and rejects one that leaves it.
fn folder_in_project(files: &Files, path: &str) -> Result<PathBuf> {
    let path = PathBuf::from(path.replace('\\', "/"));
    let relative = path.strip_prefix(files.root()).unwrap_or(&path);

    if !stays_inside(relative) {
        return Err(Error::Refused(format!(
            "the path `{}` is not a folder within the project",
            relative.display()
        )));
    }
    Ok(relative.to_owned())
}

impl Specialization {
    /// Returns the block between its markers, or nothing if specialization is off.
    pub fn with_markers(&self) -> String {
        if self.enabled {
            format!("{START_MARKER}\n{}\n{END_MARKER}", self.block)
        } else {
            String::new()
        }
    }

    /// Loads templates in order of priority. One that is missing or invalid is recorded and
    /// reported once, and does not stop the others.
    fn load_templates(
        &mut self,
        names: IndexSet<String>,
        library: &TemplateLibrary,
        notify: Notify<'_>,
    ) -> Result<Vec<Template>> {
        let mut templates = Vec::new();

        for name in names {
            let (skipped, reason) = match library.get(&name)? {
                Lookup::Found(template) => {
                    templates.push(*template);
                    continue;
                }
                Lookup::Invalid(reason) => (&mut self.skipped_invalid, reason),
                Lookup::Missing => (&mut self.skipped_missing, library.explain_missing(&name)),
            };
            if !skipped.contains(&name) {
                let warning = format!("the template `{name}` is skipped: {reason}");
                notify(Notice::Warning(warning));
                skipped.push(name);
            }
        }

        templates.sort_by_key(|template| template.priority);
        Ok(templates)
    }

    /// Returns the requested templates that suit the role, followed by the role's default ones.
    fn select_templates(
        &mut self,
        request: &SpecializationRequest<'_>,
        requested: &[Template],
        stack: &Stack,
        library: &TemplateLibrary,
        notify: Notify<'_>,
    ) -> Result<Vec<Template>> {
        let role = request.role;

        let mut selected = Vec::new();
        for template in requested {
            if template.suits(role) {
                selected.push(template.clone());
            } else {
                self.skipped_incompatible.push(template.path.clone());
            }
        }
        self.templates_before = selected.len();

        let mut default_names = IndexSet::new();
        for name in role.default_templates(request.testing_mode, &stack.test_frameworks) {
            if !selected.iter().any(|template| template.path == name) {
                default_names.insert(name.to_owned());
            }
        }
        let defaults = self.load_templates(default_names, library, notify)?;
        self.augmented_templates = paths(&defaults);

        selected.extend(defaults);
        self.templates_after = selected.len();
        self.templates_used = paths(&selected);

        let needs_templates = role == Role::QaExpert && request.testing_mode == TestingMode::Full;
        if needs_templates && selected.is_empty() {
            self.augmentation_error = true;
            let warning = "the QA expert has no templates, although testing is `full`";
            notify(Notice::Warning(warning.to_owned()));
        }
        Ok(selected)
    }
}

fn paths(templates: &[Template]) -> Vec<String> {
    templates
        .iter()
        .map(|template| template.path.clone())
        .collect()
}
