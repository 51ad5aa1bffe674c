//! The types of text, arithmetic and comparisons.

use serde_json::Value;
use stipule_contracts::instant;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;
use stipule_source::{Code, json, suggest};

use super::bounds::{Interval, Length, number_kinds};
use super::computed::computed;
use super::typer::{Typer, boolean_unless_invalid};
use super::{StepStatus, TypeEnv, parts};
use crate::expression::arithmetic::calculate_bound;
use crate::expression::tree::{Comparison, Expr, Kind, Operator, StepPart};

/// One side of an operator, with its type.
#[derive(Clone, Copy)]
struct Operand<'a> {
    expr: &'a Expr,
    value_type: &'a Type,
}

/// What an arithmetic operator does with its operands.
#[derive(Clone, Copy)]
enum Overload {
    Numbers,
    JoinStrings,
    JoinLists,
    RepeatString,
}

impl Typer<'_> {
    pub(super) fn text(&self, parts: &[Expr], env: &TypeEnv<'_>) -> Type {
        let types: Vec<_> = parts
            .iter()
            .map(|part| self.infer_written(part, env))
            .collect();
        let bound = Length::total(types.iter().map(Length::in_text)).string();
        computed(types, bound, |parts| Some(Kind::Text(parts)))
    }

    pub(super) fn arithmetic(
        &self,
        first: &Expr,
        rest: &[(Operator, Expr)],
        env: &TypeEnv<'_>,
    ) -> Type {
        let mut result = self.infer(first, env);
        // A chain has no node for its first few operands, so a message points at a stand-in.
        let mut so_far: Option<Expr> = None;

        for (operator, expr) in rest {
            let left = Operand {
                expr: so_far.as_ref().unwrap_or(first),
                value_type: &result,
            };
            let right = Operand {
                expr,
                value_type: &self.infer(expr, env),
            };
            result = self.apply(*operator, left, right, env);
            so_far = Some(Expr::stand_in(first.range.start..expr.range.end));
        }
        result
    }

    fn apply(
        &self,
        operator: Operator,
        left: Operand<'_>,
        right: Operand<'_>,
        env: &TypeEnv<'_>,
    ) -> Type {
        let overload = Overload::choose(operator, left.value_type, right.value_type);
        let (left_kinds, right_kinds) = overload.operand_kinds();
        let left = self.require_operand(left, left_kinds, operator.symbol(), env);
        let right = self.require_operand(right, right_kinds, operator.symbol(), env);

        let bound = match overload {
            Overload::Numbers => numeric_bound(operator, &left, &right),
            Overload::JoinStrings => {
                Length::total([Length::in_text(&left), Length::in_text(&right)]).string()
            }
            Overload::JoinLists => parts::concatenation(&[left.clone(), right.clone()]),
            Overload::RepeatString => Type::scalar(Kinds::STRING),
        };
        computed(vec![left, right], bound, move |operands| {
            let [left, right] = operands.try_into().ok()?;
            Some(Kind::arithmetic(left, operator, right))
        })
    }

    pub(super) fn comparisons(
        &self,
        first: &Expr,
        rest: &[(Comparison, Expr)],
        env: &TypeEnv<'_>,
    ) -> Type {
        let mut left_expr = first;
        let mut left_type = self.infer(first, env);
        let mut checked = vec![left_type.clone()];

        for (comparison, right_expr) in rest {
            let right_type = self.infer(right_expr, env);
            let left = Operand {
                expr: left_expr,
                value_type: &left_type,
            };
            let right = Operand {
                expr: right_expr,
                value_type: &right_type,
            };
            checked.extend(self.check_comparison(*comparison, left, right, env));
            checked.push(right_type.clone());

            left_expr = right_expr;
            left_type = right_type;
        }
        boolean_unless_invalid(&checked)
    }

    /// Returns what is left of each operand that had to be of certain kinds.
    fn check_comparison(
        &self,
        comparison: Comparison,
        left: Operand<'_>,
        right: Operand<'_>,
        env: &TypeEnv<'_>,
    ) -> Vec<Type> {
        let symbol = comparison.symbol();
        match comparison {
            Comparison::Equal | Comparison::NotEqual => {
                self.warn_if_never_equal(left, right.expr, env);
                self.warn_if_never_equal(right, left.expr, env);
                Vec::new()
            }
            Comparison::In | Comparison::NotIn => self.check_membership(left, right, symbol, env),
            _ => {
                let families = [Kinds::NUMBER, Kinds::STRING];
                let kinds = family(left.value_type, right.value_type, &families);
                vec![
                    self.require_operand(left, kinds, symbol, env),
                    self.require_operand(right, kinds, symbol, env),
                ]
            }
        }
    }

    fn check_membership(
        &self,
        part: Operand<'_>,
        container: Operand<'_>,
        symbol: &str,
        env: &TypeEnv<'_>,
    ) -> Vec<Type> {
        let containers = Kinds::LIST.or(Kinds::STRING).or(Kinds::OBJECT);
        let container_type = self.require_operand(container, containers, symbol, env);
        let is_list = Kinds::LIST.contains(container_type.kinds());

        let mut checked = vec![container_type];
        if !is_list {
            checked.push(self.require_operand(part, Kinds::STRING, symbol, env));
        }
        if let Kind::List(options) = &container.expr.kind {
            for option in options {
                self.warn_if_never_equal(part, option, env);
            }
        }
        checked
    }

    fn require_operand(
        &self,
        operand: Operand<'_>,
        wanted: Kinds,
        symbol: &str,
        env: &TypeEnv<'_>,
    ) -> Type {
        let actual = operand.value_type.clone();
        self.require(
            operand.expr,
            actual,
            wanted,
            &format!("this `{symbol}`"),
            env,
        )
    }

    /// A test against a value that cannot occur is most likely mistyped, and would quietly skip
    /// work.
    fn warn_if_never_equal(&self, subject: Operand<'_>, other: &Expr, env: &TypeEnv<'_>) {
        let Some(value) = other.to_constant() else {
            return;
        };
        if value.is_null() || subject.expr.to_constant().is_some() {
            return;
        }

        let help = if let Kind::Step(step, StepPart::Status) = &subject.expr.kind
            && let Some(statuses) = env.all_statuses(step)
        {
            why_never_equal(&statuses, &value, advice_on_status)
        } else {
            why_never_equal(subject.value_type, &value, advice_on_option)
        };

        if let Some(help) = help {
            let quoted = self.quote(subject.expr);
            let message = format!("{quoted} is never {}", json::brief(&value));
            self.warn(Code::NeverEqual, message, &other.range, &help);
        }
    }
}

impl Overload {
    fn choose(operator: Operator, left: &Type, right: &Type) -> Self {
        match operator {
            Operator::Add => {
                match family(left, right, &[Kinds::NUMBER, Kinds::STRING, Kinds::LIST]) {
                    Kinds::STRING => Self::JoinStrings,
                    Kinds::LIST => Self::JoinLists,
                    _ => Self::Numbers,
                }
            }
            Operator::Multiply if left.kinds().without(Kinds::NULL) == Kinds::STRING => {
                Self::RepeatString
            }
            _ => Self::Numbers,
        }
    }

    /// Returns the kinds that it takes on the left and on the right.
    fn operand_kinds(self) -> (Kinds, Kinds) {
        match self {
            Self::Numbers => (Kinds::NUMBER, Kinds::NUMBER),
            Self::JoinStrings => (Kinds::STRING, Kinds::STRING),
            Self::JoinLists => (Kinds::LIST, Kinds::LIST),
            Self::RepeatString => (Kinds::STRING, Kinds::INTEGER),
        }
    }
}

/// Returns the one of `families` that two operands are meant to be of. The first operand that is
/// within one decides, and otherwise they are taken for numbers.
fn family(left: &Type, right: &Type, families: &[Kinds]) -> Kinds {
    for operand in [left, right] {
        let kinds = operand.kinds().without(Kinds::NULL);
        if kinds != Kinds::NONE
            && let Some(family) = families.iter().find(|family| family.contains(kinds))
        {
            return *family;
        }
    }
    Kinds::NUMBER
}

/// Returns a type that holds every result of an operator on two numbers.
fn numeric_bound(operator: Operator, left: &Type, right: &Type) -> Type {
    let kinds = number_kinds(left).or(number_kinds(right));
    let left = Interval::of(left).with_exact_ends();
    let right = Interval::of(right).with_exact_ends();

    match operator {
        Operator::Add => {
            let low = calculate_bound(operator, left.low, right.low);
            let high = calculate_bound(operator, left.high, right.high);
            Interval::new(low, high).of_kinds(kinds)
        }
        Operator::Subtract => {
            let low = calculate_bound(operator, left.low, right.high);
            let high = calculate_bound(operator, left.high, right.low);
            Interval::new(low, high).of_kinds(kinds)
        }
        Operator::Multiply => between_corners(operator, left, right).of_kinds(kinds),
        Operator::Divide => quotients(operator, left, right).numbers(),
        Operator::FloorDivide => quotients(operator, left, right).integers(),
        Operator::Remainder => remainders(right, kinds).of_kinds(kinds),
        Operator::Power if right.low >= 0.0 => left.sign_only().of_kinds(kinds),
        // A negative exponent makes a fraction of an integer.
        Operator::Power => left.sign_only().numbers(),
    }
}

/// Returns the results of an operation that has its extremes where both operands have theirs.
fn between_corners(operator: Operator, left: Interval, right: Interval) -> Interval {
    let mut results = Interval::new(f64::INFINITY, f64::NEG_INFINITY);
    for x in [left.low, left.high] {
        for y in [right.low, right.high] {
            // Zero times infinity stands for zero times any number.
            let corner = calculate_bound(operator, x, y);
            let corner = if corner.is_nan() { 0.0 } else { corner };
            results = results.or(Interval::new(corner, corner));
        }
    }
    results
}

fn quotients(operator: Operator, dividend: Interval, divisor: Interval) -> Interval {
    let excludes_zero = divisor.low > 0.0 || divisor.high < 0.0;
    if excludes_zero {
        between_corners(operator, dividend, divisor)
    } else if dividend.low >= 0.0 && divisor.low >= 0.0 {
        Interval::NON_NEGATIVE
    } else {
        Interval::ALL
    }
}

/// A remainder has the sign of its divisor, and is smaller.
fn remainders(divisor: Interval, kinds: Kinds) -> Interval {
    if divisor.low < 0.0 {
        Interval::ALL
    } else if kinds == Kinds::INTEGER {
        Interval::new(0.0, divisor.high - 1.0)
    } else {
        Interval::new(0.0, divisor.high)
    }
}

/// Returns the help for a warning, if a value is not among those of a type.
///
/// Where the type is a list of options and the value is a text, `advise` decides.
fn why_never_equal(
    value_type: &Type,
    value: &Value,
    advise: fn(&str, &[&str]) -> Option<String>,
) -> Option<String> {
    let kinds = value_type.kinds().without(Kinds::NULL);
    if kinds == Kinds::NONE {
        return None;
    }

    let value_kinds = if value.is_number() {
        Kinds::NUMBER
    } else {
        Kinds::of(value)
    };
    if !kinds.overlaps(value_kinds) {
        return Some(format!("it is {kinds}"));
    }

    let text = value.as_str()?;
    let constants = value_type.constants()?.into_iter();
    let options: Vec<_> = constants.filter_map(Value::as_str).collect();
    if options.iter().any(|option| instant::same(option, text)) {
        return None;
    }
    advise(text, &options)
}

fn advice_on_status(text: &str, statuses: &[&str]) -> Option<String> {
    if text == StepStatus::Skipped.name() {
        return None;
    }
    if text == StepStatus::Failed.name() {
        return Some("without `on_error: continue`, a step's failure ends the run".to_owned());
    }
    Some(suggest::advice(text, statuses).unwrap_or_default())
}

fn advice_on_option(text: &str, options: &[&str]) -> Option<String> {
    // One option may be all that an earlier test has left.
    if options.len() < 2 && suggest::closest(text, options).is_none() {
        return None;
    }
    Some(suggest::advice(text, options).unwrap_or_default())
}
