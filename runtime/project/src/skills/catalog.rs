//! The skills on disk: found by their descriptors, and read whole only when they are used.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stipule_contracts::skill::{Composed, Definition, Descriptor, Terms};
use stipule_contracts::{Code, Diagnostic, Files, Report, Skill, SkillId, SkillRef, Version};
use stipule_plan::Prepared;
use stipule_prompts::skills::{self as instructions, AGENT_FOLDERS, SkillFile, Walk};

use super::paths::expand;

pub(crate) struct Catalog<'a> {
    files: &'a Files,
    /// Each skill's folders, lowest version first.
    skills: BTreeMap<SkillId, Vec<Folder>>,
    /// About descriptors that do not even say which skill they are.
    pub unreadable: Vec<Diagnostic>,
    skill_files: Vec<PathBuf>,
    /// Those of them that have a descriptor beside them.
    with_contract: HashSet<PathBuf>,
    /// They are read only once a plain skill or the catalog is asked for.
    instructions: OnceCell<(instructions::Catalog, Vec<Diagnostic>)>,
    loaded_plain: RefCell<HashMap<String, Option<Arc<Prepared>>>>,
}

pub(crate) struct Folder {
    pub descriptor: Descriptor,
    loaded: OnceCell<(Option<Arc<Prepared>>, Vec<Diagnostic>)>,
}

impl<'a> Catalog<'a> {
    /// What a workflow can use, which is the same on every machine.
    pub(crate) fn scan(files: &'a Files, skill_paths: &[String]) -> Self {
        Self::of(files, skill_paths, None)
    }

    pub(crate) fn with_home(files: &'a Files, skill_paths: &[String]) -> Self {
        Self::of(files, skill_paths, std::env::home_dir())
    }

    /// Every file that makes a folder a skill, without reading any.
    pub(crate) fn marks(files: &Files, skill_paths: &[String]) -> Vec<PathBuf> {
        let (walk, _) = Self::walk(files, skill_paths, None);
        walk.found
            .into_iter()
            .flat_map(|found| [found.descriptor, found.skill_file])
            .flatten()
            .collect()
    }

    /// Also gives how many were found in `skill_paths`, before the agents' folders.
    fn walk<'f>(
        files: &'f Files,
        skill_paths: &[String],
        home: Option<PathBuf>,
    ) -> (Walk<'f>, usize) {
        let mut walk = Walk::new(files.root());
        skill_paths
            .iter()
            .flat_map(|pattern| expand(files, pattern))
            .for_each(|folder| walk.enter(&folder));
        let own = walk.found.len();
        let bases = [PathBuf::new()].into_iter().chain(home);
        bases.for_each(|base| {
            AGENT_FOLDERS
                .iter()
                .for_each(|it| walk.enter(&base.join(it)))
        });
        (walk, own)
    }

    fn of(files: &'a Files, skill_paths: &[String], home: Option<PathBuf>) -> Self {
        let (walk, own) = Self::walk(files, skill_paths, home);
        let (skills, unreadable, skill_files, with_contract, instructions, loaded_plain) =
            Default::default();
        let mut catalog = Self {
            files,
            skills,
            unreadable,
            skill_files,
            with_contract,
            instructions,
            loaded_plain,
        };
        for (index, found) in walk.found.into_iter().enumerate() {
            catalog.with_contract.extend(
                found
                    .skill_file
                    .clone()
                    .filter(|_| found.descriptor.is_some()),
            );
            catalog.skill_files.extend(found.skill_file);
            match found.descriptor.map(|path| Descriptor::read(files, &path)) {
                // People copy one skill into each agent's folder.
                Some(Ok(it))
                    if index >= own
                        && catalog.versions(&it.id).any(|known| *known == it.version) => {}
                Some(Ok(it)) => catalog
                    .skills
                    .entry(it.id.clone())
                    .or_default()
                    .push(Folder {
                        descriptor: it,
                        loaded: OnceCell::new(),
                    }),
                Some(Err(problems)) => catalog.unreadable.extend(problems),
                None => {}
            }
        }
        catalog.skills.values_mut().for_each(|folders| {
            folders.sort_by(|a, b| a.descriptor.version.cmp(&b.descriptor.version))
        });
        catalog
    }

    pub(crate) fn skill_files(&self) -> impl Iterator<Item = &Path> {
        self.skill_files.iter().map(PathBuf::as_path)
    }

    /// Every SKILL.md that can be read, whether or not it has a contract.
    pub(crate) fn instructions(&self) -> &instructions::Catalog {
        &self.read_instructions().0
    }

    pub(crate) fn instruction_problems(&self) -> &[Diagnostic] {
        &self.read_instructions().1
    }

    /// Only if they have been read, for a workflow that uses them.
    pub(crate) fn warn_of_instructions(&self, report: &Report) {
        self.instructions
            .get()
            .into_iter()
            .flat_map(|(_, problems)| problems)
            .for_each(|problem| report.add(problem.clone()));
    }

    fn read_instructions(&self) -> &(instructions::Catalog, Vec<Diagnostic>) {
        self.instructions.get_or_init(|| {
            // A user's own skills are often links into their dotfiles.
            let (at_home, mut problems) = (
                self.files
                    .including(&std::env::home_dir().unwrap_or_default()),
                Vec::new(),
            );
            let read = |path: &PathBuf| {
                let skill = SkillFile::read(
                    if path.is_absolute() {
                        &at_home
                    } else {
                        self.files
                    },
                    path,
                );
                problems.extend(skill.as_ref().map_or_else(
                    |error| Some(error.clone().into_warning()),
                    |skill| skill.warning.clone(),
                ));
                skill.ok()
            };
            (self.skill_files.iter().filter_map(read).collect(), problems)
        })
    }

    /// The SKILL.md files that are skills as they stand, and whose names no contract has taken.
    pub(crate) fn plain_skills(&self) -> impl Iterator<Item = &SkillFile> {
        self.instructions()
            .skills()
            .filter(|skill| self.is_plain(skill))
    }

    pub(crate) fn plain(&self, reference: &SkillRef) -> Option<&SkillFile> {
        self.instructions()
            .get(reference.id.as_str())
            .filter(|skill| self.is_plain(skill) && reference.admits(&Version::new(0, 0, 0)))
    }

    fn is_plain(&self, skill: &SkillFile) -> bool {
        !self.with_contract.contains(&skill.path)
            && !self.skills.contains_key(&SkillId::plain(&skill.name))
    }

    /// Its frontmatter grants nothing, whatever keys it has.
    pub(crate) fn load_plain(&self, skill: &SkillFile, report: &Report) -> Option<Arc<Prepared>> {
        let load = || {
            let terms = Terms {
                description: skill.description.clone(),
                ..Terms::default()
            };
            let composed = Composed {
                sources: vec![skill.record()],
                ..Composed::default()
            };
            let definition = Definition::composed(
                SkillId::plain(&skill.name),
                terms,
                skill.body.clone(),
                None,
                composed,
            )?;
            Prepared::new(
                Skill::unversioned(definition, &skill.source.span(0..0)),
                report,
            )
        };
        self.loaded_plain
            .borrow_mut()
            .entry(skill.name.clone())
            .or_insert_with(load)
            .clone()
    }

    pub(crate) fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.skills.values().flatten()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &SkillId> {
        self.skills.keys()
    }

    pub(crate) fn versions(&self, id: &SkillId) -> impl Iterator<Item = &Version> {
        self.skills
            .get(id)
            .into_iter()
            .flatten()
            .map(|folder| &folder.descriptor.version)
    }

    pub(crate) fn highest(&self, reference: &SkillRef) -> Option<&Folder> {
        self.admitted(reference).into_iter().next()
    }

    /// Returns the folders that a reference admits, highest version first.
    pub(crate) fn admitted(&self, reference: &SkillRef) -> Vec<&Folder> {
        let folders = self.skills.get(&reference.id).into_iter().flatten();
        folders
            .rev()
            .filter(|folder| reference.admits(&folder.descriptor.version))
            .collect()
    }

    /// Every skill without a mistake, by id and version.
    pub(crate) fn load_all(&self, report: &Report) -> Vec<Arc<Prepared>> {
        self.unreadable
            .iter()
            .cloned()
            .for_each(|problem| report.add(problem));
        self.folders()
            .filter_map(|folder| self.load(folder, report))
            .collect()
    }

    /// Another team's broken skill stops no run. But it might be the version that this one was
    /// meant to use.
    pub(crate) fn warn_of_unreadable(&self, report: &Report) {
        self.unreadable
            .iter()
            .for_each(|problem| report.add(problem.clone().into_warning()));
    }

    pub(crate) fn load(&self, folder: &Folder, report: &Report) -> Option<Arc<Prepared>> {
        let (prepared, findings) = folder.loaded.get_or_init(|| {
            let own = Report::default();
            let prepared = own.if_clean(|| {
                self.report_twin(&folder.descriptor, &own);
                Prepared::new(folder.descriptor.load(self.files, &own)?, &own)
            });
            (prepared, own.finish())
        });
        findings
            .iter()
            .cloned()
            .for_each(|finding| report.add(finding));
        prepared.clone()
    }

    fn report_twin(&self, descriptor: &Descriptor, report: &Report) {
        let mut same = self.skills[&descriptor.id]
            .iter()
            .map(|folder| &folder.descriptor)
            .filter(|other| other.version == descriptor.version);
        if let (Some(first), Some(second)) = (same.next(), same.next()) {
            let place =
                |descriptor: &Descriptor| descriptor.written().nearest("/version").span.clone();
            let message = format!(
                "two folders hold `{}@{}`",
                descriptor.id, descriptor.version
            );
            report.add(
                Diagnostic::error(Code::Duplicate, message, &place(second))
                    .related(&place(first), "the other one"),
            );
        }
    }
}
