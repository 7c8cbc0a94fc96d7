//! The session's side of loads: starting those that are wanted, and committing those that end.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use spillway_proto::crash::Point;
use spillway_proto::token::Position;
use spillway_proto::v1::{CatalogTable, RefreshReport, TableName};
use spillway_target::{Error, LoadOptions, TableCheckpoint, Writer};
use tokio::task::block_in_place;

use super::commit::Commit;
use super::cursors::Lane;
use super::job::Job;
use super::loader::{Finished, Pin, Report};
use super::session::Session;
use super::survey::Wanted;
use super::trouble::Trouble;
use crate::lifecycle::{Event, Happening, TableState};
use crate::lock;

/// A small refresh need not wait for a large load, and the source is not asked for a snapshot per table.
const SNAPSHOTS_AT_A_TIME: usize = 2;

const BATCH_EVERY: Duration = Duration::from_millis(200);

pub const RECHECK: Duration = Duration::from_secs(2);

pub fn is_wanted(job: &Job, table: Option<&TableState>) -> bool {
    table.is_some_and(|table| table.phase.is_loading() && table.load == job.name)
}

impl Session<'_> {
    pub(super) fn job(&self, name: &TableName) -> Option<Arc<Job>> {
        lock(&self.subscription.loads).get(name).and_then(Weak::upgrade)
    }

    pub(super) fn is_loading(&self, name: &TableName) -> bool {
        let state = lock(&self.subscription.state);
        state.is_running() && state.tables.get(name).is_some_and(|table| table.phase.is_loading())
    }

    pub(super) async fn start_loads(&mut self, mut wanted: Vec<Wanted>, thorough: bool) -> Result<()> {
        wanted.retain(|(table, _)| self.job(table.schema().name()).is_none_or(|job| job.is_cancelled()));
        if wanted.is_empty() {
            return Ok(());
        }
        self.survey.soon();
        if self.loaders.len() >= SNAPSHOTS_AT_A_TIME {
            return Ok(());
        }
        // A load may alter its table, which no commit that a crash can lose may come before.
        self.flush().await?;
        // A table lets go of a partition before that is loaded as a table by itself.
        wanted.sort_by_key(|(table, _)| !self.cursors.tables().contains_key(table.schema().name()));
        let began = Instant::now();
        let recheck = thorough || began >= self.survey.recheck;
        let (mut jobs, mut events, mut last_batch) = (Vec::new(), Vec::new(), began);
        for (layout, state) in wanted {
            let name = layout.schema().name().clone();
            // A table is loaded under a new name once nothing follows it under the old one.
            let renamed = self.cursors.follower(layout.schema().table_id).is_some();
            let locked = Trouble::Table(name.clone());
            let refused_before = !state.phase.is_loading() || self.subscription.trouble(&locked).is_some();
            if renamed || self.job(&name).is_some() || refused_before && !recheck {
                continue;
            }
            let prepared = self.prepare(layout, &state).await?;
            if !matches!(prepared, Err(Error::Busy(_))) {
                self.subscription.relieve(&locked);
            }
            // However many tables there are to prepare, the others flow.
            if last_batch.elapsed() > BATCH_EVERY && self.may_go(Lane::Level) {
                self.apply(Lane::Level).await?;
                last_batch = Instant::now();
            }
            match prepared {
                Ok(job) => {
                    jobs.push(job);
                    events.push(Event::Table(name, Happening::Fit));
                }
                Err(Error::Table(fault) | Error::Refused(fault)) => {
                    events.push(Event::Table(name, Happening::Unfit(*fault)))
                }
                Err(Error::Busy(problem)) => self.subscription.report(locked, problem),
                Err(outage) => return Err(outage.into()),
            }
        }
        self.handle(events)?;
        if recheck {
            // However many tables are unfit, asking about them takes a small share of the committer's time.
            let share = if jobs.is_empty() { began.elapsed() * 20 } else { Duration::ZERO };
            self.survey.recheck = Instant::now() + RECHECK.max(share);
        }
        if !jobs.is_empty() {
            // Reshaping may have changed an enum that other tables share.
            self.pipelines.clear();
            let pin = Pin::new(self.subscription.source.head().into());
            self.pins.insert(self.loaders.spawn(self.loader.clone().run(jobs, pin.clone())).id(), pin);
            self.publish();
        }
        Ok(())
    }

    async fn prepare(&mut self, layout: Arc<CatalogTable>, state: &TableState) -> Result<Result<Arc<Job>, Error>> {
        let options =
            |want: &crate::lifecycle::Want| LoadOptions { overwrite: want.overwrite, differential: want.differential };
        let load = match self.target.load(&layout, state.phase.want().map(options).unwrap_or_default()).await {
            Ok(load) => load,
            Err(error) => return Ok(Err(error)),
        };
        Point::LoadClaimed.pass();
        let name = layout.schema().name().clone();
        self.quarantine.unstage(&name)?;
        self.survey.claims.insert(name.clone());
        let narrow = load.is_differential()
            && load.table().is_verbatim()
            && self.spec.transform.is_none()
            && !self.widened.contains(&name);
        let job = Arc::new(Job::new(state.load, layout, load, self.spec.transform.clone(), narrow));
        lock(&self.subscription.loads).insert(name, Arc::downgrade(&job));
        Ok(Ok(job))
    }

    pub(super) async fn hear(&mut self, report: Report) -> Result<()> {
        let subscription = self.subscription;
        let wanted = |job: &Job| is_wanted(job, lock(&subscription.state).tables.get(job.table()));
        match report {
            Report::Problem(Some(problem)) => subscription.report(Trouble::Snapshot, problem),
            Report::Problem(None) => subscription.relieve(&Trouble::Snapshot),
            Report::Diverted(job, rows) if wanted(&job) => {
                let trace_id = job.timeline().trace_id();
                block_in_place(|| self.quarantine.stage(job.pipeline.schema(), rows, &trace_id))?;
                Point::LoadEntriesStaged.pass();
            }
            Report::Fault(job, fault) if wanted(&job) => {
                self.quarantine.unstage(job.table())?;
                self.tell(job.table(), Happening::Fault(fault.in_table(job.table())))?;
            }
            Report::Widen(job) => drop(self.widened.insert(job.table().clone())),
            Report::Finished { finished, mut writer, back } if wanted(&finished.job) => {
                self.commit_load(finished, &mut *writer).await?;
                drop(back.send(writer));
            }
            Report::Diverted(..) | Report::Fault(..) | Report::Finished { .. } => {}
        }
        Ok(())
    }

    /// Keeps the layout, and returns the checkpoint of a table that has it and is as the source was at `position`.
    pub(super) fn checkpoint_at(
        &mut self,
        layout: &Arc<CatalogTable>,
        load: u64,
        position: Position,
    ) -> Result<TableCheckpoint> {
        self.keep_layout(layout.clone())?;
        if self.totals.0 != position {
            self.totals = (position, block_in_place(|| self.subscription.source.log.totals_at(position))?);
        }
        let schema = layout.schema();
        let seen = self.totals.1.get(&schema.table_id).copied().unwrap_or_default();
        Ok(TableCheckpoint {
            load,
            table_id: schema.table_id,
            version: schema.version,
            continuity: layout.continuity,
            cursor: position,
            seen: seen.changes,
            seen_deletes: seen.deletes,
            mapping: self.spec.mapping.summary(schema),
            ..TableCheckpoint::default()
        })
    }

    async fn commit_load(
        &mut self,
        Finished { job, position, written }: Finished,
        writer: &mut dyn Writer,
    ) -> Result<()> {
        self.flush().await?;
        let (layout, outcome, name) = (&job.pipeline.layout, job.take_outcome(), job.table());
        let ledger = outcome.ledger;
        let loaded = self.checkpoint_at(layout, job.name, position)?;
        block_in_place(|| self.quarantine.reloaded(name, position.into()))?;
        let first =
            !self.cursors.tables().contains_key(name) && !job.load.is_differential() && written == Default::default();
        let report = (!first).then(|| RefreshReport { quarantined: ledger.quarantined, ..job.report(written) });
        match &report {
            Some(report) => self.note_refresh(name, report),
            None => {
                let rows = if ledger.applied == 1 { "row" } else { "rows" };
                self.note("refresh", name, format!("was loaded with {} {rows}", ledger.applied), Some(ledger.applied));
            }
        }
        self.timeline = job.timeline();
        self.timeline.changes = ledger.captured;
        self.note_outcome(name, &outcome)?;
        self.cursors.loaded(name, TableCheckpoint { floor: loaded.seen, ledger, ..loaded });
        self.commit(Commit::Through(writer)).await?;
        Point::LoadCommitted.pass();
        self.widened.remove(name);
        self.doubts.remove(name);
        self.last_load = Instant::now();
        self.need_from(position);
        self.tell(name, Happening::Loaded { load: job.name, report })?;
        self.regroup()
    }
}
