//! A private cluster, and running `offerd` commands against it.
//!
//! Daemons started with `--tethered` stop when their standard input closes, and take their tasks
//! with them. So even a test that is killed leaves no process behind.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use offerd_client::{Access, Client};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::machine::Turn;
use super::process::{Outcome, Process, dying_with_the_test};
use super::wait::until_eq;

/// A master, its agents and a temporary folder. The fields are dropped in this order, so the
/// daemons have ended before their folder is removed.
pub(crate) struct Cluster {
    pub(crate) agents: Vec<Process>,
    pub(crate) master: Option<Process>,
    pub(crate) address: String,
    /// The binary that commands run.
    pub(crate) program: String,
    /// More variables for every command.
    pub(crate) variables: Vec<(&'static str, String)>,
    folder: TempDir,
    _turn: Turn,
}

impl Cluster {
    /// A data folder, and no daemon yet.
    pub(crate) fn unstarted() -> Self {
        Self {
            agents: Vec::new(),
            master: None,
            address: "127.0.0.1:0".into(),
            program: env!("CARGO_BIN_EXE_offerd").into(),
            variables: Vec::new(),
            folder: TempDir::new().unwrap(),
            _turn: Turn::shared(),
        }
    }

    /// A master and `count` connected agents, named `agent-0` and up. `revoke-after` is 200 ms.
    pub(crate) fn with_agents(count: usize, resources: &str) -> Self {
        let mut cluster = Self::unstarted();
        cluster.start_master();
        cluster.ok("config set revoke-after 200ms");
        cluster.agents = (0..count)
            .map(|index| {
                cluster.start_agent(&format!("agent-{index} --tethered --resources {resources}"))
            })
            .collect();
        cluster.until_connected(count);
        cluster
    }

    /// Starts a master, at the address of the last one if there was one.
    pub(crate) fn start_master(&mut self) {
        self.start_master_with("");
    }

    pub(crate) fn start_master_with(&mut self, flags: &str) {
        let master =
            self.start(&format!("master start --tethered --listen {} {flags}", self.address));
        until_eq("ready\n", || master.stdout());
        self.master = Some(master);
        self.address = self.access().masters[0].to_string();
    }

    pub(crate) fn kill_master(&mut self) {
        self.master.take().unwrap().end_with(Signal::KILL);
    }

    pub(crate) fn restart_master(&mut self) {
        self.kill_master();
        self.start_master();
    }

    /// Takes a backup, kills the master, and starts one on a store that has only what the backup had.
    pub(crate) fn restart_from_backup(&mut self) {
        let backup = self.path("backup").display().to_string();
        self.ok(&format!("master backup {backup}"));
        self.kill_master();
        fs::remove_file(self.path("data/store.redb")).unwrap();
        self.ok(&format!("master restore {backup}"));
        self.start_master();
    }

    /// `line` is the agent's name, and then any flags.
    pub(crate) fn start_agent(&self, line: &str) -> Process {
        self.start(&format!("agent start --name {line}"))
    }

    #[track_caller]
    pub(crate) fn until_connected(&self, agents: usize) {
        until_eq(agents, || {
            self.list("agent").iter().filter(|agent| agent["connected"] == true).count()
        });
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).unwrap();
        self.path(name).display().to_string()
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn access(&self) -> Access {
        Access::load(self.path("data/operator.access")).unwrap()
    }

    pub(crate) async fn client(&self) -> Client {
        Client::connect(self.access()).await.unwrap()
    }

    /// `line` is split at spaces, but what follows ` $ ` is a script for `sh -c`. The script finds a
    /// folder that it shares with the test in `$T`.
    pub(crate) fn command(&self, line: &str) -> Command {
        let (words, script) =
            line.split_once(" $ ").map_or((line, None), |(words, script)| (words, Some(script)));
        let mut command = dying_with_the_test(&self.program);
        command.args(words.split_whitespace());
        if let Some(script) = script {
            command
                .arg("--env")
                .arg(format!("T={}", self.folder.path().display()))
                .args(["--", "sh", "-c", script]);
        }
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("OFFERD_")) {
            command.env_remove(name);
        }
        command.env("OFFERD_DATA_DIR", self.path("data")).envs(self.variables.clone());
        command.env("TMPDIR", self.folder.path()).env("SECRET_OF_THE_AGENT", "1");
        command
    }

    pub(crate) fn start(&self, line: &str) -> Process {
        Process::start(self.command(line))
    }

    /// Runs a command in the test's folder, so that it can name files there by relative paths.
    #[track_caller]
    pub(crate) fn here(&self, line: &str) -> Outcome {
        let mut command = self.command(line);
        command.current_dir(self.path(""));
        Process::start(command).wait()
    }

    #[track_caller]
    pub(crate) fn offerd(&self, line: &str) -> Outcome {
        self.start(line).wait()
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.offerd(line).succeeded()
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Submits a detached job. `line` is what follows `run --detach`. Returns the job's id.
    #[track_caller]
    pub(crate) fn submit(&self, line: &str) -> String {
        self.ok(&format!("run --detach {line}")).trim_end().to_owned()
    }
}
