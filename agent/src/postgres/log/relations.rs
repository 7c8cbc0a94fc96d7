//! Which table a change belongs to, and how its cells map to that table's columns.
//!
//! The catalogue is ahead of the stream, so only the stream's own relation message says how a row is laid out.

use std::sync::Arc;

use foldhash::HashMap;
use spillway_proto::v1::{Problem, TableSchema};
use spillway_support::postgres::types::Types;
use tokio::sync::watch;

use super::pgoutput::{Relation, RelationColumn};
use crate::postgres::catalog::{self, Description, Field, Table};
use crate::postgres::codec::Codec;
use crate::postgres::encoding::Encoding;
use crate::source::Halt;

pub type TypeLookup = Box<dyn FnMut(&[u32]) -> Result<Types, Problem> + Send>;

pub struct Layout {
    pub table: Arc<Table>,
    /// The catalogue's, unless the rows were written under other columns or another key.
    pub schema: Arc<TableSchema>,
    /// One for each of the schema's columns.
    pub cells: Vec<Place>,
    /// The number of cells in the stream's tuples.
    pub width: usize,
}

pub struct Place {
    /// The column's index in the stream's tuples.
    pub source: usize,
    pub codec: Codec,
    pub in_key: bool,
}

pub struct Relations {
    pub encoding: Encoding,
    binary: bool,
    description: watch::Receiver<Arc<Description>>,
    /// Tables stay when they leave the catalogue or get a fault: the changes that they made before still count.
    tables: HashMap<u32, Arc<Table>>,
    messages: HashMap<u32, Relation>,
    /// `None` for a table that is not captured.
    layouts: HashMap<u32, Option<Layout>>,
    types: TypeLookup,
}

impl Relations {
    pub fn new(
        mut description: watch::Receiver<Arc<Description>>,
        encoding: Encoding,
        binary: bool,
        types: TypeLookup,
    ) -> Self {
        description.mark_changed();
        let (tables, messages, layouts) = Default::default();
        Self { encoding, binary, description, tables, messages, layouts, types }
    }

    /// To be called at each transaction's start. A table is in the description before it can be loaded, and so
    /// before any transaction that its load does not hold.
    #[inline]
    pub fn follow_catalog(&mut self) {
        if self.description.has_changed().unwrap_or(false) {
            let description = self.description.borrow_and_update();
            self.tables.extend(description.tables.iter().map(|(&oid, table)| (oid, table.clone())));
            self.layouts.clear();
        }
    }

    pub fn learn(&mut self, message: Relation) {
        self.layouts.remove(&message.oid);
        self.messages.insert(message.oid, message);
    }

    /// `None` when the relation's changes are not wanted.
    #[inline]
    pub fn layout(&mut self, oid: u32) -> Result<Option<&Layout>, Halt> {
        if !self.layouts.contains_key(&oid) {
            let layout = self.tables.get(&oid).cloned().map(|table| self.lay_out(oid, table)).transpose()?;
            self.layouts.insert(oid, layout);
        }
        Ok(self.layouts.get(&oid).and_then(Option::as_ref))
    }

    #[cold]
    fn lay_out(&mut self, oid: u32, table: Arc<Table>) -> Result<Layout, Halt> {
        let message = self.messages.get(&oid).ok_or_else(|| {
            Problem::new(format!("the source sent a change of {} without describing the table", table.sql_name))
        })?;
        let current = &table.schema;
        let places: HashMap<&str, usize> = current.columns.iter().map(|column| column.name.as_str()).zip(0..).collect();
        let mut sent: Vec<_> = (message.columns.iter().enumerate())
            .map(|(source, column)| {
                let name = self.encoding.name(&column.name).unwrap_or_else(|| column.name.escape_ascii().to_string());
                Sent { source, place: places.get(name.as_str()).copied(), name, column }
            })
            .filter(|sent| !table.generated.contains(&sent.name))
            .collect();
        if u64::from(oid) != current.table_id {
            sent.sort_by_key(|sent| sent.place.unwrap_or(usize::MAX));
        }

        let changed: Vec<u32> =
            sent.iter().filter(|sent| sent.unchanged_in(&table).is_none()).map(|sent| sent.column.type_oid).collect();
        let types = if changed.is_empty() { Types::default() } else { (self.types)(&changed)? };
        let (fields, columns): (Vec<_>, Vec<_>) = (sent.iter())
            .map(|sent| match sent.unchanged_in(&table) {
                Some(place) => (table.fields[place], current.columns[place].clone()),
                None => Field::with_column(&types, &sent.name, sent.column.type_oid, sent.column.typmod, true),
            })
            .unzip();
        if self.binary && fields.iter().any(|field| field.codec == Codec::Printed) {
            return Err(Halt::Restart);
        }

        let key = key(message, &table, &sent);
        let cells = (sent.iter().zip(&fields).zip(0..))
            .map(|((sent, field), place)| Place {
                source: sent.source,
                codec: field.codec,
                in_key: key.contains(&place),
            })
            .collect();
        let schema = catalog::schema(current.table_id, current.name().clone(), columns, &fields, key);
        let schema = if schema.version == current.version { current.clone() } else { Arc::new(schema) };
        Ok(Layout { schema, cells, width: message.columns.len(), table })
    }
}

/// A column of a relation message.
struct Sent<'a> {
    source: usize,
    name: String,
    column: &'a RelationColumn,
    /// Where the catalogue has a column of this name.
    place: Option<usize>,
}

impl Sent<'_> {
    fn unchanged_in(&self, table: &Table) -> Option<usize> {
        let same = |field: &Field| (field.type_oid, field.typmod) == (self.column.type_oid, self.column.typmod);
        self.place.filter(|&place| table.fields.get(place).is_some_and(same))
    }
}

/// Under `FULL` the message marks every column. For a partitioned table it gives the root's identity, though the
/// rows follow their leaves'. In both cases only the catalogue knows the key.
fn key(message: &Relation, table: &Table, sent: &[Sent]) -> Vec<u32> {
    let those = |is_key: &dyn Fn(&Sent) -> bool| -> Vec<u32> {
        (0..).zip(sent).filter(|(_, sent)| is_key(sent)).map(|(place, _)| place).collect()
    };
    if !message.identity_full && table.leaves.binary_search(&message.oid).is_ok() {
        return those(&|sent| sent.column.in_identity);
    }
    let key = those(&|sent| sent.place.is_some_and(|place| table.schema.key.contains(&(place as u32))));
    if key.len() == table.schema.key.len() { key } else { Vec::new() }
}
