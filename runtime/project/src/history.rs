//! Looking at stored runs. None of it fails for a mistake in a workflow, a skill or the
//! configuration.

use std::ops::ControlFlow;
use std::time::Duration;

use schemars::JsonSchema;
use serde_json::json;
use stipule_contracts::{Excerpt, Source, suggest};
use stipule_engine::event::{self, Event};
use stipule_engine::record::{Run, Span, Timeline};
use stipule_engine::store::{Among, Pruned, Query, StoreError, Summary};
use stipule_engine::{RunId, Status, Timestamp};
use stipule_plan::expression::Expression;

use crate::{Error, Project, Result};

pub(crate) const PAGE: u32 = 512;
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
    "usage",
    "usage_by_step",
    "language_skills_prompt",
];

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub status: Option<Status>,
    pub workflow: Option<String>,
    /// Only runs in which a step waits for a person, whether or not others go on.
    pub is_asking: bool,
    /// Only runs that are older than this one.
    pub before: Option<RunId>,
    /// An expression over a run's fields.
    pub condition: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Debug, serde::Serialize, JsonSchema)]
pub struct RunTrace {
    pub run: RunId,
    /// What it is called in OpenTelemetry.
    pub trace_id: String,
    /// Parents first. Each one's id is its place here.
    pub spans: Vec<Span>,
}

impl Project {
    /// The run that a person means by an id, the start of one, or `last`.
    pub async fn find_run(&self, typed: &str) -> Result<RunId> {
        let id_prefix = Some(typed.trim().to_lowercase()).filter(|typed| typed != "last");
        let (limit, among) = if id_prefix.is_some() {
            (4, Among::All)
        } else {
            (1, Among::Originals)
        };
        let query = Query {
            limit,
            id_prefix,
            among,
            ..Query::default()
        };
        let found = match self.existing_store()? {
            Some(store)
                if !typed.trim().is_empty()
                    && typed.trim().chars().all(|c| c.is_ascii_alphanumeric()) =>
            {
                store.runs(query).await?
            }
            _ => Vec::new(),
        };
        match &found[..] {
            [only] => Ok(only.id.clone()),
            [] if typed == "last" => Err(Error::usage("this project has no runs yet")
                .help("start one with `stipule run WORKFLOW`")),
            [] => Err(Error::usage(format!("there is no run `{typed}`"))
                .help("`stipule runs list` shows them")),
            several => Err(
                Error::usage(format!("more than one run starts with `{typed}`")).help(format!(
                    "among them are {}",
                    suggest::listed(several.iter().map(|run| &run.id.0))
                )),
            ),
        }
    }

    pub async fn run(&self, id: &RunId) -> Result<Run> {
        self.approvers().run(id).await
    }

    /// Hands over matching runs, newest first, a page at a time.
    pub async fn runs(
        &self,
        filter: &RunFilter,
        mut each: impl FnMut(Summary) -> ControlFlow<()>,
    ) -> Result<()> {
        let condition = filter
            .condition
            .as_deref()
            .map(|text| condition(text, RUN_FIELDS))
            .transpose()?;
        let Some(store) = self.existing_store()? else {
            return Ok(());
        };
        let (mut wanted, mut before) = (filter.limit.unwrap_or(usize::MAX), None);
        if let Some(run) = &filter.before {
            before = Some(self.summary(run).await?.number);
        }
        let is_sifting = matches!(filter.status, Some(Status::Running | Status::Interrupted))
            || condition.is_some();
        let limit = if is_sifting {
            PAGE
        } else {
            wanted.min(PAGE as usize) as u32
        };
        while wanted > 0 {
            let (workflow, status, is_asking) =
                (filter.workflow.clone(), filter.status, filter.is_asking);
            let page = store
                .runs(Query {
                    before,
                    limit,
                    workflow,
                    status,
                    is_asking,
                    ..Query::default()
                })
                .await?;
            let Some(last) = page.last() else { break };
            before = Some(last.number);
            for run in page
                .into_iter()
                .filter(|run| filter.status.is_none_or(|status| status == run.status))
            {
                if let Some(condition) = &condition {
                    let document = json!(Run::of(&store.history(&run.id).await?.0, run.status));
                    let failed = |error| {
                        Error::usage(format!("`--where` fails on run {}: {error}", run.id))
                            .help("give absent values a `| default(…)`")
                    };
                    if !condition.holds(&document).map_err(failed)? {
                        continue;
                    }
                }
                wanted -= 1;
                if each(run).is_break() || wanted == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Deletes the runs that ended at least this long ago. Unfinished runs, published versions and
    /// rollouts stay.
    pub async fn prune(&self, older_than: Duration) -> Result<Pruned> {
        let Some(store) = self.existing_store()? else {
            return Ok(Pruned::default());
        };
        Ok(store.prune(Timestamp::now().before(older_than)).await?)
    }

    pub async fn trace(&self, id: &RunId) -> Result<(Run, RunTrace)> {
        let standing = self.standing(id).await?;
        let (state, events) = self.store()?.history(id).await?;
        let trace_id = stipule_telemetry::trace_id(&state.admission);
        let spans = Timeline::spans(&events, standing);
        Ok((
            Run::of(&state, standing),
            RunTrace {
                run: id.clone(),
                trace_id,
                spans,
            },
        ))
    }

    /// The events of a run's commits after the first `seen`, a list for each commit.
    pub async fn commits(&self, id: &RunId, seen: u32) -> Result<Vec<Vec<Event>>> {
        let entries = self.store()?.entries(id, seen).await?;
        Ok(entries
            .iter()
            .map(|entry| event::decode(entry))
            .collect::<Result<_, _>>()
            .map_err(StoreError::from)?)
    }

    /// A run's status, without reading its log.
    pub async fn standing(&self, id: &RunId) -> Result<Status> {
        Ok(self.summary(id).await?.status)
    }

    pub(crate) async fn summary(&self, id: &RunId) -> Result<Summary> {
        self.store()?
            .summary(id)
            .await?
            .ok_or_else(|| Error::usage(format!("there is no run `{id}`")))
    }
}

pub(crate) fn condition(text: &str, names: &[&str]) -> Result<Expression> {
    let expression = Expression::bare(Excerpt::of(&Source::new("--where", text)))?;
    let unknown = expression.unknown_names(names);
    if unknown.is_empty() {
        Ok(expression)
    } else {
        Err(Error::Files(unknown))
    }
}
