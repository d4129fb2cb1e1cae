//! Jobs that wait for other jobs.

use crate::harness::{Cluster, UNTIL_GO, string, until_eq};

#[test]
fn steps_run_in_order_with_no_client_through_a_restart_and_a_backup() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let first = cluster
        .submit(&format!("--name first -n 2 --output n $ {UNTIL_GO}; echo $OFFERD_TASK_INDEX > n"));
    cluster.submit("--name second --input-from first --output all $ cat inputs/first/0/n inputs/first/1/n > all");
    cluster.submit("--name third --after first --input-from second $ cat inputs/second/0/all");
    until_eq(2, || cluster.job("first")["running"].clone());
    cluster.restart_master();
    cluster.restart_from_backup();

    until_eq("dependency", || cluster.job("second")["waiting"]["wait"].clone());
    assert!(
        cluster.ok("explain second").contains(&format!("waits for job {first} (first) to end"))
    );
    assert_eq!(cluster.job("third")["waits_for"].as_array().unwrap().len(), 2);
    assert_eq!(cluster.column("job", "state"), ["running", "waiting", "waiting"]);
    cluster.write("go", "");
    assert_eq!(cluster.ok("job logs -f third"), "0\n1\n");
    assert_eq!(cluster.ok("run --input-from second -- cat inputs/second/0/all"), "0\n1\n");
}

#[test]
fn a_failure_fails_the_steps_that_need_it_with_the_reason_and_a_retry_mends_them() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let first = cluster.submit(&format!("--name first $ {UNTIL_GO}; test -e $T/mended"));
    let second = cluster.submit("--name second -n 3 --after first -- true");
    cluster.submit("--name third --after second -- true");
    cluster.submit("--name tidy --after-any third -- true");
    cluster.write("go", "");
    cluster.ok("job wait tidy");
    for (job, other) in [("second", &first), ("third", &second)] {
        let (outcome, shown) = (cluster.offerd(&format!("job wait {job}")), cluster.job(job));
        assert!(
            outcome.code == 1
                && outcome
                    .stderr
                    .contains(&format!("job {other}, which had to succeed first, failed")),
            "{outcome:?}"
        );
        assert_eq!(
            (string(&shown["last_failure"]["reason"]), &shown["failed"]),
            ("dependency", &shown["count"])
        );
    }
    assert_eq!(cluster.json("task list --all").as_array().unwrap().len(), 2);

    cluster.write("mended", "");
    cluster
        .offerd("job retry third")
        .failed(1, &[&format!("needs job {second}, which has failed")]);
    for job in ["first", "second", "third"] {
        cluster.ok(&format!("job retry {job}"));
    }
    cluster.ok("job wait third");
}

#[test]
fn a_step_after_a_job_that_is_killed_unknown_or_anothers_does_not_run() {
    let cluster = Cluster::with_agents(0, "");
    let first = cluster.submit("--name first --role theirs -- true");
    cluster.submit("--name second --after first -- true");
    cluster.submit("--name third --after-any second -- true");
    cluster.ok("job kill third first");
    assert!(cluster.offerd("job wait second").stderr.contains("was killed"));
    assert_eq!(cluster.column("job", "state"), ["killed", "failed", "killed"]);

    cluster.offerd("run -d --after typo -- true").failed(1, &["\"typo\"", "job list"]);
    cluster.offerd("run -d --input-from first -- true").failed(1, &["keeps no outputs"]);
    let team = cluster.team("mine");
    cluster
        .offerd(&format!("{team} run -d --after {first} -- true"))
        .failed(1, &["does not cover"]);
}

#[test]
fn what_a_waiting_step_needs_neither_expires_nor_is_forgotten() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.submit(&format!("--name first --output n $ {UNTIL_GO}; echo kept > n"));
    cluster
        .submit("--name step --input-from first --constraint agent=late -- cat inputs/first/0/n");
    cluster.submit("--name unneeded --output n $ echo > n");
    cluster.write("go", "");
    cluster.ok("job wait unneeded");
    cluster.offerd("job clean first").failed(1, &["needs"]);
    cluster.ok("config set artifact-age 1s");
    cluster.ok("config set history-age 1s");
    until_eq(["first", "step"], || cluster.column("job", "name"));
    cluster.ok("config set history-age 1h");
    cluster.agents.push(cluster.start_agent("late --tethered --resources cpus=1,mem=1GiB"));
    assert_eq!(cluster.ok("job logs -f step"), "kept\n");
    until_eq(0, || cluster.json("job storage")["roles"].as_array().unwrap().len());
}
