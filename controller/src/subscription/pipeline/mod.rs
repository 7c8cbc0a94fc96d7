//! From a table's changes to its writes: each row is coerced, and a row that does not fit is diverted.
//!
//! A quarantine entry belongs to a key and follows it. A later change to the key is laid over the entry's row and
//! the result is tried, so a row that is corrected at the source heals the target and nothing older is ever replayed.

use std::sync::Arc;

use anyhow::{Result, bail};
use bumpalo::Bump;
use spillway_coerce::Coercion;
use spillway_proto::block::Change;
use spillway_proto::fault::Reason;
use spillway_proto::row::{Cell, Row, encode};
use spillway_proto::v1::{CatalogTable, DataType, Fault, LogicalType, TableSchema};
use spillway_target::{Ledger, Table, Write};

use super::feed::Item;
use crate::quarantine::{Closure, Entry, Quarantine, key_of};

pub struct Pipeline {
    pub layout: Arc<CatalogTable>,
    pub table: Arc<dyn Table>,
    coercion: Coercion,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub writes: Vec<Write<'a>>,
    pub outcome: Outcome,
    /// Planning stopped: another row wants the key under which the target holds this entry's row, and with that row
    /// go values that the log omitted. They must be read back first.
    pub blocked_by: Option<Entry>,
}

#[derive(Default)]
pub struct Outcome {
    pub ledger: Ledger,
    pub first_fault: Option<Fault>,
}

impl std::ops::AddAssign for Outcome {
    fn add_assign(&mut self, more: Self) {
        self.ledger += more.ledger;
        self.first_fault = self.first_fault.take().or(more.first_fault);
    }
}

impl Pipeline {
    pub fn new(layout: Arc<CatalogTable>, table: Arc<dyn Table>) -> Self {
        Self { coercion: Coercion::new(&layout.schema().columns, table.columns()), layout, table }
    }

    pub fn schema(&self) -> &TableSchema {
        self.layout.schema()
    }

    /// The row as the target's columns take it.
    #[inline]
    pub fn coerce<'a>(&self, row: Row<'a>, arena: &'a Bump, scratch: &mut Vec<u8>) -> Result<Row<'a>, Box<Fault>> {
        scratch.clear();
        match self.coercion.row(row, scratch) {
            Ok(false) => Ok(row),
            Ok(true) => Ok(Row(arena.alloc_slice_copy(scratch))),
            Err(misfit) => Err(Box::new(match self.table.columns().get(misfit.column) {
                Some(column) => {
                    let (name, native) = (&column.name, &column.data_type().native);
                    let message = format!("Column {name} is {native} on the target: {}.", misfit.detail);
                    misfit.reason.fault(message).in_column(name)
                }
                None => misfit.reason.fault(format!("The row does not fit: {}.", misfit.detail)),
            })),
        }
    }

    /// Plans the writes for `items` and makes their changes to the quarantine. With a `refusal`, the target has
    /// refused the one item, and it is diverted.
    pub fn plan<'a>(
        &self,
        items: &[Item<'a>],
        refusal: Option<Fault>,
        quarantine: &mut Quarantine,
        arena: &'a Bump,
    ) -> Result<Plan<'a>> {
        let plan = Plan { writes: Vec::with_capacity(items.len()), ..Plan::default() };
        let entries = quarantine.has_entries(self.schema().name());
        let mut planner = Planner { pipeline: self, quarantine, arena, scratch: Vec::new(), refusal, entries, plan };
        for item in items {
            planner.plan.outcome.ledger.captured += 1;
            match item.change {
                Change::Insert(row) => planner.put(item, None, row)?,
                Change::Update { before, after } => planner.put(item, Some(before.unwrap_or(after)), after)?,
                Change::Delete(row) => planner.delete(item, row)?,
                Change::Truncate => {
                    planner.quarantine.close_all(self.schema().name(), Closure::Truncated, item.token())?;
                    planner.apply(Some(Write::Truncate));
                }
                Change::Rewritten | Change::Fault(_) => bail!("a record that is no change reached the pipeline"),
            }
            if planner.plan.blocked_by.is_some() {
                break;
            }
        }
        Ok(planner.plan)
    }

    /// The entry's row with its omitted values taken from `held`, the target's row in text form.
    pub fn complete(&self, entry: &Entry, held: Row<'_>) -> Vec<u8> {
        let (text, mut row, mut value) = (DataType::new(LogicalType::Text, "text"), Vec::new(), Vec::new());
        for ((column, cell), held) in self.schema().columns.iter().zip(Row(&entry.row).cells()).zip(held.cells()) {
            value.clear();
            match (cell, held) {
                (Cell::Unchanged, Cell::Value(held))
                    if spillway_coerce::value(&text, column.data_type(), held, &mut value).is_ok() =>
                {
                    Cell::Value(&value).write(&mut row);
                }
                _ => cell.write(&mut row),
            }
        }
        row
    }

    /// The row with nothing but its key.
    fn key_only(&self, row: Row<'_>) -> Vec<u8> {
        let key = &self.schema().key;
        encode(row.cells().zip(0..).map(|(cell, column)| match key.is_empty() || key.contains(&column) {
            true => cell,
            false => Cell::Unchanged,
        }))
    }
}

struct Planner<'p, 'a> {
    pipeline: &'p Pipeline,
    quarantine: &'p mut Quarantine,
    arena: &'a Bump,
    scratch: Vec<u8>,
    refusal: Option<Fault>,
    /// Whether any row of the table may have an entry.
    entries: bool,
    plan: Plan<'a>,
}

impl<'a> Planner<'_, 'a> {
    /// An insert, or an update of the row `old`.
    #[inline]
    fn put(&mut self, item: &Item<'a>, old: Option<Row<'a>>, new: Row<'a>) -> Result<()> {
        let keyed = !self.pipeline.schema().key.is_empty();
        let entry = match old.or(keyed.then_some(new)) {
            Some(row) => self.entry_of(row)?,
            None => None,
        };
        let (held, row) = match &entry {
            None => (old, new),
            Some(entry) => {
                self.scratch.clear();
                new.write_over(Row(&entry.row), &mut self.scratch);
                (entry.held.as_deref().map(|held| self.keep(held)), self.keep(&self.scratch))
            }
        };
        match self.write_for(held, row, keyed) {
            Ok(write) => {
                if keyed && self.entries && !matches!(write, Write::Update { before: None, .. }) {
                    self.make_room(item, row, entry.as_ref())?;
                }
                if let Some(entry) = entry {
                    self.quarantine.close(entry, Closure::Superseded, item.token())?;
                }
                self.apply(Some(write));
                Ok(())
            }
            Err(fault) => {
                let mut entry =
                    entry.unwrap_or_else(|| Entry::new(Vec::new(), held.map(|row| self.pipeline.key_only(row))));
                (entry.row, entry.deleted) = (row.0.to_vec(), false);
                self.divert(item, entry, *fault)
            }
        }
    }

    /// What makes the target's row `held`, if it has one, into `row`.
    #[inline]
    fn write_for(&mut self, held: Option<Row<'a>>, row: Row<'a>, keyed: bool) -> Result<Write<'a>, Box<Fault>> {
        if let Some(refusal) = self.refusal.take() {
            return Err(Box::new(refusal));
        }
        let after = self.pipeline.coerce(row, self.arena, &mut self.scratch)?;
        let schema = self.pipeline.schema();
        if keyed && held.is_some_and(|held| std::ptr::eq(held.0, row.0) || key_of(schema, held) == key_of(schema, row))
        {
            return Ok(Write::Update { before: None, after });
        }
        match held.and_then(|held| self.target_key(held)) {
            Some(before) => Ok(Write::Update { before: Some(before), after }),
            None if !self.entries && held.is_none() || row.is_whole() => Ok(Write::Insert(after)),
            None => Err(Box::new(Reason::RowMissing.fault("The change omits values, and the target lacks the row."))),
        }
    }

    fn delete(&mut self, item: &Item<'a>, row: Row<'a>) -> Result<()> {
        let entry = self.entry_of(row)?;
        if let Some(refusal) = self.refusal.take() {
            let mut entry = entry.unwrap_or_else(|| Entry::new(row.0.to_vec(), Some(self.pipeline.key_only(row))));
            entry.deleted = true;
            let message = format!("The source deleted the row, and the target refuses to. {}", refusal.message);
            let next_step = "Remove the cause on the target, then run `spillway table refresh SUB TABLE`.";
            return self.divert(item, entry, Fault { message, ..refusal }.with_next_step(next_step));
        }
        let held = match entry {
            None => Some(row),
            Some(entry) => {
                let held = entry.held.as_deref().map(|held| self.keep(held));
                self.quarantine.close(entry, Closure::Deleted, item.token())?;
                held
            }
        };
        let write = held.and_then(|held| self.target_key(held)).map(Write::Delete);
        self.apply(write);
        Ok(())
    }

    /// `row` is about to take its key on the target. An entry's older row that is still there must go.
    fn make_room(&mut self, item: &Item<'a>, row: Row<'a>, own: Option<&Entry>) -> Result<()> {
        let schema = self.pipeline.schema();
        let Some(holder) = self.quarantine.find_holder(schema, &key_of(schema, row))? else { return Ok(()) };
        if own.is_some_and(|own| own.id == holder.id) {
            return Ok(());
        }
        if !holder.deleted && !Row(&holder.row).is_whole() {
            self.plan.blocked_by = Some(holder);
            return Ok(());
        }
        let key = self.target_key(row);
        self.plan.writes.extend(key.map(Write::Delete));
        match holder.deleted {
            true => self.quarantine.close(holder, Closure::Deleted, item.token()),
            false => self.quarantine.unhold(&holder),
        }
    }

    #[inline]
    fn entry_of(&self, row: Row<'_>) -> Result<Option<Entry>> {
        let schema = self.pipeline.schema();
        if self.entries { self.quarantine.find(schema, &key_of(schema, row)) } else { Ok(None) }
    }

    /// The key as the target knows it. One that does not fit the target's columns names no row there.
    fn target_key(&mut self, row: Row<'a>) -> Option<Row<'a>> {
        self.pipeline.coerce(row, self.arena, &mut self.scratch).ok().or_else(|| {
            let key = self.keep(&self.pipeline.key_only(row));
            self.pipeline.coerce(key, self.arena, &mut self.scratch).ok()
        })
    }

    #[inline]
    fn apply(&mut self, write: Option<Write<'a>>) {
        self.plan.writes.extend(write);
        self.plan.outcome.ledger.applied += 1;
    }

    fn divert(&mut self, item: &Item<'a>, entry: Entry, fault: Fault) -> Result<()> {
        let schema = self.pipeline.schema();
        let fault = fault.in_table(schema.name()).at(item.token());
        self.quarantine.save(schema, entry, &fault)?;
        self.entries = true;
        self.plan.outcome.ledger.quarantined += 1;
        self.plan.outcome.first_fault.get_or_insert(fault);
        Ok(())
    }

    fn keep(&self, row: &[u8]) -> Row<'a> {
        Row(self.arena.alloc_slice_copy(row))
    }
}

#[cfg(test)]
mod tests;
