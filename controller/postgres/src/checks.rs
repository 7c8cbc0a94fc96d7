//! Asking a table's CHECK constraints about rows without writing them. It saves halving a batch for each bad row.

use spillway_proto::row::{Cell, Row};
use spillway_support::postgres::{identifier, qualified};
use spillway_target::Write;
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

use crate::encode;
use crate::sql::join;
use crate::table::PgTable;

const CHECKS: &str = "
    SELECT pg_catalog.pg_get_expr(conbin, conrelid),
           ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey))
    FROM pg_catalog.pg_constraint
    WHERE conrelid = pg_catalog.to_regclass($1) AND contype = 'c' AND 0 < ALL (conkey)";

/// The places of the writes whose rows fail a constraint on columns that the source has, in rising order.
pub async fn failing(
    client: &Client,
    table: &PgTable,
    writes: &[Write<'_>],
) -> Result<Vec<usize>, Box<dyn std::error::Error + Send + Sync>> {
    let (mut conditions, mut fields) = (Vec::new(), Vec::new());
    for check in client.query_typed(CHECKS, &[(&qualified(&table.name), Type::TEXT)]).await? {
        let field = |name: &str| table.written().find(|&index| table.fields[index].quoted == identifier(name));
        if let Some(own) = check.try_get::<_, Vec<&str>>(1)?.into_iter().map(field).collect::<Option<Vec<_>>>() {
            conditions.push(format!("({}) IS FALSE", check.try_get::<_, &str>(0)?));
            fields.extend(own);
        }
    }
    fields.sort_unstable();
    fields.dedup();
    if fields.is_empty() {
        return Ok(Vec::new());
    }

    let is_known = |row: &Row<'_>| {
        row.cells().enumerate().all(|(index, cell)| cell != Cell::Unchanged || !fields.contains(&index))
    };
    let (places, rows): (Vec<i64>, Vec<_>) = (0..)
        .zip(writes)
        .filter_map(|(place, write)| match *write {
            Write::Insert(row) | Write::Update { after: row, .. } => Some((place, row)).filter(|_| is_known(&row)),
            Write::Delete(_) | Write::Truncate => None,
        })
        .unzip();
    let column = |(&index, n): (&usize, u32)| {
        let field = &table.fields[index];
        format!("pg_catalog.unnest(${n})::{} AS {}", field.printed_as, field.quoted)
    };
    let sql = format!(
        "SELECT \"spillway place\" FROM (SELECT pg_catalog.unnest($1) AS \"spillway place\", {}) s WHERE {} ORDER BY 1",
        join(fields.iter().zip(2..).map(column), ", "),
        conditions.join(" OR ")
    );
    let arrays = encode::arrays(table, &fields, &rows)?;
    let mut parameters: Vec<(&(dyn ToSql + Sync), Type)> = vec![(&places, Type::INT8_ARRAY)];
    parameters
        .extend(arrays.iter().zip(&fields).map(|(array, &index)| (array as _, table.fields[index].array.clone())));
    let found = client.query_typed(&sql, &parameters).await?;
    found.iter().map(|row| Ok(row.try_get::<_, i64>(0)? as usize)).collect()
}
