//! Choosing the version of a skill that a reference gets.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;
use stipule_contracts::{SkillId, SkillRef, Version};
use stipule_engine::rollout::RolloutState;
use stipule_plan::{Arm, Prepared, Resolved, VersionChoice, policy};
use stipule_prompts::skills::{CatalogEntry, SkillFile, SkillNames};
use stipule_source::{Code, Diagnostic, Report, Span, suggest};

use super::catalog::{Catalog, SkillFolder};
use super::reference::any_version;
use super::registry::{EditedCopies, PublishedSkill, RegistrySnapshot};
use super::skill_files::{NamedSkill, Origin};
use crate::error::Error;

/// Resolves references against the skills on disk and the published ones.
pub(crate) struct SkillResolver<'a> {
    catalog: &'a Catalog,
    registry: &'a RegistrySnapshot,
    choice: VersionChoice,
    /// These skills replace the usual ones wherever a reference admits them.
    substitutes: &'a [Arc<Prepared>],
    /// A sentence for each working copy that was passed over for a published version.
    notes: RefCell<IndexSet<String>>,
    /// The rolled-back versions that references were refused.
    refused: RefCell<IndexSet<(SkillId, Version)>>,
}

impl<'a> SkillResolver<'a> {
    pub(crate) fn new(catalog: &'a Catalog, registry: &'a RegistrySnapshot) -> Self {
        Self {
            catalog,
            registry,
            choice: VersionChoice::default(),
            substitutes: &[],
            notes: RefCell::default(),
            refused: RefCell::default(),
        }
    }

    pub(crate) fn with_choice(mut self, choice: &VersionChoice) -> Self {
        self.choice = choice.clone();
        self
    }

    pub(crate) fn with_substitutes(mut self, substitutes: &'a [Arc<Prepared>]) -> Self {
        self.substitutes = substitutes;
        self
    }

    /// Returns the version that a reference gets. Returns nothing only after reporting why.
    pub(crate) fn resolve(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        let mut resolved = self.resolve_version(reference, mention, report)?;

        // A promoted model is the skill's, and so holds for a working copy too.
        let id = &reference.id;
        resolved.models.promoted = self.registry.promoted_model(id).map(Box::new);
        if resolved.rollout.is_some() {
            resolved.models.trial = self.registry.model_trial(id).map(Box::new);
        }
        Some(resolved)
    }

    fn resolve_version(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        if let Some(substitute) = self.substitute(reference) {
            return Some(Resolved::new(Arc::clone(substitute), Arm::Forced));
        }

        let mut forced = self.choice.forced.iter();
        if let Some(forced) = forced.rfind(|forced| forced.id == reference.id) {
            let prepared = self.load_forced(forced, mention, report)?;
            return Some(Resolved::new(prepared, Arm::Forced));
        }

        if !self.choice.working_copy
            && let Some(rollout) = self.registry.live_rollout(reference)
        {
            let candidate = self.load_published(rollout.candidate, reference, mention, report);
            return Some(Resolved {
                rollout: Some(rollout.number),
                candidate,
                ..Resolved::new(rollout.stable.prepare(mention, report)?, Arm::Stable)
            });
        }

        let prefers_disk = self.choice.working_copy && self.catalog.highest(reference).is_some();
        if !prefers_disk && let Some(stable) = self.registry.stable(reference) {
            let prepared = self.load_published(stable, reference, mention, report)?;
            return Some(Resolved::new(prepared, Arm::Stable));
        }

        let prepared = self.load_working_copy(reference, mention, report)?;
        Some(Resolved::new(prepared, Arm::WorkingCopy))
    }

    /// Returns the id of every skill that a reference without a range can get, in order.
    pub(crate) fn skill_ids(&self) -> Vec<SkillId> {
        let mut ids: BTreeSet<_> = self.catalog.ids().cloned().collect();
        for id in self.registry.ids() {
            if self.registry.stable(&any_version(id)).is_some() {
                ids.insert(id.clone());
            }
        }
        for skill in self.catalog.plain_skills() {
            if skill.origin != Origin::Saved {
                ids.insert(skill.id());
            }
        }
        ids.into_iter().collect()
    }

    /// Returns every name by which a message or a model can call a skill: those in SKILL.md files,
    /// and then the ids of the skills with contracts.
    pub(crate) fn names(&self) -> SkillNames {
        let mut names = SkillNames::default();
        for skill in self.catalog.named_skills() {
            names.add(&skill.file.name, &skill.id());
        }
        for id in self.catalog.ids().chain(self.registry.ids()) {
            names.add(id.as_str(), id);
        }
        names
    }

    /// Returns the name in each SKILL.md.
    pub(crate) fn names_of_skill_files(&self) -> impl Iterator<Item = &String> {
        self.catalog.named_skills().map(|skill| &skill.file.name)
    }

    /// Returns whether an installed @skill has yet to be downloaded to this machine.
    pub(crate) fn lacks_downloads(&self) -> bool {
        self.catalog.lacks_downloads()
    }

    /// Returns the skills that a model is offered, if their names match one of `patterns`. It reads
    /// no file but their SKILL.md and their descriptor.
    pub(crate) fn catalog_entries(&self, patterns: Option<&[String]>) -> Vec<CatalogEntry> {
        let mut entries = Vec::new();
        for skill in self.catalog.named_skills() {
            // Installed @skills are listed apart, and saved ones cost no tokens until they are named.
            let is_listed = matches!(skill.origin, Origin::SkillPaths | Origin::AgentFolder);
            if is_listed && is_offered(&skill.file, patterns) {
                entries.extend(self.catalog_entry(skill));
            }
        }
        entries
    }

    /// Describes the version that a name gets. A skill whose versions are all rolled back has none.
    fn catalog_entry(&self, skill: &NamedSkill) -> Option<CatalogEntry> {
        let reference = any_version(&skill.id());
        let stable = self.registry.stable(&reference);

        let description = if let Some(stable) = stable
            && !self.choice.working_copy
        {
            stable.description()
        } else if self.registry.highest_rolled_back(&reference).is_some()
            && !self.choice.working_copy
        {
            return None;
        } else if let Some(folder) = self.catalog.highest(&reference) {
            folder.descriptor.metadata.description.clone()
        } else {
            None
        };

        Some(CatalogEntry {
            name: skill.file.name.clone(),
            description: description.or_else(|| skill.file.description.clone()),
        })
    }

    /// Returns the id of the contract beside the SKILL.md that an @skills address leads to.
    pub(crate) fn contract_beside(&self, skill: &SkillFile) -> Option<&SkillId> {
        self.catalog.contract_beside(&skill.path)
    }

    /// Returns the version of the skill that an @skills address leads to.
    pub(crate) fn resolve_file(
        &self,
        skill: &SkillFile,
        mention: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        if let Some(id) = self.contract_beside(skill) {
            return self.resolve(&any_version(id), mention, report);
        }
        let prepared = self.catalog.load_plain(skill, report)?;
        Some(Resolved::new(prepared, Arm::WorkingCopy))
    }

    /// Adds a sentence to what `check`, `plan` and `run` say about a workflow.
    pub(crate) fn note(&self, text: String) {
        self.notes.borrow_mut().insert(text);
    }

    /// Returns a sentence for each working copy that has been passed over so far.
    pub(crate) fn take_notes(&self) -> Vec<String> {
        self.notes.take().into_iter().collect()
    }

    /// Returns the rolled-back versions that references have been refused so far.
    pub(crate) fn take_refused(&self) -> IndexSet<(SkillId, Version)> {
        self.refused.take()
    }

    /// Explains why no version matches a reference, and what might help.
    pub(crate) fn not_found(&self, reference: &SkillRef) -> Error {
        let id = &reference.id;
        if self.catalog.plain_skill(&any_version(id)).is_some() {
            let help = format!(
                "remove the version range, or give it versions with `stipule skills adopt {id}`"
            );
            return Error::not_found(format!("`{id}` is a plain skill, whose version is 0.0.0"))
                .with_help(help);
        }

        let known_versions = self.describe_known_versions(id);
        if known_versions.is_empty() {
            let error = Error::unknown_name("skill", id.as_str(), self.skill_ids());
            if self.catalog.lacks_downloads() {
                return error.with_help(
                    "if it is an installed @skill, download it with `stipule atskills triggers`, \
                     or keep a copy in the project with `stipule atskills save`",
                );
            }
            return error;
        }

        let help = match self.registry.highest(reference) {
            Some(PublishedSkill { release, .. }) => format!(
                "{0} is published, but is neither stable nor on disk; to run it, pass `--use \
                 {id}@{0}`",
                release.version
            ),
            None => known_versions.join("; "),
        };
        Error::not_found(format!("no version of `{id}` matches `{reference}`")).with_help(help)
    }

    fn describe_known_versions(&self, id: &SkillId) -> Vec<String> {
        let on_disk: Vec<_> = self.catalog.versions(id).map(Version::to_string).collect();
        let published: Vec<_> = self
            .registry
            .releases(id)
            .map(|release| release.version.to_string())
            .collect();

        let mut parts = Vec::new();
        if !on_disk.is_empty() {
            parts.push(format!("on disk: {}", suggest::listed(on_disk)));
        }
        if !published.is_empty() {
            parts.push(format!("published: {}", suggest::listed(published)));
        }
        parts
    }

    fn substitute(&self, reference: &SkillRef) -> Option<&Arc<Prepared>> {
        self.substitutes
            .iter()
            .filter(|prepared| *prepared.skill.id() == reference.id)
            .filter(|prepared| reference.admits(&prepared.skill.version))
            .max_by_key(|prepared| &prepared.skill.version)
    }

    /// Loads a published version, and notes if the working copy differs from it.
    fn load_published(
        &self,
        published: &PublishedSkill,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        let release = &published.release;
        let folder = match self.catalog.highest(reference) {
            Some(folder) if folder.descriptor.version >= release.version => folder,
            _ => return published.prepare(mention, report),
        };

        // An identical working copy is better, since its diagnostics have files to point at.
        let is_newer = folder.descriptor.version > release.version;
        let mut has_new_files = false;
        if !is_newer && let Some(copy) = self.catalog.load(folder, &Report::default()) {
            if copy.skill.digest == release.digest {
                return self.catalog.load(folder, report);
            }
            has_new_files = !copy.skill.definition.files.is_empty() && !published.has_files();
        }

        if has_new_files {
            self.note(format!(
                "`{}@{}` was published without the other files in its folder; publish a new \
                 version, so that rollouts and rollbacks cover them",
                release.id, release.version
            ));
        } else if self
            .rolled_back_original(folder, EditedCopies::Allowed)
            .is_none()
        {
            let difference = if is_newer {
                format!("is newer ({})", folder.descriptor.version)
            } else {
                "has been edited".to_owned()
            };
            self.notes.borrow_mut().insert(format!(
                "`{}` uses the published {}, although its working copy {difference}; pass \
                 `--working-copy` to use the working copy",
                release.id, release.version
            ));
        }
        published.prepare(mention, report)
    }

    /// Loads a forced version, even one that has been rolled back.
    fn load_forced(
        &self,
        forced: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        let folder = self.catalog.highest(forced);
        let prefers_disk = self.choice.working_copy && folder.is_some();
        if !prefers_disk && let Some(published) = self.registry.highest(forced) {
            return self.load_published(published, forced, mention, report);
        }

        match folder {
            Some(folder) => self.catalog.load(folder, report),
            None => self.load_plain(forced, mention, report),
        }
    }

    /// Loads the highest version on disk that has not been rolled back.
    fn load_working_copy(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        let mut skipped = None;
        for folder in self.catalog.matching(reference) {
            match self.rolled_back_original(folder, EditedCopies::under(&self.choice)) {
                Some(version) => skipped = skipped.or(Some(version)),
                None => return self.catalog.load(folder, report),
            }
        }

        match skipped.or_else(|| self.registry.highest_rolled_back(reference)) {
            Some(version) => {
                self.refuse_rolled_back(reference, version, mention, report);
                None
            }
            None => self.load_plain(reference, mention, report),
        }
    }

    fn refuse_rolled_back(
        &self,
        reference: &SkillRef,
        version: &Version,
        mention: &Span,
        report: &Report,
    ) {
        let id = &reference.id;
        let remedy = if self.registry.stable(reference).is_some() {
            "edit the working copy, or run without `--working-copy`"
        } else {
            "use a range that matches a stable version, or publish and promote a fixed version"
        };
        let message = format!("`{reference}` resolves to {version}, which has been rolled back");
        let help =
            format!("{remedy}; to run the rolled-back version anyway, pass `--use {id}@{version}`");
        report.add(Diagnostic::error(Code::UnknownSkill, message, mention).help(help));

        self.refused
            .borrow_mut()
            .insert((id.clone(), version.clone()));
    }

    fn rolled_back_original(
        &self,
        folder: &SkillFolder,
        edits: EditedCopies,
    ) -> Option<&'a Version> {
        // A folder is read whole only if its skill has had a rollback.
        let mut routings = self.registry.routings_of(&folder.descriptor.id);
        if !routings.any(|routing| routing.state == RolloutState::RolledBack) {
            return None;
        }

        let copy = self.catalog.load(folder, &Report::default())?;
        self.registry.rolled_back_original(&copy.skill, edits)
    }

    /// Loads a plain skill. This is the last place to look, so it reports a skill that is missing.
    fn load_plain(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Prepared>> {
        if let Some(plain) = self.catalog.plain_skill(reference) {
            return self.catalog.load_plain(plain, report);
        }

        let error = self.not_found(reference);
        report.add(error.to_diagnostic(Code::UnknownSkill, mention));
        None
    }
}

/// Returns whether a model may be told of a skill, by a step that has these `patterns`.
pub(crate) fn is_offered(skill: &SkillFile, patterns: Option<&[String]>) -> bool {
    if skill.disables_model_invocation {
        return false;
    }
    match patterns {
        Some(patterns) => patterns
            .iter()
            .any(|pattern| policy::matches(pattern, &skill.name)),
        None => true,
    }
}
