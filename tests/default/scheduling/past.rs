//! What `explain` says of the past, and of jobs by their names.

use offerd_client::{Demand, Subscription};
use offerd_proto::v1::ExplainPastRequest;
use offerd_proto::v1::operator_service_client::OperatorServiceClient;
use rustix::process::Signal;

use crate::harness::workloads::{past_of, use_and_leave};
use crate::harness::{Cluster, UNTIL_GO, number, until_eq};

#[test]
fn past_use_and_the_record_outlast_a_restart_a_crash_and_a_restore() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=4GiB");
    let (received, past_use) = use_and_leave(&cluster, "eng/a");
    let check = |cluster: &Cluster, after: &str| {
        let now = past_of(cluster, "eng/a");
        assert!((now.0 - received).abs() < 1e-3, "after {after}: {now:?}, not {received}");
        assert!(
            (past_use * 0.9..=past_use).contains(&now.1),
            "after {after}: {now:?}, not {past_use}"
        );
    };

    cluster.master.take().unwrap().end_with(Signal::TERM);
    cluster.start_master();
    check(&cluster, "a restart");
    let backup = cluster.write("backup", "");
    cluster.ok(&format!("master backup {backup}"));
    cluster.kill_master();
    cluster.start_master();
    check(&cluster, "a crash");

    cluster.ok("config set fair-half-life off");
    assert!(cluster.json("explain eng/a")["roles"][0]["past_use"].is_null());
    assert!(!cluster.ok("explain eng/a").contains("Past use"));
    cluster.kill_master();
    std::fs::remove_file(cluster.path("data/store.redb")).unwrap();
    cluster.ok(&format!("master restore {backup}"));
    cluster.start_master();
    check(&cluster, "a restore");
    assert!(cluster.ok("explain eng/a").contains("Past use:"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn any_reader_is_told_why_a_role_went_short_and_bad_questions_are_refused() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=4GiB");
    cluster.ok("config set revoke-after 1h");
    cluster.submit(&format!("--role first -n 2 $ {UNTIL_GO}"));
    until_eq([2], || cluster.running(["first"]));
    cluster.submit(&format!("--role eng/a -n 2 $ {UNTIL_GO}"));
    until_eq(true, || cluster.ok("explain eng --since 1h").contains("revoke-after"));

    for flag in [String::new(), cluster.team("web"), cluster.credential("watcher --read-only")] {
        let past = cluster.json(&format!("explain eng --since 1h {flag}"));
        assert_eq!([&past["roles"][0]["name"], &past["roles"][1]["name"]], ["eng", "eng/a"]);
        assert_eq!(number(&past["roles"][0]["received"]), 0.0);
        assert!(number(&past["roles"][0]["short"]) > 0.0, "{past}");
        assert!(past["whole_from"].is_string() && past["whole_from"] == past["from"], "{past}");
        let now = cluster.json(&format!("explain eng/a {flag}"));
        assert!(number(&now["roles"][0]["debt"]) >= 0.0, "{now}");
    }
    assert!(cluster.offerd("explain eng --since 1h").stderr.contains("runs only from"));
    assert_eq!(cluster.offerd("explain eng --since 0s").stderr, "");

    cluster.offerd("explain nobody --since 1h").failed(1, &["no role nobody, and no record"]);
    cluster.offerd("explain a//b --since 1h").failed(2, &["cannot be a role's name"]);
    cluster.offerd("explain eng --since soon").failed(2, &["--since", "is not a time"]);
    cluster.offerd("explain eng --since 2999-01-01").failed(2, &["is in the future"]);
    cluster.offerd("config set fair-half-life 7").failed(2, &["is not a half-life"]);
    let connection = offerd_proto::connect(&cluster.access()).await.unwrap();
    let request = ExplainPastRequest { role: "eng".into(), since: None };
    let refusal = OperatorServiceClient::new(connection).explain_past(request).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_name_means_the_latest_job_that_the_caller_may_see() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (ml, web) = (cluster.team("ml"), cluster.team("web"));
    let wanted = |flag: &str| {
        let answer = cluster.offerd(&format!("explain train {flag}")).stdout;
        answer.lines().find(|line| line.contains(" in role ")).unwrap_or_default().to_owned()
    };
    let ended = cluster.submit(&format!("{ml} --name train -- true"));
    cluster.ok(&format!("job wait {ended}"));
    until_eq(0, || cluster.list("framework").len());
    cluster.offerd(&format!("explain train {ml}")).failed(1, &[&ended, "is not running"]);
    cluster.offerd(&format!("explain train {web}")).failed(1, &["is no role or framework"]);

    let attached = cluster.start(&format!("run {ml} --name train --cpus 7 -- true"));
    until_eq(true, || attached.stderr().contains("Job train is waiting: no agent could ever fit"));
    cluster.submit(&format!("{ml} --name train --cpus 8 -- true"));
    cluster.submit(&format!("{web} --name train --cpus 9 -- true"));
    until_eq(true, || wanted("").starts_with("Job train in role web wants 1 more task of cpus=9"));
    until_eq(true, || wanted(&ml).starts_with("Job train in role ml wants 1 more task of cpus=8"));
    assert_eq!(cluster.ok("explain ml").matches("Job train (f").count(), 2);

    let subscription = Subscription::new("spark\u{202e}etl");
    let mut framework = cluster.client().await.subscribe(subscription).await.unwrap();
    let demand = Demand::counted("d".parse().unwrap(), "cpus=2".parse().unwrap(), 1);
    framework.set_demand(demand).unwrap();
    let heading = r"Framework spark\u{202e}etl in role default";
    until_eq(true, || cluster.offerd("explain default").stdout.contains(heading));
}
