//! The document that describes a run as a whole.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::Value;
use stipule_contracts::Digest;

use crate::event::{ConcurrencyGroup, ItemError};
use crate::guidance::Language;
use crate::{Failure, Path, RunId, RunState, Status, Timestamp, Usage, Wait};

/// A run of a workflow, with the result of each of its steps.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Run {
    /// The run's identifier.
    pub id: RunId,
    /// The name of the workflow.
    pub workflow: String,
    /// The digest of the workflow that the run is pinned to.
    pub workflow_digest: Digest,
    /// The run that this one is a fork of.
    pub parent: Option<RunId>,
    /// The run on whose step this one tried a candidate version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow_of: Option<RunId>,
    /// The principal that the run acts for.
    pub principal: String,
    /// The operating system's user, who may have claimed to be another principal.
    pub user: String,
    /// When the run was created.
    pub started_at: Timestamp,
    /// When the run ended.
    pub ended_at: Option<Timestamp>,
    /// The status of the run.
    pub status: Status,
    /// The runs with which this one takes turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<ConcurrencyGroup>,
    /// The input as it was given.
    pub input: Value,
    /// The workflow's output, or null if the run has not succeeded.
    pub output: Value,
    /// Why the run failed.
    pub error: Option<Failure>,
    /// The result of each top-level step, by its name.
    pub steps: IndexMap<String, StepResult>,
    /// The loops that have failed items, including those inside child workflows.
    pub failed_items: Vec<FailedItems>,
    /// What the run waits for: answers from people, events and times.
    pub waiting: Vec<Wait>,
    /// What the run has spent on models.
    pub usage: Usage,
    /// What each step has spent, for the steps that have called a model.
    pub usage_by_step: IndexMap<String, Usage>,
    /// The text that the run's language skills add to system prompts.
    #[serde(
        rename = "language_skills_prompt",
        skip_serializing_if = "Option::is_none",
        serialize_with = "serialize_language_prompt"
    )]
    #[schemars(with = "Option<String>")]
    pub language: Option<Language>,
}

/// The status and the result of one step.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepResult {
    /// The status of the step.
    pub status: Status,
    /// The step's output, or null if it has none.
    pub output: Value,
    /// Why the step failed.
    pub error: Option<Failure>,
    /// The items that have failed, if the step is a loop that has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<Vec<ItemError>>,
    /// The approval that was not given, if that is why the step was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back_by: Option<Path>,
}

/// How many items of one loop have failed.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FailedItems {
    /// The step that loops.
    pub step: Path,
    /// The number of its items that have failed.
    pub failed: usize,
    /// The number of all its items.
    pub total: usize,
}

impl Run {
    /// Describes a run. `run_status` is what the store says of it, which decides the status of work
    /// that the log leaves open.
    pub fn from_state(state: &RunState, run_status: Status) -> Self {
        let header = &state.header;

        let mut steps = IndexMap::with_capacity(header.steps.len());
        let mut usage_by_step = IndexMap::new();
        for name in &header.steps {
            let path = Path::root().step(name);
            steps.insert(name.clone(), StepResult::of(state, &path, run_status));

            let usage = state.usage(&path);
            if !usage.is_empty() {
                usage_by_step.insert(name.clone(), usage);
            }
        }

        let mut failed_items = Vec::new();
        for (step, summary) in state.loops_with_failures() {
            failed_items.push(FailedItems {
                step: step.clone(),
                failed: summary.errors.len(),
                total: summary.total,
            });
        }

        let result = StepResult::of(state, &Path::root(), run_status);
        Self {
            id: header.id.clone(),
            workflow: header.workflow.clone(),
            workflow_digest: header.workflow_digest.clone(),
            parent: header.parent.clone(),
            shadow_of: header.shadow_of.clone(),
            principal: header.principal.name().to_owned(),
            user: header.principal.user.clone(),
            started_at: state.started_at,
            ended_at: state.ended_at,
            status: result.status,
            concurrency: header.concurrency.clone(),
            input: header.input.clone(),
            output: result.output,
            error: result.error,
            steps,
            failed_items,
            waiting: state.describe_waits(),
            usage: state.usage(&Path::root()),
            usage_by_step,
            language: state.language.clone(),
        }
    }
}

impl StepResult {
    /// Returns the result of a top-level step, or of the run itself at the root.
    fn of(state: &RunState, path: &Path, run_status: Status) -> Self {
        let Some(task) = state.task(path) else {
            return Self {
                status: Status::Pending,
                output: Value::Null,
                error: None,
                errors: None,
                held_back_by: None,
            };
        };

        // A step is shown as waiting if any part of it waits, but the run only if all of it does.
        let mut open_waits = state.open_waits.iter();
        let is_waiting = task.status == Status::Running
            && !path.is_root()
            && open_waits.any(|(waiter, _)| waiter.top_step() == path.as_str());
        let status = if is_waiting {
            Status::Waiting
        } else {
            task.status.within_run(run_status)
        };

        Self {
            status,
            output: task.output.clone(),
            error: task.failure.clone(),
            errors: state
                .loop_summary(path)
                .map(|summary| summary.into_owned().errors),
            held_back_by: task.held_back_by.clone(),
        }
    }
}

fn serialize_language_prompt<S: Serializer>(
    language: &Option<Language>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let prompt = language.as_ref().map(Language::prompt);
    prompt.serialize(serializer)
}
