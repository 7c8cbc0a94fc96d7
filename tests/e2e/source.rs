//! The source stays safe: its writes keep working, its log is released, and no superuser is needed.

use spillway_tests::{Database, Pair, Spillway, assert_mentions, text, until};

use crate::NOTES;

/// The `ALTER TABLE … REPLICA IDENTITY FULL` in a fault's advice, as a user would copy it.
fn suggested_sql(advice: &str) -> &str {
    const END: &str = "REPLICA IDENTITY FULL";
    assert_mentions(advice, &["ALTER TABLE", END]);
    let end = advice.rfind(END).unwrap() + END.len();
    &advice[advice[..end].rfind("ALTER TABLE").unwrap()..end]
}

fn is_published(source: &Database, table: &str) -> bool {
    source.admin(&format!("select count(*) > 0 from pg_publication_rel where prrelid = '{table}'::regclass")) == "t"
}

#[test]
fn a_keyless_table_is_parked_with_the_sql_that_brings_it_in() {
    let pair =
        Pair::new(&format!(r#"{NOTES} create table "Audit log" (what text); insert into "Audit log" values ('a')"#));
    let spillway = Spillway::run(&pair);
    spillway.wait().mentions(&["Audit log"]);

    let fault = spillway.until_parked("public.Audit log");
    assert_eq!([text(&fault["class"]), text(&fault["reason"])], ["table", "no_key"]);
    let sql = suggested_sql(text(&fault["next_step"]));
    spillway.ok(&["status"]).mentions(&["parked", sql]);
    pair.source.sql(r#"update "Audit log" set what = 'b'; delete from "Audit log" where what = 'c'"#);
    pair.source.assert_equals_in(&pair.target, &["notes"]);

    pair.source.sql(sql);
    spillway.assert_mirrors(&pair);
    pair.source.sql(r#"update "Audit log" set what = 'c'"#);
    spillway.assert_mirrors(&pair);
}

#[test]
fn no_table_is_published_whose_updates_would_then_fail() {
    let pair = Pair::new(&format!(
        "{NOTES}
         create table deferred (id int primary key deferrable);
         create table nothing (id int primary key);
         alter table nothing replica identity nothing;
         create table only_unique (id int not null unique);
         create table heir () inherits (notes);
         create table root (id int) partition by list (id);
         create table leaf partition of root default;
         alter table root replica identity full;"
    ));
    let spillway = Spillway::run(&pair);
    spillway.wait();

    for table in ["deferred", "nothing", "only_unique", "heir", "root"] {
        assert_eq!(spillway.until_parked(&format!("public.{table}"))["reason"], "no_key", "{table}");
        pair.source.sql(&format!("insert into {table} values (1); update {table} set id = 2; delete from {table}"));
    }
    assert_eq!(spillway.table("public.notes")["state"], "mirroring");
}

#[test]
fn a_table_that_loses_its_key_is_withdrawn_with_no_command() {
    let pair = Pair::new(&format!("{NOTES} create table other (id int primary key)"));
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source.sql("alter table notes drop constraint notes_pkey");

    until("the application's updates to work", || pair.source.try_sql("update notes set body = 'free'").is_ok());
    assert!(!is_published(&pair.source, "notes"));
    spillway.until_parked("public.notes");
    pair.source.sql("insert into other values (1)");
    spillway.wait();
    pair.source.assert_equals_in(&pair.target, &["other"]);
}

#[test]
fn the_subscription_stops_when_every_table_is_parked() {
    let pair = Pair::new("create table loose (n int)");
    let spillway = Spillway::run(&pair);

    spillway.call(&["wait", "main", "--timeout", "60"]).exits(3).mentions(&["public.loose"]);
    assert_eq!(spillway.until_parked("public.loose")["reason"], "no_key");

    pair.source.sql("alter table loose add primary key (n); insert into loose values (1)");
    spillway.ok(&["subscription", "start", "main"]);
    spillway.assert_mirrors(&pair);
}

#[test]
fn row_level_security_is_a_fault_and_never_a_shorter_load() {
    let pair = Pair::new(&format!(
        "{NOTES}
         create table payslips (id int primary key);
         insert into payslips values (1), (2), (3);
         create policy some_rows on payslips using (id = 1);
         alter table payslips enable row level security, force row level security;"
    ));
    let spillway = Spillway::run(&pair);
    spillway.wait();

    assert_eq!(spillway.until_parked("public.payslips")["reason"], "row_security");
    assert_eq!(pair.target.try_sql("table payslips").unwrap_or_default(), "");

    pair.source.sql("alter table payslips no force row level security");
    spillway.assert_mirrors(&pair);
}

#[test]
fn the_slot_advances_while_the_captured_tables_are_idle() {
    let pair = Pair::new(&format!("{NOTES} create table busy (n int)"));
    let spillway = Spillway::run_with(&pair, &["--tables", "public.notes"]);
    spillway.wait();

    let end = pair.source.admin("insert into busy select generate_series(1, 20000); select pg_current_wal_lsn()");

    let passed = format!(
        "select confirmed_flush_lsn >= '{end}' from pg_replication_slots where database = current_database() and not temporary"
    );
    until("the slot to pass the other table's writes", || pair.source.admin(&passed) == "t");
}

#[test]
fn one_slot_and_one_publication_are_all_that_is_left_in_the_source() {
    let pair = Pair::new(NOTES);
    let objects = "select count(*) from pg_class; select count(*) from pg_proc; select count(*) from pg_event_trigger";
    let before = pair.source.admin(objects);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    let [slot] = &pair.source.slots()[..] else { panic!("expected one slot") };
    assert!(slot.starts_with("spillway_") && slot.ends_with("_source"), "{slot}");
    assert_eq!(pair.source.publications(), [slot.as_str()]);
    assert_eq!(pair.source.admin(objects), before);
    if pair.source.server.version() >= 17 {
        assert_eq!(
            pair.source.admin(&format!("select failover from pg_replication_slots where slot_name = '{slot}'")),
            "t"
        );
    }
}

#[test]
fn a_role_that_owns_nothing_uses_the_publication_it_is_given() {
    let pair = Pair::new(&format!(
        r#"{NOTES}
        create table unlisted (id int primary key);
        create table unreadable (id int primary key);
        insert into unreadable values (1);
        create publication "From the DBA" for table notes, unreadable;
        grant select on notes, unlisted to reader;"#
    ));
    let publication = "select xmin, * from pg_publication; select xmin, * from pg_publication_rel order by oid";
    let before = pair.source.admin(publication);
    let (source, target) = (pair.source.url_as("reader"), pair.target.url());
    let mut spillway = Spillway::idle();
    spillway.start(&[
        "run",
        "--source",
        &source,
        "--target",
        &target,
        "--publication",
        "From the DBA",
        "--tables",
        "public.*",
    ]);
    spillway.wait();

    assert_eq!(spillway.until_parked("public.unlisted")["reason"], "not_published");
    let fault = spillway.until_parked("public.unreadable");
    assert_eq!(fault["reason"], "missing_privilege");
    assert_mentions(text(&fault["next_step"]), &["GRANT SELECT", "unreadable", "reader"]);

    pair.source.sql("grant select on unreadable to reader; update notes set body = 'changed'");
    spillway.wait();
    pair.source.assert_equals_in(&pair.target, &["notes", "unreadable"]);

    spillway.ok(&["source", "drop", "source", "--yes"]);
    assert_eq!(pair.source.slots(), [""; 0]);
    assert_eq!(pair.source.admin(publication), before);
}

#[test]
fn a_publication_for_all_tables_carries_only_what_was_asked_for() {
    let pair = Pair::new(&format!("{NOTES} create table private (id int primary key)"));
    pair.source.admin("create publication everything for all tables");
    let spillway = Spillway::run_with(&pair, &["--publication", "everything", "--tables", "public.notes"]);
    spillway.wait();

    pair.source.sql("begin; insert into private values (1); delete from notes where id = 1; truncate private; commit");
    spillway.wait();

    assert_eq!(pair.target.table_names(), ["notes"]);
    pair.source.assert_equals_in(&pair.target, &["notes"]);
}

#[test]
fn a_table_of_another_owner_is_parked_and_the_rest_flow() {
    let pair = Pair::new(NOTES);
    pair.source.admin("create table theirs (id int primary key); grant select on theirs to app");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    assert_eq!(spillway.until_parked("public.theirs")["reason"], "missing_privilege");
    pair.source.assert_equals_in(&pair.target, &["notes"]);
}
