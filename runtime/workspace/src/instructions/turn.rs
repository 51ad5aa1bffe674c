//! Composing the prompt of one agent turn: the catalog and the resident skills in the system
//! prompt, and the skills that a message refers to before that message.

use std::cell::OnceCell;
use std::collections::HashMap;

use stipule_contracts::skill::{Composed, ContextSource, Definition, Mention, MentionKind};
use stipule_contracts::{Skill, SkillId};
use stipule_plan::policy::Pattern;
use stipule_plan::{Arm, Prepared, Prompt, Resolved};
use stipule_prompts::atskills::{self, AtSkills, Content, Fetch, Resident, Triggers};
use stipule_prompts::message::{self, ADDRESS_PREFIX, Mentioned, ReferenceAccess};
use stipule_prompts::skills::{SkillNames, render_catalog};
use stipule_source::{Code, Diagnostic, Report, Span};

use crate::error::{Error, Result};
use crate::skills::reference::any_version;
use crate::skills::resolver::{SkillResolver, is_offered};
use crate::workspace::Workspace;

/// Composes turns. Each of its methods takes the resolver that finds the skills.
pub(crate) struct TurnComposer<'a> {
    workspace: &'a Workspace,
    access: ReferenceAccess,
    /// Every turn has the same resident skills, and finding them may take the network.
    triggers: OnceCell<Triggers>,
    names: OnceCell<SkillNames>,
}

/// What a `prompt` step is told beside its own text.
#[derive(Clone, Default)]
pub(crate) struct Turn {
    /// The system prompt.
    pub instructions: String,
    pub composed: Composed,
    /// The skills without a contract that its addresses lead to, by the ids of their mentions.
    pub addressed: HashMap<SkillId, Resolved>,
}

impl<'a> TurnComposer<'a> {
    pub(crate) fn new(workspace: &'a Workspace, access: ReferenceAccess) -> Self {
        Self {
            workspace,
            access,
            triggers: OnceCell::new(),
            names: OnceCell::new(),
        }
    }

    /// Composes a turn that has only the skills that the literal `pieces` of a message refer to.
    /// Errors about those skills point at `span`.
    pub(crate) fn expand(
        &self,
        resolver: &SkillResolver<'_>,
        pieces: &[&str],
        span: &Span,
    ) -> Result<Turn> {
        let mut turn = Turn::default();
        if !self.workspace.config().skills_enabled {
            return Ok(turn);
        }

        let names = self.names(resolver);
        let mentioned = self.with_atskills(|atskills| {
            message::mentioned_skills(pieces, names, atskills, self.access)
        })?;

        let report = Report::default();
        let expanded = report.if_clean(|| {
            for skill in mentioned {
                turn.add_mention(skill, resolver, span, &report)?;
            }
            Some(turn)
        });
        expanded.ok_or_else(|| Error::invalid_project(report.finish()))
    }

    /// Adds the catalog and the resident skills to a turn. With `patterns`, it lists only the skills
    /// whose names match one of them.
    pub(crate) fn add_catalog(
        &self,
        turn: &mut Turn,
        resolver: &SkillResolver<'_>,
        patterns: Option<Vec<String>>,
    ) {
        let config = self.workspace.config();
        if !config.skills_enabled {
            return;
        }

        let entries = resolver.catalog_entries(patterns.as_deref());
        let catalog = render_catalog(&entries, config.catalog_tokens);
        if catalog.is_shortened {
            resolver.note(format!(
                "the catalog of {} skills is shortened to {} tokens; narrow it with `skills` on the \
                 `prompt` step, or raise `catalog_tokens` in `stipule.yaml`",
                entries.len(),
                config.catalog_tokens
            ));
        }

        let mut parts = Vec::new();
        let composed = &mut turn.composed;
        if !catalog.text.is_empty() {
            let source = ContextSource::of("catalog", "SKILL.md files", &catalog.text);
            composed.sources.push(source);
            parts.push(catalog.text);
        }

        let triggers = self.triggers();
        let mut residents = triggers.residents.clone();
        residents.retain(|resident| is_offered(&resident.skill, patterns.as_deref()));
        if !residents.is_empty() {
            composed.sources.extend(triggers.sources.iter().cloned());
            parts.push(Triggers::block_of(&residents));
        }

        if !parts.is_empty() || composed.loadable.is_some() {
            let loadable = composed.loadable.get_or_insert_default();
            loadable.with_home = self.access == ReferenceAccess::Act;
            loadable.addresses.extend(addresses_of(&residents));
            loadable.patterns = patterns;
        }
        turn.instructions = parts.join("\n\n");
    }

    /// Returns the text of a step's patterns, and reports each that matches no skill.
    pub(crate) fn check_patterns(
        &self,
        resolver: &SkillResolver<'_>,
        patterns: &[Pattern],
        report: &Report,
    ) -> Vec<String> {
        let mut known: Vec<_> = resolver.names_of_skill_files().collect();
        known.extend(
            self.triggers()
                .residents
                .iter()
                .map(|resident| &resident.skill.name),
        );

        let mut texts = Vec::new();
        for pattern in patterns {
            let text = pattern.text.trim_start_matches('$').to_lowercase();
            let matches = |name: &&String| stipule_plan::policy::matches(&text, name);
            if !known.iter().any(matches) {
                let message = format!("`{}` matches no skill that has a SKILL.md", pattern.text);
                let mut error = Diagnostic::error(Code::UnknownSkill, message, &pattern.span);

                // It may match an installed skill that `check` does not download.
                if resolver.lacks_downloads() {
                    error = error.into_warning();
                }
                report.add(error.suggest(&text, &known));
            }
            texts.push(text);
        }
        texts
    }

    fn names(&self, resolver: &SkillResolver<'_>) -> &SkillNames {
        self.names.get_or_init(|| resolver.names())
    }

    fn triggers(&self) -> &Triggers {
        let fetch = if self.access == ReferenceAccess::Check {
            Fetch::Cached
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

/// Returns the address of each resident skill, with each name that the model knows it by.
fn addresses_of(residents: &[Resident]) -> Vec<(String, String)> {
    let mut addresses = Vec::new();
    for resident in residents {
        let address = resident.address.to_string();
        addresses.push((address.clone(), resident.skill.name.clone()));
        addresses.push((address, resident.skill.source.path().to_owned()));
    }
    addresses
}

impl Turn {
    /// Puts a skill before the message. Returns nothing only after reporting why it cannot.
    fn add_mention(
        &mut self,
        mentioned: Mentioned,
        resolver: &SkillResolver<'_>,
        span: &Span,
        report: &Report,
    ) -> Option<()> {
        let (name, id, kind) = match mentioned {
            Mentioned::Invoked(name, id) => (name, id, MentionKind::Invoked),
            Mentioned::Named(name, id) => (name, id, MentionKind::Named),
            Mentioned::Address(found) => return self.add_address(&found, resolver, span, report),
        };
        let resolved = resolver.resolve(&any_version(&id), span, report)?;
        self.push(name, kind, Some((id, &resolved)));
        Some(())
    }

    fn add_address(
        &mut self,
        found: &atskills::Resolved,
        resolver: &SkillResolver<'_>,
        span: &Span,
        report: &Report,
    ) -> Option<()> {
        let address = found.address.to_string();
        let loadable = self.composed.loadable.get_or_insert_default();
        loadable.addresses.push((address.clone(), address.clone()));

        let Content::Skill { skill, .. } = &found.content else {
            self.composed.sources.push(found.context_source());
            self.push(address, MentionKind::Quoted(found.text()), None);
            return Some(());
        };

        let resolved = resolver.resolve_file(skill, span, report)?;
        if let Some(id) = resolver.contract_beside(skill) {
            self.push(
                address,
                MentionKind::Addressed,
                Some((id.clone(), &resolved)),
            );
            return Some(());
        }

        let id = SkillId::plain(&format!("{ADDRESS_PREFIX}{address}"));
        let kind = MentionKind::Quoted(resolved.prepared.with_file_list(skill.source.text()));
        self.composed.sources.push(found.context_source());
        self.push(address, kind, Some((id.clone(), &resolved)));
        self.addressed.insert(id, resolved);
        Some(())
    }

    fn push(&mut self, name: String, kind: MentionKind, skill: Option<(SkillId, &Resolved)>) {
        let mut mention = Mention {
            name,
            id: None,
            digest: None,
            kind,
        };
        let mut body = Default::default();
        if let Some((id, resolved)) = skill {
            mention.id = Some(id);
            mention.digest = Some(resolved.prepared.skill.digest.clone());
            body = resolved.prepared.mention_text(&mention.kind);
        }

        self.composed.prefix.add(&mention, &body);
        self.composed.mentions.push(mention);
    }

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
