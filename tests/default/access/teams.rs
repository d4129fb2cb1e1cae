//! What one team can do, and what it cannot do to another.

use futures_util::stream::{self, StreamExt};
use offerd_client::{Client, Demand, ErrorKind, Event, Subscription};
use offerd_model::framework::Call;
use offerd_proto::v1::framework_service_client::FrameworkServiceClient;
use offerd_proto::v1::{self, framework_call};

use crate::harness::{Cluster, UNTIL_GO, next_where, own_user, string, until_eq};

#[test]
fn work_runs_in_the_teams_roles_and_as_its_users() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (ml, guest) = (cluster.team("ml"), cluster.credential("guest"));
    for detach in ["", "--detach"] {
        cluster
            .offerd(&format!("run {ml} {detach} --role mlx -- true"))
            .failed(1, &["does not cover role mlx", "ml"]);
        for user in ["root", "0"] {
            cluster
                .offerd(&format!("run {guest} {detach} --user {user} -- true"))
                .failed(1, &["cannot run tasks as", "nobody"]);
        }
    }
    assert_eq!(cluster.json("task list --all"), serde_json::json!([]));
    assert_eq!(cluster.list("framework").len(), 0);

    for (line, role, user) in [
        (ml.clone(), "ml", own_user()),
        (format!("{ml} --role ml/a"), "ml/a", own_user()),
        (guest, "default", "nobody".into()),
    ] {
        // The tasks of `nobody` cannot start here, so it is their records that are checked.
        let job = cluster.submit(&format!("{line} -- true"));
        cluster.offerd(&format!("job wait {job}"));
        cluster.offerd(&format!("run {line} --name attached -- true"));
        let task = cluster.last_task();
        assert_eq!(task["name"], "attached");
        for work in [cluster.job(&job), task] {
            assert_eq!([string(&work["role"]), string(&work["user"])], [role, &user]);
        }
    }
}

#[test]
fn a_team_sees_and_stops_its_own_work_and_no_others() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=2GiB");
    let (ml, web, watcher) = (
        cluster.team("ml"),
        cluster.team("web"),
        cluster.credential("watcher --read-only --role ml"),
    );
    let job = cluster.submit(&format!("{ml} $ echo secret; {UNTIL_GO}"));
    let (task, framework) = (cluster.only_task(), cluster.column("framework", "id").remove(0));
    until_eq("secret\n", || cluster.ok(&format!("task logs {task} {watcher}")));

    cluster.ok(&format!("explain {job} {ml}"));
    let looks = [
        format!("explain {job}"),
        format!("task show {task}"),
        format!("task logs {task}"),
        format!("task logs {task} --agent agent-0"),
        format!("job show {job}"),
        format!("job logs {job}"),
        format!("task list --job {job}"),
    ];
    let stops = [
        format!("task kill {task}"),
        format!("task revoke {task}"),
        format!("job kill {job}"),
        format!("job retry {job}"),
        format!("framework teardown {framework}"),
    ];
    for line in looks.iter().chain(&stops) {
        cluster.offerd(&format!("{line} {web}")).failed(1, &["not cover"]);
    }
    for line in &stops {
        cluster.offerd(&format!("{line} {watcher}")).failed(1, &["read-only"]);
    }
    cluster.ok(&format!("task revoke {task} {ml}"));
    until_eq(2, || cluster.json("task list --all").as_array().unwrap().len());
    for listing in [
        "task list",
        "task list --since 1h",
        "job list",
        "framework list",
        "usage",
        "usage --since 1h",
        "events --kind stop,revocation",
    ] {
        let is_empty =
            |who: &str| cluster.json(&format!("{listing} {who}")).as_array().unwrap().is_empty();
        until_eq([true, false, false], || [&web, &ml, &watcher].map(|who| is_empty(who)));
    }
    cluster.ok(&format!("job kill {job} {ml}"));
}

#[test]
fn only_a_credential_for_all_roles_has_dry_runs() {
    let cluster = Cluster::with_agents(0, "");
    let (ml, reader) = (cluster.team("ml"), cluster.credential("reader --read-only"));
    cluster.offerd(&format!("role set ml --weight 9 --dry-run {ml}")).failed(1, &["dry run"]);
    cluster.ok(&format!("role set ml --weight 9 --dry-run {reader}"));
    assert_eq!(cluster.list("role").len(), 0);
}

#[test]
fn a_job_is_not_run_again_as_a_user_that_the_credential_lacks() {
    let cluster = Cluster::with_agents(0, "");
    let (job, ml) =
        (cluster.submit("--role ml --user root -- true"), cluster.credential("ml --role ml"));
    cluster.ok(&format!("job kill {job} {ml}"));
    cluster.offerd(&format!("job retry {job} {ml}")).failed(1, &["cannot run tasks as \"root\""]);
}

#[tokio::test]
async fn a_framework_and_its_offers_stay_its_teams_across_a_restart() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (_, web_flag) = (cluster.team("ml"), cluster.team("web"));
    let connect = async |name| Client::connect(cluster.access_of(name)).await.unwrap();
    let (ml, web) = (connect("ml").await, connect("web").await);
    let mut framework = ml.subscribe(Subscription::new("ml")).await.unwrap();
    framework
        .set_demand(Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1))
        .unwrap();
    let offers = |event| if let Event::Offers(offers) = event { Some(offers) } else { None };
    let offer = next_where(&mut framework, offers).await.remove(0);

    assert_eq!(web.rescind_offer(offer.id).await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(cluster.json(&format!("offer list {web_flag}")), serde_json::json!([]));
    assert_eq!(cluster.json(&format!("explain ml {web_flag}"))["demands"], serde_json::json!([]));

    let mut resume = Subscription::new("web");
    resume.resume = Some(framework.id());
    drop(framework);
    assert_eq!(web.subscribe(resume.clone()).await.unwrap_err().kind(), ErrorKind::Denied);
    cluster.kill_master();
    cluster.start_master();
    let web = Client::connect(cluster.access_of("web")).await.unwrap();
    assert_eq!(web.subscribe(resume.clone()).await.unwrap_err().kind(), ErrorKind::Denied);
    let ml = Client::connect(cluster.access_of("ml")).await.unwrap();
    ml.subscribe(resume).await.unwrap().teardown().await.unwrap();
}

#[tokio::test]
async fn calls_that_name_another_teams_offer_or_task_do_nothing() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=2GiB");
    let (ml, _) = (cluster.team("ml"), cluster.team("web"));
    let _run = cluster.start(&format!("run {ml} $ {UNTIL_GO}"));
    let task = cluster.only_task();
    let mut idle = Client::connect(cluster.access_of("ml"))
        .await
        .unwrap()
        .subscribe(Subscription::new("idle"))
        .await
        .unwrap();
    idle.set_demand(Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1)).unwrap();
    let offer = next_where(&mut idle, |event| {
        if let Event::Offers(offers) = event { Some(offers[0].id) } else { None }
    })
    .await;

    let (id, demand) = (
        task.parse().unwrap(),
        Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1),
    );
    let launch = offerd_model::framework::Launch {
        id: offerd_client::LaunchId(1),
        demand: demand.id.clone(),
        spec: offerd_client::TaskSpec::new(["true"]),
    };
    let calls = [
        Call::SetDemand(demand),
        Call::Accept(offerd_model::framework::Accept {
            offers: vec![offer],
            launches: vec![launch],
            filter: Default::default(),
        }),
        Call::Decline { offers: vec![offer], filter: Default::default() },
        Call::Kill { task: id, grace: None },
        Call::Resize(offerd_model::framework::Resize {
            task: id,
            resources: "cpus=0.1,mem=1".parse().unwrap(),
            offer: None,
        }),
        Call::Teardown,
    ];
    let subscribe =
        v1::FrameworkCall { call: Some(framework_call::Call::Subscribe(v1::Subscribe::default())) };
    let calls = v1::FrameworkCalls {
        calls: [subscribe].into_iter().chain(calls.map(Into::into)).collect(),
    };
    let mut web = FrameworkServiceClient::new(
        offerd_proto::connect(&cluster.access_of("web")).await.unwrap(),
    );
    let events: Vec<_> = web
        .subscribe(stream::iter([calls]).chain(stream::pending()))
        .await
        .unwrap()
        .into_inner()
        .collect()
        .await;

    assert!(!events.is_empty() && events.iter().all(Result::is_ok), "{events:?}");
    assert_eq!(cluster.column("offer", "id"), [offer.to_string()]);
    let task = cluster.json(&format!("task show {task}"));
    assert_eq!(
        (&task["state"], task["allocated"]["cpus"].as_f64()),
        (&"running".into(), Some(1.0))
    );
    assert_eq!(cluster.json("status")["tasks"], 1);
}
