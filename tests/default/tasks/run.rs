//! `offerd run`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::{Cluster, is_alive, until, until_eq};

fn cluster() -> Cluster {
    Cluster::with_agents(1, "cpus=4,mem=8GiB,gpus=2,ports=41000-41003")
}

#[test]
fn one_task_passes_on_its_two_streams_and_its_exit_status() {
    let cluster = cluster();
    let outcome = cluster.offerd("run $ printf out; echo err >&2; exit 7");
    assert_eq!((outcome.code, outcome.stdout.as_str()), (7, "out"));
    assert!(
        outcome.stderr.starts_with("err\nofferd: task 0 (")
            && outcome.stderr.ends_with("exited with status 7\n"),
        "{outcome:?}"
    );
    assert_eq!(cluster.offerd("run $ kill -USR1 $$").code, 138);
    assert_eq!(cluster.ok("run -- echo $HOME;* --role"), "$HOME;* --role\n");
    assert_eq!(cluster.list("framework").len(), 0);
}

#[test]
fn each_index_runs_once_and_in_order() {
    let cluster = cluster();
    cluster.ok("run -n 30 --cpus 4 $ echo $OFFERD_TASK_INDEX >> $T/order");
    let expected: String = (0..30).map(|index| format!("{index}\n")).collect();
    assert_eq!(std::fs::read_to_string(cluster.path("order")).unwrap(), expected);
}

#[test]
fn the_output_of_many_tasks_comes_whole_and_in_whole_lines() {
    let cluster = cluster();
    let output =
        cluster.ok("run -n 8 $ yes $OFFERD_TASK_INDEX-abcdefghijklmnopqrstuvwxyz | head -n 40000");
    let mut counts = BTreeMap::<_, usize>::new();
    output.lines().for_each(|line| *counts.entry(line.to_owned()).or_default() += 1);
    assert_eq!(
        counts,
        (0..8).map(|index| (format!("{index}-abcdefghijklmnopqrstuvwxyz"), 40000)).collect()
    );
}

#[test]
fn output_is_shown_while_the_task_runs_unless_it_is_discarded() {
    let cluster = cluster();
    let run = cluster.start("run $ echo early; sleep 600");
    until_eq("early\n", || run.stdout());
    assert_eq!(cluster.ok("run --discard-output -- echo unseen"), "");
}

#[test]
fn a_failure_is_retried_as_often_as_asked_and_fails_a_job_of_several() {
    let cluster = cluster();
    let third_time_lucky =
        "$ echo >> $T/$OFFERD_TASK_INDEX; test $(wc -l < $T/$OFFERD_TASK_INDEX) -ge 3";
    assert_eq!(cluster.offerd(&format!("run --retries 2 {third_time_lucky}")).code, 0);
    let outcome = cluster.offerd(&format!("run -n 2 --retries 1 {third_time_lucky}"));
    assert!(outcome.code == 1 && outcome.stderr.ends_with("1 of 2 tasks failed\n"), "{outcome:?}");
}

#[test]
fn a_task_that_runs_past_its_timeout_has_failed_even_if_it_then_exits_with_0() {
    let cluster = cluster();
    let outcome = cluster.offerd("run --timeout 300ms $ trap 'exit 0' TERM; sleep 600 & wait");
    assert!(
        outcome.code != 0 && outcome.stderr.contains("failed: ran past its timeout"),
        "{outcome:?}"
    );
}

#[test]
fn a_task_sees_what_it_was_given_and_nothing_of_the_agents() {
    let cluster = cluster();
    let output = cluster.ok("run --cpus 1.5 --gpus 2 --ports 2 --env A=b=c -- env");
    let env: BTreeMap<_, _> = output.lines().filter_map(|line| line.split_once('=')).collect();
    let given =
        ["OFFERD_TASK_INDEX", "OFFERD_AGENT_NAME", "OFFERD_CPUS", "CUDA_VISIBLE_DEVICES", "A"]
            .map(|key| env[key]);
    assert_eq!(given, ["0", "agent-0", "1.5", "0,1", "b=c"]);
    assert_eq!(env["OFFERD_PORTS"].split(',').filter(|port| port.starts_with("4100")).count(), 2);
    assert!(env["OFFERD_SANDBOX"].ends_with(env["OFFERD_TASK_ID"]) && env.contains_key("USER"));
    assert!(
        !env.contains_key("SECRET_OF_THE_AGENT") && !env.contains_key("OFFERD_DATA_DIR"),
        "{env:?}"
    );

    cluster.ok(r#"run $ test "$PWD" = "$OFFERD_SANDBOX" && test "${CUDA_VISIBLE_DEVICES-unset}" = "" && touch $HOME/a $TMPDIR/b"#);
    assert_eq!(cluster.ok("run --cwd /usr -- pwd"), "/usr\n");
    assert_eq!(cluster.ok("run -- ls /proc/self/fd"), "0\n1\n2\n3\n");
}

#[test]
fn ctrl_c_kills_the_tasks_and_waits_for_them() {
    let cluster = cluster();
    let mut run = cluster.start("run -n 100 --cpus 4 $ trap 'echo saved; exit' TERM; echo $$ > $T/pid; while :; do sleep 0.05; done 2>&-");
    let pid = cluster.number_in("pid");
    let outcome = run.end_with(Signal::INT);
    assert_eq!((outcome.code, outcome.stdout.as_str(), is_alive(pid)), (130, "saved\n", false));
    assert_eq!((cluster.list("task").len(), cluster.list("framework").len()), (0, 0));
}

#[test]
fn a_reader_that_goes_away_ends_the_job() {
    let cluster = cluster();
    let mut run = cluster
        .command("run $ while :; do echo line; sleep 0.01; done")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(run.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(until(|| run.try_wait().unwrap()).code(), Some(141));
    run.wait().unwrap();
    assert_eq!(cluster.list("task").len(), 0);
}

#[test]
fn a_million_tasks_take_no_more_memory_up_front_than_ten() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=4GiB");
    let [few, many] = [10, 1_000_000].map(|count| {
        let mut run = cluster.start(&format!("run -n {count} --role of-{count} -- sleep 600"));
        until_eq([2], || cluster.running([&format!("of-{count}")]));
        let private_kib =
            procfs::process::Process::new(run.pid()).unwrap().status().unwrap().rssanon.unwrap();
        run.end_with(Signal::TERM);
        private_kib
    });
    assert!(many < few + 256, "{many} KiB against {few}");
}

#[test]
fn a_program_is_looked_for_along_the_tasks_own_path() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    for (folder, mode) in [("locked", 0o644), ("open", 0o755)] {
        std::fs::create_dir(cluster.path(folder)).unwrap();
        let script = cluster.write(&format!("{folder}/greet"), &format!("echo {folder}"));
        std::fs::set_permissions(script, std::os::unix::fs::PermissionsExt::from_mode(mode))
            .unwrap();
    }
    let [locked, open] =
        ["locked", "open"].map(|folder| cluster.path(folder).display().to_string());
    assert_eq!(
        cluster.ok(&format!("run -n 4 --env PATH=/nowhere:{locked}:{open} -- greet")),
        "open\n".repeat(4)
    );
    for (path, code, cause) in [
        (locked + ":/nowhere", 126, "Permission denied"),
        ("/nowhere:/nor/here".into(), 127, "there is no program"),
    ] {
        let run = cluster.offerd(&format!("run --env PATH={path} -- greet"));
        assert!(run.code == code && run.stderr.contains(cause), "{run:?}");
    }
}

#[test]
fn a_task_that_keeps_failing_is_retried_less_and_less_often() {
    let cluster = Cluster::with_agents(2, "cpus=1,mem=1GiB");
    let job = cluster.submit("--retries 1000000 -- false");
    let attempts = || cluster.json(&format!("task list --job {job}")).as_array().unwrap().clone();
    let attempts = until(|| Some(attempts()).filter(|attempts| attempts.len() >= 5));
    let launched = |index: usize| {
        let text = attempts[index]["launched_at"].as_str().unwrap();
        offerd_model::parse_since(text, std::time::SystemTime::now().into()).unwrap()
    };
    assert!((launched(4) - launched(3)).as_secs() >= 2, "{attempts:?}");
    for command in ["job show", "explain"] {
        until_eq(true, || {
            cluster.ok(&format!("{command} {job}")).contains("waits longer each time")
        });
    }
    cluster.ok(&format!("job kill {job}"));
    until_eq("killed", || cluster.job(&job)["state"].clone());
}

#[test]
fn the_tasks_of_a_job_share_one_long_command_which_listings_show_whole() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let master = procfs::process::Process::new(cluster.master.as_ref().unwrap().pid()).unwrap();
    let mebibytes = || master.status().unwrap().rssanon.unwrap() >> 10;
    let before = mebibytes();
    cluster.ok(&format!("run -n 200 -- true {}", "a ".repeat(10_000)));
    // A list of strings for each task would take 110 MiB.
    assert!(mebibytes() < before + 50, "from {before} to {} MiB", mebibytes());
    let shown = cluster.json(&format!("task show {}", cluster.last_task()["id"].as_str().unwrap()));
    assert_eq!(shown["command"].as_array().unwrap().len(), 10_001);
}
