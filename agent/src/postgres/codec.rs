//! A column's values, from PostgreSQL's binary or text form to the same canonical bytes.

use std::io::Write;

use spillway_proto::Malformed;
use spillway_proto::row::{Cell, write_sized};
use spillway_proto::v1::LogicalType;
use spillway_proto::value::write_canonical;
use spillway_support::postgres::numeric;
use tokio_postgres::types::Type;

use super::encoding::Encoding;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// The binary form is the canonical form.
    Same(LogicalType),
    Float32,
    Float64,
    Numeric,
    Money,
    /// Both forms are the text itself.
    Text,
    Jsonb,
    /// Only the text form is understood.
    Printed,
}

impl Codec {
    pub fn new(base_oid: u32, logical: LogicalType) -> Self {
        use LogicalType::*;
        match logical {
            Bool | Int16 | Int32 | Int64 | Bytes | Uuid | Date | Time | Timestamp | TimestampTz => Self::Same(logical),
            Float32 => Self::Float32,
            Float64 => Self::Float64,
            Decimal if base_oid == Type::MONEY.oid() => Self::Money,
            Decimal => Self::Numeric,
            Json if base_oid == Type::JSONB.oid() => Self::Jsonb,
            Text | Json | Enum => Self::Text,
            Array | Native | Unspecified => Self::Printed,
        }
    }

    /// Whether what a load selects for the column is canonical as it comes.
    pub fn loads_verbatim(self, encoding: Encoding) -> bool {
        match self {
            Self::Same(_) => true,
            Self::Text | Self::Printed => encoding == Encoding::Utf8,
            Self::Float32 | Self::Float64 | Self::Numeric | Self::Money | Self::Jsonb => false,
        }
    }

    /// Appends a cell. On an error `out` holds part of one.
    #[inline]
    pub fn write_binary(self, value: &[u8], encoding: Encoding, out: &mut Vec<u8>) -> Result<(), Malformed> {
        match self {
            Self::Same(_) => Cell::Value(value).write(out),
            Self::Text => encoding.write_cell(value, out),
            Self::Jsonb => encoding.write_cell(value.strip_prefix(&[1]).ok_or(Malformed("jsonb"))?, out),
            Self::Numeric => write_sized(out, |out| numeric::to_decimal(value, out))?,
            // NaN has many bit patterns and one text, so it is given the bits that its text reads as.
            Self::Float32 if f32::from_be_bytes(array(value)?).is_nan() => {
                Cell::Value(&f32::NAN.to_be_bytes()).write(out)
            }
            Self::Float64 if f64::from_be_bytes(array(value)?).is_nan() => {
                Cell::Value(&f64::NAN.to_be_bytes()).write(out)
            }
            Self::Float32 | Self::Float64 => Cell::Value(value).write(out),
            Self::Money => {
                let cents = i64::from_be_bytes(array(value)?);
                let (sign, cents) = (if cents < 0 { "-" } else { "" }, cents.unsigned_abs());
                write_sized(out, |out| write!(out, "{sign}{}.{:02}", cents / 100, cents % 100))
                    .map_err(|_| Malformed("money"))?;
            }
            Self::Printed => return Err(Malformed("binary value of a type that is read as text")),
        }
        Ok(())
    }

    /// Appends a cell. On an error `out` holds part of one.
    #[inline]
    pub fn write_printed(self, text: &[u8], encoding: Encoding, out: &mut Vec<u8>) -> Result<(), Malformed> {
        match self {
            Self::Same(logical) => write_sized(out, |out| write_canonical(logical, text, out))?,
            Self::Float32 => write_sized(out, |out| write_canonical(LogicalType::Float32, text, out))?,
            Self::Float64 => write_sized(out, |out| write_canonical(LogicalType::Float64, text, out))?,
            Self::Numeric => Cell::Value(text).write(out),
            // Under `lc_monetary = C` it is printed as `-$1,234.50`.
            Self::Money => write_sized(out, |out| out.extend(text.iter().filter(|byte| !matches!(byte, b'$' | b',')))),
            Self::Text | Self::Jsonb | Self::Printed => encoding.write_cell(text, out),
        }
        Ok(())
    }
}

fn array<const N: usize>(value: &[u8]) -> Result<[u8; N], Malformed> {
    value.try_into().map_err(|_| Malformed("number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_bytes() {
        for (codec, binary, text) in [
            (Codec::Same(LogicalType::Int32), &(-7i32).to_be_bytes()[..], "-7"),
            (Codec::Same(LogicalType::Bytes), &[0, 255], "\\x00ff"),
            (Codec::Same(LogicalType::Date), &(-1i32).to_be_bytes(), "1999-12-31"),
            (Codec::Float64, &(-f64::NAN).to_be_bytes(), "NaN"),
            (Codec::Float32, &(-0f32).to_be_bytes(), "-0"),
            (Codec::Numeric, &[0, 2, 0, 0, 0x40, 0, 0, 3, 0, 12, 0x0d, 0x48], "-12.340"),
            (Codec::Money, &i64::MIN.to_be_bytes(), "-$92,233,720,368,547,758.08"),
            (Codec::Money, &(-5i64).to_be_bytes(), "-$0.05"),
            (Codec::Jsonb, b"\x01{}", "{}"),
        ] {
            let (mut from_binary, mut from_text) = (Vec::new(), Vec::new());
            codec.write_binary(binary, Encoding::Utf8, &mut from_binary).unwrap();
            codec.write_printed(text.as_bytes(), Encoding::Utf8, &mut from_text).unwrap();
            assert_eq!(from_binary, from_text, "{text}");
        }
    }

    #[test]
    fn binary_that_is_not_understood_is_refused() {
        for codec in [Codec::Printed, Codec::Jsonb, Codec::Money, Codec::Float32, Codec::Numeric] {
            assert!(codec.write_binary(&[2, 0], Encoding::Utf8, &mut Vec::new()).is_err(), "{codec:?}");
        }
    }
}
