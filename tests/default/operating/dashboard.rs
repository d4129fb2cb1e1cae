//! `offerd dashboard` over plain HTTP. `tests/dashboard` has it in a browser.

use crate::harness::Cluster;
use crate::harness::http::{fetch, request};
use crate::harness::servers::start_dashboard;
use crate::harness::workloads::contested;

const FORM: [(&str, &str); 1] = [("content-type", "application/x-www-form-urlencoded")];

#[test]
fn nothing_is_served_without_the_token_or_beyond_loopback() {
    let cluster = Cluster::with_agents(0, "");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let (origin, token) = url.trim_end_matches('/').rsplit_once('/').unwrap();
    for path in [
        "",
        "tasks",
        "guess/",
        "guess/agents.json",
        &format!("{}/", &token[1..]),
        &format!("{token}0/"),
    ] {
        let (status, text) = fetch(&format!("{origin}/{path}"), &[], None);
        assert!(status == 403 && !text.contains(token), "{path}: {status}");
    }
    assert_eq!(fetch(&format!("{origin}/guess/weight"), &FORM, Some("role=a&weight=2")).0, 403);
    assert_eq!(cluster.list("role").len(), 0);
    assert_eq!(request(&url, &[], None).headers()["referrer-policy"], "no-referrer");
    cluster.offerd("dashboard --listen 0.0.0.0:0").failed(1, &["loopback"]);
}

#[test]
fn it_shows_and_changes_only_what_its_access_file_allows() {
    let cluster = contested();
    let (_dashboard, url) = start_dashboard(&cluster, &cluster.team("batch"));
    let tasks = cluster.list("task");
    let (_, listed) = fetch(&format!("{url}tasks"), &[], None);
    for task in &tasks {
        let (id, is_own) = (task["id"].as_str().unwrap(), task["role"] == "batch");
        assert_eq!(listed.contains(&format!(">{id}<")), is_own);
        for page in ["task", "output"] {
            assert_eq!(
                request(&format!("{url}{page}?id={id}"), &[], None).status(),
                if is_own { 200 } else { 403 }
            );
        }
    }
    let (_, home) = fetch(&url, &[], None);
    assert!(home.contains("<b>batch</b> wants") && !home.contains("<b>prod</b> wants"), "{home}");
    assert_eq!(fetch(&format!("{url}weight"), &FORM, Some("role=batch&weight=9")).0, 403);
    assert_eq!(cluster.column("role", "weight"), ["1", "3"]);
}
