//! Jobs that the cluster runs with no client.

use rustix::process::Signal;

use crate::harness::{Cluster, MARK, UNTIL_GO, is_alive, number, until_eq};

#[test]
fn each_index_of_2000_runs_once_though_the_master_is_killed_twice() {
    let mut cluster = Cluster::with_agents(2, "cpus=8,mem=64GiB");
    // Two tasks keep the job from ending before the second kill.
    let script = format!("{MARK}; test $((OFFERD_TASK_INDEX % 1000)) != 0 || {{ {UNTIL_GO}; }}");
    let job = cluster.submit(&format!("-n 2000 --discard-output $ {script}"));
    for mark in [500, 1300] {
        until_eq(true, || cluster.marks().len() >= mark);
        cluster.kill_master();
        cluster.start_master();
    }
    cluster.write("go", "");
    until_eq(true, || cluster.marks().len() >= 2000);
    cluster.ok(&format!("job wait {job}"));
    assert_eq!(cluster.marks(), Vec::from_iter(0..2000));
    let shown = cluster.job(&job);
    assert_eq!([&shown["succeeded"], &shown["failed"], &shown["running"]], [2000, 0, 0]);
    until_eq(0, || cluster.list("framework").len());
}

#[test]
fn two_jobs_share_the_cluster_by_the_weights_of_their_roles() {
    let cluster = Cluster::with_agents(5, "cpus=4,mem=64GiB");
    cluster.ok("role set heavy --weight 4");
    let light = cluster.submit("--role light -n 100 -- sleep 600");
    until_eq([20], || cluster.running(["light"]));
    cluster.submit("--role heavy -n 100 -- sleep 600");
    until_eq([16, 4], || cluster.running(["heavy", "light"]));

    until_eq(16, || cluster.job(&light)["revoked"].clone());
    let shown = cluster.job(&light);
    assert_eq!((shown["failed"].as_u64(), cluster.revocations()), (Some(0), 16));
    assert_eq!(shown["history"]["setbacks"][0]["tasks"], 16, "{shown}");
}

#[test]
fn a_job_is_stored_when_its_id_is_printed_and_a_million_tasks_take_little_room() {
    let mut cluster = Cluster::with_agents(0, "");
    let job = cluster.submit(&format!("--role a --env K=v -n 1000000 $ {MARK}; test $K = v"));
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.column("job", "state"), ["waiting"]);
    let bytes = || cluster.ok("master backup -").len();
    let before = bytes();

    let _agent = cluster.start_agent("a --tethered --resources cpus=4,mem=8GiB");
    until_eq(true, || number(&cluster.job(&job)["succeeded"]) > 300.0);
    assert!(before < 8000 && bytes() < before + 3000, "{before} and then {}", bytes());
    assert_eq!(cluster.job(&job)["failed"], 0);
}

#[test]
fn wait_exits_as_a_foreground_run_does() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    for (line, code) in [
        ("$ true", 0),
        ("$ exit 7", 7),
        ("$ kill -9 $$", 137),
        ("-n 2 $ exit 7", 1),
        ("-- /no/such/program", 127),
        ("--timeout 100ms -- sleep 600", 143),
    ] {
        let job = cluster.submit(line);
        let codes = [format!("job wait {job}"), format!("run {line}")]
            .map(|line| cluster.offerd(&line).code);
        assert_eq!(codes, [code; 2], "{line}");
    }
}

#[test]
fn retry_runs_only_what_failed_also_after_a_restart() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let script = format!("{MARK}; test -e $T/mended || test $((OFFERD_TASK_INDEX % 3)) != 1");
    let job = cluster.submit(&format!("-n 6 --retries 1 $ {script}"));
    assert_eq!(cluster.offerd(&format!("job wait {job}")).code, 1);
    assert_eq!(cluster.marks(), [0, 1, 1, 2, 3, 4, 4, 5]);
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.job(&job)["failed_indices"], "1,4");

    cluster.write("mended", "");
    cluster.ok(&format!("job retry {job}"));
    cluster.ok(&format!("job wait {job}"));
    assert_eq!(cluster.marks(), [0, 1, 1, 1, 2, 3, 4, 4, 4, 5]);
    cluster.offerd(&format!("job retry {job}")).failed(1, &["no task that did not succeed"]);
    cluster.offerd(&format!("job kill {job}")).failed(1, &["has already ended"]);
}

#[test]
fn a_kill_outlasts_the_master_and_a_second_one_cuts_the_grace_short() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=8GiB");
    let job =
        cluster.submit(&format!("-n 3 --grace 10m $ trap '' TERM; {MARK}; echo up; {UNTIL_GO}"));
    let pid = cluster.number_in("pid0");
    cluster.offerd(&format!("job retry {job}")).failed(1, &["has not ended"]);
    let mut following = cluster.start(&format!("job logs -f {job}"));
    until_eq("up\n", || following.stdout());
    cluster.ok(&format!("job kill {job}"));
    cluster.kill_master();
    cluster.start_master();
    assert_eq!((cluster.column("job", "state"), is_alive(pid)), (vec!["stopping".into()], true));

    cluster.ok(&format!("job kill {job}"));
    assert_eq!(cluster.offerd(&format!("job wait {job}")).code, 143);
    assert_eq!(following.wait().succeeded(), "up\n");
    until_eq(false, || is_alive(pid));
    assert_eq!((cluster.column("job", "state"), cluster.marks()), (vec!["killed".into()], vec![0]));
}

#[test]
fn retry_waits_for_the_tasks_that_a_teardown_has_left_stopping() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let job = cluster.submit(&format!("--grace 10m $ trap '' TERM; {UNTIL_GO}"));
    cluster.number_in("pid0");
    cluster.ok(&format!("framework teardown {}", cluster.column("framework", "id")[0]));
    assert_eq!(cluster.offerd(&format!("job wait {job}")).code, 143);
    cluster.offerd(&format!("job retry {job}")).failed(1, &["may still have tasks running"]);
    cluster.write("go", "");
    until_eq(0, || cluster.list("task").len());
    cluster.ok(&format!("job retry {job}"));
    cluster.ok(&format!("job wait {job}"));
}

#[test]
fn logs_come_in_order_of_index_and_an_interrupted_follower_leaves_the_job_running() {
    let mut cluster = Cluster::with_agents(2, "cpus=2,mem=8GiB");
    let script = format!("echo out$OFFERD_TASK_INDEX; echo err >&2; {UNTIL_GO}; echo end");
    let job = cluster.submit(&format!("-n 3 $ {script}"));
    let [mut left, mut stays] = [(); 2].map(|()| cluster.start(&format!("job logs -f {job}")));
    until_eq(3, || left.stdout().lines().count());
    left.end_with(Signal::TERM);
    cluster.write("go", "");
    assert_eq!(stays.wait().succeeded().matches("end\n").count(), 3);

    until_eq(0, || cluster.list("framework").len());
    cluster.kill_master();
    cluster.start_master();
    cluster.until_connected(2);
    let all = cluster.offerd(&format!("job logs {job}"));
    assert_eq!([all.stdout, all.stderr], ["out0\nend\nout1\nend\nout2\nend\n", "err\nerr\nerr\n"]);
    assert_eq!(cluster.ok(&format!("job logs {job} --index 1")), "out1\nend\n");
}

#[test]
fn a_detached_gang_starts_whole_and_says_why_it_waits() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let job = cluster.submit(&format!("--gang -n 4 $ {MARK}; {UNTIL_GO}"));
    until_eq(true, || cluster.job(&job)["waiting"].is_object());
    assert!(cluster.marks().is_empty());
    cluster.agents.push(cluster.start_agent("b --tethered --resources cpus=2,mem=8GiB"));
    until_eq([0, 1, 2, 3], || cluster.marks());
    cluster.kill_master();
    cluster.start_master();
    cluster.write("go", "");
    cluster.ok(&format!("job wait {job}"));
    assert_eq!(cluster.marks(), [0, 1, 2, 3]);
}

#[test]
fn a_job_that_does_not_exist_is_named() {
    let cluster = Cluster::with_agents(0, "");
    for verb in ["show", "logs", "wait", "kill", "retry"] {
        cluster.offerd(&format!("job {verb} j1-9")).failed(1, &["there is no job j1-9"]);
    }
}

#[test]
fn a_detached_job_that_can_never_start_is_taken_with_a_warning() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB,gpus=4");
    cluster.ok("role set small --limit cpus=1");
    for (flags, cause) in [
        ("--gpus 8", "no agent could ever fit"),
        ("--resources licences=1", "no agent could ever fit"),
        ("--constraint rack=z", "meets `rack=z`"),
        ("--role small --cpus 2", "limit"),
        ("--guaranteed", "no guarantee"),
        ("--gang -n 3 --ports 0", "could never fit 3 tasks"),
    ] {
        let outcome = cluster.offerd(&format!("run --detach {flags} -- true"));
        assert!(
            outcome.stderr.contains("warning") && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
        assert_eq!(cluster.job(outcome.succeeded().trim_end())["is_ruled_out"], true);
    }
    // A job that only has to wait for room gets no warning.
    for _ in 0..2 {
        let outcome = cluster.offerd(&format!("run --detach --gpus 4 $ {UNTIL_GO}"));
        assert_eq!((outcome.code, outcome.stderr.as_str()), (0, ""));
    }
}
