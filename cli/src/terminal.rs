//! Everything the commands write or ask goes through here, so that no control character gets out raw.

use std::io::{self, IsTerminal, Write};

use serde_json::Value;

use crate::arguments::Global;
use crate::failure::{Failure, Outcome};
use crate::render::json;
use crate::render::text::printable_lines;

/// Writes a command's result in the form that was asked for.
pub fn answer(global: &Global, json: impl FnOnce() -> Value, text: impl FnOnce() -> String) -> Outcome {
    if global.json { write(&format!("{}\n", json::line(&json()))) } else { print(&text()) }
}

/// Writes lines to standard output.
pub fn print(text: &str) -> Outcome {
    write(&format!("{}\n", printable_lines(text)))
}

/// Writes lines to standard error. If that fails there is nowhere left to say so.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable_lines(text));
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        note(&format!("warning: {warning}"));
    }
}

/// Makes room for the next page of a repeating command.
pub fn turn_page() -> Outcome {
    write(if io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" })
}

/// Gets consent for something that cannot be undone.
pub fn confirm(global: &Global, consequence: &str) -> Outcome {
    if global.yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Failure::Usage(format!("{consequence}\nThere is no terminal to ask on: add --yes to go ahead.")));
    }
    let _ = write!(io::stderr(), "{}\nGo ahead? [y/N] ", printable_lines(consequence));
    let mut reply = String::new();
    io::stdin().read_line(&mut reply).map_err(|error| Failure::Failed(format!("cannot read the answer: {error}")))?;
    match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::failed("cancelled; nothing was changed")),
    }
}

fn write(text: &str) -> Outcome {
    let mut output = io::stdout().lock();
    output.write_all(text.as_bytes()).and_then(|()| output.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ReaderLeft,
        _ => Failure::Failed(format!("cannot write to standard output: {error}")),
    })
}
