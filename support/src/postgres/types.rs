//! PostgreSQL's types as logical ones, described the same way at both ends.

use std::collections::HashMap;

use spillway_proto::v1::{DataType, LogicalType};
use tokio_postgres::GenericClient;
use tokio_postgres::types::Type;

/// `int2vector`, `name` and `point` have an element type too, so an array is told by being its element's array.
const TYPES: &str = "
    WITH RECURSIVE wanted(oid) AS (
        SELECT unnest($1)
        UNION
        SELECT (SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END FROM pg_type t WHERE t.oid = w.oid)
        FROM wanted w
    )
    SELECT t.oid, format_type(t.oid, -1), t.typbasetype, t.typtypmod, t.typnotnull,
           (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid),
           CASE WHEN t.typtype = 'e' THEN
               ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
           END,
           t.typmodout::oid <> 0 AND t.typnamespace <> 'pg_catalog'::regnamespace
    FROM pg_type t WHERE t.oid = ANY (ARRAY(SELECT oid FROM wanted))";

/// Only the server can print the modifiers of an extension's type, so it is asked for all that are in use.
const SPELLINGS: &str = "
    SELECT oid, typmod, format_type(oid, typmod) FROM (
        SELECT atttypid, atttypmod FROM pg_attribute WHERE atttypid = ANY ($1)
        UNION
        SELECT typbasetype, typtypmod FROM pg_type WHERE typbasetype = ANY ($1)
    ) used(oid, typmod) WHERE typmod >= 0";

/// Lengths and numeric modifiers are stored with the size of a value's header added.
const HEADER: i32 = 4;

/// Some of a database's types, as they were when loaded.
#[derive(Debug, Clone, Default)]
pub struct Types {
    entries: HashMap<u32, Entry>,
    spellings: HashMap<(u32, i32), String>,
}

#[derive(Debug, Clone)]
struct Entry {
    name: String,
    kind: Kind,
}

#[derive(Debug, Clone)]
enum Kind {
    Plain,
    Domain { base: u32, typmod: i32, not_null: bool },
    Array { element: u32 },
    Enum { labels: Vec<String> },
}

impl Types {
    /// Reads these types and all that they are made of. The session's `search_path` must be `pg_catalog`.
    pub async fn load(client: &impl GenericClient, oids: &[u32]) -> Result<Types, tokio_postgres::Error> {
        let mut types = Types::default();
        let mut with_own_modifiers = Vec::new();
        for row in client.query_typed(TYPES, &[(&oids, Type::OID_ARRAY)]).await? {
            let oid: u32 = row.try_get(0)?;
            let kind = match (row.try_get(2)?, row.try_get(5)?, row.try_get(6)?) {
                (0, Some(element), _) => Kind::Array { element },
                (0, _, Some(labels)) => Kind::Enum { labels },
                (0, ..) => Kind::Plain,
                (base, ..) => Kind::Domain { base, typmod: row.try_get(3)?, not_null: row.try_get(4)? },
            };
            types.entries.insert(oid, Entry { name: row.try_get(1)?, kind });
            if row.try_get(7)? {
                with_own_modifiers.push(oid);
            }
        }
        if !with_own_modifiers.is_empty() {
            for row in client.query_typed(SPELLINGS, &[(&with_own_modifiers, Type::OID_ARRAY)]).await? {
                let (oid, typmod) = (row.try_get(0)?, row.try_get(1)?);
                let spelling: String = row.try_get(2)?;
                let key = match types.kind(oid) {
                    Kind::Array { element } => (*element, typmod),
                    _ => (oid, typmod),
                };
                types.spellings.insert(key, spelling.trim_end_matches("[]").to_owned());
            }
        }
        Ok(types)
    }

    /// The type of a column. A type that was not loaded is native, unless it is a built-in one with a logical type.
    pub fn data_type(&self, oid: u32, typmod: i32) -> DataType {
        let (base, base_typmod) = self.resolve(oid, typmod);
        let limits = match self.kind(base) {
            Kind::Array { element } => DataType {
                element: Some(Box::new(self.data_type(*element, base_typmod))),
                ..unnamed(LogicalType::Array)
            },
            Kind::Enum { labels } => DataType { labels: labels.clone(), ..unnamed(LogicalType::Enum) },
            Kind::Plain | Kind::Domain { .. } => built_in(base, base_typmod),
        };
        DataType { native: self.spell(oid, typmod), native_base: self.spell(base, base_typmod), ..limits }
    }

    /// The type beneath every domain.
    pub fn base_oid(&self, oid: u32) -> u32 {
        self.resolve(oid, -1).0
    }

    /// Whether the type is a domain that is NOT NULL, or lies over one.
    pub fn refuses_null(&self, oid: u32) -> bool {
        matches!(*self.kind(oid), Kind::Domain { base, not_null, .. } if not_null || self.refuses_null(base))
    }

    fn kind(&self, oid: u32) -> &Kind {
        self.entries.get(&oid).map_or(&Kind::Plain, |entry| &entry.kind)
    }

    fn resolve(&self, oid: u32, typmod: i32) -> (u32, i32) {
        match *self.kind(oid) {
            Kind::Domain { base, typmod, .. } => self.resolve(base, typmod),
            _ => (oid, typmod),
        }
    }

    /// What `format_type` prints.
    fn spell(&self, oid: u32, typmod: i32) -> String {
        let name = self.entries.get(&oid).map_or("???", |entry| &entry.name);
        if typmod < 0 {
            return name.to_owned();
        }
        if let Kind::Array { element } = self.kind(oid) {
            return self.spell(*element, typmod) + "[]";
        }
        match Type::from_oid(oid) {
            Some(Type::BPCHAR) => format!("character({})", typmod - HEADER),
            Some(Type::VARCHAR) => format!("character varying({})", typmod - HEADER),
            Some(Type::BIT) => format!("bit({typmod})"),
            Some(Type::NUMERIC) => format!("numeric({},{})", numeric_precision(typmod), numeric_scale(typmod)),
            Some(Type::TIME | Type::TIMETZ | Type::TIMESTAMP | Type::TIMESTAMPTZ) => {
                name.replacen(' ', &format!("({typmod}) "), 1)
            }
            Some(Type::INTERVAL) => {
                let digits = interval_scale(typmod).map(|scale| format!("({scale})")).unwrap_or_default();
                format!("interval{}{digits}", interval_fields(typmod))
            }
            _ => self.spellings.get(&(oid, typmod)).cloned().unwrap_or_else(|| format!("{name}({typmod})")),
        }
    }
}

fn unnamed(logical: LogicalType) -> DataType {
    DataType::new(logical, "")
}

fn built_in(oid: u32, typmod: i32) -> DataType {
    let modifier = (typmod >= 0).then_some(typmod);
    let max_characters = u32::try_from(typmod - HEADER).ok();
    let timed = |logical| DataType { scale: modifier, ..unnamed(logical) };
    match Type::from_oid(oid) {
        Some(Type::BOOL) => unnamed(LogicalType::Bool),
        Some(Type::INT2) => unnamed(LogicalType::Int16),
        Some(Type::INT4) => unnamed(LogicalType::Int32),
        Some(Type::INT8) => unnamed(LogicalType::Int64),
        Some(Type::FLOAT4) => unnamed(LogicalType::Float32),
        Some(Type::FLOAT8) => unnamed(LogicalType::Float64),
        Some(Type::NUMERIC) => DataType {
            precision: modifier.map(numeric_precision),
            scale: modifier.map(numeric_scale),
            ..unnamed(LogicalType::Decimal)
        },
        Some(Type::MONEY) => DataType { precision: Some(19), scale: Some(2), ..unnamed(LogicalType::Decimal) },
        Some(Type::TEXT) => unnamed(LogicalType::Text),
        Some(Type::VARCHAR) => DataType { max_characters, ..unnamed(LogicalType::Text) },
        Some(Type::BPCHAR) => DataType { max_characters, padded: true, ..unnamed(LogicalType::Text) },
        Some(Type::NAME) => DataType { max_bytes: Some(63), ..unnamed(LogicalType::Text) },
        Some(Type::BYTEA) => unnamed(LogicalType::Bytes),
        Some(Type::UUID) => unnamed(LogicalType::Uuid),
        Some(Type::DATE) => unnamed(LogicalType::Date),
        Some(Type::TIME) => timed(LogicalType::Time),
        Some(Type::TIMESTAMP) => timed(LogicalType::Timestamp),
        Some(Type::TIMESTAMPTZ) => timed(LogicalType::TimestampTz),
        Some(Type::TIMETZ) => timed(LogicalType::Native),
        Some(Type::INTERVAL) => DataType { scale: modifier.and_then(interval_scale), ..unnamed(LogicalType::Native) },
        Some(Type::JSON) => unnamed(LogicalType::Json),
        Some(Type::JSONB) => DataType { parsed: true, ..unnamed(LogicalType::Json) },
        _ => unnamed(LogicalType::Native),
    }
}

fn numeric_precision(typmod: i32) -> u32 {
    ((typmod - HEADER) >> 16) as u32 & 0xffff
}

/// Eleven bits, with a sign.
fn numeric_scale(typmod: i32) -> i32 {
    (((typmod - HEADER) & 0x7ff) ^ 0x400) - 0x400
}

fn interval_scale(typmod: i32) -> Option<i32> {
    Some(typmod & 0xffff).filter(|&scale| scale != 0xffff)
}

fn interval_fields(typmod: i32) -> String {
    const BITS: [(i32, &str); 6] =
        [(2, "year"), (1, "month"), (3, "day"), (10, "hour"), (11, "minute"), (12, "second")];
    let mut fields = BITS.iter().filter(|(bit, _)| (typmod >> (16 + bit)) & 1 == 1).map(|(_, field)| field);
    match (fields.next(), fields.next_back()) {
        (Some(&"year"), Some(&"second")) | (None, _) => String::new(),
        (Some(first), Some(last)) => format!(" {first} to {last}"),
        (Some(only), None) => format!(" {only}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NUMERIC_9_2: i32 = (9 << 16) + 2 + HEADER;

    fn types() -> Types {
        let entries = [
            (1700, "numeric", Kind::Plain),
            (1184, "timestamp with time zone", Kind::Plain),
            (1186, "interval", Kind::Plain),
            (1042, "bpchar", Kind::Plain),
            (1014, "bpchar[]", Kind::Array { element: 1042 }),
            (20_001, "public.amount", Kind::Domain { base: 1700, typmod: NUMERIC_9_2, not_null: true }),
            (20_002, "public.fee", Kind::Domain { base: 20_001, typmod: -1, not_null: false }),
        ];
        let entries = entries.into_iter().map(|(oid, name, kind)| (oid, Entry { name: name.into(), kind })).collect();
        Types { entries, ..Types::default() }
    }

    #[test]
    fn stacked_domains_keep_the_limits_of_the_lowest() {
        let fee = types().data_type(20_002, -1);
        assert_eq!((fee.native.as_str(), fee.native_base.as_str()), ("public.fee", "numeric(9,2)"));
        assert_eq!((fee.logical(), fee.precision, fee.scale), (LogicalType::Decimal, Some(9), Some(2)));
        assert_eq!(types().base_oid(20_002), 1700);
        assert!(types().refuses_null(20_002) && !types().refuses_null(1700));
    }

    #[test]
    fn an_arrays_modifier_limits_its_elements() {
        let element = types().data_type(1014, 3 + HEADER).element.unwrap();
        assert_eq!((element.max_characters, element.padded), (Some(3), true));
    }

    #[test]
    fn modifiers_are_spelled_as_the_server_does() {
        for (oid, typmod, spelling) in [
            (1014, 7, "character(3)[]"),
            (1014, -1, "bpchar[]"),
            (1184, 0, "timestamp(0) with time zone"),
            (1700, (5 << 16) + 0x7fe + HEADER, "numeric(5,-2)"),
            (1186, 0x7fff_0003, "interval(3)"),
            (1186, 0x0006_ffff, "interval year to month"),
            (1186, 0x1c08_0002, "interval day to second(2)"),
            (1186, 0x0400_ffff, "interval hour"),
        ] {
            assert_eq!(types().data_type(oid, typmod).native, spelling);
        }
    }
}
