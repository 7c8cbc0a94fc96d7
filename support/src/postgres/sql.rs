//! Quoting, so that users' text stays text.

use spillway_proto::v1::TableName;

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A string constant, for SQL and for replication commands. Backslashes need no escape, because every session
/// has `standard_conforming_strings` on.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn qualified(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_are_doubled() {
        assert_eq!(qualified(&TableName::new("a.b", "Say \"hi\"")), r#""a.b"."Say ""hi""""#);
        assert_eq!(literal(r"it's \"), r"'it''s \'");
    }
}
