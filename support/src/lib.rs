//! What Spillway's processes share: reaching PostgreSQL, reaching a controller, logging, telemetry and signals.

pub mod address;
mod allocator;
pub mod backoff;
pub mod client;
pub mod folders;
pub mod json;
pub mod moment;
pub mod postgres;
pub mod process;
pub mod quoting;
pub mod source_url;
pub mod telemetry;
pub mod tls;
pub mod variables;

use spillway_proto::v1::Problem;

/// Looks up an environment variable. It is passed in so that tests need not change the process's own.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn process_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// An environment variable, unless it is unset or blank.
pub fn variable(name: &str) -> Option<String> {
    process_environment(name).filter(|value| !value.trim().is_empty())
}

/// The content of a file that holds a password and nothing else.
pub fn password_in(path: &std::path::Path) -> Result<String, Problem> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(without_bom(&text).trim_end_matches(['\r', '\n']).to_owned()),
        Err(error) => Err(Problem::new(format!("cannot read the password file {}: {error}", path.display()))
            .with_fix("Point `password_file` at a text file that this user can read.")),
    }
}

/// Text without the byte order mark that some editors put first.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// The innermost error, which is the one that says what happened.
pub fn root_cause<'a>(mut error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7470);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
fn environment_of(variables: &[(&str, &str)]) -> impl Fn(&str) -> Option<String> {
    move |name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
}
