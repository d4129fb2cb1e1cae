use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::s3::S3;
use super::{blocks, shell};
use crate::etcd::rig::{Etcd, Master, kill_leader};
use crate::harness::terminal::Session;
use crate::harness::{Cluster, Process, until, until_eq};

/// It sees an empty folder in place of each of the user's, the masters' and the other agent's. Its own is in memory, and
/// only it can see that. Its `python3` holds the second half of the sweep back until the test writes `go`.
fn start_agent(cluster: &Cluster, name: &str) -> Process {
    fs::create_dir_all(cluster.path("bin")).unwrap();
    let wait = format!(
        "test $OFFERD_TASK_INDEX -lt 10 || until test -e {}; do sleep 0.05; done",
        cluster.path("go").display()
    );
    let python =
        cluster.write("bin/python3", &format!("#!/bin/sh\n{wait}\nexec /usr/bin/python3 \"$@\""));
    fs::set_permissions(python, fs::Permissions::from_mode(0o755)).unwrap();
    let script = format!(
        "mkdir -p $T/work; mount -t tmpfs work $T/work; cp $T/data/agent.access $T/work; cd $T/work
        for folder in $T/home $T/data*; do mount -t tmpfs hidden $folder; done
        PATH=$T/bin:$PATH exec offerd agent start --tethered --name {name} --access agent.access --work-dir own --resources cpus=3,mem=8GiB,gpus=1"
    );
    let mut command = shell(cluster, "exec unshare --mount sh -ec \"$0\"");
    command.arg(script);
    Process::start(command)
}

/// Follows the guide, and calls `crash` when half of the sweep has run.
fn follow_guide(cluster: &mut Cluster, crash: impl FnOnce(&mut Cluster)) {
    let [programs, submit, fetch, look_around] =
        blocks(include_str!("../../docs/guide.md"), "sh").try_into().unwrap();
    let run = |cluster: &Cluster, script| Process::start(shell(cluster, script)).wait().succeeded();
    run(cluster, programs);
    cluster.agents = ["a", "b"].map(|name| start_agent(cluster, name)).into();
    cluster.until_connected(2);
    assert_eq!(cluster.ok("run $ ls -A $T/home $T/data | wc -w").trim(), "2");

    run(cluster, submit);
    until_eq([10, 5], || ["succeeded", "running"].map(|count| cluster.job("sweep")[count].clone()));
    crash(cluster);
    cluster.write("go", "");
    let printed = run(cluster, fetch);
    assert!(
        printed.contains("\n19: tried 1.0\n") && printed.contains("the best of 20 rates is 0.5\n"),
        "{printed}"
    );
    let mut agents = cluster.json("task list --job sweep").as_array().unwrap().clone();
    assert!(["a", "b"].iter().all(|name| agents.iter().any(|task| task["agent"] == *name)));
    agents.retain(|task| task["attempt"] != 1);
    assert_eq!(agents, [""; 0]);
    Session::check_shell(shell(cluster, &format!("exec {look_around}")));

    cluster.agents.clear();
    assert_eq!(cluster.read("home/results/9/out/loss.txt"), "0.0 0.5\n");
    assert_eq!(run(cluster, "python3 -m pickle best/0/best.pkl"), "(0.0, 0.5)\n");
    assert!(
        run(cluster, "offerd job fetch sweep again; diff -r results again").contains("of 20 tasks")
    );
}

#[test]
#[ignore = "run by tests/pipelines/run"]
fn with_one_master_and_its_own_folder() {
    follow_guide(&mut Cluster::with_agents(0, ""), Cluster::restart_master);
}

#[test]
#[ignore = "run by tests/pipelines/run"]
fn with_three_masters_and_nothing_but_etcd() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1, 2].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(3, || cluster.access().masters.len());
    follow_guide(&mut cluster, |cluster| kill_leader(cluster, &mut masters));

    cluster.agents.push(start_agent(&cluster, "c"));
    let large = cluster.offerd("run --output large -- truncate -s 17M large");
    assert!(
        large.code == 1
            && large.stderr.contains("over 16 MiB")
            && large.stderr.contains("--artifacts"),
        "{large:?}"
    );
    fs::File::create(cluster.path("large")).unwrap().set_len(257 << 20).unwrap();
    cluster.here("run --file large -- true").failed(2, &["256 MiB", "--artifacts"]);

    // The outputs are in the backup, and stay readable where there is a folder for new ones.
    let (backup, other) = (cluster.path("backup").display().to_string(), &mut Cluster::unstarted());
    cluster.ok(&format!("master backup {backup}"));
    other.ok(&format!("master restore {backup}"));
    other.start_master();
    assert!(other.here("job fetch sweep got").succeeded().contains("of 20 tasks"));
}

#[test]
#[ignore = "run by tests/pipelines/run"]
fn with_three_masters_and_s3() {
    let mut cluster = Cluster::unstarted();
    let (etcd, mut s3) = (Etcd::plain(&cluster), S3::start(&cluster));
    cluster.variables = s3.variables();
    let flags = format!("{} --artifacts s3://{}/lab", etcd.url, S3::BUCKET);
    let mut masters = [0, 1, 2].map(|number| Master::start(&cluster, number, &flags));
    until_eq(3, || cluster.access().masters.len());
    follow_guide(&mut cluster, |cluster| kill_leader(cluster, &mut masters));
    assert_eq!(etcd.ctl("get --prefix --keys-only /offerd").matches("piece/").count(), 0);

    // This is past what etcd would take, and is sent in several parts. It waits while the server is down.
    cluster.agents.push(start_agent(&cluster, "c"));
    fs::write(
        cluster.path("large"),
        Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(17 << 20)),
    )
    .unwrap();
    let script = "trap 'mv large state; exit' TERM; test $OFFERD_ATTEMPT = 2 || { : > $T/begun; sleep 600; }; until test -e $T/down; do sleep 0.05; done";
    cluster
        .here(&format!(
            "run -d --name large --file large --checkpoint state --output state/large $ {script}"
        ))
        .succeeded();
    until(|| cluster.path("begun").exists().then_some(()));
    cluster.ok(&format!("task revoke {}", cluster.task_of("large")));
    until_eq(2, || cluster.json("task list --state running")[0]["attempt"].clone());
    s3.stop();
    cluster.write("down", "");
    until(|| {
        cluster.job("large")["storing"].as_str().filter(|why| why.contains("is failing")).map(drop)
    });
    s3.resume();
    cluster.ok("job wait large");
    cluster.here("job fetch large got").succeeded();
    assert!(
        fs::read(cluster.path("got/0/state/large")).unwrap()
            == fs::read(cluster.path("large")).unwrap()
    );
    assert!(cluster.here("job fetch large got").succeeded().contains("were already"));
    cluster.ok("job clean large");
    assert!(cluster.here("job fetch large gone").stderr.contains("expired or been deleted"));
}
