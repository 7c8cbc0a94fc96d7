//! Quoting, so that users' text stays text.

pub use crate::quoting::{identifier, qualified};

/// A string constant, for SQL and for replication commands. Backslashes need no escape, because every session
/// has `standard_conforming_strings` on.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::TableName;

    use super::*;

    #[test]
    fn quotes_are_doubled() {
        assert_eq!(qualified(&TableName::new("a.b", "Say \"hi\"")), r#""a.b"."Say ""hi""""#);
        assert_eq!(literal(r"it's \"), r"'it''s \'");
    }
}
