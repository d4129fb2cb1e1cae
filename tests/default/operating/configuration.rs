//! Flags from variables and from files.

use serde_json::{Value, json};

use crate::harness::{Cluster, Process, until};

const CLEAN: &str = "name = \"filed\"\nwork-dir = \"work\"\nresources = \"cpus=3,mem=1GiB\"\nattribute = [\"rack=a\", \"zone=b\"]\nno-lending = true\ncpu-speed = 1.5\n";

/// Starts an agent, and returns how the master sees it.
fn agent(cluster: &Cluster, file: &str, variables: &[(&str, &str)], flags: &str) -> Value {
    let mut command = cluster.command(&format!("agent start --tethered {flags}"));
    command.env("OFFERD_CONFIG", cluster.write("agent.toml", file)).envs(variables.iter().copied());
    let process = Process::start(command);
    let seen = until(|| cluster.list("agent").into_iter().find(|agent| agent["connected"] == true));
    drop(process);
    cluster.until_connected(0);
    json!([seen["name"], seen["capacity"]["cpus"].as_f64(), seen["attributes"], seen["cpu_speed"]])
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let cluster = Cluster::with_agents(0, "");
    let saved = format!(
        "\u{feff}{}",
        CLEAN.replace('\n', " \r\n\r\n").replace("work-dir", "Work_Dir").replace("name", "NAME")
    );
    let tables = "name = 'filed'\nwork-dir = 'work'\ncpu-speed = '1.5'\n[resources]\ncpus = 3\n[attribute]\nrack = 'a'\nzone = 'b'\n";
    for file in [CLEAN, &saved, tables] {
        assert_eq!(
            agent(&cluster, file, &[], ""),
            json!(["filed", 3.0, {"rack": "a", "zone": "b"}, 1.5]),
            "{file}"
        );
    }
    assert!(cluster.path("work/private").exists(), "a path is taken from the file's folder");
}

#[test]
fn a_flag_outranks_a_variable_and_that_the_file() {
    let cluster = Cluster::with_agents(0, "");
    let variables = [
        ("OFFERD_NAME", "variable"),
        ("OFFERD_ATTRIBUTE", "rack=c,row=d"),
        ("OFFERD_CPU_SPEED", ""),
    ];
    assert_eq!(
        agent(&cluster, CLEAN, &variables, "--name flag"),
        json!(["flag", 3.0, {"rack": "c", "row": "d"}, 1.5])
    );
}

#[test]
fn an_agent_takes_its_access_file_from_the_variable() {
    let cluster = Cluster::unstarted();
    let mut command = cluster.command("agent start");
    command.env("OFFERD_ACCESS", "named.access");
    Process::start(command).wait().failed(1, &["named.access"]);
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let cluster = Cluster::unstarted();
    for (file, code, parts) in [
        ("\nlisen = 'a'", 1, ["line 2", "\"lisen\" is no flag"]),
        ("listen = 'a'\nListen = 'b'", 1, ["line 2", "twice"]),
        ("listen = 0.0.0.0:7050", 1, ["master.toml: line 1", "in quotes"]),
        ("listen = '-[::1]:7050'", 2, ["line 1: listen", "not an address"]),
        ("listen = 7050", 2, ["line 1: listen", "only a port"]),
        ("[master]\nlisten = 'a'", 1, ["line 1", "no heading"]),
        ("log = 'warning'", 2, ["line 1: log", "is no level"]),
        ("\n\nlisten = 'a:b:c'", 2, ["master.toml: line 3: listen", "a:b:c"]),
        ("log-json = 'perhaps'", 2, ["line 1: log-json", "neither true nor false"]),
        ("tethered = true", 1, ["line 1", "is no flag"]),
    ] {
        cluster
            .offerd(&format!("master start --config {}", cluster.write("master.toml", file)))
            .failed(code, &parts);
    }
    let mut command = cluster.command("master start");
    command.env("OFFERD_LISTEN", "a:b:c");
    Process::start(command).wait().failed(2, &["OFFERD_LISTEN", "a:b:c"]);
    cluster.offerd("master start --config missing.toml").failed(1, &["missing.toml"]);
}

#[test]
fn with_sysexits_a_mistake_in_the_file_has_the_status_that_keeps_a_daemon_down() {
    let cluster = Cluster::unstarted();
    let file = cluster.write("master.toml", "lisen = 'a'");
    for (flag, code) in [("--sysexits", 78), ("", 1)] {
        cluster
            .offerd(&format!("master start {flag} --config {file}"))
            .failed(code, &["line 1", "is no flag"]);
    }
}

#[test]
fn each_shell_has_completions_and_each_command_a_man_page() {
    let cluster = Cluster::unstarted();
    for shell in ["bash", "zsh", "Fish"] {
        assert!(cluster.ok(&format!("completions {shell}")).contains("metrics-listen"));
    }
    cluster.ok(&format!("man {}", cluster.path("").display()));
    let page = std::fs::read_to_string(cluster.path("offerd-access-create.1")).unwrap();
    assert!(page.contains("read\\-only") && !cluster.path("offerd-keeper.1").exists());
}
