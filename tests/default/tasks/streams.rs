//! Input, terminals, `exec`, `cp` and `forward`.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::paused::paused_tasks;
use crate::harness::terminal::Session;
use crate::harness::{Cluster, UNTIL_GO, is_alive, own_user, string, until, until_eq};

fn noise(bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect()
}

/// Runs a script within a task.
fn exec(cluster: &Cluster, flags: &str, script: &str) -> crate::harness::Process {
    let mut command = cluster.command(&format!("task exec {flags}"));
    command.args(["--", "sh", "-c", script]);
    crate::harness::Process::start(command)
}

#[test]
fn binary_input_arrives_whole_with_its_end_though_the_master_and_the_agent_restart() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut agent = cluster.start_agent("a --until-eof --resources cpus=1,mem=1GiB");
    let mut run = cluster.start("run -i $ cat > $T/got; echo ended; exit 4");
    let (bytes, mut input) = (noise(6 << 20), run.input());
    let sent = bytes.clone();
    let (go_on, may_go_on) = std::sync::mpsc::channel();
    let writer = std::thread::spawn(move || {
        for third in sent.chunks(2 << 20) {
            input.write_all(third).unwrap();
            _ = may_go_on.recv();
        }
    });
    let got = |cluster: &Cluster| cluster.path("got").metadata().map_or(0, |file| file.len());
    until_eq(true, || got(&cluster) > 0);
    go_on.send(()).unwrap();
    cluster.restart_master();
    until_eq(4 << 20, || got(&cluster));
    drop(go_on);
    agent.end_with(Signal::KILL);
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    writer.join().unwrap();
    let outcome = run.wait();
    assert_eq!((outcome.code, outcome.stdout.as_str()), (4, "ended\n"));
    assert!(fs::read(cluster.path("got")).unwrap() == bytes);
}

#[test]
fn a_task_may_stop_reading_and_one_that_has_read_input_is_not_run_again() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    assert_eq!(
        cluster.start("run -i -- head -c 3").feed(vec![b'y'; 8 << 20]).wait().succeeded(),
        "yyy"
    );
    assert_eq!(cluster.start("run -- cat").feed("unread").wait().succeeded(), "");
    let mut run = cluster.start("run -i -- cat");
    cluster.ok(&format!("task revoke {}", cluster.only_task()));
    let outcome = run.wait();
    assert!(
        outcome.code != 0
            && outcome.stderr.contains("revoked")
            && !outcome.stderr.contains("run again"),
        "{outcome:?}"
    );
    for flags in ["-i -n 2", "-t -d", "-i --output x"] {
        cluster.offerd(&format!("run {flags} -- cat")).failed(2, &["one task that runs once"]);
    }
}

#[test]
fn run_and_exec_give_a_real_terminal() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    Session::check_shell(cluster.command("run -it -- sh"));
    assert!(cluster.start("run -it -- wc -c").feed("no newline").wait().succeeded().contains("10"));
    cluster.submit("--name it -- sleep 600");
    Session::check_shell(
        cluster.command(&format!("task exec -it {} -- sh", cluster.task_of("it"))),
    );
}

#[test]
fn exec_runs_as_the_task_does_and_ends_with_its_client_or_its_task() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.submit(&format!("--name it --env K=v $ echo mine > made; {UNTIL_GO}"));
    let task = cluster.task_of("it");
    cluster.number_in("pid0");
    let outcome = exec(
        &cluster,
        &task,
        "cat made; echo $K $OFFERD_TASK_ID $SECRET_OF_THE_AGENT >&2; cat; exit 4",
    )
    .wait();
    assert_eq!(
        (outcome.code, outcome.stdout, outcome.stderr),
        (4, "mine\n".into(), format!("v {task}\n"))
    );
    let bytes = noise(3 << 20);
    fs::write(cluster.path("sent"), &bytes).unwrap();
    exec(&cluster, &format!("-i {task}"), "cmp - $T/sent").feed(bytes).wait().succeeded();
    assert_eq!(exec(&cluster, &task, "kill -SEGV $$").wait().code, 139);
    assert_eq!(cluster.offerd(&format!("task exec {task} -- missing")).code, 127);

    let [mut left, mut stayed] = ["left", "stayed"]
        .map(|name| exec(&cluster, &task, &format!("echo $$ > $T/{name}; exec sleep 600")));
    let pids = ["left", "stayed"].map(|name| cluster.number_in(name));
    left.end_with(Signal::KILL);
    until_eq([false, true], || pids.map(is_alive));
    cluster.write("go", "");
    assert_ne!(stayed.wait().code, 0);
    until_eq(false, || is_alive(pids[1]));
    cluster.ok("job wait it");
    assert!(cluster.offerd(&format!("task exec {task} -- true")).stderr.contains("not running"));
}

#[test]
fn cp_copies_from_a_task_that_runs_is_paused_or_has_ended_and_then_only_from_its_sandbox() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=8GiB");
    cluster.write("outside", "outside");
    fs::write(cluster.path("big"), noise(1 << 20)).unwrap();
    cluster.ok("config set revoke-under 0s");
    cluster.submit(&format!("--name it $ mkdir -p d/e; cp $T/big d/e; echo a > f; ln -s $T/outside link; mkfifo d/pipe; {UNTIL_GO}"));
    let task = cluster.task_of("it");
    cluster.number_in("pid0");
    let copy = |path: &str, to: &str| cluster.here(&format!("task cp {task}:{path} {to}"));
    let check = |name: &str| {
        copy("f", &format!("{name}.txt")).succeeded();
        assert!(copy("d", name).stderr.contains("\"d/pipe\" is not a plain file"));
        copy("f", name).succeeded();
        assert_eq!(
            [format!("{name}.txt"), format!("{name}/f")].map(|file| cluster.read(&file)),
            ["a\n", "a\n"]
        );
        assert!(
            fs::read(cluster.path(&format!("{name}/e/big"))).unwrap()
                == fs::read(cluster.path("big")).unwrap()
        );
        copy("absent", name).failed(1, &["absent", "No such file"]);
    };
    check("running");
    for to in ["missing/", "missing/f"] {
        copy("f", to).failed(1, &["there is no folder \"missing"]);
    }
    copy("link", "seen").succeeded();
    assert_eq!(cluster.read("seen"), "outside");

    cluster.submit("--name urgent --priority 9 -- sleep 600");
    until_eq(1, || paused_tasks(&cluster).len());
    check("paused");
    assert!(cluster.offerd(&format!("task exec {task} -- true")).stderr.contains("paused"));
    cluster.ok("job kill urgent");
    cluster.write("go", "");
    cluster.ok("job wait it");
    check("ended");
    for path in ["link", "../../private/instance", &cluster.path("outside").display().to_string()] {
        assert!(copy(path, "stolen").code == 1 && !cluster.path("stolen").exists(), "{path}");
    }
}

#[test]
fn forward_carries_each_direction_to_its_end_and_no_agent_or_keeper_listens() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.submit("--name it -- sleep 600");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let forward = cluster.start(&format!("task forward {} 0:{port}", cluster.task_of("it")));
    let address =
        until(|| Some(forward.stdout().strip_suffix('\n')?.split(' ').nth(1)?.to_owned()));
    for _ in 0..2 {
        let (bytes, mut client) = (noise(3 << 20), TcpStream::connect(&address).unwrap());
        let (mut served, mut answer) = (server.accept().unwrap().0, Vec::new());
        let reverse = std::thread::spawn(move || {
            let mut all = Vec::new();
            served.read_to_end(&mut all).unwrap();
            all.reverse();
            served.write_all(&all).unwrap();
        });
        client.write_all(&bytes).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        client.read_to_end(&mut answer).unwrap();
        reverse.join().unwrap();
        assert!(answer.into_iter().rev().eq(bytes));
    }
    let listening = Vec::from_iter(
        [procfs::net::tcp(), procfs::net::tcp6()]
            .into_iter()
            .flatten()
            .flatten()
            .filter(|socket| socket.state == procfs::net::TcpState::Listen)
            .map(|socket| procfs::process::FDTarget::Socket(socket.inode)),
    );
    let agent = cluster.agents[0].pid();
    let own = procfs::process::all_processes().unwrap().flatten().filter(|process| {
        process.pid == agent || process.stat().is_ok_and(|stat| stat.ppid == agent)
    });
    assert!(
        !own.flat_map(|process| process.fd().unwrap())
            .flatten()
            .any(|file| listening.contains(&file.target))
    );

    drop(server);
    assert_eq!(TcpStream::connect(&address).unwrap().read(&mut [0]).unwrap_or(0), 0);
    until_eq(true, || forward.stderr().contains(&format!("nothing listens on port {port}")));
}

#[test]
fn only_the_owner_and_operators_reach_into_a_task_and_each_time_is_an_event() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let [owner, colleague] = ["ann", "bob"]
        .map(|name| cluster.credential(&format!("{name} --role lab --user {}", own_user())));
    let (stranger, reader) = (cluster.team("other"), cluster.credential("reader --read-only"));
    let job = cluster.submit(&format!("{owner} -- sleep 600"));
    let task = cluster.task_of(&job);
    for (who, why) in
        [(colleague, "only its owner"), (stranger, "does not cover"), (reader, "read-only")]
    {
        for command in [
            format!("exec {task} -- true"),
            format!("cp {task}:. got"),
            format!("forward {task} 0:9"),
        ] {
            cluster.here(&format!("{who} task {command}")).failed(1, &[why]);
        }
    }
    cluster.ok(&format!("{owner} task exec {task} -- echo hello"));
    cluster.here(&format!("task cp {task}:. got")).succeeded();
    let events = cluster.json("events");
    let events = events
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["kind"] == "stream" && event["task"] == task);
    let events = Vec::from_iter(events.map(|event| {
        format!(
            "{} {}",
            string(&event["by"]),
            string(&event["summary"]).rsplit(": ").next().unwrap()
        )
    }));
    assert_eq!(events, ["ann exec of echo hello", "operator cp of ."]);
}

#[test]
fn streams_that_nobody_reads_hold_up_no_other_and_no_status_and_stop_their_writers() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=2GiB");
    cluster.submit("--name it $ sleep 600");
    let task = cluster.task_of("it");
    let mut stalled = Vec::from_iter((0..6).map(|number| {
        let mut command = cluster.command(&format!("task exec {task}"));
        command.args([
            "--",
            "sh",
            "-c",
            &format!("echo $$ > $T/writer{number}; exec cat /dev/zero"),
        ]);
        command.stdout(Stdio::piped()).spawn().unwrap()
    }));
    let writers = Vec::from_iter((0..6).map(|number| {
        procfs::process::Process::new(cluster.number_in(&format!("writer{number}"))).unwrap()
    }));
    let (written, mut last) =
        (|| writers.iter().map(|writer| writer.io().unwrap().wchar).sum::<u64>(), 0);
    until(|| {
        assert_eq!(cluster.ok(&format!("task exec {task} -- echo through")), "through\n");
        assert_eq!(cluster.ok("run -- echo status"), "status\n");
        (std::mem::replace(&mut last, written()) == last).then_some(())
    });
    assert!(last < 6 * (16 << 20), "{last}");
    for client in &mut stalled {
        client.kill().and_then(|()| client.wait()).unwrap();
    }
    until_eq(false, || writers.iter().any(|writer| is_alive(writer.pid)));
}
