//! Checking what a trigger makes of its firings.

use stipule_contracts::types::Type;
use stipule_source::{Code, Report, Span};

use super::edge::Reader;
use super::flow;
use super::waits::check_key;
use crate::expression::{Formula, TypeEnv};
use crate::{Plan, TriggerMapping};

impl TriggerMapping {
    /// Reports the mistakes in its expressions. `firing` is the type of `trigger`.
    pub fn check(&self, firing: &Type, report: &Report) {
        self.check_types(self.with.as_ref(), None, firing, report);
    }

    /// Reports the mistakes in its expressions, proves that `with` fits a workflow, and checks the
    /// workflow's flows with that input untrusted. `span` is the place of the trigger `name`.
    ///
    /// Returns the capabilities that pass the flow check only because policy asks for approval.
    pub fn check_for_workflow(
        &self,
        name: &str,
        firing: &Type,
        plan: &Plan,
        span: &Span,
        report: &Report,
    ) -> Vec<String> {
        let nothing = Formula::empty(span);
        let with = self.with.as_ref().unwrap_or(&nothing);
        let reader = plan.input_schema.as_ref().map(|schema| {
            Reader::of_input(schema, format!("the input of the workflow `{}`", plan.name))
        });
        self.check_types(Some(with), reader, firing, report);

        let expressions = with.expressions();
        if !expressions.iter().any(|part| part.mentions("trigger")) {
            return plan.flows_needing_approval.clone();
        }
        flow::check_triggered(plan, name, report)
    }

    fn check_types(
        &self,
        with: Option<&Formula>,
        reader: Option<Reader<'_>>,
        firing: &Type,
        report: &Report,
    ) {
        let found = Report::default();
        let mut env = TypeEnv::default()
            .with("trigger", firing.clone())
            .with("vars", Type::unknown());

        if let Some(when) = &self.when {
            when.type_of(&env, &found);
            env = env.when(when);
        }
        if let Some(with) = with {
            let typed = with.typed(&env, &found);
            if let Some(reader) = reader {
                reader.check(&typed, &env, &found);
            }
        }
        if let Some(key) = &self.key {
            check_key(key, &env, &found);
        }

        // Nobody can give a webhook's body a type, so such a warning could never be heeded. The
        // value is validated when the trigger fires.
        for diagnostic in found.finish() {
            if diagnostic.code != Code::Unproved {
                report.add(diagnostic);
            }
        }
    }
}
