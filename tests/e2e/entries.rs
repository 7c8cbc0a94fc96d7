//! A quarantine entry belongs to a key and follows it, so that older data never overwrites newer.

use serde_json::{Value, json};
use spillway_tests::{Pair, Signal, Spillway, list};

use crate::quarantine::{GOOD, users};

/// User 1 is on the target, with a bio so large that updates omit it.
fn with_one_user() -> (Pair, Spillway) {
    let pair = users();
    pair.source.sql(&format!("insert into users values (1, '{GOOD}', 'ann', repeat('ann ', 2000))"));
    let spillway = Spillway::run(&pair);
    spillway.wait();
    (pair, spillway)
}

/// Makes a change that leaves one open entry, for the key `id`, and returns that entry.
#[track_caller]
fn spoil(pair: &Pair, spillway: &Spillway, change: &str, id: u32) -> Value {
    pair.source.sql(change);
    assert_eq!(spillway.quarantined(), [format!("{id} invalid_uuid")]);
    spillway.entries().remove(0)
}

#[test]
fn fixing_the_row_at_the_source_heals_the_target() {
    let (pair, mut spillway) = with_one_user();
    let entry = spoil(&pair, &spillway, "insert into users values (2, ' ', 'bob', repeat('bob ', 2000))", 2);
    spillway.restart(Signal::SIGKILL);

    // The bio is in the entry alone: the target never had it, and this update omits it.
    pair.source.sql(&format!("update users set company = '{GOOD}' where id = 2"));

    spillway.assert_mirrors(&pair);
    let closed = spillway.show(&entry);
    assert_eq!(closed["state"], "superseded");
    assert_eq!(list(&closed["history"]).len(), 2);
    assert!(!closed.to_string().contains("bob"), "a closed entry keeps its payload: {closed}");
}

#[test]
fn a_row_that_is_still_bad_stays_one_entry_with_the_newest_values() {
    let (pair, spillway) = with_one_user();
    let first = spoil(&pair, &spillway, "update users set company = 'bad'", 1);
    let second = spoil(&pair, &spillway, "update users set name = 'anna'; update users set company = 'worse'", 1);

    assert_eq!(second["id"], first["id"]);
    let row = &spillway.show(&second)["row"];
    assert_eq!([&row["company"], &row["name"]], ["worse", "anna"]);
    assert_eq!(pair.target.rows("select company, name from users"), [format!("{GOOD}|ann")]);
}

#[test]
fn an_omitted_value_is_marked_and_survives_the_fix() {
    let (pair, spillway) = with_one_user();
    let entry = spoil(&pair, &spillway, "update users set company = 'bad', name = 'anna'", 1);
    assert_eq!(spillway.show(&entry)["omitted"], json!(["bio"]));

    pair.source.sql("update users set company = null");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_large_value_written_while_the_row_was_bad_reaches_the_target() {
    let (pair, spillway) = with_one_user();
    spoil(&pair, &spillway, "update users set company = 'bad', bio = repeat('new ', 2000)", 1);

    pair.source.sql("update users set company = null");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_delete_closes_the_entry_and_removes_the_older_row() {
    let (pair, spillway) = with_one_user();
    let entry = spoil(&pair, &spillway, "update users set company = 'bad'", 1);

    pair.source.sql("delete from users");

    spillway.assert_mirrors(&pair);
    assert_eq!(spillway.show(&entry)["state"], "deleted");
}

#[test]
fn a_key_change_moves_the_entry_and_the_fix_moves_the_row() {
    let (pair, spillway) = with_one_user();
    let entry = spoil(&pair, &spillway, "update users set company = 'bad'", 1);
    spoil(&pair, &spillway, "update users set id = 2", 2);
    let moved = spoil(&pair, &spillway, "update users set id = 3", 3);
    assert_eq!(moved["id"], entry["id"]);
    assert_eq!(spillway.show(&moved)["held_key"], json!({"id": "1"}));

    pair.source.sql("update users set id = 4, company = null");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_delete_after_a_key_change_removes_the_row_under_its_old_key() {
    let (pair, spillway) = with_one_user();
    spoil(&pair, &spillway, "update users set id = 2, company = 'bad'", 2);

    pair.source.sql("delete from users");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_row_that_took_the_old_key_is_left_alone() {
    for ending in ["delete from users where id = 2", "update users set company = null, bio = 'anew' where id = 2"] {
        let (pair, spillway) = with_one_user();
        spoil(&pair, &spillway, "update users set id = 2, company = 'bad'", 2);
        spoil(&pair, &spillway, "insert into users values (1, null, 'newcomer', 'short')", 2);
        assert_eq!(pair.target.rows("select id, name from users"), ["1|newcomer"]);

        pair.source.sql(ending);
        spillway.assert_mirrors(&pair);
    }
}

#[test]
fn an_omitted_value_is_never_taken_from_the_row_that_took_the_old_key() {
    let (pair, spillway) = with_one_user();
    spoil(&pair, &spillway, "update users set id = 2, company = 'bad'", 2);
    spoil(&pair, &spillway, "insert into users values (1, null, 'newcomer', 'another life')", 2);

    pair.source.sql("update users set company = null where id = 2");

    // The only copy of the bio may have gone with the overwritten row. Saying so is as right as having kept it.
    let quarantined = spillway.quarantined();
    if !quarantined.is_empty() {
        assert_eq!(quarantined, ["2 row_missing"]);
        assert_eq!(pair.target.rows("select id, bio from users"), ["1|another life"]);
        pair.source.sql("update users set bio = bio || '' where id = 2");
    }
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_row_spoiled_and_fixed_within_one_batch_ends_right() {
    let (pair, spillway) = with_one_user();

    spillway.as_backlog(
        &pair,
        "update users set company = 'bad';
         update users set id = 2;
         insert into users values (3, 'bad', 'cy', repeat('cy ', 3000)), (4, 'bad', 'di', null);
         delete from users where id = 4;
         update users set company = null;",
    );

    spillway.assert_mirrors(&pair);
}

#[test]
fn a_truncate_closes_the_entries() {
    let (pair, spillway) = with_one_user();
    let entry = spoil(&pair, &spillway, "update users set company = 'bad'", 1);

    pair.source.sql("truncate users; insert into users values (1, null, 'afresh')");

    spillway.assert_mirrors(&pair);
    assert_eq!(spillway.show(&entry)["state"], "truncated");
}

#[test]
fn a_refresh_closes_the_entries_and_opens_new_ones_for_rows_that_are_still_bad() {
    let (pair, spillway) = with_one_user();
    let entry = spoil(&pair, &spillway, "insert into users values (2, 'bad')", 2);

    spillway.ok(&["table", "refresh", "main", "public.users"]);
    assert_eq!(spillway.quarantined(), ["2 invalid_uuid"]);
    assert_eq!(spillway.show(&entry)["state"], "refreshed");

    pair.target.sql("alter table users alter company type text");
    spillway.ok(&["table", "refresh", "main", "public.users"]);
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_key_that_is_itself_bad_can_be_corrected_or_deleted() {
    let pair =
        Pair::new("create table seats (id text primary key, n int); insert into seats values ('x', 1), ('y', 2)")
            .with_target("create table seats (id int primary key, n int)");
    let spillway = Spillway::run(&pair);
    assert_eq!(spillway.quarantined().len(), 2);

    pair.source.sql("update seats set id = '7' where id = 'x'; delete from seats where id = 'y'");
    spillway.assert_mirrors(&pair);
}

#[test]
fn identical_bad_rows_without_a_key_have_an_entry_each() {
    let pair = Pair::new(
        "create table scores (id int, points text); alter table scores replica identity full;
         insert into scores values (1, 'many'), (1, 'many'), (2, '5'), (2, '5');",
    )
    .with_target("create table scores (id int, points int)");
    let spillway = Spillway::run(&pair);
    spillway.wait();
    let one_of = |id: u32| format!("where ctid = (select min(ctid) from scores where id = {id} and points <> '9')");

    pair.source.sql("insert into scores values (1, 'many')");
    assert_eq!(spillway.quarantined(), ["1 invalid_number"; 3]);

    pair.source.sql(&format!("delete from scores {0}; update scores set points = '9' {0}", one_of(1)));
    assert_eq!(spillway.quarantined(), ["1 invalid_number"]);
    assert_eq!(pair.target.rows("table scores order by 1"), ["1|9", "2|5", "2|5"]);

    pair.source.sql(&format!("update scores set points = 'few' {}", one_of(2)));
    assert_eq!(spillway.quarantined(), ["1 invalid_number", "2 invalid_number"]);

    pair.source.sql("update scores set points = '0' where points in ('many', 'few')");
    spillway.assert_mirrors(&pair);
}
