//! Going through an expression's tree to find its type.

use std::cell::Cell;
use std::ops::Range;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Field, Keywords, List, Object, Type, Variant};
use stipule_source::{Code, Diagnostic, Excerpt, Report, json};

use super::bounds::Length;
use super::computed::vague;
use super::{TypeEnv, narrow, parts};
use crate::expression::names::unknown_name;
use crate::expression::placeholders::Dialect;
use crate::expression::tree::{ELEMENT, Expr, Kind};

/// How much of an expression a message quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// Finds the types of the nodes of one text, and reports their mistakes.
pub(super) struct Typer<'a> {
    pub source: &'a Excerpt,
    pub report: &'a Report,
    pub dialect: Dialect,
    has_warned_unproved: Cell<bool>,
}

impl<'a> Typer<'a> {
    pub(super) fn new(source: &'a Excerpt, report: &'a Report) -> Self {
        Self {
            source,
            report,
            dialect: Dialect::Workflow,
            has_warned_unproved: Cell::new(false),
        }
    }

    /// Returns the type of a node. It has a case for each one in `Evaluator::eval`.
    pub(super) fn infer(&self, expr: &Expr, env: &TypeEnv<'_>) -> Type {
        match &expr.kind {
            Kind::Literal(value) => {
                self.check_plain_text(expr, env);
                Type::constant(value.clone())
            }
            Kind::Name(name) => match env.get(name) {
                Some(value_type) => value_type,
                None => self.unknown_name(name, expr, env),
            },
            Kind::Step(name, part) => match env.step(name) {
                Some(endings) => parts::field(&endings, part.name()),
                None => self.unknown_name("steps", expr, env),
            },
            Kind::Index(subject, key) => self.index(subject, key, env),
            Kind::Slice(subject, bounds) => self.slice(subject, bounds, env),
            Kind::List(items) => {
                let items = items.iter().map(|item| self.infer(item, env));
                Type::list(List::exactly(items.collect()))
            }
            Kind::Object(entries) => self.object(entries, env),
            Kind::Text(parts) => self.text(parts, env),
            Kind::Not(operand) | Kind::Is(operand, _) => {
                boolean_unless_invalid(&[self.infer(operand, env)])
            }
            Kind::And(operands) => self.short_circuit(operands, StopsAt::False, env),
            Kind::Or(operands) => self.short_circuit(operands, StopsAt::True, env),
            Kind::Arithmetic(first, rest) => self.arithmetic(first, rest, env),
            Kind::Compare(first, rest) => self.comparisons(first, rest, env),
            Kind::If {
                test,
                then,
                otherwise,
            } => self.conditional(test, then, otherwise, env),
            Kind::Default(value, fallback) => self.or_default(value, fallback, env),
            Kind::Map { list, each } => self.map(list, each, env),
            Kind::Select { list, test } => self.select(list, test, env),
            Kind::Filter(filter, subject, arguments) => {
                let result = self.filter(filter, subject, arguments, env);
                match env.truth_of(expr) {
                    Some(holds) => narrow::by_truth(&result, holds),
                    None => result,
                }
            }
            Kind::Malformed(_) => Type::unknown(),
        }
    }

    /// Returns the type of a node that must be of the `wanted` kinds. `operation` is what a message
    /// calls the thing that takes it.
    pub(super) fn expect(
        &self,
        expr: &Expr,
        wanted: Kinds,
        operation: &str,
        env: &TypeEnv<'_>,
    ) -> Type {
        self.require(expr, self.infer(expr, env), wanted, operation, env)
    }

    /// Does what [`expect`](Self::expect) does, for a node whose type is known already.
    ///
    /// If a value of another kind can occur, that is an error, and the result is invalid. If one
    /// merely cannot be ruled out, that is a warning, and the result is the part that is wanted.
    pub(super) fn require(
        &self,
        expr: &Expr,
        actual: Type,
        wanted: Kinds,
        operation: &str,
        env: &TypeEnv<'_>,
    ) -> Type {
        if wanted.contains(actual.kinds()) {
            return actual;
        }

        let suspects = suspect_variants(&actual, wanted);
        let mut examples = suspects.examples().into_iter();
        let counterexample = examples.find(|example| !wanted.admits(example));

        let may_be_wanted = |variant: &Variant| variant.kinds().overlaps(wanted);
        if counterexample.is_none() && suspects.variants().iter().all(may_be_wanted) {
            self.warn_unproved(expr, wanted);
            return narrow::by_kinds(&actual, wanted);
        }

        let found = match &counterexample {
            Some(value) => Kinds::of(value),
            None => suspects.kinds(),
        };
        let message = format!(
            "{operation} expects {wanted}, but {} {}",
            self.quote(expr),
            describe_mismatch(actual.kinds(), found, wanted)
        );
        let mut error = self.error(Code::WrongOperand, message, &expr.range);
        if found == Kinds::NULL {
            error = error.help(null_advice(expr, env));
        }
        self.fail(error.counterexample(counterexample))
    }

    /// Returns the type of a node that is written into text, where null would read as a word.
    pub(super) fn infer_written(&self, expr: &Expr, env: &TypeEnv<'_>) -> Type {
        let value_type = self.infer(expr, env);
        if !parts::has_null(&value_type) || matches!(expr.kind, Kind::Literal(_)) {
            return value_type;
        }

        let quoted = self.quote(expr);
        let message = format!("{quoted} may be null, which would be written as \"null\"");
        let error = self
            .error(Code::NullInText, message, &expr.range)
            .help(null_advice(expr, env))
            .counterexample(Some(Value::Null));

        // It is an error only if the null comes from a step that was skipped or failed.
        let ignored = Report::default();
        let after_success =
            Typer::new(self.source, &ignored).infer(expr, &env.if_steps_succeed(expr));
        if parts::has_null(&after_success) {
            self.report.add(error.into_warning());
            return value_type;
        }
        self.fail(error)
    }

    /// Warns that a node may not be of the kinds that are wanted, but only once for each text.
    pub(super) fn warn_unproved(&self, expr: &Expr, wanted: Kinds) {
        if self.has_warned_unproved.get() {
            return;
        }
        self.has_warned_unproved.set(true);

        let message = format!("cannot prove that {} is {wanted}", self.quote(expr));
        let help = "give it a `type` in a schema; without one, it is checked only at run time";
        self.warn(Code::Unproved, message, &expr.range, help);
    }

    pub(super) fn has_warned_unproved(&self) -> bool {
        self.has_warned_unproved.get()
    }

    pub(super) fn error(&self, code: Code, message: String, range: &Range<usize>) -> Diagnostic {
        Diagnostic::error(code, message, &self.source.locate(range.clone()))
    }

    pub(super) fn warn(&self, code: Code, message: String, range: &Range<usize>, help: &str) {
        let warning = self.error(code, message, range).into_warning();
        self.report.add(warning.help(help));
    }

    /// Reports an error, and returns the type from which no further errors follow.
    pub(super) fn fail(&self, error: Diagnostic) -> Type {
        self.report.add(error);
        Type::invalid()
    }

    /// Returns the text of a node on one line, between backticks.
    pub(super) fn quote(&self, expr: &Expr) -> String {
        let text = self.source.text.get(expr.range.clone()).unwrap_or_default();
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        format!("`{}`", json::shorten(&line, MAX_QUOTED_CHARS))
    }

    fn unknown_name(&self, name: &str, expr: &Expr, env: &TypeEnv<'_>) -> Type {
        let span = self.source.locate(expr.range.clone());
        self.fail(unknown_name(name, &span, &env.visible_names()))
    }

    /// `or` gives the first operand that is true, and `and` the first that is not. Failing that,
    /// each gives its last.
    fn short_circuit(&self, operands: &[Expr], stops_at: StopsAt, env: &TypeEnv<'_>) -> Type {
        let decisive = stops_at == StopsAt::True;
        let mut env = env.clone();
        let mut results = Vec::new();
        let mut is_reached = true;

        for (index, operand) in operands.iter().enumerate() {
            let operand_type = self.infer(operand, &env);
            let is_last = index + 1 == operands.len();
            if is_reached && is_last {
                results.push(operand_type.clone());
            } else if is_reached {
                results.push(narrow::by_truth(&operand_type, decisive));
            }

            let always_decides = narrow::by_truth(&operand_type, !decisive).is_never();
            is_reached &= !always_decides;
            env.learn(operand, !decisive);
        }
        Type::union(results)
    }

    fn conditional(&self, test: &Expr, then: &Expr, otherwise: &Expr, env: &TypeEnv<'_>) -> Type {
        self.infer(test, env);
        let then = self.infer(then, &env.if_true(test));
        let otherwise = self.infer(otherwise, &env.if_false(test));
        then.or(otherwise)
    }

    fn or_default(&self, value: &Expr, fallback: &Expr, env: &TypeEnv<'_>) -> Type {
        let value_type = self.infer(value, env);
        let fallback = self.infer(fallback, &env.if_null(value));
        if value_type.kinds().contains(Kinds::NULL) {
            narrow::without_null(&value_type).or(fallback)
        } else {
            value_type
        }
    }

    fn map(&self, list: &Expr, each: &Expr, env: &TypeEnv<'_>) -> Type {
        let list = parts::as_list(&self.expect(list, Kinds::LIST, "`map`", env));
        let result = self.infer(each, &env.with(ELEMENT, list.item()));
        parts::list_of(result, Length::of_list(&list))
    }

    fn select(&self, list: &Expr, test: &Expr, env: &TypeEnv<'_>) -> Type {
        let list = parts::as_list(&self.expect(list, Kinds::LIST, "`select`", env));
        let inside = env.with(ELEMENT, list.item());
        self.infer(test, &inside);

        let kept = inside.if_true(test).get(ELEMENT);
        let length = Length::of_list(&list).or_shorter();
        parts::sublist(&list, kept.unwrap_or_else(Type::invalid), length)
    }

    fn object(&self, entries: &[(Expr, Expr)], env: &TypeEnv<'_>) -> Type {
        let mut types = Vec::new();
        for (key, value) in entries {
            types.push((self.infer(key, env), self.infer(value, env)));
        }

        if let Some(fields) = fields_with_known_keys(&types) {
            return object_type(fields, None);
        }
        let any_value = Type::union(types.into_iter().map(|(_, value)| value));
        vague(object_type(IndexMap::new(), Some(any_value)))
    }
}

/// The truth value of an operand at which `and` or `or` stops.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StopsAt {
    True,
    False,
}

/// Returns the type of a test of these operands.
pub(super) fn boolean_unless_invalid(operands: &[Type]) -> Type {
    if operands.iter().any(Type::is_invalid) {
        Type::invalid()
    } else {
        Type::boolean()
    }
}

/// Says how to keep a node from being null.
pub(super) fn null_advice(expr: &Expr, env: &TypeEnv<'_>) -> String {
    let Some(step) = env.step_that_may_not_succeed(expr) else {
        return "a missing value is null; add `| default(…)`, or check for null first".to_owned();
    };
    format!(
        "`{step}` may be skipped or fail, and its output is then null; add `| default(…)`, or test \
         `steps.{step}.status == 'succeeded'` first"
    )
}

/// Returns the variants that give reason to expect a value of a kind that is not wanted.
fn suspect_variants(actual: &Type, wanted: Kinds) -> Type {
    let is_suspect = |variant: &&Variant| match variant {
        _ if wanted.contains(variant.kinds()) => false,
        Variant::Unknown => !variant.kinds().overlaps(wanted),
        // A schema without a `type` describes some kinds and leaves the rest open.
        Variant::Any(_) => !actual.kinds().overlaps(wanted),
        _ => true,
    };
    let suspects = actual.variants().iter().filter(is_suspect);
    suspects.cloned().collect()
}

/// Returns the end of a message, such as "may be null". `found` is the part of `actual` to name.
fn describe_mismatch(actual: Kinds, found: Kinds, wanted: Kinds) -> String {
    let verb = if actual.overlaps(wanted) {
        "may be"
    } else {
        "is"
    };
    if found == Kinds::FRACTION && wanted.contains(Kinds::INTEGER) {
        format!("{verb} a fraction")
    } else {
        format!("{verb} {found}")
    }
}

/// Returns the fields of an object literal, if each of its keys can be only one value.
fn fields_with_known_keys(entries: &[(Type, Type)]) -> Option<IndexMap<String, Field>> {
    let mut fields = IndexMap::new();
    for (key, value) in entries {
        let name = json::to_text(parts::only_constant(key)?).into_owned();
        let field = Field {
            value_type: value.clone(),
            required: true,
        };
        fields.insert(name, field);
    }
    Some(fields)
}

pub(super) fn object_type(fields: IndexMap<String, Field>, rest: Option<Type>) -> Type {
    Type::from(Variant::Object(Object {
        fields: fields.into(),
        rest,
        keywords: Keywords::default(),
    }))
}
