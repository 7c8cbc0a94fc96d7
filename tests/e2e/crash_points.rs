//! A crash at each named point between two durable writes. The work is finished afterwards, and is done once.

mod cluster;
mod kafka;

use std::fs;

use serde_json::json;
use spillway_proto::crash::Point::{self, *};
use spillway_tests::{Lake, Pair, Signal, Spillway, list, text, until};

const SOURCE: &str = "
    create table users (id int primary key, company text, age int);
    create table notes (id int primary key, body text);
    insert into users values (1, null, 1), (2, '', 2);
    insert into notes values (1, 'first')";
const TARGET: &str = "create table users (id int primary key, company uuid, age int)";
/// Closes one entry and opens another.
const BATCH: &str = "begin; update users set company = null; insert into users values (3, '', 3); commit";

struct Story {
    spillway: Spillway,
    pair: Pair,
    point: Point,
}

impl Story {
    /// A controller with nothing declared, and the file to declare.
    fn blank(point: Point) -> Story {
        let (pair, mut spillway) = (Pair::new(SOURCE).with_target(TARGET), Spillway::idle());
        spillway.heed_crash_points();
        spillway.start(&["controller"]);
        spillway.write("spillway.toml", &pair.configuration_with("max_size = '1 MiB'"));
        Story { spillway, pair, point }
    }

    /// Mirroring, with user 2 in quarantine.
    fn running(point: Point) -> Story {
        let story = Self::blank(point);
        story.spillway.ok(&APPLY);
        assert_eq!(story.spillway.quarantined(), ["2 invalid_uuid"]);
        story
    }

    fn crash_in(&mut self, work: impl FnOnce(&Story)) {
        self.spillway.arm(self.point);
        work(self);
        self.spillway.until_crashed();
        self.spillway.start_again();
    }

    /// As an operator would, repeats the command unless it was answered.
    fn crash_in_command(&mut self, command: &[&str]) {
        let mut code = None;
        self.crash_in(|story| code = story.spillway.call(command).code);
        if code != Some(0) {
            self.spillway.ok(command);
        }
    }

    fn declare_with(&self, more: &str) {
        self.spillway.write("spillway.toml", &(self.pair.configuration_with("max_size = '1 MiB'") + more));
    }

    /// Exactly these users are in quarantine, and once they are corrected both sides are equal.
    #[track_caller]
    fn ends_whole(&self, table: &str, bad: &[u32]) {
        assert_eq!(self.spillway.quarantined(), Vec::from_iter(bad.iter().map(|id| format!("{id} invalid_uuid"))));
        self.pair.source.sql(&format!("update {table} set company = null; insert into notes values (99, 'last')"));
        self.spillway.assert_mirrors(&self.pair);
    }

    fn events_with(&self, phrase: &str) -> usize {
        self.spillway.events().iter().filter(|event| text(&event["message"]).contains(phrase)).count()
    }

    #[track_caller]
    fn assert_never_refreshed(&self) {
        assert_eq!(self.events_with("was refreshed"), 0, "{:#?}", self.spillway.events());
    }

    /// More than a segment holds, in several transactions.
    fn write_much(&self) {
        for part in 1..=3 {
            self.pair.source.sql(&format!(
                "insert into notes select {part} * 10000 + n, md5(n || 'a{part}') || md5(n || 'b{part}') from generate_series(1, 2000) n"
            ));
            self.spillway.call(&["wait", "main"]);
        }
    }
}

const APPLY: [&str; 3] = ["apply", "-f", "spillway.toml"];

fn story_of(point: Point) -> fn(Point) {
    match point {
        HistoryBegun | SlotCreated | LoadClaimed | LoadRowsAdded | LoadEntriesStaged | LoadCommitted => first_load,
        LogWritten | LogSynced | QuarantinePrepared | EventsPrepared | TargetCommitted => batch,
        SegmentDrafted => new_segment,
        SegmentRewritten | SegmentRemoved => trim,
        LossNoted | RestartStored | RestartCommitted => skip,
        EmptinessNoted | TableAdopted | BeginningCommitted => no_load,
        TableAltered | LayoutStored => new_column,
        LoadFinished => new_type,
        TableRenamed | EntriesRenamed | RenameStored => rename,
        TableVanished | EntriesClosed | ClaimReleased => leave_out,
        StepPrepared | StepStored => park,
        DatabasesLeft | ConfigurationPrepared | ConfigurationStored => drop_subscription,
        QuarantineRestored => restore,
        FolderMoved => cluster::import,
        LogCopied | QuarantineCopied => cluster::batch,
        TopicClaimed | LaneCounted => kafka::first_load,
        PartNoted | PartCommitted => kafka::load_in_parts,
        TopicsGivenUp => kafka::drop_subscription,
        LakeRecorded => lake,
    }
}

/// In four tests, which can run side by side.
fn crash_at_every_fourth(first: usize) {
    for &point in Point::ALL.iter().skip(first).step_by(4) {
        println!("crashing at {point:?}");
        story_of(point)(point);
    }
}

#[test]
fn the_first_quarter() {
    crash_at_every_fourth(0);
}

#[test]
fn the_second_quarter() {
    crash_at_every_fourth(1);
}

#[test]
fn the_third_quarter() {
    crash_at_every_fourth(2);
}

#[test]
fn the_fourth_quarter() {
    crash_at_every_fourth(3);
}

fn first_load(point: Point) {
    let mut story = Story::blank(point);
    story.crash_in_command(&APPLY);
    story.spillway.wait();
    assert_eq!(story.spillway.ledger("public.users"), "1 applied, 1 quarantined");
    assert_eq!(story.pair.source.slots().len(), 1);
    story.ends_whole("users", &[2]);
}

fn batch(point: Point) {
    let mut story = Story::running(point);
    story.crash_in(|story| drop(story.pair.source.sql(BATCH)));
    story.spillway.wait();
    assert_eq!(story.spillway.ledger("public.users"), "3 applied, 2 quarantined");
    assert_eq!((story.events_with("1 change quarantined"), story.pair.target.ids("users")), (2, "1 2".into()));
    story.ends_whole("users", &[3]);
    story.assert_never_refreshed();
}

fn new_segment(point: Point) {
    let mut story = Story::running(point);
    // No `wait`, which would wait for the controller to come back.
    let much = |part| {
        format!(
            "insert into notes select {part} + n, md5(n || '{part}') || md5(n::text) from generate_series(1, 5000) n;"
        )
    };
    story.crash_in(|story| drop(story.pair.source.sql(&(much(10_000) + &much(20_000)))));
    story.ends_whole("users", &[2]);
    assert_eq!(story.spillway.ledger("public.notes"), "10002 applied");
}

fn trim(point: Point) {
    let mut story = Story::running(point);
    story.write_much();
    story.pair.source.sql("insert into notes values (2, 'cut')");
    story.spillway.wait();
    let token = text(&story.spillway.status()["token"]).to_owned();
    story.pair.source.sql("insert into notes values (3, 'kept')");
    story.spillway.wait();
    let trim = ["log", "trim", "source", "--before", &token, "--yes"];
    story.crash_in(|story| drop(story.spillway.call(&trim)));
    // Until the subscription has read its checkpoint, it holds the log from further back.
    story.spillway.wait();
    story.spillway.ok(&trim);
    assert_eq!(story.spillway.json(&["log", "list", "source"])["segments"][0]["first_token"], token);
    story.ends_whole("users", &[2]);
    story.assert_never_refreshed();
}

fn skip(point: Point) {
    let mut story = Story::running(point);
    story.spillway.ok(&["subscription", "stop", "main"]);
    story.pair.source.sql("insert into notes values (2, 'skipped')");
    story.spillway.until_pending("public.notes", 1);
    story.spillway.ok(&["restart-point", "set", "main", "--end", "--yes"]);
    story.pair.source.sql("insert into notes values (3, 'applied')");
    story.crash_in_command(&["subscription", "start", "main"]);
    story.spillway.wait();
    assert_eq!((story.pair.target.ids("notes"), &story.spillway.status()["revision"]), ("1 3".into(), &json!(1)));
    assert_eq!(
        (story.spillway.ledger("public.notes"), story.events_with("ignored")),
        ("2 applied, 1 ignored".into(), 1)
    );
    assert_eq!(story.spillway.table("public.notes")["needs_refresh"]["reason"], "skipped");
}

fn no_load(point: Point) {
    let mut story = Story::blank(point);
    story.declare_with("load = false");
    story.crash_in_command(&APPLY);
    story.pair.source.sql("insert into notes values (2, 'after the point')");
    story.spillway.wait();
    assert_eq!([story.pair.target.ids("notes"), story.spillway.ledger("public.notes")], ["2", "1 applied"]);
    assert_eq!(story.spillway.table("public.notes")["needs_refresh"]["reason"], "skipped");
    assert!(story.spillway.table("public.users")["needs_refresh"].is_null());
}

fn new_column(point: Point) {
    let mut story = Story::running(point);
    let changes = "alter table notes add tag text; insert into notes values (2, 'second', 'new')";
    story.crash_in(|story| drop(story.pair.source.sql(changes)));
    story.ends_whole("users", &[2]);
}

fn new_type(point: Point) {
    let mut story = Story::running(point);
    story.crash_in(|story| drop(story.pair.source.sql("alter table notes alter body type int using length(body)")));
    story.spillway.wait();
    assert_eq!(story.pair.target.sql("select body + 1 from notes"), "6");
    story.pair.source.sql("alter table notes alter body type text");
    story.ends_whole("users", &[2]);
}

fn rename(point: Point) {
    let mut story = Story::running(point);
    story.crash_in(|story| drop(story.pair.source.sql("alter table users rename to people")));
    story.ends_whole("people", &[2]);
    assert_eq!(story.pair.target.table_names(), ["notes", "people"]);
    story.assert_never_refreshed();
}

fn leave_out(point: Point) {
    let mut story = Story::running(point);
    story.declare_with("tables_exclude = ['public.users']");
    match point {
        TableVanished => story.crash_in(|story| drop(story.pair.source.sql("drop table users"))),
        _ => story.crash_in_command(&APPLY),
    }
    assert_eq!((story.spillway.quarantined().len(), list(&story.spillway.status()["tables"]).len()), (0, 1));
    assert_eq!(story.spillway.json(&["quarantine", "list", "main", "--all"])[0]["state"], "removed");
    assert_eq!(story.pair.target.ids("users"), "1");
}

fn park(point: Point) {
    let mut story = Story::running(point);
    story.crash_in(|story| drop(story.spillway.call(&["table", "park", "main", "public.notes"])));
    let is_parked = story.spillway.table("public.notes")["state"] == "parked";
    assert_eq!((is_parked, story.events_with("is parked")), (point == StepStored, usize::from(is_parked)));
    story.spillway.ok(&["table", "resume", "main", "public.notes"]);
    story.ends_whole("users", &[2]);
}

fn drop_subscription(point: Point) {
    let mut story = Story::running(point);
    let command = ["source", "drop", "source", "--yes"];
    story.crash_in(|story| drop(story.spillway.call(&command)));
    let is_gone = list(&story.spillway.json(&["status"])["sources"]).is_empty();
    assert_eq!(
        (is_gone, story.events_with("source source was dropped")),
        (point == ConfigurationStored, is_gone.into())
    );
    if !is_gone {
        story.spillway.ok(&command);
    }
    assert_eq!((story.pair.source.slots().len(), story.pair.source.publications().len()), (0, 0));

    // What is declared anew inherits nothing.
    story.pair.target.sql("truncate users, notes");
    story.pair.source.sql("update users set company = case id when 1 then '' end");
    story.spillway.ok(&APPLY);
    story.ends_whole("users", &[1]);
}

fn restore(point: Point) {
    let mut story = Story::running(point);
    story.spillway.ok(&["backup", "night.backup"]);
    story.spillway.stop(Signal::SIGKILL);
    fs::remove_dir_all(story.spillway.path("data/quarantine")).unwrap();
    story.spillway.arm(point);
    for code in [spillway_proto::crash::EXIT_CODE, 0] {
        story.spillway.call(&["restore", "night.backup", "--data-dir", "data", "--yes"]).exits(code);
    }
    story.spillway.start_again();
    story.ends_whole("users", &[2]);
    story.assert_never_refreshed();
}

fn lake(point: Point) {
    let (mut story, lake) = (Story::blank(point), Lake::embedded());
    story.spillway.write("spillway.toml", &Spillway::configuration(&story.pair.source, &lake.url, ""));
    story.spillway.ok(&APPLY);
    story.spillway.wait();
    story.crash_in(|story| {
        story.pair.source.sql("begin; delete from users where id = 1; insert into notes values (2, 'second'); commit");
        until("the commit", || story.spillway.has_crashed());
    });
    story.spillway.wait();
    assert_eq!([lake.column("users", "id"), lake.column("notes", "id")], ["2", "1 2"]);
    assert_eq!(story.spillway.ledger("public.notes"), "2 applied");
}
