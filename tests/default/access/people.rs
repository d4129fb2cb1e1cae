//! People within a team: their own jobs, their use, and credentials that expire.

use offerd_client::{Client, ErrorKind, Subscription};

use crate::harness::{Cluster, number, own_user, string, until, until_eq};

fn person(cluster: &Cluster, line: &str) -> String {
    cluster.credential(&format!("{line} --role lab --user {}", own_user()))
}

#[test]
fn a_name_means_ones_own_latest_job_and_listings_can_be_narrowed() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let [ann, bob, eve] = ["ann", "bob", "eve"].map(|name| person(&cluster, name));
    let old = cluster.submit(&format!("{ann} --name fit -- false"));
    cluster.offerd(&format!("job wait {old}"));
    let [anns, bobs, other] = [(&ann, "fit"), (&bob, "fit"), (&ann, "plot-1")]
        .map(|(who, name)| cluster.submit(&format!("{who} --name {name} -- sleep 600")));
    assert_eq!(
        [&ann, &bob].map(|who| cluster.json(&format!("{who} job show fit"))["id"].clone()),
        [&*anns, &*bobs]
    );
    cluster.offerd(&format!("{eve} job kill fit")).failed(1, &["no job of yours", &bobs]);

    until_eq(3, || cluster.json("job list --state running").as_array().unwrap().len());
    let listed = |line: &str, key: &str| {
        Vec::from_iter(
            cluster
                .json(&format!("{ann} {line}"))
                .as_array()
                .unwrap()
                .iter()
                .map(|row| string(&row[key]).to_owned()),
        )
    };
    assert_eq!(listed("job list --mine", "id"), [&*old, &*anns, &*other]);
    assert_eq!(listed("job list --state failed,killed", "id"), [&*old]);
    assert_eq!(listed("job list --name f?t --state running", "id"), [&*anns, &*bobs]);
    assert_eq!(listed("task list --mine", "job"), [&*anns, &*other]);
    assert_eq!(listed("task list --state failed", "job"), [&*old]);

    let outcome = cluster.offerd(&format!("{ann} job kill fit typo plot-1"));
    assert!(
        outcome.code == 1 && outcome.stdout.lines().count() == 2 && outcome.stderr.contains("typo"),
        "{outcome:?}"
    );
    until_eq(["failed", "killed", "running", "killed"], || cluster.column("job", "state"));
}

#[tokio::test]
async fn a_credential_for_its_own_jobs_stops_nothing_else_even_after_a_restart_and_a_backup() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let (ann, bob) = (person(&cluster, "ann --own-jobs-only"), person(&cluster, "bob"));
    let [anns, bobs] = [&ann, &bob].map(|who| cluster.submit(&format!("{who} -- sleep 600")));
    let _run = cluster.start(&format!("run {bob} --name attached -- sleep 600"));
    until_eq([3], || cluster.running(["lab"]));
    cluster.restart_master();
    cluster.restart_from_backup();
    until_eq([3], || cluster.running(["lab"]));

    let attached =
        cluster.list("task").into_iter().find(|task| task["name"] == "attached").unwrap();
    let (task, framework) = (cluster.task_of(&bobs), string(&attached["framework"]));
    let commands = ["job kill", "job retry", "job clean"].map(|verb| format!("{verb} {bobs}"));
    for command in commands.into_iter().chain([
        format!("task kill {task}"),
        format!("task revoke {task}"),
        format!("framework teardown {framework}"),
    ]) {
        cluster
            .offerd(&format!("{ann} {command}"))
            .failed(1, &["only for its own jobs", "is of bob"]);
    }
    let (client, mut takeover) =
        (Client::connect(cluster.access_of("ann")).await.unwrap(), Subscription::new("mine now"));
    takeover.resume = Some(framework.parse().unwrap());
    assert_eq!(client.subscribe(takeover).await.unwrap_err().kind(), ErrorKind::Denied);

    assert_eq!(cluster.json(&format!("{ann} job list")).as_array().unwrap().len(), 2);
    cluster.ok(&format!("{ann} task revoke {}", cluster.task_of(&anns)));
    cluster.ok(&format!("{bob} job kill {anns}"));
    until_eq([2], || cluster.running(["lab"]));
}

#[test]
fn a_credential_that_expires_is_cut_off_and_stays_so_and_can_be_made_anew() {
    let mut cluster = Cluster::with_agents(0, "");
    let (lasting, job) =
        (person(&cluster, "lasting --expires 90d"), cluster.submit("--role lab -- true"));
    // On a busy machine one may expire before its command has begun, which shows nothing of open calls.
    let mut tries = 0;
    let (name, mut following) = until(|| {
        tries += 1;
        let name = format!("guest{tries}");
        let guest = person(&cluster, &format!("{name} --expires {tries}s"));
        let mut following = cluster.start(&format!("{guest} events --follow"));
        cluster.submit("--role lab --name seen -- true");
        cluster.ok("job kill seen");
        until(|| (following.has_ended() || following.stdout().contains("killed")).then_some(()));
        following.stdout().contains("killed").then_some((name, following))
    });
    let outcome = following.wait();
    assert!(outcome.code == 1 && outcome.stderr.contains("expired at"), "{outcome:?}");

    cluster.restart_master();
    cluster.restart_from_backup();
    let file = cluster.path(&format!("{name}.access"));
    cluster
        .offerd(&format!("--access {} job status {job}", file.display()))
        .failed(1, &["expired at"]);
    assert!(cluster.json(&format!("{lasting} access show"))["expires_at"].is_string());
    std::fs::remove_file(file).unwrap();
    cluster.ok(&format!("{} job status {job}", person(&cluster, &name)));
    cluster.ok("access revoke lasting");
    cluster.restart_master();
    cluster.offerd(&format!("{lasting} status")).failed(1, &["does not know this token"]);
}

#[test]
fn use_is_summed_by_person_by_job_and_by_role_with_its_children() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let ([ann, bob], other) =
        (["ann", "bob"].map(|name| person(&cluster, name)), cluster.team("other"));
    for line in [
        format!("{ann} --role lab/a -n 2 --name =SUM(1,2)"),
        format!("{ann} -n 1"),
        format!("{bob} --role lab/b -n 4"),
        other.clone(),
    ] {
        cluster.ok(&format!("job wait {}", cluster.submit(&format!("{line} -- sleep 0.2"))));
    }
    let rows = |flags: &str| {
        let rows = cluster.json(&format!("usage --since 1h {flags}"));
        Vec::from_iter(
            rows.as_array()
                .unwrap()
                .iter()
                .map(|row| format!("{} {}", string(&row["name"]), row["tasks"])),
        )
    };
    assert_eq!(rows("--by role"), ["lab 7", "lab/a 2", "lab/b 4", "other 1"]);
    assert_eq!(rows(""), ["lab 1", "lab/a 2", "lab/b 4", "other 1"]);
    assert_eq!(rows(&format!("--by person {bob}")), ["ann 3", "bob 4"]);
    assert_eq!(rows(&format!("--by job {bob}")), ["=SUM(1,2) 2", "sleep 1", "sleep 4"]);
    let last = cluster.last_task();
    assert_eq!(
        rows(&format!("--by person --until {}", string(&last["launched_at"]))),
        ["ann 3", "bob 4"]
    );
    let hours = |rows: serde_json::Value| {
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| number(&row["allocated"]["cpu_hours"]))
            .sum::<f64>()
    };
    assert!(
        (hours(cluster.json("usage --since 1h"))
            / hours(cluster.json("usage --since 1h --by job"))
            - 1.0)
            .abs()
            < 1e-9
    );

    let csv = cluster.ok("usage --since 1h --by job --csv");
    assert!(
        csv.starts_with("job,name,person,role,tasks,cpu_hours_allocated,")
            && csv.contains(",\"'=SUM(1,2)\",ann,lab/a,2,"),
        "{csv}"
    );
    assert!(cluster.ok("usage --since 1h --csv").contains("\nlab,7,"));
}
