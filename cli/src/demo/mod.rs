//! `spillway demo`: a guided run on throw-away databases. What it shows is real output, and what it claims is checked.

mod child;
mod postgres;
mod programs;
mod session;
mod shop;

use std::fs::Permissions;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};
use spillway_support::process;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use self::postgres::Server;
use self::programs::Programs;
use self::session::Session;
use self::shop::Workload;
use crate::arguments::Global;
use crate::failure::{Failure, Outcome};
use crate::render::text::{counted, number};
use crate::terminal;

/// Every process and folder is owned by a value that removes it when dropped, however the tour ends.
pub async fn run(global: &Global) -> Outcome {
    let interrupted = process::stop_requested();
    let mut hangup = signal(SignalKind::hangup()).context("cannot watch for signals")?;
    let cut_short = || Err(Failure::failed("interrupted; the demo's servers and files are removed"));
    let programs = Programs::find()?;
    let folder = scratch_folder().context("cannot make a temporary folder")?;
    let summary = tokio::select! {
        biased;
        () = interrupted => cut_short(),
        _ = hangup.recv() => cut_short(),
        summary = tour(global, &programs, folder.path()) => summary,
    }?;
    folder.close().context("cannot remove the demo's temporary folder")?;
    terminal::answer(
        global,
        || summary,
        || {
            "\nThe demo's servers and files are removed. On your own databases:\n\n  \
             spillway run --source postgres://USER@HOST/DB --target postgres://USER@HOST/DB"
                .into()
        },
    )
}

async fn tour(global: &Global, programs: &Programs, folder: &Path) -> Outcome<Value> {
    let [source_port, target_port, api_port] = free_ports().context("cannot find free ports on 127.0.0.1")?;
    let password = format!("{:032x}", rand::random::<u128>());
    let mut session = Session::new(global, folder, api_port, &password)?;

    session.step("Start two throw-away PostgreSQL servers").await?;
    let (source, target) = tokio::try_join!(
        Server::start(programs, folder.join("source"), source_port, &password),
        Server::start(programs, folder.join("target"), target_port, &password),
    )?;
    let (from, to) = (source.connect().await?, target.connect().await?);
    shop::open(&from, &to).await?;
    let workload = Workload::start(source.connect().await?);
    session.say(
        "The source is a shop with products, users and orders, and it takes new orders all the time.\n\
         users.company_id is text there. On the target, someone has made it a uuid.",
    )?;

    session.step("Load the shop and follow it").await?;
    session.start_run(&source.url(), &target.url())?;
    session.wait().await?;
    session.show(&["status"]).await?;
    session.say("\nYou can watch along in a browser. This link signs in once:")?;
    session.show(&["console"]).await?;

    session.step("Write a row that the target cannot take").await?;
    session.say("One transaction adds three users. Grace's company_id is blank, which is no UUID.")?;
    session.sql("source", &from, shop::SIGN_UPS).await?;
    session.wait().await?;
    session.show(&["quarantine", "list", "main"]).await?;

    session.step("Look at the row in quarantine").await?;
    let entry = session.only_entry("open").await?;
    session.show(&["quarantine", "show", "main", &entry]).await?;

    session.step("See that the rest flows").await?;
    session.say("The other two users of that transaction have arrived, and orders keep coming.")?;
    let arrived = session.sql("target", &to, shop::NEW_USERS).await?;
    expect(arrived.len() == 2, "the target should have two of the three new users")?;
    let before = session.sql("target", &to, shop::ORDER_COUNT).await?;
    workload.await_orders(100).await?;
    session.wait().await?;
    let after = session.sql("target", &to, shop::ORDER_COUNT).await?;
    expect(before != after, "new orders should have reached the target")?;

    session.step("Correct the row at the source").await?;
    session.say("The entry follows its key, so the target heals with no command to Spillway.")?;
    session.sql("source", &from, shop::CORRECTION).await?;
    session.wait().await?;
    session.only_entry("superseded").await?;
    session.show(&["quarantine", "list", "main", "--all"]).await?;
    session.sql("target", &to, shop::NEW_USERS).await?;

    session.step("Close the shop and compare every row").await?;
    let orders = workload.stop().await?;
    session.wait().await?;
    let mut tables = Vec::new();
    for table in shop::TABLES {
        let rows = shop::compare(&from, &to, table).await?;
        session.say(&format!("  {table}: {}, identical on both sides", counted(rows, "row")))?;
        tables.push(json!({"name": table, "rows": rows}));
    }
    session.say(&format!("Source and target are equal, with the {} orders placed meanwhile.", number(orders)))?;

    if session.is_attended() {
        session.step("Your turn, in the console").await?;
        session.sql("source", &from, shop::MORE_BLANKS).await?;
        let _workload = Workload::start(source.connect().await?);
        session.say("Three more users are in quarantine. Edit and retry them, or write a transform.")?;
        session.show(&["console"]).await?;
        session.await_enter().await?;
    }

    session.step("Clean up").await?;
    session.show(&["source", "drop", "source", "--yes"]).await?;
    session.end();
    Ok(json!({"equal": true, "tables": tables, "orders_placed": orders}))
}

fn expect(holds: bool, claim: &str) -> Outcome {
    if holds { Ok(()) } else { Err(Failure::Failed(format!("the demo went wrong: {claim}"))) }
}

/// Root's servers run as another user, who must be able to reach their folders.
fn scratch_folder() -> std::io::Result<TempDir> {
    let usual = std::path::absolute(std::env::temp_dir())?;
    let open = |folder: &Path| folder.metadata().is_ok_and(|about| about.permissions().mode() & 0o001 != 0);
    let private = nix::unistd::geteuid().is_root() && !usual.ancestors().all(open);
    let parent = if private { Path::new("/tmp") } else { &usual };
    let folder = tempfile::Builder::new().prefix("spillway-demo-").tempdir_in(parent)?;
    std::fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
    Ok(folder)
}

/// All three are held at once, so that they differ.
fn free_ports() -> std::io::Result<[u16; 3]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (a, b, c) = (bind()?, bind()?, bind()?);
    Ok([a.local_addr()?.port(), b.local_addr()?.port(), c.local_addr()?.port()])
}
