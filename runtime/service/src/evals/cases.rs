//! Running a skill's eval cases, and making a new case of a real decision.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::skill::parse_version;
use stipule_contracts::{SkillId, SkillRef};
use stipule_engine::RunId;
use stipule_engine::rehearsal::Script;
use stipule_engine::store::StoreError;
use stipule_evals::{Case, Comparison, EvalReport, Suite, Trial, judge};
use stipule_plan::{Placement, Prepared};
use stipule_source::suggest;
use stipule_workspace::{
    Error, PlacedCase, RegistrySnapshot, Result, SkillSteps, Workspace, add_case, exact_version,
    load_cases, load_skill_at_commit, with_report,
};

use super::harness::{CONCURRENCY, EvalHarness, HarnessFactory, TryCounter};
use crate::blocking::blocking;
use crate::history::decisions::Decisions;
use crate::registry::load_registry;
use crate::skills::lookup::Skills;

/// The operations of `stipule eval`.
#[derive(Clone)]
pub struct Evals {
    pub(crate) skills: Skills,
    pub(crate) decisions: Decisions,
    pub(crate) harnesses: HarnessFactory,
}

/// How an eval is run.
#[derive(Clone, Debug, Default)]
pub struct EvalOptions {
    /// A version, or a git commit, to compare with.
    pub against: Option<String>,
    /// How many times each case is tried, if more than once.
    pub repeat: usize,
    /// The model that answers: its name in the project, or `PROVIDER/MODEL`.
    pub model: Option<String>,
    /// The only workflow step to stand in for, as `WORKFLOW/STEP`.
    pub step: Option<String>,
    /// The model that judges, in place of `default`.
    pub judge_model: Option<String>,
}

/// A case that has been added to a skill's file.
#[derive(Debug, Serialize)]
pub struct AddedCase {
    /// The skill.
    pub skill: SkillId,
    /// The path of the file.
    pub path: String,
    /// The case as it was written.
    pub case: Value,
}

/// One version of a skill, set up as each of the steps that the cases stand in for.
type Harnesses = HashMap<Placement, EvalHarness>;

/// The cases of one eval, with all that it takes to try them on any version.
struct CaseRunner<'a> {
    suite: Suite,
    /// The options of the step that each case stands in for.
    placements: Vec<Placement>,
    repeat: usize,
    /// The judge of each rubric.
    judges: HashMap<String, EvalHarness>,
    counter: TryCounter<'a>,
}

impl Evals {
    /// Runs a skill's cases. A bare id is the working copy. The cases are always those on disk.
    pub async fn run(&self, reference: &SkillRef, options: &EvalOptions) -> Result<EvalReport> {
        let registry = load_registry(&self.skills.backend, &[]).await?;
        let workspace = self.skills.loader.load().await?;
        let skill = self
            .skills
            .find(Ok(workspace.clone()), &registry, reference)
            .await?
            .prepared;
        let mut suite = read_suite(&workspace, reference).await?;

        let cases = std::mem::take(&mut suite.cases);
        let mut placements = Vec::new();
        let mut steps = IndexSet::new();
        let mut missing = IndexSet::new();
        for placed in place_cases(&workspace, &skill, cases, options).await? {
            suite.cases.push(placed.case);
            placements.push(placed.placement);
            steps.extend(placed.steps);
            missing.extend(placed.missing);
        }
        if !missing.is_empty() {
            self.harnesses.notifier.warn(&format!(
                "some cases are not sent all that production sends, because only a run computes \
                 {}; give the values in the cases, or record a case with `stipule eval add`",
                suggest::listed(&missing)
            ));
        }

        let mut baseline = None;
        if let Some(against) = &options.against {
            baseline = Some(
                self.find_baseline(&workspace, &registry, skill.skill.id(), against)
                    .await?,
            );
        }

        // Every harness is made before the first try, so that a missing key costs no tokens.
        let judges = self.judges(&workspace, &suite, options).await?;
        let model = options.model.as_deref();
        let harness = self
            .harnesses(&workspace, &skill, model, &placements)
            .await?;
        let mut baseline_harness = None;
        if let Some(baseline) = &baseline {
            let harnesses = self
                .harnesses(&workspace, baseline, model, &placements)
                .await?;
            baseline_harness = Some((baseline, harnesses));
        }

        let repeat = options.repeat.max(1);
        let versions = if baseline.is_some() { 2 } else { 1 };
        let runner = CaseRunner {
            counter: TryCounter::start(
                &self.harnesses.notifier,
                suite.cases.len() * repeat * versions,
            ),
            suite,
            placements,
            repeat,
            judges,
        };

        let mut report = runner.run(&skill, &harness).await?;
        report.steps = steps;
        report.missing = missing;
        if let Some((baseline, harness)) = &baseline_harness {
            let old_report = runner.run(baseline, harness).await?;
            let name = options.against.as_deref().unwrap_or_default();
            report.against = Some(Comparison::new(name, old_report, &report));
        }
        Ok(report)
    }

    /// Adds a step's latest decision to the cases of its skill.
    pub async fn add_case(&self, run: &RunId, step: &str, name: Option<&str>) -> Result<AddedCase> {
        let decisions = self.decisions.of_run(run).await?;
        let decision = decisions.at_step(step)?;
        let skill = match &decision.skill {
            Some(skill) if decision.status.has_ended() => skill.id.clone(),
            _ => {
                return Err(Error::conflict(format!(
                    "`{step}` has no finished decision of a skill"
                )));
            }
        };

        let default_name = format!("{} in run {run}", decision.step);
        let name = name.unwrap_or(&default_name).to_owned();
        let workflow = decisions.run.workflow.clone();
        let decision = decision.clone();
        let add = move |workspace: Workspace| {
            let (path, case) = add_case(&workspace, &skill, &name, &workflow, &decision)?;
            Ok(AddedCase { skill, path, case })
        };
        self.skills.loader.run(add).await
    }

    /// Finds what `against` names: a version that is published or on disk, or else a git commit.
    async fn find_baseline(
        &self,
        workspace: &Workspace,
        registry: &RegistrySnapshot,
        id: &SkillId,
        against: &str,
    ) -> Result<Arc<Prepared>> {
        let text = against.strip_prefix(&format!("{id}@")).unwrap_or(against);
        let version = match parse_version(text) {
            Ok(version) if text.contains('.') => version,
            _ => return skill_at_commit(workspace, id, against).await,
        };

        let reference = exact_version(id, &version);
        match self
            .skills
            .find(Ok(workspace.clone()), registry, &reference)
            .await
        {
            Ok(found) => Ok(found.prepared),
            // A git tag may look like a version.
            Err(no_such_version) => skill_at_commit(workspace, id, against)
                .await
                .or(Err(no_such_version)),
        }
    }

    async fn judges(
        &self,
        workspace: &Workspace,
        suite: &Suite,
        options: &EvalOptions,
    ) -> Result<HashMap<String, EvalHarness>> {
        let model = options.judge_model.as_deref().unwrap_or("default");
        let mut judges = HashMap::new();
        for case in &suite.cases {
            if let Some(rubric) = &case.judge
                && !judges.contains_key(rubric)
            {
                let skill = judge::skill(rubric).map_err(StoreError::from)?;
                let skill =
                    blocking(move || with_report(|report| Prepared::new(skill, report))).await?;
                judges.insert(
                    rubric.clone(),
                    self.harness(workspace, &skill, Some(model), Placement::default())
                        .await?,
                );
            }
        }
        Ok(judges)
    }

    async fn harnesses(
        &self,
        workspace: &Workspace,
        skill: &Arc<Prepared>,
        model: Option<&str>,
        placements: &[Placement],
    ) -> Result<Harnesses> {
        let mut harnesses = Harnesses::new();
        for placement in placements {
            if !harnesses.contains_key(placement) {
                let harness = self
                    .harness(workspace, skill, model, placement.clone())
                    .await?;
                harnesses.insert(placement.clone(), harness);
            }
        }
        Ok(harnesses)
    }

    /// Sets a skill up with a grant of all that it requires, since its calls are only scripted.
    async fn harness(
        &self,
        workspace: &Workspace,
        skill: &Arc<Prepared>,
        model: Option<&str>,
        mut placement: Placement,
    ) -> Result<EvalHarness> {
        // A version with a typed contract lists its own capabilities.
        if !skill.answers_in_text() {
            placement.capabilities.clear();
        }

        let workspace = workspace.clone().with_model(model)?;
        let skill = Arc::clone(skill);
        let factory = self.harnesses.clone();
        blocking(move || {
            let settings = workspace.settings().with_all_granted(&skill.skill);
            factory.build(&workspace, &settings, &skill, &placement)
        })
        .await
    }
}

impl CaseRunner<'_> {
    async fn run(&self, skill: &Prepared, harnesses: &Harnesses) -> Result<EvalReport> {
        let cases = &self.suite.cases;
        let trials: Vec<_> = stream::iter(0..cases.len() * self.repeat)
            .map(|number| {
                let index = number / self.repeat;
                self.try_case(&harnesses[&self.placements[index]], &cases[index])
            })
            .buffered(CONCURRENCY)
            .try_collect()
            .await?;
        Ok(EvalReport::new((&skill.skill).into(), &self.suite, &trials))
    }

    async fn try_case(&self, harness: &EvalHarness, case: &Case) -> Result<Trial> {
        let decision = harness.decide(case.script.clone()).await?;
        let mut trial = Trial::grade(case, &decision);

        // A judge costs tokens, so it sees only the answers that have passed the other checks.
        if trial.has_passed()
            && let Some(rubric) = &case.judge
            && let Some(judge) = self.judges.get(rubric)
        {
            let question = Script {
                input: judge::input(&decision),
                ..Script::default()
            };
            let judgement = judge.decide(question).await?;
            trial.failures.extend(judge::failure_reason(&judgement));
        }

        self.counter.count();
        Ok(trial)
    }
}

async fn place_cases(
    workspace: &Workspace,
    skill: &Arc<Prepared>,
    cases: Vec<Case>,
    options: &EvalOptions,
) -> Result<Vec<PlacedCase>> {
    let workspace = workspace.clone();
    let skill = Arc::clone(skill);
    let step = options.step.clone();
    blocking(move || SkillSteps::find(&workspace, &skill.skill).place(&cases, step.as_deref()))
        .await
}

async fn read_suite(workspace: &Workspace, reference: &SkillRef) -> Result<Suite> {
    let workspace = workspace.clone();
    let reference = reference.clone();
    blocking(move || load_cases(&workspace, &reference)).await
}

async fn skill_at_commit(
    workspace: &Workspace,
    id: &SkillId,
    revision: &str,
) -> Result<Arc<Prepared>> {
    let workspace = workspace.clone();
    let id = id.clone();
    let revision = revision.to_owned();
    blocking(move || load_skill_at_commit(&workspace, &id, &revision)).await
}
