//! Scores that people, or their systems, give to decisions.

use std::collections::HashMap;
use std::io::Read;

use schemars::JsonSchema;
use serde::Deserialize;
use stipule_contracts::skill::dotted_name;

use stipule_engine::record::Decision;
use stipule_engine::store::Feedback;
use stipule_engine::{RunId, Timestamp};

use crate::decisions::named;
use crate::lines::lines;
use crate::{Error, Project, Result};

const MOST_LINE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Score {
    /// A run's id, the start of one, or `last`.
    #[schemars(description = "A run's id.")]
    pub run: String,
    pub step: String,
    pub metric: String,
    /// From 0 for bad to 1 for good.
    pub value: f64,
}

#[derive(Clone, Copy, Debug, serde::Serialize, JsonSchema)]
pub struct Scored {
    pub stored: usize,
    /// Those of them that have reached a guard.
    pub counted: usize,
}

impl Project {
    /// Stores all of them, or none.
    pub async fn give_feedback(&self, scores: &[Score]) -> Result<Scored> {
        let (mut accepted, mut known) = (Vec::new(), HashMap::new());
        for score in scores {
            accepted.push(self.accept(score, &mut known).await?);
        }
        self.keep_feedback(accepted).await
    }

    /// The same, from JSON Lines.
    pub async fn give_feedback_from(&self, reader: impl Read, name: &str) -> Result<Scored> {
        let (mut source, mut accepted, mut known) = (
            lines(reader, name, MOST_LINE_BYTES, false),
            Vec::new(),
            HashMap::new(),
        );
        while let Some(line) = source.next()? {
            let judged = match Score::deserialize(line) {
                Ok(score) => self.accept(&score, &mut known).await,
                Err(error) => Err(Error::usage(format!(
                    "it is not `{{run, step, metric, value}}`: {error}"
                ))),
            };
            match judged {
                Ok(feedback) => accepted.push(feedback),
                Err(Error::Usage { message, .. }) => source.refuse(message),
                Err(other) => return Err(other),
            }
        }
        source.require_good("nothing was stored")?;
        self.keep_feedback(accepted).await
    }

    async fn keep_feedback(&self, accepted: Vec<Feedback>) -> Result<Scored> {
        Ok(Scored {
            stored: accepted.len(),
            counted: self.store()?.give_feedback(accepted).await?,
        })
    }

    async fn accept(
        &self,
        score: &Score,
        known: &mut HashMap<String, (RunId, Vec<Decision>)>,
    ) -> Result<Feedback> {
        let Score {
            run,
            step,
            metric,
            value,
        } = score.clone();
        dotted_name(&metric).map_err(Error::usage)?;
        if !(0.0..=1.0).contains(&value) {
            return Err(Error::usage(format!(
                "a score is from 0 (bad) to 1 (good), and `{metric}` is {value}"
            )));
        }
        if !known.contains_key(&run) {
            // Small runs are cheap to read again, and too many to keep.
            known.retain(|_, (_, decisions)| decisions.len() > 16);
            let id = self.find_run(&run).await?;
            let (_, decisions) = self.own_decisions(&id).await?;
            known.insert(run.clone(), (id, decisions));
        }
        let (run, decisions) = &known[&run];
        let step = named(decisions, run, &step)?.step.clone();
        Ok(Feedback {
            run: run.clone(),
            step,
            metric: metric.to_lowercase(),
            value,
            at: Timestamp::now(),
            by: self.user.clone(),
        })
    }
}
