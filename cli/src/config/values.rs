//! Durations, sizes and lists of tables, as people type them.

use std::time::Duration;

pub use spillway_support::moment::duration;

/// A number of seconds, or a duration with its unit.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => duration(text).ok(),
    };
    parsed.ok_or_else(|| "expected seconds, such as 30 or 0.5, or a duration, such as 5min".into())
}

/// A number of bytes. `MB` is decimal and `MiB` binary.
pub fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text.trim())
        .ok()
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| "expected a size above zero, such as \"500 MB\" or \"10GiB\"".into())
}

/// A list that names at least one table.
pub fn patterns(text: &str) -> Result<Vec<String>, String> {
    match list(text)? {
        patterns if patterns.is_empty() => Err("no table is named; leave it out to take every table".into()),
        patterns => Ok(patterns),
    }
}

/// Splits on the commas outside double quotes.
pub fn list(text: &str) -> Result<Vec<String>, String> {
    let mut quoted = false;
    let separates = |letter| {
        quoted ^= letter == '"';
        letter == ',' && !quoted
    };
    let items = text.split(separates).map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect();
    if quoted {
        return Err("a double quote is not closed".into());
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_are_read_in_any_usual_spelling() {
        for text in ["36h", "36H", " 36 hours ", "1.5d", "1 Day 12 Hours", "1d12h", "2160min"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(36 * 3600)), "{text}");
        }
        for text in ["", "24", "-1h", "soon", "3M", "1h 3 M"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn seconds_need_no_unit() {
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(seconds("2m"), Ok(Duration::from_secs(120)));
        for text in ["-1", "nan", "inf", "1e99", ""] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_decimal_or_binary() {
        for (text, bytes) in [("10GiB", 10 << 30), ("500 MB", 500_000_000), ("1.5 kib", 1536), ("4096", 4096)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1GB", "big", "1,5GB", "99999999999 EB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_list_that_names_nothing_or_leaves_a_quote_open_is_refused() {
        for text in ["", " , ", "a,\"b"] {
            assert!(patterns(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn joined_patterns_split_apart_again(list in prop::collection::vec(r#"([a-z*.]|"([a-z, ]|"")*"){1,4}"#, 1..5)) {
            prop_assert_eq!(patterns(&format!("{},", list.join(" , "))), Ok(list));
        }
    }
}
