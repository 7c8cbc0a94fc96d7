//! From a table's changes to its writes: each row is transformed and coerced, and one that fails is diverted.

mod batch;
mod fitter;
mod outcome;
mod planner;

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bumpalo::Bump;
use spillway_proto::fault::Reason;
use spillway_proto::row::{Cell, Row, encode};
use spillway_proto::token::Position;
use spillway_proto::v1::{CatalogTable, Fault, TableSchema};
use spillway_target::{Part, Stamp, Table, Write};
use spillway_transform::Transform;

pub use self::batch::Batch;
pub use self::fitter::{Fitted, Fitter, Unfit, blames_transform, text_of};
pub use self::outcome::Outcome;
use self::planner::Planner;
use crate::access::screen::{ROW_IS, VALUE_IS};
use crate::lifecycle::Passage;
use crate::policy::Rules;
use crate::quarantine::{Entry, Quarantine, fields};

const QUOTED_CHARACTERS: usize = 200;
const QUOTED_VALUES: usize = 20;

/// A change has a fault whose action is not to go on.
#[derive(Debug, thiserror::Error)]
#[error("{fault}")]
pub struct Halted {
    pub transaction: Position,
    pub fault: Box<Fault>,
}

pub struct Pipeline {
    pub layout: Arc<CatalogTable>,
    pub table: Arc<dyn Table>,
    pub fitter: Fitter,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub writes: Vec<Write<'a>>,
    /// One for each write, if the table keeps a history.
    stamps: Vec<Stamp<'a>>,
    /// For each write, the place in the batch of the item that gave it.
    pub places: Vec<usize>,
    pub outcome: Outcome,
    /// Planning stopped: another row wants the key under which the target holds this entry's row, and with that row
    /// go values that the log omitted. They must be read back first.
    pub blocked_by: Option<Entry>,
    /// Rows that come from entries, and that the transform has yet to see. The plan passed over their changes.
    pub unjudged: Vec<Row<'a>>,
}

impl Plan<'_> {
    pub fn part<'p>(&'p self, pipeline: &'p Pipeline) -> Part<'p> {
        Part { table: &*pipeline.table, writes: &self.writes, stamps: &self.stamps }
    }

    /// Otherwise it must be thrown away, with its changes to the quarantine.
    pub fn is_complete(&self) -> bool {
        self.blocked_by.is_none() && self.unjudged.is_empty()
    }
}

impl Pipeline {
    pub fn new(layout: Arc<CatalogTable>, table: Arc<dyn Table>, transform: Option<Arc<Transform>>) -> Self {
        Self { fitter: Fitter::new(layout.clone(), table.columns(), transform), layout, table }
    }

    pub fn schema(&self) -> &TableSchema {
        self.layout.schema()
    }

    /// Plans the writes for a part of the batch and makes its changes to the quarantine. With a `refusal`, the target
    /// has refused the one item, and it is diverted. Fails with [`Halted`] at a change that the policy does not let
    /// pass.
    pub fn plan<'a>(
        &self,
        batch: &Batch<'a>,
        part: Range<usize>,
        refusal: Option<Fault>,
        rules: &Rules,
        quarantine: &mut Quarantine,
        arena: &'a Bump,
    ) -> Result<Plan<'a>> {
        Planner::new(self, batch, rules, quarantine, arena, refusal).plan(part)
    }

    /// Completes a fault about `row`: it quotes the value, or says that it does not and where to find it.
    pub fn about(&self, row: Row<'_>, mut fault: Fault, rules: &Rules, passage: Option<Passage>) -> Fault {
        let (schema, what) = (self.schema(), if fault.column.is_empty() { "row" } else { "value" });
        fault.message += &match (rules.log_sensitive_data, passage) {
            (true, _) => {
                let fields = fields(schema.columns.iter(), row.0).unwrap_or_default().into_iter();
                let shown = fields.filter(|field| !field.omitted && (what == "row" || field.column == fault.column));
                let shown = shown.take(QUOTED_VALUES).map(|field| format!("{} = {}", field.column, quoted(field.text)));
                format!("{}{}.", if what == "row" { ROW_IS } else { VALUE_IS }, shown.collect::<Vec<_>>().join(", "))
            }
            (false, Some(Passage::Quarantine)) => {
                format!(" The {what} is withheld; `spillway quarantine show {} ID` has it.", rules.subscription())
            }
            (false, _) => format!(" The {what} is withheld; `log_sensitive_data = true` in the subscription shows it."),
        };
        fault.in_table(schema.name())
    }

    /// A row's key as the target knows it. One that does not fit the target's columns names no row there.
    pub fn target_key<'a>(&self, row: Row<'a>, arena: &'a Bump, scratch: &mut Vec<u8>) -> Option<Row<'a>> {
        self.fitter.coerce(row, arena, scratch).ok().or_else(|| {
            let key = Row(arena.alloc_slice_copy(&self.key_only(row)));
            self.fitter.coerce(key, arena, scratch).ok()
        })
    }

    /// Whether the target shows old rows, and this one has more to show than its key.
    fn recalls(&self, old: Row<'_>) -> bool {
        let key = &self.schema().key;
        let is_more = |(cell, column): (Cell<'_>, u32)| cell != Cell::Unchanged && !key.contains(&column);
        self.table.keeps_history() && !key.is_empty() && old.cells().zip(0..).any(is_more)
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

pub fn row_missing() -> Fault {
    Reason::RowMissing.fault("The change omits values, and the target lacks the row.")
}

fn quoted(text: Option<String>) -> String {
    text.map_or("NULL".into(), |text| format!("{:?}", text.chars().take(QUOTED_CHARACTERS).collect::<String>()))
}

#[cfg(test)]
mod tests;
