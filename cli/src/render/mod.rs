//! Turns the API's answers into pages for people and JSON for scripts. No I/O.

pub mod differences;
pub mod faults;
pub mod json;
pub mod quarantine;
#[cfg(test)]
pub mod samples;
pub mod status;
pub mod text;
pub mod wait;
