use proptest::collection::vec;
use proptest::prelude::*;

use super::calendar::{Day, MICROS_PER_DAY};
use super::*;
use crate::v1::LogicalType::*;

fn text(logical: LogicalType, canonical: &[u8]) -> String {
    let mut out = Vec::new();
    write_text(logical, canonical, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn canonical(logical: LogicalType, text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write_canonical(logical, text.as_bytes(), &mut out).unwrap();
    out
}

#[test]
fn both_forms_are_those_of_postgresql() {
    let pairs: &[(LogicalType, &str, &[u8])] = &[
        (Bool, "t", &[1]),
        (Bool, "f", &[0]),
        (Int16, "-32768", &i16::MIN.to_be_bytes()),
        (Int32, "0", &[0; 4]),
        (Int64, "9223372036854775807", &i64::MAX.to_be_bytes()),
        (Float32, "100000", &1e5f32.to_be_bytes()),
        (Float32, "1e+06", &1e6f32.to_be_bytes()),
        (Float32, "8.999999e+09", &9e9f32.to_be_bytes()),
        (Float32, "2.0971522e+06", &(2_097_152f32 + 0.25).to_be_bytes()),
        (Float32, "-Infinity", &f32::NEG_INFINITY.to_be_bytes()),
        (Float64, "100000000000000", &1e14f64.to_be_bytes()),
        (Float64, "1e+15", &1e15f64.to_be_bytes()),
        (Float64, "9.999999999999999e+22", &1e23f64.to_be_bytes()),
        (Float64, "0.0001", &1e-4f64.to_be_bytes()),
        (Float64, "-1.5e-05", &(-1.5e-5f64).to_be_bytes()),
        (Float64, "12.25", &12.25f64.to_be_bytes()),
        (Float64, "5e-324", &1u64.to_be_bytes()),
        (Float64, "-0", &(-0f64).to_be_bytes()),
        (Float64, "NaN", &f64::NAN.to_be_bytes()),
        (Decimal, "-12.340", b"-12.340"),
        (Bytes, "\\x", b""),
        (Bytes, "\\x00ff5c", b"\0\xff\\"),
        (Uuid, "00010203-0405-0607-0809-0a0b0c0d0e0f", &0x000102030405060708090a0b0c0d0e0f_u128.to_be_bytes()),
        (Date, "2000-01-01", &[0; 4]),
        (Date, "1970-01-01", &(-10_957i32).to_be_bytes()),
        (Date, "0001-12-31 BC", &(-730_120i32).to_be_bytes()),
        (Date, "4714-11-24 BC", &(-2_451_545i32).to_be_bytes()),
        (Date, "5874897-12-31", &2_145_031_948i32.to_be_bytes()),
        (Date, "-infinity", &i32::MIN.to_be_bytes()),
        (Time, "24:00:00", &MICROS_PER_DAY.to_be_bytes()),
        (Time, "00:00:10.01", &10_010_000i64.to_be_bytes()),
        (Timestamp, "1999-12-31 23:59:59.999999", &(-1i64).to_be_bytes()),
        (Timestamp, "294276-12-31 23:59:59.999999", &9_223_371_331_199_999_999i64.to_be_bytes()),
        (TimestampTz, "4714-11-24 00:00:00+00 BC", &(-211_813_488_000_000_000i64).to_be_bytes()),
        (TimestampTz, "infinity", &i64::MAX.to_be_bytes()),
    ];
    for &(logical, printed, bytes) in pairs {
        assert_eq!(text(logical, bytes), printed);
        assert_eq!(canonical(logical, printed), bytes, "{printed}");
    }
}

#[test]
fn malformed_values_append_nothing() {
    let mut out = b"kept".to_vec();
    for (logical, text) in [
        (Bool, "true"),
        (Int16, "32768"),
        (Bytes, "\\x0"),
        (Bytes, "\\x00zz"),
        (Uuid, "00010203-0405-0607-0809-0a0b0c0d0e0f0"),
        (Date, "2023-02-29"),
        (Date, "0000-01-01"),
        (Date, "9999999-01-01"),
        (Time, "24:00:01"),
        (Timestamp, "2024-01-01 00:00:00+00"),
        (TimestampTz, "2024-01-01 00:00:00+01"),
        (Unspecified, ""),
    ] {
        assert!(write_canonical(logical, text.as_bytes(), &mut out).is_err(), "{text}");
    }
    for (logical, bytes) in [(Bool, &[2][..]), (Int32, &[0; 8]), (Uuid, &[0; 15]), (Time, &[0xff; 8])] {
        assert!(write_text(logical, bytes, &mut out).is_err(), "{logical:?}");
    }
    assert_eq!(out, b"kept");
}

#[test]
fn days_are_numbered_without_gaps() {
    let dates = (1599..=2001).flat_map(|year| (1..=12).map(move |month| (year, month)));
    let dates = dates.flat_map(|(year, month)| (1..=31).map(move |day| Day { year, month, day }));
    for (expected, date) in (-146_462..).zip(dates.filter(|date| date.days().is_some())) {
        assert_eq!((date.days(), Day::from_days(expected)), (Some(expected.into()), date));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_value_reads_back(bytes in any::<[u8; 16]>(), time in 0..=MICROS_PER_DAY) {
        let widths = [(Int16, 2), (Int32, 4), (Int64, 8), (Float32, 4), (Float64, 8), (Bytes, 11), (Uuid, 16)];
        for (logical, width) in widths.into_iter().chain([(Date, 4), (Timestamp, 8), (TimestampTz, 8)]) {
            let printed = text(logical, &bytes[..width]);
            prop_assert!(printed == "NaN" || canonical(logical, &printed) == bytes[..width], "{}", printed);
        }
        prop_assert_eq!(canonical(Time, &text(Time, &time.to_be_bytes())), time.to_be_bytes());
    }

    #[test]
    fn damaged_text_is_refused_or_gives_a_printable_value(edits in vec((0..32usize, any::<u8>()), 1..3)) {
        let mut damaged = *b"2024-02-29 12:34:56.789012+00 BC";
        edits.into_iter().for_each(|(at, byte)| damaged[at] = byte);
        for (logical, part) in [(Date, 0..10), (Time, 11..26), (Timestamp, 0..26), (TimestampTz, 0..32)] {
            let mut out = Vec::new();
            match write_canonical(logical, &damaged[part], &mut out) {
                Ok(()) => prop_assert_eq!(canonical(logical, &text(logical, &out)), out),
                Err(_) => prop_assert!(out.is_empty()),
            }
        }
    }
}
