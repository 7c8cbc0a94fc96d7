//! The console in a real browser: what somebody who was paged does with it.

mod guards;
mod outages;

use spillway_tests::{Browser, Pair, Signal, Spillway, list, text, until};

const UUID: &str = "9d41e6a7-25c8-4b3f-8e10-6f7a3b9c2d58";
const SHOP: &str = "
    create table users (id int primary key, name text, company_id text);
    create table orders (id int primary key, total numeric);
    insert into users values (1, 'Ada', null);
    insert into orders select n, n from generate_series(1, 50) n";
const FIX: &str = "def transform(table, rows):
    for row in rows:
        if table == \"public.users\" and (row[\"company_id\"] or \"\").strip() == \"\":
            row[\"company_id\"] = None
    return rows
";

/// Its target has made `company_id` a uuid.
fn shop() -> (Pair, Spillway) {
    let pair = Pair::new(SHOP).with_target("create table users (id int primary key, name text, company_id uuid)");
    let spillway = Spillway::run(&pair);
    spillway.assert_mirrors(&pair);
    (pair, spillway)
}

/// The one that `run` has printed.
fn printed_link(spillway: &Spillway) -> String {
    let link = || spillway.output().split_whitespace().find(|word| word.contains("/#sign-in=")).map(String::from);
    spillway_tests::until_some("`run` to print a link", link)
}

#[test]
fn a_blank_uuid_goes_from_alert_to_empty_quarantine() {
    let (pair, mut spillway) = shop();
    let browser = Browser::start();
    browser.open(&printed_link(&spillway));
    browser.until_shows(&["Nothing needs attention", "1 source · 1 subscription · 2 tables"]);

    pair.source.sql(
        "insert into users values (2, 'Grace', ''), (3, null, e'  \\t'), (4, 'NULL', 'n/a'), (5, 'Jim', 'none'), \
         (6, 'Edgar', null)",
    );
    browser.until_shows(&["Needs attention (1)", "4 rows quarantined", "CDC-4001 Column company_id is uuid"]);
    assert_eq!(browser.script("return document.title"), "(1) Spillway");
    browser.look("fleet");
    browser.click("Resolve");
    browser.until_shows(&["public.users column company_id", "CDC-4001", "\"\"empty string", "\"··→\"whitespace, 3"]);
    browser.click("Runbook");
    browser.until_shows(&["A blank may mean NULL", "spillway quarantine retry main -t public.users"]);
    browser.look("quarantine");
    browser.act("main", "Retry the group", "spillway quarantine retry main --table public.users --column company_id");
    browser.until_in(".notice", &["Still failing: 4 entries"]);
    browser.click("Dismiss");

    let id_of = |key: &str| {
        let entries = spillway.entries();
        text(&entries.iter().find(|entry| entry["key"]["id"] == key).unwrap()["id"]).to_owned()
    };
    let [nameless, edited, discarded] = ["3", "4", "5"].map(id_of);
    browser.click(&format!("Entry {nameless}"));
    browser.until_in("tr", &["name NULL"]);
    browser.go(&format!("subscriptions/main/quarantine/{edited}"));
    browser.until_in("tr", &["name \"NULL\""]);
    browser.until_in("tr.at-fault", &["company_id", "\"n/a\""]);
    browser.click_in("tr.at-fault", "Edit");
    browser.until_in(".note.warn", &["not the 32 hex digits"]);
    browser.fill("textarea", UUID);
    browser.until_shows(&["The edited row fits"]);
    browser.look("entry");
    browser.act(
        "main",
        "Retry with edits",
        &format!("spillway quarantine retry main {edited} --set company_id={UUID}"),
    );
    browser.until_shows(&["is closed: edited"]);
    browser.go(&format!("subscriptions/main/quarantine/{discarded}"));
    browser.until_shows(&["\"none\""]);
    browser.act("main", "Discard", &format!("spillway quarantine discard main {discarded}"));
    browser.click("Dismiss");

    browser.click("← All entries");
    browser.click("Fix with a transform");
    browser.until_shows(&["Quarantined: 2 rows 2 would apply", "empty string → NULL"]);
    browser.paste("textarea", &FIX.replace("= None", "= = None"));
    browser.until_in(".wrong[data-line='4'] .why", &[]);
    browser.look("transform-error");
    browser.paste("textarea", &FIX.replace("or \"\")", "or \"\", 1)[2]"));
    browser.until_shows(&["2 would fail"]);
    browser.until_in(".wrong[data-line='3'] .why", &[]);
    browser.paste("textarea", FIX);
    browser.until_shows(&["Quarantined: 2 rows 2 would apply", "Recent: "]);
    assert_eq!(browser.texts(".editor .keyword"), ["def", "for", "in", "if", "and", "or", "return"]);
    browser.look("transform");
    browser.click("Save and retry");
    browser.until_in(".notice", &["Saved. Applied 2 entries.", "spillway transform set main --file transform.py &&"]);
    browser.click("Quarantine");
    browser.until_shows(&["The quarantine is empty"]);
    browser.look("quarantine-empty");
    browser.click("Fleet");
    browser.until_shows(&["Nothing needs attention"]);

    // The repair and the session both outlive a restart with the same flags.
    spillway.restart(Signal::SIGKILL);
    pair.source.sql("insert into users values (7, 'Alan', ' ')");
    spillway.wait();
    let users =
        pair.target.sql("select string_agg(id || ':' || coalesce(company_id::text, '-'), ' ' order by id) from users");
    assert_eq!((users, spillway.entries().len()), (format!("1:- 2:- 3:- 4:{UUID} 6:- 7:-"), 0));
    browser.click("Events");
    browser.until_shows(&["subscription main was changed: transform by admin"]);
}

#[test]
fn a_parked_table_is_refreshed_and_a_stopped_subscription_started() {
    let (pair, spillway) = shop();
    let browser = Browser::on(&spillway);
    browser.go("subscriptions/main/policy");
    browser.until_in("tr", &["public.users", "quarantine default"]);
    browser.click_in("tr:nth-child(2) td[data-label=value]", "quarantine");
    browser.fill("#rule label:nth-of-type(2) select", "park");
    browser.act("#rule", "Set", "spillway policy set value park -s main -t public.users");
    browser.until_in("tr", &["public.users", "park subscription + table"]);
    browser.until_in("tr", &["public.orders", "quarantine default"]);
    browser.look("policy");
    browser.click("Dismiss");

    pair.source.sql("insert into users values (2, 'Grace', '')");
    spillway.until_parked("public.users");
    pair.source
        .sql("update users set company_id = null; delete from users where id = 1; delete from orders where id = 1");
    browser.click("Tables");
    browser.until_in("article", &["public.users is parked", "CDC-4001", "Why Spillway did not carry on"]);
    browser.until_in("tr", &["public.orders mirroring", "51 51 0 0 0 0 0"]);
    browser.look("tables");
    browser.click_in("article", "Differential refresh");
    browser.look("dialog");
    browser.press(Browser::ESCAPE);
    browser.act("article", "Differential refresh", "spillway table refresh main public.users --differential");
    browser.until_in("tr", &["public.users mirroring"]);
    spillway.assert_mirrors(&pair);

    browser.click("Dismiss");
    browser.go("policy");
    browser.act("main", "Clear", "spillway policy clear value -s main -t public.users");
    browser.until_in(".notice", &["The action is now quarantine"]);
    browser.look("rules");
    browser.click("Dismiss");
    spillway.set_policy("value", "stop");
    pair.source.sql("insert into users values (3, 'Jim', '')");
    browser.click("Fleet");
    browser.click("Resolve");
    browser.until_in("article", &["Stopped at public.users"]);
    browser.look("stopped");
    browser.act("article", "Park", "spillway table park main public.users");
    browser.act("main", "Start", "spillway subscription start main");
    pair.source.sql("delete from orders; delete from users where id = 3");
    browser.click("Dismiss");
    browser.until_in("article", &["public.users is parked"]);
    browser.act("article", "Refresh", "spillway table refresh main public.users");
    browser.until_in("h1", &["running"]);
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_restart_point_says_what_it_repeats_or_skips_before_it_is_set() {
    let (pair, spillway) = shop();
    pair.source.sql("insert into orders values (101, 1), (102, 2)");
    spillway.wait();
    let token = text(&spillway.status()["token"]).to_owned();
    pair.source.sql("insert into orders values (103, 3)");
    spillway.wait();
    spillway.ok(&["subscription", "stop", "main"]);
    pair.source.sql("insert into orders select n, n from generate_series(201, 205) n");
    spillway.until_pending("public.orders", 5);

    let browser = Browser::on(&spillway);
    browser.go("subscriptions/main/restart");
    browser.click("Earliest");
    browser.until_shows(&["3 changes will be applied again, and 0 skipped"]);
    browser.click("A token");
    browser.fill("input.wide", "nonsense");
    browser.until_in(".note.bad", &["nonsense"]);
    browser.fill("input.wide", &token);
    browser.until_shows(&["1 change will be applied again, and 0 skipped"]);
    browser.look("restart");
    browser.click("A time");
    browser.until_shows(&["will be applied again"]);
    browser.click("End of the log");
    browser.until_shows(&["0 changes will be applied again, and 5 skipped"]);
    assert_eq!(spillway.status()["revision"], 0);

    // What comes after the count was shown is not skipped with the rest.
    browser.click("Set the restart point");
    pair.source.sql("insert into orders values (301, 1)");
    browser.until_in("dialog", &["5 skipped", "spillway restart-point set main --end"]);
    browser.click_in("dialog", "Set the restart point");
    browser.until_in(".notice", &["revision 1"]);
    browser.act("main", "Start", "spillway subscription start main");
    spillway.wait();
    assert_eq!(
        pair.target.sql("select string_agg(id::text, ' ' order by id) from orders where id > 100"),
        "101 102 103 301"
    );
}

#[test]
fn the_keyboard_alone_stops_a_subscription_and_leaves_the_editor() {
    let (_pair, spillway) = shop();
    let browser = Browser::on(&spillway);
    let focused = || browser.script("const it = document.activeElement; return it.ariaLabel ?? it.innerText");
    let tab_to = |label: &str| {
        until(&format!("the focus to reach {label}"), || {
            browser.press(Browser::TAB);
            focused() == label
        })
    };
    for label in ["main", "Stop"] {
        tab_to(label);
        browser.press(Browser::ENTER);
    }
    browser.until_in("dialog", &["spillway subscription stop main"]);
    browser.press(Browser::ENTER);
    browser.until_in("h1", &["stopped"]);
    assert_eq!(spillway.status()["state"], "stopped");

    tab_to("Transform");
    browser.press(Browser::ENTER);
    browser.until_in(".editor", &[]);
    until("the editor to have the focus", || {
        browser.press(Browser::TAB);
        browser.script("return document.activeElement.tagName") == "TEXTAREA"
    });
    [Browser::ESCAPE, Browser::TAB].into_iter().for_each(|key| browser.press(key));
    assert_eq!(focused(), "Save");

    let background = || browser.script("return getComputedStyle(document.body).backgroundColor");
    browser.click("Theme: system");
    let light = background();
    browser.click("Theme: light");
    assert_ne!(background(), light);
}

#[test]
fn many_tables_are_drawn_a_page_at_a_time_with_the_troubled_first() {
    let pair = Pair::new(&String::from_iter((100..220).map(|n| format!("create table t{n} (id int primary key);"))));
    let spillway = Spillway::run(&pair);
    spillway.wait();
    spillway.ok(&["table", "park", "main", "public.t219"]);
    assert_eq!(list(&spillway.status()["tables"]).len(), 120);

    let browser = Browser::on(&spillway);
    browser.until_shows(&["120 tables", "public.t219 CDC-7012"]);
    browser.click("Resolve");
    browser.until_shows(&["Show more (50 of 120 shown)"]);
    assert_eq!(browser.texts("td:first-child")[..2], ["public.t219", "public.t100"]);
    browser.fill(".filter", "T20");
    until("the list to narrow", || browser.texts("td:first-child").len() == 10);
    browser.act("article", "Resume", "spillway table resume main public.t219");
    browser.until_in("h1", &["running"]);
}
