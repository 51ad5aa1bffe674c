//! A conversation with a model. Each message is a run, so `why` can explain any answer.

use serde_json::json;
use stipule_engine::record::Run;
use stipule_workspace::{CheckedWorkflow, Conversation, Remarks, Result, Workspace};

use crate::registry::load_registry;
use crate::runs::runner::RunnerFactory;

/// The operation of `stipule chat`.
pub struct Chat {
    runners: RunnerFactory,
    conversation: Conversation,
}

impl Chat {
    pub(crate) async fn start(runners: RunnerFactory) -> Result<Self> {
        let model = runners.options.model.clone();
        let start = move |workspace: Workspace| {
            Ok(Conversation::start(
                &workspace.with_model(model.as_deref())?,
            ))
        };
        Ok(Self {
            conversation: runners.loader.run(start).await?,
            runners,
        })
    }

    /// Sends a message, and returns the run that answers it. A message that gets no answer is left
    /// out of the history.
    pub async fn send(&mut self, message: &str) -> Result<Run> {
        let runners = self.runners.clone();
        let mut conversation = self.conversation.clone();
        let text = message.to_owned();
        let registry = load_registry(&runners.runs.drivers.backend, &[]).await?;

        // The files are read again for each message, so that an edit to a skill takes effect.
        let plan = move |workspace: Workspace| {
            let workspace = workspace
                .with_model(runners.options.model.as_deref())?
                .with_streaming();
            let turn = conversation.plan_turn(&workspace, &registry, &text)?;
            let checked = CheckedWorkflow {
                plan: turn.plan,
                remarks: Remarks::default(),
                routings: registry.routings().to_vec(),
            };
            Ok((
                runners.build(&workspace, checked)?,
                conversation,
                turn.expanded_message,
            ))
        };
        let (runner, conversation, expanded_message) = self.runners.loader.run(plan).await?;
        self.conversation = conversation;

        let run = runner.run(json!({"message": message}), None).await?;
        if let Some(answer) = run.output["text"].as_str() {
            self.conversation.record(expanded_message, answer);
        }
        Ok(run)
    }

    /// Forgets all that has been said.
    pub fn clear(&mut self) {
        self.conversation = Conversation::default();
    }
}
