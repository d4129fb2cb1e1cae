//! Servers that stand in front of a registry, for what Debian's cannot be made to do. There are no tests here.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;

use crate::harness::http;

/// It passes each request on, unless its rule has an answer.
pub(super) struct Front {
    pub(super) address: String,
    passed: Arc<Mutex<Vec<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Front {
    pub(super) fn plain(registry: &str) -> Self {
        Self::with_rule(registry, |_| None)
    }

    pub(super) fn with_rule(
        registry: &str,
        rule: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        let (registry, rule, passed) =
            (registry.to_owned(), Arc::new(rule), Arc::<Mutex<Vec<_>>>::default());
        let log = passed.clone();
        let handle = move |request: Request| async move {
            let answer = move || {
                rule(&request).unwrap_or_else(|| {
                    log.lock().unwrap().push(format!(
                        "{} {}",
                        request.method(),
                        request.uri().path()
                    ));
                    pass_on(&registry, &request)
                })
            };
            tokio::task::spawn_blocking(answer).await.unwrap()
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Self { address, passed, _runtime: runtime }
    }

    /// The digests of the blobs that have been fetched, in order, each as often as it was.
    pub(super) fn fetched(&self) -> Vec<String> {
        let passed = self.passed.lock().unwrap();
        let digests =
            passed.iter().filter_map(|line| line.strip_prefix("GET ")?.split_once("/blobs/"));
        digests.map(|(_, digest)| digest.to_owned()).collect()
    }
}

fn pass_on(registry: &str, request: &Request) -> Response {
    let url = format!("http://{registry}{}", request.uri().path());
    let (mut head, mut body) =
        http::request(&url, &[("accept", header(request, "accept"))], None).into_parts();
    head.headers.remove("transfer-encoding");
    Response::from_parts(head, body.with_config().read_to_vec().unwrap().into())
}

pub(super) fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

pub(super) fn answer(status: u16, headers: &[(&str, &str)], body: &str) -> Option<Response> {
    let head = headers
        .iter()
        .fold(Response::builder().status(status), |head, (name, value)| head.header(*name, *value));
    Some(head.body(Body::from(body.to_owned())).unwrap())
}

/// Starts an HTTP proxy that alone knows the address of `host`. Returns its URL.
pub(super) fn proxy_that_knows(host: &'static str, address: &str) -> String {
    let (listener, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), address.to_owned());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let lines = BufReader::new(&near).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert!(head[0].starts_with(&format!("CONNECT {host}:443 ")), "{head:?}");
            let far = TcpStream::connect(&address).unwrap();
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for ends in [[&near, &far], [&far, &near]] {
                let [mut from, mut to] = ends.map(|socket| socket.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    url
}
