//! The results as Markdown tables.

use crate::contest::{Cost, Run};
use crate::oracle::{Figures, Mined, Pass};
use crate::refresh::{DIFFERING, Refreshes, Timing};
use crate::seek::Seeks;
use crate::transform::Comparison;
use crate::workload::Workload;

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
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

pub fn verdict(met: bool) -> &'static str {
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
    for (_, runs) in results.iter().filter(|(workload, _)| workload.name == "bulk") {
        let share = median(runs.iter().map(|run| run.spillway).map(|it| it.spillway / (it.source + it.target)));
        lines.push(format!(
            "\nOn bulk, Spillway's own CPU is {share:.2} of the databases'. Goal 0.25, {}.",
            verdict(share <= 0.25)
        ));
    }
    lines.join("\n")
}

pub fn chart(results: &[(Workload, Vec<Run>)]) -> String {
    let ratio = |runs| medians(runs, |run| run.native).wall / medians(runs, |run| run.spillway).wall;
    crate::chart::svg(&Vec::from_iter(
        results.iter().map(|(workload, runs)| (workload.name, ratio(runs), workload.goal)),
    ))
}

pub fn transform(comparisons: &[Comparison]) -> String {
    let row = |Comparison { name, rows, runs }: &Comparison| {
        let [without, with] = [0, 1].map(|side| median(runs.iter().map(|run| run[side])));
        let ratio = without / with;
        format!("\n| {name} | {rows} | {without:.2} | {with:.2} | {ratio:.2}× | 0.5×, {} |", verdict(ratio >= 0.5))
    };
    let head = "A transform that turns the blanks of one row in ten into NULL, in seconds.\n\n\
        | Phase | Rows | Without | With | Throughput | Goal |\n|---|---:|---:|---:|---:|---|";
    comparisons.iter().map(row).fold(head.into(), |table: String, row| table + &row)
}

pub fn seek(Seeks { bytes, start, read, by_time, by_token }: &Seeks) -> String {
    let row = |name: &str, seconds: &[f64]| {
        let (median, worst) = (1e3 * median(seconds.iter().copied()), seconds.iter().copied().fold(0.0, f64::max));
        let (share, worst) = (100.0 * worst / read, 1e3 * worst);
        format!("| {name} | {median:.1} ms | {worst:.1} ms | {share:.2}% | under 100 ms, {} |", verdict(worst < 100.0))
    };
    format!(
        "From a call to its first change, at {} random places in a log of {:.2} GB that is not in the page cache. \
         The controller starts in {start:.2} s, and a plain read of the log's files takes {read:.2} s.\n\n\
         | Seek | Median | Worst | Worst, of a plain read | Goal |\n|---|---:|---:|---:|---|\n{}\n{}",
        by_time.len(),
        *bytes as f64 / 1e9,
        row("by time", by_time),
        row("by token", by_token)
    )
}

pub fn oracle(Figures { inserts, updates, one_transaction }: &Figures) -> String {
    let row = |name: &str, Mined { orders, bytes, passes }: &Mined| {
        let of = |part: fn(&Pass) -> f64| median(passes.iter().map(part));
        let (reading, mining) = (of(|pass| pass.reading), of(|pass| pass.mining));
        let (agent, controller) = (of(|pass| pass.agent_cpu), of(|pass| pass.controller_cpu));
        let rate = orders.rows as f64 / mining;
        format!(
            "| {} {name} | {:.2} GB | {reading:.2} | {mining:.2} | {:.1}× | {agent:.2}, {controller:.2} | {rate:.0} | \
             300,000, {} |",
            orders.rows,
            *bytes as f64 / 1e9,
            mining / reading,
            verdict(rate >= 300_000.0)
        )
    };
    let Pass { peak_megabytes: peak, mining, .. } = one_transaction.passes[0];
    format!(
        "Mining a recording of an Oracle table with ten columns, with the agent on one core, in seconds. The ratio is \
         mining's time over that of reading the file line by line.\n\n\
         | Rows | File | Reading | Mining | Ratio | CPU: agent, controller | Rows a second | Goal |\n\
         |---|---:|---:|---:|---:|---|---:|---|\n{}\n{}\n\n\
         One transaction of {} such inserts, mined in {mining:.1} s.\n\n\
         | Process | Peak resident | Goal |\n|---|---:|---|\n| agent | {peak:.0} MB | under 128 MB, {} |",
        row("inserts", inserts),
        row("updates", updates),
        one_transaction.orders.rows,
        verdict(peak < 128.0)
    )
}

pub fn refresh(refreshes: &Refreshes) -> String {
    let Refreshes { rows, traffic, differential, full } = refreshes;
    let row = |measure: &str, figure: String, goal: &str, met: bool| {
        format!("| {measure} | {figure} | {goal}, {} |", verdict(met))
    };
    let lag = |during: &str, timings: &[Timing]| {
        let worst = timings.iter().map(|timing| timing.worst_lag).fold(0.0, f64::max);
        row(&format!("Another table's worst lag, {during}"), format!("{worst:.2} s"), "under 1 s", worst < 1.0)
    };
    let [ours, whole] = [differential, full].map(|timings| median(timings.iter().map(|timing| timing.wall)));
    let [moved, size] = [traffic.bytes_moved, traffic.table_bytes].map(|bytes| bytes as f64 / 1e6);
    let (written, share, ratio) = (traffic.rows_written, 100.0 * moved / size, ours / whole);
    [
        format!("A differential refresh of {rows} rows, of which {DIFFERING} differ.\n"),
        "| Measure | Figure | Goal |\n|---|---:|---|".into(),
        row("Rows written", written.to_string(), &format!("exactly {DIFFERING}"), written == DIFFERING),
        row("Bytes moved", format!("{moved:.2} of {size:.0} MB, {share:.2}%"), "under 2%", share < 2.0),
        row(
            "Time, against a full refresh",
            format!("{ours:.2} of {whole:.2} s, {ratio:.2}×"),
            "under 0.5×",
            ratio < 0.5,
        ),
        lag("differential", differential),
        lag("full", full),
    ]
    .join("\n")
}
