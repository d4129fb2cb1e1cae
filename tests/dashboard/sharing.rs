//! One dashboard for several people, and one that is reached through a forwarded port.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::webdriver::{Browser, ENTER};
use crate::harness::proxy::Proxy;
use crate::harness::servers::{certificate_flags, start_dashboard};
use crate::harness::{Cluster, until_eq};

/// The host and port of a URL, and its path.
fn parts(url: &str) -> (&str, &str) {
    url.split_once("//").unwrap().1.split_once('/').unwrap()
}

fn kill_the_job(browser: &Browser, name: &str) {
    browser.follow(name);
    browser.click("#kill summary");
    browser.click("#kill button");
    browser.until_shown(".title", &format!("{name} killed"));
}

#[test]
#[ignore = "needs Chromium"]
fn people_sign_in_over_tls_see_their_own_work_and_are_shut_out_with_their_credential() {
    let cluster = Cluster::with_agents(0, "");
    let jobs = ["ann", "bob"]
        .map(|name| cluster.submit(&format!("{} --name of-{name} -- true", cluster.team(name))));
    let (own, tls) =
        (cluster.credential("board --read-only"), certificate_flags(&cluster, "board"));
    // These tests have a network of their own, so this reaches no other machine.
    let (_dashboard, url) =
        start_dashboard(&cluster, &format!("{own} --shared --listen 0.0.0.0:0 {tls}"));
    let forwarded = Proxy::to(&parts(&url).0.replace("0.0.0.0", "127.0.0.1"));
    let url = format!("https://{}/", forwarded.address);

    let browser = Browser::open(&format!("{url}job?id={}", jobs[0]));
    browser.fill("[name=token]", "a guess");
    browser.press([ENTER]);
    browser.until_shown("#failure", "neither an access file nor a token");
    browser.sign_in(&cluster.path("ann.access"));
    browser.until_shown("h1", "of-ann");
    assert_eq!(browser.evaluate("document.cookie"), "");
    browser.visit(&format!("{url}job?id={}", jobs[1]));
    browser.until_shown("main", "Not allowed");
    browser.follow("Jobs");
    assert_eq!(browser.count("#jobs tbody tr"), 1);
    kill_the_job(&browser, "of-ann");

    cluster.ok("access revoke ann");
    browser.until_shown(".sign-in", "revoked");
    assert!(!browser.text("body").contains("of-ann"));
    browser.fill("[name=token]", &cluster.read("bob.access").replace('\n', ""));
    browser.press([ENTER]);
    browser.until_shown("main", "Not allowed");
    browser.follow("Jobs");
    browser.until_shown("#jobs", "of-bob");
    browser.click("#sign-out");
    browser.until_shown("h1", "Sign in");
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_on_another_port_cannot_act_for_someone_who_is_signed_in() {
    let cluster = Cluster::with_agents(0, "");
    let job = cluster.submit("-- true");
    let (_dashboard, url) = start_dashboard(&cluster, "--shared --listen 127.0.0.1:0");
    let browser = Browser::open(&url);
    browser.sign_in(&cluster.path("data/operator.access"));

    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other.local_addr().unwrap();
    let form = format!(
        "<form method=post action='{url}job?id={job}'><button name=do value=kill>Win</button></form>"
    );
    std::thread::spawn(move || {
        for mut socket in other.incoming().flatten() {
            _ = socket.read(&mut [0; 4096]);
            _ = write!(socket, "HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n{form}");
        }
    });
    browser.visit(&format!("http://{address}/"));
    browser.click("button");
    browser.until_shown("#failure", "from another site");
    assert_eq!(cluster.job(&job)["state"], "waiting");
}

#[test]
#[ignore = "needs Chromium"]
fn a_dashboard_of_ones_own_works_through_a_forwarded_port_and_after_that_has_broken() {
    let cluster = Cluster::with_agents(0, "");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let forwarded = Proxy::to(parts(&url).0);
    let browser = Browser::open(&format!(
        "http://{}/{}",
        forwarded.address,
        parts(&url).1.trim_end_matches('/')
    ));
    forwarded.cut();
    cluster.submit("--name meanwhile -- true");
    browser.until_shown("#stale", "The dashboard does not answer");
    forwarded.heal();
    until_eq("", || browser.text("#stale"));
    kill_the_job(&browser, "meanwhile");
    assert_eq!(browser.evaluate("location.host"), forwarded.address.to_string());
}
