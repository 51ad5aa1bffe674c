//! Comparing the `allowed-tools` of each SKILL.md with what the steps that use it have.
//!
//! The key grants nothing. It only tells what the skill's author expects a model to be able to do.

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::Skill;
use stipule_plan::built_in::SKILL_TOOL;
use stipule_plan::{Action, Plan, SkillCall, Step};
use stipule_prompts::skills::{AllowedTool, AllowedTools};
use stipule_source::{Code, Diagnostic, Report, Source};

use super::counterparts::Need;
use crate::skills::reference::{any_version, exact_version};
use crate::workspace::Workspace;

/// Warns of each entry that a step has no counterpart for, in these plans and their children.
pub(super) fn warn_of_missing_tools(workspace: &Workspace, plans: &[Arc<Plan>], report: &Report) {
    let mut by_digest = IndexMap::new();
    for plan in plans {
        for workflow in std::iter::once(plan).chain(plan.uses.workflows.values()) {
            by_digest.entry(&workflow.digest).or_insert(workflow);
        }
    }

    for step in by_digest.values().flat_map(|plan| plan.steps.values()) {
        if let Action::Skill(call) = &step.action {
            let checker = StepChecker {
                workspace,
                step,
                call,
                report,
            };
            checker.check_skill(&call.resolved.prepared.skill);
            for mentioned in &call.mentioned {
                checker.check_skill(&mentioned.resolved.prepared.skill);
            }
        }
    }
}

struct StepChecker<'a> {
    workspace: &'a Workspace,
    step: &'a Step,
    call: &'a SkillCall,
    report: &'a Report,
}

impl StepChecker<'_> {
    fn check_skill(&self, skill: &Skill) {
        let Some(allowed) = self
            .skill_md(skill)
            .and_then(|file| AllowedTools::read(&file))
        else {
            return;
        };

        let has_files = !skill.definition.files.is_empty();
        for tool in &allowed.tools {
            let need = Need::of(tool, has_files);
            if need.is_met_by_skill_tool() && self.call.grants.contains_key(SKILL_TOOL) {
                continue;
            }
            let counterparts = self.counterparts(tool, &need);
            if counterparts
                .iter()
                .any(|name| self.call.grants.contains_key(*name))
            {
                continue;
            }

            let message = format!(
                "`{}` lists `{tool}` in `allowed-tools`, but this step has no such tool",
                skill.id()
            );
            let warning = Diagnostic::error(Code::MissingTool, message, &self.step.span)
                .into_warning()
                .related(&allowed.span, "this grants nothing")
                .help(self.help(&need, counterparts.first().copied()));
            self.report.add(warning);
        }
    }

    /// Returns the names of the project's capabilities that can stand for a tool.
    fn counterparts(&self, tool: &AllowedTool, need: &Need) -> Vec<&str> {
        let mut names = Vec::new();
        for (name, capability) in &self.workspace.config().capabilities {
            let has_its_name = name.eq_ignore_ascii_case(&tool.name)
                || capability
                    .contract
                    .tool_name()
                    .eq_ignore_ascii_case(&tool.name);
            let binding = capability.binding.as_ref();
            if has_its_name || binding.is_some_and(|binding| need.is_met_by(binding)) {
                names.push(name.as_str());
            }
        }
        names
    }

    fn help(&self, need: &Need, counterpart: Option<&str>) -> String {
        let prepared = &self.call.resolved.prepared;
        let list = if prepared.skill.definition.composed.is_some() {
            "the step's `capabilities`"
        } else {
            "the skill's `required_capabilities`"
        };

        match counterpart {
            Some(name) => format!("add `{name}` to {list}"),
            None => format!(
                "define a capability {} in `stipule.yaml`, and add it to {list}; if the skill \
                 works without it, remove the entry",
                need.describe()
            ),
        }
    }

    /// Returns a skill's SKILL.md. For a published version, that is the one of its working copy.
    fn skill_md(&self, skill: &Skill) -> Option<Arc<Source>> {
        if skill.is_unversioned() {
            let source = skill.descriptor.span.source();
            let is_skill_md = source.path().to_lowercase().ends_with("skill.md");
            return is_skill_md.then(|| Arc::clone(source));
        }

        let catalog = self.workspace.catalog();
        let folder = catalog
            .highest(&exact_version(skill.id(), &skill.version))
            .or_else(|| catalog.highest(&any_version(skill.id())))?;
        let files = self.workspace.dir().files();
        let path = files.find(&folder.descriptor.folder, &["SKILL.md"])?;
        files.open_found(&path).ok()
    }
}
