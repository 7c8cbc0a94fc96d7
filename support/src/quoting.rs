//! Names as standard SQL spells them, which PostgreSQL, Oracle and Db2 follow.

use spillway_proto::v1::TableName;

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}
