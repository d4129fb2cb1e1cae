use std::net::SocketAddr;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::limits::Limits;
use crate::{Authenticated, serve_within};

const PATIENCE: Duration = Duration::from_secs(60);
const NEVER: Duration = Duration::from_secs(3600);
const SOON: Duration = Duration::from_secs(1);
const LARGE: usize = 100_000;

/// Starts a server whose time limits are never reached, but for those that `change` sets.
async fn start(change: impl FnOnce(&mut Limits)) -> SocketAddr {
    let mut limits = Limits { stall: NEVER, body_time: NEVER, ..Limits::default() };
    change(&mut limits);
    let ticks = || {
        stream::repeat("tick").then(async |tick| {
            tokio::time::sleep(Duration::from_millis(20)).await;
            std::io::Result::Ok(tick)
        })
    };
    let router = Router::new()
        .route("/open", get("welcome"))
        .route("/refuse", post((StatusCode::UNAUTHORIZED, "who are you")))
        .route("/ticks", get(async move || (Extension(Authenticated), Body::from_stream(ticks()))))
        .route(
            "/count",
            post(async |body: Bytes| (Extension(Authenticated), format!("{} bytes", body.len()))),
        )
        .layer(DefaultBodyLimit::disable());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(serve_within(limits, listener, None, router));
    address
}

struct Client(TcpStream);

impl Client {
    async fn sending(address: SocketAddr, text: &str) -> Self {
        let mut client = Self(TcpStream::connect(address).await.unwrap());
        client.send(text).await;
        client
    }

    async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// Reads until `goal` has come, and returns all that was read.
    async fn expect(&mut self, goal: &str) -> String {
        let mut seen = String::new();
        while !seen.contains(goal) {
            let byte = timeout(PATIENCE, self.0.read_u8()).await;
            let Ok(Ok(byte)) = byte else { panic!("waited for {goal:?}, and saw {seen:?}") };
            seen.push(byte.into());
        }
        seen
    }

    async fn expect_end(&mut self) {
        _ = timeout(PATIENCE, self.0.read_to_end(&mut Vec::new())).await.expect("it stayed open");
    }
}

fn headers(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n")
}

fn whole(path: &str, length: usize) -> String {
    headers(path, length) + &"x".repeat(length)
}

#[tokio::test]
async fn what_stalls_is_dropped_while_streams_and_idle_authenticated_clients_stay() {
    let address = start(|limits| limits.stall = SOON).await;
    let mut stream = Client::sending(address, "GET /ticks HTTP/1.1\r\n\r\n").await;
    stream.expect("tick").await;
    let mut idle = Client::sending(address, &whole("/count", 1)).await;
    assert!(idle.expect("1 bytes").await.contains("content-length: 7"));
    idle.send("\r\n").await;

    let mut stalled = Vec::new();
    for text in ["", "GET /open HT", "GET /open HTTP/1.1\r\n\r\n", &headers("/count", 9)] {
        stalled.push(Client::sending(address, text).await);
    }
    stalled[3].expect("408").await;
    for client in &mut stalled {
        client.expect_end().await;
    }

    idle.send(&whole("/count", 2)).await;
    idle.expect("2 bytes").await;
    idle.send("POST /cou").await;
    idle.expect_end().await;
    while stream.0.try_read(&mut [0; 4096]).is_ok_and(|bytes| bytes > 0) {}
    stream.expect("tick").await;
}

#[tokio::test]
async fn a_body_that_trickles_is_dropped() {
    let address = start(|limits| limits.body_time = SOON).await;
    let mut client = Client::sending(address, &headers("/count", LARGE)).await;
    let trickle = async {
        while timeout(Duration::from_millis(20), client.0.peek(&mut [0])).await.is_err() {
            client.send("x").await;
        }
    };
    timeout(PATIENCE, trickle).await.unwrap();
    client.expect("did not arrive in time").await;
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_sends_all_its_body_first() {
    let address = start(|_| {}).await;
    Client::sending(address, &whole("/refuse", 16 << 20)).await.expect("who are you").await;
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_whether_or_not_it_states_its_length() {
    let (address, most) = (start(|_| {}).await, Limits::default().body_bytes);
    Client::sending(address, &whole("/count", most)).await.expect("4194304 bytes").await;
    let chunked = format!(
        "POST /count HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{}\r\n0\r\n\r\n",
        most + 1,
        "x".repeat(most + 1)
    );
    for request in [headers("/count", most + 1), chunked] {
        let answer = Client::sending(address, &request).await.expect("over 4 MiB").await;
        assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");
    }
}

#[tokio::test]
async fn large_bodies_take_turns_and_small_ones_do_not_wait() {
    let address = start(|limits| limits.large_bodies = 1).await;
    // The server says "100 Continue" when it begins to read a body.
    let asking = headers("/count", LARGE).replace("\r\n\r\n", "\r\nexpect: 100-continue\r\n\r\n");
    let mut first = Client::sending(address, &asking).await;
    first.expect("100 Continue").await;
    let mut second = Client::sending(address, &asking).await;
    let mut small = Client::sending(address, &whole("/count", 5)).await;
    small.expect("5 bytes").await;
    assert!(second.0.try_read(&mut [0]).is_err(), "the second body is being read");

    drop(first);
    second.expect("100 Continue").await;
    second.send(&"x".repeat(LARGE)).await;
    second.expect("100000 bytes").await;
}

#[tokio::test]
async fn the_oldest_stranger_makes_room_and_an_authenticated_client_does_not() {
    let address = start(|limits| limits.strangers = 2).await;
    let mut known = Client::sending(address, &whole("/count", 1)).await;
    known.expect("1 bytes").await;
    let mut oldest = Client::sending(address, "").await;
    let mut next = Client::sending(address, "").await;

    Client::sending(address, "GET /open HTTP/1.1\r\n\r\n").await.expect("welcome").await;
    oldest.expect_end().await;
    for client in [&mut known, &mut next] {
        client.send(&whole("/count", 2)).await;
        client.expect("2 bytes").await;
    }
}
