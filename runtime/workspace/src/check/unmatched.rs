//! Finding the policy rules and skill settings that can never match.
//!
//! A mistyped `deny` forbids nothing, so it keeps new runs from starting. It is not a mistake in
//! reading `stipule.yaml`, because a waiting run must still be answered and resumed, and the other
//! rules must still be reloaded.

use std::cell::OnceCell;
use std::sync::Arc;

use stipule_contracts::SkillId;
use stipule_contracts::types::Type;
use stipule_plan::policy::{Pattern, Rule};
use stipule_plan::{Plan, Workflow, built_in};
use stipule_prompts::message::ReferenceAccess;
use stipule_source::{Code, Diagnostic, Report, suggest};

use super::{chat, paths};
use crate::compiler::Compiler;
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

/// The skills that the runtime makes for `prompt` steps, `route` steps and an eval's judge.
const BUILT_IN_SKILLS: [&str; 3] = [built_in::PROMPT, "stipule.route", "stipule.judge"];

/// Looks up the names in rules. Other workflows and plain skills are read only if a name is not
/// found without them.
pub(crate) struct RuleChecker<'a> {
    workspace: &'a Workspace,
    registry: &'a RegistrySnapshot,
    /// The plans that the caller has made already.
    known_plans: &'a [Arc<Plan>],
    workflow_names: OnceCell<Vec<String>>,
    /// The plan of every workflow, or nothing if any of them has mistakes.
    all_plans: OnceCell<Option<Vec<Arc<Plan>>>>,
}

impl<'a> RuleChecker<'a> {
    pub(crate) fn new(
        workspace: &'a Workspace,
        registry: &'a RegistrySnapshot,
        known_plans: &'a [Arc<Plan>],
    ) -> Self {
        Self {
            workspace,
            registry,
            known_plans,
            workflow_names: OnceCell::new(),
            all_plans: OnceCell::new(),
        }
    }

    pub(crate) fn report_unmatched(&self, report: &Report) {
        let settings = self.workspace.settings();
        for rule in &settings.policy {
            self.check_rule(rule, report);
        }
        for (pattern, _) in &settings.skills {
            report.keep(self.find_skill(pattern, &BUILT_IN_SKILLS));
        }
    }

    fn check_rule(&self, rule: &Rule, report: &Report) {
        if rule.capabilities.is_empty() {
            let message = "this rule lists no capability";
            report.add(Diagnostic::error(Code::InvalidValue, message, &rule.span));
        }
        for pattern in &rule.capabilities {
            report.keep(self.find_capability(pattern));
        }
        for pattern in rule.skills.as_deref().unwrap_or_default() {
            report.keep(self.find_granted_skill(pattern));
        }
        for pattern in rule.workflows.as_deref().unwrap_or_default() {
            report.keep(self.find_workflow(pattern));
        }
        self.check_condition(rule, report);

        let root = self.workspace.dir().root();
        report.keep(paths::check_spelling(rule, self.workspace.config(), root));
    }

    fn find_capability(&self, pattern: &Pattern) -> Result<(), Diagnostic> {
        let capabilities = &self.workspace.settings().capabilities;
        let names: Vec<_> = capabilities.keys().map(String::as_str).collect();
        if matches_any(pattern, &names) {
            return Ok(());
        }

        let error = unmatched(Code::UnknownCapability, "capability", pattern, names);
        if built_in::ALL.contains(&pattern.text.as_str()) {
            return Err(error
                .help("built-in capabilities need no grant, and policy does not apply to them"));
        }
        Err(error)
    }

    fn find_granted_skill(&self, pattern: &Pattern) -> Result<(), Diagnostic> {
        match self.find_skill(pattern, &[]) {
            Err(error) if matches_any(pattern, &BUILT_IN_SKILLS) => Err(error.help(
                "a rule with `skills` applies only to `skill` steps; for other steps, use \
                 `workflows`",
            )),
            other => other,
        }
    }

    fn find_skill(&self, pattern: &Pattern, built_in: &[&str]) -> Result<(), Diagnostic> {
        let catalog = self.workspace.catalog();
        let mut names = built_in.to_vec();
        names.extend(catalog.ids().map(SkillId::as_str));
        names.extend(self.registry.ids().map(SkillId::as_str));
        if matches_any(pattern, &names) {
            return Ok(());
        }

        names.extend(catalog.plain_skills().map(|skill| skill.file.name.as_str()));
        if matches_any(pattern, &names) {
            return Ok(());
        }

        let mut error = unmatched(Code::UnknownSkill, "skill", pattern, names);
        if let Some((id, _version)) = pattern.text.split_once('@') {
            error = error.help(format!(
                "a skill pattern cannot include a version; write `{id}`"
            ));
        }

        // It may mean a skill whose descriptor is broken, which stops no run that does not use it.
        if !catalog.unreadable().is_empty() {
            error = error.into_warning();
        }
        Err(error)
    }

    fn find_workflow(&self, pattern: &Pattern) -> Result<(), Diagnostic> {
        let is_named = |plan: &Arc<Plan>| matches_any(pattern, &workflow_names_in(plan));
        if self.known_plans.iter().any(is_named) {
            return Ok(());
        }

        let workflows = self.workspace.workflows();
        let names = self.workflow_names.get_or_init(|| {
            let paths = workflows.paths().iter();
            let mut names: Vec<_> = paths.map(|path| workflows.name_of(path)).collect();
            if self.workspace.config().chat.is_some() {
                names.push(Workflow::CHAT.to_owned());
            }
            names
        });
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        if matches_any(pattern, &names) {
            return Ok(());
        }

        let mut error = unmatched(Code::UnknownWorkflow, "workflow", pattern, names);
        if let Ok(path) = workflows.find(&pattern.text) {
            let name = workflows.name_of(path);
            error = error.help(format!(
                "in a policy rule, refer to that workflow as `{name}`"
            ));
        }

        // It may mean the `id` in a file that cannot be read.
        if !workflows.are_all_readable() {
            error = error.into_warning();
        }
        Err(error)
    }

    fn check_condition(&self, rule: &Rule, report: &Report) {
        let Some(condition) = &rule.when else { return };

        let mut input = Type::unknown();
        if condition.mentions("input") {
            // Further workflows can only add properties, so they are planned only if these fail.
            let known = self.known_plans.iter();
            if let Some(input) = input_type(known.filter(|plan| self.can_apply(rule, plan)))
                && rule.check_condition(input).is_empty()
            {
                return;
            }
            input = self.input_type_under(rule).unwrap_or(input);
        }

        for diagnostic in rule.check_condition(input) {
            report.add(diagnostic);
        }
    }

    /// Returns the type of the input of the runs that a rule can apply to, if that is known.
    fn input_type_under(&self, rule: &Rule) -> Option<Type> {
        let plans = self.all_plans.get_or_init(|| self.plan_all()).as_ref()?;
        if let Some(input) = input_type(plans.iter().filter(|plan| self.can_apply(rule, plan))) {
            return Some(input);
        }

        // A rule may be written before any workflow calls its capability.
        input_type(plans.iter().filter(|plan| covers_workflow(rule, plan)))
    }

    fn plan_all(&self) -> Option<Vec<Arc<Plan>>> {
        let compiler =
            Compiler::new(self.workspace, self.registry).with_prompts(ReferenceAccess::Check);
        let mut plans = Vec::new();
        for path in self.workspace.workflows().paths() {
            plans.push(compiler.compile(path, &Report::default())?);
        }
        plans.extend(chat::check_chat(
            self.workspace,
            self.registry,
            &Report::default(),
        ));
        Some(plans)
    }

    fn can_apply(&self, rule: &Rule, plan: &Plan) -> bool {
        let configured = &self.workspace.settings().capabilities;
        let is_covered = |name: &String| rule.covers(name) && configured.contains_key(name);
        covers_workflow(rule, plan) && plan.uses.capabilities.iter().any(is_covered)
    }
}

/// Returns the names of a workflow and of all that it runs as children.
fn workflow_names_in(plan: &Plan) -> Vec<&str> {
    let mut names = vec![plan.name.as_str()];
    for child in plan.uses.workflows.values() {
        names.push(&child.name);
    }
    names
}

/// A rule for a child workflow sees the input of the run, which is that of its outermost parent.
fn covers_workflow(rule: &Rule, plan: &Plan) -> bool {
    let Some(patterns) = &rule.workflows else {
        return true;
    };
    let names = workflow_names_in(plan);
    patterns.iter().any(|pattern| matches_any(pattern, &names))
}

/// Returns the union of the input types of some plans, unless there are none.
fn input_type<'p>(plans: impl Iterator<Item = &'p Arc<Plan>>) -> Option<Type> {
    let mut inputs = Vec::new();
    for plan in plans {
        inputs.push(match &plan.input_schema {
            Some(schema) => Type::input_of(schema),
            None => Type::unknown(),
        });
    }

    if inputs.is_empty() {
        return None;
    }
    Some(Type::union(inputs))
}

/// A lone `*` cannot be mistyped, so it counts as a match even where there is nothing yet.
fn matches_any(pattern: &Pattern, names: &[&str]) -> bool {
    pattern.text == "*" || names.iter().any(|name| pattern.matches(name))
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
        for (index, separator) in name.match_indices(['.', '_', '-']) {
            if typed.ends_with('*') {
                candidates.push(format!("{}{separator}*", &name[..index]));
            } else if typed.starts_with('*') {
                candidates.push(format!("*{}", &name[index..]));
            }
        }
    }
    suggest::closest(typed, candidates)
}
