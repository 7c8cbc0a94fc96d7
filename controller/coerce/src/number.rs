//! A number as it was written. Its digits stay in the text, so no size or exponent costs memory.

use std::ops::Range;

use crate::text::{self, take, take_digits, take_sign};

/// Beyond every limit of every type, yet far from overflow. Larger exponents are read as this one.
const HUGE_EXPONENT: i64 = 1 << 40;

#[derive(Debug, Clone)]
pub(crate) enum Number<'a> {
    Finite(Finite<'a>),
    Infinite { negative: bool },
    NaN,
}

#[derive(Debug, Clone)]
pub(crate) struct Finite<'a> {
    pub negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
    /// The powers of ten from the last digit that is not zero to the first. Empty for zero.
    pub significant: Range<i64>,
}

impl<'a> Number<'a> {
    pub fn read(input: &'a str) -> Option<Number<'a>> {
        let mut rest = text::trim(input);
        let negative = take_sign(&mut rest);
        if text::is_any(rest, &["inf", "infinity"]) {
            return Some(Number::Infinite { negative });
        }
        if rest.eq_ignore_ascii_case("nan") {
            return Some(Number::NaN);
        }
        let whole = take_digits(&mut rest);
        let fraction = if take(&mut rest, '.') { take_digits(&mut rest) } else { "" };
        let exponent = if take(&mut rest, 'e') || take(&mut rest, 'E') { take_exponent(&mut rest)? } else { 0 };
        let complete = rest.is_empty() && whole.len() + fraction.len() > 0;
        complete.then(|| Number::Finite(Finite::new(negative, whole, fraction, exponent)))
    }
}

fn take_exponent(rest: &mut &str) -> Option<i64> {
    let negative = take_sign(rest);
    let digits = Some(take_digits(rest)).filter(|digits| !digits.is_empty())?;
    let size = digits.parse().unwrap_or(HUGE_EXPONENT).min(HUGE_EXPONENT);
    Some(if negative { -size } else { size })
}

impl<'a> Finite<'a> {
    /// `whole` and `fraction` are ASCII digits.
    pub fn new(negative: bool, whole: &'a str, fraction: &'a str, exponent: i64) -> Finite<'a> {
        let digits = || whole.bytes().chain(fraction.bytes());
        let leading_zeros = digits().position(|digit| digit != b'0');
        let trailing_zeros = digits().rev().position(|digit| digit != b'0');
        let significant = leading_zeros.zip(trailing_zeros).map_or(0..0, |(leading, trailing)| {
            exponent - fraction.len() as i64 + trailing as i64..exponent + whole.len() as i64 - leading as i64
        });
        Finite { negative, whole: whole.as_bytes(), fraction: fraction.as_bytes(), exponent, significant }
    }

    pub fn is_zero(&self) -> bool {
        self.significant.is_empty()
    }

    /// The digits after the point as written, trailing zeros included.
    pub fn places(&self) -> i64 {
        (self.fraction.len() as i64 - self.exponent).max(0)
    }

    /// Whether rounding to `places` digits after the point leaves it as it is.
    pub fn is_exact_at(&self, places: i64) -> bool {
        self.is_zero() || self.significant.start >= -places
    }

    /// Whether its magnitude is less than `10^power`.
    pub fn is_below(&self, power: i64) -> bool {
        self.is_zero() || self.significant.end <= power
    }

    /// The ASCII digit that counts `10^power`.
    fn digit(&self, power: i64) -> u8 {
        let after_point = self.exponent - power - 1;
        let digit = match usize::try_from(after_point) {
            Ok(index) => self.fraction.get(index),
            Err(_) => usize::try_from(self.whole.len() as i64 + after_point).ok().and_then(|at| self.whole.get(at)),
        };
        digit.copied().unwrap_or(b'0')
    }

    pub fn equals(&self, other: &Finite<'_>) -> bool {
        (self.negative, &self.significant) == (other.negative, &other.significant)
            && self.significant.clone().all(|power| self.digit(power) == other.digit(power))
    }

    /// The number times `10^places`, without what is then left after the point. `None` if that overflows.
    pub fn scaled(&self, places: i64) -> Option<i128> {
        let mut digits = (-places..self.significant.end).rev().map(|power| i128::from(self.digit(power) - b'0'));
        let size = digits.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit))?;
        Some(if self.negative { -size } else { size })
    }

    /// Appends the canonical form of a decimal. The caller has checked that its size is within a limit.
    pub fn write(&self, places: i64, out: &mut Vec<u8>) {
        if self.negative && !self.is_zero() {
            out.push(b'-');
        }
        out.extend((0..self.significant.end.max(1)).rev().map(|power| self.digit(power)));
        if places > 0 {
            out.push(b'.');
            out.extend((-places..0).rev().map(|power| self.digit(power)));
        }
    }
}
