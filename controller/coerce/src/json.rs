//! JSON. Nothing here recurses, so nesting of any depth is safe.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::de::IgnoredAny;
use spillway_proto::fault::Reason;

use crate::text::{is_space, take, take_while};
use crate::{Fitted, Refusal, numeric};

const NOT_JSON: Refusal = Refusal(Reason::InvalidJson, "the value is not valid JSON");
const DUPLICATE_KEY: Refusal =
    Refusal(Reason::InvalidJson, "an object has the same key twice, and the column would keep only the last");
const LONE_SURROGATE: Refusal = Refusal(Reason::InvalidJson, "a string holds half of a Unicode surrogate pair");
const NUL: Refusal = Refusal(Reason::InvalidJson, "a string holds \\u0000, which the column cannot keep");
const HUGE_NUMBER: Refusal = Refusal(Reason::InvalidJson, "a number has more digits than the column can keep");

/// Checks the syntax and, for a column that stores JSON `parsed`, that parsing loses nothing.
pub(crate) fn check(input: &str, parsed: bool) -> Fitted {
    serde_json::from_str::<IgnoredAny>(input).map_err(|_| NOT_JSON)?;
    if parsed { check_content(input) } else { Ok(()) }
}

/// `rest` is valid JSON, so it is enough to pick out braces, strings and numbers.
fn check_content(mut rest: &str) -> Fitted {
    // Objects are numbered, so that one set holds the keys of all.
    let (mut objects, mut open, mut keys) = (0usize, Vec::new(), HashSet::new());
    loop {
        take_while(&mut rest, |character| !matches!(character, '{' | '}' | '"' | '0'..='9'));
        if rest.is_empty() {
            return Ok(());
        } else if take(&mut rest, '{') {
            objects += 1;
            open.push(objects);
        } else if take(&mut rest, '}') {
            open.pop();
        } else if rest.starts_with('"') {
            let string = take_string(&mut rest)?;
            take_while(&mut rest, is_space);
            if take(&mut rest, ':') && !keys.insert((open.last().copied(), string)) {
                return Err(DUPLICATE_KEY);
            }
        } else {
            let number =
                take_while(&mut rest, |character| matches!(character, '0'..='9' | '.' | 'e' | 'E' | '+' | '-'));
            numeric::stored_places(&numeric::finite(number)?, None, None).map_err(|_| HUGE_NUMBER)?;
        }
    }
}

fn take_string<'a>(rest: &mut &'a str) -> Fitted<Cow<'a, str>> {
    let mut escaped = false;
    let mut closes = |byte: u8| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    };
    let length = rest.bytes().skip(1).position(&mut closes).ok_or(NOT_JSON)?;
    let (quoted, after) = rest.split_at(length + 2);
    *rest = after;
    if !quoted.contains('\\') {
        return Ok(Cow::Borrowed(&quoted[1..=length]));
    }
    let string: String = serde_json::from_str(quoted).map_err(|_| LONE_SURROGATE)?;
    if string.contains('\0') { Err(NUL) } else { Ok(Cow::Owned(string)) }
}
