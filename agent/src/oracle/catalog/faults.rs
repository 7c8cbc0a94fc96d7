//! Why a table cannot be captured, apart from its key, and what is only worth a warning.

use spillway_proto::fault::Reason;
use spillway_proto::v1::{Fault, TableName};
use spillway_support::quoting::qualified;

use super::Keying;
use super::keying::Key;
use super::table::{Fate, Field};
use crate::oracle::database::{ColumnEntry, TableEntry};

/// LogMiner marks the rows of a table as unsupported if a name in it is longer.
const LONGEST_NAME: usize = 30;

pub fn unknown(name: &TableName, container: &str) -> Fault {
    let place =
        if container.is_empty() { "the database".into() } else { format!("the pluggable database {container}") };
    Reason::TableUnknown.fault(format!("{name} is not in the dictionary of {place}.")).in_table(name)
}

pub fn long_names<'a>(name: &'a TableName, fields: &'a [Field]) -> impl Iterator<Item = Fault> + 'a {
    let columns = fields.iter().filter(|field| !matches!(field.fate, Fate::Unlogged));
    let names = [("schema", &name.schema), ("table", &name.table)].into_iter();
    let names = names.chain(columns.map(|field| ("column", &field.entry.name)));
    names.filter(|(_, long)| long.chars().count() > LONGEST_NAME).map(move |(kind, long)| {
        let fault = Reason::Unsupported.fault(format!(
            "LogMiner cannot read {name}, because the {kind} name {long} has more than {LONGEST_NAME} characters."
        ));
        let fault =
            fault.with_next_step(format!("Give the {kind} a shorter name, or leave the table out of `tables`."));
        if kind == "column" { fault.in_column(long) } else { fault }
    })
}

pub fn unsupported_types<'a>(name: &'a TableName, fields: &'a [Field]) -> impl Iterator<Item = Fault> + 'a {
    fields.iter().filter(|field| matches!(field.fate, Fate::Unsupported)).map(move |field| {
        let (column, data_type) = (&field.entry.name, &field.entry.data_type);
        let kind = if field.entry.nested_table { "a nested table".into() } else { format!("of the type {data_type}") };
        Reason::UnsupportedType
            .fault(format!("The column {column} of {name} is {kind}, which cannot be read."))
            .in_column(column)
            .with_next_step(format!("Add `{name}.{column}` to `columns_exclude`, or leave the table out of `tables`."))
    })
}

pub fn unreadable(name: &TableName, entry: &TableEntry) -> Option<Fault> {
    (!entry.missing_privileges.is_empty()).then(|| denied(name, &entry.missing_privileges.join(" and ")))
}

pub fn denied(name: &TableName, privileges: &str) -> Fault {
    Reason::MissingPrivilege
        .fault(format!("The source's user lacks {privileges} on {name}."))
        .with_next_step(format!("Grant the user SELECT and FLASHBACK on {}.", qualified(name)))
}

pub fn hidden(name: &TableName, entry: &TableEntry) -> Option<Fault> {
    (!entry.missing_exemptions.is_empty()).then(|| {
        Reason::RowSecurity
            .fault(format!("A policy on {name} may hide rows or mask values in a load."))
            .with_next_step(format!("Grant the user {}.", entry.missing_exemptions.join(" and ")))
    })
}

pub fn not_logged(name: &TableName) -> Fault {
    let statement = format!("ALTER TABLE {} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;", qualified(name));
    Reason::NotLogged
        .fault(format!("{name} lacks supplemental logging of all columns, so the redo has only parts of its rows."))
        .with_next_step(format!("Run `{statement}` at the source; the table is then loaded by itself."))
        .with_sql([statement])
}

/// What the operator should know about the key.
pub fn key_caveats(name: &TableName, entry: &TableEntry, fields: &[Field], key: &Key) -> Vec<String> {
    let is_primary = |column: &String| entry.keys.iter().any(|key| key.primary && key.columns.contains(column));
    let nullable = key.columns.iter().map(|field| field.entry).filter(|it| !it.not_null && !is_primary(&it.name));
    let nullable = nullable.map(|column| {
        format!("The key column {} of {name} allows NULL. A row with a NULL key is refused.", column.name)
    });
    let moves = (key.keying == Keying::Rowid && entry.row_movement).then(|| {
        format!(
            "{name} is keyed by ROWID and allows row movement, so its rows' keys may change. Give it a key, or \
             refresh it after rows have moved."
        )
    });
    let large = fields.iter().find(|field| matches!(field.fate, Fate::Carried(_, codec) if codec.is_large()));
    let unmatched = large.filter(|_| key.keying == Keying::WholeRow).map(|field| {
        format!(
            "{name} has no key, and the redo lacks the old values of {}, so each update or delete refreshes it. \
             Give it a key, set `key_missing` to \"rowid\", or exclude its large columns.",
            field.entry.name
        )
    });
    nullable.chain(moves).chain(unmatched).collect()
}

/// Excluding these spares the table a fault, but does not make LogMiner read it.
pub fn type_caveats<'a>(name: &'a TableName, fields: &'a [Field]) -> impl Iterator<Item = String> + 'a {
    let hinders = |field: &&Field| field.entry.nested_table || field.entry.data_type == "BFILE";
    fields.iter().filter(|field| field.excluded_by().is_some()).filter(hinders).map(move |field| {
        format!(
            "By Oracle's manual, LogMiner ignores a table with a BFILE or a nested table, such as {} of {name}, even \
             though it is excluded. Check with `spillway verify` that the table's changes arrive.",
            field.entry.name
        )
    })
}

pub fn renamed_secrets(name: &TableName, entry: &TableEntry) -> Vec<String> {
    let warning = |column: &ColumnEntry| {
        let pattern = column.once_excluded_by.as_ref()?;
        Some(format!(
            "{name}.{} stays excluded, since `{pattern}` may have matched it before a rename. Add its present name to \
             `columns_exclude`, or change that pattern to replicate it.",
            column.name
        ))
    };
    entry.columns.iter().filter(|column| !column.system).filter_map(warning).collect()
}
