//! Which version a reference stands for.

use std::cell::RefCell;
use std::sync::Arc;

use indexmap::IndexSet;
use stipule_contracts::{Code, Diagnostic, Report, SkillId, SkillRef, Span, Version, suggest};
use stipule_engine::rollout::State;
use stipule_plan::{Arm, Library, Prepared, Prompt, Resolved, Workflow};

use super::catalog::Folder;
use super::registry::Published;
use super::{Catalog, Registry};
use crate::composing::{Composer, Turn};
use crate::{Error, Project, Result};

/// Departures from the usual choice, which is the stable version or else the highest on disk.
#[derive(Clone, Debug, Default)]
pub struct VersionChoice {
    /// Each is `ID@VERSION`, and stands for every reference to that id.
    pub forced: Vec<String>,
    /// Takes what is on disk, even where a version is published.
    pub working_copy: bool,
}

impl VersionChoice {
    pub(crate) fn references(&self) -> Result<Vec<SkillRef>> {
        let parse = |typed: &String| match SkillRef::exact_or_range(typed).map_err(Error::usage)? {
            SkillRef { range: None, .. } => {
                Err(Error::usage(format!("`--use {typed}` names no version"))
                    .help("write `--use ID@VERSION`"))
            }
            reference => Ok(reference),
        };
        self.forced.iter().map(parse).collect()
    }
}

pub(crate) struct Versions<'a> {
    pub project: &'a Project,
    pub catalog: &'a Catalog<'a>,
    pub registry: &'a Registry,
    pub forced: &'a [SkillRef],
    pub working_copy: bool,
    /// Skills to try in place of the usual ones, wherever a reference admits them.
    pub substitutes: &'a [Arc<Prepared>],
    /// Without one, a `prompt` step is checked as if there were no instruction skills.
    pub composer: Option<&'a Composer<'a>>,
    /// What a `prompt` step stands for in a chat.
    pub chat_turn: Option<&'a Turn>,
    /// The working copies that were passed over, in words.
    pub notes: RefCell<IndexSet<String>>,
    /// The rolled-back versions that references have been refused.
    pub refused: RefCell<IndexSet<(SkillId, Version)>>,
}

impl<'a> Versions<'a> {
    pub(crate) fn usual(
        project: &'a Project,
        catalog: &'a Catalog<'a>,
        registry: &'a Registry,
    ) -> Self {
        Self {
            project,
            catalog,
            registry,
            forced: &[],
            working_copy: false,
            substitutes: &[],
            composer: None,
            chat_turn: None,
            notes: RefCell::default(),
            refused: RefCell::default(),
        }
    }

    /// Why nothing matches, and what might help.
    pub(crate) fn explain_absence(&self, reference: &SkillRef) -> (String, Option<String>) {
        let id = &reference.id;
        let on_disk: Vec<_> = self.catalog.versions(id).map(ToString::to_string).collect();
        let published: Vec<_> = self
            .registry
            .releases(id)
            .map(|it| it.release.version.to_string())
            .collect();
        if self
            .catalog
            .plain(&SkillRef {
                id: id.clone(),
                range: None,
            })
            .is_some()
        {
            let help =
                "leave the range out, or give it a version in a `skill.yaml` beside its SKILL.md";
            return (
                format!("`{id}` is a plain skill, whose version is 0.0.0"),
                Some(help.to_owned()),
            );
        } else if on_disk.is_empty() && published.is_empty() {
            return (
                format!("there is no skill `{id}`"),
                suggest::advice(id.as_str(), self.skill_ids()),
            );
        }
        let help = match self.registry.highest(reference) {
            Some(it) => format!(
                "{0} is published, but neither stable nor on disk; `--use {id}@{0}` runs it",
                it.release.version
            ),
            None => [("on disk", on_disk), ("published", published)]
                .into_iter()
                .filter(|(_, versions)| !versions.is_empty())
                .map(|(place, versions)| format!("{place}: {}", suggest::listed(versions)))
                .collect::<Vec<_>>()
                .join("; "),
        };
        (
            format!("no version of `{id}` matches `{reference}`"),
            Some(help),
        )
    }

    /// The working copy, if it is the very same, since its diagnostics have files to point at.
    fn published(
        &self,
        published: &Published,
        wanted: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        let (release, folder) = (&published.release, self.catalog.highest(wanted));
        let Some(folder) = folder.filter(|folder| folder.descriptor.version >= release.version)
        else {
            return published.prepare(mention, report);
        };
        let is_newer = folder.descriptor.version > release.version;
        if !is_newer
            && self
                .catalog
                .load(folder, &Report::default())
                .is_some_and(|it| it.skill.digest == release.digest)
        {
            return self.catalog.load(folder, report);
        }
        if self.rolled_back_as(folder, true).is_some() {
            return published.prepare(mention, report);
        }
        let copy = if is_newer {
            format!("is newer ({})", folder.descriptor.version)
        } else {
            "has been edited".to_owned()
        };
        let note = format!(
            "`{}` is the published {}, although its working copy {copy}; `--working-copy` takes that",
            release.id, release.version
        );
        self.notes.borrow_mut().insert(note);
        published.prepare(mention, report)
    }

    /// `--use` takes any version, even one that has been rolled back.
    fn forced_skill(
        &self,
        forced: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        let folder = self.catalog.highest(forced);
        if let Some(published) = self.registry.highest(forced)
            && (folder.is_none() || !self.working_copy)
        {
            return self.published(published, forced, mention, report);
        }
        match folder {
            Some(folder) => self.catalog.load(folder, report),
            None => self.plain_skill(forced, mention, report),
        }
    }

    /// Takes the highest version on disk that has not been rolled back.
    fn skill_on_disk(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        let mut passed_over = None;
        for folder in self.catalog.admitted(reference) {
            let Some(version) = self.rolled_back_as(folder, self.working_copy) else {
                return self.catalog.load(folder, report);
            };
            passed_over.get_or_insert(version);
        }

        let Some(version) = passed_over.or_else(|| self.registry.rolled_back_within(reference))
        else {
            return self.plain_skill(reference, mention, report);
        };
        let id = &reference.id;
        let message = format!("`{reference}` would get {version}, which has been rolled back");
        let remedy = if self.registry.stable(reference).is_some() {
            "edit the working copy, or leave out `--working-copy`"
        } else {
            "give a range that admits a stable version, or publish and promote a fixed one"
        };
        let help = format!("{remedy}; only `--use {id}@{version}` still runs it");
        report.add(Diagnostic::error(Code::UnknownSkill, message, mention).help(help));
        self.refused
            .borrow_mut()
            .insert((id.clone(), version.clone()));
        None
    }

    fn rolled_back_as(&self, folder: &Folder, allows_edits: bool) -> Option<&'a Version> {
        // A folder is read whole only if its skill has had a rollback.
        if !self
            .registry
            .courses(&folder.descriptor.id)
            .any(|course| course.state == State::RolledBack)
        {
            return None;
        }
        let copy = self.catalog.load(folder, &Report::default())?;
        self.registry.rolled_back_as(&copy.skill, allows_edits)
    }

    /// This is the last place to look, so it reports a skill that is not there either.
    fn plain_skill(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        if let Some(plain) = self.catalog.plain(reference) {
            return self.catalog.load_plain(plain, report);
        }
        let (message, help) = self.explain_absence(reference);
        report.add(Diagnostic {
            help,
            ..Diagnostic::error(Code::UnknownSkill, message, mention)
        });
        None
    }
}

impl Library for Versions<'_> {
    fn skill_ids(&self) -> Vec<SkillId> {
        let stable = self.registry.ids().filter(|&id| {
            self.registry
                .stable(&SkillRef {
                    id: id.clone(),
                    range: None,
                })
                .is_some()
        });
        let plain = self
            .catalog
            .plain_skills()
            .map(|skill| SkillId::plain(&skill.name));
        self.catalog
            .ids()
            .chain(stable)
            .cloned()
            .chain(plain)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn prompt(&self, prompt: &Prompt<'_>, mention: &Span, report: &Report) -> Option<Resolved> {
        let turn = match (self.chat_turn, self.composer) {
            (None, Some(composer)) => composer.turn(&prompt.pieces),
            (turn, _) => Ok(turn.cloned().unwrap_or_default()),
        };
        let turn =
            report.keep(turn.map_err(|error| {
                Diagnostic::error(Code::UnknownSkill, error.to_string(), mention)
            }))?;
        turn.into_skill(prompt, mention, report)
    }

    fn workflow(&self, name: &str, mention: &Span, report: &Report) -> Option<Workflow> {
        let path = self.project.workflow_file(name).map_err(|error| {
            let help = if let Error::Usage { help, .. } = &error {
                help.clone()
            } else {
                None
            };
            Diagnostic {
                help,
                ..Diagnostic::error(Code::UnknownWorkflow, error.to_string(), mention)
            }
        });
        self.project.read_workflow(&report.keep(path)?, report)
    }

    fn skill(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved> {
        let admitted = self
            .substitutes
            .iter()
            .filter(|it| *it.skill.id() == reference.id && reference.admits(&it.skill.version));
        if let Some(substitute) = admitted.max_by_key(|it| &it.skill.version) {
            return Some(Resolved::new(Arc::clone(substitute), Arm::Forced));
        }

        if let Some(forced) = self.forced.iter().rfind(|forced| forced.id == reference.id) {
            return Some(Resolved::new(
                self.forced_skill(forced, mention, report)?,
                Arm::Forced,
            ));
        }

        if !self.working_copy
            && let Some((rollout, [stable, candidate])) = self.registry.trial(reference)
        {
            let candidate = self.published(candidate, reference, mention, report);
            let prepared = stable.prepare(mention, report)?;
            return Some(Resolved {
                prepared,
                arm: Arm::Stable,
                rollout: Some(rollout),
                candidate,
            });
        }

        let prefers_disk = self.working_copy && self.catalog.highest(reference).is_some();
        if !prefers_disk && let Some(stable) = self.registry.stable(reference) {
            return Some(Resolved::new(
                self.published(stable, reference, mention, report)?,
                Arm::Stable,
            ));
        }
        Some(Resolved::new(
            self.skill_on_disk(reference, mention, report)?,
            Arm::WorkingCopy,
        ))
    }
}
