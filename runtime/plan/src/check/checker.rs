//! Checking one workflow: its steps in order, and then what it says of itself.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Keywords, Type, Variant};
use stipule_source::{Code, Diagnostic, Report, Span};

use super::approvals::Approvals;
use super::assertions::Assertions;
use super::context::{Context, Mode};
use super::dependencies::Dependencies;
use super::edge::Reader;
use super::{corrections, endings, flow};
use crate::expression::{Formula, StepType, StepTypes, TypeEnv};
use crate::workflow::WrittenStep;
use crate::{Action, Budget, Gate, Graph, Plan, Settings, Step, Uses, Workflow};

/// Checks one workflow. The sibling modules add the methods for each kind of step.
pub(super) struct Checker<'a> {
    pub context: &'a Context<'a>,
    pub settings: &'a Settings,
    pub report: &'a Report,
    workflow: &'a Arc<Workflow>,
    /// The names of the workflows that call this one, and then its own.
    pub chain: Vec<String>,
    /// What the steps that have been checked so far use.
    pub uses: Uses,
    /// The models of the step that is being checked.
    pub step_models: Vec<String>,
    /// Whether that step is downstream of the run's `language_skills` step.
    pub follows_language: bool,
}

/// What the steps that have been checked so far mean for those that come after them.
struct Progress<'a> {
    input: Type,
    run: Type,
    step_types: StepTypes<'a>,
    approvals: Approvals<'a>,
    assertions: Assertions<'a>,
    /// Whether the whole workflow is called downstream of the `language_skills` step.
    starts_after_language: bool,
    /// For each step, whether the steps that need it are downstream of that step.
    passes_language: Vec<bool>,
}

/// Checks a workflow that no other calls.
pub(super) fn plan_root(context: &Context<'_>, workflow: &Arc<Workflow>) -> Option<Plan> {
    let chain = vec![workflow.name.clone()];
    let follows_language = false;
    let mut plan = Checker::new(context, workflow, chain, follows_language).plan()?;

    if context.mode == Mode::Prove {
        plan.flows_needing_approval = flow::check(&plan, context.report);
    }
    Some(plan)
}

impl<'a> Checker<'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        workflow: &'a Arc<Workflow>,
        chain: Vec<String>,
        follows_language: bool,
    ) -> Self {
        Self {
            context,
            settings: context.settings,
            report: context.report,
            workflow,
            chain,
            uses: Uses {
                steps: workflow.steps.len(),
                ..Uses::default()
            },
            step_models: Vec::new(),
            follows_language,
        }
    }

    /// Reports every mistake, and returns a plan if it is known what each step does.
    pub(super) fn plan(mut self) -> Option<Plan> {
        let workflow = self.workflow;
        let dependencies = Dependencies::of(workflow, self.report);
        let mut progress = Progress {
            input: input_type(workflow),
            run: run_type(),
            step_types: StepTypes::new(),
            approvals: Approvals::new(workflow),
            assertions: Assertions::new(workflow),
            starts_after_language: self.follows_language,
            passes_language: vec![false; workflow.steps.len()],
        };

        let mut checked: Vec<Option<Step>> = Vec::new();
        checked.resize_with(workflow.steps.len(), || None);
        for &index in &dependencies.order {
            checked[index] = self.advance(index, &dependencies, &mut progress);
        }

        self.check_rollout_key(&progress.input);
        if let Some(concurrency) = &workflow.concurrency
            && let Some(key) = &concurrency.key
        {
            self.check_concurrency_key(key, &progress.input);
        }

        let mut env = progress.env();
        if self.context.mode == Mode::Prove {
            corrections::check(workflow, &dependencies, &env, self.report);
        }
        progress.assertions.apply_all(&mut env);
        let result = self.check_output(&env);
        if let Some(span) = &workflow.keys.budget {
            self.check_prices(workflow.budget, &self.uses.models, span);
        }

        let mut steps = IndexMap::with_capacity(checked.len());
        for (name, step) in workflow.steps.keys().zip(checked) {
            steps.insert(name.clone(), step?);
        }
        dependencies.link(&mut steps, workflow);

        let mut plan = Plan::new(self.graph(), steps, dependencies.order, result, self.uses);
        plan.unreported_gates = progress.approvals.unreported();
        Some(plan)
    }

    /// Checks the step at `index`, and notes what it means for later steps.
    fn advance(
        &mut self,
        index: usize,
        dependencies: &Dependencies,
        progress: &mut Progress<'a>,
    ) -> Option<Step> {
        let workflow = self.workflow;
        let (name, written) = workflow.steps.get_index(index)?;

        let may_write = || self.may_write(written);
        let gates = progress.approvals.enter(index, dependencies, may_write);

        let mut needs = dependencies.needs(index);
        self.follows_language =
            progress.starts_after_language || needs.any(|need| progress.passes_language[need]);
        let earlier_language_steps = self.uses.language_steps;

        progress.assertions.enter(index, dependencies);
        let (step, step_type) = self.check_step(index, gates, progress);
        progress.assertions.leave(index, workflow);

        self.check_language_steps(written, earlier_language_steps);
        let resolves_language = self.uses.language_steps > earlier_language_steps;
        progress.passes_language[index] = self.follows_language || resolves_language;

        progress.step_types.insert(name.clone(), step_type);
        if let Some(step) = &step {
            progress.approvals.leave(index, step);
            if let Action::Workflow(_) = step.action {
                let inner_name = gate_name(Gate::Inside(index), workflow);
                let inner_type = endings::of_inner_approval();
                progress.step_types.insert(inner_name, inner_type);
            }
        }
        step
    }

    /// Returns a step that is not yet linked to the others, and the ways in which it can end.
    fn check_step(
        &mut self,
        index: usize,
        gates: Vec<Gate>,
        progress: &Progress<'a>,
    ) -> (Option<Step>, StepType<'a>) {
        let workflow = self.workflow;
        let written = &workflow.steps[index];
        let options = &written.options;

        let mut env = progress.env();
        let mut gate_names = Vec::new();
        for &gate in &gates {
            let name = gate_name(gate, workflow);
            env.assume_not_failed(&name);
            gate_names.push(name);
        }

        progress.assertions.apply_upstream(index, &mut env);
        if let Some(when) = &options.when {
            when.type_of(&env, self.report);
            env = env.when(when);
            // The condition may show that further assertions have succeeded.
            progress.assertions.apply_upstream(index, &mut env);
        }

        let mut items = None;
        if let Some(for_each) = &options.for_each {
            let list = for_each.list.as_list(&env, self.report);
            env = env
                .with("item", list.item())
                .with("index", Type::position_in(&list));
            items = Some(list);
        }

        let (action, result) = self.check_action(written, &env).unzip();
        let result = result.unwrap_or_else(Type::invalid);

        if let Some(repeat) = &options.repeat {
            let after_round = with_previous(written, &env, &result).with("output", result.clone());
            repeat.until.type_of(&after_round, self.report);
        }

        let models = std::mem::take(&mut self.step_models);
        self.check_prices(options.budget, &models, &written.span);
        self.uses.models.extend(models);

        let step_type = endings::of_step(options, result, items.as_ref(), gate_names);
        let (Some(task), Some(action)) = (&written.task, action) else {
            return (None, step_type);
        };

        let mut step = Step::new(written, task.kind(), action);
        step.gates = gates;
        step.approvals = progress.approvals.upstream(index);
        step.approvals_given = progress.approvals.given_before(index, &env);
        if let Some(items) = &items {
            let (_, longest) = items.length();
            step.max_items = longest;
        }
        (Some(step), step_type)
    }

    fn check_rollout_key(&self, input: &Type) {
        let Some(key) = &self.workflow.rollout_key else {
            return;
        };

        let expressions = key.expressions();
        let reads_input = expressions.iter().any(|part| part.mentions("input"));
        let reads_steps = expressions.iter().any(|part| !part.step_reads().is_empty());
        if !reads_input || reads_steps {
            let message = "a `rollout_key` must be computed from `input` only";
            let help = "write, for example, `rollout_key: ${{ input.customer }}`";
            let error = Diagnostic::error(Code::InvalidValue, message, &key.span);
            self.report.add(error.help(help));
            return;
        }

        let env = TypeEnv::default().with("input", input.clone());
        key.typed(&env, self.report);
    }

    /// Checks the workflow's `output`, and returns the type that its callers can rely on.
    fn check_output(&self, env: &TypeEnv<'_>) -> Type {
        let workflow = self.workflow;
        let Some(schema) = &workflow.output_schema else {
            return match &workflow.output {
                Some(output) => self.check_edge(output, None, env),
                None => Type::null(),
            };
        };

        if let Some(output) = &workflow.output {
            let reader = Reader::new(schema, "the workflow's `output_schema`");
            self.check_edge(output, Some(reader), env);
        } else if schema.validate(&Value::Null).is_err()
            && let Some(span) = &workflow.keys.output_schema
        {
            let message = "the workflow has an `output_schema`, but no `output`";
            let error = Diagnostic::error(Code::MissingKey, message, span);
            self.report.add(error);
        }
        Type::of_schema(schema)
    }

    /// Returns the type of a formula, and proves that it fits its reader, if it has one.
    pub(super) fn check_edge(
        &self,
        formula: &Formula,
        reader: Option<Reader<'_>>,
        env: &TypeEnv<'_>,
    ) -> Type {
        let typed = formula.typed(env, self.report);
        if let Some(reader) = reader {
            reader.check(&typed, env, self.report);
        }
        typed.value_type
    }

    /// Reports each model without a price, if the budget is in dollars.
    fn check_prices<'m>(
        &self,
        budget: Option<Budget>,
        models: impl IntoIterator<Item = &'m String>,
        span: &Span,
    ) {
        let is_in_dollars = budget.is_some_and(|budget| budget.usd.is_some());
        if !is_in_dollars {
            return;
        }

        for model in models {
            if self.settings.is_unpriced(model) {
                let message = format!(
                    "a `usd` budget cannot be enforced, because the model `{model}` has no `price`"
                );
                let help =
                    "add `price: {input, output}` to the model, in US dollars per million tokens";
                let error = Diagnostic::error(Code::MissingKey, message, span);
                self.report.add(error.help(help));
            }
        }
    }

    /// Returns the graph of this workflow and of the children that its steps were found to call.
    fn graph(&self) -> Arc<Graph> {
        let mut children = IndexMap::new();
        for (name, child) in &self.uses.workflows {
            children.insert(name.clone(), Arc::clone(&child.graph.root));
        }
        Graph::new(Arc::clone(self.workflow), children)
    }
}

impl Progress<'_> {
    /// Returns the names that every expression of the workflow can read.
    fn env(&self) -> TypeEnv<'_> {
        TypeEnv::of_steps(&self.step_types)
            .with("input", self.input.clone())
            .with("run", self.run.clone())
    }
}

/// Adds `previous` for a step under `repeat`, which sees its own last result.
pub(super) fn with_previous<'e>(
    step: &WrittenStep,
    env: &TypeEnv<'e>,
    result: &Type,
) -> TypeEnv<'e> {
    if step.options.repeat.is_some() {
        env.with("previous", result.clone().or(Type::null()))
    } else {
        env.clone()
    }
}

fn run_type() -> Type {
    let date_time = Keywords::default().with("format", "date-time");
    let started_at = Variant::Scalar(Kinds::STRING, date_time).into();
    Type::record([
        ("id", Type::scalar(Kinds::STRING)),
        ("started_at", started_at),
    ])
}

fn input_type(workflow: &Workflow) -> Type {
    match &workflow.input_schema {
        Some(schema) => Type::input_of(schema),
        // It has a schema that could not be read, which has been reported.
        None if workflow.keys.input_schema.is_some() => Type::invalid(),
        None => Type::unknown(),
    }
}

/// Returns the name of the step whose failure shuts a gate.
///
/// To the types, an approval inside a child workflow is one more step that can fail, under a name
/// that no real step can have.
fn gate_name(gate: Gate, workflow: &Workflow) -> String {
    match gate {
        Gate::Failed(step) => workflow.step_name(step).to_owned(),
        Gate::Inside(step) => format!("{}/approval", workflow.step_name(step)),
    }
}
