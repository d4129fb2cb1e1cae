//! Clients of the three HTTP servers that never finish their requests.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::metrics::metrics;
use crate::harness::servers::{start_dashboard, start_mesos_gateway};
use crate::harness::{Cluster, PATIENCE, until};

const BODY_BYTES: usize = 4_000_000;

fn send(address: &str, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(text.as_bytes()).unwrap();
    socket
}

/// Waits for the server to close the connection, and returns what it sent.
#[track_caller]
fn last_words(socket: &mut TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).expect("the connection stayed open");
    text
}

/// The headers of a call to the gateway, which promise a large body.
fn call_headers(token: &str) -> String {
    let password = BASE64_STANDARD.encode(format!("anyone:{token}"));
    format!(
        "POST /api/v1/scheduler HTTP/1.1\r\ncontent-type: application/json\r\n\
         authorization: Basic {password}\r\ncontent-length: {BODY_BYTES}\r\n\r\n"
    )
}

#[test]
fn the_gateway_refuses_a_wrong_password_and_keeps_none_of_the_body() {
    let cluster = Cluster::with_agents(0, "");
    let (gateway, address) = start_mesos_gateway(&cluster, "");
    let peak_kib =
        || procfs::process::Process::new(gateway.pid()).unwrap().status().unwrap().vmhwm.unwrap();
    let refused = last_words(&mut send(&address, &call_headers("guess")));
    assert!(refused.contains(" 401 ") && refused.contains("does not know"), "{refused}");

    let (before, unfinished) = (peak_kib(), call_headers("guess") + &" ".repeat(BODY_BYTES - 1));
    let mut sockets = Vec::from_iter((0..20).map(|_| send(&address, &unfinished)));
    for socket in &mut sockets {
        assert!(last_words(socket).contains(" 401 "));
    }
    let grown = peak_kib() - before;
    assert!(grown < 16 << 10, "80 MB of bodies took {grown} KiB");
}

#[test]
fn each_server_drops_a_request_that_stalls() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with("--metrics-listen 127.0.0.1:0");
    let scraped = until(|| {
        let log = cluster.master.as_ref().unwrap().stderr();
        Some(log.split_once("serving metrics address=")?.1.lines().next()?.to_owned())
    });
    let (_gateway, gateway) = start_mesos_gateway(&cluster, "");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let (dashboard, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let form = format!(
        "POST /{path}weight HTTP/1.1\r\ncontent-type: application/x-www-form-urlencoded\r\n\
         content-length: 99\r\n\r\nrole="
    );

    let in_body = [send(&gateway, &call_headers(&cluster.access().token)), send(dashboard, &form)];
    let in_headers = [&gateway, dashboard, &scraped]
        .map(|address| ["", "GET /metrics HTTP/1.1\r\nhost: "].map(|text| send(address, text)));
    assert_eq!(metrics(&cluster)["offerd_leader"], 1.0);
    for mut socket in in_body {
        let answer = last_words(&mut socket);
        assert!(answer.contains(" 408 ") && answer.contains("did not arrive"), "{answer}");
    }
    for mut socket in in_headers.into_iter().flatten() {
        assert_eq!(last_words(&mut socket), "");
    }
}
