//! The time from a commit at the source until a reader of the target sees it, at 500 transactions a second.

use spillway_tests::{Database, Pair, Server, Spillway};

use crate::contest::{NATIVE_READY, until_answer};
use crate::report::{median, verdict};
use crate::workload::scaled;

const TABLE: &str = "create table beats (id int primary key, at timestamptz)";

pub fn measure(source: &Server, target: &Server, scale: f64, runs: u32) -> String {
    let count = scaled(5000, scale);
    let native = || {
        let pair = Pair::on(source, target, TABLE).with_dumped_schema();
        pair.source.admin("create publication native for all tables");
        let (url, mut admin) = (pair.source.url_as("postgres"), pair.target.session());
        admin.sql(&format!("create subscription native connection '{url}' publication native with (binary = true)"));
        until_answer(&mut admin, NATIVE_READY);
        let delays = delays(&pair, count);
        admin.sql("drop subscription native");
        delays
    };
    let ours = || {
        let pair = Pair::on(source, target, TABLE);
        let spillway = Spillway::run(&pair);
        spillway.wait();
        delays(&pair, count)
    };
    let runs = Vec::from_iter((0..runs).map(|_| [native(), ours()]).inspect(|run| eprintln!("latency: {run:.1?}")));
    let row = |name: &str, part: usize| {
        let [native, ours] = [0, 1].map(|side| median(runs.iter().map(|run| run[side][part])));
        let goal = if part == 1 { format!("within 3×, {}", verdict(ours <= 3.0 * native)) } else { String::new() };
        format!("| {name} | {native:.1} | {ours:.1} | {:.1}× | {goal} |", ours / native)
    };
    format!(
        "Milliseconds from commit to visible, at 500 transactions a second.\n\n\
         | | Native | Spillway | Ratio | Goal |\n|---|---:|---:|---:|---|\n{}\n{}",
        row("Median", 0),
        row("99th percentile", 1)
    )
}

/// The median and the 99th percentile. Both servers read the one clock of this machine.
fn delays(pair: &Pair, count: u64) -> [f64; 2] {
    // What earlier work has left to be written would hold up the first flushes.
    [&pair.source, &pair.target].iter().for_each(|side| drop(side.admin("checkpoint")));
    nix::unistd::sync();
    let read = move |target: Database| {
        target.sql(&format!(
            "create temporary table seen (id int, delay interval);
             set enable_seqscan = off;
             do $$ declare last int := 0; begin while last < {count} loop
                 with new as (insert into seen select id, clock_timestamp() - at from beats where id > last returning id)
                 select coalesce(max(id), last) into last from new;
                 commit;
                 perform pg_sleep(0.0005);
             end loop; end $$;
             select unnest(percentile_cont('{{0.5, 0.99}}'::float8[]) within group (order by extract(epoch from delay) * 1000)) from seen"
        ))
    };
    let target = pair.target.handle();
    let reader = std::thread::spawn(move || read(target));
    pair.source.sql(&format!(
        "select pg_sleep(0.3);
         do $$ declare began timestamptz := clock_timestamp(); begin for n in 1 .. {count} loop
             perform pg_sleep_until(began + n * interval '2 ms');
             insert into beats values (n, clock_timestamp());
             commit;
         end loop; end $$"
    ));
    let percentiles = reader.join().unwrap();
    pair.source.assert_equals(&pair.target);
    Vec::from_iter(percentiles.lines().map(|line| line.parse().unwrap())).try_into().unwrap()
}
