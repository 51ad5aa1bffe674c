//! Finding, listing, reading and pruning stored runs.

use std::ops::ControlFlow;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use stipule_engine::event::{self, Event};
use stipule_engine::record::{Run, Span, Timeline};
use stipule_engine::store::{Pruned, Query, QueuePlace, RunScope, StoreError, Summary, Topic};
use stipule_engine::{RunId, Status, Timestamp};
use stipule_plan::Outline;
use stipule_plan::expression::Expression;
use stipule_source::suggest;
use stipule_workspace::{Error, Result};

use super::PAGE_SIZE;
use super::approvers::{ApproverLookup, ApproverSources};
use super::condition::Condition;
use super::old_runs;
use super::selector::RunSelector;
use crate::backend::Backend;
use crate::changes::Changes;
use crate::restore::Restorer;

/// The fields of a run that a condition can use.
const RUN_FIELDS: &[&str] = &[
    "id",
    "workflow",
    "workflow_digest",
    "parent",
    "principal",
    "user",
    "started_at",
    "ended_at",
    "status",
    "input",
    "output",
    "error",
    "steps",
    "waiting",
    "concurrency",
    "usage",
    "usage_by_step",
    "language_skills_prompt",
];

/// How many ids are named when a prefix matches several runs.
const MAX_AMBIGUOUS_RUNS: u32 = 4;

/// Reads stored runs.
#[derive(Clone)]
pub struct History {
    pub(crate) backend: Backend,
    pub(crate) restorer: Restorer,
    pub(crate) approver_sources: ApproverSources,
}

/// Which runs to list. A field that is not set admits every run.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// The status that a run must have.
    pub status: Option<Status>,
    /// The workflow that a run must be of.
    pub workflow: Option<String>,
    /// Lists only the runs in which a step waits for a person, whether or not others go on.
    pub is_asking: bool,
    /// Lists only the runs that are older than this one.
    pub before: Option<RunId>,
    /// An expression over a run's fields.
    pub condition: Option<Condition>,
    /// The most runs to list.
    pub limit: Option<usize>,
}

/// The timeline of a run.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RunTrace {
    /// The run's id.
    pub run: RunId,
    /// The id of its trace in OpenTelemetry.
    pub trace_id: String,
    /// The spans, parents first. The id of each is its index here.
    pub spans: Vec<Span>,
}

impl History {
    /// Returns the id of the run that `selector` names.
    pub async fn find(&self, selector: &RunSelector) -> Result<RunId> {
        match selector {
            RunSelector::Last => self.find_last().await,
            RunSelector::Prefix(prefix) => self.find_by_prefix(prefix).await,
            RunSelector::Exact(id) => {
                let matches = self.runs_starting_with(id).await?;
                matches
                    .into_iter()
                    .find(|found| found.0.eq_ignore_ascii_case(id))
                    .ok_or_else(|| no_such_run(id))
            }
        }
    }

    /// Returns a run. Each of its waits for a person names those who may answer it now.
    pub async fn run(&self, id: &RunId) -> Result<Run> {
        self.run_with(id, &mut self.approvers()).await
    }

    /// Returns several runs as [`run`](Self::run) does, and reads each workflow file only once.
    pub async fn runs(&self, ids: &[RunId]) -> Result<Vec<Run>> {
        let mut approvers = self.approvers();
        let mut runs = Vec::new();
        for id in ids {
            runs.push(self.run_with(id, &mut approvers).await?);
        }
        Ok(runs)
    }

    /// Returns a run's status, without reading its log.
    pub async fn status(&self, id: &RunId) -> Result<Status> {
        Ok(self.summary(id).await?.status)
    }

    /// Returns where a run stands in the queue of its `concurrency` key, if it is in one.
    pub async fn queue_place(&self, id: &RunId) -> Result<Option<QueuePlace>> {
        Ok(self.backend.store().await?.queue_place(id).await?)
    }

    /// Returns the oldest queued run of a workflow whose turn has come, and which nobody has taken.
    pub async fn first_with_turn(&self, workflow: &str) -> Result<Option<RunId>> {
        let store = self.backend.store().await?;
        let due = store.due(Timestamp::now()).await?;
        for id in due.iter().take(PAGE_SIZE as usize) {
            if let Some(run) = store.summary(id).await?
                && run.status == Status::Queued
                && run.workflow == workflow
            {
                return Ok(Some(run.id));
            }
        }
        Ok(None)
    }

    /// Calls `visit` with each run that `filter` admits, newest first, until it breaks.
    pub async fn list(
        &self,
        filter: &RunFilter,
        mut visit: impl FnMut(Summary) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut expression = None;
        if let Some(condition) = &filter.condition {
            expression = Some(condition.parse(RUN_FIELDS)?);
        }
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(());
        };

        let mut remaining = filter.limit.unwrap_or(usize::MAX);
        let mut query = self.first_page(filter).await?;
        while remaining > 0 {
            let page = store.runs(query.clone()).await?;
            let Some(last) = page.last() else { break };
            query.before = Some(last.number);

            for run in page {
                if !self.admits(filter, expression.as_ref(), &run).await? {
                    continue;
                }
                remaining -= 1;
                if visit(run).is_break() || remaining == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Returns a run with its spans.
    pub async fn trace(&self, id: &RunId) -> Result<(Run, RunTrace)> {
        let status = self.status(id).await?;
        let (state, events) = self.backend.store().await?.history(id).await?;
        let trace = RunTrace {
            run: id.clone(),
            trace_id: stipule_telemetry::trace_id(&state.header),
            spans: Timeline::spans(&events, status),
        };
        Ok((Run::from_state(&state, status), trace))
    }

    /// Returns the graph that a run is pinned to.
    pub async fn outline(&self, id: &RunId) -> Result<Outline> {
        let (state, _) = self.backend.store().await?.history(id).await?;
        let restored = self.restorer.restore_leniently(&state.header).await?;
        Ok(Outline::of(&restored.plan))
    }

    /// Returns the events of each of a run's commits, less the first `skipped` commits.
    pub async fn commits(&self, id: &RunId, skipped: u32) -> Result<Vec<Vec<Event>>> {
        let mut commits = Vec::new();
        for entry in self.backend.store().await?.entries(id, skipped).await? {
            commits.push(event::decode(&entry).map_err(StoreError::from)?);
        }
        Ok(commits)
    }

    /// Subscribes to a run's new commits and to its status, whichever process drives it.
    pub async fn subscribe(&self, id: &RunId) -> Changes {
        Changes::subscribe(&self.backend, Topic::Run(id.clone())).await
    }

    /// Deletes the runs that ended at least this long ago. Unfinished runs, published versions and
    /// rollouts stay.
    pub async fn prune(&self, older_than: Duration) -> Result<Pruned> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(Pruned::default());
        };
        // Reports keep the totals of deleted runs, so those must be in the index first.
        old_runs::index_all(store).await?;
        Ok(store.prune(Timestamp::now().before(older_than)).await?)
    }

    pub(crate) async fn summary(&self, id: &RunId) -> Result<Summary> {
        let summary = self.backend.store().await?.summary(id).await?;
        summary.ok_or_else(|| no_such_run(&id.0))
    }

    /// Returns whether a run has an answer, an event or another message that it has yet to read.
    pub async fn has_messages(&self, id: &RunId) -> Result<bool> {
        Ok(!self.backend.store().await?.inbox(id).await?.is_empty())
    }

    pub(crate) fn approvers(&self) -> ApproverLookup<'_> {
        ApproverLookup::new(&self.backend, &self.approver_sources)
    }

    async fn run_with(&self, id: &RunId, approvers: &mut ApproverLookup<'_>) -> Result<Run> {
        let status = self.status(id).await?;
        let (state, _) = self.backend.store().await?.history(id).await?;

        let mut run = Run::from_state(&state, status);
        for wait in &mut run.waiting {
            if wait.kind.is_for_person() {
                wait.approval = approvers.of_wait(&state, wait).await?;
            }
        }
        Ok(run)
    }

    async fn find_last(&self) -> Result<RunId> {
        let newest = Query {
            limit: 1,
            ..Query::default()
        };
        self.ids(newest).await?.pop().ok_or_else(|| {
            Error::not_found("this project has no runs yet")
                .with_help("start one with `stipule run WORKFLOW`")
        })
    }

    async fn find_by_prefix(&self, prefix: &str) -> Result<RunId> {
        match &self.runs_starting_with(prefix).await?[..] {
            [only] => Ok(only.clone()),
            [] => Err(no_such_run(prefix).with_help("`stipule runs list` lists the runs")),
            several => {
                let ids = suggest::listed(several.iter().map(|id| &id.0));
                Err(
                    Error::invalid_input(format!("more than one run starts with `{prefix}`"))
                        .with_help(format!("the matches include {ids}")),
                )
            }
        }
    }

    async fn runs_starting_with(&self, prefix: &str) -> Result<Vec<RunId>> {
        let prefix = prefix.trim();
        if prefix.is_empty() || !prefix.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Ok(Vec::new());
        }

        let query = Query {
            id_prefix: Some(prefix.to_lowercase()),
            scope: RunScope::All,
            limit: MAX_AMBIGUOUS_RUNS,
            ..Query::default()
        };
        self.ids(query).await
    }

    async fn ids(&self, query: Query) -> Result<Vec<RunId>> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(Vec::new());
        };
        let runs = store.runs(query).await?;
        Ok(runs.into_iter().map(|run| run.id).collect())
    }

    async fn first_page(&self, filter: &RunFilter) -> Result<Query> {
        let mut query = Query {
            workflow: filter.workflow.clone(),
            status: filter.status,
            is_asking: filter.is_asking,
            limit: PAGE_SIZE,
            ..Query::default()
        };
        if let Some(run) = &filter.before {
            query.before = Some(self.summary(run).await?.number);
        }

        // The store cannot tell running from interrupted, or evaluate a condition. Without those,
        // every run that it returns is listed, so it need not return more than the limit.
        let needs_sifting = matches!(filter.status, Some(Status::Running | Status::Interrupted))
            || filter.condition.is_some();
        if !needs_sifting && let Some(limit) = filter.limit {
            query.limit = limit.min(PAGE_SIZE as usize) as u32;
        }
        Ok(query)
    }

    async fn admits(
        &self,
        filter: &RunFilter,
        expression: Option<&Expression>,
        run: &Summary,
    ) -> Result<bool> {
        if filter.status.is_some_and(|status| status != run.status) {
            return Ok(false);
        }
        let (Some(condition), Some(expression)) = (&filter.condition, expression) else {
            return Ok(true);
        };

        let (state, _) = self.backend.store().await?.history(&run.id).await?;
        expression
            .holds(&json!(Run::from_state(&state, run.status)))
            .map_err(|cause| condition.failed_on(format!("run {}", run.id), cause))
    }
}

fn no_such_run(id: &str) -> Error {
    Error::not_found(format!("there is no run `{id}`"))
}
