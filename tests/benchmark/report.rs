//! The results as Markdown tables.

use crate::contest::{Cost, Run};
use crate::memory::Peaks;
use crate::workload::Workload;

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn medians(runs: &[Run], engine: fn(&Run) -> Cost) -> Cost {
    let of = |part: fn(Cost) -> f64| median(runs.iter().map(engine).map(part));
    Cost {
        wall: of(|cost| cost.wall),
        source: of(|cost| cost.source),
        target: of(|cost| cost.target),
        spillway: of(|cost| cost.spillway),
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "missed" }
}

pub fn speed(results: &[(Workload, Vec<Run>)]) -> String {
    let mut lines = vec![
        "| Workload | Native | Spillway | Ratio | Goal | Native CPU: source, target | Spillway CPU: source, target, own |".into(),
        "|---|---:|---:|---:|---|---|---|".into(),
    ];
    for (workload, runs) in results {
        let (native, ours) = (medians(runs, |run| run.native), medians(runs, |run| run.spillway));
        let ratio = native.wall / ours.wall;
        let cells = [
            workload.name.into(),
            format!("{:.2}", native.wall),
            format!("{:.2}", ours.wall),
            format!("{ratio:.2}×"),
            format!("{:.1}×, {}", workload.goal, verdict(ratio >= workload.goal)),
            format!("{:.1}, {:.1}", native.source, native.target),
            format!("{:.1}, {:.1}, {:.1}", ours.source, ours.target, ours.spillway),
        ];
        lines.push(format!("| {} |", cells.join(" | ")));
    }
    lines.join("\n")
}

pub fn memory(peaks: &Peaks) -> String {
    let row = |process: &str, peak: f64, limit: f64| {
        format!("| {process} | {peak:.0} MB | under {limit} MB, {} |", verdict(peak < limit))
    };
    format!(
        "One transaction of {} rows.\n\n| Process | Peak resident | Goal |\n|---|---:|---|\n{}\n{}",
        peaks.rows,
        row("agent", peaks.agent, 64.0),
        row("controller", peaks.controller, 256.0)
    )
}
