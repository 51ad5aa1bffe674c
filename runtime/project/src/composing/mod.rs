//! Instruction skills, for workflows and for people with an agent of their own.

mod built_in;
mod chat;
mod state;
mod turn;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use stipule_contracts::{Diagnostic, Report};
use stipule_engine::Progress;
use stipule_prompts::Notice;
use stipule_prompts::atskills::AtSkills;
use stipule_prompts::language::{self, LanguageSkills};
use stipule_prompts::message::Reach;
use stipule_prompts::skills::{Walk, lint};
use stipule_prompts::specialization::{self, Specialization};

pub(crate) use self::built_in::BuiltIn;
pub use self::chat::Chat;
pub use self::state::WorkflowState;
pub(crate) use self::turn::{Composer, Turn};
use crate::config::Config;
use crate::skills::Catalog;
use crate::{Error, Project, Result};

/// Asks a person which skill suits an entry of a stack. A blank answer skips it, and none leaves it
/// unmatched.
pub type Adviser = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

#[derive(Debug, Serialize)]
pub struct Message {
    pub text: String,
    pub applied: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Lint {
    pub ok: bool,
    /// How many were read.
    pub files: usize,
    pub diagnostics: Vec<Diagnostic>,
}

impl Project {
    /// `base`, and then the names and descriptions of the project's and the user's skills.
    pub fn advertise(&self, base: &str) -> Result<String> {
        let config = self.valid_config()?;
        let catalog = self.users_catalog(&config);
        Ok(if config.has_skills {
            catalog.instructions().advertised(base)
        } else {
            base.to_owned()
        })
    }

    pub fn expand(&self, message: &str) -> Result<Message> {
        let config = self.valid_config()?;
        let catalog = self.users_catalog(&config);
        let expansion = Composer::new(self, &catalog, &config, Reach::Act).expand(&[message])?;
        Ok(Message {
            text: expansion.opening.around(message),
            applied: expansion.applied,
        })
    }

    /// A person names these files, so they may be anywhere.
    pub fn language_skills(
        &self,
        context: &Path,
        settings: Option<&Path>,
    ) -> Result<LanguageSkills> {
        if let Some(absent) = settings.filter(|file| !self.root().join(file).is_file()) {
            return Err(Error::usage(format!(
                "there is no file `{}`",
                absent.display()
            )));
        }
        let files = settings
            .into_iter()
            .fold(self.files.including(context), |files, file| {
                files.including(file)
            });
        let ask = |entry: &str| self.adviser.as_ref().and_then(|adviser| adviser(entry));
        Ok(language::resolve(
            &files,
            context,
            settings,
            &ask,
            &|notice| self.tell(notice),
        )?)
    }

    pub fn specialize(&self, request: &specialization::Request<'_>) -> Result<Specialization> {
        let files = request
            .project_context
            .into_iter()
            .fold(self.files.clone(), |files, file| files.including(file));
        Ok(specialization::compose(
            &files,
            request,
            self.valid_config()?.specializations.as_ref(),
            &|notice| self.tell(notice),
        )?)
    }

    pub fn with_atskills<T>(&self, work: impl FnOnce(&AtSkills<'_>) -> T) -> T {
        work(&AtSkills::new(&self.files, &|notice| self.tell(notice)))
    }

    /// Holds the SKILL.md files at or below `paths`, or else all of the project's, to Agent Skills'
    /// own rules.
    pub fn lint(&self, paths: &[PathBuf]) -> Result<Lint> {
        let (mut walk, mut files) = (Walk::new(self.root()), Vec::new());
        for path in paths {
            match self.root().join(path).metadata().map_err(|error| {
                Error::usage(format!("cannot read `{}`: {error}", path.display()))
            })? {
                found if found.is_dir() => walk.enter(path),
                _ => files.push(path.clone()),
            }
        }
        files.extend(walk.found.into_iter().filter_map(|found| found.skill_file));
        if paths.is_empty() {
            files.extend(
                Catalog::scan(&self.files, &self.valid_config()?.skill_paths)
                    .skill_files()
                    .map(Path::to_owned),
            );
        }
        let report = Report::default();
        files
            .iter()
            .flat_map(|file| lint(&self.files, file))
            .for_each(|found| report.add(found));
        let diagnostics = report.finish();
        Ok(Lint {
            ok: !diagnostics.iter().any(Diagnostic::is_error),
            files: files.len(),
            diagnostics,
        })
    }

    /// With the home folder's skills, and with what is wrong with any of them said.
    fn users_catalog(&self, config: &Config) -> Catalog<'_> {
        let catalog = Catalog::with_home(&self.files, &config.skill_paths);
        if config.has_skills {
            catalog
                .instruction_problems()
                .iter()
                .for_each(|problem| self.tell(Notice::Warning(problem.message.clone())));
        }
        catalog
    }

    fn tell(&self, notice: Notice) {
        relay(&self.observer, &notice);
    }
}

fn relay(observer: &stipule_engine::Observer, notice: &Notice) {
    observer(match notice {
        Notice::Note(text) => Progress::Note(text),
        Notice::Warning(text) => Progress::Warning(text),
    });
}
