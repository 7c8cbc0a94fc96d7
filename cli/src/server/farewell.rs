//! What a stopping process leaves in its sources, and how to remove it.

use serde_json::{Value, json};
use spillway_proto::v1::{Configuration, Endpoint, GetStatusResponse};
use spillway_support::postgres::redact;
use spillway_support::quoting::shell_word;

pub struct Remains {
    source: String,
    holds: String,
    command: String,
    /// What the reader must still put into the command.
    caveat: &'static str,
}

pub fn remains(status: &GetStatusResponse, configuration: &Configuration) -> Vec<Remains> {
    let holding = status.sources.iter().filter(|source| !source.holds.is_empty());
    holding
        .map(|source| {
            let endpoint = configuration.sources.get(&source.name).and_then(|source| source.endpoint.as_ref());
            let (flags, caveat) = flags(endpoint);
            let command = format!("spillway source drop {} {flags}", shell_word(&source.name));
            Remains { source: source.name.clone(), holds: source.holds.clone(), command, caveat }
        })
        .collect()
}

fn flags(endpoint: Option<&Endpoint>) -> (String, &'static str) {
    let Some(Endpoint { url, password_file, .. }) = endpoint else {
        return ("--source URL".into(), ", with the URL that its agent has");
    };
    let shown = redact(url);
    let mut flags = format!("--source {}", shell_word(&shown));
    if !password_file.is_empty() {
        flags += &format!(" --password-file {}", shell_word(password_file));
    }
    (flags, if shown == *url { "" } else { ", with the password put back" })
}

pub fn text(remains: &[Remains]) -> String {
    remains.iter().fold("Spillway has stopped.".into(), |text, Remains { source, holds, command, caveat }| {
        format!(
            "{text}\nSource `{source}` keeps its {holds}, so that the next start goes on from here.\n\
             Until then changes pile up there, and can fill its disk. If you are done, drop it{caveat}:\n  {command}"
        )
    })
}

pub fn json(remains: &[Remains]) -> Value {
    let each = |left: &Remains| json!({"source": left.source, "holds": left.holds, "drop_command": left.command});
    json!({"event": "stopped", "remains": remains.iter().map(each).collect::<Value>()})
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::SourceConfig;

    use super::*;
    use crate::render::samples;

    fn farewell(url: &str, holds: &str) -> String {
        let mut status = samples::status(Vec::new());
        status.sources[0].holds = holds.into();
        let endpoint = Some(Endpoint { url: url.into(), ..Endpoint::default() });
        let sources = [("shop".into(), SourceConfig { endpoint, ..Default::default() })].into();
        text(&remains(&status, &Configuration { sources, ..Default::default() }))
    }

    #[test]
    fn the_command_can_be_pasted_and_holds_no_password() {
        let text = farewell("postgres://u@h/d?sslmode=require", "slot s");
        assert!(text.ends_with("drop it:\n  spillway source drop shop --source 'postgres://u@h/d?sslmode=require'"));
        let text = farewell("postgres://u:hunter2@h/d", "slot s");
        assert!(text.contains("password put back") && !text.contains("hunter2"), "{text}");
    }

    #[test]
    fn a_source_that_holds_nothing_is_not_mentioned() {
        assert_eq!(farewell("postgres://u@h/d", ""), "Spillway has stopped.");
    }
}
