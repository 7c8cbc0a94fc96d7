//! The memory that one very large transaction takes.

use spillway_tests::{Pair, Server, Spillway};

use crate::contest::LIMIT;
use crate::usage::peak_megabytes;
use crate::workload::{EVENTS, insert_events, scaled};

/// The most that each process was resident, in MB.
pub struct Peaks {
    pub rows: u64,
    pub agent: f64,
    pub controller: f64,
}

pub fn measure(source: &Server, target: &Server, scale: f64) -> Peaks {
    let rows = scaled(5_000_000, scale);
    let pair = Pair::on(source, target, EVENTS);
    let spillway = Spillway::split(&pair);
    spillway.wait();

    pair.source.sql(&insert_events("1", &rows.to_string()));
    spillway.wait_up_to(LIMIT);

    spillway.assert_mirrors(&pair);
    Peaks { rows, agent: peak_megabytes(spillway.agent_pid()), controller: peak_megabytes(spillway.pid()) }
}
