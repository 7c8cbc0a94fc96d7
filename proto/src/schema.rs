//! Conveniences on the generated schema messages, whose nested fields protobuf makes optional.

use std::fmt;
use std::sync::LazyLock;

use crate::v1::{CatalogTable, Column, DataType, LogicalType, TableName, TableSchema};

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

impl DataType {
    /// A type with no limits.
    pub fn new(logical: LogicalType, native: &str) -> Self {
        Self { logical: logical.into(), native: native.into(), native_base: native.into(), ..Self::default() }
    }
}

impl Column {
    pub fn data_type(&self) -> &DataType {
        static UNSPECIFIED: LazyLock<DataType> = LazyLock::new(DataType::default);
        self.data_type.as_ref().unwrap_or(&UNSPECIFIED)
    }
}

impl TableSchema {
    pub fn name(&self) -> &TableName {
        static UNNAMED: TableName = TableName { schema: String::new(), table: String::new() };
        self.name.as_ref().unwrap_or(&UNNAMED)
    }
}

impl CatalogTable {
    pub fn schema(&self) -> &TableSchema {
        static EMPTY: LazyLock<TableSchema> = LazyLock::new(TableSchema::default);
        self.schema.as_ref().unwrap_or(&EMPTY)
    }
}
