//! Work that several tests put on a cluster.

use super::{Cluster, Process, UNTIL_GO, number, until_eq};

/// Starts a job that always wants more tasks of this shape than the cluster can hold.
pub(crate) fn endless(cluster: &Cluster, role: &str, shape: &str) -> Process {
    cluster.start(&format!("run --role {role} -n 1000 --resources {shape} -- sleep 600"))
}

/// A cluster of one agent, whose master serves metrics. The role `batch` had all four cpus, and `prod`,
/// with three times its weight, has taken three. Both want more, and the agent's memory is stranded.
pub(crate) fn contested() -> Cluster {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with("--metrics-listen 127.0.0.1:0");
    cluster.agents.push(cluster.start_agent("n1 --tethered --resources cpus=4,mem=4GiB"));
    cluster.until_connected(1);
    cluster.ok("config set revoke-after 200ms");
    cluster.ok("role set prod --weight 3");
    for (role, running) in [("batch", [4, 0]), ("prod", [1, 3])] {
        cluster
            .submit(&format!("--role {role} -n 5 --mem 256 $ echo $OFFERD_TASK_INDEX; {UNTIL_GO}"));
        until_eq((running, 4), || (cluster.running(["batch", "prod"]), cluster.list("task").len()));
    }
    cluster
}

/// Sets `fair-half-life` to an hour, and has a role run one task to its end. Returns [`past_of`] the role.
pub(crate) fn use_and_leave(cluster: &Cluster, role: &str) -> (f64, f64) {
    cluster.ok("config set fair-half-life 1h");
    cluster.ok(&format!("role set {role} --weight 2"));
    let mut run = cluster.start(&format!("run --role {role} $ {UNTIL_GO}"));
    until_eq(true, || past_of(cluster, role).0 > 0.2);
    cluster.write("go", "");
    run.wait().succeeded();
    // The figures may follow the task's end by a moment.
    until_eq(true, || past_of(cluster, role).0 == past_of(cluster, role).0);
    let past = past_of(cluster, role);
    assert!(past.1 > 0.0, "{past:?}");
    past
}

/// What a role has received in the last hour, and its past use.
pub(crate) fn past_of(cluster: &Cluster, role: &str) -> (f64, f64) {
    let first = |flags| cluster.json(&format!("explain {role} {flags}"))["roles"][0].clone();
    (number(&first("--since 1h")["received"]), number(&first("")["past_use"]))
}

/// Runs a task that takes 40 MiB more midway, until the history has it. Returns its id, and its use over time.
pub(crate) fn grow_and_end(cluster: &Cluster) -> (String, serde_json::Value) {
    let script = format!(
        "until test -e $T/grow; do sleep 0.05; done; x=$(head -c 42000000 /dev/zero | tr '\\0' x); {UNTIL_GO}"
    );
    let job = cluster.submit(&format!("--mem 512MiB $ {script}"));
    let task = cluster.task_of(&job);
    let history = || cluster.json(&format!("task show {task}"))["usage_history"].take();
    let is_large = |step: &serde_json::Value| step["mem"].as_u64() > Some(40 << 20);
    let large_steps = || {
        history()["steps"]
            .as_array()
            .map(|steps| steps.iter().filter(|step| is_large(step)).count())
    };
    until_eq(Some(0), large_steps);
    cluster.write("grow", "");
    until_eq(true, || large_steps() > Some(0));
    cluster.write("go", "");
    cluster.ok(&format!("job wait {job}"));
    until_eq(true, || is_written(cluster, "data/history", &task));
    let history = history();
    assert!(
        !is_large(&history["steps"][0])
            && history["steps"].as_array().unwrap().iter().any(is_large)
    );
    (task, history)
}

/// Whether a master's folder of history or of events has this text in a file. Until it does, a crash can lose that.
pub(crate) fn is_written(cluster: &Cluster, folder: &str, text: &str) -> bool {
    let segments = std::fs::read_dir(cluster.path(folder)).into_iter().flatten();
    segments.flatten().filter_map(|entry| std::fs::File::open(entry.path()).ok()).any(|file| {
        let mut plain = Vec::new();
        _ = std::io::Read::read_to_end(&mut flate2::read::MultiGzDecoder::new(file), &mut plain);
        plain.windows(text.len()).any(|part| part == text.as_bytes())
    })
}
