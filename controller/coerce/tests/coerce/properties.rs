//! What holds for every value.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use spillway_proto::value::calendar::MICROS_PER_DAY;
use spillway_proto::value::write_text;

use crate::types::{coerce, named};

const TYPES: &str = "bool|int2|int4|int8|float4|float8|numeric|numeric(4,1)|numeric(2,-1)|money|text|char(3)|bytea|\
    uuid|date|time(0)|timestamp|timestamptz|json|jsonb|mood(t,1)|int4[]|text[]|interval hour|daterange";

const PIECES: &str = "0|1|12|2024|99999999999|-|+|.|:|/|,| |e|T|Z|é|{|}|[|]|(|\"|\\|$|P|Jan|pm|BC|day|null|inf|\
    2024-02-29|10:30|Asia/Tokyo";

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7470), failure_persistence: None, ..Config::default() }
}

fn convert(from: &str, to: &str, canonical: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    spillway_coerce::value(&named(from), &named(to), canonical, &mut out).ok().map(|()| out)
}

fn there_and_back(from: &str, via: &str, canonical: &[u8]) -> Option<Vec<u8>> {
    convert(via, from, &convert(from, via, canonical)?)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_value_survives_a_text_column(
        bytes in any::<[u8; 16]>(),
        days in -2_451_545..2_145_031_949i32,
        micros in -211_813_488_000_000_000..9_223_371_331_200_000_000i64,
    ) {
        let (time, days, micros) = (micros.rem_euclid(MICROS_PER_DAY).to_be_bytes(), days.to_be_bytes(), micros.to_be_bytes());
        let values = [
            ("int2", &bytes[..2]), ("int8", &bytes[..8]), ("uuid", &bytes), ("bytea", &bytes[..5]),
            ("date", &days), ("time", &time), ("timestamp", &micros), ("timestamptz", &micros),
        ];
        for (name, value) in values {
            prop_assert_eq!(there_and_back(name, "text", value), Some(value.to_vec()), "{}", name);
        }
    }

    #[test]
    fn floats_survive_text_and_decimals(narrow in prop::num::f32::NORMAL, wide in any::<f64>()) {
        let (narrow, wide) = (narrow.to_be_bytes(), (wide + 0.0).to_be_bytes());
        for via in ["text", "numeric", "float8"] {
            prop_assert_eq!(there_and_back("float4", via, &narrow), Some(narrow.to_vec()));
            prop_assert_eq!(there_and_back("float8", via, &wide), Some(wide.to_vec()));
        }
    }

    #[test]
    fn a_decimal_fits_exactly_when_arithmetic_says_so(
        digits in -2000..2000i64, exponent in -4..4i32, precision in 1..6u32, scale in -3..6i32,
    ) {
        let (value, step) = (digits * 10i64.pow((exponent + 6) as u32), 10i64.pow((6 - scale) as u32));
        let fits = value % step == 0 && (value / step).abs() < 10i64.pow(precision);
        let text = format!("{digits}e{exponent}");
        let result = coerce("text", &format!("numeric({precision},{scale})"), &text);
        prop_assert_eq!(result.ok().map(|text| text.parse::<f64>()), fits.then(|| text.parse()));
    }

    #[test]
    fn array_elements_survive_quoting(elements in vec("(null|[a {}\",;\\\\é]{0,4})", 1..4)) {
        let quoted = elements.iter().map(|text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")));
        let literal = format!("{{{}}}", quoted.collect::<Vec<_>>().join(","));
        let rewritten = coerce("text[]", "varchar(4)[]", &literal).unwrap();
        let as_hex = |literal| coerce("inet[]", "bytea[]", literal).unwrap();
        let hex = elements.iter().map(|text| format!("\"\\\\x{}\"", hex::encode(text)));
        prop_assert_eq!(as_hex(&rewritten), format!("{{{}}}", hex.collect::<Vec<_>>().join(",")));
    }

    #[test]
    fn whatever_text_is_accepted_reads_the_same_again(pieces in vec(select(PIECES.split('|').collect::<Vec<_>>()), 0..6)) {
        for to in TYPES.split('|') {
            if let Ok(printed) = coerce("text", to, &pieces.concat()) {
                prop_assert_eq!(coerce("text", to, &printed), Ok(printed));
            }
        }
    }

    #[test]
    fn any_bytes_between_any_types_give_a_value_or_a_misfit(
        from in select(TYPES.split('|').collect::<Vec<_>>()),
        bytes in select(vec![0usize, 1, 2, 4, 8, 16]).prop_flat_map(|size| vec(any::<u8>(), size)),
    ) {
        for to in TYPES.split('|').filter(|&to| to != from) {
            let fitted = convert(from, to, &bytes);
            prop_assert!(fitted.is_none_or(|value| write_text(named(to).logical(), &value, &mut Vec::new()).is_ok()));
        }
    }
}
