//! The fields of a date, in whichever order they came, and the one day that they can mean.

use spillway_proto::value::calendar::Day;

use super::Read;
use super::scan::{UNKNOWN, once};
use crate::text::{is_any, take};

const NO_SUCH_DAY: &str = "the calendar has no such day";
const AMBIGUOUS: &str = "the order of day and month is not certain; put the year first, as in 2024-01-31";
const SHORT_YEAR: &str = "the year has two digits, so its century is not known";
const WRONG_WEEKDAY: &str = "the date does not fall on the weekday that the value names";

const JULIAN_DAY_OF_2000: i64 = 2_451_545;

const MONTHS: [&[&str]; 12] = [
    &["jan", "january"],
    &["feb", "february"],
    &["mar", "march"],
    &["apr", "april"],
    &["may"],
    &["jun", "june"],
    &["jul", "july"],
    &["aug", "august"],
    &["sep", "sept", "september"],
    &["oct", "october"],
    &["nov", "november"],
    &["dec", "december"],
];

/// From the weekday of 2000-01-01.
const WEEKDAYS: [&[&str]; 7] = [
    &["sat", "saturday"],
    &["sun", "sunday"],
    &["mon", "monday"],
    &["tue", "tues", "tuesday"],
    &["wed", "weds", "wednesday"],
    &["thu", "thur", "thurs", "thursday"],
    &["fri", "friday"],
];

#[derive(Clone, Copy)]
enum Field {
    /// One or two digits: a day, a month, or too little of a year.
    Short(u8),
    /// Three or more digits, and how many.
    Long(i32, usize),
    Month(u8),
    Julian(i32),
}

use Field::{Julian, Long, Month, Short};

#[derive(Default)]
pub(super) struct DateFields {
    fields: [Option<Field>; 3],
    separator: Option<char>,
    weekday: Option<usize>,
    before_christ: Option<bool>,
}

impl DateFields {
    pub fn is_empty(&self) -> bool {
        self.fields[0].is_none()
    }

    pub fn is_complete(&self) -> bool {
        matches!(
            self.fields,
            [_, _, Some(_)] | [Some(Long(_, 8) | Julian(_)), ..] | [Some(Long(..)), Some(Long(_, 3)), _]
        )
    }

    fn push(&mut self, field: Field) -> Read<()> {
        *self.fields.iter_mut().find(|slot| slot.is_none()).ok_or(UNKNOWN)? = Some(field);
        Ok(())
    }

    pub fn push_number(&mut self, digits: &str) -> Read<()> {
        let number: i32 = digits.parse().map_err(|_| UNKNOWN)?;
        self.push(if digits.len() <= 2 { Short(number as u8) } else { Long(number, digits.len()) })
    }

    pub fn push_julian(&mut self, digits: &str) -> Read<()> {
        self.push(Julian(digits.parse().map_err(|_| UNKNOWN)?))
    }

    /// Takes what stands between two fields. One date uses one kind.
    pub fn take_separator(&mut self, rest: &mut &str) -> Read<()> {
        if !self.is_complete()
            && let Some(separator) = ['-', '/', '.'].into_iter().find(|&separator| take(rest, separator))
            && *self.separator.get_or_insert(separator) != separator
        {
            return Err(UNKNOWN);
        }
        Ok(())
    }

    /// Notes a month, a weekday or an era, and says whether `word` is one.
    pub fn take_word(&mut self, word: &str, rest: &mut &str) -> Read<bool> {
        if let Some(month) = MONTHS.iter().position(|names| is_any(word, names)) {
            self.push(Month(month as u8 + 1))?;
            self.take_separator(rest)?;
        } else if let Some(weekday) = WEEKDAYS.iter().position(|names| is_any(word, names)) {
            once(&mut self.weekday, weekday)?;
        } else if is_any(word, &["bc", "ad"]) {
            once(&mut self.before_christ, is_any(word, &["bc"]))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Days since 2000-01-01, or `None` if nothing of a date was written.
    pub fn days(&self) -> Read<Option<i64>> {
        let days = match self.fields {
            [None, ..] if self.weekday.is_none() && self.before_christ.is_none() => return Ok(None),
            [Some(Julian(day)), None, _] if self.before_christ.is_none() => i64::from(day) - JULIAN_DAY_OF_2000,
            [Some(Long(n, 8)), None, _] => self.day(n / 10_000, (n / 100 % 100) as u8, (n % 100) as u8)?,
            [Some(Long(_, 6)), None, _] => return Err(SHORT_YEAR),
            [Some(Long(year, _)), Some(Long(ordinal, 3)), None] => {
                let (days, last) = (self.day(year, 1, 1)? + i64::from(ordinal) - 1, self.day(year, 12, 31)?);
                Some(days).filter(|&days| ordinal > 0 && days <= last).ok_or(NO_SUCH_DAY)?
            }
            [Some(first), Some(second), Some(third)] => self.ordered([first, second, third])?,
            _ => return Err(UNKNOWN),
        };
        match self.weekday {
            Some(weekday) if days.rem_euclid(7) != weekday as i64 => Err(WRONG_WEEKDAY),
            _ => Ok(Some(days)),
        }
    }

    fn ordered(&self, fields: [Field; 3]) -> Read<i64> {
        match fields {
            [Long(year, _), Short(month) | Month(month), Short(day)]
            | [Long(year, _), Short(day), Month(month)]
            | [Month(month), Short(day), Long(year, _)]
            | [Month(month), Long(year, _), Short(day)]
            | [Short(day), Month(month), Long(year, _)] => self.day(year, month, day),
            // PostgreSQL puts the month first. That is taken where the other order gives no other day.
            [Short(month), Short(day), Long(year, _)] if day > 12 || day == month => self.day(year, month, day),
            [Short(_), Short(_), Long(..)] => Err(AMBIGUOUS),
            [Month(month), Short(day), Short(year)] if self.before_christ == Some(true) => {
                self.day(year.into(), month, day)
            }
            [Short(_) | Month(_), Short(_) | Month(_), Short(_)] => Err(SHORT_YEAR),
            _ => Err(UNKNOWN),
        }
    }

    fn day(&self, written_year: i32, month: u8, day: u8) -> Read<i64> {
        let year = if self.before_christ == Some(true) { 1 - written_year } else { written_year };
        Day { year, month, day }.days().filter(|_| written_year > 0).ok_or(NO_SUCH_DAY)
    }
}
