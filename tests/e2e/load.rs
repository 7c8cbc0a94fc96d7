//! The first load, and refreshes.

use std::fs::File;
use std::io::Read;
use std::sync::{Arc, Mutex};

use nix::pty::{Winsize, openpty};
use spillway_tests::{Database, Pair, Process, Session, Signal, Spillway, list, text, until};

use crate::NOTES;

/// Holds up every insert into one target table until it is dropped.
struct Gate(Session);

impl Gate {
    fn on(target: &Database, table: &str) -> Gate {
        target.sql(&format!(
            "create function gate() returns trigger language plpgsql as $$
                 begin perform pg_advisory_xact_lock_shared(1, 1); return null; end $$;
             create trigger gate after insert on {table} for each statement execute function gate();
             alter table {table} enable always trigger gate;"
        ));
        let mut session = target.session();
        session.sql("select pg_advisory_lock(1, 1)");
        Gate(session)
    }

    fn until_reached(&mut self) {
        let waiting = "select count(*) > 0 from pg_stat_activity where pg_backend_pid() = any(pg_blocking_pids(pid))";
        until("a write to reach the gate", || self.0.sql(waiting) == "t");
    }
}

#[test]
fn a_table_large_enough_for_ranges_is_loaded_while_it_is_written_to() {
    // Nearly empty pages make the table large on disk and quick to compare.
    let pair = Pair::on_own_servers(
        "create table big (id int primary key, n int, pad text) with (fillfactor = 10);
         insert into big select n, 0, repeat(md5(n::text), 4) from generate_series(1, 100000) n;
         create table moves (id int);
         alter table moves replica identity full;
         analyze;",
    );
    let spillway = Spillway::run(&pair);

    let (mut writer, mut step) = (pair.source.session(), 0);
    until("the load to end", || {
        step += 1;
        let id = step * 7919 % 100_000;
        writer.sql(&format!(
            "begin; update big set n = n + 1 where id = {id} + 2; update big set id = -id where id = {id} + 1;
             delete from big where id = {id}; insert into moves values ({id}); commit"
        ));
        list(&spillway.status()["tables"]).iter().filter(|table| table["state"] == "mirroring").count() == 2
    });

    spillway.assert_mirrors(&pair);
    assert_eq!(spillway.table("public.big")["ledger"]["drift"], 0);
}

#[test]
fn many_tables_are_loaded() {
    let table = |n| format!("create table t{n} (id int primary key); insert into t{n} select generate_series(1, {n});");
    let pair = Pair::new(&(0..60).map(table).collect::<String>());
    Spillway::run(&pair).assert_mirrors(&pair);
}

#[test]
fn a_slow_load_shows_its_progress_and_catches_up_afterwards() {
    let pair = Pair::on_own_servers(NOTES).with_dumped_schema();
    let mut gate = Gate::on(&pair.target, "notes");
    let spillway = Spillway::run(&pair);
    gate.until_reached();

    pair.source.sql("update notes set id = 3 where id = 1; insert into notes values (1, 'during the load')");
    spillway.call(&["wait", "main", "--timeout", "1"]).exits(4);
    let table = spillway.table("public.notes");
    assert_eq!(table["state"], "refreshing");
    assert!(table["load"]["rows"].is_u64() && table["load"]["estimated_rows"].is_u64(), "{table:#}");

    drop(gate);
    spillway.assert_mirrors(&pair);
    assert!(spillway.table("public.notes")["load"].is_null());
    until("a line about the table", || spillway.output().contains("public.notes"));
    assert!(!spillway.output().contains(['\x1b', '\r']), "output to a file must be plain lines");
}

#[test]
fn a_terminal_gets_progress_bars() {
    let pair = Pair::on_own_servers(NOTES).with_dumped_schema();
    let _gate = Gate::on(&pair.target, "notes");
    let terminal = openpty(&Winsize { ws_row: 30, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let spillway = Spillway::idle();
    let mut command = spillway.server_command(&["run", "--source", &pair.source.url(), "--target", &pair.target.url()]);
    command.env("TERM", "xterm").stdout(terminal.slave.try_clone().unwrap()).stderr(terminal.slave);
    let _run = Process::spawn(&mut command);

    let screen = Arc::new(Mutex::new(String::new()));
    let (mut display, shown) = (File::from(terminal.master), screen.clone());
    std::thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = display.read(&mut bytes) {
            shown.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..length]));
        }
    });

    const ERASE_LINE: &str = "\x1b[2K";
    until("a line that is drawn again", || {
        screen.lock().unwrap().split_once(ERASE_LINE).is_some_and(|(_, redrawn)| redrawn.contains("public.notes"))
    });
}

#[test]
fn an_interrupted_load_keeps_the_tables_that_were_finished() {
    let pair = Pair::on_own_servers(NOTES);
    let mut spillway = Spillway::run(&pair);
    spillway.wait();
    let versions = pair.target.rows("select xmin from notes");
    pair.target.sql("create table slow (n int)");
    let mut gate = Gate::on(&pair.target, "slow");
    pair.source.sql(
        "begin; create table slow as select generate_series(1, 5000) n; alter table slow replica identity full; commit",
    );
    gate.until_reached();

    spillway.stop(Signal::SIGKILL);
    drop(gate);
    spillway.start_again();

    spillway.assert_mirrors(&pair);
    assert_eq!(pair.target.rows("select xmin from notes"), versions);
}

#[test]
fn a_writer_that_was_open_before_the_start_is_not_missed() {
    let pair = Pair::on_own_servers(NOTES);
    let mut writer = pair.source.session();
    writer.sql("begin; insert into notes values (3, 'before the publication')");
    let spillway = Spillway::run(&pair);
    let slot_in_the_making = "select count(*) > 0 from pg_replication_slots";
    until("the slot to wait for the writer", || pair.source.admin(slot_in_the_making) == "t");

    writer.sql("insert into notes values (4, 'after it'); commit");

    spillway.assert_mirrors(&pair);
}

#[test]
fn a_target_table_with_rows_is_never_emptied_unasked() {
    let pair = Pair::new(&format!(
        "{NOTES} create table asked (like notes including all); create table fine (id int primary key)"
    ))
    .with_dumped_schema()
    .with_target("insert into notes values (9, 'theirs'); insert into asked values (9, 'theirs')");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    for table in ["public.notes", "public.asked"] {
        let fault = spillway.until_parked(table);
        assert_eq!([text(&fault["class"]), text(&fault["reason"])], ["table", "target_not_empty"]);
        assert_eq!(pair.target.rows(&format!("table {table}")), ["9|theirs"]);
    }

    spillway.ok(&["table", "refresh", "main", "public.asked"]);
    pair.target.sql("delete from notes");
    spillway.until_mirroring("public.notes");
    spillway.assert_mirrors(&pair);
}

#[test]
fn readers_of_a_refreshing_table_see_the_old_rows_or_the_new() {
    let pair = Pair::on_own_servers(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.target.sql("update notes set body = 'damaged'");
    let mut early_reader = pair.target.session();
    early_reader.sql("begin isolation level repeatable read; select 1");
    let mut gate = Gate::on(&pair.target, "notes");

    spillway.ok(&["table", "refresh", "main", "public.notes"]);
    gate.until_reached();
    assert_eq!(pair.target.rows("select body from notes"), ["damaged"; 2]);
    drop(gate);

    spillway.assert_mirrors(&pair);
    assert_eq!(early_reader.sql("select count(*) from notes"), "2");
}

#[test]
fn rows_that_the_target_refuses_are_found_in_a_large_load() {
    let pair = Pair::new(
        "create table big (id int primary key, tag text, pad text);
         insert into big select n, case when n % 9000 <> 0 then gen_random_uuid()::text else '' end, repeat('x', 200)
         from generate_series(1, 30000) n",
    )
    .with_target("create table big (id int primary key check (id not in (1, 17777)), tag uuid, pad text)");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    let mut keys: Vec<u32> =
        spillway.entries().iter().map(|entry| text(&entry["key"]["id"]).parse().unwrap()).collect();
    keys.sort_unstable();
    assert_eq!(keys, [1, 9000, 17777, 18000, 27000]);
    pair.source.sql("delete from big where id in (1, 17777) or tag = ''");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_table_that_joined_the_others_late_is_applied_with_them_after_a_restart() {
    let pair = Pair::on_own_servers(
        "create table early (id int primary key); create table late (id int primary key); insert into late values (0)",
    )
    .with_dumped_schema()
    .with_target(
        "create function passes() returns boolean language sql as 'select pg_advisory_xact_lock_shared(1) is not null';
         alter table late add check (passes())",
    );
    let mut gate = pair.target.session();
    gate.sql("select pg_advisory_lock(1)");
    let spillway = Spillway::run(&pair);
    spillway.until_mirroring("public.early");
    pair.source.sql("insert into early values (0)");
    until("the early table to move on", || gate.sql("select count(*) from early") == "1");
    gate.sql("select pg_advisory_unlock(1)");
    spillway.wait();

    spillway.ok(&["subscription", "stop", "main"]);
    pair.source.sql("begin; insert into early values (1); insert into late values (1); commit");
    until("the changes to be captured", || spillway.table("public.late")["ledger"]["pending"] == 1);
    spillway.ok(&["subscription", "start", "main"]);

    spillway.assert_mirrors(&pair);
    let transactions = "select xmin::text from early where id = 1 union select xmin::text from late where id = 1";
    assert_eq!(pair.target.rows(transactions).len(), 1);
}

#[test]
fn a_created_table_gets_its_key_even_if_its_load_is_interrupted() {
    let pair = Pair::on_own_servers(NOTES);
    let mut blocker = pair.source.session();
    let mut spillway = Spillway::run_with(&pair, &["--tables", "notes,later"]);
    spillway.wait();

    // A transaction that has written holds the snapshot back, after the table is created.
    blocker.sql("begin; insert into notes values (9, 'in the way')");
    pair.source.sql("create table later (id int primary key); insert into later values (1)");
    until("the table to be created", || pair.target.table_names().contains(&"later".to_string()));
    spillway.restart(Signal::SIGKILL);
    blocker.sql("commit");

    spillway.assert_mirrors(&pair);
    let keys = "select pg_get_constraintdef(oid), obj_description(conrelid, 'pg_class') is null
                from pg_constraint where conrelid = 'later'::regclass and contype = 'p'";
    assert_eq!(pair.target.rows(keys), ["PRIMARY KEY (id)|t"]);
}
