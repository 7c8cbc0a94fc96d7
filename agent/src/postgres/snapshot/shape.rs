//! Whether a table is still the one that the snapshot sees.
//!
//! After a truncate, a rewrite or a detach, an older snapshot finds the rows gone and raises no error. So a table's
//! catalogue rows are read both inside the snapshot and outside it, under its lock, and must agree.

use tokio_postgres::{Client, Statement};

use crate::postgres::catalog::Table;

pub const QUERY: &str = "
    WITH RECURSIVE tree(oid, kind, storage) AS (
        SELECT oid, relkind, relfilenode::text FROM pg_class WHERE oid = $1
        UNION ALL
        SELECT c.oid, c.relkind, format('%s %s', c.relfilenode, i.xmin)
        FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid AND NOT i.inhdetachpending
        JOIN pg_class c ON c.oid = i.inhrelid
        WHERE tree.kind = 'p'
    )
    SELECT (SELECT format('%I.%I', nspname, relname)
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1),
           ARRAY(SELECT oid FROM tree ORDER BY oid), ARRAY(SELECT storage FROM tree ORDER BY oid),
           ARRAY(SELECT format('%s %s %s', atttypid, atttypmod, attname) FROM pg_attribute
                 WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)";

#[derive(Debug, PartialEq, Eq)]
pub struct Shape {
    sql_name: Option<String>,
    members: Vec<u32>,
    storage: Vec<String>,
    columns: Vec<String>,
}

impl Shape {
    pub async fn read(client: &Client, query: &Statement, table: &Table) -> Result<Self, tokio_postgres::Error> {
        let row = client.query_one(query, &[&(table.schema.table_id as u32)]).await?;
        Ok(Self {
            sql_name: row.try_get(0)?,
            members: row.try_get(1)?,
            storage: row.try_get(2)?,
            columns: row.try_get(3)?,
        })
    }

    pub fn fits(&self, table: &Table) -> bool {
        let columns = table.schema.columns.iter().zip(&table.fields);
        let columns = columns.map(|(column, field)| format!("{} {} {}", field.type_oid, field.typmod, column.name));
        self.sql_name.as_ref() == Some(&table.sql_name)
            && self.members == table.members
            && columns.eq(self.columns.iter().map(String::as_str))
    }
}
