//! Byte strings, and the two ways in which text spells them.

use spillway_proto::fault::Reason;
use spillway_proto::v1::DataType;

use crate::{Fitted, Refusal};

const BAD_HEX: Refusal =
    Refusal(Reason::InvalidValue, "the value starts with \\x, and pairs of hex digits must follow");
const BAD_ESCAPE: Refusal =
    Refusal(Reason::InvalidValue, "a backslash in a byte string must be doubled or start an octal escape");

pub(crate) fn write_raw(bytes: &[u8], to: &DataType, out: &mut Vec<u8>) -> Fitted {
    check_length(bytes.len(), to)?;
    out.extend_from_slice(bytes);
    Ok(())
}

/// Reads `\x0aff`, or else text in which only a backslash is special.
pub(crate) fn write_escaped(input: &str, to: &DataType, out: &mut Vec<u8>) -> Fitted {
    let start = out.len();
    match input.strip_prefix("\\x") {
        Some(digits) => read_hex(digits, out)?,
        None => read_escapes(input.as_bytes(), out)?,
    }
    check_length(out.len() - start, to)
}

fn read_hex(digits: &str, out: &mut Vec<u8>) -> Fitted {
    for run in digits.split([' ', '\t', '\n', '\r']) {
        let start = out.len();
        out.resize(start + run.len() / 2, 0);
        hex::decode_to_slice(run, &mut out[start..]).map_err(|_| BAD_HEX)?;
    }
    Ok(())
}

fn read_escapes(mut input: &[u8], out: &mut Vec<u8>) -> Fitted {
    loop {
        let (byte, rest) = match input {
            [] => return Ok(()),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), rest)
            }
            [b'\\', ..] => return Err(BAD_ESCAPE),
            [byte, rest @ ..] => (*byte, rest),
        };
        out.push(byte);
        input = rest;
    }
}

fn check_length(length: usize, to: &DataType) -> Fitted {
    if to.max_bytes.is_some_and(|limit| length > limit as usize) {
        return Err(Refusal(Reason::TooLong, "the value has more bytes than the column allows"));
    }
    Ok(())
}
