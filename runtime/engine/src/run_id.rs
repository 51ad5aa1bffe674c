//! Names for runs.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Crockford's base 32, which has no letters that look like digits.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Nine characters of time and eleven of chance, so that new runs go at the end of an index.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RunId(pub String);

impl RunId {
    #[expect(
        clippy::disallowed_methods,
        reason = "the driver names a run before the machine starts"
    )]
    pub fn new(now: Timestamp) -> Self {
        let bits = u128::from(now.0) << 55 | u128::from(fastrand::u64(..1 << 55));
        Self(
            (0..20)
                .rev()
                .map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize & 31]))
                .collect(),
        )
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
