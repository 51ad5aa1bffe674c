//! Trying a candidate on what the stable version has just answered.

use std::sync::Arc;

use stipule_plan::Plan;
use stipule_rollout::{Observed, Sample};
use tokio::sync::Semaphore;

use super::Script;
use crate::event;
use crate::store::{Entry, NewRun, StoreError};
use crate::{Driver, Progress, RunId, Timestamp};

/// Past this, runs wait for shadows, so that a slow candidate cannot fill the memory.
const MOST_UNDER_WAY: u32 = 256;

#[derive(Debug)]
pub struct Shadow {
    pub(crate) plan: Arc<Plan>,
    pub(crate) script: Script,
    /// The stable version's half of it.
    pub(crate) sample: Sample,
}

/// The shadows that a process has under way.
#[derive(Clone)]
pub struct Shadows(Arc<Semaphore>);

impl Default for Shadows {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_UNDER_WAY as usize)))
    }
}

impl Shadows {
    pub fn count(&self) -> usize {
        MOST_UNDER_WAY as usize - self.0.available_permits()
    }

    pub async fn ended(&self) {
        _ = self.0.acquire_many(MOST_UNDER_WAY).await;
    }
}

impl Driver {
    /// Starts it in the background. Whatever becomes of it, the run is not touched.
    pub(crate) async fn cast(&self, of: &RunId, shadow: Shadow) {
        let (place, driver, of) = (
            Arc::clone(&self.shadows.0).acquire_owned().await,
            self.clone(),
            of.clone(),
        );
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = driver.stop.requested() => {}
                stored = driver.shadow(of, shadow) => if let Err(error) = stored {
                    (driver.observer)(Progress::Warning(&format!("a shadow could not be stored: {error}")));
                }
            }
            drop(place);
        });
    }

    async fn shadow(
        &self,
        of: RunId,
        Shadow {
            plan,
            script,
            sample,
        }: Shadow,
    ) -> Result<(), StoreError> {
        let (started_at, workflow) = (Timestamp::now(), plan.name.clone());
        let id = RunId::new(started_at);
        let policy = Some(&*self.policy);
        let tried = self
            .executor
            .rehearse(
                plan,
                script,
                id.clone(),
                Some(of.clone()),
                policy,
                &self.observer,
            )
            .await;
        let pair = tried.measure().and_then(|candidate| {
            let Observed::Single { value: stable, .. } = sample.observed else {
                return None;
            };
            Some(Sample {
                shadow_run: Some(id.0.clone()),
                observed: Observed::Paired { stable, candidate },
                ..sample
            })
        });
        let (events, samples) = (Some(event::encode(&tried.events)?), Vec::from_iter(pair));
        let run = NewRun {
            id,
            workflow,
            started_at,
            key: None,
            shadow_of: Some(of),
            contents: tried.launch.contents,
        };
        self.store
            .admit(
                run,
                Entry {
                    events,
                    samples,
                    ..Entry::of(tried.status)
                },
            )
            .await
            .map(drop)
    }
}
