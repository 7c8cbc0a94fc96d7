//! Retrying and discarding quarantine entries. The session does it between two batches, as a batch of its own, so it
//! is in order with the stream and survives a crash as any batch does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use bumpalo::Bump;
use spillway_proto::block::Change;
use spillway_proto::fault::Reason;
use spillway_proto::pattern::Typed;
use spillway_proto::row::{Cell, Row, encode};
use spillway_proto::v1::{DataType, Event, Fault, Field, LogicalType, Problem, TableName, TableSchema};
use spillway_target::Error;
use tokio::sync::oneshot;

use super::advice::REFRESH;
use super::commit::Commit;
use super::feed::{Item, Retry};
use super::pipeline::{Batch, Pipeline};
use super::session::Session;
use super::trouble::Trouble;
use super::{Subscription, narrow};
use crate::quarantine::{Closure, Found, key_of};

/// How long an errand waits for a subscription that is retrying an outage.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Errand {
    order: Order,
    answer: oneshot::Sender<Result<Tally, Problem>>,
}

#[derive(Clone)]
pub struct Order {
    /// Those that are no longer open are passed over.
    pub ids: Vec<i64>,
    pub work: Work,
    pub dry_run: bool,
    /// Who asked for it.
    pub actor: String,
}

#[derive(Clone)]
pub enum Work {
    /// With values to write in place of the source's.
    Retry(Vec<Field>),
    Discard,
}

#[derive(Default)]
pub struct Tally {
    pub done: u64,
    /// Those of the done that the transform filtered.
    pub filtered: u64,
    pub failures: Vec<(i64, Fault)>,
}

impl Errand {
    pub fn fail(self, problem: Problem) {
        drop(self.answer.send(Err(problem)));
    }
}

impl Subscription {
    /// Returns once the work is committed. It waits for a load of the entries' tables, and not for a long outage.
    pub async fn run_errand(&self, order: Order) -> Result<Tally, Problem> {
        let done = async {
            loop {
                let (answer, answered) = oneshot::channel();
                drop(self.new_errand.send(Errand { order: order.clone(), answer }).await);
                // A session that ends drops its errands. Doing one twice does no harm.
                if let Ok(tally) = answered.await {
                    return tally;
                }
            }
        };
        let outage = async {
            loop {
                tokio::time::sleep(PATIENCE).await;
                if let Some(problem) = self.trouble(&Trouble::Outage) {
                    return problem;
                }
            }
        };
        tokio::select! {
            tally = done => tally,
            problem = outage => Err(problem),
        }
    }
}

/// The row with the edits in place of its values. An edit is written as the source would hold it.
pub fn edited(schema: &TableSchema, row: Row<'_>, edits: &[Field]) -> Result<Vec<u8>, String> {
    let (text, mut values) = (DataType::new(LogicalType::Text, "text"), BTreeMap::new());
    for edit in edits {
        let place = Typed::new(&edit.column).column(schema).ok_or_else(|| {
            let names: Vec<_> = schema.columns.iter().map(|column| column.name.as_str()).collect();
            format!("{} has no column `{}`; it has: {}", schema.name(), edit.column, names.join(", "))
        })?;
        let (column, mut value) = (&schema.columns[place], Vec::new());
        if let Some(typed) = &edit.text {
            spillway_coerce::value(&text, column.data_type(), typed.as_bytes(), &mut value).map_err(|misfit| {
                format!("the value for {} is not a {}: {}", column.name, column.data_type().native, misfit.detail)
            })?;
        }
        if values.insert(place, edit.text.is_some().then_some(value)).is_some() {
            return Err(format!("column {} is given two values", column.name));
        }
    }
    let cell =
        |(place, cell)| values.get(&place).map_or(cell, |value| value.as_deref().map_or(Cell::Null, Cell::Value));
    Ok(encode(row.cells().enumerate().map(cell)))
}

/// Why no retry of the entry can work, if its row is none of this layout.
pub fn unusable(found: &Found, schema: &TableSchema) -> Option<Fault> {
    let fault = || Reason::Undecodable.fault("The entry holds no row that the table could take.");
    (found.version != Some(schema.version)).then(|| fault().with_next_step("Run `spillway table refresh SUB TABLE`."))
}

impl Session<'_> {
    /// Runs the errand, or hands it back if it must wait.
    pub(super) async fn run_errand(&mut self, errand: Errand) -> Result<Option<Errand>> {
        if errand.answer.is_closed() {
            return Ok(None);
        }
        let (order, mut tables) = (&errand.order, BTreeMap::<_, Vec<_>>::new());
        for found in order.ids.iter().filter_map(|id| self.quarantine.get(*id).transpose()) {
            let found = found?;
            tables.entry(found.table.clone()).or_default().push(found);
        }
        if matches!(order.work, Work::Retry(_)) {
            // A load replaces the table's entries, and a differential one counts on nothing else writing to the table.
            // One that was cancelled may still hold locks, and need this session to let go of them.
            if tables.keys().any(|name| self.is_loading(name) || self.job(name).is_some()) {
                return Ok(Some(errand));
            }
            for name in tables.keys() {
                self.remap_idle(name).await?;
            }
        }
        let mut tally = Tally::default();
        for (name, entries) in tables {
            let (failed, count) = (tally.failures.len(), entries.len());
            let what = match &order.work {
                Work::Discard => {
                    for Found { entry, .. } in entries {
                        self.quarantine.close(entry, Closure::Discarded, self.cursors.progress().cursor.into())?;
                    }
                    "discarded entries"
                }
                Work::Retry(edits) => {
                    if let Err(error) = self.retry(&name, entries, edits, &mut tally).await {
                        // Trying again and again would hold up the stream for as long as the lock is held.
                        let Some(Error::Busy(problem)) = error.downcast_ref() else { return Err(error) };
                        self.roll_back().await?;
                        errand.fail(problem.clone());
                        return Ok(None);
                    }
                    if edits.is_empty() { "applied entries on a retry" } else { "applied entries with edited values" }
                }
            };
            if let Some((_, fault)) = tally.failures.get(failed) {
                let (fault, action) = (Some(fault.clone()), "quarantine".into());
                self.timeline.fault(&mut Event { fault, action, ..Event::default() }, &name, &self.rules);
            }
            let done = (count - (tally.failures.len() - failed)) as u64;
            tally.done += done;
            if done > 0 && !order.dry_run {
                self.note("quarantine", &name, format!("{what}: {done}"), Some(done));
            }
        }
        if order.dry_run {
            self.roll_back().await?;
        } else {
            self.notes.iter_mut().for_each(|note| note.actor.clone_from(&order.actor));
            self.commit(Commit::Durably).await?;
        }
        drop(errand.answer.send(Ok(tally)));
        Ok(None)
    }

    async fn retry(
        &mut self,
        name: &TableName,
        entries: Vec<Found>,
        edits: &[Field],
        Tally { filtered, failures, .. }: &mut Tally,
    ) -> Result<()> {
        let ids: Vec<_> = entries.iter().filter_map(|found| found.entry.id).collect();
        let known = failures.len();
        match self.try_entries(name, entries, edits, failures).await.map_err(anyhow::Error::downcast) {
            Ok(more) => {
                *filtered += more;
                Ok(())
            }
            Err(Ok(Error::Table(fault))) => {
                failures.truncate(known);
                for id in ids {
                    failures.extend(self.quarantine.get(id)?.map(|_| (id, (*fault).clone().in_table(name))));
                }
                Ok(())
            }
            Err(Ok(error)) => Err(error.into()),
            Err(Err(error)) => Err(error),
        }
    }

    /// Returns how many the transform filtered.
    async fn try_entries(
        &mut self,
        name: &TableName,
        entries: Vec<Found>,
        edits: &[Field],
        failures: &mut Vec<(i64, Fault)>,
    ) -> Result<u64> {
        if let Some(doubt) = self.doubts.get(name) {
            let next_step = format!("The entries may be older than the target's rows. Run {REFRESH}.");
            return Err(Error::Table(Box::new(doubt.clone().with_next_step(next_step))).into());
        }
        if self.layout(name)?.is_none_or(|layout| !self.is_mapped(&layout)) {
            let fault = Reason::TargetMismatch.fault(
                "The table is due to be reloaded for a change to its columns or `types`, which tries its entries \
                 again.",
            );
            let next_step = match self.subscription.is_running() {
                true => "Run `spillway table resume SUB TABLE`.",
                false => {
                    "Run `spillway table resume SUB TABLE` if it is parked, and `spillway subscription start SUB`."
                }
            };
            return Err(Error::Table(Box::new(fault.with_next_step(next_step))).into());
        }
        let pipeline = self.pipeline(name, Some(Instant::now())).await?;
        let position = self.cursors.tables().get(name).map(|table| self.cursors.cursor(table)).unwrap_or_default();
        let (arena, mut items) = (Bump::new(), Vec::new());
        for found in entries {
            let id = found.entry.id.unwrap_or_default();
            match self.row_to_retry(&pipeline, &found, edits).await? {
                Err(fault) => failures.push((id, fault.in_table(name))),
                Ok(row) => {
                    let row = Row(arena.alloc_slice_copy(&row));
                    let change = if found.entry.deleted { Change::Delete(row) } else { Change::Insert(row) };
                    let retry = Some(&*arena.alloc(Retry { id, edited: !edits.is_empty() }));
                    items.push(Item { position: &position, time: spillway_proto::now(), ordinal: &[], change, retry });
                }
            }
        }
        let batch = &mut Batch::judged(&pipeline, &items).await?;
        let written = narrow::write_with_care(&pipeline, batch, &self.rules, &mut *self.writer, &mut self.quarantine);
        let (outcome, _) = written.await?;
        failures.extend(outcome.failed_retries);
        Ok(outcome.ledger.filtered)
    }

    async fn row_to_retry(
        &mut self,
        pipeline: &Pipeline,
        found: &Found,
        edits: &[Field],
    ) -> Result<Result<Vec<u8>, Fault>> {
        let (schema, own) = (pipeline.schema(), Row(&found.entry.row));
        if let Some(fault) = unusable(found, schema) {
            return Ok(Err(fault));
        }
        if found.entry.deleted && !edits.is_empty() {
            let fault = Reason::InvalidValue.fault("The entry holds a delete, which has no values to edit.");
            return Ok(Err(fault.with_next_step("Retry it with no edits, or discard it.")));
        }
        let row = match edited(schema, own, edits) {
            Ok(row) => row,
            Err(message) => return Ok(Err(Reason::InvalidValue.fault(message).with_next_step("Correct the edit."))),
        };
        // No edit may put this row in the place of another, which could be newer.
        let (arena, key) = (Bump::new(), key_of(schema, Row(&row)));
        let moves = !schema.key.is_empty() && key != key_of(schema, own);
        if moves && pipeline.table.keeps_history() {
            let fault =
                Reason::UniqueViolation.fault("This target cannot tell whether another row has the edited key.");
            return Ok(Err(fault.with_next_step("Correct the key at the source, or discard the entry.")));
        }
        if moves
            && let Some(coerced) = pipeline.target_key(Row(&row), &arena, &mut Vec::new())
            && (self.quarantine.find(schema, &key)?.is_some()
                || self.writer.read(&*pipeline.table, coerced).await?.is_some())
        {
            let fault = Reason::UniqueViolation.fault("Another row has the edited key.");
            return Ok(Err(fault.with_next_step("Choose another key, or discard the entry.")));
        }
        Ok(Ok(row))
    }
}
