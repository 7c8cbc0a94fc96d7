//! Changes and values in the protobuf encoding of `changes.proto`, written straight from the log's rows.
//!
//! The generated types would cost an allocation for each value. The tests decode all that is written here with them.

use prost::encoding::{self, WireType, encode_key, encode_varint, encoded_len_varint};
use spillway_proto::Malformed;
use spillway_proto::block::Change;
use spillway_proto::row::{Cell, Row};
use spillway_proto::v1::{DataType, LogicalType, Operation, TableSchema};
use spillway_proto::value::write_text;

use super::arrays;

/// The fields of `Change`.
mod change {
    pub const TOKEN: u32 = 1;
    pub const TABLE_ID: u32 = 2;
    pub const OPERATION: u32 = 3;
    pub const COMMIT_TIME: u32 = 4;
    pub const BEGIN: u32 = 5;
    pub const COMMIT: u32 = 6;
    pub const BEFORE: u32 = 7;
    pub const AFTER: u32 = 8;
    pub const UNDECODED: u32 = 9;
}

/// The fields of `Value`.
pub mod value {
    pub const NULL: u32 = 1;
    pub const OMITTED: u32 = 2;
    pub const UNREADABLE: u32 = 3;
    pub const BOOLEAN: u32 = 4;
    pub const INTEGER: u32 = 5;
    pub const FLOAT32: u32 = 6;
    pub const FLOAT64: u32 = 7;
    pub const DECIMAL: u32 = 8;
    pub const TEXT: u32 = 9;
    pub const BINARY: u32 = 10;
    pub const UUID: u32 = 11;
    pub const DATE: u32 = 12;
    pub const TIME: u32 = 13;
    pub const TIMESTAMP: u32 = 14;
    pub const TIMESTAMP_TZ: u32 = 15;
    pub const JSON: u32 = 16;
    pub const ARRAY: u32 = 17;
    pub const NATIVE: u32 = 18;
}

/// What the changes of one transaction share.
#[derive(Default)]
pub struct Transaction {
    /// Its position as text.
    pub position: String,
    pub time: i64,
    /// Whether one of its changes has come before.
    pub begun: bool,
}

/// Appends a `Change`. On an error `out` holds part of one.
pub fn write_change(
    transaction: &Transaction,
    ordinal: &[u8],
    schema: &TableSchema,
    what: Change<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    delimited(change::TOKEN, 0, out, |out| {
        out.extend_from_slice(transaction.position.as_bytes());
        out.push(b'-');
        let start = out.len();
        out.resize(start + 2 * ordinal.len(), 0);
        hex::encode_to_slice(ordinal, &mut out[start..]).map_err(|_| Malformed("token"))
    })?;
    let (operation, before, after) = match what {
        Change::Insert(row) => (Operation::Insert, None, Some(row)),
        Change::Update { before, after } => {
            let tells = |before: &Row<'_>| schema.key.is_empty() || before.differs_at(after, &schema.key);
            (Operation::Update, before.filter(tells), Some(after))
        }
        Change::Delete(row) => (Operation::Delete, Some(row), None),
        Change::Truncate => (Operation::Truncate, None, None),
        Change::Rewritten => (Operation::Rewritten, None, None),
        Change::Fault(undecoded) => {
            write_bytes(change::UNDECODED, undecoded, out);
            (Operation::Undecodable, None, None)
        }
    };
    encoding::uint64::encode(change::TABLE_ID, &schema.table_id, out);
    encoding::int32::encode(change::OPERATION, &operation.into(), out);
    encoding::int64::encode(change::COMMIT_TIME, &transaction.time, out);
    if !transaction.begun {
        write_true(change::BEGIN, out);
    }
    before.map_or(Ok(()), |row| write_row(change::BEFORE, row, schema, out))?;
    after.map_or(Ok(()), |row| write_row(change::AFTER, row, schema, out))
}

/// Marks the change that `out` ends with as its transaction's last.
pub fn write_commit(out: &mut Vec<u8>) {
    write_true(change::COMMIT, out);
}

fn write_row(field: u32, row: Row<'_>, schema: &TableSchema, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut cells = row.cells();
    for column in &schema.columns {
        write_cell(field, cells.next().ok_or(Malformed("row"))?, column.data_type(), out)?;
    }
    cells.next().map_or(Ok(()), |_| Err(Malformed("row")))
}

/// Appends a `Value` as a field.
#[inline]
pub fn write_cell(field: u32, cell: Cell<'_>, data_type: &DataType, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let size = if let Cell::Value(bytes) | Cell::Unreadable(bytes) = cell { bytes.len() } else { 0 };
    delimited(field, size, out, |out| {
        match cell {
            Cell::Null => write_true(value::NULL, out),
            Cell::Unchanged => write_true(value::OMITTED, out),
            Cell::Unreadable(bytes) => write_bytes(value::UNREADABLE, bytes, out),
            Cell::Value(canonical) => write_value(canonical, data_type, out)?,
        }
        Ok(())
    })
}

#[inline]
fn write_value(bytes: &[u8], data_type: &DataType, out: &mut Vec<u8>) -> Result<(), Malformed> {
    use LogicalType::*;
    let logical = data_type.logical();
    let printed = |field, out: &mut Vec<u8>| delimited(field, 0, out, |out| write_text(logical, bytes, out));
    match logical {
        Bool => encoding::bool::encode(value::BOOLEAN, &(sized(bytes)? != [0]), out),
        Int16 => encoding::sint64::encode(value::INTEGER, &i16::from_be_bytes(sized(bytes)?).into(), out),
        Int32 => encoding::sint64::encode(value::INTEGER, &i32::from_be_bytes(sized(bytes)?).into(), out),
        Int64 => encoding::sint64::encode(value::INTEGER, &i64::from_be_bytes(sized(bytes)?), out),
        Float32 => encoding::float::encode(value::FLOAT32, &f32::from_be_bytes(sized(bytes)?), out),
        Float64 => encoding::double::encode(value::FLOAT64, &f64::from_be_bytes(sized(bytes)?), out),
        Decimal => write_bytes(value::DECIMAL, bytes, out),
        Text | Enum => write_bytes(value::TEXT, bytes, out),
        Bytes => write_bytes(value::BINARY, bytes, out),
        Json => write_bytes(value::JSON, bytes, out),
        Uuid => printed(value::UUID, out)?,
        Date => printed(value::DATE, out)?,
        Time => printed(value::TIME, out)?,
        Timestamp => printed(value::TIMESTAMP, out)?,
        TimestampTz => printed(value::TIMESTAMP_TZ, out)?,
        // A native type chooses what separates its elements, and the schema does not say.
        Array => match data_type.element.as_deref().filter(|element| element.logical() != Native) {
            Some(element) => arrays::write(bytes, element, out)?,
            None => write_bytes(value::NATIVE, bytes, out),
        },
        Native => write_bytes(value::NATIVE, bytes, out),
        Unspecified => return Err(Malformed("type")),
    }
    Ok(())
}

fn sized<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Malformed> {
    bytes.try_into().map_err(|_| Malformed("value"))
}

fn write_true(field: u32, out: &mut Vec<u8>) {
    encoding::bool::encode(field, &true, out);
}

#[inline]
fn write_bytes(field: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Appends a field that holds whatever `fill` appends. That is moved only if its size takes more or fewer bytes to
/// write than `guess` does.
#[inline]
pub fn delimited<T>(field: u32, guess: usize, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    encode_key(field, WireType::LengthDelimited, out);
    let (start, room) = (out.len(), encoded_len_varint(guess as u64));
    out.resize(start + room, 0);
    let result = fill(out);
    let size = (out.len() - start - room) as u64;
    let needed = encoded_len_varint(size);
    if needed != room {
        out.splice(start..start + room, std::iter::repeat_n(0, needed));
    }
    encode_varint(size, &mut &mut out[start..]);
    result
}
