//! The console with nothing to show, with its controller away, and in a cluster.

use spillway_tests::{Browser, Cluster, Pair, Signal, Spillway};

use super::{SHOP, shop};

#[test]
fn it_says_when_it_is_disconnected_and_misses_no_event() {
    let (_pair, mut spillway) = shop();
    let browser = Browser::on(&spillway);
    browser.go("subscriptions/main/events");
    browser.until_shows(&["subscription main was added"]);
    spillway.ok(&["table", "park", "main", "public.orders"]);
    browser.until_in("tbody tr", &["public.orders", "parked"]);
    browser.look("events");

    spillway.stop(Signal::SIGKILL);
    browser.until_in("[role=alert]", &["Disconnected from the controller", "What you see is from"]);
    assert_eq!(browser.texts("button.action:disabled"), ["Stop"]);
    browser.look("disconnected");

    spillway.start_again();
    spillway.ok(&["table", "resume", "main", "public.orders"]);
    spillway.wait();
    let events = || spillway.json(&["events", "main"]).as_array().unwrap().len();
    spillway_tests::until("each event to be there once", || browser.texts("tbody tr").len() == events());
    spillway_tests::until("the banner to go", || browser.texts("[role=alert]").is_empty());
}

#[test]
fn over_tls_it_shows_an_empty_fleet_and_then_a_source_with_no_agent() {
    let mut spillway = Spillway::idle();
    spillway.start(&["controller", "--tls"]);
    spillway.ok(&["console"]).mentions(&["https://127.0.0.1:"]);
    let browser = Browser::on(&spillway);
    browser.until_shows(&["Nothing is declared yet"]);
    browser.look("fleet-empty");

    spillway.declare_for_agent("");
    browser.until_in("article", &["Source source", "no agent"]);
    browser.go("subscriptions/none");
    browser.until_shows(&["There is no subscription none"]);
}

#[test]
fn a_link_from_one_controller_works_at_another_that_does_not_run_the_source() {
    let (cluster, pair) = (Cluster::start(None), Pair::new(SHOP));
    let first = &cluster.controllers[0];
    first.write("spillway.toml", &pair.configuration());
    first.ok(&["apply", "-f", "spillway.toml"]);
    first.assert_mirrors(&pair);
    let owner = cluster.owner("source");
    let (owner, other) = (&cluster.controllers[owner], &cluster.controllers[(owner + 1) % cluster.controllers.len()]);

    let browser = Browser::start();
    browser.open(&owner.ok(&["console"]).stdout.trim().replace(owner.address(), other.address()));
    browser.until_shows(&["2 tables"]);
    browser.click("main");
    browser.act("tbody", "Park", "spillway table park main public.orders");
    browser.until_shows(&["public.orders is parked"]);
    assert_eq!(owner.table("public.orders")["state"], "parked");
}
