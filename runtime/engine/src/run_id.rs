//! The identifier of a run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Crockford's base 32, which has no letters that look like digits.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const BITS_PER_CHARACTER: u32 = 5;
const LENGTH: u32 = 20;
const RANDOM_BITS: u32 = 11 * BITS_PER_CHARACTER;

/// The identifier of a run. It has nine characters of time and eleven random ones, so that new runs
/// go at the end of an index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RunId(pub String);

impl RunId {
    /// Generates an identifier for a run that starts at `now`.
    #[expect(
        clippy::disallowed_methods,
        reason = "a run is named before the machine starts"
    )]
    pub fn new(now: Timestamp) -> Self {
        let random = fastrand::u64(..1 << RANDOM_BITS);
        let bits = u128::from(now.0) << RANDOM_BITS | u128::from(random);

        let mut id = String::with_capacity(LENGTH as usize);
        for position in (0..LENGTH).rev() {
            let digit = (bits >> (BITS_PER_CHARACTER * position)) as usize % ALPHABET.len();
            id.push(char::from(ALPHABET[digit]));
        }
        Self(id)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
