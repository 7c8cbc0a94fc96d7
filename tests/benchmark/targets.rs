//! PostgreSQL and Kafka against Debezium's engine, and Iceberg against Spillway's own PostgreSQL target, on the same backlog.

use std::time::Instant;

use spillway_tests::{Database, Debezium, Kafka, Lake, Server, Signal, Spillway, until, until_within};

use crate::contest::{FINISH_LINE, LIMIT};
use crate::report::{median, verdict};
use crate::usage::{cpu_seconds, peak_megabytes};
use crate::workload::Workload;

/// Larger batches than its defaults, which make it about a fifth faster.
const ENGINE: [&str; 6] = [
    "topic.prefix=peer",
    "publication.name=peer",
    "snapshot.mode=no_data",
    "max.batch.size=8192",
    "max.queue.size=32768",
    "poll.interval.ms=10",
];

#[derive(Clone, Copy)]
struct Drain {
    /// Changes a second.
    rate: f64,
    cpu: f64,
    megabytes: f64,
}

/// The peer's, and then that of what is measured.
type Run = [Drain; 2];

pub fn kafka(server: &Server, scale: f64, runs: u32) -> String {
    let kafka = Kafka::new(&["-Xmx1g"], 1);
    let row = |(name, [peer, ours]): (&str, Run)| {
        let (speed, memory) = (ours.rate / peer.rate, ours.megabytes / peer.megabytes);
        let (goals, sides) = ([speed >= 3.0, memory <= 0.2].map(verdict), sides(peer, ours));
        format!("\n| {name} | {sides} | {speed:.1}×, {} | {memory:.2}×, {} |", goals[0], goals[1])
    };
    let rows =
        each(server, scale, runs, |source, workload, peer_first| into_kafka(&kafka, source, workload, peer_first));
    format!(
        "Debezium's engine, which only counts its records, and then Spillway into Kafka.\n\n\
         | Workload | Records a second | CPU seconds | Peak resident MB | Speed, goal 3× | Memory, goal 0.2× |\n\
         |---|---:|---:|---:|---|---|{}",
        String::from_iter(rows.into_iter().map(row))
    )
}

pub fn postgres(source: &Server, target: &Server, scale: f64, runs: u32) -> String {
    let run = |source: &Database, workload: &Workload, peer_first| {
        let target = Database::create(target, "");
        let mut spillway = level(source, &target.url());
        target.admin("vacuum analyze");
        let changes = write_backlog(source, workload);
        let run =
            in_turn(peer_first, || drain_with_debezium(source, changes), || drain(source, &mut spillway, changes));
        source.assert_equals(&target);
        run
    };
    let [oltp, ..] = Workload::all(scale);
    let [peer, ours] = medians(source, &oltp, runs, &run);
    let speed = ours.rate / peer.rate;
    format!(
        "Debezium's engine, which only counts its records, and then Spillway into PostgreSQL.\n\n\
         | Workload | Changes a second | CPU seconds | Peak resident MB | Speed, goal 5× |\n|---|---:|---:|---:|---|\n\
         | oltp | {} | {speed:.1}×, {} |",
        sides(peer, ours),
        verdict(speed >= 5.0)
    )
}

pub fn iceberg(source: &Server, target: &Server, scale: f64, runs: u32) -> String {
    let row = |(name, [peer, ours]): (&str, Run)| {
        let speed = ours.rate / peer.rate;
        let goal = if name == "bulk" { format!(", goal 1×, {}", verdict(speed >= 1.0)) } else { String::new() };
        format!("\n| {name} | {} | {speed:.2}×{goal} |", sides(peer, ours))
    };
    let rows = each(source, scale, runs, |source, workload, first| into_iceberg(source, target, workload, first));
    format!(
        "Spillway into PostgreSQL, and then into Iceberg.\n\n\
         | Workload | Changes a second | CPU seconds | Peak resident MB | Speed |\n|---|---:|---:|---:|---|{}",
        String::from_iter(rows.into_iter().map(row))
    )
}

fn sides(peer: Drain, ours: Drain) -> String {
    let both = |part: fn(Drain) -> f64, digits: usize| format!("{:.digits$}, {:.digits$}", part(peer), part(ours));
    [both(|it| it.rate, 0), both(|it| it.cpu, 1), both(|it| it.megabytes, 0)].join(" | ")
}

/// The medians of each workload that has a backlog.
fn each(
    server: &Server,
    scale: f64,
    runs: u32,
    run: impl Fn(&Database, &Workload, bool) -> Run,
) -> Vec<(&'static str, Run)> {
    Workload::all(scale)
        .into_iter()
        .filter(|workload| workload.backlog.is_some())
        .map(|workload| (workload.name, medians(server, &workload, runs, &run)))
        .collect()
}

fn medians(server: &Server, workload: &Workload, runs: u32, run: &impl Fn(&Database, &Workload, bool) -> Run) -> Run {
    let once = |number: u32| {
        let source = Database::create(server, "");
        source.sql(FINISH_LINE);
        (workload.prepare)(&source);
        source.admin("vacuum analyze");
        let [peer, ours] = run(&source, workload, number % 2 == 1);
        eprintln!("{} {number}: {:.0} and {:.0} changes a second", workload.name, peer.rate, ours.rate);
        [peer, ours]
    };
    let runs: Vec<_> = (1..=runs).map(once).collect();
    [0, 1].map(|side| {
        let of = |part: fn(Drain) -> f64| median(runs.iter().map(|run| part(run[side])));
        Drain { rate: of(|it| it.rate), cpu: of(|it| it.cpu), megabytes: of(|it| it.megabytes) }
    })
}

/// Writes it behind a slot that is named as Debezium's, and returns how many changes that slot has.
fn write_backlog(source: &Database, workload: &Workload) -> u64 {
    let slot = format!("'peer_{}'", source.name);
    source.admin("create publication peer for all tables");
    source.admin(&format!("select pg_create_logical_replication_slot({slot}, 'pgoutput')"));
    workload.backlog.iter().for_each(|backlog| backlog(source));
    source.sql("insert into finish_line values (1)");
    let count = source.admin(&format!(
        "select count(*) from pg_logical_slot_peek_binary_changes({slot}, null, null, 'proto_version', '1',
             'publication_names', 'peer') where chr(get_byte(data, 0)) in ('I', 'U', 'D')"
    ));
    count.parse().unwrap()
}

fn in_turn(peer_first: bool, peer: impl FnOnce() -> Drain, ours: impl FnOnce() -> Drain) -> Run {
    if peer_first {
        [peer(), ours()]
    } else {
        let ours = ours();
        [peer(), ours]
    }
}

/// Loaded, and stopped.
fn level(source: &Database, url: &str) -> Spillway {
    let mut spillway = Spillway::run_into(source, url, "");
    spillway.wait_up_to(LIMIT);
    spillway.stop(Signal::SIGTERM);
    spillway
}

fn settle(server: &Server) {
    until("the other engine to be gone", || server.admin("select count(*) from pg_stat_replication") == "0");
    server.admin("checkpoint");
}

fn drain(source: &Database, spillway: &mut Spillway, changes: u64) -> Drain {
    settle(&source.server);
    let start = Instant::now();
    spillway.start_again();
    spillway.wait_up_to(LIMIT);
    let (rate, pid) = (changes as f64 / start.elapsed().as_secs_f64(), spillway.pid());
    let drain = Drain { rate, cpu: cpu_seconds(pid), megabytes: peak_megabytes(pid) };
    spillway.stop(Signal::SIGTERM);
    drain
}

/// Its clock starts at its first batch, so the start of Java is not held against it.
fn drain_with_debezium(source: &Database, changes: u64) -> Drain {
    settle(&source.server);
    let mut engine = Debezium::engine(source, "count", &["-Xmx1g"], &ENGINE);
    let mut reach = |least: u64| {
        let count = |printed: String| printed.lines().rev().find_map(|line| line.parse::<u64>().ok());
        until_within(LIMIT, "Debezium's records", || count(engine.printed()).filter(|count| *count >= least))
    };
    let (first, start) = (reach(1), Instant::now());
    // It also counts the messages with which `spillway wait` marks the log.
    let rate = (reach(changes) - first) as f64 / start.elapsed().as_secs_f64();
    Drain { rate, cpu: cpu_seconds(engine.pid()), megabytes: peak_megabytes(engine.pid()) }
}

fn into_kafka(kafka: &Kafka, source: &Database, workload: &Workload, peer_first: bool) -> Run {
    let (prefix, url) = kafka.target();
    let mut spillway = level(source, &url);
    let topics = Vec::from_iter(kafka.topics().into_iter().filter(|topic| topic.starts_with(&format!("{prefix}."))));
    let records = || topics.iter().map(|topic| kafka.count(topic)).sum::<u64>();
    let (loaded, changes) = (records(), write_backlog(source, workload));
    let run = in_turn(peer_first, || drain_with_debezium(source, changes), || drain(source, &mut spillway, changes));
    assert_eq!(records() - loaded, changes);
    topics.iter().for_each(|topic| kafka.delete(topic));
    run
}

fn into_iceberg(source: &Database, target: &Server, workload: &Workload, peer_first: bool) -> Run {
    let (target, lake) = (Database::create(target, ""), Lake::embedded());
    let [mut peer, mut ours] = [&target.url(), &lake.url].map(|url| level(source, url));
    target.admin("vacuum analyze");
    let changes = write_backlog(source, workload);
    let run = in_turn(peer_first, || drain(source, &mut peer, changes), || drain(source, &mut ours, changes));
    source.assert_equals(&target);
    ours.start_again();
    ours.ok(&["verify", "main"]);
    run
}
