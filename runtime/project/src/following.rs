//! Keeping a runner's versions in step with the rollouts, so that a rollback reaches the rest of a batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stipule_engine::rollout::{Course, State};
use stipule_engine::{Executor, Launch, RunId};
use stipule_plan::Plan;

use crate::pinned::Repinning;
use crate::{Result, Runner};

/// Within a live rollout every run asks the store itself. This is for one that starts, or is undone after it has ended.
const INTERVAL: Duration = Duration::from_millis(250);

/// What a runner's next run starts from.
#[derive(Clone)]
pub(crate) struct Current {
    pub launch: Arc<Launch>,
    pub executor: Arc<Executor>,
    /// Those that it was planned with.
    pub courses: Arc<[Course]>,
    pub looked_at: Instant,
}

impl Runner {
    pub(crate) async fn current(&self) -> Result<Current> {
        let mut current = self.current.lock().await;
        if current.looked_at.elapsed() >= INTERVAL {
            Box::pin(self.follow(&mut current)).await?;
        }
        Ok(current.clone())
    }

    /// For one whose plan is not fresh: its first run looks at the rollouts.
    pub(crate) fn outdated(mut self) -> Self {
        let looked_at = &mut self.current.get_mut().looked_at;
        *looked_at = looked_at.checked_sub(INTERVAL).unwrap_or(*looked_at);
        self
    }

    async fn follow(&self, current: &mut Current) -> Result<()> {
        let courses = self.announce(current).await?;
        if *courses != *current.courses {
            let (project, old) = (&self.project, current.launch.admission(RunId(String::new()), ().into()));
            let config = project.config_with(old.forced_model.as_deref())?;
            let plan = project.pinned_plan(&old, &current.launch.contents, &config, Repinning::Stable).await?;
            let mut executor = project.driving_executor(&config, &plan)?;
            executor.capabilities.extend(current.executor.capabilities.clone());
            (current.launch, current.executor) =
                (Launch::new(plan, old.principal, old.forced_model).into(), executor.into());
        }
        (current.courses, current.looked_at) = (courses.into(), Instant::now());
        Ok(())
    }

    /// Waits for the shadows, and tells the observer if a rollout has been promoted or rolled back meanwhile.
    pub async fn finish(&self) -> Result<()> {
        self.project.finish_shadows().await;
        let current = self.current.lock().await;
        if current.courses.iter().any(|course| course.is_live) {
            self.announce(&current).await?;
        }
        Ok(())
    }

    async fn announce(&self, current: &Current) -> Result<Vec<Course>> {
        let store = self.project.store()?;
        let courses = relevant(store.courses().await?, self.plan());
        let is_news = |it: &&Course| {
            matches!(it.state, State::Promoted | State::RolledBack)
                && !current.courses.iter().any(|known| (known.number, known.state) == (it.number, it.state))
        };
        for Course { number, skill, versions: [_, candidate], state, .. } in courses.iter().filter(is_news) {
            let (what, why) = (
                if *state == State::Promoted { "promoted" } else { "rolled back" },
                store.rollout(*number).await?.standing().reason,
            );
            self.project.note(&format!("`{skill}@{candidate}` has been {what}: {why}"));
        }
        Ok(courses)
    }
}

pub(crate) fn relevant(mut courses: Vec<Course>, plan: &Plan) -> Vec<Course> {
    courses.retain(|course| plan.uses.skills.keys().any(|reference| reference.id == course.skill));
    courses
}
