//! The skills on disk: found by their descriptors, and read whole only when they are used.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stipule_contracts::skill::{DESCRIPTOR_NAMES, Descriptor};
use stipule_contracts::{Code, Diagnostic, Files, Report, SkillId, SkillRef, Version};
use stipule_plan::Prepared;

/// Other tools' folders, which can be vast and hold no skills of ours.
const PASSED_OVER: &[&str] = &[".git", ".stipule", "node_modules"];

pub(crate) struct Catalog<'a> {
    files: &'a Files,
    /// Each skill's folders, lowest version first.
    skills: BTreeMap<SkillId, Vec<Folder>>,
    /// About descriptors that do not even say which skill they are.
    pub unreadable: Vec<Diagnostic>,
}

pub(crate) struct Folder {
    pub descriptor: Descriptor,
    loaded: OnceCell<(Option<Arc<Prepared>>, Vec<Diagnostic>)>,
}

impl<'a> Catalog<'a> {
    pub(crate) fn scan(files: &'a Files, skill_paths: &[String]) -> Self {
        let mut catalog = Self { files, skills: BTreeMap::new(), unreadable: Vec::new() };
        let mut visited = HashSet::new();
        for folder in skill_paths.iter().flat_map(|pattern| expand(files, pattern)) {
            catalog.walk(&folder, &mut visited);
        }
        catalog
            .skills
            .values_mut()
            .for_each(|folders| folders.sort_by(|a, b| a.descriptor.version.cmp(&b.descriptor.version)));
        catalog
    }

    /// Stops at the first skill on its way down, and enters no folder twice, whatever links there are.
    fn walk(&mut self, folder: &Path, visited: &mut HashSet<PathBuf>) {
        let real = self.files.root().join(folder);
        if !real.is_dir()
            || PASSED_OVER.iter().any(|name| folder.ends_with(name))
            || !real.canonicalize().is_ok_and(|real| visited.insert(real))
        {
            return;
        }
        match self.files.find(folder, DESCRIPTOR_NAMES).map(|path| Descriptor::read(self.files, &path)) {
            None => self.files.list(folder).iter().for_each(|child| self.walk(child, visited)),
            Some(Err(problems)) => self.unreadable.extend(problems),
            Some(Ok(descriptor)) => self
                .skills
                .entry(descriptor.id.clone())
                .or_default()
                .push(Folder { descriptor, loaded: OnceCell::new() }),
        }
    }

    pub(crate) fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.skills.values().flatten()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &SkillId> {
        self.skills.keys()
    }

    pub(crate) fn versions(&self, id: &SkillId) -> impl Iterator<Item = &Version> {
        self.skills.get(id).into_iter().flatten().map(|folder| &folder.descriptor.version)
    }

    pub(crate) fn highest(&self, reference: &SkillRef) -> Option<&Folder> {
        self.skills.get(&reference.id)?.iter().rfind(|folder| reference.admits(&folder.descriptor.version))
    }

    /// Every skill without a mistake, by id and version.
    pub(crate) fn load_all(&self, report: &Report) -> Vec<Arc<Prepared>> {
        self.unreadable.iter().cloned().for_each(|problem| report.add(problem));
        self.folders().filter_map(|folder| self.load(folder, report)).collect()
    }

    /// Another team's broken skill stops no run. But it might be the version that this one was meant to use.
    pub(crate) fn warn_of_unreadable(&self, report: &Report) {
        self.unreadable.iter().for_each(|problem| report.add(problem.clone().into_warning()));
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
        findings.iter().cloned().for_each(|finding| report.add(finding));
        prepared.clone()
    }

    fn report_twin(&self, descriptor: &Descriptor, report: &Report) {
        let mut same = self.skills[&descriptor.id]
            .iter()
            .map(|folder| &folder.descriptor)
            .filter(|other| other.version == descriptor.version);
        if let (Some(first), Some(second)) = (same.next(), same.next()) {
            let place = |descriptor: &Descriptor| descriptor.written().nearest("/version").span.clone();
            let message = format!("two folders hold `{}@{}`", descriptor.id, descriptor.version);
            report.add(
                Diagnostic::error(Code::Duplicate, message, &place(second)).related(&place(first), "the other one"),
            );
        }
    }
}

/// The paths that a pattern such as `*/skills` names. A wildcard matches no hidden folder.
fn expand(files: &Files, pattern: &str) -> Vec<PathBuf> {
    Path::new(pattern).components().fold(vec![PathBuf::new()], |folders, part| {
        let text = part.as_os_str().to_string_lossy();
        let Some(glob) = text.contains(['*', '?', '[', '{']).then(|| globset::Glob::new(&text).ok()).flatten() else {
            return folders.iter().map(|folder| folder.join(part)).collect();
        };
        let is_visible = |name: &str| !name.starts_with('.') && !PASSED_OVER.contains(&name);
        if text == "**" {
            let below = |folder: &PathBuf| {
                let walk = walkdir::WalkDir::new(files.root().join(folder)).sort_by_file_name().into_iter();
                let visible = walk.filter_entry(|entry| {
                    entry.depth() == 0
                        || (entry.file_type().is_dir() && is_visible(&entry.file_name().to_string_lossy()))
                });
                visible
                    .flatten()
                    .map(|entry| entry.path().strip_prefix(files.root()).unwrap_or(entry.path()).to_owned())
                    .collect::<Vec<_>>()
            };
            return folders.iter().flat_map(below).collect();
        }
        let matcher = (text != "*").then(|| glob.compile_matcher());
        let wanted = |name: &str| is_visible(name) && matcher.as_ref().is_none_or(|matcher| matcher.is_match(name));
        folders
            .iter()
            .flat_map(|folder| files.list(folder))
            .filter(|path| path.file_name().is_some_and(|name| wanted(&name.to_string_lossy())))
            .collect()
    })
}
