//! Composing prompts outside any run, for people who have an agent of their own.

use std::path::{Path, PathBuf};

use serde::Serialize;
use stipule_prompts::atskills::AtSkills;
use stipule_prompts::language::{self, LanguageSkills};
use stipule_prompts::message::ReferenceAccess;
use stipule_prompts::skills::{SkillSearch, lint, render_catalog};
use stipule_prompts::specialization::{self, Specialization};
use stipule_source::{Diagnostic, Report, Source, Span};

use super::Adviser;
use super::turn::TurnComposer;
use crate::error::{Error, Result};
use crate::notifier::Notifier;
use crate::project_dir::ProjectDir;
use crate::skills::catalog::Catalog;
use crate::skills::registry::RegistrySnapshot;
use crate::skills::resolver::SkillResolver;
use crate::workspace::Workspace;

/// The operations of `stipule compose`, `stipule atskills` and `stipule skills lint`.
///
/// Those that need no settings work even while `stipule.yaml` has mistakes.
pub struct Instructions {
    dir: ProjectDir,
    notifier: Notifier,
}

/// A message with the skills that it refers to put in front of it.
#[derive(Debug, Serialize)]
pub struct ExpandedMessage {
    /// The text to send to a model.
    pub text: String,
    /// The names of the skills that were applied.
    pub applied: Vec<String>,
}

/// The result of checking SKILL.md files against the rules of Agent Skills.
#[derive(Debug, Serialize)]
pub struct LintReport {
    /// Whether there is no error.
    pub ok: bool,
    /// How many files were read.
    pub files: usize,
    /// The errors and warnings.
    pub diagnostics: Vec<Diagnostic>,
}

impl Instructions {
    /// Works on the skills in `dir`, and reports warnings to `notifier`.
    pub fn new(dir: &ProjectDir, notifier: &Notifier) -> Self {
        Self {
            dir: dir.clone(),
            notifier: notifier.clone(),
        }
    }

    /// Returns `base`, and then the names and descriptions of the project's and the user's skills.
    ///
    /// The catalog is whole, since the budget is that of stipule's own prompts.
    pub fn catalog_prompt(&self, registry: &RegistrySnapshot, base: &str) -> Result<String> {
        let workspace = self.load_workspace()?;
        if !workspace.config().skills_enabled {
            return Ok(base.to_owned());
        }

        let resolver = SkillResolver::new(user_catalog_with_warnings(&workspace), registry);
        let catalog = render_catalog(&resolver.catalog_entries(None), usize::MAX).text;
        if catalog.is_empty() {
            return Ok(base.to_owned());
        }
        match base.trim_end() {
            "" => Ok(catalog),
            base => Ok(format!("{base}\n\n{catalog}")),
        }
    }

    /// Puts the skills that a message refers to in front of it.
    pub fn expand_message(
        &self,
        registry: &RegistrySnapshot,
        message: &str,
    ) -> Result<ExpandedMessage> {
        let workspace = self.load_workspace()?;
        let resolver = SkillResolver::new(user_catalog_with_warnings(&workspace), registry);
        let composer = TurnComposer::new(&workspace, ReferenceAccess::Act);
        let turn = composer.expand(&resolver, &[message], &message_span(message))?;

        let mentions = turn.composed.mentions.into_iter();
        Ok(ExpandedMessage {
            text: turn.composed.prefix.apply(message),
            applied: mentions.map(|mention| mention.name).collect(),
        })
    }

    /// Finds the language skills for the tech stack in the file `context`.
    pub fn language_skills(
        &self,
        context: &Path,
        settings: Option<&Path>,
        adviser: Option<&Adviser>,
    ) -> Result<LanguageSkills> {
        // A person has named these files, so they may be outside the project.
        let mut files = self.dir.files().including(context);
        if let Some(settings) = settings {
            if !self.dir.root().join(settings).is_file() {
                let message = format!("there is no file `{}`", settings.display());
                return Err(Error::not_found(message));
            }
            files = files.including(settings);
        }

        let ask = |entry: &str| adviser.and_then(|adviser| adviser(entry));
        let notify = |notice| self.notifier.relay(notice);
        Ok(language::resolve(&files, context, settings, &ask, &notify)?)
    }

    /// Composes the advisory block for a role on this project's stack.
    pub fn specialization(
        &self,
        request: &specialization::SpecializationRequest<'_>,
    ) -> Result<Specialization> {
        let files = match request.project_context {
            Some(context) => self.dir.files().including(context),
            None => self.dir.files().clone(),
        };
        let workspace = self.load_workspace()?;
        let settings = workspace.config().specializations.as_ref();
        let notify = |notice| self.notifier.relay(notice);
        Ok(specialization::compose(&files, request, settings, &notify)?)
    }

    /// Calls `work` with the project's `.atskills/` folder.
    pub fn with_atskills<T>(&self, work: impl FnOnce(&AtSkills<'_>) -> T) -> T {
        let notify = |notice| self.notifier.relay(notice);
        work(&AtSkills::new(self.dir.files(), &notify))
    }

    /// Checks the SKILL.md files at or below `paths`. Without paths, it checks all of the
    /// project's.
    pub fn lint(&self, paths: &[PathBuf]) -> Result<LintReport> {
        let skill_files = if paths.is_empty() {
            self.load_workspace()?.catalog().skill_files()
        } else {
            self.find_skill_files(paths)?
        };

        let report = Report::default();
        for file in &skill_files {
            for diagnostic in lint(self.dir.files(), file) {
                report.add(diagnostic);
            }
        }

        let diagnostics = report.finish();
        Ok(LintReport {
            ok: !diagnostics.iter().any(Diagnostic::is_error),
            files: skill_files.len(),
            diagnostics,
        })
    }

    fn find_skill_files(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut walk = SkillSearch::new(self.dir.root());
        let mut skill_files = Vec::new();
        for path in paths {
            let metadata = self.dir.root().join(path).metadata().map_err(|error| {
                Error::not_found(format!("cannot read `{}`: {error}", path.display()))
            })?;
            if metadata.is_dir() {
                walk.enter(path);
            } else {
                skill_files.push(path.clone());
            }
        }

        for found in walk.found {
            skill_files.extend(found.skill_file);
        }
        Ok(skill_files)
    }

    fn load_workspace(&self) -> Result<Workspace> {
        Workspace::load(&self.dir, &self.notifier)
    }
}

/// Returns the project's and the user's skills, and warns of any SKILL.md that cannot be read.
pub(crate) fn user_catalog_with_warnings(workspace: &Workspace) -> &Catalog {
    let catalog = workspace.catalog_with_home();
    if workspace.config().skills_enabled {
        for warning in catalog.instruction_warnings() {
            workspace.notifier().warn(&warning.message);
        }
    }
    catalog
}

/// Returns a place for the errors about a message, which is in no file.
pub(crate) fn message_span(message: &str) -> Span {
    Source::new("message", message).whole()
}
