//! The commonest story: some tables, some changes, and a target that must end up the same.

use crate::{Pair, Spillway};

#[must_use]
pub struct Scenario<'a> {
    database: &'a str,
    settings: &'a [&'a str],
    start: &'a str,
    steps: Vec<&'a str>,
}

impl<'a> Scenario<'a> {
    /// `start` makes the source's tables and first rows.
    pub fn new(start: &'a str) -> Self {
        Scenario { database: "", settings: &[], start, steps: Vec::new() }
    }

    /// Clauses for the source's `CREATE DATABASE`.
    pub fn source_created_with(self, database: &'a str) -> Self {
        Scenario { database, ..self }
    }

    /// Defaults, as `name = value`, for both databases.
    pub fn with_settings(self, settings: &'a [&'a str]) -> Self {
        Scenario { settings, ..self }
    }

    /// Changes at the source, after which the two sides are compared.
    pub fn then(mut self, changes: &'a str) -> Self {
        self.steps.push(changes);
        self
    }

    /// Plays the story twice. An empty target gets the changes as they happen. A target made by `pg_dump`,
    /// with all the source's constraints, gets each step as a backlog, so that its transactions are folded.
    #[track_caller]
    pub fn is_mirrored(self) {
        for dumped in [false, true] {
            println!("into {}", if dumped { "a target made by pg_dump" } else { "an empty target" });
            let pair = Pair::created_with(self.database, "", self.start);
            let pair = if dumped { pair.with_dumped_schema() } else { pair };
            for setting in self.settings {
                for database in [&pair.source, &pair.target] {
                    database.admin(&format!("alter database {} set {setting}", database.name));
                }
            }
            let spillway = Spillway::run(&pair);
            spillway.assert_mirrors(&pair);
            for changes in &self.steps {
                if dumped {
                    spillway.as_backlog(&pair, changes);
                } else {
                    pair.source.sql(changes);
                }
                spillway.assert_mirrors(&pair);
            }
        }
    }
}
