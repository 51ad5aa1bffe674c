//! Checking the subject and the arguments of a filter.

use serde_json::{Value, json};
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;
use stipule_source::{Code, Diagnostic};

use super::computed::computed;
use super::filters::{FilterCall, ResultType};
use super::typer::Typer;
use super::{TypeEnv, parts};
use crate::expression::EvalError;
use crate::expression::filters::{Argument, Filter, FilterId};
use crate::expression::tree::{ELEMENT, Expr, Kind};

impl Typer<'_> {
    pub(super) fn filter(
        &self,
        filter: &'static Filter,
        subject: &Expr,
        arguments: &[Argument<Expr>],
        env: &TypeEnv<'_>,
    ) -> Type {
        let call = self.filter_call(filter, subject, arguments, env);
        let operands = call.operands();
        if operands.iter().any(Type::is_invalid) {
            return Type::invalid();
        }
        if let Some(error) = self.try_on_samples(&call, subject, arguments) {
            return self.fail(error);
        }

        let result = match filter.id {
            FilterId::Sum => self.check_sum(&call, subject, env),
            FilterId::Join => {
                self.warn_of_null_items(&call.subject, subject);
                call.result()
            }
            _ => call.result(),
        };
        match result {
            ResultType::Exactly(result) => result,
            ResultType::Within(bound) => computed(operands, bound, rebuild(filter, arguments)),
        }
    }

    /// Checks that the subject and each argument are of the kinds that the filter takes.
    fn filter_call(
        &self,
        filter: &'static Filter,
        subject: &Expr,
        arguments: &[Argument<Expr>],
        env: &TypeEnv<'_>,
    ) -> FilterCall {
        let name = format!("`{}`", filter.name);
        let mut call = FilterCall {
            filter,
            subject: self.expect(subject, filter.subject, &name, env),
            arguments: Vec::new(),
        };

        for argument in arguments {
            let parameter = &filter.parameters[argument.parameter];
            let operation = format!("the `{}` of {name}", parameter.name);
            let given = self.expect(&argument.value, parameter.kinds, &operation, env);
            call.arguments.push(argument.with(given));

            if parameter.is_attribute() {
                self.check_attributes(&call.subject, &argument.value, env);
            }
        }
        call
    }

    /// Checks that each item has the properties that `sort` and its kin are to look at.
    fn check_attributes(&self, list: &Type, attribute: &Expr, env: &TypeEnv<'_>) {
        let Some(paths) = attribute.as_str() else {
            return;
        };
        let item = parts::as_list(list).item();
        let element = Expr::new(Kind::Name(ELEMENT.to_owned()), attribute.range.clone());

        for path in paths.split(',') {
            let mut owner = item.clone();
            for key in path.trim().split('.') {
                let is_index = key.parse::<usize>().is_ok();
                if is_index {
                    break;
                }
                owner = self.property(&element, owner, key, attribute, env);
            }
        }
    }

    fn check_sum(&self, call: &FilterCall, subject: &Expr, env: &TypeEnv<'_>) -> ResultType {
        let item = parts::as_list(&call.subject).item();
        let items = Expr::stand_in(subject.range.clone());
        let item = self.require(&items, item, Kinds::NUMBER, "`sum`, for each item,", env);
        ResultType::of_sum(item)
    }

    fn warn_of_null_items(&self, list: &Type, subject: &Expr) {
        if !parts::has_null(&parts::as_list(list).item()) {
            return;
        }

        let quoted = self.quote(subject);
        let message =
            format!("an item of {quoted} may be null, which would be written as \"null\"");
        let help = "remove the null items with `| select`";
        self.warn(Code::NullInText, message, &subject.range, help);
    }

    /// Some filters refuse values of the right kinds, as `%d` refuses a fraction. This runs them on
    /// a few values, and returns the first failure.
    fn try_on_samples(
        &self,
        call: &FilterCall,
        subject: &Expr,
        arguments: &[Argument<Expr>],
    ) -> Option<Diagnostic> {
        let id = call.filter.id;
        if !can_refuse_values(id) {
            return None;
        }
        if id == FilterId::Format && call.subject.constants().is_none() {
            self.warn_unproved(subject, Kinds::STRING);
            return None;
        }

        let error = first_failure(call)?;
        let culprit = match arguments.last() {
            Some(last) => &last.value,
            None => subject,
        };
        Some(self.error(Code::WrongOperand, error.to_string(), &culprit.range))
    }
}

fn can_refuse_values(id: FilterId) -> bool {
    matches!(
        id,
        FilterId::Format
            | FilterId::Round
            | FilterId::Indent
            | FilterId::Slice
            | FilterId::Batch
            | FilterId::DictSort
            | FilterId::Truncate
    )
}

/// Runs a filter on samples of its operands, if each has some.
fn first_failure(call: &FilterCall) -> Option<EvalError> {
    let one_of_each_kind = [
        json!("a"),
        json!(1),
        json!(0.5),
        json!(true),
        json!([1]),
        json!({"a": 1}),
    ];
    // The arguments of `format` are data. All others are settings, which cannot be guessed.
    let argument_guesses: &[Value] = match call.filter.id {
        FilterId::Format => &one_of_each_kind,
        _ => &[],
    };

    let subjects = samples(&call.subject, &one_of_each_kind)?;
    let mut arguments = Vec::new();
    for argument in &call.arguments {
        arguments.push(argument.with(samples(&argument.value, argument_guesses)?));
    }

    for round in 0..one_of_each_kind.len() {
        let subject = subjects[round % subjects.len()];
        let given: Vec<_> = arguments
            .iter()
            .map(|samples| samples.with(samples.value[round % samples.value.len()]))
            .collect();
        if let Err(error) = call.filter.run(subject, &given) {
            return Some(error);
        }
    }
    None
}

/// Returns a type's constants, or else the `guesses` that are of its kinds. The list is not empty.
fn samples<'a>(value_type: &'a Type, guesses: &'a [Value]) -> Option<Vec<&'a Value>> {
    let samples = value_type.constants().unwrap_or_else(|| {
        let kinds = value_type.kinds();
        guesses.iter().filter(|guess| kinds.admits(guess)).collect()
    });

    if samples.is_empty() {
        return None;
    }
    Some(samples)
}

/// Returns a function that makes the same call with other operands, the subject first.
fn rebuild(
    filter: &'static Filter,
    arguments: &[Argument<Expr>],
) -> impl Fn(Vec<Expr>) -> Option<Kind> + use<> {
    let slots: Vec<Argument<()>> = arguments.iter().map(|given| given.with(())).collect();

    move |operands| {
        let mut operands = operands.into_iter();
        let subject = Box::new(operands.next()?);
        let filled = slots.iter().zip(operands);
        let arguments = filled.map(|(slot, value)| slot.with(value)).collect();
        Some(Kind::Filter(filter, subject, arguments))
    }
}
