//! Types that are known only by a bound, such as that of `a + 1`.
//!
//! The bound is used to prove a fit. Examples, which come from evaluating the node on examples of
//! its operands, are used to refute one. So a counterexample is always a value that can occur.

use serde_json::Value;
use stipule_contracts::types::{Type, Variant};

use crate::expression::eval::Evaluator;
use crate::expression::tree::{Expr, Kind};

/// Returns the type of a node whose operands have these types, and whose values are within `bound`.
///
/// `build` makes the node from one literal for each operand.
pub(super) fn computed(
    operands: Vec<Type>,
    bound: Type,
    build: impl Fn(Vec<Expr>) -> Option<Kind> + Send + Sync + 'static,
) -> Type {
    Type::computed(operands, bound, move |values| {
        let literal = |value: &&Value| Expr::detached(Kind::Literal(Value::clone(value)));
        let node = Expr::detached(build(values.iter().map(literal).collect())?);
        let example = Evaluator::new("").eval(&node, &Value::Null).ok()?;
        Some(example.into_owned())
    })
}

/// Returns a type with some of the values of `bound`, and no way to tell which.
pub(super) fn vague(bound: Type) -> Type {
    Type::computed(vec![Type::unknown()], bound, |_| None)
}

/// Returns the variants of a type, with each computed one replaced by its bound.
pub(super) fn shapes(value_type: &Type) -> Vec<Variant> {
    let mut all = Vec::new();
    for variant in value_type.variants() {
        match variant {
            Variant::Computed(computed) => all.extend(shapes(&computed.bound)),
            other => all.push(other.clone()),
        }
    }
    all
}
