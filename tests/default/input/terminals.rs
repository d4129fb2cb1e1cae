//! A task's output may be someone else's, so it must not drive the terminal of whoever reads it.

use std::process::Stdio;

use crate::harness::terminal::Screen;
use crate::harness::{Cluster, string};

#[test]
fn logs_spell_out_escape_codes_on_a_terminal_and_pass_them_to_a_pipe() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit(r"$ printf 'out\033[2J\n'; printf 'err\033[2J\n' >&2");
    cluster.ok(&format!("job wait {job}"));
    let task = cluster.last_task();

    for line in [format!("task logs {}", string(&task["id"])), format!("job logs {job}")] {
        // Each stream is judged by itself, so one goes to the terminal and the other to a pipe.
        let run = |stdout: Stdio, stderr: Stdio| {
            let output = cluster.command(&line).stdout(stdout).stderr(stderr).output().unwrap();
            assert!(output.status.success(), "{line}: {output:?}");
            output
        };
        let (screen, device) = Screen::open();
        assert_eq!(run(device.into(), Stdio::piped()).stderr, b"err\x1b[2J\n", "{line}");
        assert_eq!(screen.text(), "out\\u{1b}[2J\r\n", "{line}");

        let (screen, device) = Screen::open();
        assert_eq!(run(Stdio::piped(), device.into()).stdout, b"out\x1b[2J\n", "{line}");
        assert_eq!(screen.text(), "err\\u{1b}[2J\r\n", "{line}");
    }
}
