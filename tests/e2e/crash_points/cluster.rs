//! Crashes between a controller's disk and what a cluster shares.

use std::fs;

use spillway_proto::crash::Point::{self, *};
use spillway_tests::{Cluster, Etcd, Pair, Signal};

use super::{APPLY, SOURCE, Story, TARGET};

/// The disk is lost too, so only the object store has what came before the point.
pub fn batch(point: Point) {
    let mut cluster = Cluster::idle(1, Etcd::start(), None);
    cluster.controllers[0].heed_crash_points();
    cluster.start_all(&[]);
    let (pair, spillway) = (Pair::new(SOURCE).with_target(TARGET), cluster.controllers.remove(0));
    let mut story = Story { spillway, pair, point };
    story.declare_with("");
    story.spillway.ok(&APPLY);
    assert_eq!(story.spillway.quarantined(), ["2 invalid_uuid"]);

    story.spillway.arm(point);
    story.pair.source.sql(super::BATCH);
    story.spillway.until_crashed();
    fs::remove_dir_all(story.spillway.path("data")).unwrap();
    story.spillway.start_again();

    story.spillway.wait();
    assert_eq!(story.spillway.ledger("public.users"), "3 applied, 2 quarantined");
    story.ends_whole("users", &[3]);
    story.assert_never_refreshed();
}

#[test]
fn what_was_only_on_the_lost_disk_is_done_again() {
    [LogSynced, QuarantinePrepared].into_iter().for_each(batch);
}

pub fn import(point: Point) {
    let (mut story, mut cluster) = (Story::running(point), Cluster::idle(1, Etcd::start(), None));
    story.spillway.stop(Signal::SIGTERM);
    story.spillway.arm(point);
    let [etcd, store] = cluster.options();
    for code in [spillway_proto::crash::EXIT_CODE, 0] {
        story.spillway.call(&["cluster", "import", "--data-dir", "data", &etcd, &store, "--yes"]).exits(code);
        story.spillway.try_start(&["controller"]).exits(1).mentions(&["has moved into a cluster"]);
    }
    cluster.start_all(&[]);
    assert_eq!(cluster.client.quarantined(), ["2 invalid_uuid"]);
}
