//! Spillway against a native subscription with `binary = true`, on the same backlog. Run `scripts/benchmark`.

mod chart;
mod cluster;
#[expect(dead_code, reason = "the tests look at more of what it gets")]
#[path = "../e2e/collector.rs"]
mod collector;
mod console;
mod contest;
mod faults;
mod fleet;
mod growth;
mod latency;
mod memory;
mod oracle;
mod orders;
mod refresh;
mod report;
mod seek;
mod targets;
mod tracing;
mod transform;
mod usage;
mod workload;

use clap::Parser;
use spillway_tests::{Server, binary, workspace};

use crate::workload::Workload;

const WORKLOADS: [&str; 20] = [
    "oltp",
    "bulk",
    "update",
    "snapshot",
    "snapshot-existing",
    "debezium",
    "faults",
    "latency",
    "growth",
    "console",
    "refresh",
    "transform",
    "memory",
    "seek",
    "oracle",
    "kafka",
    "iceberg",
    "fleet",
    "tracing",
    "cluster",
];

const SETTINGS: [&str; 5] = [
    "fsync=on",
    "autovacuum=off",
    "shared_buffers=512MB",
    // For a transaction that touches 5,000 tables.
    "max_locks_per_transaction=256",
    // The pause between two starts of a native worker, 5 seconds by default, is no part of native's speed.
    "wal_retrieve_retry_interval=10ms",
];

/// Drains the same backlog with Spillway and with a native subscription, and prints the medians as Markdown.
#[derive(Parser)]
#[command(bin_name = "scripts/benchmark")]
struct Options {
    /// How many times each workload is run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Multiplies every workload's size
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    scale: f64,
    /// Also draws the ratios to native replication in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<std::path::PathBuf>,
    /// Default: all of them
    #[arg(value_parser = WORKLOADS)]
    workloads: Vec<String>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale: &f64| scale.is_finite() && *scale > 0.0).ok_or("must be a number above 0")
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let options = Options::parse();
    let wanted = |name: &str| options.workloads.is_empty() || options.workloads.iter().any(|wanted| wanted == name);
    eprintln!("measuring {}", binary("spillway").display());
    let (source, target) = (Server::new(&SETTINGS), Server::new(&SETTINGS));
    target.grant_replica_mode();

    let mut results = Vec::new();
    for workload in Workload::all(options.scale).into_iter().filter(|workload| wanted(workload.name)) {
        let run = |number: u32| {
            let run = contest::run(&source, &target, &workload, number % 2 == 1);
            eprintln!(
                "{} {number}: native {:.2} s, Spillway {:.2} s",
                workload.name, run.native.wall, run.spillway.wall
            );
            run
        };
        let runs = (1..=options.runs).map(run).collect();
        results.push((workload, runs));
    }

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("PostgreSQL {}, {cores} cores, scale {}.", source.version(), options.scale);
    if !results.is_empty() {
        println!("\nMedians of {}, in seconds.\n\n{}", options.runs, report::speed(&results));
    }
    if let Some(file) = &options.chart {
        std::fs::write(workspace().join(file), report::chart(&results)).expect("the chart cannot be written");
    }
    if wanted("debezium") {
        println!("\n{}", targets::postgres(&source, &target, options.scale, options.runs));
    }
    if wanted("faults") {
        println!("\n{}", faults::measure(&source, &target, options.scale, options.runs));
    }
    if wanted("latency") {
        println!("\n{}", latency::measure(&source, &target, options.scale, options.runs));
    }
    if wanted("growth") {
        println!("\n{}", growth::measure(&source, &target, options.scale));
    }
    if wanted("console") {
        println!("\n{}", console::measure(options.scale));
    }
    if wanted("refresh") {
        println!("\n{}", report::refresh(&refresh::measure(&source, &target, options.scale, options.runs)));
    }
    if wanted("transform") {
        println!("\n{}", report::transform(&transform::measure(&source, &target, options.scale, options.runs)));
    }
    if wanted("memory") {
        println!("\n{}", memory::measure(&source, &target, options.scale));
    }
    if wanted("seek") {
        println!("\n{}", report::seek(&seek::measure(options.scale)));
    }
    if wanted("oracle") {
        println!("\n{}", report::oracle(&oracle::measure(options.scale, options.runs)));
    }
    if wanted("kafka") {
        println!("\n{}", targets::kafka(&source, options.scale, options.runs));
    }
    if wanted("iceberg") {
        println!("\n{}", targets::iceberg(&source, &target, options.scale, options.runs));
    }
    if wanted("fleet") {
        println!("\n{}", fleet::measure(options.scale));
    }
    if wanted("tracing") {
        println!("\n{}", tracing::measure(&source, &target, options.scale, options.runs));
    }
    if wanted("cluster") {
        println!("\n{}", cluster::measure(&source, &target, options.scale, options.runs));
    }
}
