//! Open pages, while a master or an agent stops, stalls or is replaced.

use rustix::process::Signal;

use super::output::{COUNTING, until_it_goes_on};
use super::webdriver::Browser;
use crate::etcd::rig::{Etcd, Master, kill_leader};
use crate::harness::servers::start_dashboard;
use crate::harness::workloads::{grow_and_end, is_written};
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "needs Chromium"]
fn output_goes_on_after_the_master_and_the_agent_restart_and_a_page_loaded_meanwhile_fills_in() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut agent = cluster.start_agent("n1 --until-eof --resources cpus=1,mem=1GiB");
    let task = cluster.task_of(&cluster.submit(&format!("$ {COUNTING}")));
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&format!("{url}task?id={task}"));
    until_it_goes_on(&browser);

    cluster.kill_master();
    browser.until_shown("#stale", "These figures are out of date");
    browser.until_shown("#stdout-text", "line 1 ");
    cluster.start_master();
    until_eq("", || browser.text("#stale"));
    until_it_goes_on(&browser);

    agent.freeze();
    browser.until_shown("#stale", "Agent n1 has not answered");
    agent.end_with(Signal::KILL);
    browser.until_shown("#stale", "n1 has the output and is not connected");
    cluster.agents.push(cluster.start_agent("n1 --tethered --resources cpus=1,mem=1GiB"));
    until_eq("", || browser.text("#stale"));
    until_it_goes_on(&browser);

    cluster.kill_master();
    browser.follow("Agents");
    browser.until_shown("main", "Waiting for the master");
    cluster.start_master();
    browser.until_shown("#agents", "n1 active");
}

#[test]
#[ignore = "needs Chromium"]
fn a_stalled_master_leaves_a_warning_the_age_of_the_figures_and_a_gap_in_the_charts() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&format!("{url}cluster"));
    browser.until_refreshed();
    let (master, gaps) = (cluster.master.as_ref().unwrap(), browser.count("#resources .gap"));
    master.freeze();
    browser.until_shown("#stale", "The master has not answered");
    until_eq(1, || browser.count("#age.old"));
    browser.until_shown("#summary", "Agents 1");
    browser.screenshot("stalled");

    master.signal(Signal::CONT);
    until_eq((String::new(), 0), || (browser.text("#stale"), browser.count("#age.old")));
    browser.until_refreshed();
    assert!(browser.count("#resources .gap") > gaps);
    drop(dashboard);
    browser.until_shown("#stale", "The dashboard does not answer");
}

#[test]
#[ignore = "needs Chromium and etcd"]
fn a_sign_in_its_pages_and_a_tasks_chart_outlast_a_failover() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [1, 0].map(|number| Master::start(&cluster, number, &etcd.url));
    cluster.agents.push(cluster.start_agent("n1 --tethered --resources cpus=1,mem=1GiB"));
    // The second master is the standby, so it has the task only once it has copied the history.
    let (ended, history) = grow_and_end(&cluster);
    assert!(is_written(&cluster, "data-1/history", &ended));
    let job = cluster.submit(&format!("$ {COUNTING}"));
    let (task, (_dashboard, url)) =
        (cluster.task_of(&job), start_dashboard(&cluster, "--shared --listen 127.0.0.1:0"));
    let browser = Browser::open(&format!("{url}task?id={task}"));
    browser.sign_in(&cluster.path("data/operator.access"));
    until_it_goes_on(&browser);

    kill_leader(&cluster, &mut masters);
    browser.until_refreshed();
    until_it_goes_on(&browser);
    until_eq((String::new(), 2), || (browser.text("#stale"), browser.count("#usage .gap")));
    browser.follow(&job);
    browser.click("#kill summary");
    browser.click("#kill button");
    browser.until_shown(".title", "killed");
    browser.visit(&format!("{url}task?id={ended}"));
    until_eq(2, || browser.count("#usage path.used"));
    assert_eq!(cluster.json(&format!("task show {ended}"))["usage_history"], history);
}
