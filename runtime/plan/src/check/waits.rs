//! Checking the steps that wait for a person, an event or a time, and the keys that they match by.

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;
use stipule_source::{Code, Diagnostic, Report};

use super::checker::{Checker, with_previous};
use super::edge::Reader;
use crate::expression::{Formula, TypeEnv};
use crate::workflow::WrittenStep;
use crate::{Action, EventWait, Review, Sleep, key_text};

impl Checker<'_> {
    pub(super) fn check_approval(
        &self,
        review: &Review,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> (Action, Type) {
        let text = Type::scalar(Kinds::STRING);
        let mut fields = vec![("by", text.clone()), ("note", text.or(Type::null()))];
        if let Some(edit) = &review.edit {
            fields.push(("value", Type::of_schema(&edit.schema)));
        }
        let result = Type::record(fields);
        let env = with_previous(step, env, &result);

        self.check_edge(&step.input, None, &env);
        if let Some(show) = &review.show {
            self.check_edge(show, None, &env);
        }
        if let Some(edit) = &review.edit {
            let reader = Reader::new(&edit.schema, "the `schema` of `edit`");
            self.check_edge(&edit.value, Some(reader), &env);
        }
        (Action::Approval(Box::new(review.clone())), result)
    }

    pub(super) fn check_wait(
        &self,
        wait: &EventWait,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> (Action, Type) {
        let result = match &wait.schema {
            Some(schema) => Type::of_schema(schema),
            None => Type::unknown(),
        };
        check_key(&step.input, &with_previous(step, env, &result), self.report);

        if wait.schema.as_ref().is_some_and(Schema::has_files) {
            let message = "an event cannot carry a file, but this step's `schema` has one";
            let help = "send the file's address in the event, and fetch it in a `call` step";
            let error = Diagnostic::error(Code::InvalidValue, message, &step.span);
            self.report.add(error.help(help));
        }
        (Action::Wait(Box::new(wait.clone())), result)
    }

    pub(super) fn check_sleep(
        &self,
        sleep: Sleep,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> (Action, Type) {
        let (name, help) = match sleep {
            Sleep::For => (
                "a duration",
                "give it a unit, as in `\"${{ input.minutes }}m\"`",
            ),
            Sleep::Until => (
                "a time",
                "compute one, as in `run.started_at | date_add('2h')`",
            ),
        };
        let env = with_previous(step, env, &Type::null());
        let typed = step.input.typed(&env, self.report);

        // The usual advice for a number, which is to convert it to a string, would not help here.
        if typed.value_type.kinds().overlaps(Kinds::NUMBER)
            && !typed.value_type.kinds().overlaps(Kinds::STRING)
        {
            let message = format!("`sleep` needs {name}, but this is a number");
            let error = Diagnostic::error(Code::Mismatch, message, &step.input.span);
            self.report.add(error.help(help));
        } else if let Some(reader) = reader_of(json!("string"), name) {
            reader.check(&typed, &env, self.report);
        }
        (Action::Sleep(sleep), Type::null())
    }

    pub(super) fn check_concurrency_key(&self, key: &Formula, input: &Type) {
        let expressions = key.expressions();
        if expressions.iter().any(|part| !part.step_reads().is_empty()) {
            let message = "the `key` of `concurrency` must be computed from `input` only, since \
                           no step runs before the run has its turn";
            let error = Diagnostic::error(Code::InvalidValue, message, &key.span);
            self.report.add(error);
            return;
        }

        let env = TypeEnv::default().with("input", input.clone());
        check_key(key, &env, self.report);
    }
}

/// Proves that a formula gives a key.
pub(super) fn check_key(key: &Formula, env: &TypeEnv<'_>, report: &Report) {
    let typed = key.typed(env, report);

    if let Some(constants) = typed.value_type.constants()
        && let [only] = constants.as_slice()
        && let Err(reason) = key_text(only)
    {
        report.add(Diagnostic::error(Code::Mismatch, reason, &key.span));
        return;
    }
    if let Some(reader) = reader_of(json!(["string", "number"]), "a `key`") {
        reader.check(&typed, env, report);
    }
}

fn reader_of(types: Value, name: &str) -> Option<Reader<'static>> {
    let schema = Schema::new(json!({"type": types})).ok()?;
    Some(Reader::new(&schema, name))
}
