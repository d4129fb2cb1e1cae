//! What an operator comes for: shares, policies and agents.

use rustix::process::Signal;
use serde_json::json;

use super::webdriver::{Browser, ENTER, RIGHT};
use crate::harness::servers::start_dashboard;
use crate::harness::workloads::contested;
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "needs Chromium"]
fn it_shows_the_shares_and_applies_only_a_policy_that_has_been_previewed() {
    let cluster = contested();
    cluster.ok("role set prod --max-grace 5s");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&format!("{url}cluster"));
    browser.until_shown("#roles", "prod 3 75.0% 75.0% 3 2");
    browser.until_shown("#waiting", "in role batch wants 4 more tasks of cpus=1");
    browser.until_shown("#revocations", "of batch on n1");
    until_eq(json!("1"), || browser.evaluate("byId('stranded').dataset.agents"));
    let strength = |map| {
        browser
            .evaluate(&format!("byId('{map}').getContext('2d').getImageData(4, 4, 1, 1).data[3]"))
    };
    assert_eq!(["allocated", "stranded"].map(strength), [255, 196], "100% and 75%");

    browser.follow("prod");
    browser.until_shown("#standing", "75.0%, decided by cpus");
    assert_eq!(browser.count("#past path.used, #past path.fair"), 2);
    browser.click("#edit");
    browser.fill("[name=weight]", "5");
    browser.click("#preview");
    browser.until_shown("#forecast", "After weight 5, max-grace 5s");
    for (field, text) in
        [("weight", "1"), ("max-grace", ""), ("limit", "mem=3GiB"), ("min-run", "1ms")]
    {
        browser.fill(&format!("[name={field}]"), text);
    }
    browser.click("#apply");
    browser.until_shown("#repeated", "Nothing was applied");
    browser.until_shown(
        "#forecast",
        "batch 25.0% 50.0% 1 2 prod 75.0% 50.0% 3 2 Tasks that would be revoked: 1",
    );
    assert_eq!(cluster.column("role", "weight"), ["1", "3"]);

    cluster.ok("role set prod --max-wait 1h");
    browser.click("#apply");
    browser.until_shown("#forecast", "Now weight 3, max-grace 5s, max-wait 1h");
    browser.click("#apply");
    browser.until_shown("#roles", "prod 1 50.0% 50.0% 2 3");
    assert_eq!(
        cluster.ok("role export"),
        "[roles.prod]\nweight = 1\nlimit = \"mem=3GiB\"\nmin-run = \"1ms\"\n"
    );
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
#[ignore = "needs Chromium"]
fn an_agent_is_found_drained_and_resumed_and_one_that_dies_is_shown_so_at_once() {
    let mut cluster = Cluster::with_agents(2, "cpus=1,mem=1GiB");
    cluster.ok("config set agent-timeout 10m");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&format!("{url}cluster"));
    until_eq(json!("2"), || browser.evaluate("byId('used').dataset.agents"));
    browser.evaluate("byId('used').focus()");
    browser.press([RIGHT]);
    browser.until_shown("#pointed", "agent-1 (active): 0% allocated");
    browser.press([ENTER]);

    browser.click("#drain summary");
    browser.fill("[name=for]", "2");
    browser.fill("[name=reason]", "new `kernel`");
    browser.click("#drain button");
    browser.until_shown("#failure", "for: \"2\" is not a duration");
    browser.until_refreshed();
    browser.until_shown("#failure", "is not a duration");
    browser.fill("[name=for]", "2h");
    browser.fill("[name=begin]", "3d");
    browser.click("#drain button");
    browser.until_shown("#resume", "Call off the drain");
    browser.click("#drain summary");
    let typed = |name| browser.evaluate(&format!("document.querySelector('[name={name}]').value"));
    assert_eq!(
        ["begin", "for"].map(typed),
        [cluster.values("agent", "drain_at").remove(1), "2h".into()]
    );
    browser.fill("[name=begin]", "Now");
    browser.click("#drain button");
    browser.until_shown(".title", "agent-1 draining");
    browser.until_shown("#agent", "(new `kernel`)");
    assert_eq!(cluster.column("agent", "state"), ["active", "draining"]);
    browser.click("#resume button");
    browser.until_shown(".title", "agent-1 active");

    browser.follow("Agents");
    browser.fill("[name=q]", "T-0");
    browser.press([ENTER]);
    until_eq(1, || browser.count("#agents tbody tr"));
    cluster.agents[0].end_with(Signal::KILL);
    browser.until_shown("#agents", "agent-0 disconnected");
    assert_eq!(cluster.column("agent", "state"), ["active"; 2]);
    browser.until_shown("#agents thead", "Last heard");
}

#[test]
#[ignore = "needs Chromium"]
fn every_list_that_is_cut_says_so_and_leads_to_the_rest() {
    let cluster = Cluster::with_agents(1, "cpus=40,mem=40GiB");
    cluster.submit("--role first -n 40 --mem 64 -- sleep 600");
    until_eq([40], || cluster.running(["first"]));
    for role in 0..14 {
        cluster.submit(&format!("--role r{role} --name job-{role} -n 9 --mem 64 -- sleep 600"));
    }
    until_eq(true, || cluster.revocations() >= 30);
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&url);
    for (part, note, link, rows, least) in [
        ("#shares", "These are the 12 largest of 15", "All roles", "#roles tbody tr", 15),
        ("#waiting", "9 more not shown", "All that wait", "#frameworks tbody tr", 15),
        ("#revocations", "These are the latest 8", "All revocations", "#events tbody tr", 30),
    ] {
        browser.visit(&format!("{url}cluster"));
        browser.until_shown(part, note);
        browser.follow(link);
        until_eq(true, || browser.count(rows) >= least);
    }
    browser.visit(&format!("{url}frameworks?waiting=true"));
    browser.follow("job-13");
    browser.until_shown("#why", "It wants");

    until_eq(40, || cluster.list("task").iter().filter(|task| task["state"] == "running").count());
    browser.visit(&format!("{url}weight?role=first&weight=1000"));
    let (total, rows) =
        (browser.text("#forecast"), browser.count("#revoked tbody tr, #more-revoked tbody tr"));
    assert!(
        rows > 15
            && total.contains(&format!("would be revoked: {rows}"))
            && total.contains(&format!("And {} more", rows - 15)),
        "{total}"
    );
}
