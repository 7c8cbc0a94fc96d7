//! `spillway explain`.

use spillway_proto::fault::{Entry, Reason};

use crate::arguments::Global;
use crate::failure::{Failure, Outcome};
use crate::render::{faults, json};
use crate::terminal;

pub fn run(global: &Global, code: &str) -> Outcome {
    let entry = find(code)?;
    terminal::answer(global, || json::catalogue_entry(entry), || faults::runbook(entry))
}

fn find(typed: &str) -> Outcome<Entry> {
    let wanted = bare(typed);
    let distance = |entry: &Entry| {
        strsim::levenshtein(&wanted, &bare(entry.code)).min(strsim::levenshtein(&wanted, &bare(entry.name)))
    };
    let hint = match Reason::ALL.iter().map(|reason| reason.entry()).min_by_key(distance) {
        Some(entry) if distance(&entry) == 0 => return Ok(entry),
        Some(entry) if distance(&entry) <= 3 => format!("the nearest is {} ({})", entry.code, entry.name),
        _ => "give one that `spillway status` or `spillway quarantine list` shows, such as CDC-4001".into(),
    };
    Err(Failure::Usage(format!("no fault has the code or reason `{typed}`; {hint}")))
}

/// Drops what people vary: letter case, separators and the prefix of a code.
fn bare(text: &str) -> String {
    let letters: String = text.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect();
    letters.trim_start_matches("cdc").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_is_found_by_code_and_by_reason() {
        for entry in Reason::ALL.iter().map(|reason| reason.entry()) {
            assert_eq!(find(entry.code).unwrap().name, entry.name);
            assert_eq!(find(entry.name).unwrap().code, entry.code);
        }
    }

    #[test]
    fn case_and_separators_do_not_matter() {
        for typed in ["cdc-4001", "CDC4001", "4001", " Invalid-UUID "] {
            assert_eq!(find(typed).unwrap().name, "invalid_uuid", "{typed}");
        }
    }

    #[test]
    fn a_near_miss_is_refused_with_a_hint() {
        assert!(matches!(find("invalid_uid"), Err(Failure::Usage(message)) if message.contains("CDC-4001")));
    }
}
