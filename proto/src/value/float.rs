//! The text form of floats: the fewest digits that read back as the same value.

use std::fmt::{Arguments, LowerExp};
use std::io::Write;
use std::ops::Neg;
use std::str::FromStr;

pub(super) trait Float: Copy + PartialEq + Neg<Output = Self> + Into<f64> + LowerExp + FromStr {
    /// The decimal exponent from which the exponent is written.
    const SCIENTIFIC_FROM: i32;

    /// The magnitude as `mantissa * 2^exponent`, where adding one to the mantissa gives the next float.
    fn binary(self) -> (u64, i32);
}

impl Float for f32 {
    const SCIENTIFIC_FROM: i32 = 6;

    fn binary(self) -> (u64, i32) {
        let (biased, fraction) = ((self.to_bits() >> 23 & 0xff) as i32, u64::from(self.to_bits() & ((1 << 23) - 1)));
        (fraction | u64::from(biased > 0) << 23, biased.max(1) - 150)
    }
}

impl Float for f64 {
    const SCIENTIFIC_FROM: i32 = 15;

    fn binary(self) -> (u64, i32) {
        let (biased, fraction) = ((self.to_bits() >> 52 & 0x7ff) as i32, self.to_bits() & ((1 << 52) - 1));
        (fraction | u64::from(biased > 0) << 52, biased.max(1) - 1075)
    }
}

pub(super) fn print<F: Float>(value: F, out: &mut Vec<u8>) -> Option<()> {
    let wide: f64 = value.into();
    if wide.is_nan() {
        out.extend_from_slice(b"NaN");
        return Some(());
    }
    if wide.is_sign_negative() {
        out.push(b'-');
    }
    if wide.is_infinite() {
        out.extend_from_slice(b"Infinity");
    } else if wide == 0.0 {
        out.push(b'0');
    } else {
        shortest(if wide < 0.0 { -value } else { value })?.print(F::SCIENTIFIC_FROM, out);
    }
    Some(())
}

/// PostgreSQL differs from the standard library in two corners. It never prints a number that lies halfway between
/// two floats (`1e23`), and of two numbers that are equally near it takes the even one.
fn shortest<F: Float>(value: F) -> Option<Digits> {
    let (mantissa, exponent) = value.binary();
    let halfway = |d: Digits| d.equals(2 * mantissa - 1, exponent - 1) || d.equals(2 * mantissa + 1, exponent - 1);
    let mut buffer = [0; 32];
    let first = Digits::read(format(&mut buffer, format_args!("{value:e}"))?)?;
    if halfway(first) {
        let mut longer = (first.digits.ilog10() as usize + 1..17)
            .filter_map(|places| Digits::read(format(&mut buffer, format_args!("{value:.places$e}"))?));
        return longer.find(|&digits| !halfway(digits) && digits.reads_as(value));
    }
    let tie = Digits { digits: 10 * first.digits - 5, exponent: first.exponent - 1 };
    let below = Digits { digits: first.digits - 1, ..first };
    Some(if first.digits % 2 == 1 && tie.equals(mantissa, exponent) && below.reads_as(value) { below } else { first })
}

fn format<'a>(buffer: &'a mut [u8; 32], arguments: Arguments<'_>) -> Option<&'a str> {
    let mut free = &mut buffer[..];
    free.write_fmt(arguments).ok()?;
    let length = 32 - free.len();
    str::from_utf8(&buffer[..length]).ok()
}

/// The positive number `digits * 10^exponent`.
#[derive(Clone, Copy)]
struct Digits {
    digits: u64,
    exponent: i32,
}

impl Digits {
    /// Reads what `{:e}` prints.
    fn read(text: &str) -> Option<Digits> {
        let (mantissa, exponent) = text.split_once('e')?;
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |sum, d| sum * 10 + u64::from(d - b'0'));
        Some(Digits { digits, exponent: exponent.parse::<i32>().ok()? - mantissa.len().saturating_sub(2) as i32 })
    }

    fn reads_as<F: Float>(self, value: F) -> bool {
        let mut buffer = [0; 32];
        let text = format(&mut buffer, format_args!("{}e{}", self.digits, self.exponent));
        text.and_then(|text| text.parse().ok()) == Some(value)
    }

    /// Whether this is exactly `mantissa * 2^exponent`: the powers of two agree, and so does what is left.
    fn equals(self, mantissa: u64, exponent: i32) -> bool {
        let odd_part = |number: u64, fives: i32| {
            5u128.checked_pow(fives.max(0) as u32)?.checked_mul(u128::from(number >> number.trailing_zeros()))
        };
        self.digits.trailing_zeros() as i32 + self.exponent == mantissa.trailing_zeros() as i32 + exponent
            && odd_part(self.digits, self.exponent) == odd_part(mantissa, -self.exponent)
    }

    fn print(self, scientific_from: i32, out: &mut Vec<u8>) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.digits).as_bytes();
        let leading = self.exponent + digits.len() as i32 - 1;
        if !(-4..scientific_from).contains(&leading) {
            print_with_point(digits, 1, out);
            out.extend_from_slice(if leading < 0 { b"e-" } else { b"e+" });
            if leading.abs() < 10 {
                out.push(b'0');
            }
            super::print_integer(leading.abs(), out);
        } else if leading < 0 {
            out.extend_from_slice(&b"0.000"[..(1 - leading) as usize]);
            out.extend_from_slice(digits);
        } else {
            print_with_point(digits, leading as usize + 1, out);
        }
    }
}

fn print_with_point(digits: &[u8], whole: usize, out: &mut Vec<u8>) {
    let (before, after) = digits.split_at(whole.min(digits.len()));
    out.extend_from_slice(before);
    out.resize(out.len() + whole - before.len(), b'0');
    if !after.is_empty() {
        out.push(b'.');
        out.extend_from_slice(after);
    }
}
