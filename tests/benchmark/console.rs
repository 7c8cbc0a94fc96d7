//! How quick the console is with 200 sources and 5,000 tables, against the same pages with one source.

use std::time::{Duration, Instant};

use spillway_tests::{Browser, Database, Server, Spillway, list, until_within};

use crate::contest::LIMIT;
use crate::fleet::{CONNECTIONS, SOURCE};
use crate::report::median;
use crate::workload::scaled;

const PAGES: [(&str, &str, &str); 3] = [
    ("Fleet", "", "Last heard"),
    ("A subscription's tables", "subscriptions/to0", "Captured"),
    ("Its policy", "subscriptions/to0/policy", "In force"),
];

pub fn measure(scale: f64) -> String {
    let (source, target) = (Server::new(&SOURCE), Server::new(&[CONNECTIONS, "max_locks_per_transaction=256"]));
    let many = scaled(200, scale);
    let [one, fleet, wide] = [(1, 25), (many, 25), (1, many * 25)].map(|size| open_pages(&source, &target, size));
    let row = |(page, (name, ..)): (usize, (&str, &str, &str))| {
        let cell = |times: [f64; 3]| format!("{:.0}, {:.1}×", times[page], times[page] / one[page]);
        format!("\n| {name} | {:.0} | {} | {} |", one[page], cell(fleet), cell(wide))
    };
    format!(
        "Milliseconds from loading the console until a page is drawn.\n\n\
         | Page | One source of 25 tables | {many} such sources | One source of {} tables |\n|---|---:|---:|---:|{}",
        many * 25,
        String::from_iter(PAGES.into_iter().enumerate().map(row))
    )
}

/// The median of seven loads of each page.
fn open_pages(server: &Server, target: &Server, (sources, tables): (u64, u64)) -> [f64; 3] {
    let (target, mut spillway) = (Database::create(target, ""), Spillway::idle());
    let databases = Vec::from_iter((0..sources).map(|_| Database::create(server, "")));
    let declare = |(database, n): (&Database, u32)| {
        database.sql(&String::from_iter(
            (0..tables).map(|table| format!("create table t{n}_{table} (id int primary key);")),
        ));
        format!("[sources.s{n}]\nurl = '{}'\n[subscriptions.to{n}]\nsource = 's{n}'\ntarget = 'all'\n", database.url())
    };
    let declared = String::from_iter(databases.iter().zip(0..).map(declare));
    spillway.write("spillway.toml", &format!("[targets.all]\nurl = '{}'\n{declared}", target.url()));
    spillway.start(&["controller"]);
    spillway.ok(&["apply", "-f", "spillway.toml"]);
    until_within(LIMIT, "every table to be listed", || {
        std::thread::sleep(Duration::from_secs(1));
        let status = spillway.json(&["status"]);
        let all = list(&status["subscriptions"]).iter().flat_map(|it| list(&it["tables"]));
        (all.count() as u64 == sources * tables).then_some(())
    });

    // As on a bad night. Loading so many tables would take minutes, and make the pages no larger.
    (0..sources).for_each(|n| drop(spillway.ok(&["subscription", "stop", &format!("to{n}")])));
    eprintln!("console: {sources} subscriptions are stopped");

    let browser = Browser::on(&spillway);
    let open = |path: &str, shown: &str| {
        browser.open("about:blank");
        let start = Instant::now();
        browser.open(&format!("http://{}/#/{path}", spillway.address()));
        browser.until_shows(&[shown]);
        start.elapsed().as_secs_f64() * 1e3
    };
    let times = PAGES.map(|(_, path, shown)| median((0..7).map(|_| open(path, shown))));
    eprintln!("console with {sources} sources of {tables} tables: {times:.0?}");
    times
}
