//! The most that agent and controller are resident, at full speed and with one very large transaction.

use spillway_tests::{Database, Pair, Server, Signal, Spillway};

use crate::contest::LIMIT;
use crate::report::verdict;
use crate::usage::peak_megabytes;
use crate::workload::{EVENTS, Workload, insert_events, scaled};

const GOALS: [f64; 2] = [32.0, 128.0];

pub fn measure(source: &Server, target: &Server, scale: f64) -> String {
    let row = |name: &str, peaks: [f64; 2]| {
        let [agent, controller] =
            [0, 1].map(|side| format!("{:.0}, {}", peaks[side], verdict(peaks[side] <= GOALS[side])));
        format!("\n| {name} | {agent} | {controller} |")
    };
    let mut table =
        String::from("Peak resident MB.\n\n| Work | Agent, goal 32 | Controller, goal 128 |\n|---|---|---|");
    for Workload { name, prepare, backlog, .. } in Workload::all(scale) {
        if let Some(backlog) = backlog {
            table += &row(&format!("{name}, with its load"), peaks(source, target, &prepare, &backlog));
        }
    }
    let rows = scaled(5_000_000, scale);
    let [prepare, insert] =
        [EVENTS.into(), insert_events("1", &rows.to_string())].map(|sql| move |it: &Database| drop(it.sql(&sql)));
    table + &row(&format!("one transaction of {rows} rows"), peaks(source, target, &prepare, &insert))
}

fn peaks(source: &Server, target: &Server, prepare: &dyn Fn(&Database), backlog: &dyn Fn(&Database)) -> [f64; 2] {
    let pair = Pair::on(source, target, "");
    prepare(&pair.source);
    let mut spillway = Spillway::split(&pair);
    spillway.wait_up_to(LIMIT);
    let loading = peak_megabytes(spillway.agent_pid());
    spillway.stop_agent(Signal::SIGTERM);

    backlog(&pair.source);
    spillway.start_agent(&pair.source);
    spillway.wait_up_to(LIMIT);
    spillway.assert_mirrors(&pair);
    [peak_megabytes(spillway.agent_pid()).max(loading), peak_megabytes(spillway.pid())]
}
