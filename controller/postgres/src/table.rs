//! A target table, with all that writing it needs to know.

use std::any::Any;

use spillway_proto::v1::{Column, DataType, LogicalType, TableName};
use spillway_target::{Result, Table};
use tokio_postgres::types::Type;

use crate::error;

#[derive(Debug)]
pub struct PgTable {
    /// Differs for each description, so that statements prepared for an older one are not used.
    pub id: u64,
    /// In the target, for SQL.
    pub name: TableName,
    /// In the source, for faults.
    pub source: TableName,
    /// One for each of the source's columns, as `fields` is.
    pub columns: Vec<Column>,
    pub fields: Vec<Field>,
    /// Empty where rows are matched whole.
    pub key: Vec<usize>,
    /// The target's own columns, quoted, apart from those that it computes.
    pub extra_columns: Vec<String>,
    pub partitioned: bool,
    pub index: Option<KeyIndex>,
    /// Fields that are cheap to compare, to narrow a search that has no `index`.
    pub filters: Vec<usize>,
    /// Quoted names of constraints that would be checked only at the commit.
    pub deferred: Vec<String>,
    /// What ends a load that `awaits_key`: it adds the primary key, or completes what `retype` began.
    pub add_primary_key: String,
    /// Whether every column has the type that it has in the source, and prints its values alike.
    pub verbatim: bool,
}

/// A B-tree that finds rows by key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyIndex {
    /// The field that it starts with.
    pub leading: usize,
    /// Whether it refuses a repeated key at once.
    pub unique: bool,
}

#[derive(Debug, Clone)]
pub struct Field {
    pub quoted: String,
    pub logical: LogicalType,
    pub form: Form,
    /// The type of the parameter that carries many of its values.
    pub array: Type,
    /// The type beneath any domain, with no length, since a cast to a length cuts.
    pub base: String,
    /// The type in which a value prints as it does once stored.
    pub printed_as: String,
    pub domain: Option<String>,
    /// The equality operator. Without one, values are compared as text.
    pub equals: Option<String>,
    /// Whether values are equal only if their bytes are.
    pub exact: bool,
    pub generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`, which no UPDATE may set.
    pub identity: bool,
}

/// How a canonical value becomes what the server reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// It is the binary form already.
    Same,
    Numeric,
    Jsonb,
    /// There is no binary form that we can make, so the server parses text.
    Printed,
}

impl Form {
    /// The form of a type, and the array in which it travels.
    pub fn of(data_type: &DataType, base_oid: u32) -> (Form, Type) {
        match data_type.logical() {
            LogicalType::Bool => (Form::Same, Type::BOOL_ARRAY),
            LogicalType::Int16 => (Form::Same, Type::INT2_ARRAY),
            LogicalType::Int32 => (Form::Same, Type::INT4_ARRAY),
            LogicalType::Int64 => (Form::Same, Type::INT8_ARRAY),
            LogicalType::Float32 => (Form::Same, Type::FLOAT4_ARRAY),
            LogicalType::Float64 => (Form::Same, Type::FLOAT8_ARRAY),
            LogicalType::Bytes => (Form::Same, Type::BYTEA_ARRAY),
            LogicalType::Uuid => (Form::Same, Type::UUID_ARRAY),
            LogicalType::Date => (Form::Same, Type::DATE_ARRAY),
            LogicalType::Time => (Form::Same, Type::TIME_ARRAY),
            LogicalType::Timestamp => (Form::Same, Type::TIMESTAMP_ARRAY),
            LogicalType::TimestampTz => (Form::Same, Type::TIMESTAMPTZ_ARRAY),
            LogicalType::Decimal if base_oid == Type::NUMERIC.oid() => (Form::Numeric, Type::NUMERIC_ARRAY),
            LogicalType::Json if data_type.parsed => (Form::Jsonb, Type::JSONB_ARRAY),
            LogicalType::Text | LogicalType::Enum | LogicalType::Json => (Form::Same, Type::TEXT_ARRAY),
            // The cast from text to regclass is not its input function; the cast from bpchar is.
            _ if base_oid == Type::REGCLASS.oid() => (Form::Printed, Type::BPCHAR_ARRAY),
            _ => (Form::Printed, Type::TEXT_ARRAY),
        }
    }
}

impl PgTable {
    pub fn of(table: &dyn Table) -> Result<&PgTable> {
        let table: &dyn Any = table;
        table.downcast_ref().ok_or_else(|| error::foreign("table"))
    }

    /// The fields that the target does not compute.
    pub fn written(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().enumerate().filter(|(_, field)| !field.generated).map(|(index, _)| index)
    }

    /// The fields by which a row is found.
    pub fn identifying(&self) -> Vec<usize> {
        if self.key.is_empty() { self.written().collect() } else { self.key.clone() }
    }

    /// Without a unique index, nothing would refuse an insert whose key is taken.
    pub fn refuses_repeats(&self) -> bool {
        self.key.is_empty() || self.index.is_some_and(|index| index.unique)
    }

    pub fn has_exact_key(&self) -> bool {
        self.key.iter().all(|&index| self.fields[index].exact)
    }

    /// Whether the server parses some of its values from text, and so COPY cannot be binary.
    pub fn has_printed_fields(&self) -> bool {
        self.fields.iter().any(|field| field.form == Form::Printed)
    }
}

impl Table for PgTable {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn is_verbatim(&self) -> bool {
        self.verbatim
    }
}

/// A table whose columns `a`, `b`, ... have these types, with a unique index on its key.
#[cfg(test)]
pub fn example(types: &[LogicalType], key: &[usize]) -> PgTable {
    let column = |(name, logical): (char, &LogicalType)| Column {
        name: name.into(),
        data_type: Some(DataType::new(*logical, "some_type")),
        nullable: true,
    };
    let columns: Vec<_> = ('a'..).zip(types).map(column).collect();
    let field = |column: &Column| {
        let (form, array) = Form::of(column.data_type(), Type::NUMERIC.oid());
        Field {
            quoted: column.name.clone(),
            logical: column.data_type().logical(),
            form,
            array,
            base: "some_type".into(),
            printed_as: "some_type".into(),
            domain: None,
            equals: Some("=".into()),
            exact: form == Form::Same,
            generated: false,
            identity: false,
        }
    };
    PgTable {
        id: 1,
        name: TableName::new("public", "example"),
        source: TableName::new("public", "example"),
        fields: columns.iter().map(field).collect(),
        columns,
        key: key.into(),
        extra_columns: Vec::new(),
        partitioned: false,
        add_primary_key: String::new(),
        verbatim: false,
        index: key.first().map(|&leading| KeyIndex { leading, unique: true }),
        filters: Vec::new(),
        deferred: Vec::new(),
    }
}
