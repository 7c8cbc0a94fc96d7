//! Text and its limits.

use spillway_proto::fault::Reason;
use spillway_proto::v1::DataType;

use crate::{Fitted, Refusal};

pub(crate) fn write(mut input: &str, to: &DataType, out: &mut Vec<u8>) -> Fitted {
    if input.contains('\0') {
        return Err(Refusal(Reason::InvalidEncoding, "the value holds a NUL character, which the target cannot store"));
    }
    // A character is at least one byte, so most values need no counting.
    if let Some(limit) = to.max_characters.map(|limit| limit as usize).filter(|&limit| input.len() > limit)
        && let Some((end, _)) = input.char_indices().nth(limit)
    {
        let (kept, excess) = input.split_at(end);
        if !to.padded || excess.bytes().any(|byte| byte != b' ') {
            return Err(Refusal(Reason::TooLong, "the value has more characters than the column allows"));
        }
        input = kept;
    }
    crate::bytes::write_raw(input.as_bytes(), to, out)
}

/// The white space that PostgreSQL skips around values. It is ASCII only, and includes the vertical tab.
pub(crate) fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

pub(crate) fn trim(input: &str) -> &str {
    input.trim_matches(is_space)
}

/// Removes and returns the longest start of `input` whose characters are all `wanted`.
pub(crate) fn take_while<'a>(input: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, rest) = input.split_at(input.find(|character| !wanted(character)).unwrap_or(input.len()));
    *input = rest;
    taken
}

pub(crate) fn take_digits<'a>(input: &mut &'a str) -> &'a str {
    take_while(input, |character| character.is_ascii_digit())
}

/// Removes `wanted` from the start of `input`, and says whether it was there.
pub(crate) fn take(input: &mut &str, wanted: char) -> bool {
    input.strip_prefix(wanted).map(|rest| *input = rest).is_some()
}

/// Removes an optional sign, and says whether it was a minus.
pub(crate) fn take_sign(input: &mut &str) -> bool {
    !take(input, '+') && take(input, '-')
}

/// Whether `word` is one of `words`, in any letter case.
pub(crate) fn is_any(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}
