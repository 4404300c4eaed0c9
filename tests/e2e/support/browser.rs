//! A real Chromium, driven through its DevTools protocol over a pipe. It exits when the pipe closes.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use super::wait_until;

const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    // Its sandbox needs privileges that containers lack, and it loads only the hub.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--ignore-certificate-errors",
    "--no-proxy-server",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    _process: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    session: Value,
    last_message_id: u64,
    /// Script errors and violations of the content security policy.
    pub errors: Vec<String>,
}

fn find_chromium() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let names = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
    let on_path = std::env::split_paths(&path).flat_map(|directory| names.map(|name| directory.join(name)));
    let mut candidates = on_path.chain(["/Applications/Google Chrome.app/Contents/MacOS/Google Chrome".into()]);
    let found = std::env::var_os("CHROMIUM").map(PathBuf::from).or_else(|| candidates.find(|path| path.is_file()));
    found.expect(
        "the dashboard's tests need a browser: run `apt-get install chromium`, or set CHROMIUM to Chrome's path",
    )
}

impl Browser {
    pub async fn start(directory: &Path) -> Self {
        let mut command = Command::new("sh");
        // Chromium reads from descriptor 3 and writes to 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 0</dev/null 1>&2"#]).arg(find_chromium()).args(FLAGS);
        command.arg(format!("--user-data-dir={}", directory.join("browser").display()));
        let log = std::fs::File::create(directory.join("browser.log")).unwrap();
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let stdin = process.stdin.take().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { _process: process, stdin, stdout, session: Value::Null, last_message_id: 0, errors: Vec::new() };
        let tab = browser.call_method("Target.createTarget", json!({"url": "about:blank"})).await["targetId"].take();
        browser.session = browser.call_method("Target.attachToTarget", json!({"targetId": tab, "flatten": true})).await
            ["sessionId"]
            .take();
        for domain in ["Log.enable", "Runtime.enable"] {
            browser.call_method(domain, json!({})).await;
        }
        browser.resize(1280, 500).await;
        browser
    }

    /// Calls a DevTools method. Returns null on an error, as during a navigation.
    async fn call_method(&mut self, method: &str, params: Value) -> Value {
        self.last_message_id += 1;
        let mut message = json!({"id": self.last_message_id, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.stdin.write_all(format!("{message}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            let read = tokio::time::timeout(super::WAIT_TIMEOUT, self.stdout.read_until(0, &mut bytes)).await;
            assert!(read.is_ok() && bytes.pop() == Some(0), "the browser did not respond to {method}; see browser.log");
            let mut response: Value = serde_json::from_slice(&bytes).unwrap();
            if response["id"] == self.last_message_id {
                return response["result"].take();
            }
            if response["method"] == "Runtime.exceptionThrown" || response["params"]["entry"]["source"] == "security" {
                self.errors.push(response["params"].to_string());
            }
        }
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call_method("Emulation.setDeviceMetricsOverride", metrics).await;
    }

    pub async fn evaluate_script(&mut self, script: &str) -> Value {
        self.call_method("Runtime.evaluate", json!({"expression": script, "returnByValue": true})).await["result"]["value"]
            .clone()
    }

    pub async fn wait_until(&mut self, script: &str) {
        let script = format!("({script}) ? true : location.href + ' ' + document.body.innerText");
        wait_until(&script, async || self.evaluate_script(&script).await, |result| *result == true).await;
    }

    pub async fn wait_for_text(&mut self, text: &str) {
        self.wait_until(&format!(
            "document.readyState == 'complete' && document.body.innerText.includes({})",
            json!(text)
        ))
        .await;
    }

    pub async fn open(&mut self, url: &str) {
        self.evaluate_script("window.isOld = true").await;
        self.call_method("Page.navigate", json!({"url": url})).await;
        self.wait_until("!window.isOld && document.readyState == 'complete'").await;
    }

    /// Follows the first link, or presses the first button, that matches `selector` and has `text` in it.
    pub async fn click(&mut self, selector: &str, text: &str) {
        let find = format!(
            "[...document.querySelectorAll({})].find(element => element.innerText.includes({}))",
            json!(selector),
            json!(text)
        );
        let click = format!("(element => element && (window.isOld = true, element.click(), true))({find})");
        wait_until(
            &format!("{selector} with {text}"),
            async || self.evaluate_script(&click).await,
            |done| *done == true,
        )
        .await;
        self.wait_until("!window.isOld && document.readyState == 'complete'").await;
    }

    /// Dispatches a key event for each character of `keys`; `\r` is Enter.
    pub async fn type_keys(&mut self, keys: &str) {
        for key in keys.chars() {
            let name = if key == '\r' { "Enter".into() } else { key.to_string() };
            self.call_method("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": name, "text": key})).await;
        }
    }
}
