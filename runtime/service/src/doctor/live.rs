//! Spending a few tokens to prove that a model does structured output and tools.
//!
//! Each trial is a small skill on the real machine, so the model gets the same kind of request as
//! in a run.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stipule_contracts::{Digest, Schema, Skill, Version};
use stipule_engine::record::Decision;
use stipule_engine::rehearsal::{Fixture, Script};
use stipule_engine::store::StoreError;
use stipule_engine::{FailureKind, Usage};
use stipule_plan::policy::Contract;
use stipule_plan::{Placement, Prepared, Settings};
use stipule_source::json;
use stipule_workspace::{Error, Result, Workspace, with_report};

use super::report::Finding;
use crate::blocking::blocking;
use crate::evals::harness::{EvalHarness, HarnessFactory};

const LOOKUP_TOOL: &str = "parcel.lookup";
const TRIAL_TIMEOUT: Duration = Duration::from_secs(180);

/// What the trials of one model have found and cost.
#[derive(Default)]
pub(super) struct ModelTrials {
    pub findings: Vec<Finding>,
    pub usage: Usage,
}

#[derive(Clone, Copy)]
enum Trial {
    StructuredOutput,
    /// The tool answers with `shelf`, which the model cannot know unless it has called the tool.
    Tools {
        shelf: u32,
    },
}

/// Tries structured output on a model, and tools if the model is said to have them.
pub(super) async fn try_model(
    factory: &HarnessFactory,
    workspace: &Workspace,
    model: &str,
) -> ModelTrials {
    let mut trials = vec![Trial::StructuredOutput];
    if let Some(profile) = workspace.settings().models.get(model)
        && profile.features.iter().any(|feature| feature == "tools")
    {
        trials.push(Trial::Tools {
            shelf: fastrand::u32(1000..10_000),
        });
    }

    let mut results = ModelTrials::default();
    for trial in trials {
        let result = match run_trial(factory, workspace, model, trial).await {
            Ok(decision) => {
                results.usage.add(&decision.usage);
                trial.judge(&decision)
            }
            Err(error) => Err(error),
        };
        results
            .findings
            .push(Finding::new(trial.kind(), model, result));
    }
    results
}

async fn run_trial(
    factory: &HarnessFactory,
    workspace: &Workspace,
    model: &str,
    trial: Trial,
) -> Result<Decision> {
    let factory = factory.clone();
    let workspace = workspace.clone();
    let model = model.to_owned();
    let harness = blocking(move || build_harness(&factory, &workspace, &model, trial)).await?;
    harness.decide(trial.script()).await
}

fn build_harness(
    factory: &HarnessFactory,
    workspace: &Workspace,
    model: &str,
    trial: Trial,
) -> Result<EvalHarness> {
    let definition = trial.skill();
    let skill = Skill::restore(Version::new(1, 0, 0), Digest::of(&definition), &definition);
    let skill = skill.map_err(StoreError::from)?;
    let skill = with_report(|report| Prepared::new(skill, report))?;

    // Without repairs, the model has to get it right at once.
    let mut placement = Placement {
        repairs: Some(0),
        max_turns: Some(3),
        ..Placement::default()
    };
    // The embedded model may have to be downloaded first, so it gets no timeout.
    if !workspace.is_embedded_model(model) {
        placement.timeout = Some(TRIAL_TIMEOUT);
    }

    let settings = trial_settings(workspace.settings(), model, &skill.skill);
    factory.build(workspace, &settings, &skill, &placement)
}

/// Returns settings under which only `model` answers, and `skill` may call the lookup tool.
fn trial_settings(project: &Settings, model: &str, skill: &Skill) -> Settings {
    let mut settings = project.clone();
    settings.forced_model = Some(model.to_owned());
    settings.skills.clear();

    // An answer from a fallback would prove nothing about this model.
    if let Some(profile) = settings.models.get_mut(model) {
        profile.fallback.clear();
    }

    let mut lookup = Contract::read_only(LOOKUP_TOOL, skill.span_of("id"));
    lookup.description = Some("Says on which shelf a parcel is.".to_owned());
    lookup.input_schema = Schema::new(object_with("parcel", "string")).ok();

    let mut settings = settings.with_all_granted(skill);
    settings
        .capabilities
        .insert(LOOKUP_TOOL.to_owned(), Arc::new(lookup));
    settings
}

impl Trial {
    fn kind(self) -> &'static str {
        match self {
            Self::StructuredOutput => "structured_output",
            Self::Tools { .. } => "tools",
        }
    }

    /// Returns the skill's definition, in the form in which a store keeps one.
    fn skill(self) -> Value {
        match self {
            // Real contracts have bounds, choices, lists and optional fields, and providers differ
            // in which of those they take.
            Self::StructuredOutput => json!({
                "id": "stipule.doctor",
                "input_schema": {"type": "object"},
                "instructions": "Read the order in `text`.",
                "output_schema": {
                    "type": "object",
                    "required": ["count", "colour", "things"],
                    "properties": {
                        "count": {"type": "integer", "minimum": 1},
                        "colour": {"type": "string", "enum": ["red", "green"]},
                        "things": {"type": "array", "items": {"type": "string"}, "maxItems": 3},
                        "gift": {"type": "boolean"},
                    },
                },
            }),
            Self::Tools { .. } => json!({
                "id": "stipule.doctor",
                "input_schema": {"type": "object"},
                "instructions":
                    "Look the parcel up with the tool, and then say on which shelf it is.",
                "required_capabilities": [LOOKUP_TOOL],
                "output_schema": object_with("shelf", "integer"),
            }),
        }
    }

    fn script(self) -> Script {
        let mut script = Script::default();
        match self {
            Self::StructuredOutput => script.input = json!({"text": "Please send 3 green lamps."}),
            Self::Tools { shelf } => {
                script.input = json!({"parcel": "P-7"});
                script.fixtures.push(Fixture {
                    capability: LOOKUP_TOOL.to_owned(),
                    args: None,
                    result: Ok(json!({"shelf": shelf})),
                });
            }
        }
        script
    }

    /// Says what a decision proves, or fails with what it shows to be missing.
    fn judge(self, decision: &Decision) -> Result<String> {
        if let Some(error) = &decision.error {
            if matches!(error.kind, FailureKind::InvalidOutput | FailureKind::Limit) {
                return Err(self.lacks_feature(&error.message));
            }
            return Err(Error::failed(&error.message));
        }

        let Self::Tools { shelf } = self else {
            return Ok("its first answer matches a schema".to_owned());
        };
        if !decision.calls.iter().any(|call| call.error.is_none()) {
            return Err(self.lacks_feature("it answered without calling the tool"));
        }
        if decision.output["shelf"] != shelf {
            let answer = json::brief(&decision.output);
            let message =
                format!("it called the tool, but answered {answer} instead of the tool's result");
            return Err(self.lacks_feature(&message));
        }
        Ok("it called a tool, and answered with its result".to_owned())
    }

    fn lacks_feature(self, message: &str) -> Error {
        let help = match self {
            Self::StructuredOutput => "use another model, or a server that enforces JSON schemas",
            Self::Tools { .. } => {
                "use a model and a server that support tool calls, or set `features: \
                 [structured_output]` on this model"
            }
        };
        Error::failed(message).with_help(help)
    }
}

/// Returns the schema of an object with one required property.
fn object_with(property: &str, json_type: &str) -> Value {
    json!({
        "type": "object",
        "required": [property],
        "properties": {property: {"type": json_type}},
    })
}
