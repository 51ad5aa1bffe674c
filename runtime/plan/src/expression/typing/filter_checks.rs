//! Checking the subject and the arguments of a filter.

use serde_json::{Value, json};
use stipule_contracts::file::{FILE_KEY, has_text};
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;
use stipule_source::{Code, Diagnostic};

use super::computed::{computed, shapes};
use super::data_filters::{date_formats, known_values};
use super::filters::{FilterCall, ResultType};
use super::typer::Typer;
use super::{TypeEnv, parts};
use crate::expression::EvalError;
use crate::expression::eval::Evaluator;
use crate::expression::filters::{Argument, Filter, FilterId, Invocation};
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
        if let Some(error) = self.check_known_arguments(&call, arguments) {
            return self.fail(error);
        }
        if let Some(error) = self.try_on_samples(&call, subject, arguments) {
            return self.fail(error);
        }

        let result = match filter.id {
            FilterId::Sum => self.check_sum(&call, subject, env),
            FilterId::Text | FilterId::Sha256 => self.check_file(&call, subject),
            FilterId::ToCsv => self.check_rows(&call, subject, arguments, env),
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

    /// Checks that each object that the subject can be is a file, and for `text`, that it can have
    /// text.
    fn check_file(&self, call: &FilterCall, subject: &Expr) -> ResultType {
        let name = call.filter.name;
        let quoted = self.quote(subject);
        let refuse = |message: String, help: &str| {
            let error = self.error(Code::WrongOperand, message, &subject.range);
            ResultType::Exactly(self.fail(error.help(help)))
        };

        let mut is_proved = true;
        for shape in shapes(&call.subject) {
            if !shape.kinds().overlaps(Kinds::OBJECT) {
                continue;
            }
            let Some(object) = shape.as_object() else {
                is_proved = false;
                continue;
            };
            match object.fields.get(FILE_KEY) {
                Some(key) => is_proved &= key.required,
                None if object.rest.is_some() => is_proved = false,
                None => {
                    let message = format!("`{name}` expects a file, but {quoted} is not one");
                    return refuse(message, "for an object as text, write `| tojson`");
                }
            }
        }
        if !is_proved && !self.has_warned_unproved() {
            let message = format!("cannot prove that {quoted} is a file");
            let help =
                "give it `type: file` in a schema; without that, it is checked only at run time";
            self.warn(Code::Unproved, message, &subject.range, help);
        }

        if call.filter.id == FilterId::Text
            && let Some(media_types) = parts::field(&call.subject, "media_type").constants()
            && !media_types.is_empty()
            && !media_types
                .iter()
                .any(|name| name.as_str().is_some_and(has_text))
        {
            let message = format!("`text` expects a text file or a PDF, but {quoted} is neither");
            return refuse(message, "to read an image, give it to a skill");
        }
        call.result()
    }

    /// Checks that the items of `to_csv` are rows, and that they can have the columns that it
    /// names.
    fn check_rows(
        &self,
        call: &FilterCall,
        subject: &Expr,
        arguments: &[Argument<Expr>],
        env: &TypeEnv<'_>,
    ) -> ResultType {
        let item = parts::as_list(&call.subject).item();
        let items = Expr::stand_in(subject.range.clone());
        let kinds = Kinds::OBJECT.or(Kinds::LIST);
        let row = self.require(&items, item, kinds, "`to_csv`, for each item,", env);
        if row.is_invalid() {
            return ResultType::Exactly(row);
        }

        if row.kinds() == Kinds::OBJECT
            && let Some(columns) = call.filter.given(arguments, "columns")
            && let Some(names) = call.column_names()
        {
            let element = Expr::new(Kind::Name(ELEMENT.to_owned()), columns.range.clone());
            for name in names {
                self.property(&element, row.clone(), &name, columns, env);
            }
        }
        call.result()
    }

    /// Returns the first mistake in an argument whose values are known, such as a pattern.
    fn check_known_arguments(
        &self,
        call: &FilterCall,
        arguments: &[Argument<Expr>],
    ) -> Option<Diagnostic> {
        for (written, given) in arguments.iter().zip(&call.arguments) {
            let Some(check) = call.filter.parameters[given.parameter].check else {
                continue;
            };
            for value in known_values(&given.value) {
                if let Err(error) = check(&value) {
                    let range = &written.value.range;
                    return Some(self.error(Code::WrongOperand, error.to_string(), range));
                }
            }
        }
        None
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
            | FilterId::DateAdd
            | FilterId::DateDiff
            | FilterId::DateFormat
            | FilterId::FromCsv
            | FilterId::FromJson
            | FilterId::RegexReplace
            | FilterId::RegexSearch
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

    let subject_guesses = match call.filter.id {
        FilterId::DateAdd | FilterId::DateDiff | FilterId::DateFormat => {
            if date_formats(&call.subject).contains(&Some("date")) {
                vec![json!("2000-01-01")]
            } else {
                vec![json!("2000-01-01T00:00:00Z")]
            }
        }
        FilterId::FromCsv | FilterId::FromJson => Vec::new(),
        _ => one_of_each_kind.to_vec(),
    };

    let subjects = samples(&call.subject, &subject_guesses)?;
    let mut arguments = Vec::new();
    for argument in &call.arguments {
        arguments.push(argument.with(samples(&argument.value, argument_guesses)?));
    }

    let evaluator = Evaluator::new("");
    for round in 0..one_of_each_kind.len() {
        let subject = subjects[round % subjects.len()];
        let given: Vec<_> = arguments
            .iter()
            .map(|samples| samples.with(samples.value[round % samples.value.len()]))
            .collect();
        let invocation = Invocation {
            filter: call.filter,
            subject,
            arguments: &given,
            evaluator: &evaluator,
            scope: &Value::Null,
        };
        if let Err(error) = invocation.run() {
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
