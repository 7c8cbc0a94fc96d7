//! `load = false`: the tables that a subscription begins with are claimed as they are, and follow the log from a point.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use spillway_proto::crash;
use spillway_proto::fault::Reason;
use spillway_proto::token::{Position, Token};
use spillway_proto::v1::log_point::Point;
use spillway_proto::v1::upload_request::Message;
use spillway_proto::v1::{CatalogTable, LogPoint, Problem, SubscriptionConfig};
use spillway_support::moment;
use spillway_target::Error;
use tokio::task::block_in_place;
use tonic::{Code, Status};

use super::Tables;
use crate::lifecycle::{Declared, Event, Happening, Restarting};
use crate::lock;
use crate::source::Catalog;
use crate::source::points::is_position;
use crate::subscription::Subscription;
use crate::subscription::commit::Commit;
use crate::subscription::loads::RECHECK;
use crate::subscription::session::Session;
use crate::subscription::survey::Wanted;
use crate::subscription::trouble::Trouble;

/// How long a declaration waits for its point to be fixed.
const PATIENCE: Duration = Duration::from_secs(15);

/// The text of the point at which the subscription begins, if it has no load.
pub fn configured(config: &SubscriptionConfig) -> Option<String> {
    (config.load == Some(false)).then(|| config.restart_point.clone())
}

/// Reads `restart_point`. A time is tried first, as a date would pass for a token.
pub fn point(text: &str, now: i64) -> Result<LogPoint, String> {
    let text = text.trim();
    let point = match (text.to_lowercase().as_str(), moment::parse(text, now)) {
        ("" | "end" | "now", _) => Point::End(true),
        ("earliest", _) => Point::Earliest(true),
        (_, Ok(time)) => Point::Timestamp(time),
        _ if text.find('-') == Some(8) && text.parse::<Token>().is_ok() => Point::Token(text.into()),
        _ if is_position(text) => Point::Position(text.into()),
        (_, Err(why)) => {
            return Err(format!("`restart_point` takes `end`, `earliest`, a token, a position or a time, and {why}"));
        }
    };
    Ok(LogPoint { point: Some(point) })
}

impl Subscription {
    pub(in crate::subscription) fn declare(&self) -> Result<()> {
        let declared = self.spec.borrow().beginning.is_some().then(|| Restarting::Declared(self.source.head()));
        self.handle(&self.rules(), declared.map(Event::Restart)).map(drop)
    }

    /// Whether `load` and `restart_point` have had their say.
    pub fn has_begun(&self) -> bool {
        let state = lock(&self.state);
        state.restart.declared.is_none() && (state.restart.point.is_some() || !state.tables.is_empty())
    }

    /// Waits until the point is fixed and all that follows it is captured. Says why if that does not happen soon.
    pub async fn until_begun(&self) -> Option<String> {
        self.until_restart(PATIENCE, |restart| restart.declared.is_none()).await;
        self.restart().declared?;
        let (status, name) = (block_in_place(|| self.status()), &self.name);
        let cause = status.fault.map(|fault| fault.to_string()).or(status.problem.map(|problem| problem.to_string()));
        Some(format!(
            "subscription `{name}` has not begun, and the source's changes may not be captured until `spillway wait \
             {name}` has returned{}",
            cause.map(|cause| format!(": {cause}")).unwrap_or_default()
        ))
    }

    async fn first_point(&self, text: &str, declared: Declared, tables: &Tables) -> Result<Position, Status> {
        let restart = self.restart();
        if let Some(point) = restart.point {
            return if restart.forward_only { Ok(point) } else { self.check_capture(point, tables).map(|()| point) };
        }
        let (source, asked) = (&self.source, point(text, declared.time).map_err(Status::invalid_argument)?);
        drop(source.log.head().wait_for(|head| !head.resume.is_empty()).await);
        if asked.point != Some(Point::End(true)) {
            return Ok(self.resolve(&asked, tables).await?.0);
        }
        let earliest = source.range().ok_or_else(|| Status::unavailable("the change log is empty"))?.earliest;
        let beginning = source.log.beginning().unwrap_or(earliest).position;
        if declared.head.max(beginning) < earliest.position {
            return Err(source.refuse("the change log no longer goes back to its declaration"));
        }
        // The history began after the declaration, perhaps in the past at another tool's slot.
        if declared.head < beginning {
            return Ok(beginning);
        }
        if self.last_captured(tables).is_some_and(|(_, since)| since.position > declared.head) {
            self.outwait_writers().await.map_err(|problem| Status::unavailable(problem.to_string()))?;
        }
        // By the time, as the agent may have been away since, or behind.
        let asked = LogPoint { point: Some(Point::Timestamp(declared.time.max(earliest.time))) };
        Ok(source.locate(&asked).await?.position.max(declared.head))
    }

    /// A transaction that was open when a table came to be captured may arrive without its earlier rows. A snapshot
    /// waits for those.
    async fn outwait_writers(&self) -> Result<(), Problem> {
        let interrupted = || Problem::new("the agent went away");
        let mut upload = self.source.snapshot(Vec::new()).await.ok_or_else(interrupted)?;
        loop {
            match upload.messages.message().await.ok().flatten().and_then(|request| request.message) {
                None => return Err(interrupted()),
                Some(Message::Failed(problem)) => return Err(problem),
                Some(Message::Waiting(problem)) => self.report(Trouble::Snapshot, problem),
                Some(Message::Taken(_)) => return Ok(()),
                Some(_) => {}
            }
        }
    }
}

impl Session<'_> {
    /// Fixes the point and the tables. One that is not captured yet is left to come in as any later table does.
    pub(in crate::subscription) async fn begin(&mut self, declared: Declared, catalog: &Catalog) -> Result<()> {
        let Some(text) = self.spec.beginning.clone() else {
            return self.handle([Event::Restart(Restarting::Began(None, Vec::new()))]);
        };
        let ours = catalog.tables.iter().filter(|table| self.patterns.matches(table.schema().name()));
        let fit: Vec<_> = ours.filter(|table| table.fault.is_none()).collect();
        let each = |number: fn(&CatalogTable) -> u64| -> Tables {
            fit.iter().map(|table| (table.schema().name().clone(), number(table))).collect()
        };
        let event = match self.subscription.first_point(&text, declared, &each(|table| table.schema().table_id)).await {
            Ok(point) => Restarting::Began(Some(point), each(|table| table.continuity)),
            Err(status) if matches!(status.code(), Code::OutOfRange | Code::InvalidArgument) => Restarting::Refused(
                Reason::LogGap.fault(format!("The subscription cannot begin: {}.", status.message())).with_next_step(
                    "Apply a file with another `restart_point`, or use `spillway restart-point set SUB`.",
                ),
            ),
            Err(status) => return Err(Problem::new(status.message()).into()),
        };
        self.handle([Event::Restart(event)])
    }

    /// Has the tables that need no load follow the log from the restart point, and returns the others.
    pub(in crate::subscription) async fn adopt(&mut self, wanted: Vec<Wanted>, thorough: bool) -> Result<Vec<Wanted>> {
        let (unread, others): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|(_, table)| table.phase.is_unread());
        let Some(point) = self.subscription.restart().point.filter(|_| !unread.is_empty()) else { return Ok(others) };
        let recheck = thorough || Instant::now() >= self.survey.recheck;
        if recheck && others.is_empty() {
            self.survey.recheck = Instant::now() + RECHECK;
        }
        self.survey.soon();
        self.flush().await?;
        let (log, mut claimed) = (&self.subscription.source.log, Vec::new());
        for (layout, table) in unread.into_iter().filter(|(_, table)| recheck || table.phase.is_loading()) {
            let name = layout.schema().name();
            // Even for a refresh, which would not take over a table that holds rows.
            if !self.claim(&layout).await? {
                continue;
            }
            self.survey.claims.insert(name.clone());
            if table.phase.want().and_then(|want| want.unread) != Some(layout.continuity)
                || log.kept_since(point).is_none()
            {
                self.reload(name, "the change log no longer has all of its changes since the restart point")?;
            } else {
                claimed.push((layout, table.load));
            }
        }
        if !claimed.is_empty() {
            crash::Point::TableAdopted.pass();
            self.begin_at(point, claimed).await?;
        }
        Ok(others)
    }

    /// Returns whether the table is ours now.
    async fn claim(&mut self, layout: &CatalogTable) -> Result<bool> {
        let name = layout.schema().name();
        let mut claimed = self.target.adopt(layout, false).await;
        if claimed == Ok(false) {
            // On record first: after a crash, the table would pass for one that was filled by other means.
            let fault = Reason::Skipped.fault("The target lacked the table, so it began empty at the restart point.");
            self.tell(name, Happening::Passed(fault))?;
            crash::Point::EmptinessNoted.pass();
            claimed = self.target.adopt(layout, true).await;
        }
        match claimed {
            Ok(_) => return self.tell(name, Happening::Fit).map(|()| true),
            Err(Error::Table(fault) | Error::Refused(fault)) => self.tell(name, Happening::Unfit(*fault))?,
            Err(Error::Busy(problem)) => self.subscription.report(Trouble::Table(name.clone()), problem),
            Err(outage) => return Err(outage.into()),
        }
        Ok(false)
    }

    async fn begin_at(&mut self, point: Position, tables: Vec<(Arc<CatalogTable>, u64)>) -> Result<()> {
        let mut events = Vec::new();
        for (layout, load) in tables {
            let name = layout.schema().name();
            let checkpoint = self.checkpoint_at(&layout, load, point)?;
            self.cursors.loaded(name, checkpoint);
            let empty = lock(&self.subscription.state).tables.get(name).is_some_and(|table| table.stale.is_some());
            let how = if empty { "was created empty" } else { "keeps its rows" };
            self.note("restart_point", name, format!("{how}, and begins at {point} with no load"), None);
            events.push(Event::Table(name.clone(), Happening::Loaded { load, report: None }));
        }
        self.commit(Commit::Durably).await?;
        crash::Point::BeginningCommitted.pass();
        self.need_from(point);
        self.handle(events)?;
        self.regroup()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_a_point_is_told_from_the_others() {
        let read = |text| point(text, 5_000_000).map(|point| point.point.unwrap());
        assert_eq!(["", " End "].map(read), [Ok(Point::End(true)), Ok(Point::End(true))]);
        assert_eq!(read("EARLIEST"), Ok(Point::Earliest(true)));
        assert_eq!(read("2s ago"), Ok(Point::Timestamp(3_000_000)));
        assert!(matches!(read("2026-03-01"), Ok(Point::Timestamp(_))));
        assert_eq!(read("0d22b3c1-00000000016b3748"), Ok(Point::Token("0d22b3c1-00000000016b3748".into())));
        for text in ["0/16B3748", "20260301", "SCN 1234567"] {
            assert_eq!(read(text), Ok(Point::Position(text.into())));
        }
        for text in ["2026-13-01", "01/02/2026", "start"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
