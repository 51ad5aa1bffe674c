//! Keeping a runner's versions in step with the rollouts, so that a rollback reaches the rest of a
//! batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stipule_contracts::{Diagnostic, SkillRef};
use stipule_engine::rollout::{RolloutRouting, State, rollback_of};
use stipule_engine::{Executor, RunId, RunTemplate};
use stipule_plan::{Arm, Plan};

use crate::pinned::Repinning;
use crate::{Error, Result, Runner};

/// How soon a runner learns of a rollout that starts. Within a live rollout, every run asks the
/// store itself.
const INTERVAL: Duration = Duration::from_millis(250);

/// What a runner's next run starts from.
#[derive(Clone)]
pub(crate) struct Current {
    pub launch: Arc<RunTemplate>,
    pub executor: Arc<Executor>,
    /// The rollouts that it was planned with.
    pub courses: Arc<[RolloutRouting]>,
    pub looked_at: Instant,
}

impl Current {
    /// Whether its runs get a candidate without asking the rollout, as they do after a promotion.
    fn can_be_rolled_back(&self) -> bool {
        self.courses
            .iter()
            .any(|course| self.uses_candidate_of(course))
    }

    fn uses_candidate_of(&self, course: &RolloutRouting) -> bool {
        self.launch.plan.uses.skills.values().any(|resolved| {
            let skill = &resolved.prepared.skill;
            resolved.arm != Arm::Forced
                && *skill.id() == course.skill
                && skill.version == course.versions[1]
        })
    }
}

impl Runner {
    /// Fails while the workflow needs a version that has been rolled back.
    pub(crate) async fn current(&self) -> Result<Current> {
        let asked_at = Instant::now();
        let mut current = self.current.lock().await;

        // A rollback holds for the very next run. The runs that wait here together share one look
        // at the store.
        let may_be_rolled_back = current.looked_at < asked_at && current.can_be_rolled_back();
        if may_be_rolled_back || current.looked_at.elapsed() >= INTERVAL {
            Box::pin(self.follow(&mut current)).await?;
        }
        Ok(current.clone())
    }

    /// For a runner whose plan is not fresh: its first run looks at the rollouts.
    pub(crate) fn outdated(mut self) -> Self {
        let looked_at = &mut self.current.get_mut().looked_at;
        *looked_at = looked_at.checked_sub(INTERVAL).unwrap_or(*looked_at);
        self
    }

    /// A failure leaves `current` as it was, so that each later run tries again and none starts
    /// from the old plan.
    async fn follow(&self, current: &mut Current) -> Result<()> {
        let looked_at = Instant::now();
        let courses = self.courses().await?;
        if *courses != *current.courses {
            let news = news(&current.courses, &courses);
            self.replan(current, &news).await?;
            current.courses = courses.into();
            self.announce(&news).await?;
        }
        current.looked_at = looked_at;
        Ok(())
    }

    async fn replan(&self, current: &mut Current, news: &[RolloutRouting]) -> Result<()> {
        let project = &self.project;
        let old = current.launch.admission(RunId(String::new()), ().into());
        let config = project.config_with(old.forced_model.as_deref())?;

        let plan = match project
            .pinned_plan(&old, &current.launch.contents, &config, Repinning::Stable)
            .await
        {
            Ok(plan) => plan,
            Err(Error::Files(mistakes)) => {
                return Err(self.explain_mistakes(mistakes, news).await?);
            }
            Err(other) => return Err(other),
        };
        self.refuse_rolled_back(&current.launch.plan, &plan).await?;

        let mut executor = project.driving_executor(&config, &plan)?;
        executor
            .capabilities
            .extend(current.executor.capabilities.clone());
        current.launch = RunTemplate::new(plan, old.principal, old.forced_model).into();
        current.executor = executor.into();
        Ok(())
    }

    /// The files have not changed, so a rollback is the cause if there has been one.
    async fn explain_mistakes(
        &self,
        mistakes: Vec<Diagnostic>,
        news: &[RolloutRouting],
    ) -> Result<Error> {
        match news
            .iter()
            .rfind(|course| course.state == State::RolledBack)
        {
            Some(rollback) => self.refusal(rollback).await,
            None => Ok(Error::Files(mistakes)),
        }
    }

    /// A runner keeps the working copies that it began with, and takes up no other in place of a
    /// published version.
    async fn refuse_rolled_back(&self, old: &Plan, new: &Plan) -> Result<()> {
        let registry = self.project.registry(&[]).await?;
        let was_published = |reference: &SkillRef| {
            old.uses
                .skills
                .get(reference)
                .is_some_and(|it| it.arm == Arm::Stable)
        };

        for (reference, resolved) in &new.uses.skills {
            if resolved.arm != Arm::WorkingCopy {
                continue;
            }
            let version = if was_published(reference) {
                registry.rolled_back_within(reference)
            } else {
                registry
                    .rolled_back_as(&resolved.prepared.skill, self.options.versions.working_copy)
            };
            if let Some(version) = version
                && let Some(rollback) = rollback_of(registry.courses(&reference.id), version)
            {
                return Err(self.refusal(rollback).await?);
            }
        }
        Ok(())
    }

    async fn refusal(&self, rollback: &RolloutRouting) -> Result<Error> {
        let workflow = &self.plan().name;
        let change = self.describe(rollback).await?;
        Ok(Error::Failed(format!(
            "the workflow `{workflow}` no longer runs, since {change}"
        )))
    }

    /// Waits for the shadows, and tells the observer if a rollout has been promoted or rolled back
    /// meanwhile.
    pub async fn finish(&self) -> Result<()> {
        self.project.finish_shadows().await;
        let current = self.current.lock().await;
        if current.courses.iter().any(|course| course.is_live) {
            self.announce(&news(&current.courses, &self.courses().await?))
                .await?;
        }
        Ok(())
    }

    async fn courses(&self) -> Result<Vec<RolloutRouting>> {
        Ok(relevant(
            self.project.store()?.courses().await?,
            self.plan(),
        ))
    }

    async fn announce(&self, news: &[RolloutRouting]) -> Result<()> {
        for course in news {
            self.project.note(&self.describe(course).await?);
        }
        Ok(())
    }

    async fn describe(&self, course: &RolloutRouting) -> Result<String> {
        let what = if course.state == State::Promoted {
            "promoted"
        } else {
            "rolled back"
        };
        let why = self
            .project
            .store()?
            .rollout(course.number)
            .await?
            .standing()
            .reason;
        Ok(format!(
            "`{}@{}` has been {what}: {why}",
            course.skill, course.versions[1]
        ))
    }
}

/// Returns the rollouts that have been promoted or rolled back since they were `known`.
fn news(known: &[RolloutRouting], now: &[RolloutRouting]) -> Vec<RolloutRouting> {
    let mut news = Vec::new();
    for course in now {
        let has_ended = matches!(course.state, State::Promoted | State::RolledBack);
        let is_known = known
            .iter()
            .any(|it| it.number == course.number && it.state == course.state);
        if has_ended && !is_known {
            news.push(course.clone());
        }
    }
    news
}

pub(crate) fn relevant(mut courses: Vec<RolloutRouting>, plan: &Plan) -> Vec<RolloutRouting> {
    courses.retain(|course| {
        plan.uses
            .skills
            .keys()
            .any(|reference| reference.id == course.skill)
    });
    courses
}
