//! What the console must not allow: a viewer's changes, a link's second use, markup in data, and another origin.

use serde_json::{Value, json};
use spillway_tests::{Browser, Pair, Spillway, assert_mentions, text};

use super::{FIX, printed_link, shop};

const SESSION: &str = "localStorage.getItem('spillway.token')";

/// The last line of the answer, or why there is none. `token` is an expression.
fn call_from(browser: &Browser, origin: &str, name: &str, request: Value, token: &str) -> String {
    let script = format!(
        "const headers = {{'content-type': 'application/json', authorization: 'Bearer ' + {token}}};
         return fetch('{origin}/console/api/{name}', {{method: 'POST', headers, body: {}}})
             .then(answer => answer.text(), String)",
        json!(request.to_string())
    );
    text(&browser.script(&script)).into()
}

#[test]
fn a_viewer_can_change_nothing_and_sees_no_row_data() {
    let (pair, spillway) = shop();
    pair.source.sql("insert into users values (-987654321, 'Private Name', 'private-value')");
    spillway.wait();
    spillway.ok(&["table", "park", "main", "public.orders"]);
    let token = spillway.ok(&["token", "create", "eve", "--role", "viewer"]).stdout;
    let mut viewer = Spillway::idle();
    viewer.set_variable("SPILLWAY_TOKEN", token.trim());
    viewer.set_variable("SPILLWAY_CONTROLLER", spillway.address());
    let browser = Browser::on(&viewer);
    let (id, events) = (text(&spillway.entries()[0]["id"]).to_owned(), spillway.events().len());

    for (page, shown) in [
        ("", "public.orders is parked"),
        ("/quarantine", "hidden"),
        (&format!("/quarantine/{id}"), "This row is hidden"),
        ("/transform", "No preview"),
        ("/policy", "Set a rule"),
        ("/restart", "This needs the role operator"),
        ("/events", "CDC-4001"),
    ] {
        browser.go(&format!("subscriptions/main{page}"));
        browser.until_shows(&["eve · viewer · no row data", shown]);
        assert_eq!(browser.texts("button.action:enabled, fieldset:enabled, textarea:read-write"), [""; 0], "{page}");
        let markup = browser.script("return document.body.outerHTML").to_string().to_lowercase();
        assert!(!markup.contains("private") && !markup.contains("-987654321"), "{page}");
    }
    browser.go("subscriptions/main/quarantine");
    browser.until_shows(&["hidden"]);
    browser.look("viewer");

    // It is the controller that refuses, and not only the page.
    let main = json!({"subscription": "main"});
    let listed = call_from(&browser, "", "ControlService/ListQuarantine", main.clone(), SESSION);
    assert!(
        listed.contains("invalid_uuid") && !listed.contains("private") && !listed.contains("-987654321"),
        "{listed}"
    );
    for name in [
        "ControlService/StopSubscription",
        "ControlService/DiscardQuarantine",
        "ControlService/GetQuarantineEntry",
        "TransformService/PreviewTransform",
        "TransformService/SetTransform",
    ] {
        assert_mentions(&call_from(&browser, "", name, main.clone(), SESSION), &["\"code\":7"]);
    }
    assert_eq!(spillway.events().len(), events);

    spillway.ok(&["token", "revoke", "eve", "--yes"]);
    browser.until_shows(&["You are signed out", "revoked"]);
}

#[test]
fn a_link_signs_in_once_and_signing_out_ends_the_session() {
    let (_pair, spillway) = shop();
    let (link, browser) = (printed_link(&spillway), Browser::start());
    browser.open(&link);
    browser.until_shows(&["Sign out", "Fleet"]);
    assert_eq!(browser.script("return location.hash"), "#/");
    let session = browser.script(&format!("return {SESSION}")).to_string();

    browser.click("Sign out");
    browser.until_shows(&["Or give a token"]);
    assert_mentions(&call_from(&browser, "", "ControlService/GetStatus", json!({}), &session), &["\"code\":16"]);
    browser.open(&link);
    browser.until_shows(&["This link has been used"]);
    browser.look("sign-in");

    browser.fill("input", &format!("wrong{}", Browser::ENTER));
    browser.until_shows(&["The token is not this controller's"]);
    let token = spillway.ok(&["token", "create", "ann", "--role", "operator"]).stdout;
    browser.fill("input", &format!(" {} {}", token.trim(), Browser::ENTER));
    browser.until_shows(&["ann · operator", "Nothing needs attention"]);
}

#[test]
fn markup_in_names_and_values_stays_text() {
    let (table, column) = ("<img src=x onerror=alert(1)>'s", "<b>a=b</b>");
    let value = "</textarea><script>document.title='run'</script>";
    let create = |kind| format!("create table \"{table}\" (id text primary key, \"{column}\" {kind})");
    let pair = Pair::new(&create("text")).with_target(&create("uuid"));
    let spillway = Spillway::run(&pair);
    pair.source.sql(&format!("insert into \"{table}\" values ('<i>1</i>', $${value}$$)"));
    spillway.wait();
    let browser = Browser::on(&spillway);
    let entry = format!("subscriptions/main/quarantine/{}", text(&spillway.entries()[0]["id"]));

    for (page, shown) in [
        ("", &[table][..]),
        ("subscriptions/main", &[table, "Captured"]),
        ("subscriptions/main/quarantine", &[table, column, value, "<i>1</i>"]),
        ("subscriptions/main/transform", &[table, column, value, "Preview"]),
        ("subscriptions/main/policy", &[table, "In force"]),
        ("events", &[table, "What happened"]),
        ("subscriptions/%3Cb%3E%", &["There is no subscription <b>%"]),
        (&entry, &[table, column, value, "History"]),
    ] {
        browser.go(page);
        browser.until_shows(shown);
        assert_eq!(browser.texts("main :is(img, b, i, script)"), [""; 0], "{page}");
    }
    browser.look("markup");

    // The command that is shown does in a shell what the button would.
    browser.click_in("tr.at-fault", "Set NULL");
    browser.click("Retry with edits");
    let command = browser.texts("dialog .snippet code").concat();
    browser.press(Browser::ESCAPE);
    run_in_a_shell(&spillway, &format!("{command} --yes"));
    browser.until_shows(&["is closed: edited"]);
    browser.click("Tables");
    browser.click_in("tbody", "Park");
    run_in_a_shell(&spillway, &browser.texts("dialog .snippet code").concat());
    assert_eq!(spillway.table(&format!("public.{table}"))["state"], "parked");
}

fn run_in_a_shell(spillway: &Spillway, line: &str) {
    let words = std::process::Command::new("sh").args(["-c", &format!("printf '%s\\n' {line}")]).output().unwrap();
    spillway.ok(&Vec::from_iter(String::from_utf8(words.stdout).unwrap().lines().skip(1)));
}

#[test]
fn the_content_security_policy_stops_markup_inline_scripts_and_other_origins() {
    let ((_pair, spillway), other) = (shop(), site());
    let browser = Browser::on(&spillway);
    let fetched = browser.script("return performance.getEntriesByType('resource').map(it => new URL(it.name).host)");
    assert!(fetched.as_array().unwrap().iter().all(|host| host == spillway.address()), "{fetched}");
    assert_eq!(browser.errors(), [""; 0]);

    let attempts = format!(
        "const tried = (attempt) => Promise.try(attempt).then(() => 'allowed', (error) => error.name);
         return Promise.all([
             () => {{ document.body.innerHTML = '<b>' }},
             () => {{ document.createElement('script').text = '1' }},
             () => fetch('{other}', {{mode: 'no-cors'}}),
         ].map(tried))"
    );
    assert_eq!(browser.script(&attempts), json!(["TypeError", "TypeError", "TypeError"]));
    assert_mentions(&browser.errors().concat(), &["TrustedHTML", "TrustedScript", "connect-src"]);
}

/// An empty page with no policy of its own, on another port of the same host, where cookies would be shared.
fn site() -> String {
    use std::io::{Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let serve = |mut socket: std::net::TcpStream| {
        socket
            .read(&mut [0; 4096])
            .and_then(|_| socket.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>"))
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(std::thread::spawn(move || serve(it))))
    });
    url
}

#[test]
fn another_origin_cannot_make_the_browser_act() {
    let (_pair, spillway) = shop();
    let (browser, console) = (Browser::on(&spillway), format!("http://{}", spillway.address()));
    let (session, events) = (browser.script(&format!("return {SESSION}")).to_string(), spillway.events().len());
    browser.open(&site());
    assert_eq!(browser.script(&format!("return [document.cookie, {SESSION}]")), json!(["", null]));

    // Even with the session's secret, which it has no way to learn.
    let main = json!({"subscription": "main"});
    assert_mentions(
        &call_from(&browser, &console, "ControlService/StopSubscription", main.clone(), &session),
        &["TypeError"],
    );
    browser.script(&format!(
        "const blind = {{method: 'POST', mode: 'no-cors', credentials: 'include'}};
         const frame = Object.assign(document.createElement('iframe'), {{src: '{console}/'}});
         return Promise.allSettled([
             fetch('{console}/console/api/ControlService/StopSubscription', {{...blind, body: '{main}'}}),
             fetch('{console}/spillway.v1.ControlService/StopSubscription', {{...blind, body: '\\0\\0\\0\\0\\x06\\n\\x04main'}}),
             new Promise((loaded) => {{ frame.onload = loaded; document.body.append(frame) }}),
         ])"
    ));
    assert_mentions(&browser.errors().concat(), &["CORS", "frame-ancestors"]);
    assert_eq!((text(&spillway.status()["state"]), spillway.events().len()), ("running", events));

    browser.open(&console);
    assert_mentions(&call_from(&browser, "", "ControlService/StopSubscription", main, SESSION), &["\"code\":0"]);
    assert_eq!(spillway.status()["state"], "stopped");
}

#[test]
fn saving_does_not_overwrite_a_transform_that_somebody_else_has_saved() {
    let (_pair, spillway) = shop();
    let browser = Browser::on(&spillway);
    browser.go("subscriptions/main/transform");
    browser.paste("textarea", "def transform(table, rows):\n    return [None for row in rows]\n");

    spillway.write("fix.py", FIX);
    spillway.ok(&["transform", "set", "main", "--file", "fix.py"]);
    browser.until_shows(&["Somebody has saved another transform"]);
    browser.click("Save");
    browser.until_in(".notice", &["has changed since you read it"]);
    browser.click("Drop my changes");
    browser.until_shows(&["This is the transform in force"]);
    assert_eq!(browser.script("return document.querySelector('textarea').value"), FIX);

    spillway.write("fix.py", "def transform(");
    spillway.call(&["transform", "set", "main", "--file", "fix.py"]).exits(2).mentions(&["fix.py line 1"]);
}
