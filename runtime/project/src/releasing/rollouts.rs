//! Starting a rollout, and steering it by hand.

mod gate;

use std::hash::{BuildHasher, RandomState};

use stipule_contracts::{Diagnostic, SkillId, SkillRef, Version};
use stipule_engine::Timestamp;
use stipule_engine::rollout::{
    Change, Conditions, Rollout, RolloutCommand, RolloutRouting, RolloutStatus, Stage, State,
    Terms, rollback_of,
};
use stipule_engine::store::StoreError;
use stipule_evals::EvalReport;
use stipule_plan::Arm;

use self::gate::Gate;
use crate::skills::{Catalog, Registry, Versions};
use crate::{Error, EvalOptions, Project, Result};

#[derive(Clone, Debug, Default)]
pub struct StartOptions {
    pub terms: Terms,
    pub skips_eval: bool,
    /// For the history.
    pub reason: Option<String>,
    pub conditions: Conditions,
}

/// What has come of asking for a version to get traffic.
#[derive(Debug)]
pub enum Launching {
    Done(Box<RolloutStatus>),
    FailsItsEval(Box<EvalReport>),
    BreaksWorkflows(Vec<Diagnostic>),
}

impl Launching {
    /// The rollout, or in a sentence why there is none.
    pub fn into_standing(self) -> Result<RolloutStatus> {
        let why = match self {
            Self::Done(standing) => return Ok(*standing),
            Self::FailsItsEval(report) => {
                format!(
                    "fails its eval: {}",
                    report.shortfalls().collect::<Vec<_>>().join("; ")
                )
            }
            Self::BreaksWorkflows(broken) => {
                format!(
                    "would break a workflow: {}",
                    broken.first().map_or("", |it| &it.message)
                )
            }
        };
        Err(Error::Failed(format!(
            "nothing was changed, since this version {why}"
        )))
    }
}

/// A new rollout that has been judged, and has yet to be stored.
struct Proposal {
    course: RolloutRouting,
    /// The skill's rollouts as they were when it was judged.
    seen: Vec<RolloutRouting>,
    gate: Gate,
}

impl Project {
    pub async fn start_rollout(&self, typed: &str, options: StartOptions) -> Result<Launching> {
        let StartOptions {
            mut terms,
            skips_eval,
            reason,
            conditions,
        } = options;
        for metric in &mut terms.metrics {
            metric.make_ascii_lowercase();
        }
        terms.check().map_err(Error::usage)?;

        let (course, registry) = self.propose(typed).await?;
        let gate = Gate::for_traffic(&course, conditions, &registry);
        self.check_early(&gate).await?;
        let (broken, seen) = self
            .breakage(&course, registry, terms.stages.contains(&Stage::Shadow))
            .await?;
        if !broken.is_empty() {
            return Ok(Launching::BreaksWorkflows(broken));
        }

        let mut evidence = "its eval was skipped".to_owned();
        if !skips_eval {
            let report = self
                .eval(
                    &format!("{}@{}", course.skill, course.versions[1]),
                    &EvalOptions::default(),
                )
                .await?;
            if !report.passed {
                return Ok(Launching::FailsItsEval(Box::new(report)));
            }
            let passed = report.cases.iter().filter(|case| case.passed).count();
            evidence = format!(
                "it passed its eval, with {passed} of {} cases",
                report.cases.len()
            );
        }

        let reason = match reason {
            Some(reason) => format!("{reason}; {evidence}"),
            None => evidence,
        };
        self.open_rollout(Proposal { course, seen, gate }, terms, reason, None)
            .await
    }

    /// `ID` is the candidate of its latest rollout. `ID@VERSION` is any published version, with or
    /// without a rollout.
    pub async fn promote(
        &self,
        typed: &str,
        reason: Option<String>,
        conditions: Conditions,
    ) -> Result<Launching> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        let registry = self.registry(std::slice::from_ref(&reference)).await?;
        let latest = registry.courses(&reference.id).next_back().cloned();
        conditions
            .check_state(&reference.id, latest.as_ref())
            .map_err(Error::Failed)?;

        let is_meant = |course: &RolloutRouting| {
            reference.range.is_none() || reference.admits(&course.versions[1])
        };
        let (course, registry) = match latest.filter(is_meant) {
            // A rollout that was rolled back stays as it is, with its evidence, and a new one takes
            // its place.
            Some(course) if course.state == State::RolledBack => {
                self.propose(&format!("{}@{}", course.skill, course.versions[1]))
                    .await?
            }
            Some(course) => (course, registry),
            None if reference.range.is_some() => self.propose(typed).await?,
            None => return Err(no_rollout(&reference.id, &registry)),
        };
        let gate = Gate::for_traffic(&course, conditions, &registry);
        self.check_early(&gate).await?;

        let course = RolloutRouting {
            state: State::Promoted,
            is_live: false,
            ..course
        };
        let (broken, seen) = self.breakage(&course, registry, false).await?;
        if !broken.is_empty() {
            return Ok(Launching::BreaksWorkflows(broken));
        }

        if course.number == 0 {
            let terms = Terms {
                stages: Vec::new(),
                ..Terms::default()
            };
            let proposal = Proposal { course, seen, gate };
            return self
                .open_rollout(
                    proposal,
                    terms,
                    "without any stage".to_owned(),
                    Some(by_hand(reason)),
                )
                .await;
        }
        Ok(Launching::Done(Box::new(
            self.order(gate, course.number, RolloutCommand::Promote, reason)
                .await?,
        )))
    }

    /// Pauses, resumes or rolls back a skill's latest rollout, provided that it is in the state
    /// that is expected.
    pub async fn steer(
        &self,
        typed: &str,
        order: RolloutCommand,
        reason: Option<String>,
        expect: Option<State>,
    ) -> Result<RolloutStatus> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        let registry = self.registry(&[]).await?;
        let conditions = Conditions {
            expect,
            force: false,
        };
        conditions
            .check_state(&reference.id, registry.courses(&reference.id).next_back())
            .map_err(Error::Failed)?;

        let course = match latest_course(&reference, &registry) {
            // The caller has looked at a rollout, and another has taken its place since.
            Err(Error::Usage { message, .. }) if expect.is_some() => {
                return Err(Error::Failed(message));
            }
            course => course?,
        };
        let standing = self
            .order(
                Gate::for_order(&course.skill, conditions),
                course.number,
                order,
                reason,
            )
            .await?;
        Ok(self.with_affected_workflows(standing).await)
    }

    /// A skill's latest rollout, if it has had one.
    pub async fn rollout(&self, typed: &str) -> Result<Option<RolloutStatus>> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        let registry = self.registry(&[]).await?;
        match latest_course(&reference, &registry) {
            Ok(course) => {
                let standing = self.rollout_standing(course.number).await?;
                Ok(Some(self.with_affected_workflows(standing).await))
            }
            Err(_) if reference.range.is_none() => self.find_skill(typed).await.map(|_| None),
            Err(error) => Err(error),
        }
    }

    /// The latest rollout of each skill that has had one, newest first.
    pub async fn rollouts(&self) -> Result<Vec<RolloutStatus>> {
        let mut all = Vec::<RolloutStatus>::new();
        let Some(store) = self.existing_store()? else {
            return Ok(all);
        };
        for course in store.courses().await?.iter().rev() {
            if all.iter().all(|known| known.skill != course.skill) {
                all.push(self.rollout_standing(course.number).await?);
            }
        }
        Ok(all)
    }

    /// Its history begins with its candidate's earlier rollouts, so that forcing a version hides no
    /// rollback.
    async fn rollout_standing(&self, number: u32) -> Result<RolloutStatus> {
        let store = self.store()?;
        let mut standing = store.rollout(number).await?.standing();

        let mut history = Vec::new();
        for course in store.courses().await? {
            if course.number < number
                && course.skill == standing.skill
                && course.versions[1] == standing.candidate
            {
                history.extend(store.rollout(course.number).await?.standing().history);
            }
        }
        history.append(&mut standing.history);
        standing.history = history;
        Ok(standing)
    }

    /// Nothing may stand in a rollback's way, a broken `stipule.yaml` included, so this cannot
    /// fail.
    async fn with_affected_workflows(&self, mut standing: RolloutStatus) -> RolloutStatus {
        if standing.state == State::RolledBack {
            match self
                .affected_workflows(&standing.skill, &standing.candidate)
                .await
            {
                Ok(affected) => standing.affected_workflows = affected,
                Err(_) => self.warn(
                    "the workflows could not be checked against the rollback; run `stipule check`",
                ),
            }
        }
        standing
    }

    async fn check_early(&self, gate: &Gate) -> Result<()> {
        let store = self.store()?;
        let mut rollouts = Vec::new();
        for course in store.courses().await? {
            if course.skill == gate.skill {
                rollouts.push(store.rollout(course.number).await?);
            }
        }
        gate.check(&rollouts).map_err(Error::Failed)
    }

    async fn order(
        &self,
        gate: Gate,
        number: u32,
        order: RolloutCommand,
        reason: Option<String>,
    ) -> Result<RolloutStatus> {
        let skill = gate.skill.clone();
        let by = self.user.clone();
        let change = move |all: &mut Vec<Rollout>| {
            gate.check(all)?;
            let latest = all
                .last_mut()
                .filter(|it| it.number == number)
                .ok_or(OVERTAKEN)?;
            latest.obey(order, &by, &by_hand(reason), Timestamp::now().0)
        };
        self.store()?
            .change_rollouts(&skill, Box::new(change))
            .await?
            .map_err(Error::Failed)?;
        self.rollout_standing(number).await
    }

    /// The course that a new rollout of `ID@VERSION` would have.
    async fn propose(&self, typed: &str) -> Result<(RolloutRouting, Registry)> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        let (id, registry) = (
            &reference.id,
            self.registry(std::slice::from_ref(&reference)).await?,
        );
        if reference.range.is_none() {
            return Err(Error::usage(format!("`{typed}` names no version"))
                .help(format!("write `{id}@VERSION`")));
        }
        let unpublished = || {
            Error::Failed(format!(
                "`{typed}` is not published; `stipule skills publish {id}` does that"
            ))
        };
        let candidate = registry
            .highest(&reference)
            .ok_or_else(unpublished)?
            .release
            .version
            .clone();
        if let Some(other) = registry
            .courses(id)
            .find(|it| matches!(it.state, State::Active | State::Paused))
        {
            let advice = format!(
                "end it first, with `stipule rollout promote {id}` or `stipule rollout rollback {id}`"
            );
            return Err(Error::Failed(format!(
                "`{id}` has a rollout of {} already; {advice}",
                other.versions[1]
            )));
        }
        let stable = registry
            .displaced_by(id, &candidate)
            .map_err(Error::Failed)?;
        let course = RolloutRouting {
            number: 0,
            skill: id.clone(),
            versions: [stable, candidate],
            state: State::Active,
            is_live: true,
        };
        Ok((course, registry))
    }

    /// The mistakes that a course would bring into the workflows, and the skill's courses that this
    /// was judged on.
    async fn breakage(
        &self,
        course: &RolloutRouting,
        registry: Registry,
        shadows: bool,
    ) -> Result<(Vec<Diagnostic>, Vec<RolloutRouting>)> {
        let (id, [stable, candidate]) = (&course.skill, &course.versions);
        let config = self.valid_config()?;
        let (named, seen) = (
            [exactly(id, candidate)?],
            registry.courses(id).cloned().collect::<Vec<_>>(),
        );
        let supposed = self.registry(&named).await?.supposing(course.clone());
        let catalog = Catalog::scan(&self.files, &config.skill_paths);
        let [before, after] =
            [&registry, &supposed].map(|registry| Versions::usual(self, &catalog, registry));
        let (mut broken, mut references, mut is_reached) = (Vec::new(), Vec::new(), false);
        for path in self.workflow_files() {
            let (plan, fresh) = self.recompile(&path, &before, &after, &config);
            broken.extend(fresh);
            let calls = plan
                .iter()
                .flat_map(|plan| &plan.steps)
                .flat_map(|(_, step)| step.action.versions());
            for call in calls.filter(|call| call.reference.id == *id) {
                let is_candidate = call.resolved.prepared.skill.version == *candidate
                    && call.resolved.arm != Arm::WorkingCopy;
                if is_candidate && shadows && !call.is_confined() {
                    let why = "a `command` model has tools of its own, whose writes a shadow cannot hold back";
                    return Err(Error::Failed(format!(
                        "{why}; leave `shadow` out of `--stages`"
                    )));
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

    /// It is refused unless the skill's rollouts are still as they were when it was judged.
    async fn open_rollout(
        &self,
        Proposal { course, seen, gate }: Proposal,
        terms: Terms,
        mut reason: String,
        promotion: Option<String>,
    ) -> Result<Launching> {
        let by = self.user.clone();
        let at = Timestamp::now().0;
        if let Some(rollback) = gate
            .versions
            .iter()
            .find_map(|version| rollback_of(&seen, version))
        {
            reason += &format!("; forced after the rollback of {}", rollback.versions[1]);
        }

        let start = Change {
            at,
            by: by.clone(),
            change: "started".to_owned(),
            reason,
        };
        let salt = RandomState::new().hash_one(at);
        let mut rollout = Rollout::new(course.skill.clone(), course.versions, terms, salt, start);
        if let Some(why) = promotion {
            rollout
                .obey(RolloutCommand::Promote, &by, &why, at)
                .map_err(Error::Failed)?;
        }

        let earlier = seen.len();
        let change = move |all: &mut Vec<Rollout>| {
            gate.check(all)?;
            if !all
                .iter()
                .map(|it| (it.number, it.state))
                .eq(seen.iter().map(|it| (it.number, it.state)))
            {
                return Err(OVERTAKEN.to_owned());
            }
            for held in all
                .iter_mut()
                .filter(|it| it.stage == Some(Stage::Holdback))
            {
                held.obey(
                    RolloutCommand::Promote,
                    &by,
                    "another rollout has started",
                    at,
                )?;
            }
            all.push(rollout);
            Ok(())
        };
        let store = self.store()?;
        store
            .change_rollouts(&course.skill, Box::new(change))
            .await?
            .map_err(Error::Failed)?;

        // The store has given it its number, and it comes right after those that were seen.
        let stored = store
            .courses()
            .await?
            .into_iter()
            .filter(|it| it.skill == course.skill)
            .nth(earlier);
        let stored = stored.ok_or_else(|| {
            StoreError::Damaged("a rollout that was just stored is missing".to_owned())
        })?;
        Ok(Launching::Done(Box::new(
            self.rollout_standing(stored.number).await?,
        )))
    }
}

fn latest_course<'a>(reference: &SkillRef, registry: &'a Registry) -> Result<&'a RolloutRouting> {
    let course = registry
        .courses(&reference.id)
        .next_back()
        .ok_or_else(|| no_rollout(&reference.id, registry))?;
    if reference.range.is_some() && !reference.admits(&course.versions[1]) {
        return Err(Error::usage(format!(
            "the latest rollout of `{}` is of {}",
            course.skill, course.versions[1]
        )));
    }
    Ok(course)
}

const OVERTAKEN: &str =
    "another process has just changed this skill's rollout, so nothing was done";

fn by_hand(reason: Option<String>) -> String {
    reason.unwrap_or_else(|| "it was asked for by hand".to_owned())
}

fn exactly(id: &SkillId, version: &Version) -> Result<SkillRef> {
    SkillRef::exact_or_range(&format!("{id}@{version}")).map_err(Error::usage)
}

fn no_rollout(id: &SkillId, registry: &Registry) -> Error {
    match stipule_contracts::suggest::closest(id.as_str(), registry.ids())
        .filter(|meant| *meant != id)
    {
        Some(meant) => Error::usage(format!("`{id}` has had no rollout"))
            .help(format!("did you mean `{meant}`?")),
        None => Error::usage(format!("`{id}` has had no rollout"))
            .help(format!("`stipule rollout start {id}@VERSION` starts one")),
    }
}
