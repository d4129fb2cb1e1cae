//! What the pages show, and what a click does.

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use offerd_client::{JobSpec, TaskSpec};
use offerd_model::agent::AgentSpec;
use offerd_proto::convert::encode_registration;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::{Connection, v1};
use serde_json::json;
use tonic::Streaming;

use super::webdriver::Browser;
use crate::harness::servers::start_dashboard;
use crate::harness::workloads::contested;
use crate::harness::{Cluster, number, until_eq};

const INSIDE: [u32; 2] = [4, 4];

#[track_caller]
fn until_shown(browser: &Browser, selector: &str, part: &str) {
    until_eq(part, || {
        Some(browser.text(selector)).filter(|text| !text.contains(part)).unwrap_or(part.into())
    });
}

#[test]
#[ignore = "needs Chromium"]
fn it_shows_the_cluster_and_changes_a_weight_after_a_preview() {
    let mut cluster = contested();
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&url);
    until_shown(&browser, "#roles", "prod 3 75.0% 75.0% 3 2");
    until_shown(&browser, "#waiting", "batch wants 4 more of cpus=1");
    until_shown(&browser, "#revocations", "of batch on n1");
    until_eq(json!("1"), || browser.evaluate("document.getElementById('stranded').dataset.agents"));
    let strength = |map| {
        browser.evaluate(&format!(
            "document.getElementById('{map}').getContext('2d').getImageData(4, 4, 1, 1).data[3]"
        ))
    };
    assert_eq!(["allocated", "stranded"].map(strength), [255, 196], "100% and 75%");
    browser.screenshot("cluster");

    browser.visit(&format!("{url}weight?role=prod"));
    browser.fill("[name=weight]", "1");
    browser.click("#preview", INSIDE);
    until_shown(
        &browser,
        "#forecast",
        "batch 25.0% 50.0% 1 2 prod 75.0% 50.0% 3 2 Tasks that would be revoked: 1",
    );
    assert_eq!(cluster.column("role", "weight"), ["1", "3"]);
    browser.screenshot("weight");
    browser.click("#apply", INSIDE);
    until_shown(&browser, "#roles", "prod 1 50.0% 50.0% 2 3");
    assert_eq!(browser.complaints(), json!([]));

    cluster.kill_master();
    until_shown(&browser, "#stale", "out of date");
    cluster.start_master();
    until_eq("", || browser.text("#stale"));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn names_and_output_stay_text() {
    const MARKUP: &str = "</pre></td>\"><img src=x onerror=alert(1)><script>alert(2)</script>";
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let script = r#"echo "$0"; until test -e "$1"; do sleep 0.05; done; echo later"#;
    let mut task =
        TaskSpec::new(["sh", "-c", script, MARKUP, cluster.path("go").to_str().unwrap()]);
    task.name = MARKUP.into();
    cluster
        .client()
        .await
        .submit_job(&JobSpec::new(task, "cpus=1,mem=64".parse().unwrap(), 1))
        .await
        .unwrap();
    let (id, (_dashboard, url)) = (cluster.only_task(), start_dashboard(&cluster, ""));

    let browser = Browser::open(&format!("{url}tasks"));
    until_shown(&browser, "#tasks", MARKUP);
    browser.screenshot("tasks");
    browser.visit(&format!("{url}task?id={id}"));
    until_shown(&browser, "#output", MARKUP);
    cluster.write("go", "");
    until_shown(&browser, "#output", "later");
    until_shown(&browser, "#task", &format!("{MARKUP} State finished"));
    assert_eq!(
        browser.evaluate("document.querySelector('main').querySelectorAll('img, script').length"),
        0
    );
    assert_eq!(browser.complaints(), json!([]));
    browser.screenshot("task");
}

/// An agent that says nothing more, so that a debug build can carry thousands.
async fn register(connection: Connection, number: usize) -> Streaming<v1::AgentOrders> {
    let capacity = format!("cpus={},mem=16GiB", 2 + number / 2500).parse().unwrap();
    let spec = AgentSpec::new(format!("n{number:05}").parse().unwrap(), capacity);
    let reports =
        stream::iter([v1::AgentReports { reports: encode_registration(&spec, Vec::new()) }]);
    AgentServiceClient::new(connection)
        .attach(reports.chain(stream::pending()))
        .await
        .unwrap()
        .into_inner()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn each_of_ten_thousand_agents_has_a_square_that_leads_to_its_tasks() {
    const AGENTS: usize = 10_000;
    let cluster = Cluster::with_agents(0, "");
    cluster.ok("config set agent-timeout 10m");
    let mut streams = Vec::new();
    for rack in Vec::from_iter(0..AGENTS).chunks(250) {
        let connection = offerd_proto::connect(&cluster.access_of("data/agent")).await.unwrap();
        streams.extend(
            join_all(rack.iter().map(|&number| register(connection.clone(), number))).await,
        );
    }
    until_eq(AGENTS, || cluster.json("status")["agents"].clone());
    cluster.submit("-n 3000 --cpus 2 --pack -- sleep 600");
    until_eq(3000, || cluster.json("status")["tasks"].clone());

    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&url);
    until_eq(json!("10000"), || {
        browser.evaluate("document.getElementById('pressure').dataset.agents")
    });
    let elements = number(&browser.evaluate("document.querySelectorAll('*').length"));
    assert!(
        elements < 500.0,
        "the squares are drawn on a canvas, yet there are {elements} elements"
    );
    browser.screenshot("large");
    browser.click("#used", [0, 0]);
    until_shown(&browser, "#agent", "Agent n00000");
    browser.visit(&format!("{url}tasks"));
    until_shown(&browser, "#tasks", "These are the oldest 200");
}
