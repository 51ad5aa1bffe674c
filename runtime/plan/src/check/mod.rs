//! From a workflow to a plan, or to every reason why not.

mod actions;
mod approvals;
mod bind;
mod dependencies;
mod edge;
mod endings;
mod flow;
mod guidance;
mod resolver;
mod route;
mod single_skill;
mod skills;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use stipule_contracts::types::Type;
use stipule_contracts::{Code, Diagnostic, Report, Schema, Span};

use self::approvals::Approvals;
pub use self::bind::{Restored, restore};
use self::dependencies::Dependencies;
use self::edge::Reader;
use self::resolver::Resolver;
pub use self::single_skill::{Placement, SingleSkillPlan};
use crate::expression::{Formula, Names, StepType};
use crate::policy::Policy;
use crate::workflow::WrittenStep;
use crate::{Action, Gate, Graph, Library, Plan, Settings, Step, Uses, Workflow};

/// Reads a workflow with `read` and checks it. There is a plan only if neither reported an error.
pub fn check(
    read: impl FnOnce() -> Option<Workflow>,
    library: &dyn Library,
    settings: &Settings,
    report: &Report,
) -> Option<Arc<Plan>> {
    report.if_clean(|| {
        let workflow = Arc::new(read()?);
        let context = Context::new(Resolver::Library(library), settings, report, Mode::Prove);
        context.plan_root(&workflow).map(Arc::new)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Prove,
    /// The workflow belongs to a stored run, which gets a plan even if the settings no longer fit
    /// it.
    Resume,
}

/// What a workflow and its children are checked against.
struct Context<'a> {
    library: Resolver<'a>,
    settings: &'a Settings,
    policy: Policy,
    report: &'a Report,
    mode: Mode,
    children: RefCell<HashMap<ChildKey, Option<Arc<Plan>>>>,
}

/// A child workflow's name, which of policy's rules its callers bring into play, and whether it
/// follows language skills.
type ChildKey = (String, Vec<bool>, bool);

impl<'a> Context<'a> {
    fn new(library: Resolver<'a>, settings: &'a Settings, report: &'a Report, mode: Mode) -> Self {
        Self {
            library,
            settings,
            policy: settings.policy(),
            report,
            mode,
            children: RefCell::default(),
        }
    }

    fn plan_root(&self, workflow: &Arc<Workflow>) -> Option<Plan> {
        let mut plan = self.plan(workflow, &[], false)?;
        if self.mode == Mode::Prove {
            plan.flows_needing_approval = flow::check(&plan, self.report);
        }
        Some(plan)
    }

    fn plan(
        &self,
        workflow: &Arc<Workflow>,
        callers: &[String],
        follows_language: bool,
    ) -> Option<Plan> {
        let chain = [callers, std::slice::from_ref(&workflow.name)].concat();
        Checker::new(self, workflow, chain, follows_language).plan()
    }
}

struct Checker<'a> {
    workflow: &'a Arc<Workflow>,
    /// The workflows that call this one, and then itself.
    chain: Vec<String>,
    around: &'a Context<'a>,
    settings: &'a Settings,
    report: &'a Report,
    uses: Uses,
    /// The models of the step being checked.
    models: Vec<String>,
    /// Whether that step is downstream of the run's `language_skills` step.
    follows_language: bool,
}

impl<'a> Checker<'a> {
    fn new(
        context: &'a Context<'a>,
        workflow: &'a Arc<Workflow>,
        chain: Vec<String>,
        follows_language: bool,
    ) -> Self {
        Self {
            workflow,
            chain,
            around: context,
            settings: context.settings,
            report: context.report,
            uses: Uses {
                steps: workflow.steps.len(),
                ..Uses::default()
            },
            models: Vec::new(),
            follows_language,
        }
    }

    fn plan(mut self) -> Option<Plan> {
        let workflow = self.workflow;
        let graph = Dependencies::of(workflow, self.report);
        let input = workflow
            .input_schema
            .as_ref()
            .map_or_else(|| unschemed_input(workflow), Type::input_of);
        let mut approvals = Approvals::new(workflow);
        let mut dependents = graph.dependents();
        let mut upstream = graph.upstream(workflow);
        let is_called_after_language = self.follows_language;
        let mut passes_language = vec![false; workflow.steps.len()];

        // To the types, an approval inside a child workflow is one more step that can fail, under
        // this name.
        let inner_names: Vec<_> = workflow
            .steps
            .keys()
            .map(|name| format!("{name}/approval"))
            .collect();
        let gate_name = |gate: &Gate| match *gate {
            Gate::Failed(step) => workflow.step_name(step),
            Gate::Inside(step) => inner_names[step].as_str(),
        };

        let mut endings = HashMap::new();
        let mut steps = Vec::new();
        for &index in &graph.order {
            let (name, written) = workflow.steps.get_index(index)?;
            let gates = approvals.enter(index, &graph, || self.may_write(written));
            let gate_names: Vec<_> = gates.iter().map(gate_name).collect();
            let mut names = Names::of_steps(&endings).with("input", input.clone());
            for gate in &gate_names {
                names = names.not_failed(gate);
            }

            self.follows_language =
                is_called_after_language || graph.needs(index).any(|need| passes_language[need]);
            let language_steps = self.uses.language_steps;
            let (mut step, ending) = self.step(written, names, &approvals, index, gate_names);
            self.check_language_steps(written, language_steps);
            passes_language[index] =
                self.follows_language || self.uses.language_steps > language_steps;

            if let Some(step) = &mut step {
                step.gates = gates;
                step.needs = graph.needs(index).collect();
                step.dependents = std::mem::take(&mut dependents[index]);
                step.upstream = std::mem::take(&mut upstream[index]);
                if let Action::Workflow(_) = step.action {
                    endings.insert(inner_names[index].as_str(), endings::of_inner_approval());
                }
            }
            approvals.leave(index, step.as_ref());
            steps.push((index, name.clone(), step));
            endings.insert(name.as_str(), ending);
        }

        self.check_rollout_key(&input);
        let result = self.output(&Names::of_steps(&endings).with("input", input));
        self.check_prices(
            workflow.budget,
            self.uses.models.iter(),
            workflow.keys.budget.as_ref(),
        );
        steps.sort_by_key(|(index, ..)| *index);
        let steps = steps
            .into_iter()
            .map(|(_, name, step)| Some((name, step?)))
            .collect::<Option<_>>()?;
        let children = self.uses.workflows.iter();
        let children = children.map(|(name, child)| (name.clone(), Arc::clone(&child.graph.root)));
        let pinned = Graph::new(Arc::clone(workflow), children.collect());
        let mut plan = Plan::new(pinned, steps, graph.order, result, self.uses);
        plan.unreported_gates = approvals.unreported();
        Some(plan)
    }

    /// A step without its edges, and how it can end.
    fn step<'s>(
        &mut self,
        written: &'s WrittenStep,
        mut names: Names<'_>,
        approvals: &Approvals<'_>,
        index: usize,
        gate_names: Vec<&'s str>,
    ) -> (Option<Step>, StepType<'s>) {
        let options = &written.options;
        if let Some(when) = &options.when {
            when.type_of(&names, self.report);
            names = names.when(when);
        }
        let items = options
            .for_each
            .as_ref()
            .map(|each| each.list.as_list(&names, self.report));
        if let Some(items) = &items {
            names = names
                .with("item", items.item())
                .with("index", Type::position_in(items));
        }
        let (action, result) = self.action(written, &names).unzip();
        let result = result.unwrap_or_else(Type::invalid);
        if let Some(repeat) = &options.repeat {
            repeat.until.type_of(
                &actions::with_previous(written, &names, &result).with("output", result.clone()),
                self.report,
            );
        }
        let models = std::mem::take(&mut self.models);
        self.check_prices(options.budget, models.iter(), Some(&written.span));
        self.uses.models.extend(models);
        let step = action
            .zip(written.task.as_ref())
            .map(|(action, task)| Step {
                approvals: approvals.upstream(index),
                approvals_given: approvals.given_before(index, &names),
                most_items: items.as_ref().map_or(Some(1), |items| items.length().1),
                ..Step::new(written, task.kind(), action)
            });
        (
            step,
            endings::of(options, result, items.as_ref(), gate_names),
        )
    }

    fn check_rollout_key(&self, input: &Type) {
        let Some(key) = &self.workflow.rollout_key else {
            return;
        };
        let expressions = key.expressions();
        if expressions.iter().any(|it| it.mentions("input"))
            && expressions.iter().all(|it| it.step_reads().is_empty())
        {
            key.typed(&Names::default().with("input", input.clone()), self.report);
        } else {
            let error = Diagnostic::error(
                Code::InvalidValue,
                "a `rollout_key` must be made of the `input` alone",
                &key.span,
            );
            self.report
                .add(error.help("write, for example, `rollout_key: ${{ input.customer }}`"));
        }
    }

    fn output(&self, names: &Names<'_>) -> Type {
        let Workflow {
            output,
            output_schema,
            keys,
            ..
        } = &**self.workflow;
        let reader = output_schema
            .as_ref()
            .map(|schema| (schema, "the workflow's `output_schema`".to_owned()));
        let given = output
            .as_ref()
            .map(|output| self.edge(output, reader, &[], names));
        let refuses_null = output_schema
            .as_ref()
            .is_some_and(|schema| schema.validate(&().into()).is_err());
        if let (None, true, Some(promise)) = (&given, refuses_null, &keys.output_schema) {
            self.report.add(Diagnostic::error(
                Code::MissingKey,
                "the workflow has an `output_schema`, but no `output`",
                promise,
            ));
        }
        output_schema
            .as_ref()
            .map(Type::written_by)
            .or(given)
            .unwrap_or_else(Type::null)
    }

    /// Types a formula, and holds it to the schema of its reader, if it has one. `supplied`
    /// properties come from elsewhere.
    fn edge(
        &self,
        formula: &Formula,
        reader: Option<(&Schema, String)>,
        supplied: &[&str],
        names: &Names<'_>,
    ) -> Type {
        let typed = formula.typed(names, self.report);
        if let Some((schema, name)) = reader {
            Reader {
                schema,
                name,
                supplied,
                names,
                report: self.report,
            }
            .check(&typed);
        }
        typed.of
    }

    /// The same for an input, whose schema's defaults are filled in for what the formula leaves
    /// out.
    fn input_edge(
        &self,
        formula: &Formula,
        reader: Option<(&Schema, String)>,
        supplied: &[&str],
        names: &Names<'_>,
    ) {
        match reader {
            Some((schema, name)) => self.edge(
                formula,
                Some((&schema.for_callers(), name)),
                supplied,
                names,
            ),
            None => self.edge(formula, None, supplied, names),
        };
    }

    fn check_prices<'m>(
        &self,
        budget: Option<crate::Budget>,
        models: impl Iterator<Item = &'m String>,
        place: Option<&Span>,
    ) {
        let Some(place) = place.filter(|_| budget.is_some_and(|budget| budget.usd.is_some()))
        else {
            return;
        };
        for model in models.filter(|model| self.settings.is_unpriced(model)) {
            let error = Diagnostic::error(
                Code::MissingKey,
                format!("a `usd` budget cannot be kept, since the model `{model}` has no `price`"),
                place,
            );
            self.report.add(
                error.help("give it `price: {input, output}`, in US dollars for a million tokens"),
            );
        }
    }
}

/// A schema that could not be read has been reported.
fn unschemed_input(workflow: &Workflow) -> Type {
    if workflow.keys.input_schema.is_some() {
        Type::invalid()
    } else {
        Type::unknown()
    }
}
