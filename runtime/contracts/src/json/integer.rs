//! Integers that a float would round.

use serde_json::{Number, Value};

/// Below this size, 2^53, every integer has a float of its own.
pub const EXACT_FLOATS: f64 = 9_007_199_254_740_992.0;
/// A float holds every integer that has no more digits than this.
const SAFE_DIGITS: usize = 15;
const SHOWN_DIGITS: usize = 40;

/// A written integer that `serde_json` would read as a float, and so could round.
pub enum LongInteger<'a> {
    /// It has a fraction of zeros, and fits in 64 bits without it.
    Fits(Number),
    /// Its sign and digits, which need more than 64 bits.
    Oversized(&'a str),
}

impl<'a> LongInteger<'a> {
    /// Returns nothing if `spelling` is no such integer.
    pub fn read(spelling: &'a str) -> Option<Self> {
        if spelling.len() <= SAFE_DIGITS {
            return None;
        }

        let whole = match spelling.split_once('.') {
            None => spelling,
            Some((whole, fraction))
                if !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0') =>
            {
                whole
            }
            Some(_) => return None,
        };
        let digits = whole.strip_prefix('-').unwrap_or(whole);
        if digits.len() <= SAFE_DIGITS
            || digits.starts_with('0')
            || !digits.bytes().all(|byte| byte.is_ascii_digit())
        {
            return None;
        }

        match whole.parse().ok().and_then(Number::from_i128) {
            None => Some(Self::Oversized(whole)),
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

/// Says why an integer is refused, and what to do.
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
