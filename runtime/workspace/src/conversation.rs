//! Planning the next turn of a chat, which is a workflow of one `prompt` step.

use std::sync::Arc;

use indexmap::IndexSet;
use stipule_plan::{Plan, Workflow};
use stipule_prompts::message::ReferenceAccess;
use stipule_source::Report;

use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::instructions::compose::user_catalog_with_warnings;
use crate::instructions::turn::{Turn, TurnComposer};
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

/// What has been said in a chat so far.
#[derive(Clone, Default)]
pub struct Conversation {
    /// Each message as the model got it, with its answer.
    history: Vec<(String, String)>,
    /// What earlier messages referred to stays in reach of the `Skill` tool.
    addresses: IndexSet<(String, String)>,
}

/// The plan that answers one message.
pub struct PlannedTurn {
    /// The plan. Its input is `{"message": …}`.
    pub plan: Arc<Plan>,
    /// The message as the model gets it, with the skills that it refers to.
    pub expanded_message: String,
}

impl Conversation {
    /// Starts a conversation. It warns of unreadable skills now, and not again with each message.
    pub fn start(workspace: &Workspace) -> Self {
        user_catalog_with_warnings(workspace);
        Self::default()
    }

    /// Plans the answer to a message, with the project's and the user's skills at hand.
    pub fn plan_turn(&mut self, workspace: &Workspace, message: &str) -> Result<PlannedTurn> {
        let composer = TurnComposer::new(
            workspace,
            workspace.catalog_with_home(),
            ReferenceAccess::Act,
        );
        let mut turn = composer.compose(&[message])?;
        self.share_addresses(&mut turn);
        turn.composed.history = self.history.clone();

        Ok(PlannedTurn {
            expanded_message: turn.composed.prefix.apply(message),
            plan: compile(workspace, &turn)?,
        })
    }

    /// Adds an expanded message and its answer to the history.
    pub fn record(&mut self, expanded_message: String, answer: &str) {
        self.history.push((expanded_message, answer.to_owned()));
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

fn compile(workspace: &Workspace, turn: &Turn) -> Result<Arc<Plan>> {
    let registry = RegistrySnapshot::default();
    let compiler = Compiler::for_chat(workspace, &registry, turn);
    let report = Report::default();
    if let Some(plan) =
        stipule_plan::check(Workflow::chat, &compiler, workspace.settings(), &report)
    {
        return Ok(plan);
    }

    // The workflow has no file to point at, so only the words of the first mistake are kept.
    match report.finish().into_iter().next() {
        Some(first) => Err(Error::not_configured(first.message).with_optional_help(first.help)),
        None => Err(Error::not_configured(
            "cannot build the workflow for this chat",
        )),
    }
}
