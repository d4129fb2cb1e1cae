//! A mistake gets one line with the next step, and changes nothing.

use std::fs;

use crate::harness::Cluster;

#[test]
fn a_bad_value_is_wrong_usage() {
    let cluster = Cluster::with_agents(0, "");
    cluster.ok("role set a --weight 2");
    let policy = || (cluster.list("role"), cluster.list("config"));
    let before = policy();
    for (line, hint) in [
        ("role set a --weight 0", "from 0.001"),
        ("role set a --weight -1", "from 0.001"),
        ("role set new --weight NaN", "from 0.001"),
        ("role set a//b", "between levels"),
        ("run --mem 2GiG -- true", "use B, KiB, MiB"),
        ("run --cpus 2cores -- true", "write 2, 0.5 or 500m"),
        ("run --resources cpu=1 -- true", "write cpus"),
        ("run --cpus 0 --mem 0 -- true", "asks for nothing"),
        ("run --timeout 5 -- true", "with a unit"),
        ("run --env OFFERD_CPUS=9 -- true", "is set by offerd"),
        ("run -n 0 -- true", "from 1"),
        ("agent start --resources mem=4XB", "use B, KiB, MiB"),
        ("config set revoke-after soon", "with a unit"),
        ("config set revoke-afer 1s", "use one of revoke-after"),
        ("task kill 17", "`offerd task list`"),
    ] {
        cluster.offerd(line).failed(2, &[hint]);
    }
    assert_eq!(policy(), before);
}

#[test]
fn what_is_not_there_is_a_failure() {
    let cluster = Cluster::with_agents(0, "");
    for line in [
        "role remove r",
        "agent show a",
        "task logs t1-1",
        "task revoke t1-1",
        "offer rescind o1-1",
        "framework teardown f1-1",
    ] {
        cluster
            .offerd(line)
            .failed(1, &[&format!("`offerd {} list`", line.split(' ').next().unwrap())]);
    }
}

#[test]
fn a_port_in_use_leaves_no_data_folder() {
    let (first, second) = (Cluster::with_agents(0, ""), Cluster::unstarted());
    second
        .offerd(&format!("master start --listen {}", first.address))
        .failed(1, &["in use", "--listen"]);
    assert!(!second.path("data").exists());
}

#[test]
fn a_second_master_on_one_data_folder_touches_nothing() {
    let cluster = Cluster::with_agents(0, "");
    let files = || {
        ["store.redb", "operator.access", "agent.access"]
            .map(|name| fs::read(cluster.path("data").join(name)).unwrap())
    };
    let before = files();
    for listen in ["127.0.0.1:0", &cluster.address] {
        cluster
            .offerd(&format!("master start --listen {listen}"))
            .failed(1, &["another master", "--data-dir"]);
    }
    assert!(files() == before);
    cluster.ok("status");
}

#[test]
fn a_second_agent_needs_its_own_work_folder_and_name() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    cluster.offerd("agent start --name agent-0").failed(1, &["another agent", "--work-dir"]);
    let elsewhere = format!(
        "agent start --log warn --resources ports=[] --name agent-0 --work-dir {}",
        cluster.path("other").display()
    );
    cluster.offerd(&elsewhere).failed(1, &["another agent named agent-0", "--name"]);
    cluster.until_connected(1);
}

#[test]
fn a_wrong_token_or_another_clusters_file_opens_nothing() {
    let (cluster, other) = (Cluster::with_agents(0, ""), Cluster::with_agents(0, ""));
    let mut access = cluster.access();
    access.token = other.access().token;
    let wrong = cluster.write("wrong.access", &access.to_toml());
    std::fs::set_permissions(&wrong, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let [agents, operators] = ["agent", "operator"]
        .map(|kind| cluster.path(&format!("data/{kind}.access")).display().to_string());
    let foreign =
        format!("{} --master {}", other.path("data/operator.access").display(), cluster.address);

    for (file, hint) in
        [(&wrong, "does not know this token"), (&foreign, "not a master of this cluster")]
    {
        for command in
            ["role set a", "run true", "agent start --log warn --resources ports=[] --name a"]
        {
            cluster
                .offerd(&format!("--access {file} {command}"))
                .failed(1, &[hint, "use an access file"]);
        }
    }
    cluster.offerd(&format!("--access {agents} run true")).failed(1, &["use operator.access"]);
    cluster.offerd(&format!("--access {agents} role set a")).failed(1, &["use operator.access"]);
    cluster
        .offerd(&format!(
            "--access {operators} agent start --log warn --resources ports=[] --name a"
        ))
        .failed(1, &["use agent.access"]);
    assert_eq!([cluster.list("role").len(), cluster.list("agent").len()], [0, 0]);
}

#[test]
fn a_master_that_is_down_or_was_never_started_is_named() {
    let mut cluster = Cluster::unstarted();
    cluster.offerd("status").failed(1, &["`offerd dev`", "--access"]);
    cluster.offerd("status --access /no/such/file").failed(1, &["/no/such/file", "copy one"]);
    cluster.start_master();
    cluster.kill_master();
    for line in ["status", "run -- true", "role set a"] {
        cluster.offerd(line).failed(1, &[&cluster.address, "`offerd master start`"]);
    }
}
