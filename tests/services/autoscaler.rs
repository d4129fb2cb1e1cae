use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::{Cluster, Process, UNTIL_GO, dying_with_the_test, until_eq};

#[test]
#[ignore = "it needs Python"]
fn the_example_adds_the_machines_that_work_waits_for_and_removes_them_when_idle() {
    let mut cluster = Cluster::with_agents(0, "");
    std::fs::create_dir(cluster.path("cloud")).unwrap();
    let mut command = dying_with_the_test("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/autoscaler/autoscale.py"));
    for verb in ["touch", "rm"] {
        let program = cluster
            .write(verb, &format!("#!/bin/sh\n{verb} {}/$1\n", cluster.path("cloud").display()));
        std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
        command.arg(program);
    }
    let path = format!(
        "{}:{}",
        Path::new(&cluster.program).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    command.args("--cpus 2 --gib 4 --idle 10 --every 0.2".split(' ')).env("PATH", path);
    command.env("OFFERD_DATA_DIR", cluster.path("data"));
    cluster.kill_master();
    let autoscaler = Process::start(command);
    until_eq(true, || autoscaler.stderr().contains("tried again"));
    cluster.start_master();

    // The cloud has an agent for each file in its folder.
    let mut machines = BTreeMap::new();
    let mut run_cloud = || {
        let files = std::fs::read_dir(cluster.path("cloud")).unwrap();
        let names =
            Vec::from_iter(files.map(|file| file.unwrap().file_name().into_string().unwrap()));
        machines.retain(|name, _| names.contains(name));
        for name in names {
            let line = format!("{name} --tethered --resources cpus=2,mem=4GiB");
            machines.entry(name).or_insert_with(|| cluster.start_agent(&line));
        }
        machines.len()
    };
    cluster.submit("--role large --cpus 3 -- true");
    let job = cluster.submit(&format!("-n 5 $ {UNTIL_GO}"));
    until_eq((3, [5]), || (run_cloud(), cluster.running(["default"])));
    cluster.ok("volume create kept --size 1MiB");
    cluster.write("go", "");
    cluster.ok(&format!("job wait {job}"));
    until_eq((1, cluster.column("volume", "agent")), || {
        (run_cloud(), cluster.column("agent", "name"))
    });
}
