//! Spending a few tokens to prove that each model does structured output and tools.
//!
//! Each trial is a small skill on the real machine, so the model gets the same kind of request as
//! in a run.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use stipule_contracts::{Digest, Report, Schema, Skill, Version, json};
use stipule_engine::record::Decision;
use stipule_engine::rehearsal::{Fixture, Script};
use stipule_engine::store::StoreError;
use stipule_engine::{FailureKind, Usage};
use stipule_plan::SingleSkillPlan;
use stipule_plan::policy::Contract;

use super::{Checkup, Finding};
use crate::config::{Config, Reach};
use crate::releasing::stand::prepared;
use crate::{Error, Project, Result};

const LOOKUP: &str = "parcel.lookup";

#[derive(Clone, Copy)]
enum Trial {
    StructuredOutput,
    Tools,
}

impl Project {
    /// The same as [`checkup`](Self::checkup), and then asks each model for a few tokens.
    pub async fn live_checkup(&self) -> Checkup {
        let mut checkup = self.checkup().await;
        let Some(config) = self.config(&Report::default()) else {
            return checkup;
        };

        let mut total = Usage::default();
        for (findings, usage) in join_all(
            config
                .models
                .keys()
                .map(|name| self.try_model(name, &config)),
        )
        .await
        {
            checkup.checks.extend(findings);
            total.add(&usage);
        }
        checkup.ok = checkup.checks.iter().all(|finding| finding.ok);
        checkup.usage = Some(total);
        checkup
    }

    async fn try_model(&self, name: &str, config: &Config) -> (Vec<Finding>, Usage) {
        let mut config = config.clone();
        config.settings.forced_model = Some(name.to_owned());
        config.settings.skills.clear();

        let mut trials = vec![Trial::StructuredOutput];
        if let Some(profile) = config.settings.models.get_mut(name) {
            // An answer from a fallback would prove nothing of this model.
            profile.fallback.clear();
            if profile.features.iter().any(|feature| feature == "tools") {
                trials.push(Trial::Tools);
            }
        }

        let mut findings = Vec::new();
        let mut usage = Usage::default();
        for trial in trials {
            // The model cannot know this unless it has called the tool.
            let shelf = fastrand::u32(1000..10_000);
            let verdict = self
                .run_trial(trial, shelf, name, &config)
                .await
                .and_then(|decision| {
                    usage.add(&decision.usage);
                    trial.judge(&decision, shelf)
                });
            findings.push(Finding::of(trial.kind(), name, verdict));
        }
        (findings, usage)
    }

    async fn run_trial(
        &self,
        trial: Trial,
        shelf: u32,
        model: &str,
        config: &Config,
    ) -> Result<Decision> {
        let definition = trial.skill();
        let skill = Skill::restore(Version::new(1, 0, 0), Digest::of(&definition), &definition)
            .map_err(StoreError::from)?;
        let skill = prepared(skill)?;

        let mut settings = config.settings.granting(&skill.skill);
        let mut lookup = Contract::bare(LOOKUP, skill.skill.place("id"));
        lookup.description = Some("Says on which shelf a parcel is.".to_owned());
        lookup.input_schema = Schema::new(object(json!({"parcel": {"type": "string"}}))).ok();
        settings
            .capabilities
            .insert(LOOKUP.to_owned(), Arc::new(lookup));

        // Without repairs, the model has to get it right at once. The embedded model may have to be
        // downloaded first.
        let mut step = json!({"repairs": 0, "max_turns": 3});
        if !config
            .models
            .get(model)
            .is_some_and(|model| matches!(model.reach, Reach::Embedded(_)))
        {
            step["timeout"] = json!("3m");
        }
        let alone = SingleSkillPlan {
            prepared: &skill,
            step: &step,
            workflows: &[],
            follows_language: false,
        };

        let fixture = Fixture {
            capability: LOOKUP.to_owned(),
            args: None,
            result: Ok(json!({"shelf": shelf})),
        };
        let script = Script {
            input: trial.input(),
            fixtures: vec![fixture],
            ..Script::default()
        };
        self.stand(&alone, &settings, config)?.decide(script).await
    }
}

impl Trial {
    fn kind(self) -> &'static str {
        match self {
            Self::StructuredOutput => "structured_output",
            Self::Tools => "tools",
        }
    }

    fn skill(self) -> Value {
        let mut skill = json!({"id": "stipule.doctor", "input_schema": {"type": "object"}});
        match self {
            // Real contracts have bounds, choices, lists and optional fields, and providers differ
            // in which they take.
            Self::StructuredOutput => {
                skill["instructions"] = json!("Read the order in `text`.");
                skill["output_schema"] = object(json!({
                    "count": {"type": "integer", "minimum": 1},
                    "colour": {"type": "string", "enum": ["red", "green"]},
                    "things": {"type": "array", "items": {"type": "string"}, "maxItems": 3},
                }));
                skill["output_schema"]["properties"]["gift"] = json!({"type": "boolean"});
            }
            Self::Tools => {
                skill["instructions"] =
                    json!("Look the parcel up with the tool, and then say on which shelf it is.");
                skill["required_capabilities"] = json!([LOOKUP]);
                skill["output_schema"] = object(json!({"shelf": {"type": "integer"}}));
            }
        }
        skill
    }

    fn input(self) -> Value {
        match self {
            Self::StructuredOutput => json!({"text": "Please send 3 green lamps."}),
            Self::Tools => json!({"parcel": "P-7"}),
        }
    }

    fn judge(self, decision: &Decision, shelf: u32) -> Result<String> {
        let advice = match self {
            Self::StructuredOutput => "use another model, or a server that enforces JSON schemas",
            Self::Tools => {
                "use a model and a server that call tools, or give this one `features: [structured_output]`"
            }
        };
        let unable = |message: String| Err(Error::usage(message).help(advice));
        let has_called = decision.calls.iter().any(|call| call.error.is_none());

        match (self, &decision.error) {
            (_, Some(error))
                if matches!(error.kind, FailureKind::InvalidOutput | FailureKind::Limit) =>
            {
                unable(error.message.clone())
            }
            (_, Some(error)) => Err(Error::usage(error.message.clone())),
            (Self::StructuredOutput, None) => Ok("its first answer fits a schema".to_owned()),
            (Self::Tools, None) if !has_called => {
                unable("it answered without calling the tool".to_owned())
            }
            (Self::Tools, None) if decision.output["shelf"] != shelf => unable(format!(
                "it called the tool, but answered {} and not with its result",
                json::brief(&decision.output)
            )),
            (Self::Tools, None) => Ok("it called a tool, and answered with its result".to_owned()),
        }
    }
}

/// Returns the schema of an object that must have all of these properties.
fn object(properties: Value) -> Value {
    let names: Vec<_> = properties
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name)
        .collect();
    json!({"type": "object", "required": names, "properties": properties})
}
