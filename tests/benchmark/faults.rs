//! The share of its throughput that a subscription keeps while some of its rows are bad.

use std::time::Instant;

use spillway_tests::{Pair, Server, Signal, Spillway};

use crate::contest::{CROSSED, FINISH_LINE, LIMIT, until_answer};
use crate::report::{median, verdict};
use crate::usage::cpu_seconds;
use crate::workload::scaled;

const TABLE: &str =
    "create table events (id bigint primary key, amount numeric(12,2), at timestamptz, note text, company";

/// One row in so many has a blank for a uuid, and one in so many an amount that the target's CHECK refuses.
const KINDS: [(&str, [Option<u64>; 2], f64); 3] = [
    ("none", [None, None], 1.0),
    ("1% fail coercion", [Some(100), None], 0.8),
    ("0.1% fail a CHECK", [None, Some(1000)], 0.5),
];

pub fn measure(source: &Server, target: &Server, scale: f64, runs: u32) -> String {
    let transactions = scaled(500, scale);
    let runs = Vec::from_iter((0..runs).map(|_| KINDS.map(|(_, every, _)| drain(source, target, transactions, every))));
    let medians = |kind: usize| [0, 1, 2].map(|part| median(runs.iter().map(|run| run[kind][part])));
    let row = |(kind, (name, _, goal)): (usize, (&str, _, f64))| {
        let [wall, target, own] = medians(kind);
        let kept = medians(0)[0] / wall;
        let goal = if kind == 0 { String::new() } else { format!("{:.0}%, {}", 100.0 * goal, verdict(kept >= goal)) };
        format!("\n| {name} | {wall:.2} | {target:.1}, {own:.1} | {:.0}% | {goal} |", 100.0 * kept)
    };
    format!(
        "A backlog of {transactions},000 inserts, some of them bad.\n\n\
         | Bad rows | Seconds | CPU: target, own | Throughput kept | Goal |\n|---|---:|---|---:|---|{}",
        String::from_iter(KINDS.into_iter().enumerate().map(row))
    )
}

/// Seconds: on the clock, of the target's CPU, and of Spillway's.
fn drain(source: &Server, target: &Server, transactions: u64, every: [Option<u64>; 2]) -> [f64; 3] {
    let pair = Pair::on(source, target, &format!("{FINISH_LINE}; {TABLE} text)"))
        .with_target(&format!("{TABLE} uuid, check (amount >= 0))"));
    let mut spillway = Spillway::run(&pair);
    spillway.wait();
    spillway.stop(Signal::SIGTERM);
    // Scattered by a hash, as bad rows are.
    let [blank, refused] =
        every.map(|every| every.map_or("false".into(), |every| format!("hashint8(n) % {every} = 0")));
    pair.source.sql(&format!(
        "set synchronous_commit = off;
         do $$ begin for t in 0 .. {transactions} - 1 loop
             insert into events
             select n, case when {refused} then -1 else n % 99991 / 100.0 end, clock_timestamp(),
                 md5(n || 'a') || md5(n || 'b') || md5(n || 'c') || md5(n || 'd'),
                 case when {blank} then '' else md5(n::text)::uuid::text end
             from generate_series(t * 1000 + 1, t * 1000 + 1000) n;
             commit;
         end loop; end $$;
         reset synchronous_commit; insert into finish_line values (1)"
    ));
    [source, target].iter().for_each(|server| drop(server.admin("checkpoint")));

    let (mut watcher, before, start) = (pair.target.session(), cpu_seconds(target.pid()), Instant::now());
    spillway.start_again();
    until_answer(&mut watcher, CROSSED);
    let cost = [start.elapsed().as_secs_f64(), cpu_seconds(target.pid()) - before, cpu_seconds(spillway.pid())];
    eprintln!("faults {every:?}: {cost:.2?}");

    spillway.wait_up_to(LIMIT);
    let bad = pair
        .source
        .sql("with bad as (delete from events where amount < 0 or company = '' returning 1) select count(*) from bad");
    assert_eq!(spillway.table("public.events")["ledger"]["quarantined"].to_string(), bad);
    pair.source.assert_equals(&pair.target);
    cost
}
