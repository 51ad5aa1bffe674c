//! Putting past decisions to another version.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use stipule_contracts::Version;
use stipule_engine::event::RunHeader;
use stipule_engine::record::{Decision, SkillUsed};
use stipule_engine::{Failure, Path, RunId, Status};
use stipule_evals::{Difference, differences};
use stipule_plan::{Prepared, SingleSkillPlan};

use super::stand::{AT_ONCE, EvalHarness};
use crate::config::Config;
use crate::decisions::Walk;
use crate::{Error, Project, Result};

#[derive(Debug, Serialize)]
pub struct Replay {
    pub skill: SkillUsed,
    pub replayed: usize,
    /// With another output, or other writes.
    pub changed: usize,
    /// On this version, whatever they did before.
    pub failed: usize,
    /// Those that have changed or failed.
    pub diffs: Vec<Replayed>,
}

#[derive(Debug, Serialize)]
pub struct Replayed {
    pub run: RunId,
    pub step: Path,
    /// The one that made the decision.
    pub version: Option<Version>,
    pub fields: Vec<Difference>,
    pub error: Option<Failure>,
}

/// A step as its stored workflow has it, the workflows around it, and whether it followed language
/// skills.
type Place = (Value, Vec<String>, bool);

impl Project {
    /// Replays a skill's `last` decisions that were used, on their recorded input, context and
    /// reads.
    pub async fn replay(&self, typed: &str, last: usize, model: Option<&str>) -> Result<Replay> {
        let (prepared, config) = (
            self.find_skill(typed).await?.0.prepared,
            self.config_with(model)?,
        );
        let (id, mut past, mut stands) = (prepared.skill.id(), Vec::new(), HashMap::new());
        let is_wanted = |it: &Decision| {
            it.skill.as_ref().is_some_and(|skill| skill.id == *id)
                && matches!(it.status, Status::Succeeded | Status::Failed)
        };
        let mut walk = Walk::originals(self, id);
        while past.len() < last
            && let Some((state, decisions)) = walk.next().await?
        {
            for decision in decisions
                .into_iter()
                .rev()
                .filter(is_wanted)
                .take(last - past.len())
            {
                let place = self.place(&state.admission, &decision).await?;
                if let Entry::Vacant(absent) = stands.entry(place.clone()) {
                    absent.insert(self.replay_stand(&prepared, &place, &config)?);
                }
                past.push((place, decision));
            }
        }
        if past.is_empty() {
            return Err(Error::Failed(format!(
                "`{id}` has made no decision yet, so there is nothing to replay"
            )));
        }
        let again = stream::iter(&past)
            .map(|(place, old)| stands[place].decide(old.script.clone()))
            .buffered(AT_ONCE);
        let again = again.enumerate().map(|(index, new)| {
            self.count_try(index + 1, past.len());
            new.map(|new| Replayed::of(&past[index].1, &new))
        });
        self.count_try(0, past.len());
        let mut diffs: Vec<_> = again.try_collect().await?;
        diffs.retain(|it| it.error.is_some() || !it.fields.is_empty());
        let failed = diffs.iter().filter(|it| it.error.is_some()).count();
        Ok(Replay {
            skill: (&prepared.skill).into(),
            replayed: past.len(),
            changed: diffs.len() - failed,
            failed,
            diffs,
        })
    }

    async fn place(&self, admission: &RunHeader, decision: &Decision) -> Result<Place> {
        let (mut step, mut workflows, mut next) =
            (Value::Null, Vec::new(), Some(&admission.workflow_digest));
        for part in decision.step.as_str().split('/') {
            let Some(digest) = next else { break };
            let mut workflow: Value = self.store()?.pinned(digest).await?;
            workflows.extend(workflow["id"].as_str().map(str::to_owned));
            step = workflow["steps"][part.split(['[', '#']).next().unwrap_or(part)].take();
            next = admission
                .workflows
                .iter()
                .find(|(name, _)| step["workflow"] == *name)
                .map(|(_, digest)| digest);
        }
        let system = decision
            .script
            .guidance
            .as_ref()
            .and_then(|guidance| guidance["system"].as_str());
        let fragment = decision
            .script
            .language
            .as_ref()
            .and_then(|language| language.resolved["prompt"].as_str());
        Ok((
            step,
            workflows,
            system
                .zip(fragment)
                .is_some_and(|(system, fragment)| system.contains(fragment)),
        ))
    }

    fn replay_stand(
        &self,
        prepared: &Arc<Prepared>,
        place: &Place,
        config: &Config,
    ) -> Result<EvalHarness<'_>> {
        let alone = SingleSkillPlan {
            prepared,
            step: &place.0,
            workflows: &place.1,
            follows_language: place.2,
        };
        let mut stand = self.stand(&alone, &config.settings, config)?;
        if !stand
            .plan
            .steps
            .values()
            .flat_map(|step| step.action.skills())
            .all(|call| call.is_confined())
        {
            return Err(Error::usage(
                "a `command` model has tools of its own, whose writes a replay cannot hold back",
            )
            .help("name another with `--model`"));
        }
        // They are never called, but an MCP server says what arguments its tool takes.
        stand.executor.capabilities.extend(
            self.executor(config, &stand.plan)
                .into_iter()
                .flat_map(|it| it.capabilities),
        );
        Ok(stand)
    }
}

impl Replayed {
    fn of(old: &Decision, new: &Decision) -> Self {
        let writes = |decision: &Decision| -> Value {
            let made = decision
                .calls
                .iter()
                .filter(|call| call.idempotency_key.is_some() && call.allowed);
            made.map(|call| json!({"capability": call.capability, "args": call.args}))
                .collect()
        };
        let fields = differences("output", &old.output, &new.output).into_iter();
        let fields = fields
            .chain(differences("writes", &writes(old), &writes(new)))
            .filter(|_| new.error.is_none());
        Self {
            run: old.run.clone(),
            step: old.step.clone(),
            version: old.skill.as_ref().map(|skill| skill.version.clone()),
            fields: fields.collect(),
            error: new.error.clone(),
        }
    }
}
