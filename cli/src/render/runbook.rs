//! The catalogue of faults, as `spillway explain` prints it and as the manual's page.

use spillway_proto::fault::{Class, Reason};
use spillway_proto::runbook::Check;

use super::text::indented;

const WIDTH: usize = 98;

pub fn page(reason: Reason) -> String {
    let (entry, runbook) = (reason.entry(), reason.runbook());
    let (class, default) = (entry.class, entry.class.default_action());
    let confirm = |check: &Check| wrapped(&check.lead()).into_iter().chain([format!("  {}", check.command)]);
    let policy = format!("The default is `{}`. {} {}", default.name(), default.effect(), alternatives(class));
    let sections = [
        ("Observed", wrapped(runbook.observed)),
        ("Why Spillway did not carry on", wrapped(runbook.why)),
        ("Confirm", runbook.confirm.iter().flat_map(confirm).collect()),
        ("Recover", wrapped(runbook.recover)),
        ("Policy", [wrapped(&policy), vec![format!("  {}", policy_command(class))]].concat()),
    ];
    let mut lines = vec![format!("{} {} (class {}): {}", entry.code, entry.name, class.name(), entry.meaning)];
    for (title, body) in sections {
        lines.push(format!("\n{title}"));
        lines.extend(indented(body));
    }
    lines.join("\n")
}

fn alternatives(class: Class) -> String {
    let others: Vec<_> = class.actions()[1..].iter().map(|action| format!("`{}`", action.name())).collect();
    let held_up = match class {
        Class::Value | Class::Rejected | Class::Transform => {
            " Under `stop` or `park` there is no entry, and a row that is corrected at the source also needs a refresh."
        }
        _ => "",
    };
    format!("The class also allows {}.{held_up}", others.join(", "))
}

fn policy_command(class: Class) -> String {
    format!("spillway policy set {} ACTION [-s SUB] [-t TABLE]", class.name())
}

/// Breaks lines between words, but never inside backticks, so that a command can be copied.
fn wrapped(text: &str) -> Vec<String> {
    let mut in_code = false;
    let separates = |letter| {
        in_code ^= letter == '`';
        letter == ' ' && !in_code
    };
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(separates) {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::arguments::Arguments;

    const INTRODUCTION: &str = "\
# Faults

<!-- Generated from proto/src/fault.rs and proto/src/runbook by `UPDATE_DOCS=1 cargo test -p spillway runbook`. -->

A fault is something wrong with a log record, a row or a table. Its code and reason are stable, and the
[policy](policy.md) for its class decides what happens. `spillway status` and `spillway quarantine show`
give each fault with its next step, and `spillway explain CODE` prints its part of this page. `SUB`, `TABLE`, `COLUMN`
and `ID` stand for the subscription, the table, the column and the quarantine entry.

An outage, such as a lost connection or a full disk, is not a fault: it is retried, and `status` shows its cause.

| Code | Reason | Class | Meaning |
|---|---|---|---|
";

    fn manual() -> String {
        let mut page = String::from(INTRODUCTION);
        for entry in Reason::ALL.iter().map(|reason| reason.entry()) {
            let link = format!("[{}](#{}-{})", entry.code, entry.code.to_lowercase(), entry.name);
            page += &format!("| {link} | `{}` | `{}` | {} |\n", entry.name, entry.class.name(), entry.meaning);
        }
        for class in Class::ALL {
            let reasons: Vec<_> = Reason::ALL.iter().filter(|reason| reason.entry().class == class).collect();
            if reasons.is_empty() {
                continue;
            }
            let default = class.default_action();
            page += &format!(
                "\n## Class `{}`\n\nThe default is `{}`. {}\n",
                class.name(),
                default.name(),
                default.effect()
            );
            page += &format!("{}\nChoose an action with `{}`.\n", alternatives(class), policy_command(class));
            page.extend(reasons.into_iter().map(|reason| section(*reason)));
        }
        page
    }

    fn section(reason: Reason) -> String {
        let (entry, runbook) = (reason.entry(), reason.runbook());
        let item = |label: &str, text: &str| format!("- {}\n", wrapped(&format!("**{label}.** {text}")).join("\n  "));
        let checks =
            runbook.confirm.iter().map(|check| item("Confirm", &format!("{} `{}`", check.lead(), check.command)));
        format!(
            "\n### {} `{}`\n\n{}{}{}{}",
            entry.code,
            entry.name,
            item("Observed", runbook.observed),
            item("Why Spillway did not carry on", runbook.why),
            checks.collect::<String>(),
            item("Recover", runbook.recover)
        )
    }

    #[test]
    fn the_manual_matches_the_catalogue() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/faults.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, manual()).unwrap();
        }
        let written = std::fs::read_to_string(path).unwrap_or_default();
        assert!(written == manual(), "docs/faults.md is stale: run `UPDATE_DOCS=1 cargo test -p spillway runbook`");
    }

    #[test]
    fn every_command_that_the_catalogue_advises_exists() {
        for reason in Reason::ALL {
            let runbook = reason.runbook();
            let quoted = [runbook.recover, reason.entry().next_step].into_iter().flat_map(|text| text.split('`'));
            let commands = quoted.chain(runbook.confirm.iter().map(|check| check.command));
            for command in commands.filter(|command| command.starts_with("spillway ")) {
                assert!(Arguments::try_parse_from(command.split(' ')).is_ok(), "{reason:?}: {command}");
            }
        }
    }
}
