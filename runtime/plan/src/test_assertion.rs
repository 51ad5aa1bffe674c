//! Checks the names that an assertion of a workflow's test reads.

use stipule_contracts::types::Type;
use stipule_source::Report;

use crate::expression::{Expression, StepType, StepTypes, TypeEnv};
use crate::{Action, Plan, Step};

impl Plan {
    /// Reports each name in a test's assertion that a run of this plan cannot have. Such a name
    /// would read as null, so the assertion could hold by mistake.
    pub fn check_test_assertion(&self, assertion: &Expression, report: &Report) {
        let mut steps = StepTypes::default();
        for (name, step) in &self.steps {
            let statuses = ["succeeded", "failed", "skipped", "waiting", "pending"];
            let endings = Type::record([
                ("status", Type::union(statuses.map(Type::constant))),
                ("output", output_type(step)),
                ("error", Type::unknown()),
                ("errors", Type::unknown()),
            ]);
            let step_type = StepType {
                endings,
                when: None,
                gates: Vec::new(),
            };
            steps.insert(name.clone(), step_type);
        }

        let input = match &self.input_schema {
            Some(schema) => Type::input_of(schema),
            None => Type::unknown(),
        };
        let env = TypeEnv::of_steps(&steps)
            .with("input", input)
            .with("output", self.result.clone())
            .with("status", Type::unknown())
            .with("error", Type::unknown())
            .with("calls", Type::unknown())
            .with("run", Type::unknown());
        assertion.check_names(&env, report);
    }
}

/// Returns the type of a step's output, as far as a contract states it.
fn output_type(step: &Step) -> Type {
    if step.options.for_each.is_some() {
        return Type::unknown();
    }
    match &step.action {
        Action::Skill(skill) => skill.output(),
        Action::Call(grant) => match &grant.contract.output_schema {
            Some(schema) => Type::of_schema(schema),
            None => Type::unknown(),
        },
        Action::Workflow(child) => child.result.clone(),
        _ => Type::unknown(),
    }
}
