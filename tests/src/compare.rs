//! Whole tables, compared as exact text: 1.0 is not 1.00, and a doubled row is a difference.

use std::collections::BTreeMap;

use crate::Database;

/// A partitioned table is read through its root, and a table with heirs without them.
const TABLES: &str = "
    select json_build_array(c.oid::regclass::text, c.relkind = 'r', array(
        select quote_ident(attname) from pg_attribute
        where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum))
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p') and c.relpersistence = 'p' and not c.relispartition
      and n.nspname not like 'pg\\_%' and n.nspname not in ('information_schema', 'spillway')
    order by c.oid";

struct Table {
    name: String,
    /// A query with one text column, `line`.
    lines: String,
}

impl Database {
    /// Every table of this database has the same rows in `target`.
    #[track_caller]
    pub fn assert_equals(&self, target: &Database) {
        assert_none(self.compare(target, &self.tables()));
    }

    #[track_caller]
    pub fn assert_equals_in(&self, target: &Database, names: &[&str]) {
        assert_none(self.compare_in(target, names));
    }

    #[track_caller]
    pub fn compare_in(&self, target: &Database, names: &[&str]) -> Result<(), String> {
        let tables: Vec<_> = self.tables().into_iter().filter(|table| names.contains(&table.name.as_str())).collect();
        assert_eq!(tables.len(), names.len(), "the source lacks one of {names:?}");
        self.compare(target, &tables)
    }

    /// Tables outside `public` come with their schema.
    pub fn table_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.tables().into_iter().map(|table| table.name).collect();
        names.sort();
        names
    }

    fn tables(&self) -> Vec<Table> {
        let table = |json: &String| {
            let (name, plain, columns): (String, bool, Vec<String>) = serde_json::from_str(json).unwrap();
            let only = if plain { "only" } else { "" };
            Table { lines: format!("select row({})::text as line from {only} {name}", columns.join(", ")), name }
        };
        self.rows(TABLES).iter().map(table).collect()
    }

    #[track_caller]
    fn compare(&self, target: &Database, tables: &[Table]) -> Result<(), String> {
        assert!(!tables.is_empty(), "the source has no table to compare");
        let hash = "('x' || md5(convert_to(line, 'UTF8')))::bit(64)::bigint";
        let digest = |table: &Table| format!("select count(*), sum({hash}) from ({}) lines;", table.lines);
        let digests: String = tables.iter().map(digest).collect();
        for ((table, ours), theirs) in tables.iter().zip(self.rows(&digests)).zip(target.rows(&digests)) {
            if ours != theirs {
                return Err(format!("{} differs:\n{}", table.name, self.differing_rows(target, table)));
            }
        }
        Ok(())
    }

    fn differing_rows(&self, target: &Database, table: &Table) -> String {
        let mut copies = BTreeMap::<String, [u32; 2]>::new();
        for (side, database) in [self, target].into_iter().enumerate() {
            for row in database.rows(&format!("select to_json(line) from ({}) lines", table.lines)) {
                copies.entry(row).or_default()[side] += 1;
            }
        }
        let differing = copies.into_iter().filter(|(_, [source, target])| source != target).take(6);
        differing.map(|(row, [source, target])| format!("  source ×{source}, target ×{target}: {row:.700}\n")).collect()
    }
}

#[track_caller]
fn assert_none(difference: Result<(), String>) {
    assert!(difference.is_ok(), "{}", difference.unwrap_err());
}
