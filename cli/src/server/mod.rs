//! `spillway run` and `spillway controller`: a controller, with an agent for each source whose URL it holds.

mod agents;
mod checks;
mod databases;
mod farewell;
mod port;
mod progress;
mod settings;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use spillway_agent::Agent;
use spillway_controller::{Controller, Locked};
use spillway_proto::v1::{Configuration, TargetStatement};
use spillway_support::telemetry::Traces;
use spillway_support::{client, folders, process};
use tokio_util::sync::CancellationToken;

use self::checks::Remainder;
use self::databases::Declaration;
use self::port::Port;
use self::progress::Progress;
use self::settings::Membership;
use crate::arguments::server::{self, Listen, Shared};
use crate::arguments::{Global, Run};
use crate::commands::backup::contents;
use crate::commands::console;
use crate::failure::{Failure, Outcome};
use crate::render::{differences, json};
use crate::{config, terminal};

/// Being killed loses nothing, so neither does leaving behind what has not stopped by then.
const STOP_LIMIT: Duration = Duration::from_secs(5);
/// The same, where sources are handed over first.
const HANDOVER_LIMIT: Duration = Duration::from_secs(18);
const LOOPBACK: &str = "127.0.0.1:0";

pub async fn run(global: &Global, run: Run) -> Outcome {
    let declaration = match &run.file {
        Some(file) => Declaration::File(config::read(file)?),
        None => Declaration::Pair(databases::pair(&run)?),
    };
    databases::refuse_loops(declaration.configuration())?;
    host(global, &run.listen, Membership::default(), Some(declaration)).await
}

pub async fn controller(
    global: &Global,
    server::Controller { listen, shared, advertise, name, .. }: server::Controller,
) -> Outcome {
    host(global, &listen, Membership { shared: Some(shared), advertise, name }, None).await
}

pub async fn import(global: &Global, shared: &Shared) -> Outcome {
    let cluster =
        settings::cluster(shared)?.ok_or_else(|| Failure::usage("give the cluster's --etcd and --object-store"))?;
    let data_dir = global.data_folder()?;
    terminal::confirm(
        global,
        &format!("This moves {} into the cluster. It cannot be run alone again.", data_dir.display()),
    )?;
    let moved = spillway_controller::import(&data_dir, cluster).await?;
    let next = "Start `spillway controller` with the same --etcd and --object-store, and it goes on from here.";
    terminal::answer(
        global,
        || json!({"installation": moved.installation, "sources": moved.sources, "subscriptions": moved.subscriptions}),
        || format!("Moved into the cluster: {}.\n{next}", contents(&moved)),
    )
}

async fn host(global: &Global, listen: &Listen, membership: Membership, declaration: Option<Declaration>) -> Outcome {
    let mut stop_requested = pin!(process::stop_requested());
    let progress = Progress::take_over_logging(listen.logging);
    let _traces = Traces::start(spillway_controller::SERVICE);
    process::allow_many_files();
    let data_dir = global.data_folder()?;
    let (folder, mut port) = (Locked::open(&data_dir)?, Port::reserve(&listen.address).await?);
    let address = port.address;
    let settings = settings::settings(global, listen, address, membership)?;
    let (name, is_shared, has_tls) = (settings.name.clone(), settings.cluster.is_some(), settings.tls.is_some());
    let url = settings.url.clone();
    let controller = tokio::select! {
        opened = Controller::open(folder, settings) => Arc::new(opened?),
        () = &mut stop_requested => return Ok(()),
    };
    if let Some(Declaration::Pair(pair)) = &declaration {
        databases::refuse_another_pair(&controller.configuration(), pair, &data_dir)?;
    }
    let mut subscriptions = declaration.iter().flat_map(|declared| declared.configuration().subscriptions.values());
    if subscriptions.all(|subscription| subscription.load != Some(false)) {
        port = port.open()?;
    }
    let _announcement = folders::announce(address, &data_dir);
    let mut checks = Remainder::default();
    if let Some(declaration) = &declaration {
        let declared = async {
            checks = declare(&controller, declaration.configuration()).await?;
            begin_in_private(&controller, &name).await
        };
        tokio::select! {
            declared = declared => declared?,
            () = &mut stop_requested => return Ok(()),
        }
    }
    // Logs in JSON are on their way to a store that many read.
    let link =
        if declaration.is_some() && !process::logs_json() { sign_in_link(&controller, &url).await } else { None };
    let listener = port.listen()?;
    tracing::info!(
        "listening on {address}{}, with data in {}",
        if has_tls { " with TLS" } else { "" },
        data_dir.display()
    );
    if !has_tls && !address.ip().is_loopback() {
        tracing::warn!("{address} is not encrypted: tokens and rows cross the network in the clear");
    }
    tell(&match &link {
        Some(link) => format!(
            "The console: {link}
That link signs in once, within an hour. `spillway console` prints another."
        ),
        None => format!("The console is at {url}/, and `spillway console` prints a link that signs in."),
    });
    let (folder, console) = (data_dir.display().to_string(), link.unwrap_or(url));
    report(global, json!({"event": "listening", "address": address, "data_dir": folder, "console": console}));

    // Its own agents need no certificate that is good for loopback.
    let private = if has_tls || !address.ip().is_loopback() { Some(Port::reserve(LOOPBACK).await?) } else { None };
    let agent = own_agent(&controller, &name, private.as_ref().map_or(address, |port| port.address))?;
    let (private, stop) = (private.map(Port::listen).transpose()?, CancellationToken::new());
    let serving = async {
        let _stop_the_rest = stop.clone().drop_guard();
        controller.serve(Some(listener), private, stop.clone()).await
    };
    let hosting = agents::host(agent, controller.hosted_sources(), stop.clone());
    let shown = controller.clone();
    let showing = tokio::spawn(stop.clone().run_until_cancelled_owned(progress.show(move || shown.status())));
    let checking = stop.run_until_cancelled(checks.warn());
    let stopping = async {
        stop.run_until_cancelled(stop_requested).await;
        stop.cancel();
        tokio::time::sleep(if is_shared { HANDOVER_LIMIT } else { STOP_LIMIT }).await;
    };
    let served = tokio::select! {
        (served, ..) = async { tokio::join!(serving, hosting, showing, checking) } => served,
        () = stopping => Ok(()),
    };

    let remains = farewell::remains(&controller.status(), &controller.configuration());
    tell(&farewell::text(&remains));
    report(global, farewell::json(&remains));
    Ok(served?)
}

/// Words for whoever started the process.
fn tell(text: &str) {
    if process::logs_json() { tracing::info!("{text}") } else { terminal::note(text) }
}

/// A store that cannot be written, as on a full disk, keeps nobody from starting.
async fn sign_in_link(controller: &Controller, url: &str) -> Option<String> {
    let code = controller.sign_in_code().await;
    let code = code.inspect_err(|status| tracing::warn!("no sign-in link can be made: {}", status.message())).ok()?;
    Some(console::link(url, &code))
}

/// With no load to make up for it, a change is lost if it comes before the slot. So nobody may take the process to
/// be up until its own agents have made theirs, through a port that only they know.
async fn begin_in_private(controller: &Controller, name: &str) -> Outcome {
    let sources = controller.hosted_sources();
    if sources.borrow().is_empty() || controller.until_begun().now_or_never().is_some() {
        return Ok(());
    }
    let (port, stop) = (Port::reserve(LOOPBACK).await?, CancellationToken::new());
    let hosting = agents::host(own_agent(controller, name, port.address)?, sources, stop.clone());
    let begun = async {
        controller.until_begun().await.iter().for_each(|warning| tracing::warn!("{warning}"));
        stop.cancel();
    };
    Ok(tokio::join!(controller.serve(None, Some(port.listen()?), stop.clone()), hosting, begun).0?)
}

/// The agent in this process, which dials a plain listener on loopback.
fn own_agent(controller: &Controller, name: &str, address: SocketAddr) -> Outcome<Agent> {
    let dialer = client::Controller::new(&format!("http://{address}"), Some(controller.token().into()));
    Ok(Agent::new(dialer.map_err(Failure::failed)?, format!("controller {name}")))
}

async fn declare(controller: &Controller, configuration: &Configuration) -> Outcome<Remainder> {
    let wanted = controller.with_passwords(configuration.clone())?;
    let remainder = checks::first(&controller.configuration(), &wanted, &controller.installation()?).await?;
    let applied = controller.declare(configuration.clone()).await?;
    for difference in &applied.differences {
        tracing::info!("configuration: {}", differences::line(difference));
    }
    applied.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    for TargetStatement { target, sql } in &applied.statements {
        tracing::warn!("a column that Spillway did not create lacks its mapped type. In target {target}, run: {sql}");
    }
    Ok(remainder)
}

/// Replication goes on whether or not anyone reads standard output.
fn report(global: &Global, event: serde_json::Value) {
    if global.json {
        let _ = terminal::print(&json::line(&event));
    }
}
