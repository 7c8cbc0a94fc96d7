//! Between PostgreSQL's binary `numeric` and the canonical decimal.
//!
//! The binary form is four 16-bit words (the number of groups, the weight of the first, the sign, the digits after
//! the point) and then the groups: digits in base 10,000, with no zeros at either end.

use spillway_proto::Malformed;

const MALFORMED: Malformed = Malformed("numeric");
const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const SPECIALS: [(u16, &[u8]); 3] = [(0xc000, b"NaN"), (0xd000, b"Infinity"), (0xf000, b"-Infinity")];
const MAX_SCALE: usize = 0x3fff;

/// Appends the canonical decimal of a binary `numeric`.
pub fn to_decimal(binary: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let ([count, weight, sign, scale, groups @ ..], []) = binary.as_chunks::<2>() else { return Err(MALFORMED) };
    let [count, sign, scale] = [count, sign, scale].map(|word| u16::from_be_bytes(*word));
    let (weight, scale) = (i32::from(i16::from_be_bytes(*weight)), usize::from(scale));
    if let Some((_, name)) = SPECIALS.iter().find(|(special, _)| *special == sign) {
        out.extend_from_slice(name);
        return Ok(());
    }
    if groups.len() != usize::from(count)
        || !matches!(sign, POSITIVE | NEGATIVE)
        || scale > MAX_SCALE
        || groups.iter().any(|group| u16::from_be_bytes(*group) > 9999)
    {
        return Err(MALFORMED);
    }
    let digits = |index: i32| {
        let group = usize::try_from(index).ok().and_then(|index| groups.get(index));
        let group = group.map_or(0, |group| u16::from_be_bytes(*group));
        [group / 1000, group / 100 % 10, group / 10 % 10, group % 10].map(|digit| b'0' + digit as u8)
    };

    if sign == NEGATIVE {
        out.push(b'-');
    }
    let start = out.len();
    out.extend((0..=weight).flat_map(digits).skip_while(|&digit| digit == b'0'));
    if out.len() == start {
        out.push(b'0');
    }
    if scale > 0 {
        out.push(b'.');
        out.extend((weight + 1..).flat_map(digits).take(scale));
    }
    Ok(())
}

/// Appends the binary `numeric` of a canonical decimal. One with more digits than the type holds is malformed.
pub fn from_decimal(text: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    if let Some((sign, _)) = SPECIALS.iter().find(|(_, name)| *name == text) {
        out.extend([0, 0, *sign, 0].into_iter().flat_map(u16::to_be_bytes));
        return Ok(());
    }
    let (sign, unsigned) = text.strip_prefix(b"-").map_or((POSITIVE, text), |rest| (NEGATIVE, rest));
    let mut parts = unsigned.splitn(2, |&byte| byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if whole.is_empty() || fraction.len() > MAX_SCALE || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
        return Err(MALFORMED);
    }

    let number = |digits: &[u8]| digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0'));
    let after_point = fraction.chunks(4).map(|digits| number(digits) * 10u16.pow(4 - digits.len() as u32));
    let groups = whole.rchunks(4).rev().map(number).chain(after_point);
    let (sign, weight, leading, count) = match groups.clone().position(|group| group != 0) {
        None => (POSITIVE, 0, 0, 0),
        Some(leading) => {
            let trailing = groups.clone().rev().take_while(|&group| group == 0).count();
            let before_point = whole.len().div_ceil(4);
            let weight = i16::try_from(before_point as i64 - 1 - leading as i64).map_err(|_| MALFORMED)?;
            (sign, weight, leading, before_point + fraction.len().div_ceil(4) - leading - trailing)
        }
    };
    let header = [count as u16, weight as u16, sign, fraction.len() as u16];
    for word in header.into_iter().chain(groups.skip(leading).take(count)) {
        out.extend_from_slice(&word.to_be_bytes());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn binary(text: &str) -> Result<Vec<u8>, Malformed> {
        let mut out = Vec::new();
        from_decimal(text.as_bytes(), &mut out).map(|()| out)
    }

    fn decimal(binary: &[u8]) -> Result<String, Malformed> {
        let mut out = Vec::new();
        to_decimal(binary, &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn known_values_have_the_servers_form() {
        let known: [(&str, &[u16]); 6] = [
            ("0.00", &[0, 0, 0, 2]),
            ("-12345.670", &[3, 1, 0x4000, 3, 1, 2345, 6700]),
            ("100000000", &[1, 2, 0, 0, 1]),
            ("0.00000042", &[1, 0xfffe, 0, 8, 42]),
            ("NaN", &[0, 0, 0xc000, 0]),
            ("-Infinity", &[0, 0, 0xf000, 0]),
        ];
        for (text, words) in known {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
            assert_eq!(binary(text).unwrap(), bytes, "{text}");
            assert_eq!(decimal(&bytes).unwrap(), text);
        }
    }

    #[test]
    fn the_limits_are_the_types() {
        let largest = format!("{}.{}", "9".repeat(131_072), "9".repeat(MAX_SCALE));
        assert_eq!(decimal(&binary(&largest).unwrap()).unwrap(), largest);
        for text in [&format!("9{largest}"), &format!("{largest}9"), "", "-", "1e3", "1.2.3", "nan"] {
            assert!(binary(text).is_err());
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7470), failure_persistence: None, ..Config::default() })]

        #[test]
        fn decimals_read_back(text in "-?([1-9][0-2]{0,13}(\\.[0-2]{1,13})?|0\\.0{0,9}[1-9]0{0,9})") {
            prop_assert_eq!(decimal(&binary(&text).unwrap()).unwrap(), text);
        }

        #[test]
        fn whatever_is_accepted_is_a_decimal(count in 0..3u8, rest in vec(0..3u8, 0..12)) {
            if let Ok(text) = decimal(&[&[0, count][..], &rest].concat()) {
                prop_assert!(binary(&text).is_ok());
            }
        }
    }
}
