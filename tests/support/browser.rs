//! Chromium, driven through ChromeDriver.

use std::os::unix::process::CommandExt;
use std::process::Command;

use base64::Engine;

use super::{Client, Process, Value, eventually, json, list, wait_until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    session: Client,
    driver: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", profile.path()).process_group(0);
        let driver = Process::spawn(command);
        let line = driver.line_with("started successfully on port ").await;
        let url = format!("http://127.0.0.1:{}", line.rsplit(' ').next().unwrap().trim_end_matches('.'));
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium's sandbox refuses to start as root.
        args.extend((Command::new("id").arg("-u").output().unwrap().stdout == b"0\n").then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "SEVERE" }, "unhandledPromptBehavior": "ignore" });
        let opened = Client::new(url.clone())
            .post("/session", json!({ "capabilities": { "alwaysMatch": wanted } }))
            .await
            .expect(200);
        let session = Client::new(format!("{url}/session/{}", opened["value"]["sessionId"].as_str().unwrap()));
        let browser = Self { session, driver, _profile: profile };
        browser.be(1280, 800, "light").await;
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        self.session.post(path, body).await.expect(200)["value"].take()
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        self.command("/goog/cdp/execute", json!({ "cmd": command, "params": params })).await
    }

    /// A screen of this size, in the `light` or the `dark`.
    pub async fn be(&self, width: u32, height: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false }),
        )
        .await;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        )
        .await;
    }

    /// Keeps the page from hearing from these URLs, as a slow network would.
    pub async fn hold_back(&self, patterns: &[&str]) {
        self.devtools("Network.enable", json!({})).await;
        self.devtools("Network.setBlockedURLs", json!({ "urls": patterns })).await;
    }

    pub async fn open(&self, url: &str) {
        self.command("/url", json!({ "url": url })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// Waits until an element that matches shows this text.
    pub async fn see(&self, selector: &str, text: &str) {
        let script = "return [...document.querySelectorAll(arguments[0])].some((e) => e.checkVisibility() && (e.innerText ?? e.textContent).includes(arguments[1]))";
        let look = async || {
            self.session.post("/execute/sync", json!({ "script": script, "args": [selector, text] })).await["value"]
                == true
        };
        wait_until(&format!("{selector} to show {text:?}"), look).await;
    }

    /// Tries until the element is there and takes it, as a live page may replace it meanwhile.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{selector} to take {action}"), async || {
            let found = self.session.post("/element", json!({ "using": "css selector", "value": selector })).await;
            let done = self
                .session
                .post(&format!("/element/{}/{action}", found["value"][ELEMENT].as_str()?), body.clone())
                .await;
            (done.code == 200).then_some(())
        })
        .await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({})).await;
        self.act(selector, "value", json!({ "text": text })).await;
    }

    pub async fn press(&self, key: &str) {
        let strokes = json!([{ "type": "keyDown", "value": key }, { "type": "keyUp", "value": key }]);
        self.command("/actions", json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": strokes }] })).await;
    }

    pub async fn confirm(&self) {
        self.command("/alert/accept", json!({})).await;
    }

    /// Script errors and breaches of the content security policy, since this was last asked.
    pub async fn errors(&self) -> Vec<Value> {
        list(&self.command("/se/log", json!({ "type": "browser" })).await)
            .iter()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }

    /// Saves the screen, if `HEDDLE_SCREENSHOTS` names a folder.
    pub async fn photograph(&self, name: &str) {
        if let Some(folder) = std::env::var_os("HEDDLE_SCREENSHOTS") {
            let picture = self.devtools("Page.captureScreenshot", json!({})).await;
            let bytes = base64::engine::general_purpose::STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
            std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
        }
    }
}

impl Drop for Browser {
    /// The driver leads a process group, which holds the browser.
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", r#"kill -s KILL -- "-$0""#, &self.driver.id().to_string()]).status();
    }
}
