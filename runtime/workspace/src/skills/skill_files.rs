//! The SKILL.md files of a project by name, wherever they come from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use stipule_contracts::SkillId;
use stipule_prompts::atskills::{AtSkills, Fetch};
use stipule_prompts::skills::SkillFile;
use stipule_source::{Diagnostic, Files};

/// A SKILL.md that a walk has found.
pub(super) struct SkillFileEntry {
    pub path: PathBuf,
    pub origin: Origin,
    pub contract: Contract,
}

/// The kind of folder that a skill is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// One of the project's `skill_paths`.
    SkillPaths,
    /// A folder that other agents read too, in the project or in the home folder.
    AgentFolder,
    /// It is an @skill that `.autotrigger` lists.
    Installed,
    /// It is in `.atskills`, and `.autotrigger` does not list it.
    Saved,
}

/// What lies beside a SKILL.md.
#[derive(Clone)]
pub(super) enum Contract {
    None,
    /// A descriptor that does not even say which skill it is.
    Unreadable,
    Of(SkillId),
}

/// A SKILL.md that has been read.
pub(crate) struct NamedSkill {
    pub file: SkillFile,
    pub origin: Origin,
    pub(super) contract: Contract,
}

impl NamedSkill {
    /// Returns the id that its name stands for.
    pub(crate) fn id(&self) -> SkillId {
        match &self.contract {
            Contract::Of(id) => id.clone(),
            Contract::None | Contract::Unreadable => SkillId::plain(&self.file.name),
        }
    }
}

/// The SKILL.md files that have been read.
#[derive(Default)]
pub(super) struct SkillFiles {
    /// Of several skills with one name, the first that was found is kept.
    pub by_name: BTreeMap<String, NamedSkill>,
    pub warnings: Vec<Diagnostic>,
    /// Whether `.autotrigger` has a remote line whose skills are not on this machine.
    pub lacks_downloads: bool,
}

impl SkillFiles {
    pub(super) fn add(&mut self, file: SkillFile, origin: Origin, contract: Contract) {
        if origin != Origin::Saved {
            self.warnings.extend(file.warning.clone());
        }
        self.by_name.entry(file.name.clone()).or_insert(NamedSkill {
            file,
            origin,
            contract,
        });
    }

    /// Adds the skills that `.autotrigger` lists. It uses no network, and leaves the mistakes in
    /// that file to the prompts that include it.
    pub(super) fn add_installed(&mut self, files: &Files) {
        let triggers = AtSkills::new(files, &|_| {}).load_triggers(Fetch::Cached);
        self.lacks_downloads = triggers
            .lines
            .iter()
            .any(|line| line.followed().is_some() && line.loads.is_empty());

        for resident in triggers.residents {
            match self.by_name.get_mut(&resident.skill.name) {
                Some(known) if known.file.path == resident.skill.path => {
                    known.origin = Origin::Installed;
                }
                // An installed skill wins over a saved one that only has the same name.
                Some(known) if known.origin == Origin::Saved => {
                    self.by_name.remove(&resident.skill.name);
                    self.add(resident.skill, Origin::Installed, Contract::None);
                }
                Some(_) => {}
                None => self.add(resident.skill, Origin::Installed, Contract::None),
            }
        }
    }
}
