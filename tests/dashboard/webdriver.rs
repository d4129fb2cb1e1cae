//! As much of WebDriver as the tests need.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::http::fetch;
use crate::harness::{Process, dying_with_the_test, until, until_eq};

pub(super) const TAB: char = '\u{e004}';
pub(super) const ENTER: char = '\u{e007}';
pub(super) const RIGHT: char = '\u{e014}';

pub(super) struct Browser {
    session: String,
    _driver: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub(super) fn open(url: &str) -> Self {
        assert!(
            std::env::var_os("OFFERD_SCREENSHOTS").is_some(),
            "run tests/dashboard/run, which keeps Chromium off the network"
        );
        let (mut command, profile) =
            (dying_with_the_test("chromedriver"), tempfile::tempdir().unwrap());
        command.arg("--port=0").env("HOME", profile.path()).env("TMPDIR", profile.path());
        let driver = Process::start(command);
        let port = until(|| {
            Some(
                driver
                    .stdout()
                    .split_once("successfully on port ")?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        });
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--window-size=1360,1150",
        ];
        let wanted = json!({"acceptInsecureCerts": true, "goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _profile: profile,
        };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.visit(url);
        browser
    }

    pub(super) fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    #[track_caller]
    pub(super) fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// An element's text as it is rendered, with single spaces. Empty if there is no such element.
    pub(super) fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?})?.innerText ?? ''"));
        text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub(super) fn until_shown(&self, selector: &str, part: &str) {
        until_eq(part, || {
            Some(self.text(selector)).filter(|text| !text.contains(part)).unwrap_or(part.into())
        });
    }

    pub(super) fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    /// Waits until the page has been fetched again twice, so that the first of those has been applied.
    pub(super) fn until_refreshed(&self) {
        let fetches = || {
            self.evaluate("performance.getEntriesByName(location.href, 'resource').length").as_u64()
        };
        let before = fetches().unwrap();
        until_eq(true, || fetches() >= Some(before + 2));
    }

    #[track_caller]
    pub(super) fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.find("css selector", selector)), json!({}));
    }

    /// Clicks the link that has just this text.
    #[track_caller]
    pub(super) fn follow(&self, text: &str) {
        self.post(&format!("{}/click", self.find("link text", text)), json!({}));
    }

    pub(super) fn press(&self, keys: impl IntoIterator<Item = char>) {
        let strokes = keys
            .into_iter()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    /// Opens a tab, and goes on in that.
    pub(super) fn open_tab(&self, url: &str) {
        let handle = self.post("/window/new", json!({"type": "window"}))["handle"].take();
        self.post("/window", json!({"handle": handle}));
        self.visit(url);
    }

    pub(super) fn sign_in(&self, access_file: &std::path::Path) {
        self.post(
            &format!("{}/value", self.find("css selector", "#access-file")),
            json!({"text": access_file}),
        );
        until_eq(1, || self.count("#sign-out"));
    }

    /// Calls a method of Chromium's own protocol.
    pub(super) fn command(&self, method: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": method, "params": parameters}))
    }

    pub(super) fn emulate(&self, width: u32, colours: &str) {
        let screen =
            json!({"width": width, "height": 1100, "deviceScaleFactor": 1, "mobile": false});
        self.command("Emulation.setDeviceMetricsOverride", screen);
        self.command(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": colours}]}),
        );
    }

    /// Waits for an element, and returns its path in WebDriver.
    #[track_caller]
    fn find(&self, using: &str, value: &str) -> String {
        let found = until(|| {
            self.post("/elements", json!({"using": using, "value": value})).get(0).cloned()
        });
        format!(
            "/element/{}",
            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    /// Clicks with the mouse, at this offset from the element's top left corner.
    pub(super) fn click_at(&self, selector: &str, [x, y]: [u32; 2]) {
        let corner = self.evaluate(&format!(
            "(e => (e.scrollIntoView(), e.getBoundingClientRect()))(document.querySelector({selector:?}))"
        ));
        let [x, y] = [("x", x), ("y", y)]
            .map(|(axis, offset)| corner[axis].as_f64().unwrap().ceil() as u32 + offset);
        let steps = json!([{"type": "pointerMove", "x": x, "y": y}, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]);
        self.post(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}),
        );
    }

    pub(super) fn fill(&self, selector: &str, text: &str) {
        let element = self.find("css selector", selector);
        self.post(&format!("{element}/clear"), json!({}));
        self.post(&format!("{element}/value"), json!({"text": text}));
    }

    /// What scripts, the content policy and failed requests have logged. A 503 only tells the script to ask again.
    pub(super) fn complaints(&self) -> Value {
        let mut log = self.post("/se/log", json!({"type": "browser"}));
        log.as_array_mut().unwrap().retain(|line| !line.to_string().contains("status of 503"));
        log
    }

    pub(super) fn screenshot(&self, name: &str) {
        let answer: Value =
            serde_json::from_str(&fetch(&format!("{}/screenshot", self.session), &[], None).1)
                .unwrap();
        let path = format!("{}/{name}.png", std::env::var("OFFERD_SCREENSHOTS").unwrap());
        std::fs::write(path, BASE64_STANDARD.decode(answer["value"].as_str().unwrap()).unwrap())
            .unwrap();
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let (status, text) =
            fetch(&format!("{}{path}", self.session), &[], Some(&body.to_string()));
        assert_eq!(status, 200, "{text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        _ = agent.delete(&self.session).call();
    }
}
