//! `log trim`: where it cuts, who loses what by it, and the cut itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use spillway_changelog::{Error, Totals};
use spillway_proto::token::Position;
use spillway_proto::v1::trim_log_request::Before;
use spillway_proto::v1::{SubscribedTable, TrimLogResponse};
use spillway_target::TableCheckpoint;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::Source;
use super::points::read_token;
use crate::consumer::Consumers;
use crate::subscription::Subscription;

/// How long a running subscription gets to apply what is merely in flight.
const READER_PATIENCE: Duration = Duration::from_secs(3);
/// How long a transaction that is being received may keep the active segment from ending.
const WRITER_PATIENCE: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub struct Trim {
    source: Arc<Source>,
    /// Everything up to and including this goes.
    through: Position,
    /// The cursors that stand before it with no change in between.
    spared: Vec<String>,
    pub outcome: TrimLogResponse,
}

impl Trim {
    /// `None` if nothing lies before the place. `subscriptions` are the source's.
    pub async fn plan(
        source: Arc<Source>,
        subscriptions: &[Arc<Subscription>],
        before: &Before,
    ) -> Result<Option<Self>, Status> {
        let Some(through) = block_in_place(|| source.last_before(before))? else { return Ok(None) };
        let bytes = block_in_place(|| source.log.bytes_through(through)).map_err(|error| source.unreadable(error))?;
        if bytes == 0 {
            return Ok(None);
        }
        let totals = match block_in_place(|| source.log.totals_at(through)) {
            Err(Error::Missing { .. }) => None,
            totals => Some(totals.map_err(|error| source.unreadable(error))?),
        };
        let mut trim = Self { source, through, spared: Vec::new(), outcome: TrimLogResponse::default() };
        let deadline = Instant::now() + READER_PATIENCE;
        for subscription in subscriptions {
            let faulted = |trim: &Self| trim.faulted(subscription, totals.as_ref());
            while subscription.is_running() && !faulted(&trim).is_empty() && Instant::now() < deadline {
                sleep(LOOK_EVERY).await;
            }
            let (faulted, stranded) = (faulted(&trim), trim.stranded(subscription, totals.as_ref()));
            let of_it = |table| SubscribedTable { subscription: subscription.name.clone(), table };
            trim.outcome.faulted.extend(faulted.into_iter().map(of_it));
            trim.outcome.stranded.extend(stranded.into_iter().map(of_it));
        }
        for (name, position) in trim.source.readers().cursors.into_iter().filter(|(_, position)| *position < through) {
            let read = block_in_place(|| trim.source.log.totals_at(position)).ok();
            let spared = position.generation == through.generation && read.is_some() && read == totals;
            if spared { &mut trim.spared } else { &mut trim.outcome.cursors }.push(name);
        }
        (trim.outcome.token, trim.outcome.bytes) = (through.to_string(), bytes);
        Ok(Some(trim))
    }

    /// A table that stands before the cut loses nothing if none of the changes in between is its own.
    fn loses(&self, table: &TableCheckpoint, totals: Option<&Totals>) -> bool {
        let totals = totals.filter(|_| table.cursor.generation == self.through.generation);
        let has_more = |totals: &Totals| totals.get(&table.table_id).is_some_and(|total| total.changes > table.seen);
        table.cursor < self.through && totals.is_none_or(has_more)
    }

    fn faulted(&self, subscription: &Subscription, totals: Option<&Totals>) -> Vec<String> {
        let need = self.source.readers().subscriptions.get(&subscription.name).copied();
        let (behind, tables) = (need.is_some_and(|need| need < self.through), subscription.checkpoints());
        // One that has yet to begin knows its tables by their patterns alone.
        if behind && tables.is_empty() {
            return subscription.spec().selection.tables;
        }
        // The checkpoints are about to give way to a restart point, which `need` then is.
        let (restarting, running) = (subscription.restart_point().pending, subscription.is_running());
        let tables = tables.into_iter().filter(|(_, phase, loaded)| match loaded {
            Some(table) if phase.follows_log() && !restarting => {
                self.loses(table, totals) || behind && subscription.is_unflushed()
            }
            _ => behind && (phase.follows_log() || phase.is_loading() && (running || phase.is_unread())),
        });
        tables.map(|(name, ..)| name.to_string()).collect()
    }

    fn stranded(&self, subscription: &Subscription, totals: Option<&Totals>) -> Vec<String> {
        let resumable = subscription.status().tables.into_iter().filter_map(|table| {
            table.parking?.resumable_until?;
            Some(table.name)
        });
        let resumable: BTreeSet<_> = resumable.collect();
        let tables = subscription.checkpoints().into_iter();
        let losing = tables.filter(|(.., loaded)| loaded.as_ref().is_some_and(|table| self.loses(table, totals)));
        losing.map(|(name, ..)| name.to_string()).filter(|name| resumable.contains(name)).collect()
    }

    pub async fn carry_out(self, consumers: Arc<Consumers>, force: bool) -> Result<TrimLogResponse, Status> {
        let Self { source, through, spared, mut outcome } = self;
        let harmed: BTreeSet<_> = outcome.faulted.iter().map(|table| table.subscription.as_str()).collect();
        let harmed = Vec::from_iter(harmed).join(", ");
        if !harmed.is_empty() && !force {
            return Err(Status::failed_precondition(format!(
                "nothing was trimmed: subscription {harmed} has yet to apply some of those changes. Let it catch up, \
                 or set `force` to erase them and give its tables a log_read fault"
            )));
        }
        let moved = |name: &String| block_in_place(|| consumers.acknowledge(name, through.into())).is_ok();
        outcome.cursors.extend(spared.into_iter().filter(|name| !moved(name)));
        let deadline = Instant::now() + WRITER_PATIENCE;
        loop {
            match block_in_place(|| source.log.cut(through)) {
                Ok(()) => break,
                Err(Error::Busy) if Instant::now() < deadline => sleep(LOOK_EVERY).await,
                Err(error) => {
                    let event = source.event(&format!("a trim through {through} failed, and may be partly done"));
                    block_in_place(|| source.journal.record(vec![event]));
                    return Err(source.unreadable(error));
                }
            }
        }
        let mut message = format!("the change log was trimmed through {through}");
        if !harmed.is_empty() {
            message += &format!(", by force, with changes that subscription {harmed} had yet to apply");
        }
        let event = source.event(&message);
        tracing::info!("{}", event.message);
        block_in_place(|| source.journal.record(vec![event]));
        let oldest_time = source.log.list().iter().filter_map(|segment| Some(segment.commits?.oldest)).min();
        Ok(TrimLogResponse { oldest_time, ..outcome })
    }
}

impl Source {
    /// Unlike a restart point, it may lie in an earlier history that the log still holds.
    fn last_before(&self, before: &Before) -> Result<Option<Position>, Status> {
        let segments = self.log.list();
        let found = match (before, segments.first()) {
            (Before::Timestamp(_), None) => return Ok(None),
            (Before::Timestamp(time), Some(oldest)) => self.log.seek_time(oldest.first, *time).map(|found| found.0),
            (Before::Token(text), _) => {
                let token = read_token(text)?;
                let Some(history) = segments.iter().rfind(|it| it.first.generation == token.position.generation) else {
                    return Err(self.refuse(&format!("the token {token} is of another source, or a trimmed history")));
                };
                if token.position > history.last {
                    return Err(self.refuse(&format!("the token {token} lies beyond the change log's end")));
                }
                if token == token.position.into() { Ok(token.position) } else { self.log.before_commit(token.position) }
            }
        };
        match found {
            Err(Error::Missing { .. }) if matches!(before, Before::Token(_)) => Ok(None),
            found => found.map(Some).map_err(|error| self.unreadable(error)),
        }
    }
}
