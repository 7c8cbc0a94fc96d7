//! Applying one batch: many whole source transactions in one target transaction, with the checkpoint.
//!
//! A batch is first written at full speed, on the assumption that the target takes it. Whatever gets in the way
//! rolls the whole batch back, and it is read from the change log again: with care, or only as far as is possible.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use bumpalo::Bump;
use spillway_proto::fault::Reason;
use spillway_proto::token::{Log, Position};
use spillway_proto::v1::{CatalogTable, Fault, TableName};
use spillway_target::Error;
use tokio::task::block_in_place;

use super::commit::Commit;
use super::cursors::Lane;
use super::feed::{End, Feed, Halt, Limits, Obstacle};
use super::layout::{Alteration, alteration, is_former_label};
use super::narrow;
use super::pipeline::{Batch, Halted, Outcome, Pipeline};
use super::restart::replay;
use super::session::Session;
use super::trouble::Trouble;
use crate::lifecycle::{Event, Happening};

/// How long a target table's columns are trusted while no row gives cause for doubt.
const DESCRIPTION_LIFE: Duration = Duration::from_secs(2);

/// With many tables in a batch, descriptions live longer rather than hold the batch up.
const RENEWALS_IN_A_BATCH: u32 = 4;

type Outcomes = BTreeMap<TableName, Outcome>;

/// Why an attempt at a batch was given up.
enum Setback {
    /// The target did not take it at full speed.
    NeedsCare,
    /// The target's columns are not what the rows were fitted to.
    Redescribed,
    /// The source's table is not what the target's was made for, which may be why a row does not fit.
    Outdated(TableName, Arc<CatalogTable>),
    /// The table's changes cannot give the source's rows. The text says why.
    Reload(TableName, &'static str),
    Halted(Halt),
    /// The table cannot be written.
    Table(TableName, Box<Fault>),
}

/// One attempt at a batch.
struct Attempt {
    began: Instant,
    outcomes: Outcomes,
    /// Whether the target was other than expected.
    surprised: bool,
    renewals: u32,
}

impl Session<'_> {
    /// Applies the lane's next batch, if there is one. Returns whether anything happened.
    pub(super) async fn apply(&mut self, lane: Lane) -> Result<bool> {
        let Some(start) = self.cursors.start(lane) else { return Ok(false) };
        let until = match lane {
            Lane::Level => self.limit(),
            Lane::Behind => Some(self.cursors.progress().cursor),
        };
        if until.is_some_and(|until| until <= start) {
            return Ok(false);
        }
        let (mut limits, mut ahead, mut tried_again) = (Limits { until, before: None }, None, BTreeSet::new());
        loop {
            let reader = self.readers[lane as usize].take().filter(|(at, _)| *at == start);
            let mut feed = Feed::new(lane, reader.map(|(_, reader)| reader), start, limits);
            let mut attempt =
                Attempt { began: Instant::now(), outcomes: Outcomes::new(), surprised: false, renewals: 0 };
            let setback = match self.attempt(&mut feed, &mut attempt).await {
                Ok(setback) => setback,
                Err(error) => return self.give_way(error).await.map(|()| true),
            };
            let reached = feed.boundary;
            let Some(setback) = setback else {
                self.readers[lane as usize] = feed.into_reader().map(|reader| (reached, reader));
                self.finish(lane, reached, attempt).await?;
                return match ahead.filter(|_| reached == start) {
                    Some(halt) => self.meet(lane, start, halt).await,
                    None => Ok(reached > start),
                };
            };
            self.roll_back().await?;
            match setback {
                Setback::NeedsCare => self.careful = true,
                Setback::Redescribed => {}
                Setback::Outdated(name, now) => return self.follow_early(&name, now).await.map(|()| true),
                Setback::Reload(name, cause) => return self.reload(&name, cause).map(|()| true),
                // Everything before the faulting transaction is applied first. The next batch begins with it.
                Setback::Halted(Halt::Lost(_)) if reached > start => limits.until = Some(reached),
                Setback::Halted(halt @ Halt::Lost(_)) => return self.meet(lane, start, halt).await,
                Setback::Halted(halt @ Halt::At(transaction, ..)) => {
                    (limits.before, ahead) = (Some(transaction), Some(halt))
                }
                // It has been described afresh by now, and more than its columns may have changed.
                Setback::Table(name, _) if tried_again.insert(name.clone()) => {}
                Setback::Table(name, fault) => {
                    let fault = Box::new(fault.in_table(&name).at(start));
                    return self.meet(lane, start, Halt::At(start, name, Obstacle::Fault(fault))).await;
                }
            }
        }
    }

    /// Gives up the batch if `error` is about a lock. The session then hears what is waiting, before it tries again:
    /// the operator may have parked the table, or the lock may be that of a load which is ready to commit.
    async fn give_way(&mut self, error: anyhow::Error) -> Result<()> {
        let Some(Error::Busy(problem)) = error.downcast_ref() else { return Err(error) };
        let fix = format!(
            "{}. `spillway table park {} TABLE` lets the other tables flow meanwhile",
            problem.fix, self.subscription.name
        );
        self.subscription.report(Trouble::Stream, problem.clone().with_fix(fix));
        self.roll_back().await
    }

    async fn finish(&mut self, lane: Lane, reached: Position, mut attempt: Attempt) -> Result<()> {
        // Where a transform filters, a row that the target lacks is no surprise. Nor is any row in a replay.
        for (name, Outcome { ledger, .. }) in &mut attempt.outcomes {
            let filtered = || self.cursors.tables().get(name).is_some_and(|table| table.ledger.filtered > 0);
            if self.spec.transform.is_some() && (ledger.filtered > 0 || filtered()) || self.cursors.is_replaying(name) {
                ledger.drift = 0;
            }
        }
        let ledgers = attempt.outcomes.iter().map(|(name, outcome)| (name.clone(), (outcome.ledger, outcome.deletes)));
        self.cursors.advance(lane, reached, ledgers.collect());
        self.regrouped = self.regrouped.filter(|_| lane == Lane::Level);
        if attempt.outcomes.is_empty() {
            return Ok(());
        }
        self.timeline.changes = attempt.outcomes.values().map(|outcome| outcome.ledger.captured).sum();
        attempt.outcomes.iter().try_for_each(|(name, outcome)| self.note_outcome(name, outcome))?;
        self.careful = attempt.surprised;
        self.subscription.relieve(&Trouble::Stream);
        let more = self.rounds.end().unwrap_or_else(|| self.subscription.source.head()) > reached;
        let is_flushed_later = more || self.target.shows_lazy_commits();
        self.commit(if is_flushed_later { Commit::Lazily } else { Commit::Durably }).await
    }

    /// Acts on what keeps the lane from going past `start`. Returns whether anything happened.
    async fn meet(&mut self, lane: Lane, start: Position, halt: Halt) -> Result<bool> {
        // An operator may have asked for the very refresh, or set the very rule, that makes this unnecessary.
        if self.heed_operator().await? {
            return Ok(true);
        }
        self.flush().await?;
        match halt {
            Halt::Lost(fault) => return self.meet_loss(lane, start, *fault).await,
            Halt::At(_, name, Obstacle::Fault(fault)) => {
                self.handle([Event::Table(name, Happening::Fault(*fault)), Event::Surveyed])?;
            }
            Halt::At(at, name, Obstacle::Unfit(fault)) => self.meet_unfit(&name, *fault, at).await?,
            Halt::At(at, name, Obstacle::Version(version)) => self.meet_version(&name, version, at).await?,
            Halt::At(at, name, Obstacle::Rewritten) => {
                let cause = match at.commit.log() {
                    Log::SqlServer | Log::Db2 => {
                        "it could not be captured for a while, or its keys moved in a way that cannot be followed"
                    }
                    Log::Oracle => "DDL changed its rows, and the redo does not say how",
                    Log::Postgresql => {
                        "the log does not hold all of its changes: a partition was truncated, rows were withheld, or \
                         the publication of `from_slot` left some out"
                    }
                };
                self.reload(&name, cause)?
            }
        }
        Ok(true)
    }

    /// Follows a change that the stream has not come to, which rows in the old layout may still be waiting for.
    async fn follow_early(&mut self, name: &TableName, now: Arc<CatalogTable>) -> Result<()> {
        match self.cursors.tables().get(name).is_some_and(|table| table.version == now.schema().version) {
            true => self.follow_change(name, now).await,
            false => self.reload(name, "a row did not fit while its columns were changing"),
        }
    }

    async fn attempt(&mut self, feed: &mut Feed, attempt: &mut Attempt) -> Result<Option<Setback>> {
        loop {
            let (began, from) = (SystemTime::now(), feed.boundary);
            let piece = block_in_place(|| feed.read(&self.subscription.source.log))?;
            let arena = Bump::new();
            let sorted = feed.sort(&piece, &self.cursors, &|name, at| self.minds(name, at), &arena);
            if let End::Halted(halt) = sorted.end {
                return Ok(Some(Setback::Halted(halt)));
            }
            if !sorted.tables.is_empty() && self.timeline.is_on() {
                self.timeline.read(began, self.subscription.source.sampled.between(from, feed.boundary));
                self.quarantine.trace_id = self.timeline.trace_id();
            }
            let mut tables = Vec::new();
            for (name, items) in &sorted.tables {
                let old = self.pipelines.get(name).is_some_and(|(_, described)| described.elapsed() > DESCRIPTION_LIFE);
                let renew = old && attempt.renewals < RENEWALS_IN_A_BATCH;
                attempt.renewals += u32::from(renew);
                match self.pipeline(name, renew.then_some(attempt.began)).await {
                    Ok(pipeline) if self.cursors.is_replaying(name) && replay::borrows(pipeline.schema(), items) => {
                        return Ok(Some(Setback::Reload(name.clone(), replay::CLASH)));
                    }
                    Ok(pipeline) => {
                        let mut batch = self.subscription.judge(&pipeline, items).await?;
                        batch.replays = self.cursors.is_replaying(name);
                        tables.push((pipeline, batch));
                    }
                    Err(error) => return table_setback(name, error),
                }
            }
            self.timeline.end_of("transform");
            let setback = match self.careful {
                true => self.write_with_care(&mut tables, attempt).await?,
                false => self.write_at_speed(&tables, attempt).await?,
            };
            self.timeline.end_of("write");
            for (pipeline, _) in &tables {
                let name = pipeline.schema().name();
                let passed = attempt.outcomes.get(name).into_iter().flat_map(|outcome| &outcome.passed);
                let mut faults: Vec<_> = passed.map(|passed| &passed.first).collect();
                if let Some(
                    Setback::Table(table, fault) | Setback::Halted(Halt::At(_, table, Obstacle::Fault(fault))),
                ) = &setback
                {
                    faults.extend((table == name).then_some(&**fault));
                }
                if let Some(cause) = replay::hindrance(&faults, attempt.outcomes.get(name))
                    && self.cursors.is_replaying(name)
                {
                    return Ok(Some(Setback::Reload(name.clone(), cause)));
                }
                if !faults.is_empty()
                    && let Some(doubt) = self.doubt(pipeline, &faults, attempt.began, feed.transaction).await?
                {
                    return Ok(Some(doubt));
                }
            }
            if setback.is_some() {
                return Ok(setback);
            }
            if matches!(sorted.end, End::Closed) {
                return Ok(None);
            }
        }
    }

    /// Nothing is blamed on the strength of an old description: the target's column may have been widened since, and
    /// the log says nothing of a new enum value or partition.
    async fn doubt(
        &mut self,
        pipeline: &Pipeline,
        faults: &[&Fault],
        began: Instant,
        through: Position,
    ) -> Result<Option<Setback>> {
        let name = pipeline.schema().name();
        let now = self.described_after(name, through).await.filter(|now| now.fault.is_none());
        if let Some(now) = now.filter(|now| alteration(&pipeline.layout, now) != Alteration::None) {
            return Ok(Some(Setback::Outdated(name.clone(), now)));
        }
        match self.pipeline(name, Some(began)).await {
            Ok(fresh)
                if (fresh.table.columns(), fresh.table.most_bytes())
                    != (pipeline.table.columns(), pipeline.table.most_bytes()) =>
            {
                Ok(Some(Setback::Redescribed))
            }
            Ok(fresh) => {
                let former = |fault: &&Fault| is_former_label(&fresh.layout, fresh.table.columns(), fault);
                Ok(faults.iter().any(former).then(|| Setback::Reload(name.clone(), "an enum value was renamed")))
            }
            Err(error) => table_setback(name, error),
        }
    }

    async fn write_at_speed(
        &mut self,
        tables: &[(Arc<Pipeline>, Batch<'_>)],
        attempt: &mut Attempt,
    ) -> Result<Option<Setback>> {
        let (arena, mut plans) = (Bump::new(), Vec::new());
        for (pipeline, batch) in tables {
            let plan = match pipeline.plan(batch, 0..batch.items.len(), None, &self.rules, &mut self.quarantine, &arena)
            {
                Ok(plan) => plan,
                Err(error) => return table_setback(pipeline.schema().name(), error),
            };
            if !plan.is_complete() {
                return Ok(Some(Setback::NeedsCare));
            }
            plans.push((pipeline, plan));
        }
        let parts: Vec<_> = plans.iter().map(|(pipeline, plan)| plan.part(pipeline)).collect();
        let drifts = match self.writer.write(&parts).await {
            Ok(drifts) => drifts,
            Err(Error::Refused(_) | Error::Table(_)) => return Ok(Some(Setback::NeedsCare)),
            Err(outage) => return Err(outage.into()),
        };
        for ((pipeline, mut plan), drift) in plans.into_iter().zip(drifts) {
            plan.outcome.ledger.drift += drift;
            *attempt.outcomes.entry(pipeline.schema().name().clone()).or_default() += plan.outcome;
        }
        Ok(None)
    }

    async fn write_with_care(
        &mut self,
        tables: &mut [(Arc<Pipeline>, Batch<'_>)],
        attempt: &mut Attempt,
    ) -> Result<Option<Setback>> {
        for (pipeline, batch) in tables {
            let name = pipeline.schema().name();
            match narrow::write_with_care(pipeline, batch, &self.rules, &mut *self.writer, &mut self.quarantine).await {
                Ok((outcome, failed)) => {
                    // Removing a filtered row mostly finds none, which full speed takes as well.
                    attempt.surprised |= failed || outcome.ledger.drift > outcome.ledger.filtered;
                    *attempt.outcomes.entry(name.clone()).or_default() += outcome;
                }
                Err(error) => return table_setback(name, error),
            }
        }
        Ok(None)
    }

    /// The table's pipeline, built on a description of the target's table that is no older than `since`.
    pub(super) async fn pipeline(&mut self, name: &TableName, since: Option<Instant>) -> Result<Arc<Pipeline>> {
        let layout = match self.pipelines.get(name) {
            Some((pipeline, described)) if Some(*described) >= since => return Ok(pipeline.clone()),
            Some((pipeline, _)) => pipeline.layout.clone(),
            None => self.layout(name)?.ok_or_else(|| {
                let message = "The target's checkpoint is from a load of the table that the store does not know.";
                Error::Table(Box::new(Reason::CheckpointLost.fault(message)))
            })?,
        };
        let table = self.target.table(&layout).await?;
        let pipeline = Arc::new(Pipeline::new(layout, table, self.spec.transform.clone()));
        self.pipelines.insert(name.clone(), (pipeline.clone(), Instant::now()));
        Ok(pipeline)
    }
}

fn table_setback(name: &TableName, error: anyhow::Error) -> Result<Option<Setback>> {
    match error.downcast().map_err(anyhow::Error::downcast) {
        Ok(Halted { transaction, fault }) => {
            Ok(Some(Setback::Halted(Halt::At(transaction, name.clone(), Obstacle::Fault(fault)))))
        }
        Err(Ok(Error::Table(fault))) => Ok(Some(Setback::Table(name.clone(), fault))),
        Err(Ok(other)) => Err(other.into()),
        Err(Err(other)) => Err(other),
    }
}
