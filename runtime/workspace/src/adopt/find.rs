//! Finding the skill that a name, a path or an address stands for.

use std::path::{Path, PathBuf};

use stipule_contracts::SkillId;
use stipule_prompts::atskills::{Address, AtSkills, Content, Fetch};
use stipule_prompts::message::ADDRESS_PREFIX;
use stipule_prompts::skills::{SkillFile, SkillSearch};
use stipule_source::{Files, suggest};

use super::{SkillToAdopt, already_has_contract};
use crate::error::{Error, Result};
use crate::skills::catalog::Catalog;
use crate::skills::reference::any_version;
use crate::workspace::Workspace;

/// A skill that has been read, and where it is.
pub(super) struct Found {
    pub skill: SkillFile,
    pub place: Place,
}

pub(super) enum Place {
    /// It is among the project's skills, and stays where it is.
    Project,
    /// It is in a folder that the project's workflows do not look in.
    Elsewhere,
    /// It is in this machine's cache of remote skills.
    Remote(Address),
}

pub(super) struct Finder<'a> {
    pub workspace: &'a Workspace,
    pub atskills: &'a AtSkills<'a>,
}

impl Finder<'_> {
    /// A known name comes first, then a path that exists, and then an address.
    pub(super) fn find(&self, wanted: &SkillToAdopt<'_>) -> Result<Found> {
        let typed = wanted.typed;
        if typed.trim().is_empty() {
            return Err(Error::invalid_input("the skill's name is empty"));
        }
        if let Some(found) = self.by_name(typed.trim_start_matches('$'))? {
            return Ok(found);
        }
        if let Ok(path) = wanted.directory.join(typed).canonicalize() {
            return self.by_path(&path, typed);
        }

        // The address of a skill in `.atskills` looks like a name or a path.
        let is_address = typed.starts_with(ADDRESS_PREFIX)
            || typed.contains(':')
            || typed.starts_with("github.com/");
        match typed.parse::<Address>() {
            Ok(address) if is_address || self.atskills.resolve_offline(&address).is_ok() => {
                self.by_address(address)
            }
            Err(error) if is_address => Err(error.into()),
            _ if typed.contains(['/', '\\']) => {
                Err(Error::not_found(format!("there is no folder `{typed}`")))
            }
            _ => {
                let skills = self.workspace.catalog_with_home().plain_skills();
                let names = skills.map(|skill| &skill.file.name);
                Err(Error::unknown_name("skill", typed, names))
            }
        }
    }

    fn by_name(&self, name: &str) -> Result<Option<Found>> {
        let catalog = self.workspace.catalog();
        if let Some(known) = catalog.highest(&any_version(&SkillId::plain(name))) {
            return Err(already_has_contract(name, &known.descriptor.folder));
        }

        let name = name.to_lowercase();
        for catalog in [catalog, self.workspace.catalog_with_home()] {
            if let Some(skill) = catalog.named_skills().find(|skill| skill.file.name == name) {
                return Ok(Some(self.locate(skill.file.clone())));
            }
        }
        Ok(None)
    }

    /// Finds the skill at a canonical path, which is its folder or its SKILL.md.
    fn by_path(&self, path: &Path, typed: &str) -> Result<Found> {
        let files = self.workspace.dir().files();
        let is_skill_md = path
            .file_name()
            .is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"));
        let folder = match path.parent() {
            Some(parent) if is_skill_md => parent,
            _ => path,
        };

        let mut search = SkillSearch::new(files.root());
        search.enter(folder);
        search
            .found
            .retain(|found| found.folder == folder || found.skill_file.is_some());
        let Some(found) = search.found.first() else {
            return Err(Error::not_found(format!(
                "`{typed}` is not a folder with a SKILL.md"
            )));
        };
        if found.folder != folder {
            let members = search.found.iter().map(|member| {
                let inner = member.folder.strip_prefix(folder).unwrap_or(&member.folder);
                Files::show(&Path::new(typed).join(inner))
            });
            return Err(collection(typed, members.collect()));
        }
        let Some(skill_file) = &found.skill_file else {
            let descriptor = found.descriptor.as_deref().unwrap_or(folder);
            return Err(already_has_contract(typed, descriptor));
        };

        // The project may know the folder by another path, such as that of a link.
        let is_same = |known: &&Path| {
            let canonical = files.root().join(known).canonicalize();
            canonical.is_ok_and(|canonical| canonical == folder)
        };
        let known_files = self.project_files();
        let mut known_folders = known_files.iter().filter_map(|file| file.parent());
        let path = match known_folders.find(is_same) {
            Some(known) => known.join(skill_file.file_name().unwrap_or_default()),
            None => skill_file.clone(),
        };
        Ok(self.locate(SkillFile::read(files, &path)?))
    }

    fn by_address(&self, address: Address) -> Result<Found> {
        let resolved = self.atskills.resolve(&address)?;
        match resolved.content {
            Content::Skill { skill, .. } if resolved.folder.is_absolute() => Ok(Found {
                skill: *skill,
                place: Place::Remote(resolved.address),
            }),
            Content::Skill { skill, .. } => Ok(self.locate(*skill)),
            Content::Menu(entries) => {
                let members = entries.iter().map(|(member, _)| member.to_string());
                Err(collection(&address.to_string(), members.collect()))
            }
        }
    }

    fn locate(&self, skill: SkillFile) -> Found {
        let mut place = Place::Elsewhere;
        if self.project_files().contains(&skill.path) {
            place = Place::Project;
        } else {
            for resident in self.atskills.load_triggers(Fetch::Cached).residents {
                if resident.skill.path == skill.path && resident.address.is_on_github() {
                    place = Place::Remote(resident.address);
                }
            }
        }
        Found { skill, place }
    }

    /// Returns the files that make a folder one of the project's skills.
    fn project_files(&self) -> Vec<PathBuf> {
        let skill_paths = &self.workspace.config().skill_paths;
        Catalog::entry_files(self.workspace.dir().files(), skill_paths)
    }
}

fn collection(typed: &str, members: Vec<String>) -> Error {
    Error::invalid_input(format!(
        "`{typed}` is a collection of skills, and not one skill"
    ))
    .with_help(format!(
        "adopt them one at a time: {}",
        suggest::listed(members)
    ))
}
