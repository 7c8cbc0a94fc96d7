//! A differential refresh of a large table with a few differing rows, against a full one.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use spillway_tests::{Database, Pair, Relay, Server, Signal, Spillway, until, until_within};

use crate::contest::LIMIT;
use crate::workload::{EVENTS, insert_events, scaled};

pub const DIFFERING: u64 = 100;

/// Between one write of the other table showing on the target and the next.
const TICK: Duration = Duration::from_millis(10);

pub struct Refreshes {
    pub rows: u64,
    pub traffic: Traffic,
    pub differential: Vec<Timing>,
    pub full: Vec<Timing>,
}

/// What a differential refresh did, by counts that are not Spillway's own.
pub struct Traffic {
    pub rows_written: u64,
    /// To and from both databases.
    pub bytes_moved: u64,
    /// The source table's, without its index.
    pub table_bytes: u64,
}

/// In seconds.
pub struct Timing {
    pub wall: f64,
    pub worst_lag: f64,
}

pub fn measure(source: &Server, target: &Server, scale: f64, runs: u32) -> Refreshes {
    let rows = scaled(1_000_000, scale).max(DIFFERING);
    let filled = || {
        let script =
            format!("create table ticks (id serial primary key); {EVENTS} {}", insert_events("1", &rows.to_string()));
        let pair = Pair::on(source, target, &script);
        pair.source.admin("vacuum analyze");
        pair
    };
    // Counted apart, because a relay would slow the full refresh more than the differential one.
    let traffic = count(&filled(), rows);

    let pair = filled();
    let spillway = Spillway::run(&pair);
    spillway.wait_up_to(LIMIT);
    let mut refreshes = Refreshes { rows, traffic, differential: Vec::new(), full: Vec::new() };
    for number in 1..=runs {
        for differential in [number % 2 == 1, number % 2 == 0] {
            let timing = time(&pair, &spillway, rows, differential);
            let (name, timings) = match differential {
                true => ("differential", &mut refreshes.differential),
                false => ("full", &mut refreshes.full),
            };
            eprintln!("refresh {number}: {name} {:.2} s, worst lag {:.2} s", timing.wall, timing.worst_lag);
            timings.push(timing);
        }
    }
    refreshes
}

/// Changes a third of the differing rows, removes a third and adds a third, evenly over the table.
fn spoil(target: &Database, rows: u64) {
    let chosen = |third| format!("select n * {} from generate_series({third}, {DIFFERING}, 3) n", rows / DIFFERING);
    target.sql(&format!(
        "update events set amount = amount + 1 where id in ({});
         delete from events where id in ({});
         insert into events select -id, account, amount, at, note from events where id in ({});",
        chosen(1),
        chosen(2),
        chosen(3)
    ));
    target.admin("vacuum analyze");
}

fn refresh(spillway: &Spillway, differential: bool) {
    let option = differential.then_some("--differential");
    spillway.ok(&[&["table", "refresh", "main", "public.events"], option.as_slice()].concat());
    spillway.wait_up_to(LIMIT);
}

fn count(pair: &Pair, rows: u64) -> Traffic {
    let relays = [&pair.source, &pair.target].map(Relay::to_database);
    let mut spillway = Spillway::idle();
    spillway.start(&["run", "--source", &relays[0].1, "--target", &relays[1].1]);
    spillway.wait_up_to(LIMIT);
    spoil(&pair.target, rows);
    let written = stop_and_count_writes(&mut spillway, &pair.target);

    spillway.start_again();
    spillway.wait();
    let moved = || relays.iter().map(|(relay, _)| relay.bytes()).sum::<u64>();
    let before = moved();
    refresh(&spillway, true);
    let bytes_moved = moved() - before;

    let rows_written = stop_and_count_writes(&mut spillway, &pair.target) - written;
    pair.source.assert_equals(&pair.target);
    let table_bytes = pair.source.sql("select pg_relation_size('events')").parse().unwrap();
    Traffic { rows_written, bytes_moved, table_bytes }
}

/// A connection's statistics are certain to be reported only once it has ended.
fn stop_and_count_writes(spillway: &mut Spillway, target: &Database) -> u64 {
    spillway.stop(Signal::SIGTERM);
    let connections = "select count(*) from pg_stat_activity where datname = current_database()";
    until("the other connections to end", || target.admin(connections) == "1");
    let writes = "select n_tup_ins + n_tup_upd + n_tup_del from pg_stat_user_tables where relid = 'events'::regclass";
    target.admin(writes).parse().unwrap()
}

fn time(pair: &Pair, spillway: &Spillway, rows: u64, differential: bool) -> Timing {
    spoil(&pair.target, rows);
    for database in [&pair.source, &pair.target] {
        database.admin("checkpoint");
    }
    let (mut writer, mut watcher) = (pair.source.session(), pair.target.session());
    let (refreshing, ended) = mpsc::channel::<()>();
    let ticker = thread::spawn(move || {
        let mut worst = Duration::ZERO;
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let id = writer.sql("insert into ticks default values returning id");
            let (committed, question) = (Instant::now(), format!("select count(*) from ticks where id = {id}"));
            until_within(LIMIT, "a tick to arrive", || (watcher.sql(&question) == "1").then_some(()));
            worst = worst.max(committed.elapsed());
        }
        worst
    });

    let start = Instant::now();
    refresh(spillway, differential);
    let wall = start.elapsed().as_secs_f64();
    drop(refreshing);
    let worst_lag = ticker.join().unwrap().as_secs_f64();
    spillway.assert_mirrors(pair);
    Timing { wall, worst_lag }
}
