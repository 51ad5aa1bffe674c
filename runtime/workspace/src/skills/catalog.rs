//! The skills on disk. They are found by their descriptors, and read whole only when they are used.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use stipule_contracts::skill::{Composed, Definition, Descriptor, SkillMetadata};
use stipule_contracts::{Skill, SkillId, SkillRef, Version};
use stipule_plan::Prepared;
use stipule_prompts::atskills;
use stipule_prompts::skills::{AGENT_FOLDERS, SkillFile, SkillSearch};
use stipule_source::{Code, Diagnostic, Files, Report, Span};

use super::paths;
use super::skill_files::{Contract, NamedSkill, Origin, SkillFileEntry, SkillFiles};

/// The version of a plain skill, which is a SKILL.md file without a `skill.yaml`.
pub(crate) const PLAIN_VERSION: Version = Version::new(0, 0, 0);

/// The skills that one walk of the folders has found.
pub(crate) struct Catalog {
    files: Files,
    /// Each skill's folders, lowest version first.
    skills: BTreeMap<SkillId, Vec<SkillFolder>>,
    /// The mistakes in descriptors that do not even say which skill they are.
    unreadable: Vec<Diagnostic>,
    /// Every SKILL.md, in order of precedence.
    entries: Vec<SkillFileEntry>,
    /// The SKILL.md files are read only once a plain skill or the list of them is asked for.
    instructions: OnceLock<SkillFiles>,
    /// The plain skills that have been prepared, by the paths of their SKILL.md files.
    plain_cache: Mutex<HashMap<PathBuf, LoadedSkill>>,
}

/// A folder with a `skill.yaml`.
pub(crate) struct SkillFolder {
    pub descriptor: Descriptor,
    loaded: OnceLock<LoadedSkill>,
}

/// The result of loading a skill. It is kept, so that each later use reports the same mistakes.
pub(super) struct LoadedSkill {
    prepared: Option<Arc<Prepared>>,
    diagnostics: Vec<Diagnostic>,
}

impl LoadedSkill {
    /// Runs `load`, and keeps what it returns and what it reports.
    pub(super) fn new(load: impl FnOnce(&Report) -> Option<Arc<Prepared>>) -> Self {
        let report = Report::default();
        let prepared = load(&report);
        Self {
            prepared,
            diagnostics: report.finish(),
        }
    }

    /// Reports the skill's mistakes again, and returns the skill if it has none.
    pub(super) fn get(&self, report: &Report) -> Option<Arc<Prepared>> {
        for diagnostic in &self.diagnostics {
            report.add(diagnostic.clone());
        }
        self.prepared.clone()
    }
}

impl Catalog {
    /// Finds the skills in the project.
    pub(crate) fn scan(files: &Files, skill_paths: &[String]) -> Self {
        Self::scan_folders(files, skill_paths, None)
    }

    /// Finds the skills in the project and in the user's home folder.
    pub(crate) fn scan_with_home(files: &Files, skill_paths: &[String]) -> Self {
        Self::scan_folders(files, skill_paths, std::env::home_dir())
    }

    /// Returns every `skill.yaml` and SKILL.md in the project, without reading any.
    pub(crate) fn entry_files(files: &Files, skill_paths: &[String]) -> Vec<PathBuf> {
        let mut walk = walk_skill_paths(files, skill_paths);
        walk_agent_folders(&mut walk, Path::new(""));
        walk.enter(Path::new(atskills::FOLDER));

        let mut paths = Vec::new();
        for found in walk.found {
            paths.extend(found.descriptor);
            paths.extend(found.skill_file);
        }
        paths
    }

    fn scan_folders(files: &Files, skill_paths: &[String], home: Option<PathBuf>) -> Self {
        let mut catalog = Self {
            files: files.clone(),
            skills: BTreeMap::new(),
            unreadable: Vec::new(),
            entries: Vec::new(),
            instructions: OnceLock::new(),
            plain_cache: Mutex::default(),
        };

        let mut walk = walk_skill_paths(files, skill_paths);
        catalog.add_found(&mut walk, Origin::SkillPaths);
        walk_agent_folders(&mut walk, Path::new(""));
        catalog.add_found(&mut walk, Origin::AgentFolder);
        walk.enter(Path::new(atskills::FOLDER));
        catalog.add_found(&mut walk, Origin::Saved);
        if let Some(home) = home {
            walk_agent_folders(&mut walk, &home);
            catalog.add_found(&mut walk, Origin::AgentFolder);
        }

        for folders in catalog.skills.values_mut() {
            folders.sort_by(|a, b| a.descriptor.version.cmp(&b.descriptor.version));
        }
        tracing::debug!(skills = catalog.skills.len(), "scanned the skill folders");
        catalog
    }

    /// Adds what a walk has found since it was last asked.
    fn add_found(&mut self, walk: &mut SkillSearch<'_>, origin: Origin) {
        for found in walk.found.drain(..) {
            let contract = match &found.descriptor {
                Some(path) => self.add_folder(path, origin),
                None => Contract::None,
            };
            if let Some(path) = found.skill_file {
                self.entries.push(SkillFileEntry {
                    path,
                    origin,
                    contract,
                });
            }
        }
    }

    fn add_folder(&mut self, descriptor_path: &Path, origin: Origin) -> Contract {
        let descriptor = match Descriptor::read(&self.files, descriptor_path) {
            Ok(descriptor) => descriptor,
            // Other people's skills may have a file of that name for another program.
            Err(_) if origin == Origin::Saved => return Contract::None,
            Err(mistakes) => {
                self.unreadable.extend(mistakes);
                return Contract::Unreadable;
            }
        };
        let id = descriptor.id.clone();

        // People copy one skill into the folder of each agent, and that is no duplicate.
        let is_known = self
            .versions(&id)
            .any(|version| *version == descriptor.version);
        if origin == Origin::SkillPaths || !is_known {
            self.skills
                .entry(id.clone())
                .or_default()
                .push(SkillFolder {
                    descriptor,
                    loaded: OnceLock::new(),
                });
        }
        Contract::Of(id)
    }

    /// Returns every folder with a `skill.yaml`, by id and then by version.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &SkillFolder> {
        self.skills.values().flatten()
    }

    /// Returns the id of every skill with a `skill.yaml`.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &SkillId> {
        self.skills.keys()
    }

    /// Returns the versions of a skill that are on disk, lowest first.
    pub(crate) fn versions(&self, id: &SkillId) -> impl Iterator<Item = &Version> {
        self.folders_of(id)
            .iter()
            .map(|folder| &folder.descriptor.version)
    }

    /// Returns the folder with the highest version that a reference admits.
    pub(crate) fn highest(&self, reference: &SkillRef) -> Option<&SkillFolder> {
        self.matching(reference).first().copied()
    }

    /// Returns the folders that a reference admits, highest version first.
    pub(crate) fn matching(&self, reference: &SkillRef) -> Vec<&SkillFolder> {
        self.folders_of(&reference.id)
            .iter()
            .rev()
            .filter(|folder| reference.admits(&folder.descriptor.version))
            .collect()
    }

    fn folders_of(&self, id: &SkillId) -> &[SkillFolder] {
        self.skills.get(id).map(Vec::as_slice).unwrap_or_default()
    }

    /// Reads a skill whole. Returns nothing if it has mistakes.
    pub(crate) fn load(&self, folder: &SkillFolder, report: &Report) -> Option<Arc<Prepared>> {
        let loaded = folder.loaded.get_or_init(|| {
            LoadedSkill::new(|report| {
                report.if_clean(|| {
                    self.report_duplicate(&folder.descriptor, report);
                    let skill = folder.descriptor.load(&self.files, report)?;
                    Prepared::new(skill, report)
                })
            })
        });
        loaded.get(report)
    }

    /// Reads every skill, and returns those without mistakes by id and then by version.
    pub(crate) fn load_all(&self, report: &Report) -> Vec<Arc<Prepared>> {
        for mistake in &self.unreadable {
            report.add(mistake.clone());
        }
        self.folders()
            .filter_map(|folder| self.load(folder, report))
            .collect()
    }

    /// Returns the mistakes in descriptors that do not even say which skill they are.
    pub(crate) fn unreadable(&self) -> &[Diagnostic] {
        &self.unreadable
    }

    /// Reports unreadable descriptors as warnings. Another team's broken skill stops no run, but it
    /// might be the version that this run was meant to use.
    pub(crate) fn warn_of_unreadable(&self, report: &Report) {
        for mistake in &self.unreadable {
            report.add(mistake.clone().into_warning());
        }
    }

    fn report_duplicate(&self, descriptor: &Descriptor, report: &Report) {
        let mut same_version = self
            .folders_of(&descriptor.id)
            .iter()
            .map(|folder| &folder.descriptor)
            .filter(|other| other.version == descriptor.version);
        let Some(first) = same_version.next() else {
            return;
        };
        let Some(second) = same_version.next() else {
            return;
        };

        let message = format!(
            "two folders contain `{}@{}`",
            descriptor.id, descriptor.version
        );
        let error = Diagnostic::error(Code::Duplicate, message, version_span(second));
        report.add(error.related(version_span(first), "the other definition"));
    }

    /// Returns the path of every SKILL.md, except those of @skills, which are other people's.
    pub(crate) fn skill_files(&self) -> Vec<PathBuf> {
        let own = self
            .entries
            .iter()
            .filter(|entry| entry.origin != Origin::Saved);
        own.map(|entry| entry.path.clone()).collect()
    }

    /// Returns every SKILL.md that can be read, in name order, whether or not it has a contract.
    pub(crate) fn named_skills(&self) -> impl Iterator<Item = &NamedSkill> {
        self.read_instructions().by_name.values()
    }

    /// Returns the id of the contract beside a SKILL.md, if it has one.
    pub(crate) fn contract_beside(&self, skill_file: &Path) -> Option<&SkillId> {
        let entry = self.entries.iter().find(|entry| entry.path == skill_file)?;
        match &entry.contract {
            Contract::Of(id) => Some(id),
            Contract::None | Contract::Unreadable => None,
        }
    }

    /// Returns whether an installed @skill has yet to be downloaded to this machine.
    pub(crate) fn lacks_downloads(&self) -> bool {
        self.read_instructions().lacks_downloads
    }

    /// Returns what is wrong with the SKILL.md files.
    pub(crate) fn instruction_warnings(&self) -> &[Diagnostic] {
        &self.read_instructions().warnings
    }

    /// Reports what is wrong with the SKILL.md files, but only if a workflow has needed them.
    pub(crate) fn warn_of_instructions_in_use(&self, report: &Report) {
        if let Some(instructions) = self.instructions.get() {
            for warning in &instructions.warnings {
                report.add(warning.clone());
            }
        }
    }

    fn read_instructions(&self) -> &SkillFiles {
        self.instructions.get_or_init(|| {
            let mut instructions = SkillFiles::default();
            for entry in &self.entries {
                match SkillFile::read(&self.files_for(&entry.path), &entry.path) {
                    Ok(file) => instructions.add(file, entry.origin, entry.contract.clone()),
                    Err(_) if entry.origin == Origin::Saved => {}
                    Err(mistake) => instructions.warnings.push(mistake.into_warning()),
                }
            }
            instructions.add_installed(&self.files);
            instructions
        })
    }

    /// A user's own skills are often links into their dotfiles.
    fn files_for(&self, skill_file: &Path) -> Cow<'_, Files> {
        if skill_file.is_absolute()
            && let Some(home) = std::env::home_dir()
        {
            return Cow::Owned(self.files.including(&home));
        }
        Cow::Borrowed(&self.files)
    }

    /// Returns the SKILL.md files that have no contract, and whose names no contract has taken.
    pub(crate) fn plain_skills(&self) -> impl Iterator<Item = &NamedSkill> {
        self.named_skills().filter(|skill| self.is_plain(skill))
    }

    /// Returns the plain skill that a reference names, if there is one.
    pub(crate) fn plain_skill(&self, reference: &SkillRef) -> Option<&SkillFile> {
        let name = reference.id.as_str().to_lowercase();
        let skill = self.read_instructions().by_name.get(&name)?;
        if self.is_plain(skill) && reference.admits(&PLAIN_VERSION) {
            return Some(&skill.file);
        }
        None
    }

    fn is_plain(&self, skill: &NamedSkill) -> bool {
        matches!(skill.contract, Contract::None) && !self.skills.contains_key(&skill.id())
    }

    /// Reads a plain skill's folder, and prepares the skill to be run.
    pub(crate) fn load_plain(&self, skill: &SkillFile, report: &Report) -> Option<Arc<Prepared>> {
        let mut cache = self
            .plain_cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        cache
            .entry(skill.path.clone())
            .or_insert_with(|| LoadedSkill::new(|report| prepare_plain(skill, &self.files, report)))
            .get(report)
    }
}

fn walk_skill_paths<'a>(files: &'a Files, skill_paths: &[String]) -> SkillSearch<'a> {
    let mut walk = SkillSearch::new(files.root());
    for pattern in skill_paths {
        for folder in paths::expand(files, pattern) {
            walk.enter(&folder);
        }
    }
    walk
}

fn walk_agent_folders(walk: &mut SkillSearch<'_>, base: &Path) {
    for folder in AGENT_FOLDERS {
        walk.enter(&base.join(folder));
    }
}

fn version_span(descriptor: &Descriptor) -> &Span {
    &descriptor.node().nearest("/version").span
}

/// Only the description is taken from the frontmatter, so that it can grant nothing.
fn prepare_plain(skill: &SkillFile, files: &Files, report: &Report) -> Option<Arc<Prepared>> {
    let metadata = SkillMetadata {
        description: skill.description.clone(),
        ..SkillMetadata::default()
    };
    let composed = Composed {
        sources: vec![skill.context_source()],
        ..Composed::default()
    };
    let id = SkillId::plain(&skill.name);
    let definition = Definition::composed(id, metadata, skill.body.clone(), None, composed)?;

    let bundle = report.keep(skill.read_bundle(files))?;
    let start_of_file = skill.source.span(0..0);
    Prepared::new(Skill::plain(definition, bundle, &start_of_file), report)
}
