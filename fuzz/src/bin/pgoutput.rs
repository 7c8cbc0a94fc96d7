//! No message of the replication stream makes its decoder panic, and a row that is read is exactly its message.
#![no_main]
#![allow(dead_code)]

// The decoder is private to the agent, and building all of that with counters takes many minutes.
#[path = "../../../support/src/postgres/numeric.rs"]
mod numeric;
#[path = "../../../agent/src/postgres/log/pgoutput.rs"]
mod pgoutput;
mod postgres {
    pub mod resume {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub struct Lsn(pub u64);

        #[derive(Debug, PartialEq, Eq)]
        pub struct Commit {
            pub lsn: Lsn,
            pub time: i64,
            pub xid: u32,
        }
    }
}

use pgoutput::{Datum, Message, Tuples};

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    let Ok(Message::Row { operation, tuples, .. }) = Message::parse(payload) else { return };
    let mut read = Tuples::default();
    for width in 1..4 {
        if read.read(operation, tuples, width).is_err() {
            continue;
        }
        let mut size = 0;
        for tuple in [&read.old, &read.new].into_iter().filter(|tuple| !tuple.is_empty()) {
            assert_eq!(tuple.len(), width);
            size += 3 + tuple.iter().map(|datum| check(datum, tuples)).sum::<usize>();
        }
        assert_eq!(size, tuples.len());
    }
});

/// Returns how much of the message it takes.
fn check(datum: &Datum, tuples: &[u8]) -> usize {
    let (Datum::Text(place) | Datum::Binary(place)) = datum else { return 1 };
    let (value, mut decimal) = (&tuples[place.clone()], Vec::new());
    if numeric::to_decimal(value, &mut decimal).is_ok() {
        numeric::from_decimal(&decimal, &mut Vec::new()).expect("a numeric became something that is no decimal");
    }
    5 + value.len()
}
