//! Names, values, numbers and columns as a terminal should get them.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;
pub use spillway_support::json::time;

/// Whether a character would steer a terminal, or hide on it.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control()
        || (letter.is_whitespace() && letter != ' ')
        || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// `text` on one line, with escapes for what is unprintable.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unprintable(letter) {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// As `printable`, but line breaks stay.
pub fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// A value in quotes. Different values never look alike.
pub fn quoted(value: &str) -> String {
    format!("'{}'", printable(&value.replace('\\', "\\\\").replace('\'', "''")))
}

pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// "1 row", "1,200 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// "1 entry", "1,200 entries".
pub fn entries(count: u64) -> String {
    format!("{} {}", number(count), if count == 1 { "entry" } else { "entries" })
}

/// "3 missing, 1 extra", leaving out what is zero.
pub fn tally<const N: usize>(counts: [(u64, &str); N]) -> String {
    let parts = counts.into_iter().filter(|(count, _)| *count > 0);
    parts.map(|(count, what)| format!("{} {what}", number(count))).collect::<Vec<_>>().join(", ")
}

pub fn span(seconds: f64) -> String {
    match seconds {
        ..60.0 => format!("{seconds:.1}s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}

/// "5m ago", "in 23h".
pub fn relative(micros: i64, now: i64) -> String {
    let distance = match micros.abs_diff(now) / 1_000_000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    if micros > now { format!("in {distance}") } else { format!("{distance} ago") }
}

/// Lines of aligned columns, with those at the indexes in `numeric` set to the right.
pub fn columns(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>, numeric: &[usize]) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| printable(&cell)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

pub fn indented(lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| if line.is_empty() { line } else { format!("  {line}") })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_other_scripts_are_not() {
        assert_eq!(printable("a\x1b[2J\r\n\u{9b}\u{202e}"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}");
        assert_eq!(printable("größe 注文 किताब"), "größe 注文 किताब");
    }

    #[test]
    fn spans_and_times_read_easily() {
        assert_eq!([span(0.04), span(3725.9)], ["0.0s", "1h 2m 5s"]);
        assert_eq!([time(86_400_000_000), time(i64::MAX)], ["1970-01-02T00:00:00Z", "9999-12-31T23:59:59Z"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoting_is_printable_and_keeps_values_apart(a in "[\\\\n\n' \u{a0}]{0,2}", b in "[\\\\n\n' \u{a0}]{0,2}") {
            prop_assert!(!quoted(&a).contains(is_unprintable));
            prop_assert_eq!(quoted(&a) == quoted(&b), a == b);
        }
    }
}
