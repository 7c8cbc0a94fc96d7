//! The selected tables as Spillway captures them: their columns, keys and faults. No I/O.

mod faults;
mod keying;
mod table;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeSet;
use std::sync::Arc;

use spillway_proto::pattern::{ColumnPattern, Pattern, Patterns, as_oracle_reads};
use spillway_proto::v1::{Assignment, CatalogTable, Fault, KeyMissing, TableName, TableSchema};

pub use self::faults::denied;
use super::codec::Codec;
use super::database::{Dictionary, Scn, TableEntry};
use crate::keys::GivenKeys;
pub use spillway_support::quoting::{identifier, qualified};

/// The name of the column that [`Keying::Rowid`] adds. Oracle lets no other column have it.
pub const ROWID: &str = "ROWID";

pub struct Catalog {
    /// That of the dictionary.
    pub stamp: String,
    /// That of the dictionary.
    pub scn: Scn,
    /// What the controller is told.
    pub listing: Arc<[CatalogTable]>,
    /// In the order of `listing`.
    pub tables: Vec<Arc<Table>>,
    /// In the order of `listing`.
    pub findings: Vec<Findings>,
    scope: Scope,
}

/// All that is wrong with a table, of which the listing has only the first fault.
#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub key_caveats: Vec<String>,
    pub type_caveats: Vec<String>,
}

/// What an assignment asks of the catalogue.
struct Scope {
    container: String,
    tables: Patterns,
    /// Each with its text.
    exclusions: Vec<(String, ColumnPattern)>,
    keys: GivenKeys,
    key_missing: KeyMissing,
}

impl Scope {
    fn withholds(&self, table: &TableName) -> bool {
        self.exclusions.iter().any(|(_, pattern)| pattern.matches_table(table))
    }
}

pub struct Table {
    pub entry: TableEntry,
    pub schema: Arc<TableSchema>,
    /// What becomes of each of `entry.columns`.
    pub uses: Vec<Use>,
    pub keying: Keying,
    /// Why it cannot be captured.
    pub fault: Option<Fault>,
    /// Whether `columns_exclude` may match it, so that none of its raw text may leave the agent.
    pub withheld: bool,
}

impl Table {
    /// Whether its rows go by the columns of the constraint with this name, or else of its primary key.
    pub fn is_keyed_by(&self, constraint: Option<&str>) -> bool {
        let in_key =
            |name: &String| self.schema.key.iter().any(|&index| self.schema.columns[index as usize].name == *name);
        let mut named = self.entry.keys.iter().filter(|key| constraint.map_or(key.primary, |name| name == key.name));
        named.any(|key| key.columns.iter().all(in_key))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It is this cell of a row.
    Cell { index: usize, codec: Codec },
    /// It is excluded, computed or Oracle's own.
    Dropped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keying {
    /// `schema.key` names columns of the table.
    Columns,
    /// The last cell is the row's `ROWID` as text, and is the key.
    Rowid,
    /// There is no key, and rows are matched whole.
    WholeRow,
}

impl Catalog {
    /// `container` is the pluggable database's name, or empty.
    pub fn new(dictionary: Dictionary, container: &str, assignment: &Assignment) -> Self {
        let rules = assignment.columns.clone().unwrap_or_default();
        let exclusions = rules.columns_exclude.iter().map(|text| (text.trim().into(), ColumnPattern::for_oracle(text)));
        let scope = Scope {
            container: container.into(),
            tables: Patterns::new(&assignment.selections),
            exclusions: exclusions.collect(),
            keys: GivenKeys::new(&rules),
            key_missing: rules.key_missing(),
        };
        let Dictionary { stamp, scn, logs_all_columns, tables: mut entries, .. } = dictionary;
        entries.sort_by(|one, other| (&one.owner, &one.name).cmp(&(&other.owner, &other.name)));
        let name = |entry: &TableEntry| TableName::new(&entry.owner, &entry.name);
        let absent = absent(assignment, &entries.iter().map(name).collect());

        let selected = entries.into_iter().filter(|entry| scope.tables.matches(&name(entry)));
        let known = selected.map(|entry| table::describe(&scope, entry, logs_all_columns));
        let unknown = absent.iter().filter(|name| scope.tables.matches(name)).map(|name| table::unknown(&scope, name));
        let (tables, listing, findings): (Vec<_>, Vec<_>, Vec<_>) =
            known.chain(unknown).map(|(table, listed, findings)| (Arc::new(table), listed, findings)).collect();
        Self { stamp, scn, listing: listing.into(), tables, findings, scope }
    }

    /// The tables that the dictionary has, each with its entry in the listing.
    pub fn known(&self) -> impl Iterator<Item = (&Arc<Table>, &CatalogTable)> {
        self.tables.iter().zip(&*self.listing).filter(|(table, _)| !table.entry.columns.is_empty())
    }

    pub fn selects(&self, name: &TableName) -> bool {
        self.scope.tables.matches(name)
    }

    /// Stands for a selected table that the dictionary lacks, with that fault. `None` if the name is not selected.
    pub fn unknown(&self, name: &TableName) -> Option<Arc<Table>> {
        self.selects(name).then(|| Arc::new(table::unknown(&self.scope, name).0))
    }
}

/// The tables that a selection names with their schema and no wildcard, and that are not among `present`.
fn absent(assignment: &Assignment, present: &BTreeSet<TableName>) -> BTreeSet<TableName> {
    let typed = assignment.selections.iter().flat_map(|selection| &selection.tables);
    let missing = typed.filter(|text| !text.contains(['*', '?'])).filter_map(|text| {
        let name = as_oracle_reads(text.trim()).split_once('.').map(|(schema, table)| TableName::new(schema, table))?;
        let pattern = Pattern::new(text);
        (!present.contains(&name) && !present.iter().any(|table| pattern.matches(table))).then_some(name)
    });
    missing.collect()
}
