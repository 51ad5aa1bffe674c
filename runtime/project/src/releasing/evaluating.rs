//! Running a skill's cases.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use stipule_contracts::skill::parse_version;
use stipule_contracts::{SkillId, SkillRef};
use stipule_engine::rehearsal::Script;
use stipule_engine::store::StoreError;
use stipule_evals::{Case, Comparison, EvalReport, Suite, Trial, judge};
use stipule_plan::{Prepared, SingleSkillPlan};

use super::stand::{AT_ONCE, EvalHarness, prepared};
use crate::{Error, Project, Result};

#[derive(Clone, Debug, Default)]
pub struct EvalOptions {
    /// A version, or a git commit, to compare with.
    pub against: Option<String>,
    /// How many times each case is tried, if more than once.
    pub repeat: usize,
    /// Each is a name in the project, or `PROVIDER/MODEL`.
    pub model: Option<String>,
    pub judge_model: Option<String>,
}

/// By rubric.
type Judges<'a> = HashMap<&'a str, EvalHarness<'a>>;

impl Project {
    /// `ID` is the working copy. The cases are always those on disk.
    pub async fn eval(&self, typed: &str, options: &EvalOptions) -> Result<EvalReport> {
        let skill = self.find_skill(typed).await?.0.prepared;
        let suite = self.suite(&SkillRef::exact_or_range(typed).map_err(Error::usage)?)?;
        let other = match &options.against {
            Some(against) => Some(self.earlier(skill.skill.id(), against).await?),
            None => None,
        };
        let mut judges = Judges::new();
        for rubric in suite.cases.iter().filter_map(|case| case.judge.as_deref()) {
            let judge = prepared(judge::skill(rubric).map_err(StoreError::from)?)?;
            judges.insert(
                rubric,
                self.eval_stand(
                    &judge,
                    Some(options.judge_model.as_deref().unwrap_or("default")),
                )?,
            );
        }
        let stand = self.eval_stand(&skill, options.model.as_deref())?;
        let other_stand = other
            .as_ref()
            .map(|other| self.eval_stand(other, options.model.as_deref()))
            .transpose()?;
        let (repeat, done) = (options.repeat.max(1), AtomicUsize::new(0));
        let total = suite.cases.len() * repeat * (1 + usize::from(other.is_some()));
        let count = || self.count_try(done.fetch_add(1, Ordering::Relaxed) + 1, total);
        self.count_try(0, total);
        let mut report = EvalReport::new(
            (&skill.skill).into(),
            &suite,
            &trials(&stand, &suite, repeat, &judges, &count).await?,
        );
        if let Some((other, stand)) = other.zip(other_stand) {
            let old = EvalReport::new(
                (&other.skill).into(),
                &suite,
                &trials(&stand, &suite, repeat, &judges, &count).await?,
            );
            report.against = Some(Comparison::new(
                options.against.as_deref().unwrap_or_default(),
                old,
                &report,
            ));
        }
        Ok(report)
    }

    fn eval_stand(&self, prepared: &Arc<Prepared>, model: Option<&str>) -> Result<EvalHarness<'_>> {
        let config = self.config_with(model)?;
        let alone = SingleSkillPlan {
            prepared,
            step: &Value::Null,
            workflows: &[],
            follows_language: false,
        };
        self.stand(&alone, &config.settings.granting(&prepared.skill), &config)
    }

    /// A version that is published or on disk, and otherwise a git commit.
    async fn earlier(&self, id: &SkillId, typed: &str) -> Result<Arc<Prepared>> {
        let version = typed.strip_prefix(&format!("{id}@")).unwrap_or(typed);
        let found = match parse_version(version)
            .ok()
            .filter(|_| version.contains('.'))
        {
            Some(version) => Some(
                self.find_skill(&format!("{id}@{version}"))
                    .await
                    .map(|(found, _)| found.prepared),
            ),
            None => None,
        };
        match found {
            Some(found) => {
                found.or_else(|absent| self.skill_at_commit(id, typed).map_err(|_| absent))
            }
            None => self.skill_at_commit(id, typed),
        }
    }
}

async fn trials(
    stand: &EvalHarness<'_>,
    suite: &Suite,
    repeat: usize,
    judges: &Judges<'_>,
    count: &(dyn Fn() + Sync),
) -> Result<Vec<Trial>> {
    let tried = stream::iter(0..suite.cases.len() * repeat).map(|number| async move {
        trial(stand, &suite.cases[number / repeat], judges)
            .await
            .inspect(|_| count())
    });
    tried.buffered(AT_ONCE).try_collect().await
}

async fn trial(stand: &EvalHarness<'_>, case: &Case, judges: &Judges<'_>) -> Result<Trial> {
    let decision = stand.decide(case.script.clone()).await?;
    let mut trial = Trial::of(case, &decision);
    if let Some(judge) = case
        .judge
        .as_deref()
        .and_then(|rubric| judges.get(rubric))
        .filter(|_| trial.has_passed())
    {
        let verdict = judge
            .decide(Script {
                input: judge::question(&decision),
                ..Script::default()
            })
            .await?;
        trial.failures.extend(judge::objection(&verdict));
    }
    Ok(trial)
}
