//! Planning the next turn of a chat, which is a workflow of one `prompt` step.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use stipule_contracts::SkillId;
use stipule_contracts::skill::{Mention, MentionKind};
use stipule_engine::gateway::Role;
use stipule_engine::record::Decision;
use stipule_engine::{RunId, Timestamp};
use stipule_plan::{Plan, Resolved};
use stipule_prompts::message::ReferenceAccess;
use stipule_source::{Report, Span};

use crate::check::chat::plan_chat;
use crate::check::unmatched::RuleChecker;
use crate::error::{Error, Result};
use crate::instructions::compose::{message_span, user_catalog_with_warnings};
use crate::instructions::turn::{Turn, TurnComposer};
use crate::skills::reference::any_version;
use crate::skills::registry::RegistrySnapshot;
use crate::skills::resolver::SkillResolver;
use crate::workspace::Workspace;

/// What has been said in a chat so far.
#[derive(Clone)]
pub struct Conversation {
    /// The rollout key of all of its turns.
    id: String,
    /// Each message as the model got it, with its answer.
    history: Vec<(String, String)>,
    /// What earlier messages referred to stays in reach of the `Skill` tool.
    addresses: IndexSet<(String, String)>,
    /// The id of each skill that earlier messages have named, by its name.
    mentioned: IndexMap<String, SkillId>,
    /// Those of them that were named by their addresses.
    addressed: HashMap<SkillId, Resolved>,
}

/// The plan that answers one message.
pub struct PlannedTurn {
    /// The plan.
    pub plan: Arc<Plan>,
    /// The input to run it on.
    pub input: Value,
}

impl Default for Conversation {
    fn default() -> Self {
        Self {
            id: RunId::new(Timestamp::now()).to_string(),
            history: Vec::new(),
            addresses: IndexSet::new(),
            mentioned: IndexMap::new(),
            addressed: HashMap::new(),
        }
    }
}

impl Conversation {
    /// Starts a conversation. It warns of unreadable skills now, and not again with each message.
    ///
    /// It fails if chat cannot have its capabilities, so that nobody types a message in vain.
    pub fn start(workspace: &Workspace, registry: &RegistrySnapshot) -> Result<Self> {
        user_catalog_with_warnings(workspace);
        if workspace.config().chat.is_some() {
            compile(workspace, registry, &Turn::default())?;
        }
        Ok(Self::default())
    }

    /// Plans the answer to a message, with the project's and the user's skills at hand.
    pub fn plan_turn(
        &mut self,
        workspace: &Workspace,
        registry: &RegistrySnapshot,
        message: &str,
    ) -> Result<PlannedTurn> {
        let resolver = SkillResolver::new(workspace.catalog_with_home(), registry);
        let composer = TurnComposer::new(workspace, ReferenceAccess::Act);
        let span = message_span(message);

        let mut turn = composer.expand(&resolver, &[message], &span)?;
        self.share_mentions(&mut turn, &resolver, &span);
        self.share_addresses(&mut turn);
        composer.add_catalog(&mut turn, &resolver, None);
        turn.composed.history = self.history.clone();

        Ok(PlannedTurn {
            plan: compile(workspace, registry, &turn)?,
            input: json!({"message": message, "conversation": self.id}),
        })
    }

    /// Adds a turn to the history. Its message is taken from the decision, because only the run
    /// knows which version of each skill a rollout gave it.
    pub fn record(&mut self, decision: &Decision, answer: &str) {
        let messages = decision.messages.iter();
        let mut questions = messages.filter(|message| message.role == Role::User);
        if let Some(sent) = questions.nth(self.history.len()) {
            self.history.push((sent.content.clone(), answer.to_owned()));
        }
    }

    /// Remembers the skills that `turn` names, and lets it use the files of those of earlier turns.
    fn share_mentions(&mut self, turn: &mut Turn, resolver: &SkillResolver<'_>, span: &Span) {
        for mention in &turn.composed.mentions {
            if let Some(id) = &mention.id {
                self.mentioned.insert(mention.name.clone(), id.clone());
            }
        }
        self.addressed.extend(turn.addressed.drain());
        turn.addressed = self.addressed.clone();

        for (name, id) in &self.mentioned {
            if turn
                .composed
                .mentions
                .iter()
                .any(|mention| mention.name == *name)
            {
                continue;
            }

            // A skill that has been deleted since must not end the chat.
            let resolved = match self.addressed.get(id) {
                Some(resolved) => Some(resolved.clone()),
                None => resolver.resolve(&any_version(id), span, &Report::default()),
            };
            if let Some(resolved) = resolved {
                turn.composed.mentions.push(Mention {
                    name: name.clone(),
                    id: Some(id.clone()),
                    digest: Some(resolved.prepared.skill.digest.clone()),
                    kind: MentionKind::Earlier,
                });
            }
        }
    }

    /// Remembers the addresses that `turn` may load, and lets it load those of earlier turns.
    fn share_addresses(&mut self, turn: &mut Turn) {
        if let Some(loadable) = &mut turn.composed.loadable {
            self.addresses.extend(loadable.addresses.drain(..));
        }
        if !self.addresses.is_empty() {
            let loadable = turn.composed.loadable.get_or_insert_default();
            loadable.addresses.extend(self.addresses.iter().cloned());
        }
    }
}

fn compile(workspace: &Workspace, registry: &RegistrySnapshot, turn: &Turn) -> Result<Arc<Plan>> {
    let has_capabilities = workspace.config().chat.is_some();
    let report = Report::default();
    let plan = report.if_clean(|| {
        let plan = plan_chat(workspace, registry, turn, &report)?;

        // A mistyped `deny` forbids nothing, so it stops a chat with tools as it stops a run.
        if has_capabilities {
            RuleChecker::new(workspace, registry, std::slice::from_ref(&plan))
                .report_unmatched(&report);
        }
        Some(plan)
    });
    if let Some(plan) = plan {
        return Ok(plan);
    }
    if has_capabilities {
        return Err(Error::invalid_project(report.finish()));
    }

    // The workflow has no file to point at, so only the words of the first mistake are kept.
    match report.finish().into_iter().next() {
        Some(first) => Err(Error::not_configured(first.message).with_optional_help(first.help)),
        None => Err(Error::not_configured(
            "cannot build the workflow for this chat",
        )),
    }
}
