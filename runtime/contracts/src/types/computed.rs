//! The type of an operation's result, which remembers how to find values that can really occur.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::{Type, Variant};

const MOST_COMBINATIONS: usize = 256;
const LONGEST_CONSTANT: usize = 4096;
/// A value that is derived in more steps than this has no examples.
const MOST_STEPS: usize = 32;

type Operation = Box<dyn Fn(&[&Value]) -> Option<Value> + Send + Sync>;

pub struct Computed {
    /// It holds every result, and perhaps more.
    pub bound: Type,
    pub(super) operands: Vec<Type>,
    operation: Operation,
    examples: OnceLock<Vec<Value>>,
}

impl Computed {
    pub(super) fn examples(&self) -> &[Value] {
        self.examples.get_or_init(|| {
            let examples: Vec<_> = self.operands.iter().map(Type::examples).collect();
            let nth = |n: usize| {
                examples
                    .iter()
                    .map(|all| all.iter().cycle().nth(n))
                    .collect::<Option<Vec<_>>>()
            };
            let varied = combinations(
                &examples
                    .iter()
                    .map(|all| all.iter().collect())
                    .collect::<Vec<_>>(),
            );
            let longest = examples.iter().map(Vec::len).max().unwrap_or(0);
            varied
                .into_iter()
                .chain((0..longest).filter_map(nth))
                .filter_map(|operands| (self.operation)(&operands))
                .collect()
        })
    }
}

impl Type {
    /// The results of `operation`, all of which are within `bound`. Over a few constants, they are
    /// worked out.
    pub fn computed(
        operands: Vec<Self>,
        bound: Self,
        operation: impl Fn(&[&Value]) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        if operands.iter().any(Self::is_invalid) {
            return Self::invalid();
        }
        let constants = operands
            .iter()
            .map(Self::constants)
            .collect::<Option<Vec<_>>>();
        let few = constants.filter(|all| {
            all.iter().map(Vec::len).fold(1, usize::saturating_mul) <= MOST_COMBINATIONS
        });
        let result = |operands: &Vec<&Value>| {
            operation(operands)
                .filter(|value| value.to_string().len() <= LONGEST_CONSTANT)
                .map(Variant::Constant)
        };
        if let Some(exact) = few.and_then(|all| combinations(&all).iter().map(result).collect()) {
            return exact;
        }
        let is_remote = operands.iter().any(|operand| operand.0.depth > MOST_STEPS);
        let (operands, examples) = if is_remote {
            (Vec::new(), Vec::new().into())
        } else {
            (operands, OnceLock::new())
        };
        Variant::Computed(Arc::new(Computed {
            bound,
            operands,
            operation: Box::new(operation),
            examples,
        }))
        .into()
    }
}

/// The first ways of picking one from each list.
fn combinations<'a>(choices: &[Vec<&'a Value>]) -> Vec<Vec<&'a Value>> {
    choices.iter().fold(vec![Vec::new()], |picked, options| {
        picked
            .iter()
            .flat_map(|so_far| {
                options
                    .iter()
                    .map(move |option| [so_far.as_slice(), &[option]].concat())
            })
            .take(MOST_COMBINATIONS)
            .collect()
    })
}
