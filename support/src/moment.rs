//! Moments in time, as people type them.

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

const EXAMPLES: &str = "write it as '2026-03-01 14:05:09.25+01', '2026-03-01T13:05:09Z' or '2h ago'";

/// Microseconds since 1970. A time with no zone is local time, and `2h ago` counts back from `now`.
pub fn parse(text: &str, now: i64) -> Result<i64, String> {
    // With no zone configured at all, local time is UTC. A TZ that names none is a slip.
    let local = TimeZone::try_system().ok().or_else(|| std::env::var_os("TZ").is_none().then_some(TimeZone::UTC));
    parse_in(text, now, local.as_ref())
}

/// In the local zone, which it names. [`parse`] reads it back exactly.
pub fn show(micros: i64) -> String {
    show_in(micros, &TimeZone::system())
}

/// As [`show`], for programs: RFC 3339 with the local offset.
pub fn rfc3339(micros: i64) -> String {
    let moment = Timestamp::from_microsecond(micros).unwrap_or_default();
    moment.display_with_offset(TimeZone::system().to_offset(moment)).to_string()
}

/// A local time with its zone added, so that it means the same on another machine. Any other text stays as it is.
pub fn with_zone(text: String) -> String {
    parse(&text, 0).ok().filter(|_| parse_in(&text, 0, None).is_err()).map_or(text, show)
}

fn show_in(micros: i64, zone: &TimeZone) -> String {
    let moment = Timestamp::from_microsecond(micros).unwrap_or_default();
    let format = match zone.to_offset_info(moment).abbreviation() {
        "UTC" => "%F %T%.f UTC",
        name if is_abbreviation(name) => "%F %T%.f%:z %Z",
        _ => "%F %T%.f%:z",
    };
    ZonedDateTime::new(moment, zone.clone()).strftime(format).to_string()
}

fn is_abbreviation(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphabetic())
}

fn parse_in(text: &str, now: i64, local: Option<&TimeZone>) -> Result<i64, String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (lower, unreadable) = (text.to_lowercase(), || format!("{text:?} is not a time: {EXAMPLES}"));
    if lower == "now" {
        return Ok(now);
    }
    if let Some(span) = lower.strip_suffix("ago") {
        let span = humantime::parse_duration(span.trim()).map_err(|_| unreadable())?;
        return i64::try_from(span.as_micros()).ok().and_then(|span| now.checked_sub(span)).ok_or_else(unreadable);
    }
    if humantime::parse_duration(&lower).is_ok_and(|span| !span.is_zero()) {
        return Err(format!("{text:?} is a length of time: write '{text} ago'"));
    }
    let (clock, name) = match text.rsplit_once(' ') {
        Some((clock, name)) if name.starts_with(char::is_alphabetic) => (clock, Some(name)),
        _ => (text.as_str(), None),
    };
    let date = clock.split(' ').next().unwrap_or_default();
    if date.split(['/', '.', '-']).map(|part| part.len() <= 2).eq([true, true, false]) {
        return Err(format!("in {text:?}, day and month could be either way round: {EXAMPLES}"));
    }
    let clock = clock.replace(" +", "+").replace(" -", "-");
    // Bare digits could as well be seconds since 1970, or a position.
    let pieces = Pieces::parse(&clock).ok().filter(|_| clock.contains(['-', 'T', 't'])).ok_or_else(unreadable)?;
    let clock = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let offset = match (pieces.to_numeric_offset(), pieces.to_time_zone().map_err(|_| unreadable())?, name) {
        (Some(offset), _, name) if name.is_none_or(|name| is_abbreviation(name) && !is_meridiem(name)) => offset,
        (None, Some(zone), None) => offset_in(&zone, clock)?,
        (None, None, Some(name)) if !is_meridiem(name) => named_offset(name, clock, local)?,
        (None, None, None) => offset_in(local.ok_or("TZ names no known time zone: give the time an offset")?, clock)?,
        _ => return Err(unreadable()),
    };
    let moment = offset.to_timestamp(clock).map_err(|_| unreadable())?;
    // Rounded up, as it is what comes at or after the moment that is wanted.
    Ok(moment.as_microsecond() + i64::from(moment.subsec_nanosecond() % 1000 > 0))
}

fn is_meridiem(word: &str) -> bool {
    ["am", "pm"].contains(&word.to_lowercase().as_str())
}

fn offset_in(zone: &TimeZone, clock: DateTime) -> Result<Offset, String> {
    let shown = clock.strftime("%F %T%.f");
    match zone.to_ambiguous_timestamp(clock).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset),
        AmbiguousOffset::Fold { before, after } => {
            Err(format!("{shown} comes twice, as the clocks go back: write '{shown}{before}' or '{shown}{after}'"))
        }
        AmbiguousOffset::Gap { before, .. } => {
            Err(format!("{shown} never comes, as the clocks go forward: give it an offset, as in '{shown}{before}'"))
        }
    }
}

/// Several zones share an abbreviation such as CST, so only UTC's and the local zone's are taken.
fn named_offset(name: &str, clock: DateTime, local: Option<&TimeZone>) -> Result<Offset, String> {
    if ["utc", "gmt", "z"].contains(&name.to_lowercase().as_str()) {
        return Ok(Offset::UTC);
    }
    if let Some(zone) = TimeZone::get(name).ok().filter(|_| name.contains('/')) {
        return offset_in(&zone, clock);
    }
    let readings = local.map(|zone| zone.to_ambiguous_zoned_datetime(clock));
    let readings = readings.into_iter().flat_map(|readings| [readings.clone().earlier(), readings.later()]);
    let mut readings = readings.flatten().filter(|reading| reading.datetime() == clock);
    let named = readings.find(|reading| reading.strftime("%Z").to_string().eq_ignore_ascii_case(name));
    named.map(|reading| reading.offset()).ok_or_else(|| {
        format!(
            "{name:?} does not name one time zone: give an offset such as +01, UTC, or a name such as Europe/Berlin"
        )
    })
}

/// As people type one.
pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    // A capital M means months to some and minutes to others.
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months: write `min` or `months`".into());
    }
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "expected a duration with its unit, such as \"90min\", \"24h\" or \"7 days\"".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NOW: &str = "2026-03-01T12:00:00Z";

    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    fn read(text: &str) -> Result<String, String> {
        let micros = parse_in(text, NOW.parse::<Timestamp>().unwrap().as_microsecond(), Some(&berlin()))?;
        Ok(Timestamp::from_microsecond(micros).unwrap().to_string())
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, moment) in [
            ("2026-03-01T13:05:09.25Z", "2026-03-01T13:05:09.25Z"),
            (" 2026-03-01t13:05:09z\r\n", "2026-03-01T13:05:09Z"),
            ("2026-03-01 14:05:09.25+01", "2026-03-01T13:05:09.25Z"),
            ("2026-03-01 14:05:09+05:30", "2026-03-01T08:35:09Z"),
            ("2026-03-01  14:05:09 -0800", "2026-03-01T22:05:09Z"),
            ("2026-03-01 14:05:09.123456 utc", "2026-03-01T14:05:09.123456Z"),
            ("2026-03-01 14:05:09.0000001Z", "2026-03-01T14:05:09.000001Z"),
            ("2026-03-01 14:05 Asia/Kolkata", "2026-03-01T08:35:00Z"),
            ("2026-03-01 14:05", "2026-03-01T13:05:00Z"),
            ("2026-07-01", "2026-06-30T22:00:00Z"),
            ("2026-10-25 02:30 CEST", "2026-10-25T00:30:00Z"),
            ("2026-10-25 02:30 cet", "2026-10-25T01:30:00Z"),
            ("2h ago", "2026-03-01T10:00:00Z"),
            ("90 Minutes AGO", "2026-03-01T10:30:00Z"),
            ("1 day 1h ago", "2026-02-28T11:00:00Z"),
            ("Now", NOW),
        ] {
            assert_eq!(read(text).as_deref(), Ok(moment), "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_or_none_gets_a_message() {
        for (text, message) in [
            ("2026-10-25 02:30", "'2026-10-25 02:30:00+02' or '2026-10-25 02:30:00+01'"),
            ("2026-03-29 02:30", "never comes"),
            ("01/02/2026", "either way round"),
            ("1.2.2026 14:05", "either way round"),
            ("2026-03-01 14:05 CST", "does not name one time zone"),
            ("2026-03-01 02:05 PM", "not a time"),
            ("2h", "write '2h ago'"),
            ("2026-02-30", "not a time"),
            ("20260301", "not a time"),
            ("99999999 years ago", "not a time"),
            ("", "not a time"),
        ] {
            assert!(read(text).is_err_and(|error| error.contains(message)), "{text}: {:?}", read(text));
        }
    }

    #[test]
    fn the_zone_is_named() {
        assert_eq!(show_in(1_250_000, &berlin()), "1970-01-01 01:00:01.25+01:00 CET");
        assert_eq!(show_in(0, &TimeZone::UTC), "1970-01-01 00:00:00 UTC");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_shown_reads_back_in_any_zone(micros in 0..4_000_000_000_000_000i64, minutes in -720..840) {
            for zone in [berlin(), TimeZone::UTC, TimeZone::fixed(Offset::from_seconds(minutes * 60).unwrap())] {
                prop_assert_eq!(parse_in(&show_in(micros, &zone), 0, None), Ok(micros));
            }
        }
    }
}
