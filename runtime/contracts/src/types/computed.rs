//! The type of an operation's result, which remembers how to find values that can really occur.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::{Type, Variant};
use crate::schema::cyclic;

/// An operation is evaluated on at most this many combinations of its operands' values.
const MAX_COMBINATIONS: usize = 256;
/// A result whose JSON is longer than this does not become a constant.
const MAX_CONSTANT_BYTES: usize = 4096;
/// A value that is derived in more steps than this has no examples.
const MAX_DERIVATION_DEPTH: usize = 32;

/// Evaluates an operation on one value of each operand. It returns `None` if that fails.
type Operation = dyn Fn(&[&Value]) -> Option<Value> + Send + Sync;

/// The results of an operation. Its bound is used to prove a fit, and its examples to refute one.
pub struct Computed {
    /// A type that holds every result, and perhaps more.
    pub bound: Type,
    pub(super) operands: Vec<Type>,
    operation: Box<Operation>,
    examples: OnceLock<Vec<Value>>,
}

impl Computed {
    /// Returns results that can really occur. They are computed on first use.
    pub(super) fn examples(&self) -> &[Value] {
        self.examples.get_or_init(|| self.evaluate_examples())
    }

    fn evaluate_examples(&self) -> Vec<Value> {
        let examples: Vec<Vec<Value>> = self.operands.iter().map(Type::examples).collect();
        let choices: Vec<Vec<&Value>> = examples
            .iter()
            .map(|values| values.iter().collect())
            .collect();
        let mut inputs = combinations(&choices);

        // The combinations may have been cut off, so also use every example at least once.
        let longest = examples.iter().map(Vec::len).max().unwrap_or(0);
        for index in 0..longest {
            let operands = examples.iter().map(|values| cyclic(values, index));
            if let Some(operands) = operands.collect() {
                inputs.push(operands);
            }
        }

        inputs
            .iter()
            .filter_map(|operands| (self.operation)(operands))
            .collect()
    }
}

impl Type {
    /// Returns the type of the results of `operation`, all of which must be within `bound`. If the
    /// operands are a few constants, the results are constants too.
    pub fn computed(
        operands: Vec<Self>,
        bound: Self,
        operation: impl Fn(&[&Value]) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        if operands.iter().any(Self::is_invalid) {
            return Self::invalid();
        }
        if let Some(constants) = fold_constants(&operands, &operation) {
            return constants;
        }

        let mut computed = Computed {
            bound,
            operands,
            operation: Box::new(operation),
            examples: OnceLock::new(),
        };
        let is_too_deep = |operand: &Self| operand.0.depth > MAX_DERIVATION_DEPTH;
        if computed.operands.iter().any(is_too_deep) {
            computed.operands.clear();
            computed.examples = OnceLock::from(Vec::new());
        }
        Variant::Computed(Arc::new(computed)).into()
    }
}

/// Evaluates an operation on every combination of constant operands. Returns `None` if an operand
/// is not constant, there are too many combinations, or one of them fails or gives a long result.
fn fold_constants(operands: &[Type], operation: &Operation) -> Option<Type> {
    let choices: Vec<Vec<&Value>> = operands
        .iter()
        .map(Type::constants)
        .collect::<Option<_>>()?;
    let count = choices.iter().map(Vec::len).fold(1, usize::saturating_mul);
    if count > MAX_COMBINATIONS {
        return None;
    }

    let mut results = Vec::new();
    for values in combinations(&choices) {
        let result = operation(&values)?;
        if result.to_string().len() > MAX_CONSTANT_BYTES {
            return None;
        }
        results.push(Variant::Constant(result));
    }
    Some(Type::from_iter(results))
}

/// Returns the first ways of picking one value from each list.
fn combinations<'a>(choices: &[Vec<&'a Value>]) -> Vec<Vec<&'a Value>> {
    let mut prefixes = vec![Vec::new()];
    for options in choices {
        prefixes = extend_each(&prefixes, options);
    }
    prefixes
}

fn extend_each<'a>(prefixes: &[Vec<&'a Value>], options: &[&'a Value]) -> Vec<Vec<&'a Value>> {
    let mut extended = Vec::new();
    for prefix in prefixes {
        for option in options {
            if extended.len() == MAX_COMBINATIONS {
                return extended;
            }
            let mut combination = prefix.clone();
            combination.push(option);
            extended.push(combination);
        }
    }
    extended
}
