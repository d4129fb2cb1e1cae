//! Endpoints by command, as a stream and over HTTP.

use serde_json::{Value, json};

use crate::harness::http::fetch;
use crate::harness::servers::start_discovery;
use crate::harness::services::BRISK;
use crate::harness::{Cluster, until_eq};

fn page(url: &str, path: &str) -> Value {
    serde_json::from_str(&fetch(&format!("{url}/{path}"), &[], None).1).unwrap_or_default()
}

#[test]
fn a_watcher_sees_the_new_copy_come_before_the_old_one_goes_and_outlasts_the_master() {
    let mut cluster = Cluster::for_services(&["a"]);
    let keys = BRISK.replace("min-healthy = '0s'", "min-healthy = '1s'");
    cluster.deploy(&cluster.web(1, &keys));
    let mut watch = cluster.start("service endpoints web --watch --json");
    let seen = |text: String| {
        let versions = |line| {
            Vec::from_iter(
                serde_json::from_str::<Vec<Value>>(line)
                    .unwrap()
                    .iter()
                    .map(|copy| copy["version"].clone()),
            )
        };
        json!(Vec::from_iter(
            text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(versions)
        ))
    };
    until_eq(json!([[1]]), || seen(watch.stdout()));
    cluster.deploy(&cluster.web(2, &keys));
    until_eq(json!([[1], [1, 2], [2]]), || seen(watch.stdout()));
    cluster.restart_master();
    cluster.ok("service scale web 0");
    until_eq(json!([[1], [1, 2], [2], []]), || seen(watch.stdout()));
    cluster.ok("service remove web");
    assert!(watch.wait().stderr.contains("service web"));
}

#[test]
fn discovery_serves_both_forms_and_keeps_them_while_there_is_no_master() {
    let mut cluster = Cluster::for_services(&["a"]);
    let (server, url) = start_discovery(&cluster, &cluster.credential("proxy --read-only"));
    until_eq(json!({}), || page(&url, "traefik"));
    cluster.deploy(&cluster.web(1, &format!("role = 'shop'\n{BRISK}")));
    let address = cluster.ok("service endpoints web").trim().to_owned();
    let balancer =
        |server| json!({"services": {"shop/web": {"loadBalancer": {"servers": [server]}}}});
    let traefik = json!({
        "http": balancer(json!({"url": format!("http://{address}")})),
        "tcp": balancer(json!({"address": address})),
    });
    until_eq(traefik.clone(), || page(&url, "traefik"));
    let group = page(&url, "prometheus")[0].take();
    let labels = &group["labels"];
    assert_eq!(
        json!([group["targets"], labels["service"], labels["role"]]),
        json!([[address], "web", "shop"])
    );

    cluster.kill_master();
    until_eq(true, || server.stderr().contains("until a master answers"));
    assert_eq!(page(&url, "traefik"), traefik);
    let (_late, late_url) = start_discovery(&cluster, "");
    assert_eq!(fetch(&format!("{late_url}/traefik"), &[], None).0, 503);
    cluster.start_master();
    until_eq(traefik, || page(&late_url, "traefik"));
}
