//! Telling the log and the journal what a subscription did.

use anyhow::Result;
use spillway_proto::crash::Point;
use spillway_proto::fault::{Action, Class, Reason};
use spillway_proto::token::Token;
use spillway_proto::v1::{self, Fault, RefreshReport, TableName};

use super::Subscription;
use super::pipeline::Outcome;
use super::session::Session;
use crate::lifecycle::{Effect, Happening, Passage, Phase, Run, State, StoppedBy};

pub fn log(event: &v1::Event) {
    let table = if event.table.is_empty() { String::new() } else { format!("{} ", event.table) };
    match event.fault.is_some() {
        true => {
            let trace_id = Some(event.trace_id.as_str()).filter(|id| !id.is_empty());
            tracing::warn!(trace_id, "{}: {table}{}", event.subscription, event.message)
        }
        false => tracing::info!("{}: {table}{}", event.subscription, event.message),
    }
}

/// Oracle's rows that are quarantined undecoded have events of their own.
fn kind_of(fault: &Fault, passage: Passage) -> &'static str {
    let is_oracle = fault.token.parse::<Token>().is_ok_and(|token| token.position.commit.scn().is_some());
    match passage {
        Passage::Quarantine if fault.is(Reason::UnsupportedRow) => "unsupported-row",
        Passage::Quarantine if fault.is(Reason::Undecodable) && is_oracle => "decode-error",
        _ => "fault",
    }
}

impl Subscription {
    fn event(&self, kind: &str, table: Option<&TableName>, message: String) -> v1::Event {
        let table = table.map(TableName::to_string).unwrap_or_default();
        v1::Event { kind: kind.into(), subscription: self.name.clone(), table, message, ..v1::Event::default() }
    }

    /// The event for an effect on `before`, if it is one that an operator would want to know of, and whether the log
    /// should have it too.
    pub(super) fn event_of(&self, before: &State, effect: &Effect) -> Option<(v1::Event, bool)> {
        let state = |table, state: &str, message, fault| v1::Event {
            state: state.into(),
            fault,
            ..self.event("state", table, message)
        };
        Some(match effect {
            Effect::Run(Run::Running) => (state(None, "running", "started".into(), None), true),
            Effect::Run(Run::Stopped(StoppedBy::Operator)) => (state(None, "stopped", "stopped".into(), None), true),
            Effect::Run(Run::Stopped(cause)) => {
                let fault = self.stopped_by(cause)?;
                (state(None, "stopped", format!("stopped by {fault}"), Some(fault)), true)
            }
            Effect::Restart(now) => {
                let (was, point) = (before.restart, now.point?);
                let message = match now.set_at == was.set_at {
                    true => return None,
                    false if now.pending => format!("the restart point is set to {point}: revision {}", now.revision),
                    false => format!("begins at {point} with no load; all that follows is captured"),
                };
                (self.event("restart_point", None, message), true)
            }
            // The change of state that follows says it all in the log.
            Effect::Acted(name, fault, action) => {
                let message = format!("{} for {} {}: {}", action.name(), fault.code, fault.reason, fault.message);
                let (fault, action) = (Some(self.with_commands(fault.clone())), action.name().into());
                (v1::Event { fault, action, ..self.event("fault", Some(name), message) }, false)
            }
            Effect::Renamed(from, to) => {
                (self.event("schema", Some(to), format!("is the new name of {from}, on the target too")), true)
            }
            Effect::Table(name, None) => (state(Some(name), "removed", "is no longer replicated".into(), None), true),
            Effect::Table(name, Some(table)) => {
                let was = before.tables.get(name);
                let (message, fault, logged) = match &table.phase {
                    phase if was.is_some_and(|was| was.phase == *phase && was.load == table.load) => return None,
                    Phase::Loading(want) if want.unread.is_some() => return None,
                    Phase::Loading(want) if want.cause.is_empty() => ("is being loaded".into(), None, false),
                    Phase::Loading(want) => (format!("is being refreshed: {}", want.cause), None, true),
                    Phase::CatchingUp if was.is_some_and(|was| was.phase.is_loading()) => return None,
                    Phase::CatchingUp => ("is resumed, and catches up from the change log".into(), None, true),
                    Phase::Mirroring => ("is mirroring".into(), None, true),
                    Phase::Parked { fault, comeback, .. } => {
                        let fault = self.parked_by(fault, comeback);
                        (format!("is parked by {fault}"), Some(fault), true)
                    }
                };
                (state(Some(name), table.phase.name(), message, fault), logged)
            }
        })
    }
}

impl Session<'_> {
    /// An event that belongs to the next commit, and is seen only if that happens.
    pub(super) fn note(&mut self, kind: &str, table: &TableName, message: String, count: Option<u64>) {
        self.notes.push(v1::Event { count, ..self.subscription.event(kind, Some(table), message) });
    }

    pub(super) fn note_outcome(&mut self, table: &TableName, outcome: &Outcome) -> Result<()> {
        outcome
            .passed
            .iter()
            .try_for_each(|passed| self.note_passed(table, passed.passage, Some(passed.count), &passed.first))
    }

    pub(super) fn note_passed(
        &mut self,
        table: &TableName,
        passage: Passage,
        count: Option<u64>,
        first: &Fault,
    ) -> Result<()> {
        let (amount, which) = match count {
            Some(1) => ("1 change".into(), ""),
            Some(count) => (format!("{count} changes"), " the first"),
            None => ("an unknown number of changes".into(), ""),
        };
        let (action, done, next_step) = match passage {
            Passage::Ignore => {
                (Action::Ignore, "ignored", "`spillway table refresh SUB TABLE --differential` makes up for it.")
            }
            Passage::Quarantine => (Action::Quarantine, "quarantined", "See `spillway quarantine list SUB`."),
        };
        let fault = self.subscription.with_commands(first.clone().in_table(table).with_next_step(next_step));
        let message = format!("has {amount} {done},{which} for {fault}");
        let (action, fault) = (action.name().into(), Some(fault));
        let event = self.subscription.event(kind_of(first, passage), Some(table), message);
        let mut event = v1::Event { count, action, fault, ..event };
        self.timeline.fault(&mut event, table, &self.rules);
        self.notes.push(event);
        // Before the commit: after a crash between the two, the same record is met again.
        match first.kind() {
            Class::LogRead | Class::Decode => {
                self.tell(table, Happening::Passed(first.clone())).map(|()| Point::LossNoted.pass())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn note_refresh(&mut self, table: &TableName, report: &RefreshReport) {
        let RefreshReport { rows, inserted, updated, deleted, seconds, .. } = *report;
        let how = if report.differential { "differentially" } else { "in full" };
        let message = format!(
            "was refreshed {how} in {seconds:.1} s: {inserted} inserted, {updated} updated and {deleted} deleted; the source has {rows}"
        );
        self.note("refresh", table, message, Some(inserted + updated + deleted));
    }
}
