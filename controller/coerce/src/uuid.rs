//! UUIDs: 32 hex digits, perhaps in braces, with a hyphen allowed after any group of four.

use spillway_proto::fault::Reason;

use crate::{Fitted, Refusal, text};

pub(crate) fn write(input: &str, out: &mut Vec<u8>) -> Fitted {
    let uuid = read(input).ok_or_else(|| match read(text::trim(input)) {
        Some(_) => Refusal(Reason::InvalidUuid, "the value has white space around the UUID"),
        None => Refusal(Reason::InvalidUuid, "the value is not the 32 hex digits of a UUID"),
    })?;
    out.extend_from_slice(&uuid);
    Ok(())
}

fn read(input: &str) -> Option<[u8; 16]> {
    // The usual spelling, without a branch for each digit.
    if input.len() == 36
        && let Ok(usual) = ::uuid::Uuid::try_parse(input)
    {
        return Some(usual.into_bytes());
    }
    let mut rest = input.strip_prefix('{').map_or(Some(input), |inner| inner.strip_suffix('}'))?.as_bytes();
    let mut uuid = [0; 16];
    for (position, group) in uuid.chunks_exact_mut(2).enumerate() {
        if position > 0 {
            rest = rest.strip_prefix(b"-").unwrap_or(rest);
        }
        hex::decode_to_slice(rest.split_off(..4)?, group).ok()?;
    }
    rest.is_empty().then_some(uuid)
}
