//! What is said about rules, in differences, warnings and events.

use std::time::{Duration, UNIX_EPOCH};

use spillway_proto::pattern::{as_oracle_reads, as_sql_reads, is_in_capitals};
use spillway_proto::v1::{Event, PolicyRule};
use spillway_support::quoting::shell_word;

use crate::configuration::known::Known;

/// Such as `value (subscription main, table public.orders)`.
pub fn name(rule: &PolicyRule) -> String {
    match (rule.subscription.as_str(), rule.table.as_str()) {
        ("", "") => rule.class.clone(),
        (subscription, "") => format!("{} (subscription {subscription})", rule.class),
        ("", table) => format!("{} (table {table})", rule.class),
        (subscription, table) => format!("{} (subscription {subscription}, table {table})", rule.class),
    }
}

fn clear_command(rule: &PolicyRule) -> String {
    let mut command = format!("spillway policy clear {}", rule.class);
    for (flag, name) in [("-s", &rule.subscription), ("-t", &rule.table)] {
        if !name.is_empty() {
            command.push_str(&format!(" {flag} {}", shell_word(name)));
        }
    }
    command
}

fn when(rule: &PolicyRule) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_micros(rule.set_at.max(0) as u64))
}

pub fn unreplicated(subscription: &str, table: &str, known: &Known) -> Option<String> {
    (!table.is_empty() && !known.may_replicate(subscription, table)).then(|| match subscription {
        "" => format!("no subscription replicates a table `{table}`; `spillway status` lists the tables"),
        name => {
            format!("subscription `{name}` does not replicate `{table}`; `spillway status {name}` lists its tables")
        }
    })
}

pub fn contradiction(command: &PolicyRule, file: &PolicyRule) -> String {
    format!(
        "policy {}: the file says {}, but {} stays in force, as a command set it at {}. \
         To let the file's rule take over, run `{}`",
        name(command),
        file.action,
        command.action,
        when(command),
        clear_command(command)
    )
}

pub fn not_pruned(command: &PolicyRule) -> String {
    format!(
        "policy {}: --prune does not remove {}, as a command set it at {}. To remove it, run `{}`",
        name(command),
        command.action,
        when(command),
        clear_command(command)
    )
}

pub fn comes_back(file: &PolicyRule) -> String {
    format!(
        "policy {}: {} came from a file, and comes back at the next `apply` or start of `run -f` unless it is removed \
         from the file too",
        name(file),
        file.action
    )
}

pub fn both(one: &PolicyRule, other: &PolicyRule) -> String {
    let spelled = match one.table == other.table {
        true => String::new(),
        false => format!(", or, if `{}` and `{}` are two tables, name each exactly", one.table, other.table),
    };
    format!(
        "policy {}: two rules contradict each other, {} and {}. Remove one{spelled}",
        name(one),
        one.action,
        other.action
    )
}

pub fn set(rule: &PolicyRule, replaced: Option<&PolicyRule>) -> Event {
    let was = replaced.map(|old| format!(", in place of {}", old.action)).unwrap_or_default();
    event(rule, format!("set to {} by a {}{was}", rule.action, rule.origin))
}

pub fn adopted(command: &PolicyRule) -> Event {
    event(command, format!("{}, which a command set, is now the file's rule", command.action))
}

pub fn cleared(rule: &PolicyRule, how: &str) -> Event {
    event(rule, format!("{}, which a {} set, was {how}", rule.action, rule.origin))
}

fn event(rule: &PolicyRule, what: String) -> Event {
    Event {
        kind: "policy".into(),
        subscription: rule.subscription.clone(),
        table: if is_in_capitals(&rule.table) { as_oracle_reads(&rule.table) } else { as_sql_reads(&rule.table) },
        message: format!("policy {}: {what}", name(rule)),
        ..Event::default()
    }
}
