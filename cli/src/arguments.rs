//! The command line. Scripts depend on its names.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use spillway_support::client::DEFAULT_ADDRESS;

use crate::config::values;
use crate::failure::{Failure, Outcome};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 wrong usage or configuration, \
    3 `wait` found the subscription stopped, 4 `wait` timed out.";

/// Replicates databases by reading their logs, and keeps flowing past a bad row.
#[derive(Parser)]
#[command(name = "spillway", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Answer in JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Do not ask before something that cannot be undone
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Where the controller is: host:port or a URL, several separated by commas
    #[arg(long, global = true, value_name = "ADDRESS", env = "SPILLWAY_CONTROLLER", default_value = DEFAULT_ADDRESS)]
    pub controller: String,
    /// The controller's data folder [env: SPILLWAY_DATA_DIR] [default: spillway in your state folder]
    #[arg(long, global = true, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Load a database into another and then follow it, in one process
    Run(Run),
    /// Run a controller, to be configured with `apply`
    Controller(Listen),
    /// Watch Spillway meet a bad row, on throw-away databases
    Demo,
    /// Declare the sources, targets and subscriptions of a file, and show the difference
    Apply {
        /// The configuration file
        #[arg(short, long)]
        file: PathBuf,
        /// Show the difference and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Drop what the file does not name
        #[arg(long)]
        prune: bool,
    },
    /// Show states, lag, counts, load progress and faults
    Status {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// Show it again every second
        #[arg(short, long)]
        watch: bool,
        /// List every table, however many are healthy
        #[arg(long)]
        all: bool,
    },
    /// Return once all that the source has committed so far is applied or diverted
    Wait {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// Give up after this long [default: never]
        #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
        timeout: Option<Duration>,
    },
    /// Look at the rows that were kept aside
    #[command(subcommand)]
    Quarantine(Quarantine),
    /// Start, stop or drop a subscription
    #[command(subcommand)]
    Subscription(Subscription),
    /// Drop a source
    #[command(subcommand)]
    Source(Source),
    /// Reload tables
    #[command(subcommand)]
    Table(Table),
    /// Say what a fault means and what to do about it
    Explain {
        /// A code such as CDC-4001, or a reason such as invalid_uuid
        code: String,
    },
}

#[derive(Args)]
pub struct Run {
    /// The database to read, as psql would take it
    #[arg(long, value_name = "URL", required_unless_present = "file")]
    pub source: Option<String>,
    /// The database to write
    #[arg(long, value_name = "URL", required_unless_present = "file")]
    pub target: Option<String>,
    /// The tables to take, such as 'public.*,sales.orders' [default: every user table]
    #[arg(long, value_name = "GLOB,...")]
    pub tables: Vec<String>,
    /// A publication to use as it is, for a role that does not own the tables
    #[arg(long, value_name = "NAME")]
    pub publication: Option<String>,
    /// A configuration file, instead of the options above
    #[arg(short, long, conflicts_with_all = ["source", "target", "tables", "publication"])]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub listen: Listen,
}

#[derive(Args)]
pub struct Listen {
    /// Where to serve clients and agents
    #[arg(long = "listen", value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    pub address: String,
}

#[derive(Subcommand)]
pub enum Quarantine {
    /// List the open entries
    List {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// Only those of this table
        #[arg(short, long, value_name = "SCHEMA.TABLE")]
        table: Option<String>,
        /// Closed entries too
        #[arg(long)]
        all: bool,
    },
    /// Show an entry with its row and its history
    Show {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// The entry, as `quarantine list` names it
        id: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum Subscription {
    /// Go on from where it stopped
    Start(SubscriptionName),
    /// Stop writing to the target; changes gather in the change log
    Stop(SubscriptionName),
    /// Remove it with its quarantine; the target's tables stay
    Drop(SubscriptionName),
}

#[derive(Subcommand)]
pub enum Source {
    /// Remove a source with its subscriptions, change log, slot and publication
    Drop(DropSource),
}

#[derive(Args)]
pub struct DropSource {
    /// The source; that of `run --source` is named `source`
    pub name: String,
    /// Remove the slot and publication from this database, with no controller
    #[arg(long = "source", value_name = "URL")]
    pub url: Option<String>,
    /// A file that holds the password for --source
    #[arg(long, value_name = "FILE", requires = "url")]
    pub password_file: Option<String>,
    /// Whose slot to remove, when several installations use this source name
    #[arg(long, value_name = "ID", requires = "url")]
    pub installation: Option<String>,
}

#[derive(Subcommand)]
pub enum Table {
    /// Load tables again, replacing the rows that the target has in them
    Refresh {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// The tables, each as schema.table
        #[arg(value_name = "TABLE")]
        tables: Vec<String>,
        /// In place of TABLE
        #[arg(short = 't', long = "table", value_name = "TABLE")]
        flagged_tables: Vec<String>,
        /// Every table of the subscription
        #[arg(long)]
        all: bool,
    },
}

/// A subscription, named by the first argument or by `-s`.
#[derive(Args)]
pub struct SubscriptionName {
    /// The subscription; that of `run --source` is named `main`
    #[arg(value_name = "SUB")]
    first: Option<String>,
    /// In place of SUB
    #[arg(short = 's', long = "subscription", value_name = "SUB")]
    flagged: Option<String>,
}

impl SubscriptionName {
    pub fn optional(self) -> Outcome<Option<String>> {
        match (self.first, self.flagged) {
            (Some(first), Some(flagged)) if first != flagged => {
                Err(Failure::Usage(format!("two subscriptions are named, `{first}` and `{flagged}`: give one")))
            }
            (first, flagged) => Ok(first.or(flagged)),
        }
    }

    pub fn required(self) -> Outcome<String> {
        self.optional()?.ok_or_else(|| {
            Failure::usage("name the subscription, as SUB or with -s; `spillway status` lists the subscriptions")
        })
    }

    /// The name, and the arguments after it. With `-s`, the first argument is one of those.
    pub fn followed_by(mut self, rest: impl IntoIterator<Item = String>) -> Outcome<(String, Vec<String>)> {
        let displaced = self.first.take_if(|_| self.flagged.is_some());
        Ok((self.required()?, displaced.into_iter().chain(rest).collect()))
    }
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parse(line: &str) -> Result<Arguments, clap::Error> {
        Arguments::try_parse_from(format!("spillway {line}").split(' '))
    }

    #[test]
    fn the_definition_is_consistent() {
        Arguments::command().debug_assert();
    }

    #[test]
    fn global_flags_go_before_or_after_the_command() {
        for line in ["--json --controller h:1 quarantine list main", "quarantine --json list main --controller h:1"] {
            let global = parse(line).unwrap().global;
            assert_eq!((global.json, global.controller.as_str()), (true, "h:1"), "{line}");
        }
    }

    #[test]
    fn flags_stand_in_for_the_subscription_and_the_tables() {
        for line in ["main a.b c.d", "-s main a.b c.d", "a.b c.d -s main", "main a.b -t c.d", "-s main -t a.b -t c.d"] {
            let command = parse(&format!("table refresh {line}")).unwrap().command;
            let Command::Table(Table::Refresh { subscription, tables, flagged_tables, .. }) = command else { panic!() };
            let (subscription, tables) = subscription.followed_by(tables).unwrap();
            assert_eq!(subscription, "main", "{line}");
            assert_eq!([tables, flagged_tables].concat(), ["a.b", "c.d"], "{line}");
        }
    }

    #[test]
    fn one_subscription_must_be_named() {
        for line in ["wait", "wait one -s other"] {
            let Command::Wait { subscription, .. } = parse(line).unwrap().command else { panic!() };
            assert!(matches!(subscription.required(), Err(Failure::Usage(_))), "{line}");
        }
    }

    #[test]
    fn run_takes_a_pair_or_a_file() {
        for line in ["run --source a --target b --tables x", "run -f file --listen h:1"] {
            assert!(parse(line).is_ok(), "{line}");
        }
        for line in ["run", "run --source a", "run -f file --target b", "run -f file --tables x"] {
            assert_eq!(parse(line).err().map(|error| error.exit_code()), Some(2), "{line}");
        }
    }
}
