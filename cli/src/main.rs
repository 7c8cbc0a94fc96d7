//! The `spillway` binary: a client of the public API, plus `run`, `controller` and `demo`.

mod api;
mod arguments;
mod commands;
mod config;
mod contexts;
mod demo;
mod failure;
mod render;
mod server;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use spillway_proto::v1::GetStatusRequest;

use crate::arguments::server::{Cluster, Controller};
use crate::arguments::{Arguments, Command, Config, Decode, Quarantine, Source, Subscription, Table};
use crate::commands::{
    apply, backup, console, context, decode, doctor, events, explain, export, fleet, log, policy, quarantine, restart,
    scan, source, status, subscription, table, tail, transform, verify, wait,
};
use crate::failure::{Failure, Outcome};

/// While an object store hangs, each source has a few threads waiting for it.
const THREADS: usize = 8192;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == spillway_transform::WORKER_ARGUMENT) {
        return spillway_transform::work();
    }
    let arguments = Arguments::parse();
    let outcome = match tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(THREADS).build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch(arguments));
            // A thread that is blocked on a silent database must not hold up the exit.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::Failed(format!("cannot start threads: {error}"))),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

async fn dispatch(Arguments { global, command }: Arguments) -> Outcome {
    let global = &global;
    match command {
        Command::Run(run) => server::run(global, run).await,
        Command::Controller(Controller { command: Some(_), .. }) => fleet::controllers(global).await,
        Command::Controller(controller) => server::controller(global, controller).await,
        Command::Cluster(Cluster::Import(shared)) => server::import(global, &shared).await,
        Command::Agent(command) => fleet::agent(global, command).await,
        Command::Token(command) => fleet::token(global, command).await,
        Command::Context(command) => context::run(global, command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "spillway", &mut script);
            terminal::write(&String::from_utf8_lossy(&script))
        }
        Command::Console => console::run(global).await,
        Command::Demo => demo::run(global).await,
        Command::Apply { file, dry_run, prune } => apply::run(global, &file, dry_run, prune).await,
        Command::Config(Config::Export) => export::run(global).await,
        Command::Status { subscription, selector, watch, all, ledger } => {
            let (subscription, selector) =
                (subscription.optional()?.unwrap_or_default(), selector.selector.unwrap_or_default());
            status::run(global, GetStatusRequest { subscription, selector, brief: false }, watch, all, ledger).await
        }
        Command::Wait { subscription, timeout } => wait::run(global, subscription.required()?, timeout).await,
        Command::Events(request) => events::run(global, request).await,
        Command::Policy(command) => policy::run(global, command).await,
        Command::Quarantine(Quarantine::Summary { subscription, filter }) => {
            quarantine::summary(global, subscription.required()?, filter).await
        }
        Command::Quarantine(Quarantine::List(request)) => quarantine::list(global, request).await,
        Command::Quarantine(Quarantine::Show { subscription, id }) => {
            let (subscription, ids) = subscription.followed_by(id)?;
            quarantine::show(global, subscription, ids).await
        }
        Command::Quarantine(Quarantine::Retry { choice, edits }) => quarantine::retry(global, choice, edits).await,
        Command::Quarantine(Quarantine::Discard(choice)) => quarantine::discard(global, choice).await,
        Command::Subscription(Subscription::Start(chosen)) => {
            chosen.each(global, async |name| subscription::start(global, name).await).await
        }
        Command::Subscription(Subscription::Stop(chosen)) => {
            chosen.each(global, async |name| subscription::stop(global, name).await).await
        }
        Command::Subscription(Subscription::Drop(name)) => subscription::drop(global, name.required()?).await,
        Command::Source(Source::Drop(request)) => source::drop(global, request).await,
        Command::Source(Source::Restart { name }) => source::restart(global, name).await,
        Command::Table(Table::Park(names)) => table::park(global, names).await,
        Command::Table(Table::Resume(names)) => table::resume(global, names).await,
        Command::Table(Table::Refresh(refresh)) => table::refresh(global, refresh).await,
        Command::Verify { subscription, tables } => verify::run(global, subscription.required()?, tables).await,
        Command::Cutover { subscription, timeout } => verify::cutover(global, subscription.required()?, timeout).await,
        Command::Backup(request) => backup::backup(global, request).await,
        Command::Restore(request) => backup::restore(global, request).await,
        Command::Doctor(request) => doctor::run(global, request).await,
        Command::Log(request) => log::run(global, request).await,
        Command::RestartPoint(request) => restart::run(global, request).await,
        Command::Scan(request) => scan::scan(global, request).await,
        Command::Inspect(request) => scan::inspect(global, request).await,
        Command::Tail(request) => tail::tail(global, request).await,
        Command::Cursor(request) => tail::cursor(global, request).await,
        Command::Transform(request) => transform::run(global, request).await,
        Command::Decode(Decode::Oracle) => decode::oracle(),
        Command::Explain { code } => explain::run(global, &code),
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7470);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
