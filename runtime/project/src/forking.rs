//! Running the end of a run again.

use std::sync::Arc;

use stipule_contracts::json;
use stipule_engine::event::RunHeader;
use stipule_engine::record::{Run, SkillUsed};
use stipule_engine::store::Query;
use stipule_engine::{IfFailed, Ledger, PendingRun, Progress, RunId, RunTemplate, Status};
use stipule_plan::{OnError, Plan};

use crate::accepted::Pace;
use crate::pinned::Repinning;
use crate::resuming::Reopened;
use crate::{Accepted, Error, Project, Result, RunOptions};

const MOST_NAMED_WRITES: usize = 10;

impl Project {
    /// Starts a new run that keeps every result not downstream of `from`.
    pub async fn fork(
        &self,
        parent: &RunId,
        from: &str,
        options: &RunOptions,
        repeats_writes: bool,
    ) -> Result<Run> {
        let run = self.run(parent).await?;
        if run.status == Status::Running {
            return Err(Error::usage(format!("run {parent} is still running")));
        }
        if let Some(original) = &run.shadow_of {
            return Err(Error::usage(format!("run {parent} is a shadow"))
                .help(format!("fork its original, {original}")));
        }

        self.link_forks(&self.store()?.history(parent).await?.0.admission)
            .await?;
        let (state, events) = self.store()?.history(parent).await?;
        let forced_model = options
            .model
            .clone()
            .or_else(|| state.admission.forced_model.clone());
        let config = self.config_with(forced_model.as_deref())?;
        let plan = self
            .pinned_plan(
                &state.admission,
                &[],
                &config,
                Repinning::Chosen(&options.versions),
            )
            .await?;
        let kept = kept_steps(&plan, &run, from)?;
        if let Some(SkillUsed { id, version, .. }) = self.rolled_back_in(&plan).await?.first() {
            let help = format!("choose a version with `--use {id}@VERSION`");
            return Err(Error::usage(format!("`{id}@{version}` has been rolled back")).help(help));
        }

        if !repeats_writes {
            let mut ledger = self.driver(Arc::default())?.relatives(&state).await?.ledger;
            ledger.add(&state, &events);
            refuse_repeated_writes(&ledger, &kept)?;
        }

        // A claim is inherited, so that a fork cannot shake off a rule that bound the original.
        let claim = options
            .principal
            .clone()
            .or_else(|| state.admission.principal.claim.clone());
        let launch = RunTemplate::new(
            Arc::clone(&plan),
            self.principal(claim),
            forced_model.clone(),
        );
        let mut opening = launch.fork(&state, &kept);
        opening.admission.repeats_writes = repeats_writes;
        opening.admission.traceparent = self.traceparent();

        let executor = Arc::new(self.driving_executor(&config, &plan)?);
        self.start_fork(
            opening,
            Reopened {
                executor,
                plan: Arc::clone(&plan),
                forced_model,
            },
        )
        .await?
        .finish()
        .await
    }

    /// A fork is stored first and then taken over, since that is when a run learns what its
    /// relatives have sent.
    async fn start_fork(&self, opening: PendingRun, reopened: Reopened) -> Result<Accepted> {
        let id = opening.admission.id.clone();
        if self.dispatcher()?.is_some() {
            return Ok(self
                .admit(opening, reopened.executor)
                .await?
                .unwrap_or_else(|_| Accepted::elsewhere(self, &id)));
        }

        self.driver(Arc::default())?
            .enqueue(opening, Status::Interrupted)
            .await?;
        let mut pace = Pace::default();
        let mut is_explained = false;
        // It counts as running for a moment whenever a relative looks at it.
        while !self.stop.is_requested()
            && matches!(
                self.standing(&id).await?,
                Status::Interrupted | Status::Running
            )
        {
            if let Some(accepted) = self
                .take_over(&id, reopened.clone(), IfFailed::TryAgain)
                .await?
            {
                return Ok(accepted);
            }
            if !std::mem::replace(&mut is_explained, true) {
                (self.observer)(Progress::WaitingFor(
                    "a related run, with which this fork shares its writes",
                ));
            }
            pace.pause().await;
        }
        Ok(Accepted::elsewhere(self, &id))
    }

    /// Finds the forks in a run's family that stipule 0.1.0 made, and records each in its parent's
    /// log.
    pub(crate) async fn link_forks(&self, run: &RunHeader) -> Result<()> {
        if !run.is_of_first_release() {
            return Ok(());
        }

        let store = self.store()?;
        let mut oldest = store.history(&run.id).await?.0;
        while let Some(parent) = &oldest.admission.parent
            && store.summary(parent).await?.is_some()
        {
            oldest = store.history(parent).await?.0;
        }

        let mut parents = vec![oldest.admission.id];
        while let Some(parent) = parents.pop() {
            let query = Query {
                workflow: Some(oldest.admission.workflow.clone()),
                mentioning: Some(format!("\"parent\":\"{parent}\"")),
                active_since: Some(oldest.started_at),
                limit: u32::from(u16::MAX),
                ..Query::default()
            };
            for found in store.runs(query).await? {
                if store.history(&found.id).await?.0.admission.parent.as_ref() == Some(&parent) {
                    self.driver(Arc::default())?
                        .link_fork(&parent, &found.id)
                        .await?;
                    parents.push(found.id);
                }
            }
        }
        Ok(())
    }
}

/// Returns the steps whose results stand: those that have ended for good, and are not downstream of
/// `from`.
fn kept_steps<'p>(plan: &'p Plan, run: &Run, from: &str) -> Result<Vec<&'p str>> {
    let first = plan
        .steps
        .get_index_of(from)
        .ok_or_else(|| Error::unknown("step", from, plan.steps.keys()))?;

    let mut is_kept = vec![false; plan.steps.len()];
    for &index in &plan.order {
        let Some((name, step)) = plan.steps.get_index(index) else {
            continue;
        };
        let stands = match run.steps.get(name).map(|result| result.status) {
            Some(Status::Succeeded | Status::Skipped) => true,
            Some(Status::Failed) => step.options.on_error == OnError::Continue,
            _ => false,
        };
        is_kept[index] = stands && index != first && step.needs.iter().all(|&need| is_kept[need]);
    }

    let names = plan
        .steps
        .keys()
        .zip(is_kept)
        .filter(|(_, is_kept)| *is_kept);
    Ok(names.map(|(name, _)| name.as_str()).collect())
}

fn refuse_repeated_writes(ledger: &Ledger, kept: &[&str]) -> Result<()> {
    let mut lines = Vec::new();
    if let Some(run) = &ledger.pruned {
        lines.push(format!("any of run {run}, which has been pruned"));
    }
    for sent in ledger
        .writes
        .iter()
        .filter(|sent| !kept.contains(&sent.step.top()))
    {
        let args = json::brief(&sent.call.args);
        lines.push(format!(
            "`{}` called `{}` with {args} in run {}",
            sent.step, sent.call.capability, sent.run
        ));
    }
    if lines.is_empty() {
        return Ok(());
    }

    let more = lines.len().saturating_sub(MOST_NAMED_WRITES);
    if more > 0 {
        lines.truncate(MOST_NAMED_WRITES);
        lines.push(format!("and {more} more"));
    }
    let message = format!("this fork would repeat writes:\n  {}", lines.join("\n  "));
    Err(Error::usage(message).help("add `--repeat-writes` if that is what you want"))
}
