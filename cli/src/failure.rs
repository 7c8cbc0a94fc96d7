//! The ways a command fails, and their exit codes.

use std::process::ExitCode;

use crate::terminal;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Failed(String),
    /// Wrong usage or configuration.
    Usage(String),
    /// `wait` found the subscription stopped.
    Stopped(String),
    /// `wait` ran out of time.
    TimedOut(String),
    /// Whoever read standard output has seen enough, as `head` does.
    ReaderLeft,
}

impl Failure {
    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    /// Says what went wrong, and returns the exit code.
    pub fn report(self) -> ExitCode {
        let (code, message) = match self {
            Self::ReaderLeft => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
            Self::Stopped(message) => (3, message),
            Self::TimedOut(message) => (4, message),
        };
        terminal::note(&format!("error: {message}"));
        ExitCode::from(code)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}
