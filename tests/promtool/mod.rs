//! The metrics and the shipped alerts, checked by Prometheus's own tool. `tests/promtool/run` runs this.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::harness::metrics::scrape;
use crate::harness::workloads::contested;

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_metrics_and_the_alerts() {
    let promtool = |arguments: &[&str], input: &str| {
        let mut command = Command::new("promtool");
        command
            .args(arguments)
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
            .stdin(Stdio::piped());
        let mut child = command.spawn().expect("promtool is missing: install Debian's prometheus");
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        assert!(child.wait().unwrap().success(), "promtool {arguments:?}");
    };
    let text = scrape(contested().master.as_ref().unwrap());
    promtool(&["check", "metrics"], &text);
    promtool(&["check", "rules", "deploy/alerts.yml"], "");
    promtool(&["test", "rules", "tests/promtool/alerts.yml"], "");
}
