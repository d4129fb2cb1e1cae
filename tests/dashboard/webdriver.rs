//! As much of WebDriver as the tests need.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::http::fetch;
use crate::harness::{Process, dying_with_the_test, until};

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
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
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

    /// Clicks with the mouse, at this offset from the element's top left corner.
    pub(super) fn click(&self, selector: &str, [x, y]: [u32; 2]) {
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
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{element}/clear"), json!({}));
        self.post(&format!("/element/{element}/value"), json!({"text": text}));
    }

    /// What scripts, the content policy and failed requests have logged.
    pub(super) fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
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
