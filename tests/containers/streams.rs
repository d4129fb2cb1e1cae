//! Input, terminals, `exec`, `cp`, `forward` and outputs, with each runtime.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::Rig;
use crate::harness::terminal::Session;
use crate::harness::{Cluster, Process, is_alive, until, until_eq};

/// Calls `check` with the flags of a task in busybox, on an agent with crun and on one with runc.
fn with_each_runtime(check: impl Fn(&Rig, &str)) {
    let mut rig = Rig::new("");
    rig.add_agent("b --tethered --runtime runc");
    for agent in ["a", "b"] {
        check(&rig, &format!("{} --constraint agent={agent}", rig.in_busybox()));
    }
}

fn exec(cluster: &Cluster, task: &str, script: &str) -> Process {
    let mut command = cluster.command(&format!("task exec {task}"));
    command.args(["--", "sh", "-c", script]);
    Process::start(command)
}

/// Checks all that reaches into a container. `flags` name its image and its user.
#[track_caller]
pub(super) fn check_reaching_in(cluster: &Cluster, flags: &str) {
    let identity = "id; pwd; echo $K; readlink /proc/self/ns/pid; readlink /proc/self/ns/mnt; grep -E '^(Cap|NoNew|Seccomp:)' /proc/self/status";
    let script =
        format!("({identity}) > id; mv id /tmp/id; exec nc -ll -p $OFFERD_PORTS -e tr i o");
    let job = cluster.submit(&format!("{flags} --env K=v --ports 1 $ {script}"));
    let task = cluster.task_of(&job);
    let seen = exec(cluster, &task, "until cat /tmp/id; do sleep 0.05; done").wait().stdout;
    assert!(seen.contains("\nv\npid:["), "{seen}");
    assert_eq!(exec(cluster, &task, identity).wait().succeeded(), seen);
    assert_eq!(exec(cluster, &task, "exit 4").wait().code, 4);
    assert_eq!(cluster.offerd(&format!("task exec {task} -- cargo")).code, 127);

    cluster.here(&format!("task cp {task}:/tmp/id copied")).succeeded();
    assert_eq!(cluster.read("copied"), seen);
    let outside = cluster.write("outside", "");
    let hidden = if flags.contains("--mount") { "/etc/os-release" } else { &outside };
    cluster.here(&format!("task cp {task}:{hidden} stolen")).failed(1, &["No such file"]);

    let port = exec(cluster, &task, "printf $OFFERD_PORTS").wait().succeeded();
    let forward = cluster.start(&format!("task forward {task} 0:{port}"));
    let address =
        until(|| Some(forward.stdout().strip_suffix('\n')?.split(' ').nth(1)?.to_owned()));
    until_eq("pong\n", || {
        let (mut client, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        client.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        _ = client.write_all(b"ping\n").and_then(|()| client.shutdown(Shutdown::Write));
        _ = client.read_to_string(&mut answer);
        answer
    });

    Session::check_shell(cluster.command(&format!("task exec -it {task} -- sh")));
    Session::check_shell(cluster.command(&format!("run {flags} -it -- sh")));
    cluster.ok(&format!("job kill {job}"));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn what_reaches_into_a_container_has_the_view_and_the_rights_of_its_program() {
    with_each_runtime(|rig, flags| {
        for user in ["root", "nobody"] {
            check_reaching_in(rig, &format!("{flags} --user {user}"));
        }
    });
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_command_within_a_container_ends_with_it() {
    with_each_runtime(|rig, flags| {
        let job = rig.submit(&format!("{flags} -- sleep 600"));
        let marker = format!("{}.5", fastrand::u32(1_000_000..));
        let mut within = exec(rig, &rig.task_of(&job), &format!("exec sleep {marker}"));
        let pid = until(|| {
            let mut all = procfs::process::all_processes().unwrap().flatten();
            Some(all.find(|one| one.cmdline().is_ok_and(|line| line == ["sleep", &marker]))?.pid)
        });
        rig.ok(&format!("job kill {job}"));
        assert_ne!(within.wait().code, 0);
        until_eq(false, || is_alive(pid));
    });
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_container_reads_binary_input_and_passes_outputs_to_the_next() {
    with_each_runtime(|rig, flags| {
        let bytes = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20));
        fs::write(rig.path("sent"), &bytes).unwrap();
        let flags = format!("{flags} --user nobody");
        rig.start(&format!("run {flags} -i $ cmp - $T/sent")).feed(bytes).wait().succeeded();

        rig.submit(&format!("{flags} --name first --output made $ cp $T/sent made"));
        rig.ok(&format!("run {flags} --input-from first $ cmp inputs/first/0/made $T/sent"));
    });
}
