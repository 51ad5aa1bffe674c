//! The adapters of the runtime's own capabilities, which read skills during a run.
//!
//! None of them writes anything, or uses the network for anything but the store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_engine::capability::{CallError, Envelope};
use stipule_engine::skill_context::{LOADED_SKILLS, LoadedSkill};
use stipule_engine::{Binding, Capability};
use stipule_plan::{Plan, built_in};

use super::skill_access::{SkillAccess, context_of};
use super::{Adviser, guidance, skill_tool};
use crate::error::{Error, Result};

/// A `language_skills` step may ask a person, who takes their time.
const LANGUAGE_SKILLS_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
enum Kind {
    SkillTool,
    LanguageSkills,
    Guidance,
}

struct BuiltIn {
    kind: Kind,
    skills: SkillAccess,
    adviser: Option<Adviser>,
}

/// Returns the adapter of each built-in capability that `plan` uses, by its name.
pub(crate) fn bind_all(
    skills: &SkillAccess,
    plan: &Plan,
    adviser: Option<&Adviser>,
) -> Vec<(String, Binding)> {
    let kinds = [
        (built_in::SKILL_TOOL, Kind::SkillTool),
        (built_in::LANGUAGE_SKILLS, Kind::LanguageSkills),
        (built_in::GUIDANCE, Kind::Guidance),
    ];

    let mut bindings = Vec::new();
    for (name, kind) in kinds {
        if !plan.uses.capabilities.contains(name) {
            continue;
        }
        let adapter = Arc::new(BuiltIn {
            kind,
            skills: skills.clone(),
            adviser: adviser.cloned(),
        });
        let timeout = match kind {
            Kind::LanguageSkills => Some(LANGUAGE_SKILLS_TIMEOUT),
            Kind::SkillTool | Kind::Guidance => None,
        };
        bindings.push((name.to_owned(), Binding { adapter, timeout }));
    }
    bindings
}

#[async_trait]
impl Capability for BuiltIn {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let result = self.run(args, envelope).await;
        result.map_err(|error| CallError::NotApplied(error.to_string()))
    }
}

impl BuiltIn {
    async fn run(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value> {
        let skills = &self.skills;
        match self.kind {
            Kind::SkillTool => {
                let context = context_of(envelope)?;
                let (result, loaded) =
                    skill_tool::call(skills, &parse_args(args)?, context).await?;
                Ok(with_loaded_skills(result, loaded.as_slice()))
            }
            Kind::LanguageSkills => {
                let adviser = self.adviser.clone();
                let result = guidance::language_skills(skills, parse_args(args)?, adviser).await?;
                Ok(json!(result))
            }
            Kind::Guidance => {
                let context = context_of(envelope)?;
                let (result, loaded) =
                    guidance::compose(skills, parse_args(args)?, context).await?;
                Ok(with_loaded_skills(result, &loaded))
            }
        }
    }
}

fn with_loaded_skills(result: impl Serialize, loaded: &[LoadedSkill]) -> Value {
    let mut result = json!(result);
    result[LOADED_SKILLS] = json!(loaded);
    result
}

fn parse_args<'a, T: Deserialize<'a>>(args: &'a Value) -> Result<T> {
    T::deserialize(args)
        .map_err(|error| Error::invalid_input(format!("the arguments are invalid: {error}")))
}
