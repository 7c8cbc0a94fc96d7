//! Opening a SQLite file whose format carries a version.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

/// Opens the file, creating it from `schema` if it is new. One in another format is refused untouched.
pub fn open(path: &Path, format: u32, schema: &str) -> Result<Connection> {
    let open = || -> Result<Connection> {
        // These files hold passwords and rows. SQLite gives its journals the file's own mode.
        if !path.exists() {
            OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        }
        let connection = Connection::open(path)?;
        let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            found == 0 || found == format,
            "it has format {found} and this version of Spillway reads format {format}; use the version that wrote it"
        );
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON",
        )?;
        connection.set_prepared_statement_cache_capacity(32);
        if found == 0 {
            connection.execute_batch(&format!("BEGIN; {schema}; PRAGMA user_version = {format}; COMMIT"))?;
        }
        Ok(connection)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_newer_format_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file.db");
        drop(super::open(&path, 2, "CREATE TABLE t (a)").unwrap());
        let before = std::fs::read(&path).unwrap();
        let error = super::open(&path, 1, "CREATE TABLE u (a)").unwrap_err();
        assert!(format!("{error:#}").contains("format 2"), "{error:#}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
