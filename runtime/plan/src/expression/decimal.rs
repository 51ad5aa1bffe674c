//! Exact decimal numbers, in which arithmetic is done before its result is rounded to a float.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::float::FloatCore;
use num_traits::{Signed, ToPrimitive, Zero};
use serde_json::Number;

/// A float keeps any decimal of this many digits as it was written.
const KEPT_DIGITS: usize = 15;
/// An amount of money has at most this many decimal places.
const MONEY_PLACES: i32 = 4;
/// A power is worked out exactly if it takes no more bits than this.
const MAX_POWER_BITS: u64 = 8192;
/// No float has a digit further than this from the decimal point.
const MAX_PLACES: i128 = 1100;

/// The number `digits` × 10^`exponent`.
#[derive(Clone, Default)]
pub(super) struct Decimal {
    digits: BigInt,
    exponent: i32,
}

/// Which of its two neighbors a number is rounded to.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    /// The nearer one. A half goes away from zero, as on an invoice.
    Nearest,
    Ceiling,
    Floor,
}

impl Decimal {
    /// Returns a number as it is written, which for a float is the shortest decimal that gives it.
    ///
    /// A float with more digits than people write has been rounded already, as `1 / 3` has. It
    /// keeps its binary value, since to round it a second time would make `1 / 3 * 3` less than 1.
    pub(super) fn of(number: &Number) -> Self {
        if let Some(integer) = number.as_i128() {
            return Self::integer(integer.into());
        }
        let float = number.as_f64().unwrap_or_default();
        Self::as_written(float).unwrap_or_else(|| Self::from_binary(float))
    }

    fn integer(digits: BigInt) -> Self {
        Self {
            digits,
            exponent: 0,
        }
    }

    fn as_written(float: f64) -> Option<Self> {
        let text = format!("{float:e}");
        let (mantissa, power) = text.split_once('e')?;
        let (first, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = power.parse::<i32>().ok()? - fraction.len() as i32;

        let is_short = fraction.len() < KEPT_DIGITS;
        let is_amount = (-MONEY_PLACES..=0).contains(&exponent);
        if !is_short && !is_amount {
            return None;
        }
        let digits: i64 = format!("{first}{fraction}").parse().ok()?;
        Some(Self {
            digits: digits.into(),
            exponent,
        })
    }

    fn from_binary(float: f64) -> Self {
        let (mantissa, power, sign) = FloatCore::integer_decode(float);
        let digits = BigInt::from(mantissa) * sign;
        let steps = u32::from(power.unsigned_abs());
        if power >= 0 {
            return Self::integer(digits << steps);
        }
        // To halve is to multiply by five and divide by ten.
        Self {
            digits: digits * BigInt::from(5).pow(steps),
            exponent: power.into(),
        }
    }

    /// Returns the nearest float, which is infinite if the number is too large.
    pub(super) fn to_f64(&self) -> f64 {
        self.nearest_quotient(&Self::integer(1.into()))
    }

    /// Returns the number if it is an integer that fits in 64 bits.
    pub(super) fn to_integer(&self) -> Option<Number> {
        let (digits, one) = self.aligned_with(&Self::integer(1.into()));
        if !(&digits % &one).is_zero() {
            return None;
        }
        Number::from_i128((digits / one).to_i128()?)
    }

    /// Returns roughly the bytes that the number takes.
    pub(super) fn weight(&self) -> usize {
        self.digits.bits() as usize / 8
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        let (left, right) = self.aligned_with(other);
        Self {
            digits: left + right,
            exponent: self.exponent.min(other.exponent),
        }
    }

    pub(super) fn minus(&self, other: &Self) -> Self {
        self.plus(&Self {
            digits: -&other.digits,
            exponent: other.exponent,
        })
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        Self {
            digits: &self.digits * &other.digits,
            exponent: self.exponent + other.exponent,
        }
    }

    /// Returns the float that is nearest to the quotient, or NaN if the divisor is zero.
    pub(super) fn nearest_quotient(&self, divisor: &Self) -> f64 {
        if divisor.digits.is_zero() {
            return f64::NAN;
        }
        if self.digits.is_zero() {
            return 0.0;
        }
        self.ratio_to(divisor).to_f64().unwrap_or(f64::NAN)
    }

    /// Returns the largest integer that is not above the quotient. The divisor must not be zero.
    pub(super) fn floored_quotient(&self, divisor: &Self) -> Self {
        Self::integer(self.ratio_to(divisor).floor().to_integer())
    }

    /// Returns the float that is nearest to a power, unless that has too many digits to work out.
    pub(super) fn nearest_power(&self, exponent: i128) -> Option<f64> {
        let times = u16::try_from(exponent.unsigned_abs()).ok()?;
        let bits = self.digits.bits() + 4 * u64::from(self.exponent.unsigned_abs());
        if bits * u64::from(times) > MAX_POWER_BITS {
            return None;
        }

        let power = Self {
            digits: self.digits.pow(times.into()),
            exponent: self.exponent * i32::from(times),
        };
        if exponent < 0 {
            return Some(Self::integer(1.into()).nearest_quotient(&power));
        }
        Some(power.to_f64())
    }

    /// Rounds to this many decimal places. With -1, that is to tens.
    pub(super) fn rounded(&self, places: i128, rounding: Rounding) -> Self {
        let exponent = -places.clamp(-MAX_PLACES, MAX_PLACES) as i32;
        if exponent <= self.exponent {
            return self.clone();
        }

        let units = self.ratio_to(&Self {
            digits: 1.into(),
            exponent,
        });
        let units = match rounding {
            Rounding::Nearest => units.round(),
            Rounding::Ceiling => units.ceil(),
            Rounding::Floor => units.floor(),
        };
        Self {
            digits: units.to_integer(),
            exponent,
        }
    }

    /// Returns the exact quotient. It is not reduced, since that is slow and changes no result.
    fn ratio_to(&self, divisor: &Self) -> BigRational {
        let (numerator, denominator) = self.aligned_with(divisor);
        if denominator.is_negative() {
            return BigRational::new_raw(-numerator, -denominator);
        }
        BigRational::new_raw(numerator, denominator)
    }

    /// Returns the digits of both numbers at the smaller of their exponents.
    fn aligned_with(&self, other: &Self) -> (BigInt, BigInt) {
        let scale = BigInt::from(10).pow(self.exponent.abs_diff(other.exponent));
        if self.exponent > other.exponent {
            (&self.digits * scale, other.digits.clone())
        } else {
            (self.digits.clone(), &other.digits * scale)
        }
    }
}
