//! What works for a task on the host works for one in a container.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use offerd_client::{Demand, Event, Subscription, TaskSpec};
use rustix::process::Signal;

use super::Rig;
use crate::harness::paused::paused_tasks;
use crate::harness::{UNTIL_GO, is_alive, next_where, number, until, until_eq};

/// The host's pid of the one process whose arguments end in `word`.
fn pid_of(word: &str) -> i32 {
    let has_word = |process: &procfs::process::Process| {
        process.cmdline().is_ok_and(|words| words.last().is_some_and(|last| last == word))
    };
    until(|| procfs::process::all_processes().unwrap().flatten().find(has_word)).pid
}

#[test]
#[ignore = "run by tests/containers/run"]
fn output_files_and_every_kind_of_end_are_as_on_the_host() {
    let rig = Rig::new("");
    let file = rig.write("given", "given\n");
    let outcome = rig
        .run(&format!(
            "--user nobody --file {file} $ cat given; echo err >/dev/stderr; : >made; exit 3"
        ))
        .wait();
    assert!(
        (outcome.code, &*outcome.stdout) == (3, "given\n") && outcome.stderr.starts_with("err\n"),
        "{outcome:?}"
    );
    assert!(
        rig.path("data/agents/a/tasks")
            .join(rig.last_task()["id"].as_str().unwrap())
            .join("made")
            .exists()
    );
    for (line, code, reason) in [
        ("$ kill -SEGV $$", 139, "signaled"),
        ("$ exit 139", 139, "exited"),
        ("-- missing", 127, "bad_command"),
        ("-- /etc/passwd", 126, "bad_command"),
        ("--timeout 500ms -- sleep 600", 143, "timed_out"),
        ("--mem 20MiB $ dd if=/dev/zero bs=50M count=1 | sleep 600", 137, "out_of_memory"),
        (
            "--resources disk=1MiB --grace 0s $ trap '' TERM; head -c 5000000 /dev/zero >/outside; sleep 600",
            137,
            "out_of_disk",
        ),
    ] {
        let outcome = rig.run(line).wait();
        assert_eq!(
            (outcome.code, &rig.last_task()["reason"]),
            (code, &reason.into()),
            "{line}: {outcome:?}"
        );
    }
    let script = rig.write("script", "#!/bin/bash\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let complaint = rig.run(&format!("--file {script} -- ./script")).wait().stderr;
    assert!(complaint.contains("No such file") && !complaint.contains('{'), "{complaint}");
    until_eq(0, || rig.private("runs").len());
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("/data/agents/"));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_container_has_its_own_files_processes_and_ipc_and_gains_no_privilege() {
    let rig = Rig::new("");
    let setuid = rig
        .registry
        .build("setuid:1", "mkdir -p s/s; install -m 4755 /bin/busybox s/s/id; layer s");
    assert_eq!(
        rig.ok(&format!(
            "run --user nobody --image {setuid} $ /s/id -u; grep NoNewPrivs /proc/self/status"
        )),
        "65534\nNoNewPrivs:\t1\n"
    );

    let own =
        |kind| format!("{}\n", fs::read_link(format!("/proc/self/ns/{kind}")).unwrap().display());
    let is_shared = |kind| rig.output_of(&format!("-- readlink /proc/self/ns/{kind}")) == own(kind);
    assert_eq!(["net", "pid", "ipc", "mnt"].map(is_shared), [true, false, false, false]);
    rig.output_of("--user root $ echo changed > /etc/passwd; test -z \"$SECRET_OF_THE_AGENT\"");
    assert!(rig.output_of("-- cat /etc/passwd").starts_with("root:"));
    for attempt in [
        "ls /usr/bin/dpkg",
        "ls /proc/1/root/",
        "cat /proc/1/environ",
        "mount -t tmpfs none /tmp",
        "mknod /tmp/disk b 8 0",
        "echo 8192 > /proc/sys/kernel/msgmax",
        "mkdir /sys/fs/cgroup/own",
    ] {
        assert_eq!(rig.run(&format!("--user root $ {attempt}")).wait().code, 1, "{attempt}");
    }
}

#[test]
#[ignore = "run by tests/containers/run"]
fn every_process_gets_sigterm_and_the_whole_grace_and_none_outlives_the_task() {
    let rig = Rig::new("");
    let child = "setsid sh -c 'trap \"sleep 0.5; echo saved; exit\" TERM; echo 1 >$T/ready; while :; do sleep 0.1; done' & wait";
    let mut run = rig.run(&format!("$ {child}"));
    rig.number_in("ready");
    rig.ok(&format!("task kill {}", rig.only_task()));
    assert_eq!(run.wait().stdout, "saved\n");

    let mut run = rig.run(&format!("$ setsid sleep 6001 & {UNTIL_GO}"));
    let daemon = pid_of("6001");
    rig.write("go", "");
    run.wait().succeeded();
    assert!(!is_alive(daemon));
    assert_eq!(rig.run("--timeout 1s --grace 100ms $ trap '' TERM; sleep 600").wait().code, 137);
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_task_is_measured_paused_adopted_and_resumed() {
    let mut rig = Rig::without_agents();
    rig.add_agent("a --until-eof --resources cpus=1,mem=4GiB");
    rig.ok("config set revoke-under 0s");
    rig.ok("role set b --guarantee cpus=1");
    let mut run = rig.run(&format!("--role a $ echo before; dd if=/dev/zero bs=30M count=1 | sleep 6002 & {UNTIL_GO}; echo after"));
    let (task, pid) = (rig.only_task(), pid_of("6002"));
    until(|| {
        rig.last_task()["used"]["mem"].as_u64().filter(|mem| (30 << 20..40 << 20).contains(mem))
    });

    let is_stopped = || procfs::process::Process::new(pid).unwrap().stat().unwrap().state == 'T';
    let other = rig.submit("--role b -- sleep 600");
    until_eq((vec![task.clone()], true), || (paused_tasks(&rig), is_stopped()));
    rig.agents.pop().unwrap().end_with(Signal::KILL);
    rig.until_connected(0);
    rig.add_agent("a --tethered --resources cpus=1,mem=4GiB");
    assert!(is_stopped());
    rig.ok(&format!("job kill {other}"));
    until_eq(false, is_stopped);
    rig.write("go", "");
    assert_eq!(run.wait().succeeded(), "before\nafter\n");
    assert!(number(&rig.json(&format!("task show {task}"))["consumed"]["peak_mem"]) > 30e6);
    until_eq(0, || rig.private("runs").len());
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_container_lends_its_idle_cpu_to_one_that_yields() {
    let rig = Rig::new("--resources cpus=1,mem=4GiB --lend-warmup 1s");
    rig.ok("role set owner --guarantee cpus=1");
    let _owner = rig.run("--role owner -- sleep 600");
    rig.only_task();
    // The policy of the scheduler is the 41st field, and 5 is SCHED_IDLE.
    let seen = rig.output_of(
        "--borrow --cpus 0.1 $ cut -d' ' -f41 /proc/self/stat; cat /proc/self/oom_score_adj",
    );
    assert_eq!((&*seen, &rig.last_task()["class"]), ("5\n1000\n", &"borrowed".into()));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn the_members_of_a_gang_reach_one_another_at_their_ports() {
    let rig = Rig::new("--host 127.0.0.1 --resources cpus=2,mem=2GiB,ports=24000-24009");
    let script = "if test $OFFERD_RANK = 0; then sleep 5 | nc -l -p $OFFERD_PORTS | head -1; else first=${OFFERD_PEERS%,*}; \
                  until echo met | nc ${first%:*} ${first#*:}; do sleep 0.1; done; fi";
    assert_eq!(rig.output_of(&format!("-n 2 --gang $ {script}")), "met\n");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_framework_hears_the_digest_and_a_resize_changes_the_limit() {
    let rig = Rig::new("");
    let spec = TaskSpec::new(["sh", "-c", "dd if=/dev/zero bs=40M count=1 | sleep 600"]);
    let spec = spec.in_image(rig.registry.image("busybox:1").parse().unwrap());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut framework = rig.client().await.subscribe(Subscription::new("test")).await.unwrap();
        let demand = Demand::counted("d".parse().unwrap(), "cpus=1,mem=128MiB".parse().unwrap(), 1);
        framework.set_demand(demand.for_tasks_like(&spec)).unwrap();
        let Event::ImageLookedUp(lookup) = next_where(&mut framework, Some).await else { panic!() };
        let Event::Offers(offers) = next_where(&mut framework, Some).await else { panic!() };
        framework.accept(&offers[0], [spec]).unwrap();
        next_where(&mut framework, Some).await;
        let task = rig.only_task().parse().unwrap();
        assert_eq!(rig.last_task()["image"], lookup.outcome.unwrap().to_string());
        framework.shrink(task, "cpus=1,mem=20MiB".parse().unwrap());
        next_where(&mut framework, |event| matches!(event, Event::TaskEnded(_)).then_some(()))
            .await;
    });
    assert_eq!(rig.last_task()["reason"], "out_of_memory");
}
