//! Crashes between two of Kafka's transactions.

use spillway_proto::crash::Point;
use spillway_tests::{Kafka, Relay, Spillway, until};

use super::{APPLY, Story};

/// With the prefix of its topics.
fn blank(point: Point, settings: &str) -> (Story, String) {
    let (story, (prefix, url)) = (Story::blank(point), Kafka::shared().target());
    let target = format!("{url}&partitions=1{settings}");
    story.spillway.write("spillway.toml", &Spillway::configuration(&story.pair.source, &target, ""));
    (story, prefix)
}

#[track_caller]
fn assert_read_back(story: &Story, prefix: &str) {
    story.spillway.wait();
    story.pair.source.assert_read_back(&[], |schema, table| Kafka::shared().rows(prefix, schema, table));
}

pub fn first_load(point: Point) {
    let (mut story, prefix) = blank(point, "");
    story.crash_in_command(&APPLY);
    assert_read_back(&story, &prefix);
    assert_eq!(["users", "notes"].map(|table| Kafka::shared().count(&format!("{prefix}.public.{table}"))), [2, 1]);
}

/// The source falls silent in the middle of a table, and some rows that were sent are deleted before the next attempt.
pub fn load_in_parts(point: Point) {
    let (mut story, prefix) = blank(point, "&transaction_timeout=16s");
    story
        .pair
        .source
        .sql("truncate users; insert into notes select n, repeat('x', 1500) from generate_series(2, 8000) n");
    let (relay, url) = Relay::to_database(&story.pair.source);
    let declared = std::fs::read_to_string(story.spillway.path("spillway.toml")).unwrap();
    story.spillway.write("spillway.toml", &declared.replace(&story.pair.source.url(), &url));
    relay.pause_after(10 << 20);
    story.spillway.arm(point);
    story.spillway.ok(&APPLY);
    story.spillway.until_crashed();

    // The broker answers a commit before consumers can see it.
    let has_rows = || Kafka::shared().count(&format!("{prefix}.public.notes")) > 0;
    until("consumers to see just what was committed", || has_rows() == (point == Point::PartCommitted));
    story.pair.source.sql("delete from notes where id > 3");
    relay.spare();
    story.spillway.start_again();
    assert_read_back(&story, &prefix);
}

pub fn drop_subscription(point: Point) {
    let (mut story, prefix) = blank(point, "");
    story.spillway.ok(&APPLY);
    story.spillway.wait();
    story.crash_in_command(&["subscription", "drop", "main", "--yes"]);

    // A claim that was left would keep a subscription of another name from the topics.
    let declared = std::fs::read_to_string(story.spillway.path("spillway.toml")).unwrap();
    story.spillway.write("spillway.toml", &declared.replace("subscriptions.main", "subscriptions.next"));
    story.pair.source.sql("delete from users where id = 1");
    story.spillway.ok(&APPLY);
    story.spillway.wait_for("next");
    story.pair.source.assert_read_back(&[], |schema, table| Kafka::shared().rows(&prefix, schema, table));
}
