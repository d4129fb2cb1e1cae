//! Finding a job, learning how it has failed or why it waits, and acting on it.

use offerd_client::{JobSpec, TaskSpec};
use serde_json::json;

use super::webdriver::{Browser, ENTER};
use crate::harness::servers::start_dashboard;
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "needs Chromium"]
fn three_failures_among_300_tasks_are_two_clicks_away_after_a_restart_and_can_be_retried() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let script = "test -e $T/mended || case $OFFERD_TASK_INDEX in 17|288) echo no such column >&2; exit 3;; 211) kill -SEGV $$;; esac";
    let job = cluster.submit(&format!("-n 300 --name nightly --retries 1 $ {script}"));
    assert!(cluster.offerd(&format!("job wait {job}")).stderr.contains("3 of 300"));
    cluster.restart_master();

    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&url);
    browser.until_shown("#jobs", "nightly failed 297 / 300 3 failed");
    browser.follow("nightly");
    browser.until_shown(
        "#failures",
        "2 tasks: Exited with status 3. Index 17 288 1 task: Died of signal 11. Index 211",
    );
    browser.until_shown("#used", " cpu-");
    browser.follow("288");
    browser.until_shown("#stderr", "no such column");
    browser.until_shown("main", "nightly, index 288 failed");
    browser.until_shown("#task", "Attempt 2");
    until_eq(2, || browser.count("#attempts tbody tr"));

    browser.follow("Jobs");
    browser.follow("Tasks that failed in the last day");
    until_eq(6, || browser.count("#tasks tbody tr"));
    browser.visit(&format!("{url}tasks?job=nightly"));
    let mut rows = browser.count("#tasks tbody tr");
    while browser.count("[rel=next]") > 0 {
        browser.follow("Older");
        rows += browser.count("#tasks tbody tr");
    }
    assert_eq!(rows, 303);

    cluster.write("mended", "");
    browser.follow("nightly");
    browser.click("#retry summary");
    browser.fill("[name=mem]", "lots");
    browser.click("#retry button");
    browser.until_shown("#failure", "mem: \"lots\"");
    browser.fill("[name=mem]", "2GiB");
    browser.click("#retry button");
    browser.until_shown("#progress", "300 of 300 succeeded");
    browser.until_shown("#details", "mem=2GiB");
    assert_eq!(browser.count("#failures, #retry"), 0);
}

#[test]
#[ignore = "needs Chromium"]
fn a_waiting_job_says_when_and_why_and_one_that_is_killed_lets_it_run_and_store_its_outputs() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=2GiB");
    let hog = cluster.submit("--name hog --timeout 1h -- sleep 600");
    cluster.task_of(&hog);
    let job = cluster.submit("--name patient --output answer $ echo 42 > answer");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&url);
    browser.until_shown(
        "#jobs",
        "patient waiting 0 / 1 1 waiting. The next starts in 1h at the latest",
    );
    browser.follow("Why?");
    browser.until_shown("#why", "1 agent: cpus held by other jobs of the same person");
    assert!(browser.count("#why code") > 0 && !browser.text("#why").contains('`'));

    browser.visit(&format!("{url}job?id={hog}"));
    browser.click("#kill summary");
    browser.until_refreshed();
    browser.click("#kill button");
    browser.until_shown(".title", "hog killed");

    browser.visit(&format!("{url}job?id={job}"));
    browser.command(
        "Browser.setDownloadBehavior",
        json!({"behavior": "allow", "downloadPath": cluster.path("")}),
    );
    browser.follow("Download the outputs of 1 task");
    until_eq(true, || cluster.path(&format!("{job}.tar")).exists());
    assert!(cluster.read(&format!("{job}.tar")).contains("42\n"));
    assert_eq!(browser.complaints(), json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn jobs_are_searched_and_paged_and_a_refresh_keeps_what_is_typed() {
    let cluster = Cluster::with_agents(0, "");
    let (client, team) = (cluster.client().await, cluster.team("ml"));
    for number in 0..60 {
        let mut job = JobSpec::new(TaskSpec::new(["true"]), "cpus=1".parse().unwrap(), 1);
        (job.task.name, job.role) = (format!("fit-{number}"), "ml".parse().ok());
        client.submit_job(&job).await.unwrap();
    }
    cluster.submit(&format!("{team} --name own -- true"));
    let (_dashboard, url) = start_dashboard(&cluster, &team);
    let browser = Browser::open(&url);
    browser.until_shown(".pager", "1 to 50 of 61");
    browser.follow("Next");
    browser.until_shown("#jobs tbody tr:last-child", "fit-0 waiting");
    browser.follow("Mine 1");
    assert_eq!((browser.count("#jobs tbody tr"), browser.text("#jobs td")), (1, "own".into()));

    browser.follow("My team's 61");
    browser.fill("[name=q]", "FIT-5");
    cluster.submit(&format!("{team} --name newer -- true"));
    browser.until_shown("#jobs td", "newer");
    browser.press(['7', ENTER]);
    browser.until_shown("#by-mine", "My team's 1");
    assert_eq!(browser.text("#jobs td"), "fit-57");
}
