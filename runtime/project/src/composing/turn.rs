//! One agent turn as a skill: the catalog and the resident block above, and its references before
//! the message.

use std::cell::OnceCell;

use stipule_contracts::skill::{Composed, ContextSource, Definition, Loadable};
use stipule_contracts::{Report, Skill, Span};
use stipule_plan::{Arm, Prepared, Prompt, Resolved};
use stipule_prompts::atskills::Triggers;
use stipule_prompts::message::{self, Expansion, Reach};

use crate::Project;
use crate::config::Config;
use crate::skills::Catalog;

pub(crate) struct Composer<'a> {
    project: &'a Project,
    catalog: &'a Catalog<'a>,
    is_on: bool,
    reach: Reach,
    /// Every turn has the same, and finding it may take the network.
    triggers: OnceCell<Triggers>,
}

#[derive(Clone, Default)]
pub(crate) struct Turn {
    pub instructions: String,
    pub composed: Composed,
}

impl<'a> Composer<'a> {
    pub(crate) fn new(
        project: &'a Project,
        catalog: &'a Catalog<'a>,
        config: &Config,
        reach: Reach,
    ) -> Self {
        Self {
            project,
            catalog,
            is_on: config.has_skills,
            reach,
            triggers: OnceCell::new(),
        }
    }

    pub(super) fn expand(&self, pieces: &[&str]) -> stipule_prompts::Result<Expansion> {
        if !self.is_on {
            return Ok(Expansion::default());
        }
        self.project.with_atskills(|at| {
            message::expand(pieces, self.catalog.instructions(), at, self.reach)
        })
    }

    pub(crate) fn turn(&self, pieces: &[&str]) -> stipule_prompts::Result<Turn> {
        if !self.is_on {
            return Ok(Turn::default());
        }
        let Expansion {
            opening,
            mut sources,
            addresses,
            ..
        } = self.expand(pieces)?;
        let triggers = self.triggers.get_or_init(|| {
            self.project
                .with_atskills(|at| at.triggers(self.reach != Reach::Check))
        });
        let (catalog, resident) = (self.catalog.instructions().advertised(""), triggers.block());
        sources.extend(
            (!catalog.is_empty()).then(|| ContextSource::of("catalog", "SKILL.md files", &catalog)),
        );
        sources.extend(
            triggers
                .sources
                .iter()
                .filter(|_| !resident.is_empty())
                .cloned(),
        );
        let residents = triggers.residents.iter().flat_map(|it| {
            [it.skill.name.as_str(), it.skill.source.path()]
                .map(|known_as| (it.address.to_string(), known_as.to_owned()))
        });
        let addresses: Vec<_> = addresses
            .iter()
            .map(|it| (it.to_string(), it.to_string()))
            .chain(residents)
            .collect();
        let loadable = (!catalog.is_empty() || !addresses.is_empty()).then_some(Loadable {
            with_home: self.reach == Reach::Act,
            addresses,
        });
        let instructions = [catalog, resident]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n");
        Ok(Turn {
            instructions,
            composed: Composed {
                opening,
                sources,
                loadable,
                ..Composed::default()
            },
        })
    }
}

impl Turn {
    pub(crate) fn into_skill(
        self,
        prompt: &Prompt<'_>,
        place: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        let Prompt {
            id,
            terms,
            output_schema,
            ..
        } = prompt;
        let definition = Definition::composed(
            id.clone(),
            terms.clone(),
            self.instructions,
            output_schema.clone(),
            self.composed,
        )?;
        Some(Resolved::new(
            Prepared::new(Skill::unversioned(definition, place), report)?,
            Arm::WorkingCopy,
        ))
    }
}
