//! The statements that create a table's user-defined types in another database.

use std::collections::HashSet;

use foldhash::HashMap;
use spillway_proto::v1::TypeDefinition;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Transaction};

/// Every database has the types below this.
const FIRST_USER_OID: u32 = 16384;

/// A domain's check is left out if existing values may break it, or if it calls a user's function, which the other
/// database would lack. A table's row type can only be made by making the table.
const DEFINITIONS: &str = "
    WITH checks AS NOT MATERIALIZED (
        SELECT k.oid, k.contypid, k.conname FROM pg_constraint k
        WHERE k.contype = 'c' AND k.convalidated AND NOT EXISTS (
            SELECT FROM pg_depend d
            WHERE d.classid = 'pg_constraint'::regclass AND d.objid = k.oid AND d.refobjid >= 16384
              AND d.refclassid <> 'pg_type'::regclass
              AND NOT EXISTS (SELECT FROM pg_depend e
                              WHERE e.classid = d.refclassid AND e.objid = d.refobjid AND e.deptype = 'e'))
    )
    SELECT t.oid, n.nspname::text, t.typname::text,
        CASE
        WHEN t.typcategory = 'A' AND t.typtype = 'b' OR t.typtype = 'm' THEN NULL
        WHEN x.oid IS NOT NULL THEN
            format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %s', x.extname, x.extnamespace::regnamespace)
        WHEN t.typtype = 'e' THEN format('CREATE TYPE %I.%I AS ENUM (%s)', n.nspname, t.typname,
            (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
             FROM pg_enum WHERE enumtypid = t.oid))
        WHEN t.typtype = 'd' THEN format('CREATE DOMAIN %I.%I AS %s%s%s', n.nspname, t.typname,
            format_type(t.typbasetype, t.typtypmod), CASE WHEN t.typnotnull THEN ' NOT NULL' END,
            (SELECT string_agg(format(' CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), '' ORDER BY conname)
             FROM checks WHERE contypid = t.oid))
        WHEN t.typtype = 'c' THEN format(
            CASE WHEN c.relkind IN ('r', 'p') THEN 'CREATE TABLE %I.%I (%s%s)' ELSE 'CREATE TYPE %I.%I AS (%s%s)' END,
            n.nspname, t.typname,
            (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
            (SELECT ', ' || pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'))
        WHEN t.typtype = 'r' THEN format('CREATE TYPE %I.%I AS RANGE (%s)', n.nspname, t.typname, concat_ws(', ',
            'subtype = ' || format_type(r.rngsubtype, -1),
            'multirange_type_name = ' || format_type(r.rngmultitypid, -1),
            (SELECT format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname)
             FROM pg_opclass WHERE oid = r.rngsubopc AND NOT opcdefault),
            (SELECT format('collation = %s.%I', collnamespace::regnamespace, collname)
             FROM pg_collation WHERE oid = r.rngcollation AND collname <> 'default'),
            CASE WHEN r.rngsubdiff::oid BETWEEN 1 AND 16383 THEN 'subtype_diff = ' || r.rngsubdiff::text END))
        END,
        ARRAY[t.typelem, t.typbasetype, coalesce(r.rngsubtype, 0)]
            || ARRAY(SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)
            || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)
            || ARRAY(SELECT d.refobjid FROM checks k
                     JOIN pg_depend d ON d.classid = 'pg_constraint'::regclass AND d.objid = k.oid
                     WHERE k.contypid = t.oid AND d.refclassid = 'pg_type'::regclass ORDER BY 1)
    FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
    LEFT JOIN pg_class c ON c.oid = t.typrelid
    LEFT JOIN pg_range r ON r.rngtypid = t.oid
    LEFT JOIN pg_depend d ON d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e'
    LEFT JOIN pg_extension x ON x.oid = d.refobjid
    WHERE t.oid = ANY ($1)";

#[derive(Default)]
pub struct TypeDefinitions(HashMap<u32, Entry>);

struct Entry {
    /// None for an array or a multirange, which come with the type that they are made of.
    definition: Option<TypeDefinition>,
    parts: Vec<u32>,
}

impl TypeDefinitions {
    /// Reads these types and all that they are made of, one level of nesting at a time.
    pub async fn read(transaction: &Transaction<'_>, types: &[u32]) -> Result<Self, Error> {
        let (mut entries, mut wanted) = (HashMap::default(), types.to_vec());
        loop {
            wanted.retain(|oid| *oid >= FIRST_USER_OID && !entries.contains_key(oid));
            if wanted.is_empty() {
                return Ok(Self(entries));
            }
            for row in transaction.query_typed(DEFINITIONS, &[(&std::mem::take(&mut wanted), Type::OID_ARRAY)]).await? {
                let (schema, name, parts): (_, _, Vec<u32>) = (row.try_get(1)?, row.try_get(2)?, row.try_get(4)?);
                let definition =
                    row.try_get::<_, Option<String>>(3)?.map(|create| TypeDefinition { schema, name, create });
                wanted.extend(&parts);
                entries.insert(row.try_get(0)?, Entry { definition, parts });
            }
        }
    }

    /// Each type once, after those that it is made of.
    pub fn needed_by(&self, types: impl Iterator<Item = u32>) -> Vec<TypeDefinition> {
        let (mut seen, mut ordered) = (HashSet::new(), Vec::new());
        types.for_each(|oid| self.visit(oid, &mut seen, &mut ordered));
        ordered
    }

    fn visit(&self, oid: u32, seen: &mut HashSet<u32>, ordered: &mut Vec<TypeDefinition>) {
        if let Some(entry) = self.0.get(&oid).filter(|_| seen.insert(oid)) {
            entry.parts.iter().for_each(|&part| self.visit(part, seen, ordered));
            ordered.extend(entry.definition.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_follows_its_parts_and_comes_once() {
        let entry = |name: Option<&str>, parts: &[u32]| Entry {
            definition: name.map(|name| TypeDefinition { name: name.into(), ..TypeDefinition::default() }),
            parts: parts.into(),
        };
        let entries = [
            (1, entry(Some("composite"), &[2, 4, 23])),
            (2, entry(None, &[3])),
            (3, entry(Some("enum"), &[])),
            (4, entry(Some("domain"), &[3, 4])),
        ];
        let ordered = TypeDefinitions(entries.into_iter().collect()).needed_by([1, 4, 25].into_iter());
        assert_eq!(Vec::from_iter(ordered.iter().map(|definition| &definition.name)), ["enum", "domain", "composite"]);
    }
}
