//! A cluster: how long a failover takes, and what the object store costs against a controller that is alone.

use std::time::Instant;

use spillway_tests::{Cluster, Database, Pair, S3, Server, Signal, Spillway, until};

use crate::contest::{CROSSED, FINISH_LINE, until_answer};
use crate::report::{median, verdict};
use crate::workload::Workload;

const HISTORY: &str = "select count(*) from pgbench_history";

pub fn measure(source: &Server, target: &Server, scale: f64, runs: u32) -> String {
    let gaps = |signal| Vec::from_iter((0..runs).map(|_| gap(source, target, signal)));
    let row = |name: &str, seconds: Vec<f64>, has_goal: bool| {
        let (middle, worst) = (median(seconds.iter().copied()), seconds.iter().copied().fold(0.0, f64::max));
        let goal = if has_goal { format!("within 10, {} ", verdict(worst <= 10.0)) } else { String::new() };
        format!("| {name} | {middle:.1} | {worst:.1} | {goal}|")
    };
    let bulk = Workload::all(scale).into_iter().find(|workload| workload.name == "bulk").unwrap();
    let drains: Vec<_> = (0..runs).map(|_| drain(source, target, &bulk)).collect();
    let [alone, shared] = [0, 1].map(|side| median(drains.iter().map(|run| run[side])));
    format!(
        "Seconds until changes flow again, with three controllers under pgbench.\n\n\
         | The owner is | Median | Worst | Goal |\n|---|---:|---:|---|\n{}\n{}\n{}\n\n\
         The bulk backlog takes {alone:.2} s alone and {shared:.2} s in a cluster: {:.2}× the throughput.",
        row("killed, and its disk deleted", gaps(Signal::SIGKILL), true),
        row("frozen", gaps(Signal::SIGSTOP), false),
        row("shut down", gaps(Signal::SIGTERM), false),
        alone / shared
    )
}

/// From the signal to the arrival of a change that is made after it.
fn gap(source: &Server, target: &Server, signal: Signal) -> f64 {
    let (pair, mut cluster) = (Pair::on(source, target, FINISH_LINE), Cluster::start(Some(S3::start())));
    pair.source.pgbench(&["--initialize", "--quiet"]);
    pair.source.sql("alter table pgbench_history replica identity full");
    cluster.client.declare_for_agent(&pair.target_and_subscription());
    cluster.client.start_agent_dialling(&cluster.addresses(), &pair.source.url());
    cluster.client.wait();
    let (workload, mut watcher) = (pair.source.pgbench_in_background(200), pair.target.session());
    until("a steady stream", || watcher.sql(HISTORY).parse::<u64>().unwrap() > 1500);

    let (owner, start) = (cluster.owner("source"), Instant::now());
    match signal {
        Signal::SIGSTOP => cluster.controllers[owner].signal(signal),
        _ => {
            cluster.controllers[owner].stop(signal);
            std::fs::remove_dir_all(cluster.controllers[owner].path("data")).unwrap();
        }
    }
    pair.source.sql("insert into finish_line values (1)");
    until_answer(&mut watcher, CROSSED);
    let seconds = start.elapsed().as_secs_f64();
    eprintln!("cluster, {signal}: {seconds:.1} s");
    pair.source.stop_pgbench(workload);
    cluster.client.assert_mirrors(&pair);
    seconds
}

/// The seconds of a controller that is alone, and of a cluster. Each is timed from its agent's start.
fn drain(source: &Server, target: &Server, workload: &Workload) -> [f64; 2] {
    let first = Pair::on(source, target, FINISH_LINE);
    (workload.prepare)(&first.source);
    let (second, mut alone, mut cluster) =
        (Database::create(target, ""), Spillway::idle(), Cluster::start(Some(S3::start())));
    alone.start(&["controller"]);
    let addresses = [alone.address().to_owned(), cluster.addresses()];
    let mut sides = [(&mut alone, &first.target), (&mut cluster.client, &second)];
    for ((spillway, target), address) in sides.iter_mut().zip(&addresses) {
        let subscription = first.target_and_subscription().replace(&first.target.url(), &target.url());
        spillway.declare_for_agent(&subscription);
        spillway.start_agent_dialling(address, &first.source.url());
        spillway.wait();
        spillway.stop_agent(Signal::SIGTERM);
    }
    workload.backlog.iter().for_each(|backlog| backlog(&first.source));
    first.source.sql("insert into finish_line values (1)");
    let seconds = std::array::from_fn(|side| {
        for server in [source, target] {
            server.admin("checkpoint");
        }
        let ((spillway, target), start) = (&mut sides[side], Instant::now());
        spillway.start_agent_dialling(&addresses[side], &first.source.url());
        until_answer(&mut target.session(), CROSSED);
        let seconds = start.elapsed().as_secs_f64();
        spillway.stop_agent(Signal::SIGTERM);
        first.source.assert_equals(target);
        seconds
    });
    eprintln!("cluster, bulk: alone and shared {seconds:.2?} s");
    seconds
}
