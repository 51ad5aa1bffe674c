//! The types of arithmetic, text and comparisons.

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Keywords, Type, Variant};
use stipule_contracts::{Code, instant, json, suggest};

use super::access::shapes;
use super::names::constant;
use super::{Names, Typer, computed, filters, narrow};
use crate::expression::tree::{Comparison, Expr, Kind, Operator, StepPart};

type Interval = (f64, f64);
const ALL_NUMBERS: Interval = (f64::NEG_INFINITY, f64::INFINITY);

/// The fewest and the most characters that a value takes in text.
pub(super) fn text_length(of: &Type) -> (usize, Option<usize>) {
    let each = shapes(of).into_iter().map(|variant| match variant {
        Variant::Constant(value) => Some(json::to_text(&value).chars().count())
            .map_or((0, None), |length| (length, Some(length))),
        Variant::Scalar(Kinds::STRING, keywords) => keywords.size("minLength", "maxLength"),
        other => (usize::from(!other.kinds().overlaps(Kinds::STRING)), None),
    });
    each.reduce(|(a, b), (c, d)| (a.min(c), b.zip(d).map(|(b, d)| b.max(d))))
        .unwrap_or((0, None))
}

pub(super) fn add_lengths(
    (a, b): (usize, Option<usize>),
    (c, d): (usize, Option<usize>),
) -> (usize, Option<usize>) {
    (
        a.saturating_add(c),
        b.zip(d).and_then(|(b, d)| b.checked_add(d)),
    )
}

pub(super) fn text(parts: Vec<Type>) -> Type {
    let bound = narrow::sized_string(
        parts
            .iter()
            .map(text_length)
            .fold((0, Some(0)), add_lengths),
    );
    computed(parts, bound, |first, rest| {
        Kind::Text([*first].into_iter().chain(rest).collect())
    })
}

pub(super) fn interval(of: &Type) -> Interval {
    let each = shapes(of).into_iter().map(|variant| match variant {
        Variant::Constant(value) => value
            .as_f64()
            .map_or(ALL_NUMBERS, |number| (number, number)),
        Variant::Scalar(_, keywords) => keywords.interval(),
        _ => ALL_NUMBERS,
    });
    each.reduce(|(a, b), (c, d)| (a.min(c), b.max(d)))
        .unwrap_or(ALL_NUMBERS)
}

pub(super) fn number(is_whole: bool, (low, high): Interval) -> Type {
    // Past 2^53 a float is no longer an exact bound for an integer.
    let exact = [("minimum", low), ("maximum", high)]
        .into_iter()
        .filter(|(_, bound)| bound.abs() < 9e15);
    let keywords = exact.fold(Keywords::default(), |keywords, (keyword, bound)| {
        keywords.with(keyword, bound)
    });
    Variant::Scalar(
        if is_whole {
            Kinds::INTEGER
        } else {
            Kinds::NUMBER
        },
        keywords,
    )
    .into()
}

pub(super) fn is_whole(of: &Type) -> bool {
    Kinds::INTEGER.contains(of.kinds())
}

fn numeric(operator: Operator, left: &Type, right: &Type) -> Type {
    let ((a, b), (c, d)) = (interval(left), interval(right));
    let hull = |corner: fn(f64, f64) -> f64| {
        // Zero times infinity stands for zero times any number.
        let corners = [corner(a, c), corner(a, d), corner(b, c), corner(b, d)]
            .map(|corner| if corner.is_nan() { 0.0 } else { corner });
        (
            corners.into_iter().fold(f64::INFINITY, f64::min),
            corners.into_iter().fold(f64::NEG_INFINITY, f64::max),
        )
    };
    let quotients = if c > 0.0 || d < 0.0 {
        hull(|x, y| x / y)
    } else if a >= 0.0 && c >= 0.0 {
        (0.0, f64::INFINITY)
    } else {
        ALL_NUMBERS
    };
    let both_whole = is_whole(left) && is_whole(right);
    match operator {
        Operator::Add => number(both_whole, (a + c, b + d)),
        Operator::Subtract => number(both_whole, (a - d, b - c)),
        Operator::Multiply => number(both_whole, hull(|x, y| x * y)),
        Operator::Divide => number(false, quotients),
        Operator::FloorDivide => number(true, (quotients.0.floor(), quotients.1.floor())),
        Operator::Remainder => number(
            both_whole,
            if c >= 0.0 {
                (0.0, d - f64::from(both_whole))
            } else {
                ALL_NUMBERS
            },
        ),
        Operator::Power => number(
            both_whole && c >= 0.0,
            if a >= 0.0 {
                (0.0, f64::INFINITY)
            } else {
                ALL_NUMBERS
            },
        ),
    }
}

/// The one of `families` that the operands are meant to be of, going by the first that says.
fn family(operands: [&Type; 2], families: &[Kinds]) -> Kinds {
    let mut kinds = operands
        .into_iter()
        .map(|of| of.kinds().without(Kinds::NULL))
        .filter(|kinds| *kinds != Kinds::NONE);
    kinds
        .find_map(|kinds| {
            families
                .iter()
                .copied()
                .find(|family| family.contains(kinds))
        })
        .unwrap_or(Kinds::NUMBER)
}

impl Typer<'_> {
    pub(super) fn arithmetic(
        &self,
        first: &Expr,
        rest: &[(Operator, Expr)],
        names: &Names<'_>,
    ) -> Type {
        let (mut so_far, mut left) = (std::borrow::Cow::Borrowed(first), self.of(first, names));
        for &(operator, ref operand) in rest {
            let right = self.of(operand, names);
            let (takes_left, takes_right) = match (
                operator,
                family(
                    [&left, &right],
                    &[Kinds::NUMBER, Kinds::STRING, Kinds::LIST],
                ),
            ) {
                (Operator::Add, family) => (family, family),
                (Operator::Multiply, _) if left.kinds().without(Kinds::NULL) == Kinds::STRING => {
                    (Kinds::STRING, Kinds::INTEGER)
                }
                _ => (Kinds::NUMBER, Kinds::NUMBER),
            };
            let user = format!("this `{}`", operator.symbol());
            let (a, b) = (
                self.require(&so_far, left, takes_left, &user, names),
                self.require(operand, right, takes_right, &user, names),
            );
            let bound = match (takes_left, takes_right) {
                (Kinds::LIST, _) => filters::chained(&[a.clone(), b.clone()]),
                (Kinds::STRING, Kinds::STRING) => {
                    narrow::sized_string(add_lengths(text_length(&a), text_length(&b)))
                }
                (Kinds::STRING, _) => Type::scalar(Kinds::STRING),
                _ => numeric(operator, &a, &b),
            };
            left = computed(vec![a, b], bound, move |left, right| {
                Kind::Arithmetic(
                    left,
                    right.into_iter().map(|right| (operator, right)).collect(),
                )
            });
            so_far = std::borrow::Cow::Owned(Expr {
                kind: Kind::List(Vec::new()),
                range: first.range.start..operand.range.end,
            });
        }
        left
    }

    pub(super) fn comparisons(
        &self,
        first: &Expr,
        rest: &[(Comparison, Expr)],
        names: &Names<'_>,
    ) -> Type {
        let (mut left, mut a) = (first, self.of(first, names));
        let mut results = Vec::new();
        for (how, right) in rest {
            let (b, user) = (self.of(right, names), format!("this `{}`", how.symbol()));
            match how {
                Comparison::Equal | Comparison::NotEqual => {
                    self.warn_if_never_equal(left, &a, right, names);
                    self.warn_if_never_equal(right, &b, left, names);
                }
                Comparison::In | Comparison::NotIn => {
                    let container = self.require(
                        right,
                        b.clone(),
                        Kinds::LIST.or(Kinds::STRING).or(Kinds::OBJECT),
                        &user,
                        names,
                    );
                    if !Kinds::LIST.contains(container.kinds()) {
                        results.push(self.require(left, a.clone(), Kinds::STRING, &user, names));
                    }
                    if let Kind::List(options) = &right.kind {
                        options
                            .iter()
                            .for_each(|option| self.warn_if_never_equal(left, &a, option, names));
                    }
                    results.push(container);
                }
                _ => {
                    let family = family([&a, &b], &[Kinds::NUMBER, Kinds::STRING]);
                    results.extend([
                        self.require(left, a.clone(), family, &user, names),
                        self.require(right, b.clone(), family, &user, names),
                    ]);
                }
            }
            results.extend([a, b.clone()]);
            (left, a) = (right, b);
        }
        if results.iter().any(Type::is_invalid) {
            Type::invalid()
        } else {
            Type::boolean()
        }
    }

    /// A test against a value that cannot occur is most likely mistyped, and would quietly skip
    /// work.
    fn warn_if_never_equal(&self, subject: &Expr, of: &Type, other: &Expr, names: &Names<'_>) {
        let (Some(value), None) = (
            constant(other).filter(|value| !value.is_null()),
            constant(subject),
        ) else {
            return;
        };
        let statuses = match &subject.kind {
            Kind::Step(step, StepPart::Status) => names.statuses(step),
            _ => None,
        };
        let of = statuses.as_ref().unwrap_or(of);
        let options: Option<Vec<_>> = of
            .constants()
            .map(|all| all.into_iter().filter_map(Value::as_str).collect());
        let kinds = of.kinds().without(Kinds::NULL);
        let help = match (value.as_str(), options) {
            _ if kinds == Kinds::NONE => return,
            _ if !kinds.overlaps(if value.is_number() {
                Kinds::NUMBER
            } else {
                Kinds::of(&value)
            }) =>
            {
                format!("it is {kinds}")
            }
            (Some(typed), Some(options))
                if !options.iter().any(|option| instant::same(option, typed)) =>
            {
                match (statuses.is_some(), typed) {
                    (true, "skipped") => return,
                    (true, "failed") => {
                        "without `on_error: continue`, a step's failure ends the run".to_owned()
                    }
                    // One option may be all that an earlier test has left.
                    (false, _)
                        if options.len() < 2 && suggest::closest(typed, &options).is_none() =>
                    {
                        return;
                    }
                    _ => suggest::advice(typed, options).unwrap_or_default(),
                }
            }
            _ => return,
        };
        let message = format!("{} is never {}", self.quote(subject), json::brief(&value));
        self.report.add(
            self.diagnostic(Code::NeverEqual, message, &other.range)
                .into_warning()
                .help(help),
        );
    }
}
