//! Time and memory at a usual size and at ten times that, in each way in which work can grow.

use std::time::Instant;

use spillway_tests::{Database, Pair, Server, Signal, Spillway};

use crate::contest::LIMIT;
use crate::usage::{cpu_seconds, peak_megabytes};
use crate::workload::{EVENTS, insert_events, scaled};

/// What is loaded, and what is then streamed as a backlog.
#[derive(Default)]
struct Work {
    source: String,
    target: String,
    changes: String,
    more_subscriptions: u64,
    /// Every row is bad until the target's column is changed, and is then retried.
    repair: &'static str,
}

type Shape = (&'static str, u64, fn(u64) -> Work);

const SHAPES: [Shape; 6] = [
    ("rows", 1_000_000, rows),
    ("tables", 500, tables),
    ("columns", 160, columns),
    ("MB in one value", 20, value),
    ("subscriptions", 2, |count| Work { more_subscriptions: count - 1, ..rows(100_000) }),
    ("open entries", 10_000, entries),
];

fn rows(count: u64) -> Work {
    let (half, thousand) =
        (count / 2, |first: u64| insert_events(&format!("{first} + t"), &format!("{first} + t + 999")));
    let insert =
        |first| format!("do $$ begin for t in 1 .. {half} by 1000 loop {} commit; end loop; end $$", thousand(first));
    Work { source: format!("{EVENTS} {}", insert(0)), changes: insert(half), ..Work::default() }
}

fn tables(count: u64) -> Work {
    let each = |sql: &str| {
        format!("do $$ begin for t in 1 .. {count} loop execute format('{sql}', t); commit; end loop; end $$")
    };
    let source = each("create table t%s (id int primary key, n int); insert into t%1$s select generate_series(1, 10)");
    Work { source, changes: each("update t%s set n = 1"), ..Work::default() }
}

fn columns(count: u64) -> Work {
    let names = String::from_iter((1..count).map(|n| format!(", c{n} int default {n}")));
    let source =
        format!("create table wide (id int primary key{names}); insert into wide select generate_series(1, 5000)");
    Work {
        source,
        changes: "update wide set c1 = 0; insert into wide select generate_series(5001, 10000)".into(),
        ..Work::default()
    }
}

fn value(megabytes: u64) -> Work {
    let source = format!(
        "create table large (id int primary key, body text); alter table large alter body set storage external;
         insert into large select 1, string_agg(md5(n::text), '') from generate_series(1, {megabytes} * 31250) n"
    );
    Work { source, changes: "insert into large select 2, body from large".into(), ..Work::default() }
}

fn entries(count: u64) -> Work {
    let insert = |first| format!("insert into users select {first} + n, '' from generate_series(1, {count} / 2) n");
    Work {
        source: format!("create table users (id int primary key, company text); {}", insert(0)),
        target: "create table users (id int primary key, company uuid)".into(),
        changes: insert(count),
        repair: "alter table users alter company type text",
        ..Work::default()
    }
}

pub fn measure(source: &Server, target: &Server, scale: f64) -> String {
    let only = std::env::var("SPILLWAY_GROWTH").unwrap_or_default();
    let row = |(name, usual, work): Shape| {
        let sizes = [1, 10].map(|factor| factor * scaled(usual, scale.min(1.0)));
        let [small, large] = sizes.map(|size| run(source, target, &work(size)));
        eprintln!("growth in {name}: {small:.2?}, {large:.2?}");
        let cell = |part: usize, digits: usize| {
            format!("{:.digits$} → {:.digits$}, {:.1}×", small[part], large[part], large[part] / small[part])
        };
        format!(
            "\n| {} → {} {name} | {} |",
            sizes[0],
            sizes[1],
            [cell(0, 1), cell(1, 1), cell(2, 1), cell(3, 0), cell(4, 0)].join(" | ")
        )
    };
    format!(
        "Ten times the work, in one run of each size.\n\n\
         | Work | Load, s | Stream, s | Own CPU, s | Agent, MB | Controller, MB |\n|---|---:|---:|---:|---:|---:|{}",
        String::from_iter(SHAPES.into_iter().filter(|(name, ..)| name.contains(&only)).map(row))
    )
}

fn run(source: &Server, target: &Server, work: &Work) -> [f64; 5] {
    let quickly = |script: &str| format!("set synchronous_commit = off; {script}");
    let pair = Pair::on(source, target, &quickly(&work.source)).with_target(&work.target);
    let others = Vec::from_iter((0..work.more_subscriptions).map(|_| Database::create(target, "")));
    let declare = |(other, n): (&Database, u32)| {
        format!("[targets.t{n}]\nurl = '{}'\n[subscriptions.s{n}]\nsource = 'source'\ntarget = 't{n}'\n", other.url())
    };
    let mut spillway = Spillway::idle();
    spillway.start(&["controller"]);
    spillway
        .declare_for_agent(&(pair.target_and_subscription() + &String::from_iter(others.iter().zip(0..).map(declare))));
    let catch_up = |spillway: &mut Spillway| {
        [source, target].iter().for_each(|server| drop(server.admin("checkpoint")));
        let start = Instant::now();
        spillway.start_agent(&pair.source);
        spillway.wait_up_to(LIMIT);
        (0..others.len()).for_each(|n| drop(spillway.wait_for(&format!("s{n}"))));
        start
    };
    let agent = |spillway: &Spillway| [cpu_seconds(spillway.agent_pid()), peak_megabytes(spillway.agent_pid())];

    let (load, loading) = (catch_up(&mut spillway).elapsed().as_secs_f64(), agent(&spillway));
    spillway.stop_agent(Signal::SIGTERM);
    pair.source.sql(&quickly(&work.changes));
    let start = catch_up(&mut spillway);
    if !work.repair.is_empty() {
        pair.target.sql(work.repair);
        spillway.ok(&["quarantine", "retry", "main"]);
    }
    let (stream, streaming, pid) = (start.elapsed().as_secs_f64(), agent(&spillway), spillway.pid());
    let cost =
        [load, stream, loading[0] + streaming[0] + cpu_seconds(pid), loading[1].max(streaming[1]), peak_megabytes(pid)];
    others.iter().chain([&pair.target]).for_each(|target| pair.source.assert_equals(target));
    cost
}
