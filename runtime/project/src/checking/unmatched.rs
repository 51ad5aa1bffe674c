//! Finding the policy rules and skill settings that can never match.
//!
//! A mistyped `deny` forbids nothing, so it keeps new runs from starting. It is not a mistake in
//! reading `stipule.yaml`, because a waiting run must still be answered and resumed, and the other
//! rules must still be reloaded.

use std::cell::OnceCell;
use std::sync::Arc;

use stipule_contracts::types::Type;
use stipule_contracts::{Code, Diagnostic, Report, suggest};
use stipule_plan::policy::{Pattern, Rule};
use stipule_plan::{Plan, built_in};

use super::paths;
use crate::Project;
use crate::config::Config;
use crate::skills::{Catalog, Registry};

/// The skills that the runtime makes for `prompt` steps, `route` steps and an eval's judge.
const BUILT_IN_SKILLS: [&str; 3] = [built_in::PROMPT, "stipule.route", "stipule.judge"];

/// What names are looked up in. Other workflows and plain skills are read only if a name is not
/// found without them.
pub(super) struct Lookup<'a> {
    pub project: &'a Project,
    pub config: &'a Config,
    pub catalog: &'a Catalog<'a>,
    pub registry: &'a Registry,
    /// The plans that have been made already.
    pub at_hand: &'a [Arc<Plan>],
    /// Plans every workflow. One with mistakes has no plan.
    pub plan_all: &'a dyn Fn() -> Vec<Option<Arc<Plan>>>,
    pub workflow_names: OnceCell<Vec<String>>,
    pub all_plans: OnceCell<Vec<Option<Arc<Plan>>>>,
}

impl Lookup<'_> {
    pub(super) fn report_unmatched(&self, report: &Report) {
        let settings = &self.config.settings;

        for rule in &settings.policy {
            if rule.capabilities.is_empty() {
                report.add(Diagnostic::error(
                    Code::InvalidValue,
                    "this rule names no capability",
                    &rule.span,
                ));
            }
            for pattern in &rule.capabilities {
                report.keep(self.find_capability(pattern));
            }
            for pattern in rule.skills.iter().flatten() {
                report.keep(self.find_granted_skill(pattern));
            }
            for pattern in rule.workflows.iter().flatten() {
                report.keep(self.find_workflow(pattern));
            }
            self.check_condition(rule, report);
            report.keep(paths::check_spelling(
                rule,
                self.config,
                self.project.root(),
            ));
        }

        for (pattern, _) in &settings.skills {
            report.keep(self.find_skill(pattern, &BUILT_IN_SKILLS));
        }
    }

    fn find_capability(&self, pattern: &Pattern) -> Result<(), Diagnostic> {
        let names = self.config.settings.capabilities.keys().map(String::as_str);
        if matches_any(pattern, names.clone()) {
            return Ok(());
        }

        let error = unmatched(
            Code::UnknownCapability,
            "capability",
            pattern,
            names.collect(),
        );
        if built_in::ALL.contains(&pattern.text.as_str()) {
            return Err(error.help(
                "the runtime's own capabilities need no grant, and policy does not apply to them",
            ));
        }
        Err(error)
    }

    fn find_granted_skill(&self, pattern: &Pattern) -> Result<(), Diagnostic> {
        self.find_skill(pattern, &[]).map_err(|error| {
            if matches_any(pattern, BUILT_IN_SKILLS) {
                error.help("a rule with `skills` covers only `skill` steps; for other steps, use `workflows`")
            } else {
                error
            }
        })
    }

    fn find_skill(&self, pattern: &Pattern, built_in: &[&str]) -> Result<(), Diagnostic> {
        let with_contract = self
            .catalog
            .ids()
            .chain(self.registry.ids())
            .map(|id| id.as_str());
        let mut names: Vec<_> = with_contract.chain(built_in.iter().copied()).collect();
        if matches_any(pattern, names.iter().copied()) {
            return Ok(());
        }

        names.extend(self.catalog.plain_skills().map(|skill| skill.name.as_str()));
        if matches_any(pattern, names.iter().copied()) {
            return Ok(());
        }

        let mut error = unmatched(Code::UnknownSkill, "skill", pattern, names);
        if let Some((id, _)) = pattern.text.split_once('@') {
            error = error.help(format!("it takes no version, so write `{id}`"));
        }

        // It may mean a skill whose descriptor is broken, which stops no run that does not use it.
        if self.catalog.unreadable.is_empty() {
            Err(error)
        } else {
            Err(error.into_warning())
        }
    }

    fn find_workflow(&self, pattern: &Pattern) -> Result<(), Diagnostic> {
        if matches_any(pattern, self.at_hand.iter().flat_map(|plan| names_in(plan))) {
            return Ok(());
        }

        let project = self.project;
        let names = self.workflow_names.get_or_init(|| {
            project
                .workflow_files()
                .iter()
                .map(|path| project.workflow_name(path))
                .collect()
        });
        let names = names.iter().map(String::as_str);
        if matches_any(pattern, names.clone()) {
            return Ok(());
        }

        let mut error = unmatched(Code::UnknownWorkflow, "workflow", pattern, names.collect());
        if let Ok(path) = project.workflow_file(&pattern.text) {
            error = error.help(format!(
                "a rule names that workflow as `{}`",
                project.workflow_name(&path)
            ));
        }

        // It may mean the `id` in a file that cannot be read.
        let are_readable = project
            .workflow_files()
            .iter()
            .all(|path| project.files.document(path, None).is_ok());
        if are_readable {
            Err(error)
        } else {
            Err(error.into_warning())
        }
    }

    fn check_condition(&self, rule: &Rule, report: &Report) {
        let Some(when) = &rule.when else { return };

        let mut input = Type::unknown();
        if when.mentions("input") {
            // Further workflows can only add properties, so they are not planned if those at hand
            // are enough.
            if let Some(input) = input_of(
                self.at_hand
                    .iter()
                    .filter(|plan| self.can_apply(rule, plan)),
            ) && rule.check_condition(input).is_empty()
            {
                return;
            }
            input = self.input_under(rule).unwrap_or(input);
        }

        for found in rule.check_condition(input) {
            report.add(found);
        }
    }

    /// Returns the type of the input of the runs that a rule can apply to, if that is known.
    fn input_under(&self, rule: &Rule) -> Option<Type> {
        let mut plans = Vec::new();
        for plan in self.all_plans.get_or_init(self.plan_all) {
            plans.push(plan.as_ref()?);
        }

        // A rule may be written before any workflow calls its capability.
        input_of(
            plans
                .iter()
                .copied()
                .filter(|plan| self.can_apply(rule, plan)),
        )
        .or_else(|| input_of(plans.iter().copied().filter(|plan| admits(rule, plan))))
    }

    fn can_apply(&self, rule: &Rule, plan: &Plan) -> bool {
        let configured = &self.config.settings.capabilities;
        let is_covered = |name: &String| rule.covers(name) && configured.contains_key(name);
        admits(rule, plan) && plan.uses.capabilities.iter().any(is_covered)
    }
}

/// Returns the names of a workflow and of all that it runs as children.
fn names_in(plan: &Plan) -> impl Iterator<Item = &str> {
    let children = plan
        .uses
        .workflows
        .values()
        .map(|child| child.name.as_str());
    std::iter::once(plan.name.as_str()).chain(children)
}

/// A rule for a child workflow sees the input of the run, which is that of its outermost parent.
fn admits(rule: &Rule, plan: &Plan) -> bool {
    let Some(patterns) = &rule.workflows else {
        return true;
    };
    patterns
        .iter()
        .any(|pattern| matches_any(pattern, names_in(plan)))
}

fn input_of<'p>(plans: impl Iterator<Item = &'p Arc<Plan>>) -> Option<Type> {
    let inputs: Vec<_> = plans
        .map(|plan| {
            plan.input_schema
                .as_ref()
                .map_or_else(Type::unknown, Type::input_of)
        })
        .collect();
    if inputs.is_empty() {
        None
    } else {
        Some(Type::union(inputs))
    }
}

/// A lone `*` cannot be mistyped, so it stands even where there is nothing yet.
fn matches_any<'n>(pattern: &Pattern, names: impl IntoIterator<Item = &'n str>) -> bool {
    pattern.text == "*" || names.into_iter().any(|name| pattern.matches(name))
}

fn unmatched(code: Code, what: &str, pattern: &Pattern, mut names: Vec<&str>) -> Diagnostic {
    let text = &pattern.text;
    names.sort_unstable();
    names.dedup();

    let error = Diagnostic::error(code, format!("`{text}` matches no {what}"), &pattern.span);
    match closest_pattern(text, &names) {
        Some(better) => error.help(format!("did you mean `{better}`?")),
        None => error
            .help(format!("remove it, or add the {what}"))
            .suggest(text, names),
    }
}

/// Returns a pattern with one `*` that is close to the one that was typed, and matches something.
fn closest_pattern(typed: &str, names: &[&str]) -> Option<String> {
    let mut candidates = Vec::new();
    for name in names {
        for (at, separator) in name.match_indices(['.', '_', '-']) {
            if typed.ends_with('*') {
                candidates.push(format!("{}{separator}*", &name[..at]));
            } else if typed.starts_with('*') {
                candidates.push(format!("*{}", &name[at..]));
            }
        }
    }
    suggest::closest(typed, candidates)
}
