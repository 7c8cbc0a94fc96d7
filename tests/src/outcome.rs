//! What a finished command printed and returned.

use std::io::{Read, Seek, Write};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::Process;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end. Files stand in for pipes, so that no amount of text can block either side.
    #[track_caller]
    pub fn of(command: &mut Command, input: &str, limit: Duration) -> Outcome {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
        command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let code = Process::spawn(command).finish(limit).code();
        let [stdout, stderr] = [stdout, stderr].map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Outcome { code, stdout, stderr }
    }

    pub fn printed(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "wrong exit code after:\n{}", self.printed());
        self
    }

    #[track_caller]
    pub fn mentions(self, phrases: &[&str]) -> Self {
        assert_mentions(&self.printed(), phrases);
        self
    }

    #[track_caller]
    pub fn hides(self, secret: &str) -> Self {
        assert!(!self.printed().contains(secret), "{secret:?} shows in:\n{}", self.printed());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}):\n{}", self.printed()),
        }
    }
}

/// Each phrase occurs in `text`, in any letter case.
#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.to_lowercase().contains(&phrase.to_lowercase()), "{phrase:?} is missing from:\n{text}");
    }
}
