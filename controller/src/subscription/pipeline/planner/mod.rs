//! Planning one table's writes, change by change.
//!
//! A quarantine entry belongs to a key and follows it. A later change to the key is laid over the entry's row and
//! the result is tried, so a row that is corrected at the source heals the target and nothing older is ever replayed.

mod divert;

use std::ops::Range;

use anyhow::{Result, bail};
use bumpalo::Bump;
use foldhash::HashSet;
use spillway_proto::block::Change;
use spillway_proto::fault::Class;
use spillway_proto::row::Row;
use spillway_proto::v1::Fault;
use spillway_target::{Stamp, Turn, Write};

use super::{Batch, Fitted, Halted, Pipeline, Plan, row_missing};
use crate::policy::Rules;
use crate::quarantine::{Closure, Entry, Quarantine, key_of};
use crate::subscription::feed::Item;

enum Fate<'a> {
    Written(Write<'a>),
    /// With what the target finds the row's older version by.
    Filtered(Option<Row<'a>>),
}

pub struct Planner<'p, 'a> {
    pipeline: &'p Pipeline,
    batch: &'p Batch<'a>,
    /// That of the item being planned, in the batch.
    place: usize,
    rules: &'p Rules,
    quarantine: &'p mut Quarantine,
    arena: &'a Bump,
    scratch: Vec<u8>,
    refusal: Option<Fault>,
    keyed: bool,
    /// Whether any row of the table may have an entry.
    entries: bool,
    /// Whether that of the item being planned had one.
    met_entry: bool,
    /// The keys that this plan has filtered off the target. Removing one twice would keep the writes from folding.
    filtered: HashSet<Vec<u8>>,
    plan: Plan<'a>,
}

impl<'p, 'a> Planner<'p, 'a> {
    pub fn new(
        pipeline: &'p Pipeline,
        batch: &'p Batch<'a>,
        rules: &'p Rules,
        quarantine: &'p mut Quarantine,
        arena: &'a Bump,
        refusal: Option<Fault>,
    ) -> Self {
        let (keyed, entries) = (!pipeline.schema().key.is_empty(), quarantine.has_entries(pipeline.schema().name()));
        let (place, scratch, met_entry, filtered, plan) = Default::default();
        Self {
            pipeline,
            batch,
            place,
            rules,
            quarantine,
            arena,
            scratch,
            refusal,
            keyed,
            entries,
            met_entry,
            filtered,
            plan,
        }
    }

    pub fn plan(mut self, part: Range<usize>) -> Result<Plan<'a>> {
        self.plan.writes.reserve(part.len());
        match self.plan_each(part) {
            // What follows a change that was passed over may halt for that reason alone.
            Err(error) if self.plan.unjudged.is_empty() || !error.is::<Halted>() => Err(error),
            _ => Ok(self.plan),
        }
    }

    fn plan_each(&mut self, part: Range<usize>) -> Result<()> {
        let is_stamped = self.pipeline.table.keeps_history();
        for (item, place) in self.batch.items[part.clone()].iter().zip(part) {
            self.place = place;
            self.plan.outcome.ledger.captured += 1;
            self.plan.outcome.deletes += u64::from(item.change.removes_rows());
            // An earlier retry may have closed the entry, by taking the key that it held.
            if let Some(retry) = item.retry
                && self.quarantine.get(retry.id)?.is_none()
            {
                continue;
            }
            match item.change {
                Change::Insert(row) => self.put(item, None, row)?,
                Change::Update { before, after } => self.put(item, Some(before.unwrap_or(after)), after)?,
                Change::Delete(row) => self.delete(item, row)?,
                Change::Truncate => {
                    self.quarantine.close_all(self.pipeline.schema().name(), Closure::Truncated, item.token())?;
                    self.apply(Some(Write::Truncate));
                }
                Change::Fault(record) => self.undecoded(item, record)?,
                Change::Rewritten => bail!("a record that is no change reached the pipeline"),
            }
            self.plan.places.resize(self.plan.writes.len(), place);
            if is_stamped {
                self.stamp(item);
            }
            if self.plan.blocked_by.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// For the writes that `item` has added.
    fn stamp(&mut self, item: &Item<'a>) {
        let first = self.plan.stamps.len();
        let stamp = match item.retry {
            Some(_) => Stamp::after(*item.position, Turn::Retry),
            None => Stamp { token: item.token(), time: item.time, old: None },
        };
        self.plan.stamps.resize(self.plan.writes.len(), stamp);
        let (Change::Update { before: Some(old), .. } | Change::Delete(old)) = item.change else { return };
        // After an entry, the target holds an older row than the log's.
        if self.met_entry || !self.pipeline.recalls(old) {
            return;
        }
        let Fitted::Row(old) = self.fit(old) else { return };
        let key = |row| key_of(self.pipeline.schema(), row);
        for (write, stamp) in self.plan.writes.iter().zip(&mut self.plan.stamps).skip(first) {
            if let Write::Update { before: Some(row), .. } | Write::Update { after: row, .. } | Write::Delete(row) =
                *write
            {
                stamp.old = Some(old).filter(|old| key(*old) == key(row));
            }
        }
    }

    /// An insert, or an update of the row `old`.
    #[inline]
    fn put(&mut self, item: &Item<'a>, old: Option<Row<'a>>, new: Row<'a>) -> Result<()> {
        let entry = self.entry_of(item, old.or(self.keyed.then_some(new)))?;
        let (held, row) = match &entry {
            None => (old.filter(|old| !self.is_filtered(*old)), new),
            Some(entry) => {
                self.scratch.clear();
                new.write_over(Row(&entry.row), &mut self.scratch);
                let (held, row) = (entry.held.as_deref().map(|held| self.keep(held)), self.keep(&self.scratch));
                if self.lacks_verdict(Some(row)) | self.lacks_verdict(held.filter(|_| !self.keyed)) {
                    return Ok(());
                }
                (held, row)
            }
        };
        let fresh = old.is_none() && entry.is_none();
        match self.write_for(held, row, fresh, entry.as_ref().and_then(|entry| entry.salvaged.as_deref())) {
            Ok(Fate::Written(write)) => {
                if self.keyed && self.entries && !matches!(write, Write::Update { before: None, .. }) {
                    self.make_room(item, row, entry.as_ref())?;
                }
                if let Some(entry) = entry {
                    self.quarantine.close(entry, closure(item, Closure::Superseded), item.token())?;
                }
                if !self.filtered.is_empty() {
                    self.filtered.remove(&key_of(self.pipeline.schema(), row));
                }
                self.apply(Some(write));
                Ok(())
            }
            Ok(Fate::Filtered(before)) => self.filter(item, held.zip(before), row, entry),
            Err(fault) => {
                let mut entry =
                    entry.unwrap_or_else(|| Entry::new(Vec::new(), held.map(|row| self.pipeline.key_only(row))));
                (entry.row, entry.deleted) = (row.0.to_vec(), false);
                self.divert(item, entry, *fault)
            }
        }
    }

    /// What makes the target's row `held`, if it has one, into `row`. A `fresh` row is known to omit nothing.
    #[inline]
    fn write_for(
        &mut self,
        held: Option<Row<'a>>,
        row: Row<'a>,
        fresh: bool,
        salvaged: Option<&[u8]>,
    ) -> Result<Fate<'a>, Box<Fault>> {
        if let Some(refusal) = self.refusal.take() {
            return Err(Box::new(refusal));
        }
        let after = match (self.fit(row), salvaged) {
            (Fitted::Row(after), None) => after,
            (Fitted::Row(after), Some(salvaged)) => self.pipeline.fitter.complete(after, Row(salvaged), self.arena)?,
            (Fitted::Filtered, _) => return Ok(Fate::Filtered(self.on_target(held)?)),
            (Fitted::Unfit(unfit), _) => return Err(Box::new(unfit.told(self.rules))),
        };
        let schema = self.pipeline.schema();
        let same_key = |held: Row<'_>| std::ptr::eq(held.0, row.0) || key_of(schema, held) == key_of(schema, row);
        if self.keyed && held.is_some_and(same_key) {
            return Ok(Fate::Written(Write::Update { before: None, after }));
        }
        match self.on_target(held)? {
            Some(before) => Ok(Fate::Written(Write::Update { before: Some(before), after })),
            None if fresh || after.is_whole() => Ok(Fate::Written(Write::Insert(after))),
            None => Err(Box::new(row_missing())),
        }
    }

    /// Takes `row` off the target, with its older version, which is given as the source and as the target has it.
    fn filter(
        &mut self,
        item: &Item<'a>,
        older: Option<(Row<'a>, Row<'a>)>,
        row: Row<'a>,
        entry: Option<Entry>,
    ) -> Result<()> {
        if self.keyed {
            if self.entries {
                self.make_room(item, row, entry.as_ref())?;
            }
            // Even an insert may find its key taken, as when the log is applied again under a new transform.
            // Otherwise a history is spared the key of a row that it is not to have.
            let newer = self.pipeline.target_key(row, self.arena, &mut self.scratch).map(|key| (row, key));
            let newer = newer.filter(|_| self.batch.replays || !self.pipeline.table.keeps_history());
            for (row, key) in older.into_iter().chain(newer) {
                if self.filtered.insert(key_of(self.pipeline.schema(), row)) {
                    self.plan.writes.push(Write::Delete(key));
                }
            }
        } else {
            self.plan.writes.extend(older.map(|(_, before)| Write::Delete(before)));
        }
        self.plan.outcome.ledger.filtered += 1;
        entry.map_or(Ok(()), |entry| self.quarantine.close(entry, Closure::Filtered, item.token()))
    }

    fn delete(&mut self, item: &Item<'a>, row: Row<'a>) -> Result<()> {
        let entry = self.entry_of(item, Some(row))?;
        let held = match &entry {
            None => Some(row).filter(|row| !self.is_filtered(*row)),
            Some(entry) => entry.held.as_deref().map(|held| self.keep(held)),
        };
        if !self.keyed && self.lacks_verdict(held) {
            return Ok(());
        }
        let key = match self.refusal.take() {
            None => self.on_target(held),
            Some(refusal) => {
                let message = format!("The source deleted the row, and the target refuses to. {}", refusal.message);
                let next_step = "Remove the cause on the target, then run `spillway quarantine retry SUB`.";
                Err(Box::new(Fault { message, ..refusal }.with_next_step(next_step)))
            }
        };
        match (key, entry) {
            (Ok(key), entry) => {
                self.apply(key.map(Write::Delete));
                let closure = closure(item, Closure::Deleted);
                entry.map_or(Ok(()), |entry| self.quarantine.close(entry, closure, item.token()))
            }
            (Err(fault), entry) => {
                let mut entry = entry.unwrap_or_else(|| Entry::new(row.0.to_vec(), Some(self.pipeline.key_only(row))));
                entry.deleted = true;
                self.divert(item, entry, *fault)
            }
        }
    }

    /// `row` is about to take its key on the target. An entry's older row that is still there must go.
    fn make_room(&mut self, item: &Item<'a>, row: Row<'a>, own: Option<&Entry>) -> Result<()> {
        let schema = self.pipeline.schema();
        if !self.quarantine.may_concern(schema, row, &mut self.scratch) {
            return Ok(());
        }
        let Some(holder) = self.quarantine.find_holder(schema, &key_of(schema, row))? else { return Ok(()) };
        if own.is_some_and(|own| own.id == holder.id) {
            return Ok(());
        }
        if !holder.deleted && !Row(&holder.row).is_whole() {
            self.plan.blocked_by = Some(holder);
            return Ok(());
        }
        let key = self.pipeline.target_key(row, self.arena, &mut self.scratch);
        self.plan.writes.extend(key.map(Write::Delete));
        match holder.deleted {
            true => self.quarantine.close(holder, Closure::Deleted, item.token()),
            false => self.quarantine.unhold(&holder),
        }
    }

    #[inline]
    fn entry_of(&mut self, item: &Item<'a>, row: Option<Row<'_>>) -> Result<Option<Entry>> {
        let schema = self.pipeline.schema();
        let entry = match (item.retry, row) {
            (Some(retry), _) => self.quarantine.get(retry.id)?.map(|found| found.entry),
            (None, Some(row)) if self.entries && self.quarantine.may_concern(schema, row, &mut self.scratch) => {
                self.quarantine.find(schema, &key_of(schema, row))?
            }
            (None, _) => None,
        };
        self.met_entry = entry.is_some();
        Ok(entry)
    }

    #[inline]
    fn fit(&mut self, row: Row<'a>) -> Fitted<'a> {
        self.pipeline.fitter.fit(row, self.batch.verdict(self.place, row), self.arena, &mut self.scratch)
    }

    /// Whether the transform has yet to see `row`, which is then noted.
    fn lacks_verdict(&mut self, row: Option<Row<'a>>) -> bool {
        let lacking =
            row.filter(|row| self.pipeline.fitter.transforms() && self.batch.verdict(self.place, *row).is_none());
        self.plan.unjudged.extend(lacking);
        lacking.is_some()
    }

    #[inline]
    fn is_filtered(&self, row: Row<'_>) -> bool {
        !self.filtered.is_empty() && self.filtered.contains(&key_of(self.pipeline.schema(), row))
    }

    /// What the target finds an older row by, if it can have that row.
    #[inline]
    fn on_target(&mut self, held: Option<Row<'a>>) -> Result<Option<Row<'a>>, Box<Fault>> {
        let Some(held) = held else { return Ok(None) };
        if self.keyed {
            return Ok(self.pipeline.target_key(held, self.arena, &mut self.scratch));
        }
        match self.fit(held) {
            Fitted::Row(row) => Ok(Some(row)),
            // An earlier transform may have let it through, and it must not stay behind without a record.
            Fitted::Unfit(unfit) if unfit.fault.kind() == Class::Transform => {
                let fault = unfit.told(self.rules);
                let message = format!("The table has no key, so its old row is transformed too. {}", fault.message);
                Err(Box::new(Fault { message, ..fault }))
            }
            Fitted::Filtered | Fitted::Unfit(_) => Ok(None),
        }
    }

    #[inline]
    fn apply(&mut self, write: Option<Write<'a>>) {
        self.plan.writes.extend(write);
        self.plan.outcome.ledger.applied += 1;
    }

    fn keep(&self, row: &[u8]) -> Row<'a> {
        Row(self.arena.alloc_slice_copy(row))
    }
}

/// How an entry closes when `item` is applied.
fn closure(item: &Item<'_>, by_the_source: Closure) -> Closure {
    item.retry.map_or(by_the_source, |retry| if retry.edited { Closure::Edited } else { Closure::Retried })
}
