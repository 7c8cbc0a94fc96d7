//! The text form of dates, times and timestamps.

use super::calendar::{Day, MICROS_PER_DAY, MICROS_PER_SECOND};

const INFINITY: &[u8] = b"infinity";
const MINUS_INFINITY: &[u8] = b"-infinity";
const BC: &[u8] = b" BC";

pub(super) fn print_date(days: i32, out: &mut Vec<u8>) {
    match days {
        i32::MAX => out.extend_from_slice(INFINITY),
        i32::MIN => out.extend_from_slice(MINUS_INFINITY),
        _ => {
            let era = print_day(days, out);
            out.extend_from_slice(era);
        }
    }
}

pub(super) fn print_time(micros: i64, out: &mut Vec<u8>) -> Option<()> {
    if !(0..=MICROS_PER_DAY).contains(&micros) {
        return None;
    }
    let (seconds, fraction) = ((micros / MICROS_PER_SECOND) as u32, (micros % MICROS_PER_SECOND) as u32);
    let ([h1, h2], [m1, m2], [s1, s2]) = (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    if fraction != 0 {
        out.push(b'.');
        print_padded(fraction, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
    Some(())
}

pub(super) fn print_timestamp(micros: i64, zone: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match micros {
        i64::MAX => out.extend_from_slice(INFINITY),
        i64::MIN => out.extend_from_slice(MINUS_INFINITY),
        _ => {
            let era = print_day(micros.div_euclid(MICROS_PER_DAY) as i32, out);
            out.push(b' ');
            print_time(micros.rem_euclid(MICROS_PER_DAY), out)?;
            out.extend_from_slice(zone);
            out.extend_from_slice(era);
        }
    }
    Some(())
}

/// Returns the era, which goes after everything else.
fn print_day(days: i32, out: &mut Vec<u8>) -> &'static [u8] {
    let Day { year, month, day } = Day::from_days(days);
    let (year, era) = if year > 0 { (year, &[][..]) } else { (1 - year, BC) };
    print_padded(year as u32, 4, out);
    let ([m1, m2], [d1, d2]) = (pair(month.into()), pair(day.into()));
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
    era
}

fn pair(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

fn print_padded(number: u32, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

pub(super) fn read_date(text: &[u8]) -> Option<i32> {
    match text {
        INFINITY => Some(i32::MAX),
        MINUS_INFINITY => Some(i32::MIN),
        _ => {
            let (text, before_christ) = split_era(text);
            i32::try_from(read_day(text, before_christ)?).ok().filter(|days| ![i32::MIN, i32::MAX].contains(days))
        }
    }
}

pub(super) fn read_time(text: &[u8]) -> Option<i64> {
    let &[h1, h2, b':', m1, m2, b':', s1, s2, ref fraction @ ..] = text else { return None };
    let (hour, minute, second) = (number(&[h1, h2])?, number(&[m1, m2])?, number(&[s1, s2])?);
    let fraction = match fraction {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => number(digits)? * 10i32.pow(6 - digits.len() as u32),
        _ => return None,
    };
    let micros = i64::from(hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND + i64::from(fraction);
    (minute < 60 && second < 60 && micros <= MICROS_PER_DAY).then_some(micros)
}

pub(super) fn read_timestamp(text: &[u8], zone: &[u8]) -> Option<i64> {
    match text {
        INFINITY => Some(i64::MAX),
        MINUS_INFINITY => Some(i64::MIN),
        _ => {
            let (text, before_christ) = split_era(text);
            let text = text.strip_suffix(zone)?;
            let space = text.iter().position(|&byte| byte == b' ')?;
            let (days, time) = (read_day(&text[..space], before_christ)?, read_time(&text[space + 1..])?);
            let micros = i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(time);
            i64::try_from(micros).ok().filter(|micros| ![i64::MIN, i64::MAX].contains(micros))
        }
    }
}

fn split_era(text: &[u8]) -> (&[u8], bool) {
    text.strip_suffix(BC).map_or((text, false), |text| (text, true))
}

#[inline]
fn read_day(text: &[u8], before_christ: bool) -> Option<i64> {
    let &[ref year @ .., b'-', m1, m2, b'-', d1, d2] = text else { return None };
    if !(4..=7).contains(&year.len()) {
        return None;
    }
    let year = number(year).filter(|&year| year > 0)?;
    let year = if before_christ { 1 - year } else { year };
    Day { year, month: number(&[m1, m2])? as u8, day: number(&[d1, d2])? as u8 }.days()
}

/// At most nine digits.
#[inline]
fn number(digits: &[u8]) -> Option<i32> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i32::from(digit - b'0')))
}
