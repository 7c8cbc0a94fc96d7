//! Spillway's gRPC contract, and the vocabulary that every other crate speaks.

pub mod block;
pub mod check;
pub mod crash;
pub mod fault;
pub mod labels;
pub mod pattern;
#[cfg(test)]
mod reference;
pub mod row;
pub mod runbook;
mod schema;
pub mod token;
#[cfg(test)]
mod typescript;
pub mod value;

/// The generated messages, clients and servers.
pub mod v1 {
    #![allow(clippy::large_enum_variant)]
    tonic::include_proto!("spillway.v1");
}

/// The contract as a `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The versions of the agent protocol that this release speaks. Version 2 added `Backlog`.
pub const PROTOCOLS: std::ops::RangeInclusive<u32> = 1..=2;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The largest gRPC message that carries rows, and so the largest row.
pub const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// The largest request of any other kind, and so the largest configuration.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The present, in the unit of every time in the contract: microseconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

/// Bytes that are not what their format says they should be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7470);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
