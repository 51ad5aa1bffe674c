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
        let name = match sleep {
            Sleep::For => "a duration",
            Sleep::Until => "a time",
        };
        let reader = reader_of(json!("string"), name);
        let env = with_previous(step, env, &Type::null());
        self.check_edge(&step.input, reader, &env);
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

    // `when` takes an expression without braces, so it is easy to leave them out here too.
    if let Some(expression) = key.as_expression()
        && !expression.text().contains("${{")
        && let Some((root, _)) = expression.text().split_once('.')
        && ["input", "steps", "item", "run", "trigger"].contains(&root)
    {
        let text = expression.text();
        let message = format!("this key is the text `{text}`, and so is the same for every run");
        let error = Diagnostic::error(Code::InvalidValue, message, &key.span);
        report.add(error.help(format!("write `\"${{{{ {text} }}}}\"`")));
    }
}

fn reader_of(types: Value, name: &str) -> Option<Reader<'static>> {
    let schema = Schema::new(json!({"type": types})).ok()?;
    Some(Reader::new(&schema, name))
}
