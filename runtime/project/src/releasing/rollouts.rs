//! Starting a rollout, and steering it by hand.

use std::hash::{BuildHasher, RandomState};

use stipule_contracts::{Diagnostic, SkillId, SkillRef, Version};
use stipule_engine::Timestamp;
use stipule_engine::rollout::{Change, Course, Order, Rollout, Stage, Standing, State, Terms};
use stipule_evals::EvalReport;
use stipule_plan::Arm;

use crate::skills::{Catalog, Registry, Versions};
use crate::{Error, EvalOptions, Project, Result};

#[derive(Clone, Debug, Default)]
pub struct StartOptions {
    pub terms: Terms,
    pub skips_eval: bool,
    /// For the history.
    pub reason: Option<String>,
}

/// What has come of asking for a version to get traffic.
#[derive(Debug)]
pub enum Launching {
    Done(Box<Standing>),
    FailsItsEval(Box<EvalReport>),
    BreaksWorkflows(Vec<Diagnostic>),
}

impl Launching {
    /// The rollout, or in a sentence why there is none.
    pub fn into_standing(self) -> Result<Standing> {
        let why = match self {
            Self::Done(standing) => return Ok(*standing),
            Self::FailsItsEval(report) => {
                format!("fails its eval: {}", report.shortfalls().collect::<Vec<_>>().join("; "))
            }
            Self::BreaksWorkflows(broken) => {
                format!("would break a workflow: {}", broken.first().map_or("", |it| &it.message))
            }
        };
        Err(Error::Failed(format!("nothing was changed, since this version {why}")))
    }
}

impl Project {
    pub async fn start_rollout(&self, typed: &str, options: StartOptions) -> Result<Launching> {
        let StartOptions { mut terms, skips_eval, reason } = options;
        terms.metrics.iter_mut().for_each(|metric| metric.make_ascii_lowercase());
        terms.check().map_err(Error::usage)?;
        let (course, registry) = self.propose(typed).await?;
        let breakage = self.breakage(&course, registry, terms.stages.contains(&Stage::Shadow)).await?;
        if !breakage.0.is_empty() {
            return Ok(Launching::BreaksWorkflows(breakage.0));
        }
        let mut evidence = "its eval was skipped".to_owned();
        if !skips_eval {
            let report =
                self.eval(&format!("{}@{}", course.skill, course.versions[1]), &EvalOptions::default()).await?;
            if !report.passed {
                return Ok(Launching::FailsItsEval(Box::new(report)));
            }
            let passed = report.cases.iter().filter(|case| case.passed).count();
            evidence = format!("it passed its eval, with {passed} of {} cases", report.cases.len());
        }
        let reason = reason.map_or_else(|| evidence.clone(), |reason| format!("{reason}; {evidence}"));
        self.open_rollout(course, breakage.1, terms, reason, None).await
    }

    /// `ID` is the candidate of its rollout. `ID@VERSION` is any published version, with or without one.
    pub async fn promote(&self, typed: &str, reason: Option<String>) -> Result<Launching> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        let registry = self.registry(std::slice::from_ref(&reference)).await?;
        let is_meant = |it: &&Course| {
            reference.range.is_none() || (it.state != State::RolledBack && reference.admits(&it.versions[1]))
        };
        let latest = registry.courses(&reference.id).next_back().filter(is_meant).cloned();
        let (course, registry) = match (latest, &reference.range) {
            (Some(course), _) => (course, registry),
            (None, Some(_)) => self.propose(typed).await?,
            (None, None) => return Err(no_rollout(&reference.id, &registry)),
        };
        if course.state == State::RolledBack {
            let (skill, version) = (&course.skill, &course.versions[1]);
            let advice = format!("to promote it all the same, name it: `{skill}@{version}`");
            return Err(Error::Failed(format!("{version} has been rolled back; {advice}")));
        }
        let promoted = Course { state: State::Promoted, is_live: false, ..course };
        let (broken, seen) = self.breakage(&promoted, registry, false).await?;
        match promoted.number {
            _ if !broken.is_empty() => Ok(Launching::BreaksWorkflows(broken)),
            0 => {
                let terms = Terms { stages: Vec::new(), ..Terms::default() };
                self.open_rollout(promoted, seen, terms, "without any stage".to_owned(), Some(by_hand(reason))).await
            }
            number => Ok(Launching::Done(self.order(&promoted.skill, number, Order::Promote, reason).await?.into())),
        }
    }

    /// Pauses, resumes or rolls back a skill's latest rollout.
    pub async fn steer(&self, typed: &str, order: Order, reason: Option<String>) -> Result<Standing> {
        let course = self.latest_course(typed).await?;
        let before = self.registry(&[]).await?;
        let standing = self.order(&course.skill, course.number, order, reason).await?;
        if order == Order::RollBack {
            // Nothing may stand in a rollback's way, a broken `stipule.yaml` included.
            _ = self.warn_of_dependents(&course, &before).await;
        }
        Ok(standing)
    }

    async fn warn_of_dependents(
        &self,
        Course { skill, versions: [_, undone], .. }: &Course,
        before: &Registry,
    ) -> Result<()> {
        let (config, after) = (self.valid_config()?, self.registry(&[]).await?);
        let catalog = Catalog::scan(&self.files, &config.skill_paths);
        let [before, after] = [before, &after].map(|registry| Versions::usual(self, &catalog, registry));
        for path in self.workflow_files() {
            let (plan, broken) = self.recompile(&path, &before, &after, &config);
            let mut used = plan.iter().flat_map(|plan| &plan.uses.skills);
            let kept = used.find(|(reference, it)| reference.id == *skill && it.prepared.skill.version == *undone);
            let why = match (broken.first(), kept) {
                (Some(mistake), _) => format!("needs {undone}, and no longer runs: {}", mistake.message),
                (_, Some((reference, _))) => format!("still gets {undone}, since it asks for `{reference}`"),
                _ => continue,
            };
            self.warn(&format!("the workflow `{}` {why}", self.workflow_name(&path)));
        }
        Ok(())
    }

    /// A skill's latest rollout, if it has had one.
    pub async fn rollout(&self, typed: &str) -> Result<Option<Standing>> {
        match self.latest_course(typed).await {
            Ok(course) => Ok(Some(self.store()?.rollout(course.number).await?.standing())),
            Err(Error::Usage { .. }) if !typed.contains('@') => self.find_skill(typed).await.map(|_| None),
            Err(error) => Err(error),
        }
    }

    /// The latest rollout of each skill that has had one, newest first.
    pub async fn rollouts(&self) -> Result<Vec<Standing>> {
        let (Some(store), mut all) = (self.existing_store()?, Vec::<Standing>::new()) else { return Ok(Vec::new()) };
        for course in store.courses().await?.iter().rev() {
            if all.iter().all(|known| known.skill != course.skill) {
                all.push(store.rollout(course.number).await?.standing());
            }
        }
        Ok(all)
    }

    async fn latest_course(&self, typed: &str) -> Result<Course> {
        let (reference, registry) = (SkillRef::exact_or_range(typed).map_err(Error::usage)?, self.registry(&[]).await?);
        let course = registry.courses(&reference.id).next_back().ok_or_else(|| no_rollout(&reference.id, &registry))?;
        if !reference.admits(&course.versions[1]) {
            return Err(Error::usage(format!("the latest rollout of `{}` is of {}", course.skill, course.versions[1])));
        }
        Ok(course.clone())
    }

    async fn order(&self, skill: &SkillId, number: u32, order: Order, reason: Option<String>) -> Result<Standing> {
        let by = self.user.clone();
        let change = move |all: &mut Vec<Rollout>| {
            let latest = all.last_mut().filter(|it| it.number == number).ok_or(OVERTAKEN)?;
            latest.obey(order, &by, &by_hand(reason), Timestamp::now().0)
        };
        self.store()?.change_rollouts(skill, Box::new(change)).await?.map_err(Error::Failed)?;
        Ok(self.store()?.rollout(number).await?.standing())
    }

    /// The course that a new rollout of `ID@VERSION` would have.
    async fn propose(&self, typed: &str) -> Result<(Course, Registry)> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        let (id, registry) = (&reference.id, self.registry(std::slice::from_ref(&reference)).await?);
        if reference.range.is_none() {
            return Err(Error::usage(format!("`{typed}` names no version")).help(format!("write `{id}@VERSION`")));
        }
        let unpublished =
            || Error::Failed(format!("`{typed}` is not published; `stipule skills publish {id}` does that"));
        let candidate = registry.highest(&reference).ok_or_else(unpublished)?.release.version.clone();
        if let Some(other) = registry.courses(id).find(|it| matches!(it.state, State::Active | State::Paused)) {
            let advice =
                format!("end it first, with `stipule rollout promote {id}` or `stipule rollout rollback {id}`");
            return Err(Error::Failed(format!("`{id}` has a rollout of {} already; {advice}", other.versions[1])));
        }
        let stable = registry.displaced_by(id, &candidate).map_err(Error::Failed)?;
        let course =
            Course { number: 0, skill: id.clone(), versions: [stable, candidate], state: State::Active, is_live: true };
        Ok((course, registry))
    }

    /// The mistakes that a course would bring into the workflows, and the skill's courses that this was judged on.
    async fn breakage(
        &self,
        course: &Course,
        registry: Registry,
        shadows: bool,
    ) -> Result<(Vec<Diagnostic>, Vec<Course>)> {
        let (id, [stable, candidate]) = (&course.skill, &course.versions);
        let config = self.valid_config()?;
        let (named, seen) = ([exactly(id, candidate)?], registry.courses(id).cloned().collect::<Vec<_>>());
        let supposed = self.registry(&named).await?.supposing(course.clone());
        let catalog = Catalog::scan(&self.files, &config.skill_paths);
        let [before, after] = [&registry, &supposed].map(|registry| Versions::usual(self, &catalog, registry));
        let (mut broken, mut references, mut is_reached) = (Vec::new(), Vec::new(), false);
        for path in self.workflow_files() {
            let (plan, fresh) = self.recompile(&path, &before, &after, &config);
            broken.extend(fresh);
            let calls = plan.iter().flat_map(|plan| &plan.steps).flat_map(|(_, step)| step.action.versions());
            for call in calls.filter(|call| call.reference.id == *id) {
                let is_candidate =
                    call.resolved.prepared.skill.version == *candidate && call.resolved.arm != Arm::WorkingCopy;
                if is_candidate && shadows && !call.is_confined() {
                    let why = "a `command` model has tools of its own, whose writes a shadow cannot hold back";
                    return Err(Error::Failed(format!("{why}; leave `shadow` out of `--stages`")));
                }
                is_reached |= is_candidate;
                references.push(call.reference.to_string());
            }
        }
        match references.first() {
            Some(used) if !is_reached && broken.is_empty() => Err(Error::Failed(format!(
                "no workflow would get {candidate} from this, since they ask for `{used}`; give them a range that admits both it and {stable}"
            ))),
            _ => Ok((broken, seen)),
        }
    }

    /// It is refused unless the skill's rollouts are still as they were `seen`.
    async fn open_rollout(
        &self,
        Course { skill, versions, .. }: Course,
        seen: Vec<Course>,
        terms: Terms,
        reason: String,
        promotion: Option<String>,
    ) -> Result<Launching> {
        let (by, at) = (self.user.clone(), Timestamp::now().0);
        let start = Change { at, by: by.clone(), change: "started".to_owned(), reason };
        let mut rollout = Rollout::new(skill.clone(), versions, terms, RandomState::new().hash_one(at), start);
        promotion.map(|why| rollout.obey(Order::Promote, &by, &why, at)).transpose().map_err(Error::Failed)?;
        let standing = Box::new(rollout.standing());
        let change = move |all: &mut Vec<Rollout>| {
            if !all.iter().map(|it| (it.number, it.state)).eq(seen.iter().map(|it| (it.number, it.state))) {
                return Err(OVERTAKEN.to_owned());
            }
            for held in all.iter_mut().filter(|it| it.stage == Some(Stage::Holdback)) {
                held.obey(Order::Promote, &by, "another rollout has started", at)?;
            }
            all.push(rollout);
            Ok(())
        };
        self.store()?.change_rollouts(&skill, Box::new(change)).await?.map_err(Error::Failed)?;
        Ok(Launching::Done(standing))
    }
}

const OVERTAKEN: &str = "another process has just changed this skill's rollout, so nothing was done";

fn by_hand(reason: Option<String>) -> String {
    reason.unwrap_or_else(|| "it was asked for by hand".to_owned())
}

fn exactly(id: &SkillId, version: &Version) -> Result<SkillRef> {
    SkillRef::exact_or_range(&format!("{id}@{version}")).map_err(Error::usage)
}

fn no_rollout(id: &SkillId, registry: &Registry) -> Error {
    match stipule_contracts::suggest::closest(id.as_str(), registry.ids()).filter(|meant| *meant != id) {
        Some(meant) => Error::usage(format!("`{id}` has had no rollout")).help(format!("did you mean `{meant}`?")),
        None => Error::usage(format!("`{id}` has had no rollout"))
            .help(format!("`stipule rollout start {id}@VERSION` starts one")),
    }
}
