//! Ending a migration. Stopping comes last, so whatever fails leaves the subscription running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use spillway_proto::pattern::{Pattern, Patterns};
use spillway_proto::v1::{Event, Problem, Selection, Sequence, SequenceCopied, SubscriptionStatus, TableName};
use spillway_support::quoting::shell_word;
use spillway_target::Origin;
use tokio::task::block_in_place;

use super::Subscription;
use super::verify::{Reporter, Verification, counted};
use crate::{access, targets};

/// A refusal travels in a header, which has a limit.
const MOST_LISTED_BYTES: usize = 3000;

pub struct Done {
    pub sequences: Vec<SequenceCopied>,
    pub token: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The operator has something to put right first.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    TimedOut(String),
    #[error(transparent)]
    Outage(#[from] Problem),
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

pub async fn run(
    subscription: Arc<Subscription>,
    timeout: Option<Duration>,
    reporter: &Reporter,
) -> Result<Done, Failure> {
    let (verification, name) = (Verification { subscription: &subscription, reporter }, &subscription.name);
    tokio::time::timeout(timeout.unwrap_or(Duration::MAX), verification.catch_up()).await.map_err(|_| {
        Failure::TimedOut(format!("`{name}` did not catch up in time, and keeps running; see `spillway status {name}`"))
    })??;
    let before = verification.status();
    refuse(name, obstacles(&before))?;

    let tables = subscription.tables();
    let unequal = verification.compare(tables.clone()).await?;
    refuse(name, unequal.iter().map(|table| differs(name, table)).collect())?;
    // Only a shortcut: an application that is still writing is mostly noticed before the target is altered.
    refuse(name, writes(&before, &verification.status()))?;

    reporter.step("copying the values of sequences");
    let spec = subscription.spec();
    let sequences = verification.with_source(subscription.source.sequences()).await??;
    let sequences = copied(sequences, &tables, &spec.selection);
    refuse(name, unreadable(&sequences))?;
    let layout = tables.first().map(|table| subscription.layout(table)).transpose()?.flatten();
    let origin = Origin::of(&layout.unwrap_or_default());
    let sequences = targets::set_sequences(&spec.endpoint, &spec.mapping, origin, &sequences).await;
    let sequences = sequences.map_err(|problem| refusal(name, vec![problem.to_string()]))?;

    verification.catch_up().await?;
    let after = verification.status();
    refuse(name, [obstacles(&after), writes(&before, &after)].concat())?;

    reporter.step("stopping the subscription");
    let work = format!(
        "{} verified, {} set",
        counted(tables.len() as u64, "table"),
        counted(sequences.len() as u64, "sequence")
    );
    // In a task of its own, so that a caller who hangs up cannot part the stop from its event.
    let token = access::spawn(stop(subscription.clone(), work)).await.map_err(anyhow::Error::from)??;
    Ok(Done { sequences, token })
}

async fn stop(subscription: Arc<Subscription>, work: String) -> anyhow::Result<String> {
    subscription.stop().await?;
    block_in_place(|| {
        let (token, name) = (subscription.status().token, subscription.name.clone());
        let message = format!("cut over at {token}: {work}");
        let event = Event { kind: "cutover".into(), subscription: name, message, ..Event::default() };
        subscription.journal.record(vec![event]);
        Ok(token)
    })
}

fn refuse(subscription: &str, reasons: Vec<String>) -> Result<(), Failure> {
    if reasons.is_empty() { Ok(()) } else { Err(refusal(subscription, reasons)) }
}

fn refusal(subscription: &str, reasons: Vec<String>) -> Failure {
    let mut text = format!("subscription `{subscription}` is not cut over:");
    for (place, reason) in reasons.iter().enumerate() {
        if place > 0 && text.len() + reason.len() > MOST_LISTED_BYTES {
            text += &format!("\n- and {} more", reasons.len() - place);
            break;
        }
        text += &format!("\n- {reason}");
    }
    Failure::Refused(text)
}

/// All that keeps some of the source's data from the target, each with its command.
fn obstacles(status: &SubscriptionStatus) -> Vec<String> {
    let (name, mut found) = (&status.name, Vec::new());
    match &status.fault {
        _ if status.state == "running" => {}
        Some(fault) => found.push(format!("It is stopped by {fault}")),
        None => found.push(format!(
            "It is stopped, and nothing was changed. If an earlier cutover stopped it (`spillway events` tells), the \
             migration is complete. If not, run `spillway subscription start {name}` first."
        )),
    }
    if status.tables.is_empty() {
        found.push(format!("It has no tables; `spillway status {name}` says why."));
    }
    for table in &status.tables {
        let (shown, typed) = (&table.name, shell_word(&table.name));
        let refresh = format!("Run `spillway table refresh {name} {typed} --differential`.");
        if table.state == "parked" {
            let cause = table.fault.as_ref().map(|fault| format!(" by {fault}")).unwrap_or_else(|| ".".into());
            let command = match table.parking.as_ref().map(|parking| parking.comeback.as_str()) {
                _ if cause.contains("`spillway table ") => "",
                Some("automatic") => "",
                Some("resume") => &format!(" Run `spillway table resume {name} {typed}`."),
                _ => &format!(" {refresh}"),
            };
            found.push(format!("{shown} is parked{cause}{command}"));
        } else if let Some(fault) = &table.needs_refresh {
            found.push(format!("{shown} needs a refresh ({}). {refresh}", fault.reason));
        }
        if table.quarantined > 0 {
            found.push(format!(
                "{shown} has {} in quarantine. See `spillway quarantine list {name} -t {typed}`, and correct the \
                 source, or the target and run `spillway quarantine retry {name} -t {typed}`.",
                counted(table.quarantined, "row")
            ));
        }
    }
    found
}

fn differs(subscription: &str, table: &TableName) -> String {
    let typed = shell_word(&table.to_string()).into_owned();
    format!(
        "{table} differs from the source, or could not be compared. Run `spillway table refresh {subscription} {typed} \
         --differential`. If the target cannot hold some rows, as after a discard or an edited retry, first correct \
         them at the source or change `types`: a refresh would quarantine them again."
    )
}

/// Says so if the source's tables were written, or the target's were moved, between the two.
fn writes(before: &SubscriptionStatus, after: &SubscriptionStatus) -> Vec<String> {
    if before.revision != after.revision {
        return vec!["A restart point was set during the cutover. Run the command again.".into()];
    }
    fn captured(status: &SubscriptionStatus) -> BTreeMap<&String, Option<u64>> {
        status.tables.iter().map(|table| (&table.name, table.ledger.as_ref().map(|ledger| ledger.captured))).collect()
    }
    let (before, after) = (captured(before), captured(after));
    let written: BTreeSet<_> =
        before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name)).collect();
    let Some(first) = written.first() else { return Vec::new() };
    let others = match written.len() as u64 - 1 {
        0 => String::new(),
        others => format!(" and {}", counted(others, "other table")),
    };
    vec![format!(
        "The source was written during the cutover ({first}{others}). Stop the application's writes, and run the \
         command again."
    )]
}

/// One grant often mends many sequences, so each fix is given once.
fn unreadable(sequences: &[Sequence]) -> Vec<String> {
    let mut fixes = BTreeSet::new();
    let problems = sequences.iter().filter_map(|sequence| sequence.problem.as_ref());
    problems.filter(|problem| fixes.insert(&problem.fix)).map(Problem::to_string).collect()
}

/// A sequence goes with each table that owns or uses it. A standalone one also goes with its schema or by the patterns.
/// Those that go are left with only their ties to replicated tables, and with no use by their owner.
fn copied(mut sequences: Vec<Sequence>, tables: &[TableName], selection: &Selection) -> Vec<Sequence> {
    let schemas: BTreeSet<_> = tables.iter().map(|table| &table.schema).collect();
    let (tables, patterns) = (BTreeSet::from_iter(tables), Patterns::new(std::slice::from_ref(selection)));
    let excluded: Vec<_> = selection.exclude.iter().map(|text| Pattern::new(text)).collect();
    let is_replicated = |table: &Option<TableName>| table.as_ref().is_some_and(|table| tables.contains(table));
    let is_selected = |name: &TableName| {
        !excluded.iter().any(|pattern| pattern.matches(name))
            && (schemas.contains(&name.schema) || patterns.matches(name))
    };
    sequences.retain_mut(|Sequence { name, table, column, identity, uses, .. }| {
        uses.retain(|used| is_replicated(&used.table));
        if is_replicated(table) {
            uses.retain(|used| used.table != *table || !(used.column.is_empty() || used.column == *column));
            return true;
        }
        let standalone = table.is_none();
        (*table, *column, *identity) = Default::default();
        !uses.is_empty() || standalone && name.as_ref().is_some_and(is_selected)
    });
    sequences
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::{Ledger, TableStatus};

    use super::*;

    fn status(tables: &[(&str, u64)]) -> SubscriptionStatus {
        let table = |&(name, captured): &(&str, u64)| {
            let ledger = Some(Ledger { captured, ..Ledger::default() });
            TableStatus { name: name.into(), state: "mirroring".into(), ledger, ..TableStatus::default() }
        };
        let tables = tables.iter().map(table).collect();
        SubscriptionStatus { name: "main".into(), state: "running".into(), tables, ..Default::default() }
    }

    #[test]
    fn a_change_or_a_table_that_comes_or_goes_is_a_write() {
        let before = status(&[("a", 1), ("b", 0)]);
        assert!(writes(&before, &before).is_empty());
        assert!(writes(&before, &status(&[("a", 2), ("b", 0)]))[0].contains("(a)"));
        assert!(writes(&before, &status(&[("a", 1), ("c", 0)]))[0].contains("(b and 1 other table)"));
    }

    #[test]
    fn a_long_list_of_obstacles_is_cut_short() {
        let mut status = status(&[("public.my table", 1); 500]);
        status.tables.iter_mut().for_each(|table| table.quarantined = 2);
        let text = refusal("main", obstacles(&status)).to_string();
        assert!(text.contains("retry main -t 'public.my table'`") && text.ends_with(" more"), "{text}");
        assert!(text.len() < MOST_LISTED_BYTES + 50);
    }
}
