//! No text makes a parser of tokens or positions panic, and tokens read back and sort as their text does.
#![no_main]

use spillway_proto::token::{Log, Ordinal, Position, Token};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (one, other) = text.split_once(' ').unwrap_or((text, text));
    let tokens = [one, other].map(|text| text.parse::<Token>().ok());
    for token in tokens.iter().flatten() {
        assert_eq!(token.to_string().parse(), Ok(*token));
        assert_eq!(token.position.to_string().parse::<Position>(), Ok(token.position));
        drop((token.position.commit.native(), token.change.record()));
    }
    if let [Some(one), Some(other)] = tokens {
        assert_eq!(one.cmp(&other), one.to_string().cmp(&other.to_string()));
    }

    let parsers: [fn(&str) -> _; 4] = [
        Ordinal::from_lsn,
        Ordinal::from_scn,
        |text| Ordinal::from_polled(Log::SqlServer, text),
        |text| Ordinal::from_polled(Log::Db2, text),
    ];
    for parse in parsers {
        if let Ok(position) = parse(text) {
            assert_eq!(parse(&position.native()), Ok(position));
        }
    }
});
