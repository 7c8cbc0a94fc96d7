//! Headless Chromium, driven over WebDriver. It reaches loopback and nothing else.

use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use nix::unistd::geteuid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::until::PATIENCE;
use crate::{Process, Spillway, list, scratch, text, until, until_some};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --remote-debugging-pipe";
const LAPTOP: (u32, u32) = (1366, 850);
const PHONE: (u32, u32) = (390, 844);

/// Dropping it fails the test if a script threw, or the content security policy had to step in.
pub struct Browser {
    client: reqwest::blocking::Client,
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";

    pub fn start() -> Browser {
        let (port, home) = (scratch::free_port(), scratch::folder());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
        let client = reqwest::blocking::Client::builder().no_proxy().timeout(2 * PATIENCE).build().unwrap();
        until("chromedriver to listen", || client.get(format!("http://127.0.0.1:{port}/status")).send().is_ok());
        let mut flags = Vec::from_iter(FLAGS.split_whitespace());
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Browser { client, session, _driver: driver, _home: home };
        let begun = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", text(&begun["sessionId"]));
        browser.resize(LAPTOP);
        browser
    }

    /// Signed in as the admin, on the fleet's page.
    pub fn on(spillway: &Spillway) -> Browser {
        let browser = Self::start();
        browser.open(spillway.ok(&["console"]).stdout.trim());
        browser.until_shows(&["Sign out"]);
        browser
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, String> {
        let response = self.client.post(format!("{}{path}", self.session)).json(&body).send();
        let value = response.and_then(|it| it.json::<Value>()).map_err(|error| error.to_string())?["value"].take();
        if value["error"].is_string() { Err(value["message"].to_string()) } else { Ok(value) }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// Such as `subscriptions/main/policy`.
    pub fn go(&self, page: &str) {
        self.script(&format!("location.hash = {}", json!(format!("#/{page}"))));
    }

    /// The body of a function. A promise that it returns is awaited.
    #[track_caller]
    pub fn script(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    /// That of each element, with every run of whitespace as one space.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("return [...document.querySelectorAll({})].map(it => it.innerText)", json!(selector));
        list(&self.script(&all)).iter().map(|it| Vec::from_iter(text(it).split_whitespace()).join(" ")).collect()
    }

    pub fn text(&self) -> String {
        self.texts("body").concat()
    }

    #[track_caller]
    pub fn until_shows(&self, phrases: &[&str]) {
        self.until_in("body", phrases);
    }

    /// Until one such element has all the phrases.
    #[track_caller]
    pub fn until_in(&self, selector: &str, phrases: &[&str]) {
        let has_all = |text: &String| phrases.iter().all(|phrase| text.contains(phrase));
        until(&format!("{phrases:?} in {selector}"), || self.texts(selector).iter().any(has_all));
    }

    /// Clicks the first button, link or choice that begins so, once it can be.
    #[track_caller]
    pub fn click(&self, label: &str) {
        self.click_in("body", label);
    }

    #[track_caller]
    pub fn click_in(&self, selector: &str, label: &str) {
        let find = format!(
            "return [...document.querySelectorAll({})].find(it => it.innerText.startsWith({}) && !it.disabled)",
            json!(format!("{selector} :is(button, a, label, summary)")),
            json!(label)
        );
        until_some(&format!("`{label}` to be clicked"), || self.to_element(&find, "click", json!({})));
    }

    /// Clicks an action, and then the same in its dialog, which must show `command`.
    #[track_caller]
    pub fn act(&self, selector: &str, label: &str, command: &str) {
        self.click_in(selector, label);
        self.until_in("dialog", &[command]);
        self.click_in("dialog", label);
        until("the dialog to close", || self.texts("dialog").is_empty());
    }

    /// Types over what the element holds, or picks that option of a list.
    #[track_caller]
    pub fn fill(&self, selector: &str, keys: &str) {
        let find =
            format!("const it = document.querySelector({}); it?.focus(); it?.select?.(); return it", json!(selector));
        until_some(&format!("typing into {selector}"), || self.to_element(&find, "value", json!({"text": keys})));
    }

    /// Replaces what the element holds, as a paste does.
    pub fn paste(&self, selector: &str, text: &str) {
        self.fill(selector, "");
        self.script("document.activeElement.select()");
        self.devtools("Input.insertText", json!({"text": text}));
    }

    pub fn press(&self, key: &str) {
        let strokes = json!([{"type": "keyDown", "value": key}, {"type": "keyUp", "value": key}]);
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}));
    }

    fn to_element(&self, find: &str, verb: &str, body: Value) -> Option<Value> {
        let found = self.script(find);
        let id = found.as_object()?.values().next()?.as_str()?;
        self.try_post(&format!("/element/{id}/{verb}"), body).ok()
    }

    fn resize(&self, (width, height): (u32, u32)) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    /// Checks that the page is no wider than a phone or a laptop. With `SPILLWAY_SCREENSHOTS` naming a folder, it
    /// leaves a picture of each there, the first in the dark theme.
    #[track_caller]
    pub fn look(&self, name: &str) {
        for (device, (width, height), scheme) in [("phone", PHONE, "dark"), ("laptop", LAPTOP, "light")] {
            self.resize((width, height));
            let size = self.script("const it = document.documentElement; return [it.scrollWidth, it.scrollHeight]");
            if let Some(folder) = std::env::var_os("SPILLWAY_SCREENSHOTS") {
                let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
                self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
                self.resize((width, size[1].as_u64().unwrap().min(2000) as u32));
                let picture = self.devtools("Page.captureScreenshot", json!({}));
                let bytes = base64::prelude::BASE64_STANDARD.decode(text(&picture["data"])).unwrap();
                std::fs::write(Path::new(&folder).join(format!("{name}-{device}.png")), bytes).unwrap();
            }
            assert!(size[0].as_u64() <= Some(width.into()), "{name} is {} wide on a {device}", size[0]);
        }
        self.resize(LAPTOP);
    }

    /// What has gone wrong in the page since the last call, apart from requests that failed.
    pub fn errors(&self) -> Vec<String> {
        let log = self.post("/se/log", json!({"type": "browser"}));
        list(&log).iter().filter(|line| line["source"] != "network").map(|line| line["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let read = json!({"script": "return document.body.innerText", "args": []});
        let Ok(page) = self.try_post("/execute/sync", read) else { return };
        let errors = self.errors();
        drop(self.client.delete(&self.session).send());
        match std::thread::panicking() {
            true => println!("--- the page\n{}\n{errors:#?}", text(&page)),
            false => assert_eq!(errors, [""; 0]),
        }
    }
}
