use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use super::tool;
use crate::harness::services::with_ports;
use crate::harness::{Cluster, own_user, until_eq};

/// The file of `docs/services.md`, with this machine's PostgreSQL, on loopback, and with one more setting.
fn file(cluster: &Cluster, connections: u32) -> String {
    let manual = include_str!("../../docs/services.md");
    let mut blocks = manual.split("```toml\n").filter_map(|rest| Some(rest.split_once("```")?.0));
    let user = if own_user() == "root" { "postgres".into() } else { own_user() };
    let text = blocks
        .find(|block| block.contains("initdb"))
        .unwrap()
        .replace("/usr/lib/postgresql/15/bin", &tool("OFFERD_POSTGRES"))
        .replace("user = \"postgres\"", &format!("user = \"{user}\""))
        .replace("-h '*'", &format!("-h 127.0.0.1 -N {connections}"));
    cluster.write("db.toml", &text)
}

fn sql(cluster: &Cluster, query: &str) -> String {
    let Some(port) = cluster.endpoints("db", "port").pop() else { return String::new() };
    let mut psql = Command::new(format!("{}/psql", tool("OFFERD_POSTGRES")));
    psql.args(["-h", "127.0.0.1", "-p", &port, "-U", "postgres", "-XAtqc", query])
        .env("PGPASSWORD", "s3cret");
    let output = psql.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
#[ignore = "it needs PostgreSQL"]
fn postgresql_keeps_its_rows_through_an_update_and_restarts_of_its_agent() {
    let mut cluster = Cluster::with_agents(0, "");
    std::fs::set_permissions(cluster.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let flags =
        format!("--work-dir {} --resources {}", cluster.path("work").display(), with_ports(2));
    cluster.agents.push(cluster.start_agent(&format!("a --until-eof {flags}")));
    cluster.until_connected(1);
    cluster.ok("volume create pgdata --size 1GiB");
    cluster.start("secret set DB_PASSWORD").feed("s3cret").wait().succeeded();
    cluster.deploy(&file(&cluster, 20));
    assert_eq!(sql(&cluster, "create table t as select generate_series(1, 1000) n"), "");
    let state = |cluster: &Cluster| {
        sql(cluster, "select sum(n), current_setting('max_connections') from t")
    };
    assert_eq!(state(&cluster), "500500|20\n");

    cluster.deploy(&file(&cluster, 30));
    assert_eq!(state(&cluster), "500500|30\n");

    // An agent that crashes leaves the database running.
    let copy = cluster.endpoints("db", "task");
    cluster.agents[0].end_with(Signal::KILL);
    assert_eq!(sql(&cluster, "insert into t values (7)"), "");
    cluster.agents[0] = cluster.start_agent(&format!("a --tethered {flags}"));
    until_eq(true, || {
        cluster.values("task", "health") == ["healthy"]
            && cluster.values("agent", "connected") == [true]
    });
    assert_eq!(
        (cluster.endpoints("db", "task"), state(&cluster)),
        (copy.clone(), "500507|30\n".into())
    );

    // A tethered one takes its tasks with it, as a machine that shuts down does.
    cluster.agents[0].end_with(Signal::TERM);
    cluster.agents[0] = cluster.start_agent(&format!("a --tethered {flags}"));
    until_eq("500507|30\n", || state(&cluster));
    assert_ne!(cluster.endpoints("db", "task"), copy);
}
