//! The manual's pipelines, on agents that are kept apart as machines are. `tests/pipelines/run` runs these.

mod guide;
mod s3;
mod torch;

use std::path::Path;
use std::process::Command;

use crate::harness::{Cluster, dying_with_the_test};

/// The blocks of code in one language that a page has.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.filter(|(own, _)| *own == language).map(|(_, code)| code).collect()
}

/// A shell as a user of the cluster has it, in the folder `home`. Its `python3` is Debian's.
fn shell(cluster: &Cluster, script: &str) -> Command {
    assert!(std::env::var_os("OFFERD_WEED").is_some(), "these are run by tests/pipelines/run");
    std::fs::create_dir_all(cluster.path("home")).unwrap();
    let (mut shell, programs) =
        (dying_with_the_test("sh"), Path::new(&cluster.program).parent().unwrap());
    shell.args(["-ec", script]).current_dir(cluster.path("home")).env_clear();
    shell.env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", programs.display()));
    shell.env("OFFERD_ACCESS", cluster.path("data/operator.access")).env("T", cluster.path(""));
    shell
}
