//! Running a stored shadow, and making a run of its own of it.

use stipule_plan::Plan;
use stipule_rollout::{Measurement, Observed, Sample};
use stipule_source::json;

use super::Driver;
use super::entries::files_in;
use crate::rehearsal::{Rehearsal, ShadowOf, ShadowTask};
use crate::store::decisions::DecisionIndexer;
use crate::store::{Entry, FollowUp, FollowUpResult, NewRun, StoreError};
use crate::{RunId, Timestamp, event};

/// Why a shadow has not been run.
#[derive(Debug, thiserror::Error)]
pub enum ShadowError {
    /// This process cannot ask the candidate's model, and another may.
    #[error("{0}")]
    NoModel(String),
    /// The store has failed, or has returned a shadow that cannot be read.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Driver {
    /// Rehearses the candidate of a step in a run of `original`, and returns what is to be stored.
    /// If that could not become a sample, no model is asked, and the result is empty.
    pub async fn run_shadow(
        &self,
        original: &Plan,
        work: &FollowUp,
    ) -> Result<FollowUpResult, ShadowError> {
        let Some(sample) = work.shadow_sample() else {
            return Ok(FollowUpResult::default());
        };
        let mut task: ShadowTask = json::parse_trusted(&work.payload)
            .map_err(|error| StoreError::Damaged(format!("a shadow cannot be read: {error}")))?;
        let Some(plan) = task.plan(original, &work.step, sample.rollout) else {
            return Ok(FollowUpResult::default());
        };

        let mut _slot = None;
        if let Some(name) = plan.uses.models.first() {
            if let Some(reason) = self.executor.unavailable_models.get(name) {
                return Err(ShadowError::NoModel(reason.clone()));
            }
            if let Some(model) = self.executor.models.get(name) {
                _slot = model.shadow_slot().await;
            }
        }

        // The wait for the slot may have been long, so this is asked last.
        let rollout = self.store.rollout(sample.rollout).await?;
        if !work.is_wanted(&[rollout]) {
            return Ok(FollowUpResult::default());
        }

        let started_at = Timestamp::now();
        let id = RunId::new(started_at);
        let run = NewRun {
            shadow_of: Some(work.run.clone()),
            ..NewRun::new(id.clone(), original.name.clone(), started_at)
        };
        let shadow_of = ShadowOf {
            run: work.run.clone(),
            workflow: original.name.clone(),
            monitors: task.monitors,
        };
        let policy = Some(&*self.policy);
        let rehearsal = self
            .executor
            .rehearse(
                plan,
                task.script,
                id,
                Some(shadow_of),
                policy,
                &self.observer,
            )
            .await;
        Ok(shadow_result(run, rehearsal, sample)?)
    }
}

/// Returns a shadow as a run of one entry, with its sample and its scores.
fn shadow_result(
    mut run: NewRun,
    rehearsal: Rehearsal,
    stable: &Sample,
) -> Result<FollowUpResult, StoreError> {
    let mut entry = Entry::of(rehearsal.status);
    entry.events = Some(event::encode(&rehearsal.events)?);
    entry.blobs = files_in(&rehearsal.events);
    if let Some(candidate) = rehearsal.measure() {
        entry.samples.extend(pair(stable, &run.id, candidate));
    }
    entry.decisions = DecisionIndexer::default().index(&rehearsal.events, &rehearsal.state);
    entry.feedback = rehearsal.feedback;
    entry.follow_ups = rehearsal.follow_ups;

    run.pins = rehearsal.template.pins;
    Ok(FollowUpResult {
        shadow: Some((run, entry)),
        feedback: Vec::new(),
    })
}

/// Joins the stable version's sample and the candidate's measure into one paired sample.
fn pair(sample: &Sample, shadow_run: &RunId, candidate: Measurement) -> Option<Sample> {
    let Observed::Single { value: stable, .. } = sample.observed else {
        return None;
    };
    Some(Sample {
        shadow_run: Some(shadow_run.0.clone()),
        observed: Observed::Paired { stable, candidate },
        ..sample.clone()
    })
}
