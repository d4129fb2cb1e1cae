//! Lists, indices, limits on tasks, attempts, and files of variables.

use std::fs;

use serde_json::json;

use crate::harness::{Cluster, MARK, UNTIL_GO, string, until, until_eq};

const LINES: [&str; 5] = ["a b  c", " 'q' \"r\" $(touch x); * ", "{} \\n", "-rf", "Привет 世界"];

#[test]
fn each_line_is_one_argument_however_the_list_was_saved() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let expected = String::from_iter(LINES.map(|line| format!("[{line}][={line}]")));
    let (clean, windows) =
        (LINES.join("\n"), format!("\u{feff}\r\n{}\r\n \t\r\n", LINES.join("\r\n\r\n")));
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for list in
        [clean.clone().into_bytes(), windows.into_bytes(), wide, LINES.join("\r").into_bytes()]
    {
        assert_eq!(
            cluster
                .start("run --each - -- printf [%s] {} ={}")
                .feed(&list)
                .wait()
                .succeeded()
                .len(),
            expected.len()
        );
        fs::write(cluster.path("list"), list).unwrap();
        cluster.here("run -d --name it --each list -- printf [%s] {} ={}").succeeded();
        cluster.ok("job wait it");
        assert_eq!(cluster.ok("job logs it"), expected);
    }
    let script = "$ echo \"$OFFERD_ITEM $OFFERD_TASK_INDEX $OFFERD_TASK_COUNT $OFFERD_ATTEMPT\"";
    assert_eq!(
        cluster.here(&format!("run --each list --indices 3 {script}")).succeeded(),
        "-rf 3 5 1\n"
    );
    assert!(
        cluster
            .here("run --each list --indices 3 $ echo {}")
            .stderr
            .contains("read each line as code")
    );
}

#[test]
fn a_list_that_cannot_be_used_is_refused_with_why() {
    let cluster = Cluster::with_agents(0, "");
    for (list, flags, cause) in [
        (b"\n \n".to_vec(), "", "no items"),
        (b"a\ncaf\xe9\n".to_vec(), "", "line 2: this is not text in UTF-8"),
        (vec![b'x'; 70_000], "", "item 0 is over 64 KiB"),
        (b"a\nb\n".to_vec(), "--indices 1-2", "the tasks are 0 to 1"),
        (vec![b'x'; 60_000], "-- {} {} {} {}", "over 256 KiB"),
    ] {
        let outcome = cluster.start(&format!("run -d --each - {flags} true")).feed(list).wait();
        assert!(outcome.code != 0 && outcome.stderr.contains(cause), "{outcome:?}");
    }
    assert!(cluster.list("job").is_empty());
}

#[test]
fn a_list_of_a_million_lines_is_stored_once_and_outlasts_a_restart_and_a_backup() {
    let mut cluster = Cluster::with_agents(0, "");
    let list = cluster
        .write("list", &String::from_iter((0..1_000_000).map(|n| format!("item {}\n", n % 1000))));
    let bytes = |cluster: &Cluster| cluster.ok("master backup -").len();
    cluster.submit(&format!("--name all --each {list} --constraint agent=none -- echo {{}}"));
    let with_one = bytes(&cluster);
    cluster.submit(&format!("--name some --each {list} --indices 7,999998-999999 -- echo {{}}"));
    assert!(
        with_one < cluster.read("list").len() && bytes(&cluster) < with_one + 2000,
        "{with_one}"
    );

    cluster.restart_master();
    cluster.restart_from_backup();
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=4,mem=8GiB"));
    cluster.ok("job wait some");
    assert_eq!(
        cluster.ok("job logs some --label"),
        "7: item 7\n999998: item 998\n999999: item 999\n"
    );
    assert_eq!(cluster.job("all")["count"], 1_000_000);
}

#[test]
fn no_more_tasks_run_than_max_running_even_across_a_restart_and_explain_says_so() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let count = "mkdir $T/in$OFFERD_TASK_INDEX; ls -d $T/in* | wc -l >> $T/marks";
    cluster.submit(&format!(
        "--name it -n 12 --max-running 3 $ {count}; {UNTIL_GO}; rmdir $T/in$OFFERD_TASK_INDEX"
    ));
    until_eq(3, || cluster.marks().len());
    cluster.restart_master();
    until_eq("max_running", || cluster.job("it")["waiting"]["wait"].clone());
    assert!(cluster.ok("explain it").contains("its --max-running is 3"));
    cluster.write("go", "");
    cluster.ok("job wait it");
    assert_eq!((cluster.marks().len(), cluster.marks().pop()), (12, Some(3)));
}

#[test]
fn max_fails_ends_a_sweep_and_wait_names_the_failures() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let list = cluster.write("list", "1\nx\n2\ny\n3\n4\n");
    cluster.submit(&format!("--name it --each {list} --max-fails 2 -- test {{}} -gt 0"));
    let outcome = cluster.offerd("job wait it");
    for part in [
        "task 1 (",
        "it ran test x -gt 0",
        "task 3 (",
        "the failed indices are 1,3",
        "left 2 tasks not run",
    ] {
        assert!(outcome.code == 1 && outcome.stderr.contains(part), "{outcome:?}");
    }
    assert_eq!(cluster.ok("job status it"), "failed\n");
    assert_eq!(cluster.offerd(&format!("run -n 9 --max-fails 1 $ {MARK}; false")).code, 1);
    assert_eq!(cluster.marks(), [0]);
}

#[test]
fn a_retry_mends_a_job_while_it_runs_and_attempts_are_counted_through_a_restart_and_a_backup() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let (code, data) = (cluster.write("code", "exit 1"), cluster.write("given", "kept"));
    let script = format!("test $OFFERD_TASK_INDEX = 1 || {{ {UNTIL_GO}; exit; }}; . ./code");
    cluster.submit(&format!("--name it -n 2 --retries 1 --file {code} --file {data} $ {script}"));
    until_eq(1, || cluster.job("it")["failed"].clone());
    cluster.restart_master();
    cluster.restart_from_backup();

    cluster.write("code", "echo $OFFERD_ATTEMPT $OFFERD_MEM $(cat given)");
    cluster.ok(&format!("job retry it --file {code} --mem 2GiB --timeout 1h"));
    until_eq(1, || cluster.job("it")["succeeded"].clone());
    cluster.restart_master();
    cluster.write("go", "");
    assert_eq!(cluster.ok("job logs -f it --index 1"), "3 2147483648 kept\n");
    assert_eq!(cluster.job("it")["shape"]["mem"], 2u64 << 30);
    assert_eq!(cluster.job("it")["timeout"], 3600.0);
    let last = cluster.json("task list --job it --state finished");
    let mut shown = Vec::from_iter(
        last.as_array()
            .unwrap()
            .iter()
            .map(|task| json!([task["index"], task["attempt"], task["timeout"]])),
    );
    shown.sort_by_key(ToString::to_string);
    assert_eq!(shown, [json!([0, 1, null]), json!([1, 3, 3600.0])]);
    assert!(!cluster.ok("master backup -").contains("attempts:"));
}

#[test]
fn a_retry_says_where_a_file_from_within_a_folder_lands() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    fs::create_dir(cluster.path("src")).unwrap();
    cluster.write("src/code", "exit 1");
    cluster.here("run -d --name it --file src -- sh src/code").succeeded();
    assert_eq!(cluster.offerd("job wait it").code, 1);
    cluster.write("src/code", "exit 0");
    for (path, code) in [("src/code", 1), ("./src", 0)] {
        let told = cluster.here(&format!("job retry it --file {path}")).stderr;
        assert_eq!(told.contains("is \"code\" in the sandbox"), code == 1, "{told}");
        assert_eq!(cluster.offerd("job wait it").code, code);
    }
}

#[test]
fn a_task_knows_its_job_and_the_variables_of_a_file_as_it_was_saved() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let file = cluster.write("env", "\u{feff}# note\r\nexport A=\"x y\" # why\r\n\r\nB='é $HOME'\r\nC=file\r\nOFFERD_ATTEMPT=mine\r\n");
    let job = cluster.submit(&format!(
        "--env-file {file} --env C=flag -- printenv A B C OFFERD_ATTEMPT OFFERD_JOB_ID"
    ));
    assert_eq!(
        cluster.ok(&format!("job logs -f {job}")),
        format!("x y\né $HOME\nflag\nmine\n{job}\n")
    );
    assert_eq!(string(&cluster.last_task()["job"]), job);

    let file = cluster.write("env", "A='$HOME'\nB=$HOME/data\n");
    let outcome = cluster.offerd(&format!("run --env-file {file} -- printenv B"));
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.lines().count()), ("$HOME/data\n", 1));
    assert!(outcome.stderr.contains("the $ in \"B\" is not expanded"), "{outcome:?}");
}

#[test]
fn waiting_and_following_do_nothing_while_the_job_does_nothing() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=2GiB");
    cluster.submit(&format!("--name it -n 2 $ printf early; {UNTIL_GO}; echo ' late'; echo next"));
    let mut commands = ["job wait it", "job logs -f it --label"].map(|line| cluster.start(line));
    let wakings = || {
        let threads = commands
            .iter()
            .flat_map(|own| procfs::process::Process::new(own.pid()).unwrap().tasks().unwrap());
        threads
            .filter_map(|thread| thread.ok()?.status().ok()?.voluntary_ctxt_switches)
            .sum::<u64>()
    };
    // A command that polled would wake within each such time.
    until(|| {
        let before = wakings();
        std::thread::sleep(std::time::Duration::from_millis(1200));
        (wakings() == before).then_some(())
    });
    cluster.write("go", "");
    let [_, logs] = commands.each_mut().map(|command| command.wait().succeeded());
    let mut lines = Vec::from_iter(logs.lines());
    lines.sort();
    assert_eq!(lines, ["0: early late", "0: next", "1: early late", "1: next"]);
}
