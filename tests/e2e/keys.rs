//! Rows are found by whatever identifies them, however that changes.

use spillway_tests::Scenario;

#[test]
fn keys_move_swap_and_are_reused() {
    Scenario::new(
        "create table berths (ship text, pier char(1), slot int, primary key (slot, pier));
         insert into berths select 'ship ' || n, 'a', n from generate_series(1, 8) n;
         create table links (left_id int, right_id int, primary key (left_id, right_id));
         insert into links values (1, 2), (2, 3);",
    )
    .then(
        "begin;
         update berths set slot = 0 where slot = 1;
         update berths set slot = 1 where slot = 2;
         update berths set slot = 2 where slot = 3;
         update berths set slot = 3 where slot = 0;
         commit;
         update berths set pier = 'b' where slot = 4;
         insert into berths values ('newcomer', 'a', 4);
         update berths set pier = 'c' where pier = 'b';
         update berths set slot = 50 where slot = 5;
         delete from berths where slot = 50;
         delete from berths where slot = 6;
         update berths set slot = 6 where slot = 7;
         insert into berths values ('passing', 'z', 9);
         delete from berths where pier = 'z';
         update links set left_id = right_id, right_id = left_id;
         update links set left_id = left_id;",
    )
    .is_mirrored();
}

#[test]
fn a_key_is_the_same_key_in_another_spelling() {
    Scenario::new(
        "create table doses (mg numeric primary key, n int);
         create table waits (span interval primary key, n int);
         create table zeros (z float8 primary key, n int);
         insert into doses values (2.0, 0), (3, 0);
         insert into waits values ('1 day', 0);
         insert into zeros values (0, 0);",
    )
    .then(
        "begin;
         update doses set mg = 2.00 where mg = 2;
         update doses set n = 1;
         delete from doses where mg = 3;
         insert into doses values (3.000, 2);
         delete from waits;
         insert into waits values ('24 hours', 1);
         update waits set span = '1440 minutes', n = 2;
         update zeros set z = '-0';
         commit;",
    )
    .then("begin; insert into doses values (4.0, 0); update doses set mg = 4.00 where mg = 4; delete from doses where mg = 4; commit")
    .is_mirrored();
}

#[test]
fn deferrable_keys_may_collide_until_commit() {
    Scenario::new(
        "create table ranking (place int primary key deferrable, runner text);
         alter table ranking replica identity full;
         insert into ranking select n, 'runner ' || n from generate_series(1, 6) n;
         create table lanes (id int primary key, lane int unique deferrable initially deferred);
         insert into lanes select n, n from generate_series(1, 4) n;",
    )
    .then(
        "update ranking set place = 7 - place;
         begin;
         set constraints all deferred;
         insert into ranking values (1, 'late entry');
         update ranking set place = place + 1 where runner <> 'late entry';
         commit;
         update lanes set lane = lane % 4 + 1;",
    )
    .is_mirrored();
}

#[test]
fn unique_values_pass_from_row_to_row() {
    Scenario::new(
        "create table desks (id int primary key, phone text unique, owner text, booked int4range,
                             exclude using gist (booked with &&));
         create unique index on desks (upper(owner)) where owner <> 'nobody';
         insert into desks values (1, 'x1', 'ada', '[1,3)'), (2, 'x2', 'bo', '[3,5)'), (3, 'x3', 'cy', '[5,7)');",
    )
    .then(
        "update desks set phone = null, owner = 'nobody', booked = 'empty' where id = 3;
         update desks set phone = 'x3', owner = 'CY', booked = '[4,7)' where id = 2;
         update desks set phone = 'x2', owner = 'Bo', booked = '[2,4)' where id = 1;
         update desks set phone = 'x1', owner = 'ada', booked = '[1,2)' where id = 3;
         begin;
         update desks set phone = 'x9' where id = 1;
         insert into desks values (0, 'x2', 'di', null);
         delete from desks where id = 2;
         update desks set phone = 'x3' where id = 0;
         commit;",
    )
    .is_mirrored();
}

#[test]
fn an_index_as_replica_identity() {
    Scenario::new(
        "create table cars (id int primary key, plate text not null, colour text);
         create unique index by_plate on cars (plate) include (colour);
         alter table cars replica identity using index by_plate;
         insert into cars values (1, 'AA', 'red'), (2, 'BB', 'tan'), (3, 'CC', null);
         create table permits (note text, zone int not null, plate text not null, unique (plate, zone));
         alter table permits replica identity using index permits_plate_zone_key;
         insert into permits values ('day', 1, 'AA'), ('night', 2, 'AA');",
    )
    .then(
        "update cars set id = 9 where plate = 'AA';
         update cars set id = 1 where plate = 'BB';
         update cars set id = 2 where plate = 'AA';
         update cars set plate = 'DD', colour = 'blue' where id = 3;
         insert into cars values (4, 'CC', 'new');
         delete from cars where plate = 'BB';
         update permits set zone = 3 where zone = 1;
         update permits set note = null;
         delete from permits where zone = 2;",
    )
    .is_mirrored();
}

#[test]
fn a_change_to_one_of_several_identical_rows_touches_one() {
    Scenario::new(
        "create table coins (face text, worth int);
         alter table coins replica identity full;
         insert into coins select face, worth from (values ('owl', 1), (null, 1), ('', 1), (null, null)) v (face, worth),
                                                   generate_series(1, 4);",
    )
    .then(
        "delete from coins where ctid in (select ctid from coins where face = 'owl' limit 2);
         update coins set worth = 2 where ctid = (select ctid from coins where face is null and worth = 1 limit 1);
         delete from coins where ctid = (select ctid from coins where worth is null limit 1);
         insert into coins values ('owl', 1), ('ram', 5), ('ram', 5);
         update coins set worth = worth + 1;
         delete from coins where ctid = (select ctid from coins where face = 'ram' limit 1);",
    )
    .is_mirrored();
}

#[test]
fn a_whole_row_match_tells_apart_values_that_compare_equal() {
    Scenario::new(
        "create table twins (n numeric, f float8, span interval, doc jsonb, shape box, word bpchar);
         alter table twins replica identity full;
         insert into twins values
             (1.0, null, null, null, null, null), (1.00, null, null, null, null, null),
             (1.000, null, null, null, null, null),
             (null, '0', null, null, null, null), (null, '-0', null, null, null, null),
             (null, null, '1 mon', null, null, null), (null, null, '30 days', null, null, null),
             (null, null, null, '[1.0]', null, null), (null, null, null, '[1.00]', null, null),
             (null, null, null, null, '(1,4),(0,0)', null), (null, null, null, null, '(2,2),(0,0)', null),
             (null, null, null, null, null, 'a'), (null, null, null, null, null, 'a ');",
    )
    .then(
        "delete from twins where n::text = '1.00' or f::text = '-0' or span::text = '30 days';
         update twins set n = 7
         where n::text = '1.000' or doc::text = '[1.00]' or shape::text = '(2,2),(0,0)' or octet_length(word) = 2;",
    )
    .is_mirrored();
}
