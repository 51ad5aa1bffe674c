//! Recognizes the integers that a float would round.

use serde_json::{Number, Value};

/// Below this size, 2^53, every integer has a float of its own.
pub const EXACT_FLOATS: f64 = 9_007_199_254_740_992.0;
/// A float holds every integer that has no more digits than this.
const SAFE_DIGITS: usize = 15;
/// A message quotes at most this many digits.
const SHOWN_DIGITS: usize = 40;

/// A written integer that `serde_json` would read as a float, and so could round.
pub enum LongInteger<'a> {
    /// The integer has a fraction of zeros, and fits in 64 bits without it.
    Fits(Number),
    /// The integer needs more than 64 bits. This holds its sign and digits.
    Oversized(&'a str),
}

impl<'a> LongInteger<'a> {
    /// Classifies the spelling of a number. Returns `None` if it is not such an integer.
    pub fn read(spelling: &'a str) -> Option<Self> {
        if spelling.len() <= SAFE_DIGITS {
            return None;
        }

        let whole = without_zero_fraction(spelling)?;
        let digits = whole.strip_prefix('-').unwrap_or(whole);
        if digits.len() <= SAFE_DIGITS
            || digits.starts_with('0')
            || !digits.bytes().all(|byte| byte.is_ascii_digit())
        {
            return None;
        }

        match whole.parse().ok().and_then(Number::from_i128) {
            None => Some(Self::Oversized(whole)),
            // Without a fraction, `serde_json` reads it exactly.
            Some(_) if whole == spelling => None,
            Some(number) => Some(Self::Fits(number)),
        }
    }

    /// Returns a value that has all of its digits: a number if one can hold them, and otherwise a
    /// string.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Fits(number) => number.clone().into(),
            Self::Oversized(digits) => (*digits).into(),
        }
    }
}

/// Strips a fraction such as `.00`. Returns `None` if there is any other fraction.
fn without_zero_fraction(spelling: &str) -> Option<&str> {
    let Some((whole, fraction)) = spelling.split_once('.') else {
        return Some(spelling);
    };
    let is_zero = !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0');
    is_zero.then_some(whole)
}

/// Returns the message that says why an integer is refused, and what to do.
pub fn oversized_integer(digits: &str) -> String {
    let digits = super::shorten(digits, SHOWN_DIGITS);
    format!("the integer {digits} does not fit in 64 bits, so send it as a string, \"{digits}\"")
}

/// Returns the integer that a float such as `42.0` stands for, unless it is so large that it may
/// have been rounded.
pub fn whole_float(number: &Number) -> Option<i64> {
    let float = number.as_f64()?;
    if number.is_f64() && float.fract() == 0.0 && float.abs() < EXACT_FLOATS {
        Some(float as i64)
    } else {
        None
    }
}
