//! Running a skill's eval cases, on one model or on several.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;
use stipule_contracts::skill::parse_version;
use stipule_contracts::{SkillId, SkillRef};
use stipule_engine::rehearsal::Script;
use stipule_engine::store::StoreError;
use stipule_evals::{ByModel, Case, Comparison, EvalReport, Suite, Trial, judge};
use stipule_plan::{Placement, Prepared, Settings};
use stipule_source::suggest;
use stipule_workspace::{
    Error, PlacedCase, RegistrySnapshot, Result, SkillSteps, Workspace, case_folders,
    exact_version, load_cases, load_skill_at_commit, with_report,
};

use super::case_files::CaseFiles;
use super::harness::{
    CONCURRENCY, EvalHarness, HarnessFactory, TryCounter, check_model_names,
    settings_without_fallback,
};
use crate::blocking::blocking;
use crate::files::service::Files;
use crate::history::decisions::Decisions;
use crate::registry::load_registry;
use crate::skills::lookup::Skills;

/// The operations of `stipule eval`.
#[derive(Clone)]
pub struct Evals {
    pub(crate) skills: Skills,
    pub(crate) decisions: Decisions,
    pub(crate) files: Files,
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
        let models = [options.model.as_deref()];
        let report = self.run_on(reference, options, &models).await?.pop();
        report.ok_or_else(|| Error::failed("the eval gave no report"))
    }

    /// Runs a skill's cases on each of `models`, in place of the model of `options`. One judge
    /// grades them all.
    pub async fn compare_models(
        &self,
        reference: &SkillRef,
        options: &EvalOptions,
        models: &[String],
    ) -> Result<ByModel<EvalReport>> {
        check_model_names(models)?;
        let names: Vec<_> = models.iter().map(|name| Some(name.as_str())).collect();
        let reports = self.run_on(reference, options, &names).await?;
        Ok(ByModel {
            models: models.iter().cloned().zip(reports).collect(),
        })
    }

    /// Returns a report for each model. `None` stands for the model that a run would use.
    async fn run_on(
        &self,
        reference: &SkillRef,
        options: &EvalOptions,
        models: &[Option<&str>],
    ) -> Result<Vec<EvalReport>> {
        let registry = load_registry(&self.skills.backend, &[]).await?;
        let workspace = self.skills.loader.load().await?;
        let workspace = workspace.with_promoted_models(&registry);
        let skill = self
            .skills
            .find(Ok(workspace.clone()), &registry, reference)
            .await?
            .prepared;
        let (mut suite, files) = read_suite(&workspace, reference, &skill).await?;

        // Every harness of this eval opens the files of the cases, and none of the store.
        let mut evals = self.clone();
        evals.harnesses.adapters.set_files(Arc::new(files));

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
        let judges = evals.judges(&workspace, &suite, options).await?;
        let mut contestants = Vec::new();
        for &model in models {
            let workspace = workspace.clone().with_model(model)?;
            let harnesses = evals.harnesses(&workspace, &skill, &placements).await?;
            let mut of_baseline = None;
            if let Some(baseline) = &baseline {
                let harnesses = evals.harnesses(&workspace, baseline, &placements).await?;
                of_baseline = Some((baseline, harnesses));
            }
            contestants.push((harnesses, of_baseline));
        }

        let repeat = options.repeat.max(1);
        let versions = if baseline.is_some() { 2 } else { 1 };
        let runner = CaseRunner {
            counter: TryCounter::start(
                &self.harnesses.notifier,
                suite.cases.len() * repeat * versions * models.len(),
            ),
            suite,
            placements,
            repeat,
            judges,
        };

        // The models take turns, so that one does not slow another on the same machine.
        let mut reports = Vec::new();
        for (harnesses, of_baseline) in &contestants {
            let mut report = runner.run(&skill, harnesses).await?;
            report.steps.clone_from(&steps);
            report.missing.clone_from(&missing);
            if let Some((baseline, harnesses)) = of_baseline {
                let old_report = runner.run(baseline, harnesses).await?;
                let name = options.against.as_deref().unwrap_or_default();
                report.against = Some(Comparison::new(name, old_report, &report));
            }
            reports.push(report);
        }
        Ok(reports)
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
                let workspace = workspace.clone().with_model(Some(model))?;
                let settings = workspace.settings().clone();
                let judge = self
                    .harness(&workspace, settings, &skill, Placement::default())
                    .await?;
                judges.insert(rubric.clone(), judge);
            }
        }
        Ok(judges)
    }

    async fn harnesses(
        &self,
        workspace: &Workspace,
        skill: &Arc<Prepared>,
        placements: &[Placement],
    ) -> Result<Harnesses> {
        let mut harnesses = Harnesses::new();
        for placement in placements {
            if !harnesses.contains_key(placement) {
                let settings = settings_without_fallback(workspace);
                let harness = self
                    .harness(workspace, settings, skill, placement.clone())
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
        settings: Settings,
        skill: &Arc<Prepared>,
        mut placement: Placement,
    ) -> Result<EvalHarness> {
        // A version with a typed contract lists its own capabilities.
        if !skill.answers_in_text() {
            placement.capabilities.clear();
        }

        let workspace = workspace.clone();
        let skill = Arc::clone(skill);
        let factory = self.harnesses.clone();
        blocking(move || {
            let settings = settings.with_all_granted(&skill.skill);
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
                files: decision.script.files.clone(),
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

/// Reads the cases, and checks their files against the input that `skill` takes.
async fn read_suite(
    workspace: &Workspace,
    reference: &SkillRef,
    skill: &Prepared,
) -> Result<(Suite, CaseFiles)> {
    let workspace = workspace.clone();
    let reference = reference.clone();
    let schema = skill.skill.definition.input_schema.clone();

    blocking(move || {
        let mut suite = load_cases(&workspace, &reference)?;
        let folders = case_folders(&workspace, &reference)?;
        let project = workspace.dir().root().to_owned();
        let files = CaseFiles::take_in(&mut suite, &schema, folders, project)?;
        Ok((suite, files))
    })
    .await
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
