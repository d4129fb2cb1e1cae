//! How tasks start and end, and that nothing is left of them.

use crate::harness::{Cluster, is_alive, until_eq};

fn cluster() -> Cluster {
    Cluster::with_agents(1, "cpus=4,mem=8GiB")
}

#[test]
fn a_command_that_cannot_be_run_fails_with_its_cause() {
    let cluster = cluster();
    for (line, code, cause) in [
        ("run -- no-such-program", 127, "there is no program \"no-such-program\""),
        ("run -- /etc/passwd", 126, "Permission denied (os error 13)): it is not executable"),
        ("run --cwd /no/such/folder -- true", 126, "cannot enter \"/no/such/folder\""),
        ("run --user no-such-user -- true", 1, "has no user \"no-such-user\""),
    ] {
        let outcome = cluster.offerd(line);
        assert!(outcome.code == code && outcome.stderr.contains(cause), "{outcome:?}");
    }
    let reasons: Vec<_> = cluster
        .json("task list --all")
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task["reason"].clone())
        .collect();
    assert_eq!(reasons, ["bad_command"; 4]);
    assert_eq!(cluster.json("status")["allocated"]["cpus"], 0);
}

#[test]
fn a_task_that_ignores_sigterm_gets_sigkill_after_its_grace() {
    let cluster = cluster();
    let mut run = cluster.start("run --grace 1h $ trap '' TERM; echo $$ > $T/pid; sleep 600");
    let (pid, task) = (cluster.number_in("pid"), cluster.only_task());
    cluster.ok(&format!("task kill {task}"));
    assert!(cluster.json(&format!("task show {task}"))["state"] == "stopping" && is_alive(pid));

    cluster.ok(&format!("task kill {task} --grace 100ms"));
    assert_eq!(run.wait().code, 137);
    let ended = cluster.json(&format!("task show {task}"));
    assert_eq!([&ended["state"], &ended["reason"]], ["killed", "killed_by_operator"]);
}

#[test]
fn a_program_has_the_whole_grace_even_if_its_shell_exits_at_once_and_it_has_a_session_of_its_own() {
    let cluster = cluster();
    cluster.write("saver", "trap 'sleep 0.5; echo saved; exit' TERM; echo $$ > $T/pid; while :; do sleep 0.05; done 2>&-");
    let mut run = cluster.start("run --grace 1m $ setsid sh $T/saver & wait");
    cluster.number_in("pid");
    cluster.ok(&format!("task kill {}", cluster.only_task()));
    assert_eq!(run.wait().stdout, "saved\n");
}

#[test]
fn no_process_outlives_its_task_even_one_that_double_forks_and_calls_setsid() {
    let cluster = cluster();
    let _bystander = cluster.start("run $ (setsid sleep 600 & echo $! > $T/bystander); sleep 600");
    let bystander = cluster.number_in("bystander");
    cluster.ok("run $ sleep 600 & echo $! > $T/child; (setsid sh -c 'echo $$ > $T/daemon; exec sleep 600' &); until test -s $T/daemon; do sleep 0.01; done");
    assert!(!is_alive(cluster.number_in("child")));
    assert!(!is_alive(cluster.number_in("daemon")));
    assert!(is_alive(bystander));
}

#[test]
fn a_sandbox_is_kept_only_if_the_task_left_something_in_it() {
    let cluster = cluster();
    cluster.ok("run -n 3 $ test $OFFERD_TASK_INDEX != 1 || echo kept > result");
    let sandboxes = || {
        std::fs::read_dir(cluster.path("data/agents/agent-0/tasks"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    until_eq(vec![true], || {
        sandboxes().map(|sandbox| sandbox.join("result").exists()).collect::<Vec<_>>()
    });
}

#[test]
fn output_that_is_sent_to_dev_stderr_adds_to_what_was_there() {
    let outcome =
        cluster().offerd("run $ echo one >&2; echo two > /dev/stderr; echo three > /dev/stderr");
    assert_eq!(outcome.stderr, "one\ntwo\nthree\n");
}

#[test]
fn a_process_that_leaves_its_group_while_stopping_is_still_killed() {
    let cluster = cluster();
    cluster.write(
        "leaver",
        "trap 'exec setsid sleep 600' TERM; echo $$ > $T/pid; while :; do sleep 0.05; done",
    );
    let mut run = cluster.start("run --grace 1h $ sh $T/leaver & wait");
    let leaver = cluster.number_in("pid");
    let task = cluster.only_task();
    cluster.ok(&format!("task kill {task}"));

    run.wait();
    assert!(!is_alive(leaver));
}

#[test]
fn a_variable_that_offerd_gives_cannot_be_set() {
    cluster().offerd("run --env CUDA_VISIBLE_DEVICES=0 -- true").failed(2, &["is set by offerd"]);
}

#[test]
fn a_task_starts_with_no_signal_blocked_or_ignored_and_its_own_path_is_searched() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let masks = cluster.ok("run -- grep -E ^Sig(Blk|Ign) /proc/self/status");
    let standard = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap() & 0x7fff_ffff;
    assert_eq!(Vec::from_iter(masks.lines().map(standard)), [0, 0]);

    std::os::unix::fs::symlink("/bin/echo", cluster.path("only-here")).unwrap();
    assert_eq!(
        cluster.ok(&format!("run --env PATH={} -- only-here found", cluster.path("").display())),
        "found\n"
    );
}
