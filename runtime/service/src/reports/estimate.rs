//! Estimating what a run will cost, from past decisions.
//!
//! A step's cost is how many decisions it makes in a run, times what one of them costs. The first
//! comes from the workflow's latest runs, and so covers loops, retries and skipped steps. The
//! second comes only from decisions on the model that the plan has now.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_engine::store::decisions::{RowKind, Series, SeriesId, StoredRow};
use stipule_engine::{Path, Store, Timestamp};
use stipule_plan::built_in::PROMPT;
use stipule_plan::{Outline, SkillOutline, StepOutline};
use stipule_workspace::Result;

use super::{Reports, tidy};
use crate::history::old_runs;

const MAX_RUNS: u32 = 100;

/// A skill's cost in other workflows is taken from at most this many rows, of at most this age.
const MAX_OTHER_ROWS: u32 = 1000;
const MAX_OTHER_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// What a run of a workflow is likely to spend on models.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CostEstimate {
    /// The mean cost of a run in US dollars. It is null if that of any step is unknown.
    pub cost_usd: Option<f64>,
    /// The number of the workflow's past runs that the estimate is based on.
    pub runs: usize,
    /// How many of those runs used the models and versions that the prices are taken from.
    #[serde(skip)]
    pub priced_runs: usize,
    /// The steps that ask a model.
    pub steps: Vec<StepEstimate>,
}

/// What one step is likely to spend in a run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepEstimate {
    /// The name of the step, after the names of the steps whose child workflows it is in.
    pub step: String,
    /// Its mean cost in US dollars. It is null if past decisions do not tell.
    pub cost_usd: Option<f64>,
}

/// A step that asks a model.
struct ModelStep<'a> {
    /// Its path, without the numbers of items and rounds.
    name: String,
    outline: &'a StepOutline,
    /// Whether it runs exactly once: neither it nor a step around it has a loop or a condition.
    runs_once: bool,
}

/// What the index says of a workflow's latest runs.
struct Past<'a> {
    store: &'a Arc<dyn Store>,
    series: HashMap<SeriesId, Series>,
    runs: usize,
    /// The rows of those runs, by the name of their step.
    rows: HashMap<String, Vec<StoredRow>>,
}

impl Reports {
    /// Estimates what a run with this plan will cost. Returns nothing if no past decision tells
    /// anything of it.
    pub async fn estimate(&self, outline: &Outline) -> Result<Option<CostEstimate>> {
        let mut steps = Vec::new();
        collect_steps(outline, &Path::root(), true, &mut steps);
        if steps.is_empty() {
            return Ok(None);
        }
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(None);
        };
        let past = Past::read(store, &outline.workflow).await?;

        let priced_runs = past.count_priced_runs(&steps);
        let mut estimates = Vec::new();
        for step in steps {
            estimates.push(StepEstimate {
                cost_usd: past.cost_of(&step).await?.map(tidy),
                step: step.name,
            });
        }
        if estimates.iter().all(|step| step.cost_usd.is_none()) {
            return Ok(None);
        }

        let total: Option<f64> = estimates.iter().map(|step| step.cost_usd).sum();
        Ok(Some(CostEstimate {
            cost_usd: total.map(tidy),
            runs: past.runs,
            priced_runs,
            steps: estimates,
        }))
    }
}

fn collect_steps<'a>(
    outline: &'a Outline,
    parent: &Path,
    parent_runs_once: bool,
    steps: &mut Vec<ModelStep<'a>>,
) {
    for step in &outline.steps {
        let path = parent.step(&step.name);
        let is_loop = step.for_each.is_some() || step.until.is_some();
        let runs_once = parent_runs_once && !is_loop && step.when.is_none();
        if let Some(child) = &step.workflow {
            collect_steps(child, &path, runs_once, steps);
        } else if !step.skills.is_empty() {
            steps.push(ModelStep {
                name: path.to_string(),
                outline: step,
                runs_once,
            });
        }
    }
}

impl<'a> Past<'a> {
    async fn read(store: &'a Arc<dyn Store>, workflow: &str) -> Result<Self> {
        old_runs::index_newest(store).await?;

        let runs = store.whole_runs(workflow, MAX_RUNS).await?;

        let mut rows: HashMap<String, Vec<StoredRow>> = HashMap::new();
        for row in store.decision_rows(runs.clone()).await? {
            if row.kind != RowKind::Judge {
                rows.entry(step_name(&row.step)).or_default().push(row);
            }
        }
        Ok(Self {
            store,
            series: store.decision_series().await?.into_iter().collect(),
            runs: runs.len(),
            rows,
        })
    }

    /// Counts the runs in which no decision is passed over for its model or its version.
    fn count_priced_runs(&self, steps: &[ModelStep<'_>]) -> usize {
        let mut passed_over = HashSet::new();
        for step in steps {
            let mut decisions = Vec::new();
            for row in self.rows.get(&step.name).into_iter().flatten() {
                if let Some(series) = self.series.get(&row.series)
                    && series.model.is_some()
                {
                    decisions.push((&row.run, series));
                }
            }

            let mut priced = Vec::new();
            for skill in &step.outline.skills {
                let has_version = decisions.iter().any(|(_, series)| {
                    is_on_planned_model(series, skill) && series.version == skill.version
                });
                priced.push((skill, has_version));
            }
            for (run, series) in decisions {
                let is_priced = priced.iter().any(|(skill, has_version)| {
                    is_on_planned_model(series, skill)
                        && (!has_version || series.version == skill.version)
                });
                if !is_priced {
                    passed_over.insert(run);
                }
            }
        }
        self.runs.saturating_sub(passed_over.len())
    }

    /// Returns a step's mean cost in a run, if past decisions tell.
    async fn cost_of(&self, step: &ModelStep<'_>) -> Result<Option<f64>> {
        let rows = self.rows.get(&step.name).map_or(&[][..], Vec::as_slice);

        // A new step makes one decision, unless it loops, routes or may be skipped.
        if rows.is_empty() {
            return match step.outline.skills.as_slice() {
                [skill] if step.runs_once => self.cost_elsewhere(skill).await,
                _ => Ok(None),
            };
        }

        let mut total = 0.0;
        for skill in &step.outline.skills {
            // A step with one skill may have had another in the past, and ran as often.
            let is_route = step.outline.skills.len() > 1;
            let decisions = rows.iter().filter(|row| {
                let series = self.series.get(&row.series);
                let is_of_skill = series.is_some_and(|series| series.skill == skill.id);
                row.kind.is_decision() && (is_of_skill || !is_route)
            });
            let per_run = decisions.count() as f64 / self.runs as f64;
            if per_run == 0.0 {
                continue;
            }

            let mut cost = self.mean_cost(rows, skill);
            if cost.is_none() {
                cost = self.cost_elsewhere(skill).await?;
            }
            match cost {
                Some(cost) => total += per_run * cost,
                None => return Ok(None),
            }
        }
        Ok(Some(total))
    }

    /// Returns the mean cost of the skill's latest decisions in any workflow, or in shadow.
    async fn cost_elsewhere(&self, skill: &SkillOutline) -> Result<Option<f64>> {
        // All `prompt` steps are the same skill, and say nothing of each other.
        if skill.id.as_str() == PROMPT {
            return Ok(None);
        }

        let mut ids = Vec::new();
        for (id, series) in &self.series {
            if is_on_planned_model(series, skill) {
                ids.push(*id);
            }
        }
        if ids.is_empty() {
            return Ok(None);
        }

        let since = Timestamp::now().before(MAX_OTHER_AGE);
        let rows = self.store.latest_decision_rows(ids, since, MAX_OTHER_ROWS);
        Ok(self.mean_cost(&rows.await?, skill))
    }

    /// Returns the mean cost of a decision of the skill on the planned model. Decisions of the
    /// planned version are preferred.
    fn mean_cost(&self, rows: &[StoredRow], skill: &SkillOutline) -> Option<f64> {
        let mut of_version = Vec::new();
        let mut of_any_version = Vec::new();
        for row in rows {
            if let Some(series) = self.series.get(&row.series)
                && is_on_planned_model(series, skill)
                && row.kind != RowKind::Judge
            {
                of_any_version.push(row);
                if series.version == skill.version {
                    of_version.push(row);
                }
            }
        }
        cost_per_decision(&of_version).or_else(|| cost_per_decision(&of_any_version))
    }
}

/// The name of a model may have been given to another since, so that is not what is compared.
fn is_on_planned_model(series: &Series, skill: &SkillOutline) -> bool {
    let Some(model) = &series.model else {
        return false;
    };
    series.skill == skill.id
        && model.provider == skill.model.provider
        && model.requested == skill.model.requested
}

/// Returns the mean cost of the decisions whose every payment is known. A cache hit is free, but
/// tells nothing of a model whose price is unknown.
fn cost_per_decision(rows: &[&StoredRow]) -> Option<f64> {
    let mut steps: HashMap<_, Vec<&StoredRow>> = HashMap::new();
    for row in rows {
        steps.entry((&row.run, &row.step)).or_default().push(row);
    }

    let mut total = 0.0;
    let mut decisions = 0;
    let mut has_price = false;
    for rows in steps.values() {
        let cost: Option<f64> = rows.iter().map(|row| row.cost_usd).sum();
        if let Some(cost) = cost {
            total += cost;
            decisions += rows.iter().filter(|row| row.kind.is_decision()).count();
            has_price |= rows.iter().any(|row| row.kind == RowKind::Succeeded);
        }
    }
    has_price.then(|| total / decisions as f64)
}

/// Returns a step's path without the numbers of items and rounds.
fn step_name(path: &str) -> String {
    let path = Path::root().step(path);
    path.step_names().collect::<Vec<_>>().join("/")
}
