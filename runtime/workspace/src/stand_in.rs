//! Setting eval cases up as the workflow steps that run their skill, so that the model is sent what
//! it is sent in production.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stipule_contracts::Skill;
use stipule_engine::guidance::{Language, LanguageArgs};
use stipule_engine::record::Decision;
use stipule_engine::rehearsal::Script;
use stipule_evals::{Case, StepValues};
use stipule_plan::expression::Formula;
use stipule_plan::{KnownValues, Placement, StepSite, Workflow};
use stipule_source::{Files, Report};

use crate::error::{Error, Result};
use crate::instructions::guidance::resolve_language;
use crate::workspace::Workspace;

/// The workflow steps that run one skill.
pub struct SkillSteps<'a> {
    workspace: &'a Workspace,
    skill: &'a Skill,
    /// Every step that can be named.
    all: Vec<StepSite>,
    /// The steps that a case stands in for if it names none.
    usual: Vec<StepSite>,
}

/// A case, with all that one step adds to it.
pub struct PlacedCase {
    /// The case, whose script has the step's specialization, language skills and pinned arguments.
    pub case: Case,
    /// The step's options.
    pub placement: Placement,
    /// The steps that it stands in for, which are all alike. There are none if no step runs the
    /// skill.
    pub steps: Vec<String>,
    /// The keys that the case would need in order to send all that the step sends.
    pub missing: Vec<String>,
}

impl<'a> SkillSteps<'a> {
    /// Finds the steps in the workflows on disk.
    pub fn find(workspace: &'a Workspace, skill: &'a Skill) -> Self {
        let files = workspace.workflows();
        let mut workflows: HashMap<&Path, Arc<Workflow>> = HashMap::new();
        for path in files.paths() {
            if let Some(workflow) = files.read(path, &Report::default()) {
                workflows.insert(path, Arc::new(workflow));
            } else {
                let path = Files::show(path);
                let warning = format!("`{path}` cannot be read, so its steps are left out");
                workspace.notifier().warn(&warning);
            }
        }

        let children: RefCell<HashSet<PathBuf>> = RefCell::default();
        let find_child = |name: &str| {
            let path = files.find(name).ok()?;
            children.borrow_mut().insert(path.to_owned());
            workflows.get(path).cloned()
        };
        let mut found = Vec::new();
        for path in files.paths() {
            if let Some(workflow) = workflows.get(path.as_path()) {
                let mut sites = StepSite::all_in(workflow, &find_child);
                sites.retain(|site| site.may_run(skill));
                found.extend(sites.into_iter().map(|site| (path, site)));
            }
        }
        let all = found.iter().map(|(_, site)| site.clone()).collect();

        // A child workflow counts as its callers run it, since they may give it language skills.
        let children = children.into_inner();
        prefer(&mut found, |(path, _)| !children.contains(*path));
        prefer(&mut found, |(_, site)| site.admits(skill));
        prefer(&mut found, |(_, site)| !site.is_route());
        Self {
            workspace,
            skill,
            all,
            usual: found.into_iter().map(|(_, site)| site).collect(),
        }
    }

    /// Sets each case up once for each different step that it stands in for.
    ///
    /// With `only_step`, that is the only step, and the cases that name another are left out.
    pub fn place(&self, cases: &[Case], only_step: Option<&str>) -> Result<Vec<PlacedCase>> {
        let only_site = only_step.map(|name| self.named(name)).transpose()?;

        let mut placed = Vec::new();
        for case in cases {
            let in_case = |error: Error| {
                let message = format!("in the case `{}`: {error}", case.name);
                let help = error.help().map(str::to_owned);
                Error::invalid_input(message).with_optional_help(help)
            };
            self.check_capabilities(case).map_err(in_case)?;

            let own_site = case.step.name.as_deref().map(|name| self.named(name));
            let sites = match (own_site.transpose().map_err(in_case)?, only_site) {
                (Some(own), Some(only)) if own.name != only.name => continue,
                (Some(site), _) | (None, Some(site)) => std::slice::from_ref(site),
                (None, None) => self.usual.as_slice(),
            };
            placed.extend(self.place_case(case, sites).map_err(in_case)?);
        }

        if placed.is_empty() {
            let step = only_step.unwrap_or_default();
            return Err(Error::failed(format!(
                "every case names another step than `{step}`"
            )));
        }
        Ok(placed)
    }

    /// Returns what a case must say in order to repeat a decision in a run of `workflow`.
    pub fn values_of(&self, workflow: &str, decision: &Decision) -> StepValues {
        let mut names = vec![workflow];
        names.extend(decision.step.step_names());
        let name = names.join("/");

        let mut values = StepValues::default();
        let Some(site) = self.all.iter().find(|site| site.name == name) else {
            return values;
        };
        if self
            .usual
            .iter()
            .any(|other| !is_written_alike(site, other))
        {
            values.name = Some(name);
        }

        let script = &decision.script;
        let known = KnownValues::from_input(&site.input, &script.input);
        if let Some(formula) = &site.specialization
            && let Some(args) = &script.guidance_args
            && let Value::Object(recorded) = &args["specialization"]
        {
            let from_step = known.fields(formula).values;
            values.specialization = recorded.clone();
            values
                .specialization
                .retain(|key, _| !from_step.contains_key(key));
        }
        if let Some(formula) = &site.language
            && let Some(language) = &script.language
            && !KnownValues::default()
                .fields(formula)
                .values
                .contains_key("stack")
        {
            values.stack = Some(language.result().resolved.stack);
        }
        values
    }

    fn named(&self, name: &str) -> Result<&StepSite> {
        let site = self.all.iter().find(|site| site.name == name);
        site.ok_or_else(|| {
            let what = format!("step that runs `{}` with the name", self.skill.id());
            let names = self.all.iter().map(|site| &site.name);
            Error::unknown_name(&what, name, names)
        })
    }

    /// A skill without a typed contract gets capabilities from its steps, which its file of cases
    /// cannot know.
    fn check_capabilities(&self, case: &Case) -> Result<()> {
        let required = &self.skill.definition.metadata.required_capabilities;
        let mut offered: IndexSet<_> = required.iter().collect();
        for site in &self.all {
            offered.extend(&site.placement.capabilities);
        }

        for name in &case.step_capabilities {
            if !offered.contains(name) {
                let what = "capability of this skill or its steps with the name";
                return Err(Error::unknown_name(what, name, offered));
            }
        }
        Ok(())
    }

    fn place_case(&self, case: &Case, sites: &[StepSite]) -> Result<Vec<PlacedCase>> {
        if sites.is_empty() {
            return Ok(vec![PlacedCase {
                case: case.clone(),
                placement: Placement::default(),
                steps: Vec::new(),
                missing: Vec::new(),
            }]);
        }

        let mut variants: Vec<PlacedCase> = Vec::new();
        for site in sites {
            let placed = self.place_at(case, site)?;
            match variants
                .iter_mut()
                .find(|other| other.sends_same_as(&placed))
            {
                Some(same) => same.steps.push(site.name.clone()),
                None => variants.push(placed),
            }
        }

        if variants.len() > 1 {
            for variant in &mut variants {
                variant.case.name = format!("{} [{}]", case.name, variant.steps[0]);
            }
        }
        Ok(variants)
    }

    fn place_at(&self, case: &Case, site: &StepSite) -> Result<PlacedCase> {
        let known = KnownValues::from_input(&site.input, &case.script.input);
        let mut placed = PlacedCase {
            case: case.clone(),
            placement: placement_for_eval(site),
            steps: vec![site.name.clone()],
            missing: Vec::new(),
        };

        for (capability, pins) in &site.scope {
            placed.pin_arguments(capability, pins, &known);
        }
        if let Some(formula) = &site.specialization {
            placed.specialize(formula, &known);
        }
        if let Some(formula) = &site.language {
            // In another file, the same names stand for other values.
            let is_in_same_file = formula.span.source().path() == site.input.span.source().path();
            let known = if is_in_same_file {
                known
            } else {
                KnownValues::default()
            };
            placed.add_language_skills(formula, &known, self.workspace)?;
        }
        Ok(placed)
    }
}

impl PlacedCase {
    /// Adds the pins that the case does not give itself.
    fn pin_arguments(&mut self, capability: &str, pins: &Formula, known: &KnownValues) {
        let fields = known.fields(pins);
        let scope = &mut self.case.script.scope;
        let mut pinned = fields.values;
        match scope.get(capability) {
            Some(Value::Object(given)) => pinned.extend(given.clone()),
            _ if fields.is_opaque => self.missing.push(format!("scope.{capability}")),
            _ => {}
        }

        for key in fields.unknown {
            if !pinned.contains_key(&key) {
                self.missing.push(format!("scope.{capability}.{key}"));
            }
        }
        if !pinned.is_empty() {
            scope.insert(capability.to_owned(), Value::Object(pinned));
        }
    }

    /// The case gives only what the step computes, so that an edit of the workflow is tested too.
    fn specialize(&mut self, formula: &Formula, known: &KnownValues) {
        let given = &self.case.step.specialization;
        let literal = KnownValues::default().fields(formula);
        let mut values: Map<String, Value> = known.fields(formula).values;

        if literal.is_opaque {
            values.extend(given.clone());
            if !values.contains_key("role") {
                self.missing.push("specialization".to_owned());
            }
        }
        for key in literal.unknown {
            if let Some(value) = given.get(&key) {
                values.insert(key, value.clone());
            } else if !values.contains_key(&key) {
                self.missing.push(format!("specialization.{key}"));
            }
        }

        if values.contains_key("role") {
            self.case.script.specialization = Some(Value::Object(values));
        }
        self.case.script.recomposes_guidance = true;
    }

    fn add_language_skills(
        &mut self,
        formula: &Formula,
        known: &KnownValues,
        workspace: &Workspace,
    ) -> Result<()> {
        let literal = KnownValues::default().fields(formula);
        let has_literal_stack = literal.values.contains_key("stack");
        let fields = known.fields(formula);
        if fields.unknown.iter().any(|key| key == "settings") {
            self.missing.push("language_skills.settings".to_owned());
        }

        let mut args = LanguageArgs::deserialize(Value::Object(fields.values))
            .map_err(|error| Error::invalid_input(format!("`language_skills`: {error}")))?;
        if !has_literal_stack && let Some(stack) = &self.case.step.stack {
            args.stack = Some(json!(stack));
            args.context = None;
        }

        let files = workspace.dir().files();
        let context = args.context.as_deref();
        let has_file = context.is_some_and(|path| files.read(Path::new(path)).is_ok());
        if args.stack.is_none() && !has_file {
            self.missing.push("stack".to_owned());
            return Ok(());
        }

        let resolved = resolve_language(workspace, &args, &|_| None, &|_| {})?;
        self.case.script.language = Some(Language {
            step: stipule_engine::Path::root(),
            resolved: json!(resolved),
        });
        self.case.script.recomposes_guidance = true;
        Ok(())
    }

    fn sends_same_as(&self, other: &Self) -> bool {
        let context =
            |script: &'_ Script| json!([script.scope, script.specialization, script.language]);
        self.placement == other.placement
            && self.missing == other.missing
            && context(&self.case.script) == context(&other.case.script)
    }
}

/// Returns those of a step's options that shape its conversation. An eval skips policy, and has
/// thresholds in place of a timeout and a budget.
fn placement_for_eval(site: &StepSite) -> Placement {
    Placement {
        timeout: None,
        budget: None,
        workflows: Vec::new(),
        ..site.placement.clone()
    }
}

fn is_written_alike(one: &StepSite, other: &StepSite) -> bool {
    let text = |formula: &Formula| formula.span.text().to_owned();
    let formulas = |site: &StepSite| {
        let mut texts = vec![
            site.specialization.as_ref().map(text),
            site.language.as_ref().map(text),
        ];
        texts.extend(site.scope.iter().map(|(_, pins)| Some(text(pins))));
        texts
    };
    placement_for_eval(one) == placement_for_eval(other) && formulas(one) == formulas(other)
}

/// Keeps only the items that are preferred, unless there are none.
fn prefer<T>(items: &mut Vec<T>, is_preferred: impl Fn(&T) -> bool) {
    if items.iter().any(&is_preferred) {
        items.retain(is_preferred);
    }
}
