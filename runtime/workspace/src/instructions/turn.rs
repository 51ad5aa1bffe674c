//! Composing the prompt of one agent turn: the catalog and the resident skills in the system
//! prompt, and the skills that a message refers to before that message.

use std::cell::OnceCell;

use stipule_contracts::Skill;
use stipule_contracts::skill::{Composed, ContextSource, Definition, LoadableSkills};
use stipule_plan::{Arm, Prepared, Prompt, Resolved};
use stipule_prompts::atskills::{AtSkills, Fetch, Triggers};
use stipule_prompts::message::{self, Expansion, ReferenceAccess};
use stipule_source::{Report, Span};

use crate::skills::catalog::Catalog;
use crate::workspace::Workspace;

/// Composes turns from the instruction skills of one catalog.
pub(crate) struct TurnComposer<'a> {
    workspace: &'a Workspace,
    catalog: &'a Catalog,
    access: ReferenceAccess,
    /// Every turn has the same resident skills, and finding them may take the network.
    triggers: OnceCell<Triggers>,
}

/// What a `prompt` step is told beside its own text.
#[derive(Clone, Default)]
pub(crate) struct Turn {
    /// The system prompt.
    pub instructions: String,
    pub composed: Composed,
}

impl<'a> TurnComposer<'a> {
    pub(crate) fn new(
        workspace: &'a Workspace,
        catalog: &'a Catalog,
        access: ReferenceAccess,
    ) -> Self {
        Self {
            workspace,
            catalog,
            access,
            triggers: OnceCell::new(),
        }
    }

    /// Finds the skills that the literal `pieces` of a message refer to.
    pub(crate) fn expand(&self, pieces: &[&str]) -> stipule_prompts::Result<Expansion> {
        if !self.workspace.config().skills_enabled {
            return Ok(Expansion::default());
        }
        self.with_atskills(|atskills| {
            message::expand(pieces, self.catalog.instructions(), atskills, self.access)
        })
    }

    /// Composes the turn for a message with these literal `pieces`.
    pub(crate) fn compose(&self, pieces: &[&str]) -> stipule_prompts::Result<Turn> {
        if !self.workspace.config().skills_enabled {
            return Ok(Turn::default());
        }
        let expansion = self.expand(pieces)?;
        let triggers = self.triggers();
        let catalog = self.catalog.instructions().append_to_prompt("");
        let resident_block = triggers.block();

        let addresses = loadable_addresses(&expansion, triggers);
        let mut loadable = None;
        if !catalog.is_empty() || !addresses.is_empty() {
            loadable = Some(LoadableSkills {
                with_home: self.access == ReferenceAccess::Act,
                addresses,
            });
        }

        let mut parts = Vec::new();
        let mut sources = expansion.sources;
        if !catalog.is_empty() {
            sources.push(ContextSource::of("catalog", "SKILL.md files", &catalog));
            parts.push(catalog);
        }
        if !resident_block.is_empty() {
            sources.extend(triggers.sources.iter().cloned());
            parts.push(resident_block);
        }

        Ok(Turn {
            instructions: parts.join("\n\n"),
            composed: Composed {
                prefix: expansion.opening,
                sources,
                loadable,
                ..Composed::default()
            },
        })
    }

    fn triggers(&self) -> &Triggers {
        let fetch = if self.access == ReferenceAccess::Check {
            Fetch::Nothing
        } else {
            Fetch::Remote
        };
        self.triggers
            .get_or_init(|| self.with_atskills(|atskills| atskills.load_triggers(fetch)))
    }

    fn with_atskills<T>(&self, work: impl FnOnce(&AtSkills<'_>) -> T) -> T {
        let notify = |notice| self.workspace.notifier().relay(notice);
        work(&AtSkills::new(self.workspace.dir().files(), &notify))
    }
}

/// Returns each address that the `Skill` tool may load, with a name that the model knows it by.
fn loadable_addresses(expansion: &Expansion, triggers: &Triggers) -> Vec<(String, String)> {
    let mut addresses = Vec::new();
    for address in &expansion.addresses {
        addresses.push((address.to_string(), address.to_string()));
    }
    for resident in &triggers.residents {
        let address = resident.address.to_string();
        addresses.push((address.clone(), resident.skill.name.clone()));
        addresses.push((address, resident.skill.source.path().to_owned()));
    }
    addresses
}

impl Turn {
    /// Makes the skill that takes this turn for a `prompt` step, so that a run is pinned to it.
    pub(crate) fn into_skill(
        self,
        prompt: &Prompt<'_>,
        span: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        let definition = Definition::composed(
            prompt.id.clone(),
            prompt.metadata.clone(),
            self.instructions,
            prompt.output_schema.clone(),
            self.composed,
        )?;
        let prepared = Prepared::new(Skill::unversioned(definition, span), report)?;
        Some(Resolved::new(prepared, Arm::WorkingCopy))
    }
}
