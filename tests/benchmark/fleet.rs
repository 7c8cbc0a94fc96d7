//! Many agents on one controller: each is a process with a database of its own, which takes a row about every second.

use std::process::Command;
use std::time::{Duration, Instant};

use spillway_tests::{Database, Process, Server, Spillway, list, until};

use crate::report::{median, verdict};
use crate::usage::{cpu_seconds, last_core, peak_megabytes};
use crate::workload::scaled;

const SAMPLES: usize = 60;
pub const CONNECTIONS: &str = "max_connections=1200";
/// Each flush of the WAL wakes every sender of the one server, so it flushes only twice a second.
pub const SOURCE: [&str; 5] = [
    CONNECTIONS,
    "max_replication_slots=500",
    "max_wal_senders=500",
    "synchronous_commit=off",
    "wal_writer_delay=500ms",
];

pub fn measure(scale: f64) -> String {
    let (count, server) = (scaled(200, scale) as usize, Server::new(&SOURCE));
    let target = Database::create(&Server::new(&["fsync=on", CONNECTIONS]), "");
    let sources = Vec::from_iter((0..count).map(|_| Database::create(&server, "")));
    let mut writers = Vec::from_iter(sources.iter().map(Database::session));
    for (n, writer) in writers.iter_mut().enumerate() {
        writer.sql(&format!("set role app; create table t{n} (id serial primary key, at timestamptz)"));
    }
    let [mut spillway, mut empty] = [(); 2].map(|()| Spillway::idle());
    [&mut spillway, &mut empty].iter_mut().for_each(|controller| controller.start(&["controller", "--tls"]));
    let subscription = |n| format!("[sources.s{n}]\n[subscriptions.to{n}]\nsource = 's{n}'\ntarget = 'all'\n");
    let subscriptions = String::from_iter((0..count).map(subscription));
    spillway.write("spillway.toml", &format!("[targets.all]\nurl = '{}'\n{subscriptions}", target.url()));
    spillway.ok(&["apply", "-f", "spillway.toml"]);
    let start_agent = |(n, database): (usize, &Database)| {
        let (name, source) = (format!("agent{n}"), format!("s{n}"));
        let token = spillway.ok(&["token", "create", &name, "--join", "--source", &source]).stdout;
        let arguments = ["--name", &name, "--identity", &name, "--source", &format!("{source}={}", database.url())];
        let mut command = spillway.command("spillway-agent", &arguments);
        Process::spawn(command.env("SPILLWAY_JOIN_TOKEN", token.trim()).stderr(std::process::Stdio::null()))
    };
    let agents: Vec<_> = sources.iter().enumerate().map(start_agent).collect();
    until("every table to be mirrored", || {
        std::thread::sleep(Duration::from_secs(1));
        list(&spillway.json(&["status"])["subscriptions"]).iter().all(|it| it["tables"][0]["state"] == "mirroring")
    });

    eprintln!("fleet: {count} agents are streaming");
    let (began, before) = (Instant::now(), cpu_seconds(spillway.pid()));
    let [shared, apart]: [Vec<[f64; 2]>; 2] = std::thread::scope(|scope| {
        let (working, stop) = std::sync::mpsc::channel::<()>();
        let writers = &mut writers;
        scope.spawn(move || {
            while stop.recv_timeout(Duration::from_secs(1)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                for (n, writer) in writers.iter_mut().enumerate() {
                    writer.sql(&format!("insert into t{n} (at) values (now())"));
                }
            }
        });
        let time = |controller: &Spillway| {
            std::thread::sleep(Duration::from_millis(137));
            let start = Instant::now();
            assert!(controller.command("spillway", &["status"]).output().unwrap().status.success());
            start.elapsed().as_secs_f64() * 1e3
        };
        let sample = || (0..SAMPLES).map(|_| [time(&spillway), time(&empty)]).collect();
        let shared = sample();
        confine(&Vec::from_iter(agents.iter().map(Process::pid).chain([server.pid(), target.server.pid()])));
        let samples = [shared, sample()];
        drop(working);
        samples
    });
    let seconds = began.elapsed().as_secs_f64();
    let share = (cpu_seconds(spillway.pid()) - before) / seconds;
    let (mut rows, mut reader) = (0, target.session());
    for (n, writer) in writers.iter_mut().enumerate() {
        let all = format!("select string_agg(id || '=' || extract(epoch from at), ' ' order by id) from t{n}");
        let written = writer.sql(&all);
        until("the rows to arrive", || reader.sql(&all) == written);
        rows += written.split(' ').count();
    }

    let row = |name: &str, samples: &[[f64; 2]]| {
        let [[middle, high, worst], floor] = [0, 1].map(|side| {
            let mut times: Vec<_> = samples.iter().map(|sample| sample[side]).collect();
            times.sort_by(f64::total_cmp);
            [median(times.iter().copied()), times[SAMPLES * 95 / 100 - 1], times[SAMPLES - 1]]
        });
        let (floor, goal) = (floor[0], verdict(high < 200.0));
        format!(
            "| {name} | {middle:.0} | {high:.0} | {worst:.0} | {floor:.0} | {:.2}× | under 200, {goal} |",
            middle / floor
        )
    };
    format!(
        "`spillway status` {SAMPLES} times, in ms, with {count} agents streaming {:.0} rows a second. The controller \
         uses {:.0}% of a core and at most {:.0} MB, and an agent {:.0} MB.\n\n\
         | Agents and databases | Median | 95th percentile | Worst | An empty controller's median | Ratio | Goal |\n\
         |---|---:|---:|---:|---:|---:|---|\n{}\n{}",
        rows as f64 / seconds,
        100.0 * share,
        peak_megabytes(spillway.pid()),
        median(agents.iter().map(|agent| peak_megabytes(agent.pid()))),
        row("kept to one core", &apart),
        row("on every core", &shared),
    )
}

/// Keeps the processes and their children to one core, as a stand-in for the other machines that they would be on.
fn confine(pids: &[u32]) {
    let parents = Vec::from_iter(pids.iter().map(u32::to_string));
    let children = Command::new("pgrep").args(["--parent", &parents.join(",")]).output().unwrap().stdout;
    for pid in parents.iter().map(String::as_str).chain(str::from_utf8(&children).unwrap().lines()) {
        // A child may have ended meanwhile.
        Command::new("taskset").args(["--all-tasks", "--pid", "--cpu-list", &last_core(), pid]).output().unwrap();
    }
}
