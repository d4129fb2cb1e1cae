//! A private cluster. Its daemons stop when their standard input closes, and take their tasks with
//! them, so even a test that is killed leaves no process behind.

use std::cell::Cell;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use offerd_client::{Access, Client, Event, Framework};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Only ever reached by a test that is failing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A script that runs until the file `go` is there. It also ends if the test has gone, for an agent that is not tethered.
pub(crate) const UNTIL_GO: &str =
    "echo $$ >> $T/pid$OFFERD_TASK_INDEX; until test -e $T/go || ! test -d $T; do sleep 0.05; done";

/// A script that leaves what [`Cluster::marks`] reads.
pub(crate) const MARK: &str = "echo $OFFERD_TASK_INDEX >> $T/marks";

/// Waits until `look` gives `goal`.
#[track_caller]
pub(crate) fn until_eq<T: PartialEq<G> + Debug, G: Debug>(goal: G, look: impl FnMut() -> T) {
    within(PATIENCE, goal, look);
}

#[track_caller]
pub(crate) fn within<T: PartialEq<G> + Debug, G: Debug>(
    patience: Duration,
    goal: G,
    mut look: impl FnMut() -> T,
) {
    let (start, deadline) = (Instant::now(), Instant::now() + patience);
    loop {
        let seen = look();
        if seen == goal {
            return;
        }
        assert!(Instant::now() < deadline, "waited for {goal:?}, and last saw {seen:?}");
        // What takes long is not slowed down by being looked at.
        std::thread::sleep(Duration::from_millis(20) + start.elapsed().min(PATIENCE) / 50);
    }
}

#[track_caller]
pub(crate) fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    until_eq(true, || {
        found = look();
        found.is_some()
    });
    found.unwrap()
}

/// The first event that `choose` takes.
pub(crate) async fn next_where<T>(
    framework: &mut Framework,
    mut choose: impl FnMut(Event) -> Option<T>,
) -> T {
    let chosen = async {
        loop {
            if let Some(chosen) = choose(framework.next().await.unwrap()) {
                return chosen;
            }
        }
    };
    tokio::time::timeout(PATIENCE, chosen).await.expect("the event never came")
}

pub(crate) fn own_user() -> String {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name
}

pub(crate) fn is_alive(pid: i32) -> bool {
    procfs::process::Process::new(pid)
        .and_then(|process| process.stat())
        .is_ok_and(|stat| stat.state != 'Z')
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// Checks for one line of error that has all of `parts`.
    #[track_caller]
    pub(crate) fn failed(&self, code: i32, parts: &[&str]) {
        let one_line = self.stderr.starts_with("error: ")
            && self.stderr.lines().count() == 1
            && self.stdout.is_empty();
        assert!(
            self.code == code && one_line && parts.iter().all(|part| self.stderr.contains(part)),
            "{self:?}"
        );
    }
}

/// A process, which is ended when this is dropped.
pub(crate) struct Process {
    child: Child,
    output: [NamedTempFile; 2],
}

impl Process {
    pub(crate) fn start(mut command: Command) -> Self {
        let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::piped())
            .stdout(output[0].reopen().unwrap())
            .stderr(output[1].reopen().unwrap());
        Self { child: command.spawn().unwrap(), output }
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub(crate) fn stdout(&self) -> String {
        read(self.output[0].path())
    }

    pub(crate) fn stderr(&self) -> String {
        read(self.output[1].path())
    }

    pub(crate) fn signal(&self, signal: Signal) -> &Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Outcome {
        let status = until(|| self.child.try_wait().unwrap());
        Outcome {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    #[track_caller]
    pub(crate) fn end_with(&mut self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- standard error of process {}:\n{}", self.pid(), self.stderr());
        }
        // Twice, which makes `offerd run` give up at once.
        for _ in 0..200 {
            if self.child.try_wait().unwrap().is_some() {
                return;
            }
            self.signal(Signal::TERM).signal(Signal::CONT);
            std::thread::sleep(Duration::from_millis(25));
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub(crate) fn dying_with_the_test(program: &str) -> Command {
    let mut command = Command::new(program);
    #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
    // SAFETY: it is one system call.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
    };
    command
}

fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    File::open(path).unwrap().read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Every cluster has a share of this, and a test that needs idle cpus has all of it.
static MACHINE: RwLock<()> = RwLock::new(());
thread_local!(static HAS_MACHINE: Cell<bool> = const { Cell::new(false) });

/// Only a test's first turn takes the lock, or it could wait for itself.
#[expect(dead_code, reason = "the guards are only held")]
pub(crate) enum Turn {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
    Again,
}

impl Turn {
    /// Waits until no other test has a cluster, and keeps them out.
    pub(crate) fn alone() -> Self {
        assert!(!HAS_MACHINE.replace(true), "it comes before the test's first cluster");
        Self::Alone(MACHINE.write().unwrap_or_else(PoisonError::into_inner))
    }

    fn shared() -> Self {
        if HAS_MACHINE.replace(true) {
            Self::Again
        } else {
            Self::Shared(MACHINE.read().unwrap_or_else(PoisonError::into_inner))
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_MACHINE.set(matches!(self, Self::Again) && HAS_MACHINE.get());
    }
}

/// The fields are dropped in this order.
pub(crate) struct Cluster {
    pub(crate) agents: Vec<Process>,
    pub(crate) master: Option<Process>,
    pub(crate) address: String,
    /// The binary that commands run.
    pub(crate) program: String,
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
            folder: TempDir::new().unwrap(),
            _turn: Turn::shared(),
        }
    }

    /// With `revoke-after` short.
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

    /// `line` is the name, and then any flags.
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
        command.env("OFFERD_DATA_DIR", self.path("data"));
        command.env("TMPDIR", self.folder.path()).env("SECRET_OF_THE_AGENT", "1");
        command
    }

    pub(crate) fn start(&self, line: &str) -> Process {
        Process::start(self.command(line))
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

    #[track_caller]
    pub(crate) fn list(&self, noun: &str) -> Vec<Value> {
        self.json(&format!("{noun} list")).as_array().unwrap().clone()
    }

    /// One field of each, as text.
    #[track_caller]
    pub(crate) fn column(&self, noun: &str, field: &str) -> Vec<String> {
        let text = |item: &Value| {
            item[field].as_str().map_or_else(|| item[field].to_string(), String::from)
        };
        self.list(noun).iter().map(text).collect()
    }

    /// Makes a credential. `line` is its name and then any flags. Returns the flag that uses it.
    #[track_caller]
    pub(crate) fn credential(&self, line: &str) -> String {
        let file = self.path(&format!("{}.access", line.split(' ').next().unwrap()));
        self.ok(&format!("access create {line} --out {}", file.display()));
        format!("--access {}", file.display())
    }

    /// As [`Cluster::credential`], for a team with the role of its name. Its tasks run as the test's own user.
    #[track_caller]
    pub(crate) fn team(&self, name: &str) -> String {
        self.credential(&format!("{name} --role {name} --user {}", own_user()))
    }

    pub(crate) fn access_of(&self, name: &str) -> Access {
        Access::load(self.path(&format!("{name}.access"))).unwrap()
    }

    /// The running tasks of each role.
    pub(crate) fn running<const N: usize>(&self, roles: [&str; N]) -> [usize; N] {
        let tasks = self.list("task");
        roles.map(|role| {
            tasks.iter().filter(|task| task["role"] == role && task["state"] == "running").count()
        })
    }

    /// Waits for the one task that is running, and returns its id.
    #[track_caller]
    pub(crate) fn only_task(&self) -> String {
        until(|| match &self.list("task")[..] {
            [task] if task["state"] == "running" => Some(task["id"].as_str().unwrap().to_owned()),
            _ => None,
        })
    }

    /// Waits for a task to write a whole line to a file in `$T`, and reads it as a number.
    #[track_caller]
    pub(crate) fn number_in(&self, name: &str) -> i32 {
        until(|| fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.parse().ok())
    }

    /// How the task that was launched last stands.
    pub(crate) fn last_task(&self) -> Value {
        self.json("task list --all").as_array().unwrap().last().unwrap().clone()
    }

    /// `line` is what follows `run --detach`. Returns the job's id.
    #[track_caller]
    pub(crate) fn submit(&self, line: &str) -> String {
        self.ok(&format!("run --detach {line}")).trim_end().to_owned()
    }

    #[track_caller]
    pub(crate) fn job(&self, id: &str) -> Value {
        self.json(&format!("job show {id}"))
    }

    /// The numbers that tasks have appended to the file `marks`, in order.
    pub(crate) fn marks(&self) -> Vec<u64> {
        let text = fs::read_to_string(self.path("marks")).unwrap_or_default();
        let mut marks: Vec<_> = text.lines().map(|line| line.parse().unwrap()).collect();
        marks.sort();
        marks
    }

    pub(crate) fn revocations(&self) -> u64 {
        self.json("status")["revocations"].as_u64().unwrap()
    }
}
