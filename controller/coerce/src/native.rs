//! Types that only the target understands. It judges their text; refused here is what it would change in silence.

use spillway_proto::fault::Reason;
use spillway_proto::v1::{DataType, LogicalType};

use crate::{Fitted, Refusal, interval, numeric, temporal, text};

pub(crate) fn check(input: &str, to: &DataType) -> Fitted {
    let name = to.native_base.as_str();
    match name {
        "\"char\"" => check_one_byte(input),
        "oid" | "xid" | "xid8" | "cid" if text::trim(input).starts_with('-') => Err(numeric::OUT_OF_RANGE),
        "daterange" | "datemultirange" => check_bounds(input, LogicalType::Date),
        "tsrange" | "tsmultirange" => check_bounds(input, LogicalType::Timestamp),
        "tstzrange" | "tstzmultirange" => check_bounds(input, LogicalType::TimestampTz),
        _ if name.split([' ', '(']).next() == Some("interval") => interval::check(input, name, to.scale),
        _ if name.starts_with("time") && name.ends_with(" with time zone") => {
            temporal::check_zoned_time(input, to.scale)
        }
        // A user-defined range does not say what it ranges over.
        _ if name.ends_with("range") && bounds(input).iter().any(|bound| temporal::is_relative(bound)) => {
            Err(Refusal(Reason::InvalidValue, temporal::RELATIVE))
        }
        _ => Ok(()),
    }
}

fn check_one_byte(input: &str) -> Fitted {
    match input.as_bytes() {
        [] | [_] | [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7'] => Ok(()),
        _ => Err(Refusal(Reason::TooLong, "the value has more than the one byte that the column holds")),
    }
}

fn check_bounds(input: &str, of: LogicalType) -> Fitted {
    let mut discarded = Vec::new();
    bounds(input).iter().try_for_each(|bound| temporal::write(bound, of, None, &mut discarded))
}

/// The bounds that a range or a multirange gives, unquoted. The rest of its syntax is left to the target.
fn bounds(input: &str) -> Vec<String> {
    let (mut bounds, mut open, mut quoted) = (Vec::new(), None::<String>, false);
    let mut characters = input.chars();
    while let Some(character) = characters.next() {
        match (&mut open, character) {
            (None, '[' | '(') => open = Some(String::new()),
            (None, _) => {}
            (Some(_), '"') => quoted = !quoted,
            (Some(bound), '\\') => bound.extend(characters.next()),
            (Some(_), ',') if !quoted => bounds.extend(open.replace(String::new())),
            (Some(_), ']' | ')') if !quoted => bounds.extend(open.take()),
            (Some(bound), _) => bound.push(character),
        }
    }
    bounds.retain(|bound| !bound.is_empty());
    bounds
}
