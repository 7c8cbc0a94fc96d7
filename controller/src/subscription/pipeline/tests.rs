//! The pipeline and the narrowing, run against a model target that refuses some rows.

use std::collections::BTreeMap;

use async_trait::async_trait;
use proptest::prelude::*;
use spillway_proto::block::Change;
use spillway_proto::token::Position;
use spillway_proto::v1::{Column, DataType, LogicalType, TableName};
use spillway_target::{Checkpoint, Error, Load, Part, Writer};
use spillway_transform::{Edit, Verdict};

use super::super::narrow::write_with_care;
use super::*;
use crate::policy::Policy;
use crate::subscription::feed::Item;

/// The first fits the target's column, the target refuses the second, and the third does not fit. The others are for
/// the transform.
const VALUES: [&str; 7] = ["ok", "no", "too long", "shorten", "lengthen", "filter", "raise"];

/// By key: a value, and a large value that updates omit.
type Rows = BTreeMap<Vec<u8>, [Vec<u8>; 2]>;

struct Columns(Vec<Column>);

impl Table for Columns {
    fn columns(&self) -> &[Column] {
        &self.0
    }
}

#[derive(Default)]
struct Model {
    rows: Rows,
    /// Whether a write may find no row.
    filters: bool,
}

fn cell(row: Row<'_>, column: usize) -> Option<Vec<u8>> {
    match row.cells().nth(column) {
        Some(Cell::Value(value)) => Some(value.to_vec()),
        _ => None,
    }
}

#[async_trait]
impl Writer for Model {
    async fn write_with_care(&mut self, Part { writes, .. }: Part<'_>) -> spillway_target::Result<u64> {
        let mut rows = self.rows.clone();
        for write in writes {
            let (old, new) = match *write {
                Write::Insert(row) => (None, Some(row)),
                Write::Update { before, after } => (Some(before.unwrap_or(after)), Some(after)),
                Write::Delete(row) => (Some(row), None),
                Write::Truncate => {
                    rows.clear();
                    continue;
                }
            };
            let old = old.map(|old| rows.remove(&cell(old, 0).unwrap()));
            assert!(self.filters || old != Some(None), "the target has the row");
            let Some(new) = new else { continue };
            if cell(new, 1).unwrap() == b"no" {
                return Err(Error::Refused(Box::new(Reason::CheckViolation.fault(""))));
            }
            let large = cell(new, 2).or(old.flatten().map(|[_, large]| large));
            let large = large.ok_or_else(|| Error::Refused(Box::new(Reason::RowMissing.fault(""))))?;
            assert_eq!(rows.insert(cell(new, 0).unwrap(), [cell(new, 1).unwrap(), large]), None, "the key is free");
        }
        self.rows = rows;
        Ok(0)
    }

    async fn read(&mut self, _: &dyn Table, key: Row<'_>) -> spillway_target::Result<Option<Vec<u8>>> {
        let row = self.rows.get_key_value(&cell(key, 0).unwrap());
        Ok(row.map(|(key, [value, large])| encode([key, value, large].map(|cell| Cell::Value(cell)))))
    }

    async fn write(&mut self, _: &[Part<'_>]) -> spillway_target::Result<Vec<u64>> {
        unreachable!()
    }
    async fn add(&mut self, _: &dyn Load, _: &[Row<'_>]) -> spillway_target::Result<()> {
        unreachable!()
    }
    async fn finish(
        &mut self,
        _: &dyn Load,
        _: Option<&spillway_proto::v1::Buckets>,
    ) -> spillway_target::Result<spillway_target::Written> {
        unreachable!()
    }
    async fn commit(&mut self, _: &Checkpoint) -> spillway_target::Result<()> {
        unreachable!()
    }
    async fn rollback(&mut self) -> spillway_target::Result<()> {
        unreachable!()
    }
}

/// It marks each large value that it sees, so one that it sees twice shows.
fn transform(row: Row<'_>) -> Verdict {
    let edit = |column, text: Vec<u8>| Edit { column, value: Some((LogicalType::Text, text)) };
    let value = match &cell(row, 1).unwrap()[..] {
        b"filter" => return Verdict::Filtered,
        b"raise" => return Verdict::Failed { fault: Box::new(Reason::TransformRaised.fault("")), detail: "".into() },
        b"shorten" => Some(edit(1, b"s".into())),
        b"lengthen" => Some(edit(1, b"longer".into())),
        _ => None,
    };
    Verdict::Kept(value.into_iter().chain(cell(row, 2).map(|large| edit(2, [&large[..], b"!"].concat()))).collect())
}

fn pipeline(transforms: bool) -> Pipeline {
    let columns = |limit| {
        let column = |(name, max_characters): (&str, _)| Column {
            name: name.into(),
            data_type: Some(DataType { max_characters, ..DataType::new(LogicalType::Text, "text") }),
            nullable: true,
        };
        [("key", None), ("value", limit), ("large", None)].map(column).to_vec()
    };
    let name = Some(TableName::new("public", "t"));
    let schema = TableSchema { name, columns: columns(None), key: vec![0], ..TableSchema::default() };
    let layout = CatalogTable { schema: Some(schema), ..CatalogTable::default() };
    let mut pipeline = Pipeline::new(Arc::new(layout), Arc::new(Columns(columns(Some(2)))), None);
    if transforms {
        pipeline.fitter.function = Some(Arc::new(|_, rows, _| Ok(rows.iter().copied().map(transform).collect())));
    }
    pipeline
}

/// Makes one change to the source, as its log would have it.
fn change<'a>(source: &mut Rows, step: (u8, u8, u8, usize), serial: usize, arena: &'a Bump) -> Change<'a> {
    let (kind, key, other, value) = (step.0, vec![b'a' + step.1], vec![b'a' + step.2], VALUES[step.3].as_bytes());
    let row = |cells: [Cell; 3]| Row(arena.alloc_slice_copy(&encode(cells)));
    let key_only = row([Cell::Value(&key), Cell::Unchanged, Cell::Unchanged]);
    let Some([_, large]) = source.remove(&key) else {
        let large = serial.to_string().into_bytes();
        source.insert(key.clone(), [value.to_vec(), large.clone()]);
        return Change::Insert(row([Cell::Value(&key), Cell::Value(value), Cell::Value(&large)]));
    };
    match kind {
        0 => {
            source.clear();
            Change::Truncate
        }
        1..4 => Change::Delete(key_only),
        _ => {
            let new_key = if source.contains_key(&other) { key.clone() } else { other };
            source.insert(new_key.clone(), [value.to_vec(), large]);
            let after = row([Cell::Value(&new_key), Cell::Value(value), Cell::Unchanged]);
            Change::Update { before: (new_key != key).then_some(key_only), after }
        }
    }
}

/// Each row of the source is on the target, or in an entry that can still become it, or filtered.
fn check(pipeline: &Pipeline, source: &Rows, target: &Model, quarantine: &Quarantine) {
    let (mut unexplained, mut open) = (target.rows.clone(), 0);
    for (key, [value, large]) in source {
        let written = [&large[..], if target.filters { b"!" } else { b"" }].concat();
        let Some(entry) = quarantine.find(pipeline.schema(), &encode([Cell::Value(key)])).unwrap() else {
            let expected = match &value[..] {
                b"filter" => None,
                b"shorten" => Some([b"s".into(), written]),
                _ => Some([b"ok".into(), written]),
            };
            assert_eq!(unexplained.remove(key), expected);
            continue;
        };
        open += 1;
        assert_eq!(cell(Row(&entry.row), 1).as_ref(), Some(value));
        let older = entry.held.and_then(|held| unexplained.remove(&cell(Row(&held), 0).unwrap()));
        let kept = older.map(|[_, large]| large).or(entry.salvaged.and_then(|salvaged| cell(Row(&salvaged), 2)));
        match (cell(Row(&entry.row), 2), kept) {
            (Some(own), _) => assert_eq!(&own, large),
            (None, Some(kept)) => assert_eq!(kept, written),
            // The large value left the target when the row was filtered.
            (None, None) if target.filters => continue,
            (None, None) => panic!("the large value is lost"),
        }
        assert!(!matches!(&value[..], b"ok" | b"shorten" | b"filter"), "a good row is in quarantine");
    }
    assert_eq!(unexplained, Rows::new(), "the target has no other rows");
    assert_eq!(quarantine.open_entries(pipeline.schema().name()).unwrap(), open);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..crate::seeded() })]

    #[test]
    fn target_and_quarantine_together_are_the_source(
        batches in prop::collection::vec(prop::collection::vec((0..20u8, 0..4u8, 0..4u8, 0..21usize), 1..12), 1..8),
        transforms: bool,
    ) {
        let (folder, pipeline) = (tempfile::tempdir().unwrap(), pipeline(transforms));
        let rules = Rules::new(Arc::new(Policy::new(&[]).unwrap()), "main", &Default::default());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let mut quarantine = Quarantine::recover(folder.path(), &Checkpoint::default()).unwrap().0;
        let (mut source, mut serial, values) = (Rows::new(), 0.., if transforms { VALUES.len() } else { 3 });
        let mut target = Model { filters: transforms, ..Model::default() };
        for steps in batches {
            let (arena, position) = (Bump::new(), Position::default());
            let steps = steps.into_iter().map(|(kind, key, other, value)| (kind, key, other, value % values));
            let changes = steps.map(|step| change(&mut source, step, serial.next().unwrap(), &arena));
            let item = |change| Item { position: &position, time: 0, ordinal: &[], change, retry: None };
            let items: Vec<_> = changes.map(item).collect();
            let mut batch = runtime.block_on(Batch::judged(&pipeline, &items)).unwrap();
            let written = write_with_care(&pipeline, &mut batch, &rules, &mut target, &mut quarantine);
            let ledger = runtime.block_on(written).unwrap().0.ledger;
            prop_assert!(ledger.adds_up() && ledger.captured == items.len() as u64);
            check(&pipeline, &source, &target, &quarantine);
        }
    }
}
