//! Every page on a phone and on a wide screen, in light and dark, and with the keyboard alone.

use serde_json::json;

use super::webdriver::{Browser, ENTER, TAB};
use crate::harness::servers::start_dashboard;
use crate::harness::{Cluster, until, until_eq};

/// The text that sticks out of the screen or of its box, that is too faint, or that is in a control with no name.
const FLAWS: &str = include_str!("flaws.js");
/// Remembers each element that gets the focus with a visible outline.
const WATCH_FOCUS: &str = "(window.reached = new Set(), addEventListener('focusin', ({ target }) => \
    getComputedStyle(target).outlineStyle !== 'none' && reached.add(target)))";
const CONTROLS: &str = "[...document.querySelectorAll('a[href], button, input, select, textarea, summary, [tabindex=\"0\"]')]\
    .filter((each) => each.checkVisibility())";

/// A cluster with something for every page, and the name and link of each page.
fn busy() -> (Cluster, Vec<(&'static str, String)>) {
    let mut cluster = Cluster::with_agents(0, "");
    let (agent, role) = (
        "gpu-node-0042.rack-17.datacenter-west.example.org",
        "research/computer-vision-and-friends",
    );
    cluster.agents.push(
        cluster.start_agent(&format!(
            "{agent} --tethered --resources cpus=8,mem=8GiB,gpus=4,disk=1GiB"
        )),
    );
    cluster.until_connected(1);
    let failed = cluster.submit(r"--name sweep -n 3 --output x $ touch x; printf '\033[31mred \033[30mblack\n' >&2; exit $OFFERD_TASK_INDEX");
    cluster.offerd(&format!("job wait {failed}"));
    let name = "a_very_long_name_".repeat(4);
    let training = cluster.submit(&format!(
        "--role {role} --name {name} -n 2 --gpus 3 --timeout 1h $ seq 200; sleep 600"
    ));
    cluster.ok("volume create data --size 1MiB");
    cluster.ok("cron add nightly @yearly -- true");
    cluster.deploy(&cluster.service_file("web", "sleep 600", "update.min-healthy = '0s'"));
    let (running, ended) = (
        cluster.task_of(&training),
        cluster.json(&format!("task list --job {failed} --state failed")),
    );
    until(|| cluster.json(&format!("task show {running}")).get("usage_history").cloned());
    let lists = [
        "jobs",
        "tasks",
        "frameworks",
        "services",
        "schedules",
        "volumes",
        "cluster",
        "roles",
        "agents",
        "events",
    ];
    let others = [
        ("ended-tasks", "tasks?ended=all".into()),
        ("failed-job", format!("job?id={failed}")),
        ("waiting-job", format!("job?id={training}")),
        ("failed-task", format!("task?id={}", ended[0]["id"].as_str().unwrap())),
        ("task", format!("task?id={running}")),
        ("log", format!("log?id={running}&stream=stdout")),
        (
            "framework",
            format!("framework?id={}", cluster.job(&training)["frameworks"][0].as_str().unwrap()),
        ),
        ("service", "service?name=web&role=default".into()),
        ("role", format!("role?name={role}")),
        ("policy", format!("policy?role={role}&weight=2")),
        ("agent", format!("agent?name={agent}")),
        ("missing", "no/such/page".into()),
    ];
    (cluster, lists.map(|page| (page, page.to_owned())).into_iter().chain(others).collect())
}

fn check_looks(browser: &Browser, name: &str) {
    until_eq(0, || browser.count(".pending"));
    for (width, colours) in [(360, "dark"), (1360, "dark"), (360, "light"), (1360, "light")] {
        browser.emulate(width, colours);
        browser.screenshot(&format!("{name}-{width}-{colours}"));
        assert_eq!(
            browser.evaluate(FLAWS.split_once('\n').unwrap().1),
            json!([]),
            "{name} at {width} in {colours}"
        );
    }
}

fn check_keys(browser: &Browser, name: &str) {
    browser.evaluate(WATCH_FOCUS);
    let stops = browser.evaluate(&format!("{CONTROLS}.length")).as_u64().unwrap();
    browser.press(vec![TAB; stops as usize + 2]);
    let missed =
        format!("{CONTROLS}.filter((each) => !reached.has(each)).map((each) => each.outerHTML)");
    assert_eq!(browser.evaluate(&missed), json!([]), "{name}");
}

#[test]
#[ignore = "needs Chromium"]
fn every_page_fits_is_legible_and_has_each_control_in_reach_of_the_keyboard() {
    let (cluster, pages) = busy();
    let (_dashboard, url) = start_dashboard(&cluster, "--shared --listen 127.0.0.1:0");
    let browser = Browser::open(&url);
    check_looks(&browser, "sign-in");
    check_keys(&browser, "sign-in");
    browser.sign_in(&cluster.path("data/operator.access"));
    for (name, link) in pages {
        browser.visit(&format!("{url}{link}"));
        assert_eq!(browser.count("#failure"), u64::from(name == "missing"), "{name}");
        check_looks(&browser, name);
        check_keys(&browser, name);
        if browser.evaluate("Boolean(document.querySelector('.action')?.toggleAttribute('open'))")
            == true
        {
            check_looks(&browser, &format!("{name}-form"));
        }
    }
    browser.visit(&format!("{url}roles"));
    browser.until_shown("#roles thead", "GPUs");
    assert_eq!(browser.text("#roles [data-key=research] [data-label=GPUs]"), "3");
}

#[test]
#[ignore = "needs Chromium"]
fn a_job_is_killed_with_the_keyboard_alone_and_a_refresh_moves_neither_focus_nor_scrolling() {
    let cluster = Cluster::with_agents(0, "");
    let job = cluster.submit("--name doomed -- true");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let browser = Browser::open(&url);
    let tab_to = |text: &str| {
        until_eq(text, || {
            browser.press([TAB]);
            browser.text(":focus")
        })
    };
    browser.command(
        "Emulation.setDeviceMetricsOverride",
        json!({"width": 360, "height": 250, "deviceScaleFactor": 1, "mobile": false}),
    );
    tab_to("doomed");
    let scrolled = browser.evaluate("scrollY");
    browser.until_refreshed();
    assert!(scrolled != 0 && browser.evaluate("scrollY") == scrolled, "{scrolled}");
    cluster.submit("--name newer -- true");
    browser.until_shown("#jobs td", "newer");
    browser.press([ENTER]);
    browser.until_shown("h1", "doomed");
    tab_to("Kill");
    browser.press([ENTER, TAB, ENTER]);
    until_eq("killed", || cluster.job(&job)["state"].clone());
}
