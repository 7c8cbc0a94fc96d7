//! Makes a missing table, with the schemas and types that it needs.

use foldhash::HashMap;
use spillway_proto::fault::Reason;
use spillway_proto::v1::{CatalogTable, ColumnDefinition, TableDefinition, TableName, TableSchema};
use spillway_support::postgres::{Settings, identifier, qualified};
use spillway_target::Result;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Transaction};

use crate::{error, home};

const SCHEMA_EXISTS: &str = "SELECT FROM pg_namespace WHERE nspname = $1::name";
const TYPE_EXISTS: &str = "SELECT FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
    WHERE nspname = $1::name AND typname = $2::name";
const TABLE_EXISTS: &str = "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE nspname = $1::name AND relname = $2::name";

type Queried<T> = std::result::Result<T, tokio_postgres::Error>;

#[derive(Default)]
pub struct Creator {
    /// The tables made here that inherit from one that was missing, by that parent.
    orphans: HashMap<TableName, Vec<TableName>>,
}

impl Creator {
    pub async fn create(&mut self, client: &mut Client, settings: &Settings, source: &CatalogTable) -> Result<()> {
        let name = source.schema().name();
        let Some(definition) = source.definition.as_ref().filter(|definition| definition.dialect == "postgresql")
        else {
            let fault = Reason::TargetMismatch.fault("The target lacks the table, and the source does not define it.");
            return Err(error::unwritable(fault, name));
        };
        let mut outcome = self.attempt(client, source.schema(), definition).await;
        // Spillway's creators take turns; anyone else's work shows on a second look.
        if outcome.as_ref().is_err_and(error::is_name_taken) {
            outcome = self.attempt(client, source.schema(), definition).await;
        }
        outcome.map_err(|error| {
            let (role, database) = (identifier(settings.user()), identifier(settings.database()));
            let grant = format!(
                "Create the table on the target, or run there: GRANT USAGE, CREATE ON SCHEMA {} TO {role}; or, if the \
                 schema is missing: GRANT CREATE ON DATABASE {database} TO {role};",
                identifier(&name.schema)
            );
            error::of_definition(&error, name, "create", &grant)
        })
    }

    async fn attempt(
        &mut self,
        client: &mut Client,
        schema: &TableSchema,
        definition: &TableDefinition,
    ) -> Queried<()> {
        let name = schema.name();
        let transaction = client.transaction().await?;
        // Nothing that relies on the table can outlive it in a crash, so its commit need not wait for the disk.
        transaction.batch_execute(&format!("SET LOCAL synchronous_commit = off; {}", home::TAKE_TURNS)).await?;
        if table_exists(&transaction, name).await? {
            return Ok(());
        }
        for needed in &definition.types {
            if !exists(&transaction, TYPE_EXISTS, &needed.schema, &needed.name).await? {
                create_schema(&transaction, &needed.schema).await?;
                transaction.batch_execute(&needed.create).await?;
            }
        }
        create_schema(&transaction, &name.schema).await?;
        transaction.batch_execute(&create_table(schema, definition)).await?;

        // INHERITS would put the parents' columns first.
        let inherit = |child, parent| format!("ALTER TABLE {} INHERIT {}", qualified(child), qualified(parent));
        let mut missing_parents = Vec::new();
        for parent in &definition.parents {
            match table_exists(&transaction, parent).await? {
                true => transaction.batch_execute(&inherit(name, parent)).await?,
                false => missing_parents.push(parent.clone()),
            }
        }
        // Taken out first, so that a child that no longer fits fails its parent only once.
        let children = self.orphans.remove(name).unwrap_or_default();
        for child in &children {
            transaction.batch_execute(&inherit(child, name)).await?;
        }
        transaction.commit().await?;
        for parent in missing_parents {
            self.orphans.entry(parent).or_default().push(name.clone());
        }
        Ok(())
    }
}

async fn exists(transaction: &Transaction<'_>, query: &str, schema: &str, name: &str) -> Queried<bool> {
    Ok(!transaction.query_typed(query, &[(&schema, Type::TEXT), (&name, Type::TEXT)]).await?.is_empty())
}

async fn table_exists(transaction: &Transaction<'_>, name: &TableName) -> Queried<bool> {
    exists(transaction, TABLE_EXISTS, &name.schema, &name.table).await
}

/// `IF NOT EXISTS` would ask for the privilege even where there is nothing to do.
async fn create_schema(transaction: &Transaction<'_>, schema: &str) -> Queried<()> {
    if transaction.query_typed(SCHEMA_EXISTS, &[(&schema, Type::TEXT)]).await?.is_empty() {
        transaction.batch_execute(&format!("CREATE SCHEMA {}", identifier(schema))).await?;
    }
    Ok(())
}

fn create_table(schema: &TableSchema, definition: &TableDefinition) -> String {
    let list = |names: &[&String]| names.iter().map(|name| identifier(name)).collect::<Vec<_>>().join(", ");
    let primary_key: Vec<_> = definition.primary_key.iter().collect();
    let key: Vec<_> = schema.key.iter().filter_map(|&index| Some(&schema.columns.get(index as usize)?.name)).collect();

    let mut parts: Vec<_> = definition.columns.iter().map(column).collect();
    if !primary_key.is_empty() {
        let deferrable = if definition.primary_key_deferrable { " DEFERRABLE" } else { "" };
        parts.push(format!("PRIMARY KEY ({}){deferrable}", list(&primary_key)));
    }
    let name = qualified(schema.name());
    let mut statements = format!("CREATE TABLE {name} ({})", parts.join(", "));
    let is_primary = key.len() == primary_key.len() && key.iter().all(|name| primary_key.contains(name));
    if !key.is_empty() && (!is_primary || definition.primary_key_deferrable) {
        statements += &format!("; CREATE UNIQUE INDEX ON {name} ({})", list(&key));
    }
    statements
}

fn column(column: &ColumnDefinition) -> String {
    let generated = column.generated.as_ref().map(|expression| format!(" GENERATED ALWAYS AS ({expression}) STORED"));
    let not_null = if column.nullable { "" } else { " NOT NULL" };
    format!("{} {}{}{not_null}", identifier(&column.name), column.native_type, generated.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::Column;

    use super::*;

    #[test]
    fn a_key_that_is_not_the_primary_one_gets_its_own_index() {
        let defined = |name: &str, generated: Option<&str>| ColumnDefinition {
            name: name.into(),
            native_type: "integer".into(),
            nullable: generated.is_some(),
            generated: generated.map(Into::into),
        };
        let definition = TableDefinition {
            columns: vec![defined("Id", None), defined("Twice", Some("2 * 2")), defined("Code", None)],
            primary_key: vec!["Id".into()],
            ..TableDefinition::default()
        };
        let schema = |key| TableSchema {
            name: Some(TableName::new("S", "T")),
            columns: ["Id", "Code"].map(|name| Column { name: name.into(), ..Column::default() }).into(),
            key: vec![key],
            ..TableSchema::default()
        };
        let table = concat!(
            r#"CREATE TABLE "S"."T" ("Id" integer NOT NULL, "Twice" integer GENERATED ALWAYS AS (2 * 2) STORED, "#,
            r#""Code" integer NOT NULL, PRIMARY KEY ("Id"))"#
        );
        assert_eq!(create_table(&schema(0), &definition), table);
        assert_eq!(
            create_table(&schema(1), &definition),
            format!(r#"{table}; CREATE UNIQUE INDEX ON "S"."T" ("Code")"#)
        );
    }
}
