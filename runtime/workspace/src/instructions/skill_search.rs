//! Looking a name up among the skills that a step's model has been told of.

use stipule_contracts::skill::LoadableSkills;
use stipule_plan::{Resolved, VersionChoice};
use stipule_prompts::atskills::{Address, AtSkills, Content};
use stipule_prompts::skills::CatalogEntry;
use stipule_source::{Report, Source, Span, one_line, suggest};

use crate::error::{Error, Result};
use crate::skills::reference::any_version;
use crate::skills::registry::RegistrySnapshot;
use crate::skills::resolver::SkillResolver;
use crate::workspace::Workspace;

/// A search by keyword lists at most this many skills.
const MAX_MATCHES: usize = 10;

/// A name that a model has given, with all that decides what it may stand for.
pub(super) struct SkillQuery {
    pub name: String,
    pub registry: RegistrySnapshot,
    pub choice: VersionChoice,
    /// What the step's catalog offers, if it has one.
    pub loadable: Option<LoadableSkills>,
    pub language_skills: Vec<String>,
}

pub(super) enum Found {
    Skill {
        /// The name as the project spells it.
        name: String,
        resolved: Resolved,
        commit: Option<String>,
    },
    /// The name is the address of a collection, and this lists the skills in it.
    Menu(String),
}

impl SkillQuery {
    /// Finds the skill. It reads the project's files, and so may block.
    pub(super) fn run(self, workspace: &Workspace) -> Result<Found> {
        let catalog = match &self.loadable {
            Some(loadable) if loadable.with_home => workspace.catalog_with_home(),
            _ => workspace.catalog(),
        };
        let resolver = SkillResolver::new(catalog, &self.registry).with_choice(&self.choice);
        let offered = match &self.loadable {
            Some(loadable) => resolver.catalog_entries(loadable.patterns.as_deref()),
            None => Vec::new(),
        };

        let names = resolver.names();
        let is_allowed = |name: &String| {
            let mut language_skills = self.language_skills.iter();
            offered.iter().any(|entry| entry.name == *name)
                || language_skills
                    .any(|short| names.find(short).is_some_and(|(full, _)| full == name))
        };
        if let Some((name, id)) = names.find(&self.name)
            && is_allowed(name)
        {
            let resolved =
                self.resolve(|span, report| resolver.resolve(&any_version(id), span, report))?;
            return Ok(Found::Skill {
                name: name.clone(),
                resolved,
                commit: None,
            });
        }

        match self.allowed_address() {
            Some(address) => self.follow(&address, workspace, &resolver),
            None => Err(self.not_found(&offered)),
        }
    }

    fn follow(
        &self,
        address: &Address,
        workspace: &Workspace,
        resolver: &SkillResolver<'_>,
    ) -> Result<Found> {
        let notify = |notice| workspace.notifier().relay(notice);
        let found = AtSkills::new(workspace.dir().files(), &notify).resolve_offline(address)?;
        let Content::Skill { skill, .. } = &found.content else {
            return Ok(Found::Menu(found.text()));
        };
        if skill.disables_model_invocation {
            return Err(self.not_found(&[]));
        }

        Ok(Found::Skill {
            name: self.name.clone(),
            resolved: self.resolve(|span, report| resolver.resolve_file(skill, span, report))?,
            commit: found.commit.clone(),
        })
    }

    /// A model is told only the words of a skill's first error, since it has no file to look at.
    fn resolve(&self, work: impl FnOnce(&Span, &Report) -> Option<Resolved>) -> Result<Resolved> {
        let report = Report::default();
        if let Some(resolved) = work(&Source::new("name", &self.name).whole(), &report) {
            return Ok(resolved);
        }

        let mut message = format!("the skill `{}` cannot be loaded", self.name);
        if let Some(error) = report.finish().iter().find(|found| found.is_error()) {
            message += &format!(": {}", error.message);
        }
        Err(Error::failed(message))
    }

    /// A model reaches only what an author has referred to or made resident, and what is below
    /// that.
    fn allowed_address(&self) -> Option<Address> {
        let name = &self.name;
        let allowed = &self.loadable.as_ref()?.addresses;
        let by_name = allowed
            .iter()
            .find(|(_, known_as)| known_as.eq_ignore_ascii_case(name));
        if let Some((address, _)) = by_name
            && let Ok(address) = address.parse()
        {
            return Some(address);
        }

        let address: Address = name.parse().ok()?;
        for (parent, _) in allowed {
            if parent
                .parse()
                .is_ok_and(|parent| address.is_within(&parent))
            {
                return Some(address);
            }
        }
        None
    }

    /// The name also serves as a keyword, for a catalog that was too long to list every skill.
    fn not_found(&self, offered: &[CatalogEntry]) -> Error {
        let name = &self.name;
        let mut message = format!("there is no skill `{name}`");
        if let Some(meant) = suggest::closest(name, offered.iter().map(|entry| &entry.name)) {
            message += &format!("; did you mean `{meant}`?");
        }

        let keyword = name.to_lowercase();
        let mut lines = Vec::new();
        for entry in offered {
            let description = one_line(entry.description.as_deref().unwrap_or_default());
            let line = format!("- {}: {description}", entry.name);
            if lines.len() < MAX_MATCHES && line.to_lowercase().contains(&keyword) {
                lines.push(line);
            }
        }
        if !lines.is_empty() {
            message += &format!("\nThese skills mention it:\n{}", lines.join("\n"));
        }
        Error::not_found(message)
    }
}
