//! Decides which statements carry a table's writes, and what each must report. No I/O.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use spillway_proto::fault::Reason;
use spillway_proto::row::{Cell, Row};
use spillway_proto::v1::LogicalType;
use spillway_target::fold::{self, Group, Update};
use spillway_target::{Result, Write};

use crate::encode::{self, Array};
use crate::error;
use crate::sql::Shape;
use crate::table::{Field, Form, PgTable};

/// COPY is cheaper for each row, but waits for the statements before it and takes a round trip of its own.
const FEWEST_ROWS_TO_COPY: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// Takes the target to be as the source was, and refuses where it is not.
    Fast,
    /// The same with no COPY, so that the transaction can go on after a refusal.
    Hopeful,
    /// Makes the target right whatever it holds.
    Careful,
}

pub struct Step {
    pub shape: Shape,
    pub data: Data,
    pub expect: Expect,
}

pub enum Data {
    Arrays(Vec<Array>),
    Copy(Bytes),
}

/// What a statement's row count means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Anything,
    /// Any other count is a refusal.
    Exactly(usize),
    /// Each row less than this is drift.
    ToFind(usize),
    /// Each row is drift.
    Drift,
    /// Each row is a partial update with no row to apply to.
    NoneMissing,
}

impl Expect {
    /// The drift that a count shows.
    pub fn judge(self, count: u64, table: &PgTable) -> Result<u64> {
        let refuse = |reason: Reason, message: &str| Err(error::refused(reason.fault(message), &table.source));
        match self {
            Expect::Exactly(rows) if count != rows as u64 => {
                refuse(Reason::RowRefused, "The target's rows are not those that the changes expect.")
            }
            Expect::NoneMissing if count > 0 => {
                refuse(Reason::RowMissing, "The update omits large values, and the target has no row with its key.")
            }
            Expect::ToFind(rows) => Ok((rows as u64).saturating_sub(count)),
            Expect::Drift => Ok(count),
            _ => Ok(0),
        }
    }
}

impl Step {
    pub fn new(table: &PgTable, shape: Shape, rows: &[Row<'_>], expect: Expect) -> Result<Step> {
        Step::moving(table, shape, &[], rows, expect)
    }

    fn moving(table: &PgTable, shape: Shape, before: &[Row<'_>], rows: &[Row<'_>], expect: Expect) -> Result<Step> {
        let arrays = parameters(table, &shape, before, rows)?;
        Ok(Step { shape, data: Data::Arrays(arrays), expect })
    }

    /// Adds rows to the table or to its stage, whatever is there.
    pub fn append(table: &PgTable, stage: Option<String>, rows: &[Row<'_>]) -> Result<Step> {
        // COPY has no way to name no columns.
        if rows.len() < FEWEST_ROWS_TO_COPY || table.written().next().is_none() {
            return Step::new(table, Shape::Insert { stage }, rows, Expect::Anything);
        }
        let data = Data::Copy(encode::copy_data(table, rows)?);
        Ok(Step { shape: Shape::Copy { stage }, data, expect: Expect::Anything })
    }
}

/// `before` holds the rows' old keys, for a statement that takes them.
pub fn parameters(table: &PgTable, shape: &Shape, before: &[Row<'_>], rows: &[Row<'_>]) -> Result<Vec<Array>> {
    match shape.inputs(table) {
        None => Ok(Vec::new()),
        Some(inputs) if inputs.fields.is_empty() => Ok(vec![Array::of_nulls(rows.len())]),
        Some(inputs) => {
            let mut arrays = encode::arrays(table, &inputs.old_key, before)?;
            arrays.extend(encode::arrays(table, &inputs.fields, rows)?);
            Ok(arrays)
        }
    }
}

/// The steps that find out which value of a row its type does not accept, each with the field that it tries.
/// Only values that the server has a say on are tried: coercion has checked the others.
pub fn probes(table: &PgTable, row: Row<'_>) -> Vec<(usize, Step)> {
    let is_doubtful = |(_, (cell, field)): &(usize, (Cell<'_>, &Field))| match cell {
        Cell::Value(value) => {
            let needs_converting = matches!(field.logical, LogicalType::Text | LogicalType::Json) && !value.is_ascii();
            // The log may hold a label that the enum has at neither end any more.
            let is_label = field.logical == LogicalType::Enum;
            field.form == Form::Printed || field.domain.is_some() || needs_converting || is_label
        }
        _ => false,
    };
    let probe = |(index, _)| Some((index, Step::new(table, Shape::Parse(index), &[row], Expect::Anything).ok()?));
    row.cells().zip(&table.fields).enumerate().filter(is_doubtful).filter_map(probe).collect()
}

pub fn steps(table: &PgTable, writes: &[Write<'_>], manner: Manner) -> Result<Vec<Step>> {
    let careful = manner == Manner::Careful || !table.refuses_repeats();
    let mut plan = Plan { table, careful, copies: !careful && manner == Manner::Fast, steps: Vec::new() };

    let rest = fold::after_truncate(writes);
    if rest.is_some() {
        plan.steps.push(Step::new(table, Shape::DeleteAll, &[], Expect::Anything)?);
    }
    let writes = rest.unwrap_or(writes);

    if let Some(rows) = fold::only_inserts(writes).filter(|_| !plan.careful) {
        plan.append(&rows)?;
    } else if table.key.is_empty() {
        let net = fold::net(writes);
        plan.add(Shape::DeleteCopies, &rows(&net.deletes), Expect::ToFind(net.deletes.len()))?;
        plan.append(&rows(&net.inserts))?;
    } else {
        let key: Vec<_> = table.key.iter().map(|&index| index as u32).collect();
        fold::by_key(&key, writes).iter().try_for_each(|group| plan.group(group))?;
    }
    Ok(plan.steps)
}

fn rows<'a>(rows: &'a [Cow<'_, [u8]>]) -> Vec<Row<'a>> {
    rows.iter().map(|row| Row(row)).collect()
}

/// Updates that one statement can carry.
#[derive(Default)]
struct Alike<'a> {
    /// Empty unless the keys change.
    before: Vec<Row<'a>>,
    after: Vec<Row<'a>>,
}

struct Plan<'a> {
    table: &'a PgTable,
    careful: bool,
    copies: bool,
    steps: Vec<Step>,
}

impl Plan<'_> {
    fn add(&mut self, shape: Shape, rows: &[Row<'_>], expect: Expect) -> Result<()> {
        if !rows.is_empty() {
            self.steps.push(Step::new(self.table, shape, rows, expect)?);
        }
        Ok(())
    }

    /// Only a fast write copies: a COPY that fails to start costs the connection, and so the transaction.
    fn append(&mut self, rows: &[Row<'_>]) -> Result<()> {
        if !self.copies || rows.is_empty() {
            return self.add(Shape::Insert { stage: None }, rows, Expect::Anything);
        }
        self.steps.push(Step::append(self.table, None, rows)?);
        Ok(())
    }

    fn group(&mut self, group: &Group<'_>) -> Result<()> {
        let inserts = rows(&group.inserts);
        // Folding tells keys apart by their bytes, so it may have reordered changes of what is one key to the target.
        // Deletes are safe: their rows were there before the group began, and they run first.
        let changes = group.updates.len() + inserts.len() + group.fleeting.len();
        if self.careful && !self.table.has_exact_key() && changes > 1 {
            let updated = group.updates.iter().flat_map(|update| update.before.into_iter().chain([Row(&update.after)]));
            let all: Vec<_> = updated.chain(inserts.iter().chain(&group.fleeting).copied()).collect();
            self.add(Shape::Collisions, &all, Expect::Exactly(0))?;
        }
        self.add(Shape::Delete, &group.deletes, Expect::ToFind(group.deletes.len()))?;
        self.add(Shape::Delete, &group.fleeting, Expect::Anything)?;
        for ((omitted, moves), alike) in self.sort(&group.updates) {
            self.update(omitted, moves, &alike)?;
        }
        if !self.careful {
            return self.append(&inserts);
        }
        let overwrite = Shape::Update { omitted: Vec::new(), moves: false, sets_key: !self.table.has_exact_key() };
        self.add(overwrite, &inserts, Expect::Drift)?;
        self.add(Shape::InsertMissing, &inserts, Expect::Anything)
    }

    /// Sorts updates by the fields that they omit and by whether they change the key.
    fn sort<'a>(&self, updates: &'a [Update<'_>]) -> BTreeMap<(Vec<usize>, bool), Alike<'a>> {
        let table = self.table;
        let mut sorted: BTreeMap<_, Alike<'a>> = BTreeMap::new();
        for update in updates {
            let after = Row(&update.after);
            let omitted = (after.cells().zip(&table.fields).enumerate())
                .filter(|(index, (cell, field))| {
                    *cell == Cell::Unchanged && !field.generated && !table.key.contains(index)
                })
                .map(|(index, _)| index);
            let alike = sorted.entry((omitted.collect(), update.before.is_some())).or_default();
            alike.before.extend(update.before);
            alike.after.push(after);
        }
        sorted
    }

    fn update(&mut self, omitted: Vec<usize>, moves: bool, Alike { before, after }: &Alike<'_>) -> Result<()> {
        let whole = omitted.is_empty();
        if self.careful && !whole {
            self.add(Shape::Missing, if moves { before } else { after }, Expect::NoneMissing)?;
        }
        if self.careful && moves {
            self.steps.push(Step::moving(self.table, Shape::Evict, before, after, Expect::Drift)?);
        }
        let expect = if self.careful { Expect::Anything } else { Expect::Exactly(after.len()) };
        let shape = Shape::Update { omitted, moves, sets_key: moves };
        self.steps.push(Step::moving(self.table, shape, before, after, expect)?);
        if self.careful && whole {
            self.add(Shape::InsertMissing, after, Expect::Drift)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spillway_proto::row::encode;
    use spillway_proto::v1::LogicalType::Text;

    use super::*;
    use crate::table::example;

    fn row(key: &str, value: Option<&str>) -> Vec<u8> {
        encode([Cell::Value(key.as_bytes()), value.map_or(Cell::Unchanged, |value| Cell::Value(value.as_bytes()))])
    }

    fn outline(table: &PgTable, writes: &[Write<'_>], manner: Manner) -> Vec<(Shape, Expect)> {
        steps(table, writes, manner).unwrap().into_iter().map(|step| (step.shape, step.expect)).collect()
    }

    fn update(omitted: &[usize], moves: bool) -> Shape {
        Shape::Update { omitted: omitted.into(), moves, sets_key: moves }
    }

    #[test]
    fn a_fast_write_takes_one_statement_for_each_kind_of_change() {
        let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|key| row(key, (key != "c").then_some("v")));
        let changed = |row| Write::Update { before: None, after: Row(row) };
        let writes = [
            Write::Insert(Row(&a)),
            Write::Truncate,
            Write::Insert(Row(&a)),
            changed(&b),
            changed(&c),
            changed(&d),
            changed(&b),
            Write::Delete(Row(&e)),
        ];
        let expected = [
            (Shape::DeleteAll, Expect::Anything),
            (Shape::Delete, Expect::ToFind(1)),
            (update(&[], false), Expect::Exactly(2)),
            (update(&[1], false), Expect::Exactly(1)),
            (Shape::Insert { stage: None }, Expect::Anything),
        ];
        assert_eq!(outline(&example(&[Text, Text], &[0]), &writes, Manner::Fast), expected);
    }

    #[test]
    fn a_careful_partial_move_needs_its_row_and_clears_its_way() {
        let (old, new) = (row("a", Some("v")), row("b", None));
        let writes = [Write::Update { before: Some(Row(&old)), after: Row(&new) }];
        let expected = [
            (Shape::Missing, Expect::NoneMissing),
            (Shape::Evict, Expect::Drift),
            (update(&[1], true), Expect::Anything),
        ];
        assert_eq!(outline(&example(&[Text, Text], &[0]), &writes, Manner::Careful), expected);
    }

    #[test]
    fn with_no_unique_index_even_a_fast_insert_looks_for_its_key() {
        let table = PgTable { index: None, ..example(&[Text, Text], &[0]) };
        let expected = [(update(&[], false), Expect::Drift), (Shape::InsertMissing, Expect::Anything)];
        assert_eq!(outline(&table, &[Write::Insert(Row(&row("a", Some("v"))))], Manner::Fast), expected);
    }
}
