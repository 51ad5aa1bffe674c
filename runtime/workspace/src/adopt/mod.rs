//! Giving a plain skill a contract and a first eval, without changing what its model is sent.
//!
//! All that can refuse a skill is checked before anything is written, and no file is overwritten.

mod contract;
mod copy;
mod find;

use std::path::{Path, PathBuf};

use serde::Serialize;
use stipule_contracts::skill::DESCRIPTOR_NAMES;
use stipule_contracts::{SkillId, Version};
use stipule_prompts::atskills::{AtSkills, Saved};
use stipule_prompts::skills::SkillFile;
use stipule_source::Files;

use self::contract::NewContract;
use self::copy::FolderCopy;
use self::find::{Finder, Found, Place};
use crate::error::{Error, Result};
use crate::scaffold::{exists, folder_for_new_skills, write_new};
use crate::skills::reference::any_version;
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

const FIRST_VERSION: Version = Version::new(1, 0, 0);

/// The skill that a person has asked to adopt.
pub struct SkillToAdopt<'a> {
    /// A name, a path or an @skills address.
    pub typed: &'a str,
    /// The folder that a relative path starts from.
    pub directory: &'a Path,
}

/// A skill that has been given a contract.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct AdoptedSkill {
    /// The skill's id, which is its name.
    pub id: SkillId,
    /// The version in its contract.
    pub version: Version,
    /// Its folder, from the project's root.
    pub folder: String,
    /// The paths of the contract and of the eval, unless it had an eval already.
    pub files: Vec<String>,
    /// The path of its eval cases.
    pub cases: String,
    /// The folder that it was copied from, if it was outside the project's skills.
    pub copied_from: Option<String>,
    /// What that folder has that is no part of a version, such as hidden files.
    pub not_copied: Vec<String>,
    /// The copy that was saved, if it was a remote @skill.
    pub saved: Option<Saved>,
}

/// Writes a contract and a first eval for a plain skill. A skill from elsewhere is brought into the
/// project first.
pub fn adopt_skill(
    workspace: &Workspace,
    registry: &RegistrySnapshot,
    wanted: &SkillToAdopt<'_>,
) -> Result<AdoptedSkill> {
    let files = workspace.dir().files();
    let notify = |notice| workspace.notifier().relay(notice);
    let atskills = AtSkills::new(files, &notify);
    let finder = Finder {
        workspace,
        atskills: &atskills,
    };
    let Found { skill, place } = finder.find(wanted)?;

    require_no_contract(files, &skill)?;
    let id = id_of(&skill)?;
    require_name_is_free(workspace, registry, &skill, &id)?;
    let bundle = skill.read_bundle(files)?;
    let contract = NewContract::for_skill(files, &skill, &id)?;

    let mut adopted = AdoptedSkill {
        id,
        version: FIRST_VERSION,
        folder: Files::show(skill.folder()),
        files: Vec::new(),
        cases: String::new(),
        copied_from: None,
        not_copied: Vec::new(),
        saved: None,
    };
    match place {
        Place::Project => {}
        Place::Remote(address) => {
            let saved = atskills.save(&address)?;
            adopted.folder.clone_from(&saved.path);
            adopted.saved = Some(saved);
        }
        Place::Elsewhere => {
            let destination = free_folder(workspace, &adopted.id)?;
            let copy = FolderCopy::plan(files, &skill, &bundle)?;
            copy.write(files.root(), &destination)?;
            adopted.not_copied = copy.left_out();
            adopted.copied_from = Some(adopted.folder);
            adopted.folder = Files::show(&destination);
        }
    }

    adopted.cases = format!("{}/{}", adopted.folder, contract.cases_path);
    adopted.files = write_new(
        files.root(),
        contract.into_files(workspace.dir(), &adopted.folder),
    )?;
    Ok(adopted)
}

fn require_no_contract(files: &Files, skill: &SkillFile) -> Result<()> {
    match files.find(skill.folder(), DESCRIPTOR_NAMES) {
        Some(path) => Err(already_has_contract(&skill.name, &path)),
        None => Ok(()),
    }
}

fn already_has_contract(name: &str, place: &Path) -> Error {
    let place = Files::show(place);
    Error::conflict(format!("`{name}` already has a contract, in `{place}`"))
}

/// Steps and policy know a plain skill by its name, so the id must be that very name.
fn id_of(skill: &SkillFile) -> Result<SkillId> {
    skill.name.parse().map_err(|reason: String| {
        let words = skill
            .name
            .split(|letter: char| !letter.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let example = match words.join("-").parse::<SkillId>() {
            Ok(id) => id.to_string(),
            Err(_) => "my-skill".to_owned(),
        };

        let path = Files::show(&skill.path);
        Error::invalid_input(format!(
            "the name of `{path}` cannot be a skill's id: {reason}"
        ))
        .with_help(format!(
            "write a name such as `name: {example}` in its frontmatter"
        ))
    })
}

/// A contract takes its name from every other skill, so no other may have that name.
fn require_name_is_free(
    workspace: &Workspace,
    registry: &RegistrySnapshot,
    skill: &SkillFile,
    id: &SkillId,
) -> Result<()> {
    let catalog = workspace.catalog();
    let conflict = |holder: String| {
        let path = Files::show(&skill.path);
        Error::conflict(format!("the project already has a skill `{id}`, {holder}"))
            .with_help(format!("to adopt `{path}` as well, give it another `name`"))
    };
    let in_folder = |folder: &Path| conflict(format!("in `{}`", Files::show(folder)));

    if let Some(other) = catalog.highest(&any_version(id)) {
        return Err(in_folder(&other.descriptor.folder));
    }
    if registry.releases(id).next().is_some() {
        return Err(conflict("which is published".to_owned()));
    }
    for other in catalog.named_skills() {
        if other.file.name == skill.name && other.file.path != skill.path {
            return Err(in_folder(other.file.folder()));
        }
    }
    Ok(())
}

/// Returns the folder that a skill from elsewhere is copied to.
fn free_folder(workspace: &Workspace, id: &SkillId) -> Result<PathBuf> {
    let folder = folder_for_new_skills(workspace)?.join(id.as_str());
    if exists(&workspace.dir().root().join(&folder)) {
        return Err(Error::conflict(format!(
            "`{}` already exists, so nothing was copied",
            Files::show(&folder)
        )));
    }
    Ok(folder)
}
