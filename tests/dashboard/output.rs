//! Reading a task's output.

use offerd_client::{JobSpec, TaskSpec};
use serde_json::json;

use super::webdriver::Browser;
use crate::harness::servers::start_dashboard;
use crate::harness::{Cluster, UNTIL_GO, until_eq};

/// Prints numbered lines until the test ends.
pub(super) const COUNTING: &str =
    "i=0; while test -d $T; do i=$((i + 1)); echo line $i; sleep 0.02; done";

/// Waits until the page shows a later line of [`COUNTING`] than it does now.
#[track_caller]
pub(super) fn until_it_goes_on(browser: &Browser) {
    let last = || browser.text("#stdout-text").rsplit(' ').next().unwrap().parse::<u64>().ok();
    let before = last();
    until_eq(true, || last() > before);
}

#[test]
#[ignore = "needs Chromium"]
fn a_traceback_after_megabytes_is_whole_and_apart_and_progress_bars_are_as_in_a_terminal() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let script = r"yes ééééééééé | head -n 220000; printf 'the \033[1;32mend\033[0m\n'; printf '10%%\r50%%\r100%%\nTraceback:\n  File x\nKeyError: é\n' >&2; exit 1";
    cluster.offerd(&format!("job wait {}", cluster.submit(&format!("$ {script}"))));
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser =
        Browser::open(&format!("{url}task?id={}", cluster.last_task()["id"].as_str().unwrap()));
    until_eq("100% Traceback: File x KeyError: é", || browser.text("#stderr-text"));
    browser.until_shown("#stdout .note", "The 4MiB before this are left out. Earlier");
    assert_eq!(browser.text("#stdout-text"), "ééééééééé ".repeat(1999) + "the end");
    assert_eq!(browser.text("#stdout-text b.green"), "end");
    assert_eq!(
        browser.evaluate("isAtEnd(byId('stdout-text')) && byId('stdout-text').scrollTop > 0"),
        true
    );
    browser.click("#stderr .title a");
    until_eq((1, 0), || (browser.count("#stderr-text"), browser.count("#stdout")));
}

#[test]
#[ignore = "needs Chromium"]
fn output_stands_still_while_it_is_read_and_seven_pages_of_it_hold_nothing_up() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let task = cluster.task_of(&cluster.submit(&format!("$ seq 100; {COUNTING}")));
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&format!("{url}task?id={task}"));
    until_it_goes_on(&browser);
    for (hold, kept, release) in [
        ("box.scrollTop = 40", "box.scrollTop", "box.scrollTop = 1e9"),
        (
            "getSelection().setBaseAndExtent(box.firstChild, 2, box.firstChild, 9)",
            "String(getSelection())",
            "getSelection().empty()",
        ),
    ] {
        let run = |script| browser.evaluate(&format!("(box => {script})(byId('stdout-text'))"));
        run(hold);
        let before = (run(kept), browser.text("#stdout-text"));
        browser.until_shown("#stdout", "It stands still while you read");
        assert_eq!((run(kept), browser.text("#stdout-text")), before);
        run(release);
        until_it_goes_on(&browser);
    }
    for _ in 0..6 {
        browser.open_tab(&format!("{url}task?id={task}"));
    }
    until_it_goes_on(&browser);
    until_eq(2, || browser.count("#usage svg path.used"));
    browser.follow("Jobs");
    browser.until_shown("#jobs", "running");
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn names_commands_and_output_stay_text_on_every_page() {
    const MARKUP: &str = "</pre></td>\"><img src=x onerror=alert(1)><script>alert(2)</script>";
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let mut task = TaskSpec::new(["sh", "-c", &format!("echo \"$0\"; {UNTIL_GO}"), MARKUP]);
    task.name = MARKUP.into();
    task.env.insert("T".into(), cluster.path("").display().to_string());
    let job = JobSpec::new(task, "cpus=1,mem=64".parse().unwrap(), 2);
    let job = cluster.client().await.submit_job(&job).await.unwrap().id;
    let (task, (_dashboard, url)) = (cluster.only_task(), start_dashboard(&cluster, ""));

    let browser = Browser::open(&url);
    for page in [
        "",
        "tasks",
        "frameworks",
        "cluster",
        "role?name=default",
        "agent?name=agent-0",
        &format!("job?id={job}"),
        &format!("task?id={task}"),
    ] {
        browser.visit(&format!("{url}{page}"));
        browser.until_shown("main", MARKUP);
        assert_eq!(browser.count("body img, body script"), 0, "{page}");
    }
    browser.until_shown("#stdout-text", MARKUP);
    browser.until_shown("#details", "sh -c 'echo \"$0\"; echo $$");
    browser.until_refreshed();
    assert_eq!(browser.complaints(), json!([]));
}
