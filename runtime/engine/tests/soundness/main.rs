//! Tests that a workflow which passes `check` with no diagnostic never fails on a type, whatever
//! its input and its models' answers are.
#![cfg(test)]

mod expressions;
#[path = "../support/mod.rs"]
mod support;
mod values;

use std::collections::HashSet;
use std::sync::Arc;

use expressions::{paths_in, random_expression};
use fastrand::Rng;
use serde_json::{Value, json};
use stipule_engine::event::Fact;
use stipule_engine::{Effect, Failure, FailureKind, Machine};
use stipule_plan::Plan;
use support::{NOW, plans, run_header, text_reply, turn_finished};
use values::{random_object_schema, random_schema, valid_value};

const DEFAULT_WORKFLOWS: u64 = 60;
const RUNS_PER_WORKFLOW: usize = 25;
const STEPS_TO_TRY: usize = 12;
const READERS_TO_TRY: u8 = 6;

fn pick<T: Clone>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())].clone()
}

/// A workflow that is grown one step at a time, and keeps only the steps that pass the check.
struct RandomWorkflow {
    workflow: Value,
    skills: Value,
    /// The plan of the workflow, once it has a step.
    plan: Option<Arc<Plan>>,
    /// The paths that the next step can read.
    paths: Vec<String>,
    /// The conditions that the next step's `when` can test.
    conditions: Vec<String>,
}

impl RandomWorkflow {
    fn generate(random: &mut Rng) -> Self {
        let input_schema = random_object_schema(random, 2);
        let mut grown = Self {
            paths: paths_in("input", &input_schema),
            workflow: json!({"input_schema": input_schema, "steps": {}}),
            skills: json!({}),
            plan: None,
            conditions: Vec::new(),
        };
        for index in 0..STEPS_TO_TRY {
            grown.try_random_step(random, &format!("s{index}"));
        }
        grown
    }

    fn try_random_step(&mut self, random: &mut Rng, name: &str) {
        let mut step = json!({});
        if random.u8(..3) == 0 {
            step["when"] = self.random_condition(random).into();
        }

        let mut paths = self.paths.clone();
        if let Some(list) = pick(random, &self.paths).strip_suffix("[0]") {
            step["for_each"] = format!("${{{{ {list} }}}}").into();
            let loop_paths = ["item", "item", "item.a", "index"];
            paths = loop_paths.into_iter().map(str::to_owned).collect();
        }
        let formula = format!("${{{{ {} }}}}", random_expression(random, &paths, 2));

        let mut value_step = step.clone();
        value_step["value"] = formula.as_str().into();
        if !self.keep_if_proved(name, &value_step) {
            return;
        }

        // The expression is sound by itself. Now look for a skill that it is said to fit.
        step["skill"] = name.into();
        step["with"] = json!({"v": formula});
        step["on_error"] = pick(random, &["fail", "fail", "continue"]).into();
        let output_schema = self.try_readers(random, name, &step).unwrap_or_default();

        let output = format!("steps.{name}.output");
        self.paths.extend(paths_in(&output, &output_schema));
        let succeeded = format!("steps.{name}.status == 'succeeded'");
        self.conditions.push(succeeded);
    }

    /// Returns a new or an earlier condition, or its opposite.
    fn random_condition(&mut self, random: &mut Rng) -> String {
        let new_condition = random_expression(random, &self.paths, 1);
        self.conditions.push(new_condition);

        let negation = pick(random, &["", "", "not "]);
        let condition = pick(random, &self.conditions);
        format!("{negation}({condition})")
    }

    /// Tries a step with skills that take random schemas. If one passes, returns its output schema.
    fn try_readers(&mut self, random: &mut Rng, name: &str, step: &Value) -> Option<Value> {
        let output_schema = random_object_schema(random, 1);
        for attempt in 0..READERS_TO_TRY {
            self.skills[name] = json!({
                "input_schema": {
                    "type": "object",
                    "required": ["v"],
                    "properties": {"v": random_schema(random, attempt % 2)},
                },
                "output_schema": output_schema,
            });
            if self.keep_if_proved(name, step) {
                return Some(output_schema);
            }
        }
        None
    }

    /// Adds or replaces a step if the workflow then has no diagnostic. Returns whether it has.
    fn keep_if_proved(&mut self, name: &str, step: &Value) -> bool {
        let mut workflow = self.workflow.clone();
        workflow["steps"][name] = step.clone();

        let (plan, diagnostics) = plans::check(&workflow, &json!({"skills": self.skills}));
        if !diagnostics.is_empty() {
            return false;
        }
        self.workflow = workflow;
        self.plan = plan;
        true
    }
}

/// Runs a plan with random answers and some outages. Returns every failure that is not an outage.
fn unexpected_failures(random: &mut Rng, plan: &Arc<Plan>, input: Value) -> Vec<Failure> {
    let mut machine = Machine::start(Arc::clone(plan), run_header(plan, input), &[], NOW);
    let mut failures = Vec::new();
    let mut in_flight = Vec::new();
    let mut asked = HashSet::new();

    loop {
        let transition = machine.take_transition();
        for event in transition.events {
            if let Fact::Failed { failure, .. } = event.fact
                && failure.kind != FailureKind::Provider
            {
                failures.push(failure);
            }
        }
        in_flight.extend(transition.effects);
        let Some(Effect::Turn(turn)) = in_flight.pop() else {
            return failures;
        };

        let schema = turn.request.schema.as_ref().unwrap();
        let is_repair = !asked.insert(turn.path.clone());
        let reply = match valid_value(random, schema) {
            Some(answer) if random.u8(..5) > 0 => {
                // An answer with only undeclared properties goes back for repair, and this model
                // then leaves them out.
                if is_repair {
                    Ok(text_reply(schema.admit(answer).unwrap()))
                } else {
                    Ok(text_reply(answer))
                }
            }
            _ => Err(Failure::new(FailureKind::Provider, "down")),
        };
        machine.decide(turn_finished(turn.path, reply), NOW);
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "a longer search can be asked for"
)]
fn workflow_count() -> u64 {
    match std::env::var("SOUNDNESS_WORKFLOWS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => DEFAULT_WORKFLOWS,
    }
}

#[test]
fn what_check_proves_does_not_fail_on_a_type() {
    let workflow_count = workflow_count();
    let mut proved_edges = 0;

    for seed in 0..workflow_count {
        let random = &mut Rng::with_seed(seed);
        let generated = RandomWorkflow::generate(random);
        let Some(plan) = &generated.plan else {
            continue;
        };
        proved_edges += plan.uses.skills.len() as u64;

        for _ in 0..RUNS_PER_WORKFLOW {
            let Some(input) = valid_value(random, plan.input_schema.as_ref().unwrap()) else {
                continue;
            };

            let failures = unexpected_failures(random, plan, input.clone());

            assert!(
                failures.is_empty(),
                "seed {seed}: {failures:?}\non {input}\nin {}\nwith {}",
                generated.workflow,
                generated.skills
            );
        }
    }

    println!("{proved_edges} edges were proved");
    assert!(
        proved_edges > workflow_count / 2,
        "only {proved_edges} edges were proved, so little was tested"
    );
}
