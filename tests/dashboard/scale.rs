//! A large cluster in a browser. `offerd bench dashboard` says how fast that is.

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use offerd_model::agent::AgentSpec;
use offerd_proto::convert::encode_registration;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::{Connection, v1};
use serde_json::json;
use tonic::Streaming;

use super::webdriver::Browser;
use crate::harness::servers::start_dashboard;
use crate::harness::{Cluster, until_eq};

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
    let browser = Browser::open(&format!("{url}cluster"));
    until_eq(json!("10000"), || browser.evaluate("byId('pressure').dataset.agents"));
    let elements = browser.count("*");
    assert!(elements < 500, "the squares are drawn on a canvas, yet there are {elements} elements");
    browser.screenshot("large");
    browser.click_at("#used", [0, 0]);
    browser.until_shown("h1", "n00000");
    browser.visit(&format!("{url}agents?page=200"));
    browser.until_shown("#list", "n09999");
    browser.until_shown(".pager", "9,951 to 10,000 of 10,000");
    browser.visit(&format!("{url}tasks"));
    browser.until_shown(".pager", "50 tasks, newest first Older");
}
