//! What `doctor` found, for people, for scripts and for `run`'s log.

mod script;

use serde_json::{Value, json};
use spillway_proto::v1::{Check, CheckVerdict, Checkup, Symptom};

pub use self::script::script;
use super::json::{each, known};
use super::text::{number, printable, tally};

/// How many of a rule's symptoms are shown.
const EXAMPLES: usize = 5;

/// Under a rule's title.
const MARGIN: &str = "                  ";

pub fn count(checkups: &[Checkup], verdict: CheckVerdict) -> u64 {
    checkups.iter().flat_map(|checkup| &checkup.checks).filter(|check| check.verdict() == verdict).count() as u64
}

pub fn text(checkups: &[Checkup], all: bool) -> String {
    let mut lines = Vec::new();
    for checkup in checkups {
        lines.push(capitalised(&heading(checkup)));
        let same_skip = |one: &Check, next: &Check| {
            one.verdict() == CheckVerdict::Skipped && one.skipped_because == next.skipped_because
        };
        for run in checkup.checks.chunk_by(same_skip) {
            match run {
                [first, .., last] => {
                    lines.push(format!("  skip  {} to {}: {}", first.rule, last.rule, first.skipped_because));
                }
                _ => lines.extend(run.iter().flat_map(|check| check_lines(check, all))),
            }
        }
        lines.push(String::new());
    }
    let counts = [
        (CheckVerdict::Fail, "failed"),
        (CheckVerdict::Warn, "warned"),
        (CheckVerdict::Pass, "passed"),
        (CheckVerdict::Skipped, "skipped"),
    ];
    lines.push(format!("Checks: {}.", tally(counts.map(|(verdict, what)| (count(checkups, verdict), what)))));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn check_lines(check: &Check, all: bool) -> Vec<String> {
    let (mark, because) = match check.verdict() {
        CheckVerdict::Fail => ("FAIL", String::new()),
        CheckVerdict::Warn => ("WARN", String::new()),
        CheckVerdict::Pass => ("pass", String::new()),
        _ => ("skip", format!(" ({})", check.skipped_because)),
    };
    let mut lines = vec![format!("  {mark}  {:<9} {}{because}", check.rule, check.title)];
    let (shown, rest) = check.symptoms.split_at(check.symptoms.len().min(if all { usize::MAX } else { EXAMPLES }));
    for alike in shown.chunk_by(|one, next| one.fix == next.fix) {
        lines.extend(alike.iter().map(|symptom| format!("{MARGIN}{}", sentence(symptom))));
        let fix = alike.first().map(|symptom| &symptom.fix).filter(|fix| !fix.is_empty());
        lines.extend(fix.map(|fix| format!("{MARGIN}  Fix: {fix}")));
    }
    if !rest.is_empty() {
        lines.push(format!("{MARGIN}... and {} more, which --all shows.", number(rest.len() as u64)));
    }
    lines
}

/// "the source", "target replica".
pub fn called(Checkup { role, name, .. }: &Checkup) -> String {
    if name == role { format!("the {role}") } else { format!("{role} {name}") }
}

fn heading(checkup: &Checkup) -> String {
    let mut heading = called(checkup);
    if !checkup.subscription.is_empty() {
        heading += &format!(" of subscription {}", checkup.subscription);
    }
    match place(checkup) {
        "" => heading,
        place => format!("{heading}, at {place}"),
    }
}

fn place(checkup: &Checkup) -> &str {
    checkup.site.as_ref().map_or("", |site| &site.place)
}

/// The message, with its table.
fn sentence(Symptom { table, message, .. }: &Symptom) -> String {
    let message = message.trim_end_matches('.');
    match message.replace('"', "").contains(&table.replace('"', "")) {
        true if table.is_empty() => format!("{}.", capitalised(message)),
        true => format!("{message}."),
        false => format!("{table}: {message}."),
    }
}

/// A message that begins with a name keeps it as it is.
fn capitalised(text: &str) -> String {
    match text.split_once(' ') {
        Some((word, rest)) if word.bytes().all(|letter| letter.is_ascii_lowercase()) && !word.is_empty() => {
            format!("{}{} {rest}", word[..1].to_uppercase(), &word[1..])
        }
        _ => text.into(),
    }
}

/// One line about a check that did not pass.
pub fn brief(checkup: &Checkup, check: &Check) -> Option<String> {
    let (first, rest) = check.symptoms.split_first()?;
    let more = if rest.is_empty() { String::new() } else { format!(" And {} more.", number(rest.len() as u64)) };
    Some(printable(&format!("{}, {}: {}{more} See `spillway doctor`.", called(checkup), check.rule, sentence(first))))
}

pub fn json(checkups: &[Checkup], script: Option<&str>) -> Value {
    let checks = checkups.iter().flat_map(|checkup| checkup.checks.iter().map(|check| check_json(checkup, check)));
    json!({"ok": count(checkups, CheckVerdict::Fail) == 0, "checks": Value::from_iter(checks), "script": script})
}

fn check_json(checkup: &Checkup, check: &Check) -> Value {
    json!({
        "rule": check.rule,
        "title": check.title,
        "verdict": verdict(check.verdict()),
        "skipped_because": known(&check.skipped_because),
        "role": checkup.role,
        "name": checkup.name,
        "subscription": known(&checkup.subscription),
        "place": known(place(checkup)),
        "findings": each(&check.symptoms, |symptom| json!({
            "verdict": verdict(symptom.verdict()),
            "message": symptom.message,
            "fix": known(&symptom.fix),
            "table": known(&symptom.table),
            "column": known(&symptom.column),
            "code": known(&symptom.code),
            "sql": symptom.sql,
            "optional_sql": symptom.optional_sql,
            "notes": symptom.notes,
            "restart": symptom.restart,
        })),
    })
}

fn verdict(verdict: CheckVerdict) -> &'static str {
    match verdict {
        CheckVerdict::Pass => "pass",
        CheckVerdict::Warn => "warn",
        CheckVerdict::Fail => "fail",
        CheckVerdict::Skipped | CheckVerdict::Unspecified => "skipped",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_rule_and_no_other() {
        let manual = include_str!("../../../../docs/doctor.md");
        let is_rule = |id: &str| id.split_once('-').is_some_and(|(_, number)| number.parse::<u16>().is_ok());
        let rows = manual.lines().map(|line| line.split('|').map(str::trim).skip(1).take(2).collect::<Vec<_>>());
        let listed: Vec<_> = rows.filter(|row| row.len() == 2 && is_rule(row[0])).map(|row| row.join(" ")).collect();
        let rules = spillway_agent::rules().chain(spillway_controller::diagnosis::doctor::rules());
        let listed: Vec<_> = listed.iter().map(|row| row.replace('`', "")).collect();
        assert_eq!(listed, Vec::from_iter(rules.map(|rule| format!("{} {}", rule.id, rule.title))));
    }
}
