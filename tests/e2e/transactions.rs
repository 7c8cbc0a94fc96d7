//! What is committed arrives, in commit order, and nothing else does.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use spillway_tests::{Pair, Scenario, Spillway};

use crate::NOTES;

#[test]
fn what_was_rolled_back_never_arrives_even_from_a_spilled_transaction() {
    Scenario::new(NOTES)
        .with_settings(&["logical_decoding_work_mem = '64kB'"])
        .then(
            "begin;
             insert into notes select n, 'stays' from generate_series(10, 2000) n;
             savepoint doubt;
             truncate notes;
             insert into notes select n, 'goes' from generate_series(1, 3000) n;
             rollback to doubt;
             savepoint sure;
             delete from notes where id % 3 = 0;
             release sure;
             commit;
             begin; update notes set body = 'never'; rollback;
             select pg_logical_emit_message(true, 'another tool', 'hello');
             select pg_logical_emit_message(false, 'another tool', 'hello');",
        )
        .is_mirrored();
}

#[test]
fn rows_copied_in_share_a_log_record_and_all_arrive() {
    let rows: String = (10..3000).map(|id| format!("{id}\trow {id}\n")).collect();
    Scenario::new(NOTES).then(&format!("copy notes from stdin;\n{rows}\\.\n")).is_mirrored();
}

#[test]
fn truncate_takes_effect_at_its_place_among_the_changes() {
    Scenario::new(
        "create table albums (id int primary key);
         create table tracks (id int primary key, album int references albums);
         create table plays (track int);
         alter table plays replica identity full;
         insert into albums values (1), (2);
         insert into tracks values (1, 1), (2, 2);
         insert into plays values (1), (1);",
    )
    .then(
        "insert into plays values (2);
         begin;
         update tracks set album = 1;
         truncate albums, plays cascade;
         insert into albums values (2);
         insert into tracks values (1, 2);
         insert into plays values (1);
         commit;",
    )
    .then("truncate tracks; insert into tracks values (1, null); truncate tracks; truncate plays")
    .is_mirrored();
}

#[test]
fn overlapping_transactions_arrive_in_commit_order() {
    let pair = Pair::on_own_servers(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    let mut slow = pair.source.session();
    slow.sql("begin; insert into notes values (3, 'begun first')");
    pair.source.sql("update notes set body = 'quick' where id = 1");
    spillway.assert_mirrors(&pair);

    slow.sql("update notes set body = body || ', then slow' where id = 1; commit");
    spillway.assert_mirrors(&pair);
}

#[test]
fn wait_covers_asynchronous_commits() {
    Scenario::new(NOTES).then("set synchronous_commit = off; insert into notes values (3, 'unflushed')").is_mirrored();
}

#[test]
fn random_changes_to_a_few_keys_fold_to_the_same_rows() {
    let mut random = StdRng::seed_from_u64(7470);
    let mut changes = String::from("begin;");
    for step in 0..600 {
        let (id, other) = (random.random_range(0..12), random.random_range(0..12));
        let table = ["keyed", "guarded", "keyless"][random.random_range(0..3)];
        let free = |column| format!("not exists (select from {table} where {column} = {other})");
        changes += &match random.random_range(0..8) {
            0 | 1 => {
                format!("insert into {table} values ({id}, null, repeat('{step}.', 1500)) on conflict do nothing;")
            }
            2 => format!("update {table} set id = {other} where id = {id} and {};", free("id")),
            3 | 4 => format!("update {table} set badge = {other} where id = {id} and {};", free("badge")),
            5 => format!("update {table} set essay = repeat('{step}!', 1500), badge = null where id = {id};"),
            6 => format!("delete from {table} where id = {id};"),
            _ => "commit; begin;".into(),
        };
    }
    Scenario::new(
        "create table keyed (id int primary key, badge int, essay text);
         alter table keyed alter essay set storage external;
         create table guarded (like keyed including all, unique (badge));
         create table keyless (like keyed including storage);
         alter table keyless replica identity full;",
    )
    .then(&(changes + "commit;"))
    .is_mirrored();
}
