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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_word_is_quoted_only_where_needed() {
        assert_eq!(shell_word("postgres://u@h:1/d"), "postgres://u@h:1/d");
        for text in ["host=h password=${P} dbname='a'", "public.\"a b\"", "*", ""] {
            let script = format!("printf '<%s>' {}", shell_word(text));
            let printed = Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(String::from_utf8_lossy(&printed), format!("<{text}>"));
        }
    }
}
