//! A conversation with a model. Each message is a run, so `why` can explain any answer.

use stipule_engine::record::Run;
use stipule_workspace::{CheckedWorkflow, Conversation, Remarks, Result, Workspace};

use crate::history::decisions::Decisions;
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
        let registry = load_registry(&runners.runs.drivers.backend, &[]).await?;
        let start = move |workspace: Workspace| {
            Conversation::start(&workspace.with_model(model.as_deref())?, &registry)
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
                turn.input,
            ))
        };
        let (runner, conversation, input) = self.runners.loader.run(plan).await?;
        self.conversation = conversation;

        let run = runner.run(input, None).await?;
        self.record(&run).await?;
        Ok(run)
    }

    /// Adds a run to the history, if it has an answer. Call it for the run of the last message, if
    /// that run was waiting when [`send`](Self::send) returned it and has ended since.
    pub async fn record(&mut self, run: &Run) -> Result<()> {
        let Some(answer) = run.output["text"].as_str() else {
            return Ok(());
        };

        let decisions = Decisions {
            history: self.runners.runs.history().clone(),
        };
        if let Some(decision) = decisions.of_run(&run.id).await?.decisions.last() {
            self.conversation.record(decision, answer);
        }
        Ok(())
    }

    /// Forgets all that has been said, and starts a new conversation.
    pub fn clear(&mut self) {
        self.conversation = Conversation::default();
    }
}
