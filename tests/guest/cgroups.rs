//! Version 2 cgroups, against a real kernel. These make cgroups, so they run only in the guest that
//! `tests/guest/run` boots.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use offerd_client::{Demand, Event, Subscription, TaskSpec};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, Process, is_alive, next_where, number, until, until_eq};

const NOBODY: u32 = 65534;
pub(super) const SPIN: &str = "while :; do :; done";

/// A cluster whose one agent has been delegated a cgroup as systemd would do it.
pub(super) struct Confined {
    pub(super) cluster: Cluster,
    uid: u32,
    base: PathBuf,
}

impl Confined {
    /// Its agent has no root.
    fn new(flags: &str) -> Self {
        Self::with_user(NOBODY, flags)
    }

    pub(super) fn with_user(uid: u32, flags: &str) -> Self {
        super::assert_in_guest();
        let cluster = Cluster::with_agents(0, "");
        let base = Path::new("/sys/fs/cgroup").join(cluster.path("").file_name().unwrap());
        fs::create_dir(&base).unwrap();
        fs::create_dir(cluster.path("work")).unwrap();
        fs::copy(cluster.path("data/agent.access"), cluster.path("agent.access")).unwrap();
        fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        let delegated = ["", "cgroup.procs", "cgroup.subtree_control"].map(|file| base.join(file));
        for path in
            delegated.into_iter().chain(["work", "agent.access"].map(|name| cluster.path(name)))
        {
            chown(path, Some(uid), Some(uid)).unwrap();
        }
        let mut confined = Self { cluster, uid, base };
        confined.start_agent("", flags);
        confined
    }

    fn start_agent(&mut self, within: &str, flags: &str) {
        let folder = self.cluster.path("").display().to_string();
        let mut agent = self.cluster.command(&format!(
            "agent start --name a --access {folder}/agent.access --work-dir {folder}/work --resources cpus=2,mem=1GiB {flags}"
        ));
        let procs =
            File::options().write(true).open(self.base.join(within).join("cgroup.procs")).unwrap();
        #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
        // SAFETY: it is one system call.
        unsafe {
            agent.pre_exec(move || Ok(rustix::io::write(&procs, b"0").map(drop)?))
        };
        agent.uid(self.uid).gid(self.uid);
        self.cluster.agents = vec![Process::start(agent)];
        self.cluster.until_connected(1);
    }

    pub(super) fn run(&self, flags: &str, script: &str) -> Process {
        self.cluster.start(&format!("run --user nobody --mem 64MiB {flags} $ {script}"))
    }

    pub(super) fn file(&self, path: &str) -> String {
        fs::read_to_string(self.base.join(path)).unwrap().trim().into()
    }

    pub(super) fn figure(&self, path: &str, key: &str) -> u64 {
        self.file(path)
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
            .unwrap()
    }

    pub(super) fn task_cgroups(&self) -> usize {
        let entries = ["a.tasks", "a.borrowed"]
            .into_iter()
            .flat_map(|name| fs::read_dir(self.base.join(name)).unwrap());
        entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
    }
}

#[test]
#[ignore = "run by tests/guest/run"]
fn the_kernel_kills_all_of_a_task_that_passes_its_memory_and_the_reason_says_so() {
    let confined = Confined::new("--tethered");
    let agent = confined.cluster.json("agent show a");
    assert_eq!(agent["isolation"], "cgroup", "{agent}");
    let outcome =
        confined.run("", "dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 600").wait();
    assert!(
        outcome.code == 137 && outcome.stderr.contains("ran out of memory: it was allocated 64MiB"),
        "{outcome:?}"
    );
    let task = confined.cluster.last_task();
    assert_eq!([&task["state"], &task["reason"]], ["failed", "out_of_memory"]);
    assert!(number(&task["consumed"]["peak_mem"]) >= f64::from(64 << 20), "{task}");

    assert_eq!(confined.run("", "kill -9 $$").wait().code, 137);
    assert_eq!(
        (&confined.cluster.last_task()["reason"], confined.task_cgroups()),
        (&"signaled".into(), 0)
    );
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_capped_task_gets_no_more_than_its_cpus_and_is_measured_by_its_cgroup() {
    let confined = Confined::new("--tethered");
    let _run = confined.run("--cpus 0.2 --cap-cpus", SPIN);
    let task = confined.cluster.only_task();
    let stat = |key| confined.figure(&format!("a.tasks/{task}/cpu.stat"), key);
    until_eq(true, || stat("nr_throttled") >= 30);
    // A period is 100 ms, and only those in which it ran are counted.
    let (used, periods) = (stat("usage_usec"), stat("nr_periods"));
    assert!(used <= (periods + 2) * 20_000, "{used} us in {periods} periods");
    assert_eq!(confined.file(&format!("a.tasks/{task}/cpu.weight")), "20");
    until(|| {
        confined.cluster.last_task()["used"]["cpus"]
            .as_f64()
            .filter(|cpus| (0.15..0.25).contains(cpus))
    });
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_task_cannot_have_more_processes_than_the_limit() {
    let confined = Confined::new("--tethered --max-pids 10");
    let outcome = confined.run("", "while :; do sleep 600 & echo $!; done").wait();
    let children: Vec<_> =
        outcome.stdout.lines().map(|pid| is_alive(pid.parse().unwrap())).collect();
    assert!(children == [false; 9] && outcome.stderr.contains("can't fork"), "{outcome:?}");
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_process_that_calls_setsid_ends_with_its_task_even_if_the_keeper_is_killed() {
    let confined = Confined::new("--tethered");
    let daemon = |name| {
        format!(
            "(setsid sh -c 'echo $$ > $T/{name}; exec sleep 600' &); until test -s $T/{name}; do sleep 0.1; done"
        )
    };
    confined.run("", &daemon("first")).wait().succeeded();
    assert_eq!(
        (is_alive(confined.cluster.number_in("first")), confined.task_cgroups()),
        (false, 0)
    );

    let _run = confined.run(
        "",
        &format!(
            "test -e $T/second && exit; {}; echo $PPID > $T/keeper; sleep 600",
            daemon("second")
        ),
    );
    kill_process(Pid::from_raw(confined.cluster.number_in("keeper")).unwrap(), Signal::KILL)
        .unwrap();
    until_eq((false, 0), || {
        (is_alive(confined.cluster.number_in("second")), confined.task_cgroups())
    });
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_borrower_is_in_an_idle_cgroup_and_is_adopted_there_by_the_next_agent() {
    let mut confined = Confined::new("--lend-warmup 0s");
    confined.cluster.ok("role set owner --guarantee cpus=2");
    let _owner = confined.run("--role owner --cpus 2", "sleep 600");
    confined.cluster.only_task();
    let _borrower = confined
        .run("--borrow --cpus 0.1", "echo $$ > $T/pid; dd if=/dev/zero bs=20M count=1 | sleep 600");
    let cgroup =
        fs::read_to_string(format!("/proc/{}/cgroup", confined.cluster.number_in("pid"))).unwrap();
    assert!(
        cgroup.contains("/a.borrowed/t") && confined.file("a.borrowed/cpu.idle") == "1",
        "{cgroup}"
    );

    confined.cluster.agents[0].end_with(Signal::KILL);
    until_eq(false, || confined.cluster.list("agent")[0]["connected"].clone());
    confined.start_agent("daemons", "--tethered --no-lending");
    assert_eq!(confined.cluster.json("agent show a")["isolation"], "cgroup");
    until(|| {
        confined.cluster.last_task()["used"]["mem"]
            .as_u64()
            .filter(|mem| (20 << 20..24 << 20).contains(mem))
    });
}

#[test]
#[ignore = "run by tests/guest/run"]
fn the_freezer_pauses_a_task_through_a_restart_of_the_agent_and_it_resumes_or_is_killed() {
    let mut confined = Confined::new("");
    confined.cluster.ok("config set revoke-under 0s");
    confined.cluster.ok("role set b --guarantee cpus=2");
    // SIGCONT would undo a pause that was made by signals.
    let script = format!("echo $$ > $T/pid; trap 'exit 7' TERM; {SPIN}");
    let mut run = confined.run("--role a --cpus 2", &script);
    let (task, pid) = (confined.cluster.only_task(), confined.cluster.number_in("pid"));
    let frozen = |it: &Confined| it.figure(&format!("a.tasks/{task}/cgroup.events"), "frozen");
    let used = |it: &Confined| it.figure(&format!("a.tasks/{task}/cpu.stat"), "usage_usec");

    let mut other = confined.run("--role b", "until test -e $T/go; do sleep 0.1; done");
    until_eq((1, [1]), || (frozen(&confined), confined.cluster.running(["b"])));
    let before = used(&confined);
    kill_process(Pid::from_raw(pid).unwrap(), Signal::CONT).unwrap();
    confined.cluster.agents[0].end_with(Signal::KILL);
    until_eq(false, || confined.cluster.list("agent")[0]["connected"].clone());
    confined.start_agent("daemons", "--tethered");
    assert_eq!((frozen(&confined), used(&confined)), (1, before));

    confined.cluster.write("go", "");
    other.wait().succeeded();
    until_eq((0, true), || (frozen(&confined), used(&confined) > before));
    assert_eq!(confined.cluster.only_task(), task);

    let _other = confined.run("--role b", "sleep 600");
    until_eq(1, || frozen(&confined));
    confined.cluster.ok(&format!("task kill {task}"));
    run.wait();
    let ended = confined.cluster.json(&format!("task show {task}"));
    assert_eq!((&ended["state"], &ended["exit_code"]), (&"killed".into(), &7.into()), "{ended}");
}

#[tokio::test]
#[ignore = "run by tests/guest/run"]
async fn a_resize_changes_the_limits_of_the_cgroup() {
    let confined = Confined::new("--tethered --cap-cpus");
    let mut framework =
        confined.cluster.client().await.subscribe(Subscription::new("test")).await.unwrap();
    framework
        .set_demand(Demand::counted("d".parse().unwrap(), "cpus=2,mem=128MiB".parse().unwrap(), 1))
        .unwrap();
    let offers = next_where(&mut framework, |event| {
        if let Event::Offers(offers) = event { Some(offers) } else { None }
    })
    .await;
    framework.accept(&offers[0], [TaskSpec::new(["sleep", "600"])]).unwrap();
    let is_running =
        |task: &offerd_client::TaskUpdate| task.status.state == offerd_client::TaskState::Running;
    let task = next_where(&mut framework, |event| {
        if let Event::TaskUpdated(task) = event {
            is_running(&task).then_some(task.id)
        } else {
            None
        }
    })
    .await;
    framework.shrink(task, "cpus=0.5,mem=32MiB".parse().unwrap());
    next_where(&mut framework, Some).await;
    let limits = || {
        ["cpu.weight", "cpu.max", "memory.max"]
            .map(|file| confined.file(&format!("a.tasks/{task}/{file}")))
    };
    until_eq(["50", "50000 100000", "33554432"], limits);
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_start_that_hangs_or_fails_leaves_no_cgroup() {
    let confined = Confined::new("--tethered");
    let program = confined.cluster.path("true");
    fs::copy("/bin/busybox", &program).unwrap();
    let _lease = crate::harness::Lease::on(&program);
    for (program, why) in
        [(&*program, "did not start within"), (Path::new("/missing"), "no program")]
    {
        let outcome = confined
            .cluster
            .offerd(&format!("run --user nobody --timeout 2s -- {}", program.display()));
        assert!(outcome.stderr.contains(why), "{outcome:?}");
        assert_eq!(confined.task_cgroups(), 0);
    }
}

#[test]
#[ignore = "run by tests/guest/run"]
fn an_agent_offers_only_the_cpus_that_its_cgroup_may_run_on_and_keeps_a_namesake_out() {
    super::assert_in_guest();
    let mut cluster = Cluster::with_agents(0, "");
    let base = Path::new("/sys/fs/cgroup/allowed");
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpuset").unwrap();
    fs::create_dir(base).unwrap();
    fs::write(base.join("cpuset.cpus"), "1").unwrap();
    let flags = format!("a --tethered --isolation cgroup --cgroup {}", base.display());
    cluster.agents.push(cluster.start_agent(&flags));
    cluster.until_connected(1);
    assert_eq!(cluster.json("status")["capacity"]["cpus"], 1);
    let other = cluster.path("other");
    let outcome = cluster.start_agent(&format!("{flags} --work-dir {}", other.display())).wait();
    outcome.failed(1, &["another agent named a is using its cgroup"]);
}
