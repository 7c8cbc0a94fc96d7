//! The words for true and false.

use spillway_proto::fault::Reason;

use crate::{Fitted, Refusal, text};

/// Each word, how many of its letters tell it from the others, and its value.
const WORDS: [(&str, usize, bool); 8] = [
    ("true", 1, true),
    ("false", 1, false),
    ("yes", 1, true),
    ("no", 1, false),
    ("on", 2, true),
    ("off", 2, false),
    ("1", 1, true),
    ("0", 1, false),
];

pub(crate) fn write(input: &str, out: &mut Vec<u8>) -> Fitted {
    let input = text::trim(input);
    let begins = |word: &str| word.get(..input.len()).is_some_and(|start| start.eq_ignore_ascii_case(input));
    let found = WORDS.into_iter().find(|&(word, shortest, _)| input.len() >= shortest && begins(word));
    let (_, _, value) =
        found.ok_or(Refusal(Reason::InvalidBoolean, "the value is none of true, false, yes, no, on, off, 1 and 0"))?;
    out.push(value.into());
    Ok(())
}
