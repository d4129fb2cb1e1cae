//! A plain HTTP client, for servers on loopback.

use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use super::PATIENCE;

/// Sends a GET, or a POST if there is a body.
#[track_caller]
pub(crate) fn request(url: &str, headers: &[(&str, &str)], body: Option<&str>) -> Response<Body> {
    try_request(url, headers, body).unwrap()
}

/// As [`request`], for one that may be broken off.
pub(crate) fn try_request(
    url: &str,
    headers: &[(&str, &str)],
    body: Option<&str>,
) -> Result<Response<Body>, ureq::Error> {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
    let agent = Agent::from(config.timeout_global(Some(2 * PATIENCE)).build());
    let request = headers
        .iter()
        .fold(Request::builder().uri(url), |request, (name, value)| request.header(*name, *value));
    match body {
        Some(body) => agent.run(request.method("POST").body(body).unwrap()),
        None => agent.run(request.body(()).unwrap()),
    }
}

/// As [`request`], and returns the status with the whole body.
#[track_caller]
pub(crate) fn fetch(url: &str, headers: &[(&str, &str)], body: Option<&str>) -> (u16, String) {
    let mut response = request(url, headers, body);
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}
