//! Running shadows in the background, and storing each as a run of its own.

use std::sync::Arc;

use stipule_rollout::{Measurement, Observed, Sample};
use tokio::sync::Semaphore;

use super::Driver;
use crate::rehearsal::Shadow;
use crate::store::{Entry, NewRun, StoreError, admit_run};
use crate::{Progress, RunId, Timestamp, event};

/// Past this many shadows, runs wait for them, so that a slow candidate cannot fill the memory.
const MAX_SHADOWS: u32 = 256;

/// The shadows that a process has under way. Clones share them.
#[derive(Clone)]
pub struct Shadows(Arc<Semaphore>);

impl Default for Shadows {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_SHADOWS as usize)))
    }
}

impl Shadows {
    /// Returns how many shadows are under way.
    pub fn count(&self) -> usize {
        MAX_SHADOWS as usize - self.0.available_permits()
    }

    /// Waits until no shadow is under way.
    pub async fn wait_for_all(&self) {
        _ = self.0.acquire_many(MAX_SHADOWS).await;
    }
}

impl Driver {
    /// Starts a shadow in the background. Whatever becomes of it, the original is not touched.
    pub(super) async fn spawn_shadow(&self, original: &RunId, shadow: Shadow) {
        let permit = Arc::clone(&self.shadows.0).acquire_owned().await;
        let driver = self.clone();
        let original = original.clone();

        tokio::spawn(async move {
            let stored = tokio::select! {
                biased;
                () = driver.stop.requested() => Ok(()),
                stored = driver.run_shadow(original, shadow) => stored,
            };
            if let Err(error) = stored {
                let warning = format!("a shadow could not be stored: {error}");
                (driver.observer)(Progress::Warning(&warning));
            }
            drop(permit);
        });
    }

    /// Rehearses the candidate, and stores the result as a run of one entry.
    async fn run_shadow(&self, original: RunId, shadow: Shadow) -> Result<(), StoreError> {
        let started_at = Timestamp::now();
        let id = RunId::new(started_at);
        let workflow = shadow.plan.name.clone();

        let rehearsal = self
            .executor
            .rehearse(
                shadow.plan,
                shadow.script,
                id.clone(),
                Some(original.clone()),
                Some(&*self.policy),
                &self.observer,
            )
            .await;

        let mut entry = Entry::of(rehearsal.status);
        entry.events = Some(event::encode(&rehearsal.events)?);
        entry.blobs = super::entries::files_in(&rehearsal.events);
        if let Some(candidate) = rehearsal.measure()
            && let Some(pair) = pair(shadow.sample, &id, candidate)
        {
            entry.samples.push(pair);
        }

        let run = NewRun {
            shadow_of: Some(original),
            pins: rehearsal.template.pins,
            ..NewRun::new(id, workflow, started_at)
        };
        admit_run(&*self.store, run, entry).await?;
        Ok(())
    }
}

/// Joins the stable version's sample and the candidate's measure into one paired sample.
fn pair(sample: Sample, shadow_run: &RunId, candidate: Measurement) -> Option<Sample> {
    let Observed::Single { value: stable, .. } = sample.observed else {
        return None;
    };
    Some(Sample {
        shadow_run: Some(shadow_run.0.clone()),
        observed: Observed::Paired { stable, candidate },
        ..sample
    })
}
