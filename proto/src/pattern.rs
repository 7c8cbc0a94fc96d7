//! Patterns that choose tables.

use wildmatch::WildMatch;

use crate::v1::TableName;

/// Matches every user table.
pub const EVERY_TABLE: &str = "*";

/// A pattern over `schema.table`, in which `*` is any text and `?` any one character. One with no dot names a
/// table in any schema. As in SQL, letters outside double quotes also match in lower case.
#[derive(Debug, Clone)]
pub struct Pattern {
    spellings: [WildMatch; 2],
    qualified: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        Self { spellings: [WildMatch::new(text), WildMatch::new(&as_sql_reads(text))], qualified: text.contains('.') }
    }

    pub fn matches(&self, name: &TableName) -> bool {
        let name = if self.qualified { &name.to_string() } else { &name.table };
        self.spellings.iter().any(|spelling| spelling.matches(name))
    }
}

/// The name that SQL would take `text` for: quotes removed, and the rest in lower case.
pub fn as_sql_reads(text: &str) -> String {
    let (mut name, mut quoted, mut letters) = (String::new(), false, text.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter {
            '"' if quoted && letters.next_if_eq(&'"').is_some() => name.push('"'),
            '"' => quoted = !quoted,
            _ if quoted => name.push(letter),
            _ => name.push(letter.to_ascii_lowercase()),
        }
    }
    name
}

/// The tables that any of several patterns match.
#[derive(Debug, Clone, Default)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    pub fn new(patterns: &[String]) -> Self {
        Self(patterns.iter().map(|text| Pattern::new(text)).collect())
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_users_type_them() {
        for (pattern, schema, table, matches) in [
            ("*", "shop", "a.b", true),
            ("public.*", "public", "users", true),
            ("public.*", "publicity", "users", false),
            (" users ", "shop", "users", true),
            ("users", "users", "other", false),
            ("PUBLIC.Users", "public", "users", true),
            ("public.Order", "public", "Order", true),
            ("public.order", "public", "Order", false),
            ("public.\"Order\"", "public", "Order", true),
            ("public.\"Order\"", "public", "order", false),
            ("public.\"say \"\"hi\"\"\"", "public", "say \"hi\"", true),
            ("public.tmp_?", "public", "tmp_é", true),
        ] {
            assert_eq!(Pattern::new(pattern).matches(&TableName::new(schema, table)), matches, "{pattern} on {table}");
        }
    }
}
