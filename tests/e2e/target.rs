//! A target that has a schema, and a life, of its own.

use spillway_tests::{Pair, Scenario, Server, Spillway, assert_mentions, text};

use crate::NOTES;

const LIBRARY: &str = "
    create table shelves (id int primary key, favourite int, touched int not null default 0);
    create table books (id int primary key, shelf int not null references shelves on update cascade on delete cascade);
    alter table shelves add foreign key (favourite) references books on delete set null deferrable initially deferred;
    create table journal (id serial primary key, what text);
    create function touch() returns trigger language plpgsql as $$ begin
        insert into public.journal (what) values (tg_op);
        new.touched := new.touched + 1;
        return new;
    end $$;
    create trigger touch before insert or update on shelves for each row execute function touch();
    begin;
    insert into shelves values (1, 10), (2, 20), (3, null);
    insert into books values (10, 1), (11, 1), (20, 2), (30, 3);
    commit;";

#[test]
fn triggers_and_cascades_act_once_at_the_source() {
    Scenario::new(LIBRARY)
        .then(
            "update shelves set id = 7 where id = 1;
             delete from books where id = 20;
             begin; update books set shelf = 2 where id = 30; delete from shelves where id = 3; commit;
             with book as (insert into books values (40, 4)) insert into shelves values (4, 40);
             delete from shelves where id = 7;",
        )
        .is_mirrored();
}

#[test]
fn without_the_grant_only_tables_with_triggers_or_foreign_keys_wait_for_it() {
    let target_server = Server::new(&[]);
    let pair = Pair::on(&Server::new(&[]), &target_server, &format!("{LIBRARY} {NOTES}")).with_dumped_schema();
    let spillway = Spillway::run(&pair);
    spillway.wait();

    for table in ["public.shelves", "public.books"] {
        let fault = spillway.until_parked(table);
        assert_eq!([text(&fault["class"]), text(&fault["reason"])], ["table", "missing_privilege"]);
        assert_mentions(text(&fault["next_step"]), &["session_replication_role", "app"]);
    }
    pair.source.sql("delete from notes where id = 1");
    spillway.wait();
    pair.source.assert_equals_in(&pair.target, &["notes", "journal"]);

    target_server.grant_replica_mode();
    spillway.until_mirroring("public.shelves");
    spillway.until_mirroring("public.books");
    pair.source.sql("update shelves set id = id + 10");
    spillway.assert_mirrors(&pair);
}

#[test]
fn columns_are_matched_by_name_and_extra_ones_left_alone() {
    let pair =
        Pair::new(NOTES).with_target("create table notes (seen text default 'no', body text, id bigint primary key)");
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.target.sql("update notes set seen = 'yes'");

    pair.source.sql("update notes set body = 'edited' where id = 1; insert into notes values (3, 'third')");

    spillway.assert_mirrors(&pair);
    assert_eq!(pair.target.rows("select seen from notes order by id"), ["yes", "yes", "no"]);
}

#[test]
fn a_target_table_needs_no_key_of_its_own() {
    let pair = Pair::new(NOTES).with_target("create table notes (id int, body text)");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source
        .sql("insert into notes values (3, 'c'); update notes set id = 4 where id = 1; delete from notes where id = 2");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_target_table_that_lacks_a_column_is_parked() {
    let pair = Pair::new(&format!("{NOTES} create table other (id int primary key)"))
        .with_target("create table notes (id int primary key)");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    let fault = spillway.until_parked("public.notes");
    assert_eq!(fault["reason"], "target_mismatch");
    assert_mentions(&fault.to_string(), &["body"]);
    assert_eq!(pair.target.rows("table notes"), [""; 0]);
}

#[test]
fn row_level_security_on_the_target_is_a_fault() {
    let pair = Pair::new(&format!("{NOTES} create table other (id int primary key)")).with_dumped_schema().with_target(
        "create policy blind on notes using (false) with check (true);
         alter table notes enable row level security, force row level security;",
    );
    let spillway = Spillway::run(&pair);
    spillway.wait();

    assert_eq!(spillway.until_parked("public.notes")["reason"], "row_security");
}

#[test]
fn changes_that_find_the_target_altered_win_and_count_as_drift() {
    let pair = Pair::new(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.target.sql("delete from notes; insert into notes values (3, 'squatter')");

    pair.source.sql(
        "update notes set body = 'back' where id = 1; delete from notes where id = 2; insert into notes values (3, 'owner')",
    );

    spillway.assert_mirrors(&pair);
    assert_eq!(spillway.table("public.notes")["ledger"]["drift"], 3);
}

#[test]
fn a_partial_update_that_finds_no_row_is_quarantined() {
    let pair = Pair::new(
        "create table docs (id int primary key, stars int, body text);
         alter table docs alter body set storage external;
         insert into docs values (1, 0, repeat('long', 3000)), (2, 0, repeat('long', 3000));",
    );
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.target.sql("delete from docs where id = 1");

    pair.source.sql("update docs set stars = 5");
    assert_eq!(spillway.quarantined(), ["1 row_missing"]);
    assert_eq!(pair.target.rows("select id, stars from docs"), ["2|5"]);

    pair.source.sql("update docs set body = 'written again' where id = 1");
    spillway.assert_mirrors(&pair);
}
