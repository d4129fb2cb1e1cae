//! Machines as people really have them: their devices, ports, addresses, paths and scripts.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::harness::{Cluster, Process, UNTIL_GO, until, until_eq};

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

#[test]
fn tasks_get_the_gpus_that_the_agent_was_given() {
    let mut cluster = Cluster::with_agents(0, "");
    for (name, flags) in [("visible", "--resources gpus=3"), ("named", "--gpu-devices GPU-1f,7")] {
        let mut agent = cluster.command(&format!("agent start --tethered --name {name} {flags}"));
        agent.env("CUDA_VISIBLE_DEVICES", "4,5,6");
        cluster.agents.push(Process::start(agent));
    }
    cluster.until_connected(2);
    let devices = |flags| {
        cluster.ok(&format!("run --mem 1MiB --cpus 0.1 {flags} -- printenv CUDA_VISIBLE_DEVICES"))
    };
    assert_eq!(devices("--gpus 3"), "4,5,6\n");
    assert_eq!(devices("--gpus 2 --constraint agent=named"), "GPU-1f,7\n");
    cluster.offerd("agent start --name c --gpu-devices 1,1").failed(1, &["--gpu-devices twice"]);
    cluster
        .offerd("agent start --name c --gpu-devices 1 --resources gpus=2")
        .failed(1, &["names 1"]);
}

#[test]
fn a_port_that_another_program_holds_is_skipped_until_it_is_free() {
    // Ports below the kernel's range for outgoing connections stay free unless someone asks for them.
    let take = |port| TcpListener::bind(("127.0.0.1", port));
    let (first, [early, late, free]) = (20_000..30_000)
        .step_by(3)
        .find_map(|first| {
            Some((first, [take(first).ok()?, take(first + 1).ok()?, take(first + 2).ok()?]))
        })
        .unwrap();
    drop((late, free));
    let cluster = Cluster::with_agents(1, &format!("cpus=8,mem=8GiB,ports={first}-{}", first + 2));
    until_eq(2, || cluster.json("status")["capacity"]["ports"].clone());
    let late = until(|| take(first + 1).ok());

    let ports = cluster.ok("run -n 6 --ports 1 -- printenv OFFERD_PORTS");
    assert_eq!(ports, format!("{}\n", first + 2).repeat(6));
    let shown = cluster.ok("agent show agent-0");
    assert!(
        shown.contains(&format!("{first}-{}, which other programs hold", first + 1)),
        "{shown}"
    );
    assert_eq!(cluster.column("agent", "state"), ["active"]);
    drop((early, late));
    cluster.ok("run --ports 3 -- true");
}

#[test]
fn an_agent_can_have_an_ipv6_address_and_its_peers_see_it_in_brackets() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB,ports=31000-31999 --host ::1");
    cluster
        .agents
        .push(cluster.start_agent("b --tethered --resources cpus=1,mem=1GiB --host [fd00::2]"));
    cluster.until_connected(2);
    assert_eq!(cluster.column("agent", "host"), ["::1", "fd00::2"]);
    let peers = cluster.ok("run --gang -n 2 --ports 1 -- printenv OFFERD_PEERS");
    let peers = peers.lines().next().unwrap().split(',');
    let hosts = peers.map(|peer| peer.parse::<std::net::SocketAddr>().unwrap().ip().to_string());
    assert_eq!(sorted_lines(&Vec::from_iter(hosts).join("\n")), ["::1", "fd00::2"]);
}

#[test]
fn a_socket_fits_in_tmpdir_however_long_the_work_folders_path_is() {
    let mut cluster = Cluster::with_agents(0, "");
    let name = "ip-10-0-12-34.eu-central-1.compute.internal.example.org";
    cluster.agents.push(cluster.start_agent(&format!("{name} --tethered")));
    let mut run = cluster.start(&format!("run $ echo $TMPDIR $OFFERD_SANDBOX; {UNTIL_GO}"));
    let paths = until(|| Some(run.stdout()).filter(|paths| paths.ends_with('\n')));
    let (temporary, sandbox) = paths.trim().split_once(' ').unwrap();
    // It is as long as the name that Python's multiprocessing adds.
    let socket = "pymp-12345678-listener-12345678";
    assert!(UnixListener::bind(Path::new(sandbox).join(socket)).is_err());
    UnixListener::bind(Path::new(temporary).join(socket)).unwrap();
    assert!(Path::new(sandbox).join(socket).exists());

    cluster.write("go", "");
    run.wait().succeeded();
    cluster.agents.clear();
    assert!(Path::new(temporary).parent().unwrap().symlink_metadata().is_err());
}

#[test]
fn other_users_can_pass_through_the_work_folder_whatever_the_umask() {
    let mut cluster = Cluster::with_agents(0, "");
    let work = cluster.path("new/work");
    let mut agent =
        cluster.command(&format!("agent start --tethered --work-dir {}", work.display()));
    #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
    // SAFETY: it is one system call.
    unsafe {
        agent.pre_exec(|| Ok(_ = rustix::process::umask(0o077.into())))
    };
    cluster.agents.push(Process::start(agent));
    cluster.until_connected(1);
    let folders = ["..", ".", "tasks", "output", "private"];
    let modes = folders.map(|folder| work.join(folder).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o711, 0o711, 0o711, 0o700, 0o700]);
}

#[test]
fn a_script_that_cannot_be_run_is_blamed_for_its_true_fault() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    for (index, (text, cause)) in [
        ("#!/bin/sh\r\necho hello\r\n", "Windows line ends"),
        ("#!/usr/bin/env sh\r\necho hello\r\n", "Windows line ends"),
        ("\u{feff}#!/usr/bin/python3\nprint(1 + 1)\n", "byte-order mark"),
        ("#!/no/such/python -u\n", "its #! line names \"/no/such/python\""),
    ]
    .into_iter()
    .enumerate()
    {
        let script = cluster.write(&format!("script{index}"), text);
        fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
        let outcome = cluster.offerd(&format!("run --file {script} -- ./script{index}"));
        assert!(outcome.code != 0 && outcome.stderr.contains(cause), "{outcome:?}");
    }
}
