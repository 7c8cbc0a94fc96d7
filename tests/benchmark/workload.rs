//! What is written to the source.

use spillway_tests::Database;

/// About 200 bytes a row.
pub const EVENTS: &str =
    "create table events (id bigint primary key, account int, amount numeric(12,2), at timestamptz, note text);";

/// The notes are hashes, so that compressing the change log is no easier than with real text.
pub fn insert_events(first: &str, last: &str) -> String {
    let note = "md5(n || 'a') || md5(n || 'b') || md5(n || 'c') || md5(n || 'd') || md5(n || 'e')";
    format!(
        "insert into events select n, n % 10007, n % 99991 / 100.0, clock_timestamp(), {note}
         from generate_series({first}, {last}) n;"
    )
}

pub fn scaled(count: u64, scale: f64) -> u64 {
    ((count as f64 * scale).round() as u64).max(1)
}

type Step = Box<dyn Fn(&Database)>;

pub struct Workload {
    pub name: &'static str,
    /// The least ratio of native's time to Spillway's.
    pub goal: f64,
    pub prepare: Step,
    /// With none, the first load is what is timed.
    pub backlog: Option<Step>,
    /// Whether Spillway finds its target empty, as it usually does. Native always needs the tables made for it.
    pub creates_tables: bool,
}

fn sql(script: String) -> Step {
    Box::new(move |database| drop(database.sql(&script)))
}

/// `body` runs once in each transaction, which is numbered by `t`.
fn transactions(count: u64, body: &str) -> Step {
    sql(format!(
        "set synchronous_commit = off;
         select setseed(0.747);
         do $$ declare chosen bigint; begin for t in 0 .. {count} - 1 loop {body} commit; end loop; end $$"
    ))
}

impl Workload {
    pub fn all(scale: f64) -> [Workload; 5] {
        let rows = scaled(1_000_000, scale);
        let filled = || sql(format!("{EVENTS} {}", insert_events("1", &rows.to_string())));
        let ten_updates = format!(
            "for u in 1 .. 10 loop
                 chosen := 1 + floor(random() * {rows});
                 update events set amount = amount + 1, at = clock_timestamp() where id = chosen;
             end loop;"
        );
        let pgbench_tables = move |database: &Database| {
            database.pgbench(&["--initialize", "--quiet", &format!("--scale={}", scaled(10, scale))]);
            database.sql("alter table pgbench_history replica identity full");
        };
        let pgbench_transactions = move |database: &Database| {
            database.sql(&format!("alter database {} set synchronous_commit = off", database.name));
            let each = format!("--transactions={}", scaled(25_000, scale));
            database.pgbench(&["--no-vacuum", "--protocol=prepared", "--client=2", "--random-seed=7470", &each]);
            database.sql(&format!("alter database {} reset synchronous_commit", database.name));
        };
        let bulk = transactions(scaled(1000, scale), &insert_events("t * 1000 + 1", "t * 1000 + 1000"));
        let updates = transactions(scaled(30_000, scale), &ten_updates);
        let workload = |name, goal, prepare, backlog| Workload { name, goal, prepare, backlog, creates_tables: false };
        [
            workload("oltp", 2.5, Box::new(pgbench_tables) as Step, Some(Box::new(pgbench_transactions) as Step)),
            workload("bulk", 1.5, sql(EVENTS.into()), Some(bulk)),
            workload("update", 1.8, filled(), Some(updates)),
            Workload { creates_tables: true, ..workload("snapshot", 2.0, filled(), None) },
            workload("snapshot-existing", 2.0, filled(), None),
        ]
    }
}
