//! An advisory block for one role on one stack, composed from templates within a budget of tokens.

mod block;
mod detection;
mod identity;
mod role;
mod settings;
mod shelf;
mod stack;
mod template;
mod versions;

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use stipule_contracts::Files;
use stipule_contracts::skill::ContextSource;

use self::block::Block;
pub use self::role::{Role, TestingMode, Tier};
pub use self::settings::{Budget, Settings};
use self::shelf::Shelf;
use self::stack::Stack;
use self::template::Template;
use crate::{Notice, Result, Tell, tokens};

const START: &str = "[SPECIALIZATION_BLOCK_START]";
const END: &str = "[SPECIALIZATION_BLOCK_END]";

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub role: Role,
    pub tier: Tier,
    pub testing_mode: TestingMode,
    pub templates: &'a [String],
    pub templates_dir: Option<&'a Path>,
    pub project_context: Option<&'a Path>,
    /// The part of the project that the work is in.
    pub path: Option<&'a str>,
}

/// The block, and the record of how it came about.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Specialization {
    pub block: String,
    pub enabled: bool,
    /// The run and the step, in a workflow.
    pub session_id: Option<String>,
    pub group_id: Option<String>,
    pub agent_type: &'static str,
    pub model: &'static str,
    pub composed_identity: String,
    pub templates_used: Vec<String>,
    pub augmented_templates: Vec<String>,
    pub skipped_missing: Vec<String>,
    pub skipped_incompatible: Vec<String>,
    pub skipped_invalid: Vec<String>,
    /// Those that were named and suit the role.
    pub templates_before: usize,
    pub templates_after: usize,
    pub testing_mode_used: &'static str,
    pub augmentation_error: bool,
    pub token_count: usize,
    /// The soft limit.
    pub token_budget: usize,
    pub token_limit: usize,
    pub trimmed_sections: Vec<&'static str>,
    pub versions_detected: IndexMap<String, String>,
    pub sources: Vec<ContextSource>,
}

impl Specialization {
    /// The block between its markers, if there is one.
    pub fn marked(&self) -> String {
        if self.enabled {
            format!("{START}\n{}\n{END}", self.block)
        } else {
            String::new()
        }
    }

    /// What cannot be had is noted, and stops nothing else.
    fn take(
        &mut self,
        names: IndexSet<String>,
        shelf: &Shelf,
        tell: Tell<'_>,
    ) -> Result<Vec<Template>> {
        let mut taken = Vec::new();
        for name in names {
            let (skipped, why) = match shelf.get(&name)? {
                Some(Ok(template)) => {
                    taken.push(template);
                    continue;
                }
                Some(Err(why)) => (&mut self.skipped_invalid, why),
                None => (&mut self.skipped_missing, shelf.explain_absence(&name)),
            };
            if !skipped.contains(&name) {
                tell(Notice::Warning(format!(
                    "the template `{name}` is left out: {why}"
                )));
                skipped.push(name);
            }
        }
        taken.sort_by_key(|template| template.priority);
        Ok(taken)
    }
}

pub fn compose(
    files: &Files,
    request: &Request<'_>,
    settings: Option<&Settings>,
    tell: Tell<'_>,
) -> Result<Specialization> {
    let Request {
        role,
        tier,
        testing_mode,
        ..
    } = *request;
    let settings = settings
        .cloned()
        .map_or_else(|| Settings::of_other_tools(files), Ok)?;
    let budget = settings.budget(tier);
    let mut made = Specialization {
        enabled: settings.enabled,
        agent_type: role.name(),
        model: tier.name(),
        testing_mode_used: testing_mode.name(),
        token_budget: budget.soft,
        token_limit: budget.hard,
        ..Specialization::default()
    };
    if !settings.enabled {
        return Ok(made);
    }
    let shelf = Shelf::open(files, request.templates_dir)?;
    let named = made.take(
        request
            .templates
            .iter()
            .map(|typed| shelf.name(typed))
            .collect::<Result<_>>()?,
        &shelf,
        tell,
    )?;
    let stack = Stack::of(files, request, &named, tell)?;
    let (mut used, unsuited): (Vec<_>, Vec<_>) = named
        .iter()
        .cloned()
        .partition(|template| template.suits(role));
    let defaults = role
        .defaults(testing_mode, stack.testing.as_deref())
        .into_iter();
    let added = made.take(
        defaults
            .filter(|name| used.iter().all(|it| it.path != *name))
            .map(str::to_owned)
            .collect(),
        &shelf,
        tell,
    )?;
    let paths = |templates: &[Template]| {
        templates
            .iter()
            .map(|template| template.path.clone())
            .collect()
    };
    (
        made.templates_before,
        made.augmented_templates,
        made.skipped_incompatible,
    ) = (used.len(), paths(&added), paths(&unsuited));
    used.extend(added);
    (made.templates_after, made.templates_used) = (used.len(), paths(&used));
    made.augmentation_error =
        role == Role::QaExpert && testing_mode == TestingMode::Full && used.is_empty();
    if made.augmentation_error {
        tell(Notice::Warning(
            "the QA expert has no templates, although testing is `full`".to_owned(),
        ));
    }
    made.composed_identity = identity::of(role, &stack, &named, &shelf);
    (made.block, made.trimmed_sections) =
        Block::new(&made.composed_identity, &used, role, &stack.versions).fitted(budget);
    (made.token_count, made.versions_detected) = (tokens(&made.block), stack.versions.by_name());
    made.sources = stack
        .sources
        .into_iter()
        .chain(used.into_iter().map(|template| template.source))
        .collect();
    Ok(made)
}
