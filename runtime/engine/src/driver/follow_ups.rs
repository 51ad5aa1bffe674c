//! Telling the process of the shadows and judges that a run has stored.

use std::sync::Arc;

use stipule_plan::Plan;
use tokio::sync::watch;

use super::Driver;
use crate::store::Feedback;
use crate::{Executor, RunId, Transition};

/// Does the follow-ups that drivers store. No method may block or wait.
pub trait FollowUpWorker: Send + Sync {
    /// Takes note of a run that has asked for a shadow, so that its log need not be read for that.
    fn note_shadow(&self, run: &RunId, origin: ShadowOrigin);

    /// Reports a monitor that has given no score.
    fn note_error(&self, error: &Feedback);

    /// Starts on the follow-ups that this process has stored.
    fn wake(&self);
}

/// What a shadow needs of the run that has asked for it. It holds none of the run's data.
#[derive(Clone)]
pub struct ShadowOrigin {
    /// The run's plan.
    pub plan: Arc<Plan>,
    /// The run's adapters.
    pub executor: Arc<Executor>,
    /// The channel closes when the run's driver has ended.
    driver: watch::Receiver<()>,
}

impl ShadowOrigin {
    /// Returns whether the run's driver has ended.
    pub fn is_at_rest(&self) -> bool {
        self.driver.has_changed().is_err()
    }

    /// Waits until the run's driver has ended, so that the shadow takes no model's turn from it.
    pub async fn wait_for_rest(&mut self) {
        _ = self.driver.changed().await;
    }
}

/// Hands one run's follow-ups to the worker. Dropping it lets the run's shadows start.
pub(super) struct Handover {
    worker: Option<Arc<dyn FollowUpWorker>>,
    plan: Arc<Plan>,
    executor: Arc<Executor>,
    /// It is set once the run has asked for a shadow.
    held_shadows: Option<watch::Sender<()>>,
}

impl Handover {
    pub(super) fn new(driver: &Driver, plan: &Arc<Plan>) -> Self {
        Self {
            worker: driver.follow_ups.clone(),
            plan: Arc::clone(plan),
            executor: Arc::clone(&driver.executor),
            held_shadows: None,
        }
    }

    /// Hands over the follow-ups of a commit, and frees them.
    pub(super) fn take_from(&mut self, committed: &mut Transition) {
        let Some(worker) = &self.worker else {
            return;
        };
        for feedback in &committed.feedback {
            if feedback.error.is_some() {
                worker.note_error(feedback);
            }
        }

        let mut has_judge = false;
        for follow_up in std::mem::take(&mut committed.follow_ups) {
            if follow_up.shadow_sample().is_none() {
                has_judge = true;
                continue;
            }
            let origin = ShadowOrigin {
                plan: Arc::clone(&self.plan),
                executor: Arc::clone(&self.executor),
                driver: self.held_shadows.get_or_insert_default().subscribe(),
            };
            worker.note_shadow(&follow_up.run, origin);
        }
        if has_judge {
            worker.wake();
        }
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        if self.held_shadows.take().is_some()
            && let Some(worker) = &self.worker
        {
            worker.wake();
        }
    }
}
