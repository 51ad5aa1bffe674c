//! Running the end of a run again.

use std::sync::Arc;

use stipule_contracts::json;
use stipule_engine::record::Run;
use stipule_engine::{Launch, RunId, Status};

use crate::pinned::Repinning;

use crate::{Accepted, Error, Project, Result, RunOptions};

const MOST_NAMED_WRITES: usize = 10;

impl Project {
    /// Starts a new run that keeps every result not downstream of `from`.
    pub async fn fork(&self, parent: &RunId, from: &str, options: &RunOptions, repeats_writes: bool) -> Result<Run> {
        let (run, (state, _)) = (self.run(parent).await?, self.store()?.history(parent).await?);
        if run.status == Status::Running {
            return Err(Error::usage(format!("run {parent} is still running")));
        } else if let Some(original) = &run.shadow_of {
            return Err(
                Error::usage(format!("run {parent} is a shadow")).help(format!("fork its original, {original}"))
            );
        }
        let forced_model = options.model.clone().or_else(|| state.admission.forced_model.clone());
        let config = self.config_with(forced_model.as_deref())?;
        let plan = self.pinned_plan(&state.admission, &[], &config, Repinning::Chosen(&options.versions)).await?;
        let first = plan.steps.get_index_of(from).ok_or_else(|| Error::unknown("step", from, plan.steps.keys()))?;
        let mut is_redone = vec![false; plan.steps.len()];
        for (index, (name, step)) in plan.order.iter().filter_map(|&index| Some((index, plan.steps.get_index(index)?)))
        {
            let is_tolerated = step.options.on_error == stipule_plan::OnError::Continue;
            let stands = |status| {
                matches!(status, Status::Succeeded | Status::Skipped) || (status == Status::Failed && is_tolerated)
            };
            is_redone[index] = index == first
                || step.needs.iter().any(|&need| is_redone[need])
                || !run.steps.get(name).is_some_and(|it| stands(it.status));
        }
        let kept: Vec<_> = plan
            .steps
            .keys()
            .zip(&is_redone)
            .filter(|(_, is_redone)| !**is_redone)
            .map(|(name, _)| name.as_str())
            .collect();
        let writes = self.writes(parent, &kept).await?;
        if !writes.is_empty() && !repeats_writes {
            let more = if writes.len() > MOST_NAMED_WRITES {
                format!("\n  and {} more", writes.len() - MOST_NAMED_WRITES)
            } else {
                String::new()
            };
            let named: String = writes.into_iter().take(MOST_NAMED_WRITES).collect();
            return Err(Error::usage(format!("this fork would repeat writes:{named}{more}"))
                .help("add `--repeat-writes` if that is what you want"));
        }
        let executor = Arc::new(self.driving_executor(&config, &plan)?);
        // A claim is inherited, so that a fork cannot shake off a rule that bound the original.
        let claim = options.principal.clone().or_else(|| state.admission.principal.claim.clone());
        let opening = Launch::new(Arc::clone(&plan), self.principal(claim), forced_model).fork(&run, &kept);
        self.admit(opening, executor).await?.unwrap_or_else(|known| Accepted::elsewhere(self, &known)).finish().await
    }

    /// The writes of steps other than `kept`, in a run and in those that it was forked from.
    async fn writes(&self, run: &RunId, kept: &[&str]) -> Result<Vec<String>> {
        let (mut writes, mut next) = (Vec::new(), Some(run.clone()));
        while let Some(id) = next {
            let (run, decisions) = match self.own_decisions(&id).await {
                Err(Error::Usage { .. }) => {
                    return Ok([writes, vec![format!("\n  any of run {id}, which has been pruned")]].concat());
                }
                found => found?,
            };
            for decision in decisions.iter().filter(|decision| !kept.contains(&decision.step.top())) {
                let written = decision.calls.iter().filter(|call| call.may_have_written());
                writes.extend(written.map(|call| {
                    format!("\n  `{}` called `{}` with {}", decision.step, call.capability, json::brief(&call.args))
                }));
            }
            next = run.parent;
        }
        Ok(writes)
    }
}
