use serde_json::Value;

use crate::etcd::rig::new_address;
use crate::harness::http::fetch;
use crate::harness::servers::start_discovery;
use crate::harness::services::BRISK;
use crate::harness::{Cluster, Process, dying_with_the_test, until_eq};

#[test]
#[ignore = "it needs Prometheus"]
fn prometheus_finds_and_scrapes_each_copy() {
    let cluster = Cluster::for_services(&["a"]);
    cluster.deploy(&cluster.web(7, &format!("role = 'shop'\ncopies = 2\n{BRISK}")));
    let ((_discovery, url), address) = (start_discovery(&cluster, ""), new_address());
    let job = format!(
        "{{job_name: services, scrape_interval: 1s, http_sd_configs: [{{url: '{url}/prometheus', refresh_interval: 1s}}]}}"
    );
    let mut command = dying_with_the_test("prometheus");
    command.args([
        format!(
            "--config.file={}",
            cluster.write("prometheus.yml", &format!("scrape_configs: [{job}]"))
        ),
        format!("--storage.tsdb.path={}", cluster.path("tsdb").display()),
        format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Process::start(command);
    until_eq(true, || std::net::TcpStream::connect(&address).is_ok());
    // Each copy's page is the one metric `version 7`.
    let query = "query=sum(version{service='web',role='shop'})";
    until_eq("14", || {
        let form = [("content-type", "application/x-www-form-urlencoded")];
        let answer = fetch(&format!("http://{address}/api/v1/query"), &form, Some(query)).1;
        serde_json::from_str::<Value>(&answer).unwrap_or_default()["data"]["result"][0]["value"][1]
            .clone()
    });
}
