//! Names as standard SQL spells them, which PostgreSQL, Oracle and Db2 follow, and as a shell does.

use std::borrow::Cow;

use spillway_proto::v1::TableName;

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}

/// `text` as one word of a command that is shown to an operator.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default()
}
