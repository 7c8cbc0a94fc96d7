//! One run of one workload: both engines take the same source into targets of the same shape, in turn.

use std::time::{Duration, Instant};

use spillway_tests::{Database, Pair, Server, Session, Signal, Spillway, until, until_within};

use crate::usage::cpu_seconds;
use crate::workload::Workload;

pub const LIMIT: Duration = Duration::from_secs(1800);

/// The backlog's last transaction writes this table. Both engines keep commit order, so its row arrives last.
pub const FINISH_LINE: &str = "create table finish_line (id int primary key)";
pub const CROSSED: &str = "select count(*) = 1 from finish_line";

/// A copy is committed once its table has left the states `i` and `d`.
const NATIVE_COPIED: &str = "select bool_and(srsubstate not in ('i', 'd')) from pg_subscription_rel";
pub const NATIVE_READY: &str = "select bool_and(srsubstate = 'r') from pg_subscription_rel";

/// Seconds: on the clock, and of CPU in each party.
#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: f64,
    pub source: f64,
    pub target: f64,
    pub spillway: f64,
}

pub struct Run {
    pub native: Cost,
    pub spillway: Cost,
}

pub fn run(source: &Server, target: &Server, workload: &Workload, native_first: bool) -> Run {
    let pair = Pair::on(source, target, FINISH_LINE);
    (workload.prepare)(&pair.source);
    pair.source.admin("vacuum analyze");
    let pair = if workload.creates_tables { pair } else { pair.with_dumped_schema() };
    let native_target = Database::create(target, "");
    pair.source.copy_schema_to(&native_target);
    pair.source.admin("create publication native for all tables");
    let mut contest = Contest {
        native: native_target.session(),
        watcher: pair.target.session(),
        spillway: Spillway::idle(),
        pair: &pair,
    };

    let run = match &workload.backlog {
        None => contest.in_turn(native_first, Contest::native_load, Contest::spillway_load),
        Some(backlog) => {
            contest.in_turn(native_first, Contest::native_load, Contest::spillway_load);
            for database in [&native_target, &pair.target] {
                database.admin("vacuum analyze");
            }
            backlog(&pair.source);
            pair.source.sql("insert into finish_line values (1)");
            contest.in_turn(native_first, Contest::native_drain, Contest::spillway_drain)
        }
    };

    contest.native.sql("drop subscription native");
    pair.source.assert_equals(&native_target);
    pair.source.assert_equals(&pair.target);
    run
}

/// Each engine is stopped whenever it is not being timed.
struct Contest<'a> {
    pair: &'a Pair,
    /// On native's target.
    native: Session,
    /// On Spillway's target.
    watcher: Session,
    spillway: Spillway,
}

impl Contest<'_> {
    fn in_turn(&mut self, native_first: bool, native: fn(&mut Self), spillway: fn(&mut Self)) -> Run {
        if native_first {
            let native = self.time_native(native);
            Run { native, spillway: self.time_spillway(spillway) }
        } else {
            let spillway = self.time_spillway(spillway);
            Run { native: self.time_native(native), spillway }
        }
    }

    fn time_native(&mut self, work: fn(&mut Self)) -> Cost {
        let cost = self.time(work);
        until_answer(&mut self.native, NATIVE_READY);
        self.native.sql("alter subscription native disable");
        cost
    }

    fn time_spillway(&mut self, work: fn(&mut Self)) -> Cost {
        let cost = self.time(work);
        let spillway = cpu_seconds(self.spillway.pid());
        self.spillway.stop(Signal::SIGTERM);
        Cost { spillway, ..cost }
    }

    fn time(&mut self, work: fn(&mut Self)) -> Cost {
        let servers = [&self.pair.source.server, &self.pair.target.server];
        until("the other engine to be gone", || servers[0].admin("select count(*) from pg_stat_replication") == "0");
        for server in servers {
            server.admin("checkpoint");
        }
        let used = || servers.map(|server| cpu_seconds(server.pid()));
        let (before, start) = (used(), Instant::now());
        work(self);
        let (wall, after) = (start.elapsed().as_secs_f64(), used());
        Cost { wall, source: after[0] - before[0], target: after[1] - before[1], spillway: 0.0 }
    }

    fn native_load(&mut self) {
        let url = self.pair.source.url_as("postgres");
        self.native
            .sql(&format!("create subscription native connection '{url}' publication native with (binary = true)"));
        until_answer(&mut self.native, NATIVE_COPIED);
    }

    fn native_drain(&mut self) {
        self.native.sql("alter subscription native enable");
        until_answer(&mut self.native, CROSSED);
    }

    fn spillway_load(&mut self) {
        self.spillway.start(&["run", "--source", &self.pair.source.url(), "--target", &self.pair.target.url()]);
        self.spillway.wait_up_to(LIMIT);
    }

    fn spillway_drain(&mut self) {
        self.spillway.start_again();
        until_answer(&mut self.watcher, CROSSED);
    }
}

/// Polls on one connection, each time in a transaction of its own: a held snapshot would slow the writer.
pub fn until_answer(session: &mut Session, question: &str) {
    until_within(LIMIT, question, || (session.sql(question) == "t").then_some(()));
}
