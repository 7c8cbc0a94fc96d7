//! The command line. Scripts depend on its names.

pub mod backup;
pub mod doctor;
pub mod fleet;
pub mod log;
pub mod point;
mod policy;
mod quarantine;
pub mod restart;
pub mod scan;
pub mod server;
pub mod subject;
mod table;
pub mod tail;
#[cfg(test)]
mod tests;
pub mod transform;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand};
use spillway_support::folders;
use spillway_support::variable;

use self::fleet::{Chosen, Selector};
pub use self::policy::{Policy, Scope};
pub use self::quarantine::{Choice, Edits, Filter, List, Quarantine};
pub use self::table::{OneTable, Refresh, Table};
use crate::config::values;
use crate::failure::{Failure, Outcome};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed or `doctor`, `scan`, `inspect` or `verify` found a problem, \
    2 wrong usage or configuration, 3 `wait` found the subscription stopped, 4 `wait` timed out.";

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
    /// Where the controller is: host:port or a URL, several separated by commas [env: SPILLWAY_CONTROLLER]
    /// [default: the current context, or 127.0.0.1:7470]
    #[arg(long, global = true, value_name = "ADDRESS")]
    pub controller: Option<String>,
    /// The controller and token that `spillway context set` gave this name [env: SPILLWAY_CONTEXT]
    #[arg(long, global = true, value_name = "NAME", value_parser = name)]
    pub context: Option<String>,
    /// The certificate of your own authority, which signed those of controllers and agents
    #[arg(long, global = true, value_name = "FILE", env = "SPILLWAY_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
    /// Do without TLS, even between machines
    #[arg(long, global = true, env = "SPILLWAY_INSECURE", value_parser = BoolishValueParser::new())]
    pub insecure: bool,
    /// The controller's data folder [env: SPILLWAY_DATA_DIR] [default: spillway in your state folder]
    #[arg(long, global = true, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
}

impl Global {
    /// The data folder that was chosen, or the default one.
    pub fn data_folder(&self) -> Outcome<PathBuf> {
        let Some(chosen) = self.data_dir.clone().or_else(|| variable("SPILLWAY_DATA_DIR").map(PathBuf::from)) else {
            return folders::default_data_dir().map_err(Failure::usage);
        };
        std::path::absolute(&chosen)
            .map_err(|error| Failure::Usage(format!("--data-dir {}: {error}", chosen.display())))
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Load a database into another and then follow it, in one process
    Run(Run),
    /// Run a controller, to be configured with `apply`, or list those that run
    Controller(server::Controller),
    /// Watch Spillway meet a bad row, on throw-away databases
    Demo,
    /// Print a link that signs in to the web console once
    Console,
    /// Declare the sources, targets, subscriptions and policy of a file, and show the difference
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
    /// Write out what is declared
    #[command(subcommand)]
    Config(Config),
    /// Show states, lag, counts, load progress and faults
    Status {
        #[command(flatten)]
        subscription: SubscriptionName,
        #[command(flatten)]
        selector: Selector,
        /// Show it again every second
        #[arg(short, long)]
        watch: bool,
        /// List every table and fault, however many there are
        #[arg(long)]
        all: bool,
        /// Show what became of each table's changes
        #[arg(long)]
        ledger: bool,
    },
    /// Return once all that the source has committed so far is applied or diverted
    Wait {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// Give up after this long [default: never]
        #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
        timeout: Option<Duration>,
    },
    /// Show what has happened: faults, actions, and changes of state, schema and policy
    Events(Events),
    /// Choose what each class of faults does
    #[command(subcommand)]
    Policy(Policy),
    /// Look at, retry or discard the rows that were kept aside
    #[command(subcommand)]
    Quarantine(Quarantine),
    /// Start, stop or drop a subscription
    #[command(subcommand)]
    Subscription(Subscription),
    /// Drop a source, or restart one whose history broke
    #[command(subcommand)]
    Source(Source),
    /// Park, resume or refresh tables
    #[command(subcommand)]
    Table(Table),
    /// Compare source and target, and name the keys that differ
    Verify {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// Only this table; may be repeated
        #[arg(short = 't', long = "table", value_name = "SCHEMA.TABLE", value_parser = name)]
        tables: Vec<String>,
    },
    /// End a migration: wait, verify, copy sequence values and stop
    ///
    /// Stop the application's writes to the source first. If any row or table is diverted or differs, this fails and
    /// leaves the subscription as it was.
    Cutover {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// Give up if it has not caught up after this long [default: never]
        #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
        timeout: Option<Duration>,
    },
    /// Move a subscription back or ahead in its source's history
    #[command(subcommand)]
    RestartPoint(restart::RestartPoint),
    /// List or trim a source's change log
    #[command(subcommand)]
    Log(log::Log),
    /// Print a source's changes as JSON lines
    Tail(tail::Tail),
    /// List or drop the named cursors of programs that follow a source
    #[command(subcommand)]
    Cursor(tail::Cursor),
    /// Try a transform out, or put it in force
    #[command(subcommand)]
    Transform(transform::Transform),
    /// Check that the databases are set up for replication, and say how to fix what is not
    Doctor(doctor::Doctor),
    /// Find the source's rows that will not fit the target
    Scan(scan::Scan),
    /// Find the values that wait in a replication slot and will not fit the target
    Inspect(scan::Inspect),
    /// Write the store and the quarantine to a file, while running
    Backup(backup::Backup),
    /// Bring the store and the quarantine back from a backup
    Restore(backup::Restore),
    /// List or revoke agents
    #[command(subcommand)]
    Agent(fleet::Agent),
    /// Create, list or revoke tokens
    #[command(subcommand)]
    Token(fleet::Token),
    /// Name the installations that you work with, and choose one
    #[command(subcommand)]
    Context(fleet::Context),
    /// Move an installation into a cluster
    #[command(subcommand)]
    Cluster(server::Cluster),
    /// Print a script that completes commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Say what a fault means and what to do about it
    Explain {
        /// A code such as CDC-4001, a reason such as invalid_uuid, or a rule of doctor such as PG-104
        code: String,
    },
    /// Decode one record of a source's log, with no database
    #[command(subcommand)]
    Decode(Decode),
}

#[derive(Subcommand)]
pub enum Decode {
    /// Read one SQL_REDO statement from standard input, and print its change as JSON
    Oracle,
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
    pub listen: server::Listen,
}

#[derive(Subcommand)]
pub enum Config {
    /// Print sources, targets, subscriptions and policy as a file that `apply -f` reads
    Export,
}

#[derive(Args)]
pub struct Events {
    #[command(flatten)]
    pub subscription: SubscriptionName,
    /// Only the events of this table
    #[arg(short, long, value_name = "SCHEMA.TABLE", value_parser = name)]
    pub table: Option<String>,
    /// Go on with new events, until interrupted
    #[arg(short, long)]
    pub follow: bool,
    /// Of the past events, only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    pub last: Option<u32>,
}

#[derive(Subcommand)]
pub enum Subscription {
    /// Go on from where it stopped
    Start(Chosen),
    /// Stop writing to the target; changes gather in the change log
    Stop(Chosen),
    /// Remove it with its quarantine; the target's tables stay
    Drop(SubscriptionName),
}

#[derive(Subcommand)]
pub enum Source {
    /// Remove a source with its subscriptions, change log, and any slot and publication
    Drop(DropSource),
    /// Capture a source again from its present, after its history broke, as when its slot was lost
    Restart {
        /// The source
        #[arg(value_parser = name)]
        name: String,
    },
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

/// A subscription, named by the first argument or by `-s`.
#[derive(Args, Clone)]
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

/// To the API a blank name means "any", which a script's unset variable does not.
fn name(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("must not be blank".into()),
        name => Ok(name.into()),
    }
}
