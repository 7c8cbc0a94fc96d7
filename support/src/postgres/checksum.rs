//! The SQL with which a source and a target sum a table's rows alike.
//!
//! A row falls into a bucket by a hash of its key's text, and a bucket's sum is that of its rows' hashes. Nothing
//! is sorted, and text is hashed as bytes. The statements need `search_path` to be `pg_catalog`, as a new session
//! has it, since that decides how a `regclass` prints.

use spillway_proto::Malformed;
use spillway_proto::v1::{Buckets, Checksums, DataType, LogicalType};

/// Fewer would make the sums a larger share of the table, and more would send more rows for each that differs.
const ROWS_IN_A_BUCKET: u64 = 64;
pub const MOST_BUCKETS: u32 = 1 << 18;

/// Sums are kept modulo this, which a `bigint` holds.
const MODULUS: u64 = 1 << 62;

/// Enough for the sums of the most buckets to stay in memory.
pub const MAKE_ROOM: &str = "SET LOCAL work_mem = '64MB'";

/// Values whose text or hash would show a server that prints or hashes differently.
const PROBE: [&str; 7] = [
    "0.1::float8 + 0.2",
    "1e-7::float4",
    "timestamptz '0044-03-15 12:00:00.25+01 BC'",
    "interval '1 year -2 days 3.5 seconds'",
    "1234.5::numeric::money",
    "bytea 'probe'",
    r#"jsonb '{"b":1.0,"a":[null]}'"#,
];

pub fn bucket_count(estimated_rows: u64) -> u32 {
    estimated_rows.div_ceil(ROWS_IN_A_BUCKET).clamp(1, MOST_BUCKETS.into()) as u32
}

/// The query for `Checksums.method`. Its number rises with any change to the statements here.
pub fn method() -> String {
    let probe = PROBE.map(|value| format!("({value})::text"));
    format!("SELECT format('postgresql 2 %s %s', current_setting('server_encoding'), {})", hash(probe.iter()))
}

/// How the rows of one table are hashed.
pub struct Hashing {
    row: String,
    /// Absent where the whole row is the key.
    key: Option<String>,
}

impl Hashing {
    /// Takes each of the schema's columns, by its quoted name at this end.
    pub fn new<'a>(columns: impl Iterator<Item = (String, &'a DataType)>, key: &[usize]) -> Self {
        let texts: Vec<_> = columns.map(|(name, data_type)| text(&name, data_type)).collect();
        let key: Vec<_> = key.iter().filter_map(|&index| texts.get(index)).collect();
        let key = match key[..] {
            [] => None,
            [only] => Some(format!(r#"coalesce(hashtextextended({only} COLLATE "C", 0), 0)"#)),
            _ => Some(hash(key.into_iter())),
        };
        Self { row: hash(texts.iter()), key }
    }

    /// The query whose one row [`add`] takes. `from` is a table, with any conditions.
    pub fn sums(&self, from: &str, buckets: u32) -> String {
        let (row, key) = (&self.row, self.key.as_deref().unwrap_or("0"));
        let bucket = bucket(if self.key.is_some() { "key" } else { "whole" }, buckets);
        // The offset has each row hashed once, and keeps its values out of the grouping. Packed, the sums take half
        // the bytes that they would as rows.
        format!(
            "SELECT coalesce(sum(n), 0),
                    coalesce(encode(string_agg(int4send(bucket::int4) || int8send((total % {MODULUS})::int8), ''), 'hex'), '')
             FROM (SELECT {bucket}, sum(whole), count(*) FROM (SELECT {row}, {key} FROM {from} OFFSET 0) hashes (whole, key)
                   GROUP BY 1) sums (bucket, total, n)"
        )
    }

    /// The condition that a row is in one of the buckets. It costs the same however many they are.
    pub fn within(&self, buckets: &Buckets) -> String {
        let bucket = bucket(self.key.as_ref().unwrap_or(&self.row), buckets.of);
        format!("get_bit('\\x{}'::bytea, {bucket}) = 1", bitmap(buckets))
    }
}

/// Checksums of no rows.
pub fn empty(method: String, buckets: u32) -> Checksums {
    Checksums { method, sums: vec![0; buckets.max(1) as usize], rows: 0 }
}

/// Adds the row of [`Hashing::sums`], so that a table can be summed in parts.
pub fn add<'a>(checksums: &mut Checksums, mut row: impl Iterator<Item = &'a str>) -> Result<(), Malformed> {
    let malformed = Malformed("checksum");
    checksums.rows += row.next().and_then(|rows| rows.parse::<u64>().ok()).ok_or(malformed)?;
    let packed = row.next().and_then(|packed| hex::decode(packed).ok()).ok_or(malformed)?;
    let (sums, []) = packed.as_chunks::<12>() else { return Err(malformed) };
    for [a, b, c, d, sum @ ..] in sums {
        let total = checksums.sums.get_mut(u32::from_be_bytes([*a, *b, *c, *d]) as usize).ok_or(malformed)?;
        *total = total.wrapping_add(u64::from_be_bytes(*sum)) % MODULUS;
    }
    Ok(())
}

/// A cast is the cheaper, but trims a padded string, and is the user's to define for a type of theirs.
fn text(column: &str, data_type: &DataType) -> String {
    let casts = match data_type.logical() {
        LogicalType::Text => data_type.native_base == "text" || data_type.native_base.starts_with("character varying"),
        LogicalType::Enum | LogicalType::Array | LogicalType::Native | LogicalType::Unspecified => false,
        _ => true,
    };
    if casts {
        format!("{column}::text")
    } else {
        format!("CASE WHEN num_nulls({column}) = 0 THEN concat({column}) END")
    }
}

/// An array of texts hashes in half the time that a row takes to print. Its hash is linear in those of its elements,
/// so it is mixed once more, or two rows that traded a value would keep their sum.
fn hash<'a>(texts: impl Iterator<Item = &'a String>) -> String {
    let texts: Vec<_> = texts.map(|text| format!(r#"{text} COLLATE "C""#)).collect();
    format!(r#"hashtextextended('' COLLATE "C", hash_array_extended(ARRAY[{}]::text[], 0))"#, texts.join(", "))
}

fn bucket(hash: &str, buckets: u32) -> String {
    format!("({hash} & {}) % {}", i64::MAX, buckets.max(1))
}

/// In hexadecimal, with the bits in the order of `get_bit`.
fn bitmap(buckets: &Buckets) -> String {
    let mut bytes = vec![0u8; buckets.of.max(1).div_ceil(8) as usize];
    for chosen in buckets.chosen.iter().filter(|&&chosen| chosen < buckets.of) {
        bytes[*chosen as usize / 8] |= 1 << (chosen % 8);
    }
    hex::encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_grow_with_the_table_up_to_a_limit() {
        assert_eq!([0, 64, 65, 1_000_000, u64::MAX].map(bucket_count), [1, 1, 2, 15_625, MOST_BUCKETS]);
    }

    #[test]
    fn each_chosen_bucket_is_one_bit() {
        assert_eq!(bitmap(&Buckets { of: 17, chosen: vec![0, 7, 9, 16, 17] }), "810201");
    }

    #[test]
    fn sums_made_in_parts_equal_the_sum_made_at_once() {
        let summed = |parts: &[(u32, i64)]| {
            let mut checksums = empty(String::new(), 2);
            let mut texts = parts.iter().map(|(bucket, sum)| format!("{bucket:08x}{sum:016x}"));
            texts.try_for_each(|text| add(&mut checksums, ["1", &text].into_iter())).map(|()| checksums.sums)
        };
        let most = MODULUS as i64 - 1;
        assert_eq!(summed(&[(1, most), (1, most), (1, -7)]), summed(&[(1, -9)]));
        assert_eq!(summed(&[(1, -9)]), Ok(vec![0, MODULUS - 9]));
        assert!(summed(&[(2, 0)]).is_err());
        assert!(add(&mut empty(String::new(), 1), ["1", "0000"].into_iter()).is_err());
    }
}
