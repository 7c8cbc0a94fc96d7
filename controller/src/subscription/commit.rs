//! A session's commits, and what follows from them for the change log and for `status`.

use std::time::{Instant, SystemTime};

use anyhow::Result;
use spillway_proto::crash::Point;
use spillway_proto::token::Position;
use spillway_target::Writer;
use tokio::task::block_in_place;

use super::announce;
use super::cursors::Lane;
use super::session::Session;
use crate::lock;

pub(super) enum Commit<'w> {
    Durably,
    /// The target may leave the flush to a later batch, or to the next tick.
    Lazily,
    /// Durably, in a load's transaction.
    Through(&'w mut dyn Writer),
}

impl Session<'_> {
    /// Commits the open transaction with the next checkpoint.
    pub async fn commit(&mut self, how: Commit<'_>) -> Result<()> {
        // The quarantine goes first. After a crash between the two it is undone, and the batch is applied again.
        let changed = block_in_place(|| self.quarantine.prepare())?;
        if changed {
            Point::QuarantinePrepared.pass();
        }
        self.subscription.secure()?;
        if changed {
            Point::QuarantineCopied.pass();
        }
        let (checkpoint, began) = (self.cursors.next_checkpoint(changed), SystemTime::now());
        let (notes, journal, name) =
            (std::mem::take(&mut self.notes), self.subscription.pen(), &self.subscription.name);
        if !notes.is_empty() {
            block_in_place(|| journal.prepare(name, checkpoint.batch, notes.clone()))?;
            Point::EventsPrepared.pass();
        }
        // Neither what is recorded elsewhere nor a table's joining the others may rest on a commit that a crash can lose.
        // Where commits are dear, the joining waits instead.
        let may_wait = self.unsettled.is_empty() || self.target.pace().is_some();
        self.unflushed = matches!(how, Commit::Lazily) && !changed && notes.is_empty() && may_wait;
        let writer = if let Commit::Through(writer) = how { writer } else { &mut *self.writer };
        if self.unflushed {
            // Beforehand, since a stop may drop the session when the target has committed and not yet answered.
            lock(&self.subscription.standing).unflushed = self.target.shows_lazy_commits();
            writer.commit_lazily(&checkpoint).await?;
        } else {
            writer.commit(&checkpoint).await?;
            (self.durable_need, self.rounds.committed) = (self.cursors.need(), Some(Instant::now()));
        }
        Point::TargetCommitted.pass();
        self.timeline.committed(name, checkpoint.batch, began);
        self.quarantine.trace_id = self.timeline.trace_id();
        self.quarantine.settle(changed)?;
        if !notes.is_empty() {
            notes.iter().for_each(announce::log);
            block_in_place(|| journal.settle(name, checkpoint.batch))?;
        }
        let mut standing = lock(&self.subscription.standing);
        standing.unflushed &= self.unflushed;
        standing.progress = checkpoint.progress;
        standing.tables.extend(checkpoint.tables.into_iter().filter_map(|(name, table)| Some((name, table?))));
        Ok(())
    }

    /// Makes what is committed durable.
    pub async fn flush(&mut self) -> Result<()> {
        if self.unflushed { self.commit(Commit::Durably).await } else { Ok(()) }
    }

    pub async fn roll_back(&mut self) -> Result<()> {
        self.notes.clear();
        self.timeline.rolled_back();
        self.quarantine.rollback()?;
        Ok(self.writer.rollback().await?)
    }

    /// A table has come to follow the log from `position`, where the target holds it durably.
    pub fn need_from(&mut self, position: Position) {
        self.durable_need = Some(self.durable_need.map_or(position, |need| need.min(position)));
    }

    /// Tells `status` where the tables stand, and the source how much of its change log they need.
    pub fn publish(&self) {
        let source = &self.subscription.source;
        let need = self.pins.values().map(|pin| *lock(pin)).chain(self.durable_need).min();
        self.subscription.need(need);
        let mut standing = lock(&self.subscription.standing);
        standing.need = need.unwrap_or_else(|| source.head());
        standing.progress.cursor = self.cursors.progress().cursor;
        self.subscription.gate.applied.send_replace(self.cursors.start(Lane::Level));
    }
}
