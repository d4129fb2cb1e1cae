//! Reaching a registry: logins, redirects, rate limits, a private CA, proxies and mirrors.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::Rig;
use super::front::{Front, answer, header, proxy_that_knows};
use crate::harness::{string, until_eq};

#[test]
#[ignore = "run by tests/containers/run"]
fn a_private_image_needs_the_roles_own_login_even_when_it_is_cached() {
    let rig = Rig::new("");
    let users = rig.write("users", &rig.registry.shell("htpasswd -Bbn ann 'pa:ss word'"));
    let private =
        rig.registry.again_with(&[("AUTH_HTPASSWD_REALM", "r"), ("AUTH_HTPASSWD_PATH", &users)]);
    let set_login = |role: &str, login: &str| {
        rig.set_secret(&format!("login --role {role} --registry {}", private.address), login)
    };
    let tag = private.image("busybox:1");
    set_login("ml", "ann:old");
    rig.set_secret("login --role ml", "ann:pa:ss word\r\n");
    rig.ok(&format!("run --role ml --image {tag} -- true"));

    let pinned = rig.last_task()["image"].as_str().unwrap().to_owned();
    set_login("thief", "ann:guess");
    for image in [&tag, &pinned] {
        rig.assert_refused(&format!("--role other --image {image} -- true"), "wants a login");
        rig.assert_refused(
            &format!("--role thief --image {image} -- true"),
            "refuses the role's login",
        );
    }
    let logs = rig.agents[0].stderr() + &rig.master.as_ref().unwrap().stderr() + &rig.ok("events");
    assert!(!logs.contains("ss word") && !logs.contains("guess"), "{logs}");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_token_is_fetched_with_the_login_and_is_not_sent_on_in_a_redirect() {
    let rig = Rig::new("");
    let storage = Front::with_rule(&rig.registry.address, |request| {
        answer(400, &[], "").filter(|_| !header(request, "authorization").is_empty())
    });
    let storage_address = storage.address.clone();
    let front = Front::with_rule(&rig.registry.address, move |request| {
        let (uri, given) = (request.uri().to_string(), header(request, "authorization"));
        let realm =
            format!("Bearer realm=\"http://{}/token\",service=\"a, b\"", header(request, "host"));
        if uri == "/token?service=a%2C+b&scope=repository%3Abusybox%3Apull" {
            let is_right = given == format!("Basic {}", BASE64_STANDARD.encode("ann:secret"));
            answer(if is_right { 200 } else { 401 }, &[], r#"{"access_token": "t"}"#)
        } else if given != "Bearer t" {
            answer(401, &[("www-authenticate", &realm)], "")
        } else {
            answer(307, &[("location", &format!("http://{storage_address}{uri}"))], "")
                .filter(|_| uri.contains("/blobs/"))
        }
    });
    let line = format!("--image {}/busybox:1 -- true", front.address);
    rig.assert_refused(&line, "wants a login");
    rig.set_secret(&format!("login --registry {}", front.address), "ann:secret");
    rig.ok(&format!("run {line}"));
    assert_eq!((front.fetched().len(), storage.fetched().len()), (0, 2));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_server_that_the_registry_redirects_to_cannot_ask_for_the_login() {
    let rig = Rig::new("");
    let (tell, logins) = std::sync::mpsc::channel();
    let storage = Front::with_rule("", move |request| {
        tell.send(header(request, "authorization").to_owned()).unwrap();
        let realm = format!("Bearer realm=\"http://{}/token\"", header(request, "host"));
        answer(401, &[("www-authenticate", &realm)], "")
    });
    let elsewhere = format!("http://{}/", storage.address);
    let front = Front::with_rule("", move |_| answer(307, &[("location", &elsewhere)], ""));
    rig.set_secret(&format!("login --registry {}", front.address), "ann:secret");
    assert_eq!(rig.offerd(&format!("run --image {}/busybox:1 -- true", front.address)).code, 1);
    assert_eq!(logins.try_iter().max().unwrap(), "");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_pull_waits_for_a_registry_that_is_down() {
    let rig = Rig::new("");
    let address = rig.registry.again_with(&[]).address.clone();
    let digest = rig.registry.inspect("busybox:1")["Digest"].take();
    let mut run = rig.start(&format!("run --image {address}/busybox@{} -- true", string(&digest)));
    until_eq(true, || {
        rig.list("task")
            .first()
            .is_some_and(|task| string(&task["message"]).contains("waiting for the registry"))
    });
    // A lookup, which begins later, gives up meanwhile.
    assert_eq!(rig.offerd(&format!("run --image {address}/busybox:1 -- true")).code, 1);
    let _back = rig.registry.again_with(&[("HTTP_ADDR", &address)]);
    run.wait().succeeded();
    assert_eq!(rig.json("task list --all").as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_rate_limit_is_waited_out_for_as_long_as_the_registry_asks() {
    let rig = Rig::new("");
    let (limited_until, failures) = (Mutex::new(None), Mutex::new(0..2));
    let front = Front::with_rule(&rig.registry.address, move |request| {
        let (mut until, now) = (limited_until.lock().unwrap(), Instant::now());
        let before = *until;
        until.get_or_insert(now + Duration::from_secs(2));
        match before {
            None => answer(429, &[("retry-after", "2")], ""),
            Some(until) if now < until => answer(403, &[], ""),
            Some(_) if request.uri().path().contains("/blobs/") => {
                failures.lock().unwrap().next().and(answer(503, &[], ""))
            }
            Some(_) => None,
        }
    });
    rig.ok(&format!("run --image {}/busybox:1 -- true", front.address));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_registry_with_a_private_ca_is_reached_through_a_proxy() {
    let mut rig = Rig::without_agents();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "private");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new(["registry.test".into()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let (own, key) = (rig.write("own.pem", &own.pem()), rig.write("own.key", &key.serialize_pem()));
    let secure = rig.registry.again_with(&[("HTTP_TLS_CERTIFICATE", &own), ("HTTP_TLS_KEY", &key)]);
    let proxy = proxy_that_knows("registry.test", &secure.address);
    let line = "run --image registry.test/busybox:1 $ echo $OFFERD_AGENT_NAME";

    rig.add_agent(&format!("a --tethered --registry-proxy {proxy}"));
    let outcome = rig.offerd(line);
    assert!(
        outcome.code == 1 && outcome.stderr.contains("give the agent its CA with --registry-ca"),
        "{outcome:?}"
    );
    let ca = rig.write("ca.pem", &format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")));
    rig.add_agent(&format!("b --tethered --registry-proxy {proxy} --registry-ca {ca}"));
    // The agent without the CA is tried too, and its failure is not the job's.
    assert_eq!(rig.ok(&line.replace("run ", "run -n 4 ")), "b\n".repeat(4));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_short_name_comes_from_the_first_mirror_that_has_it_and_no_mirror_gets_the_login() {
    let mut rig = Rig::without_agents();
    rig.registry.shell("push oci:$OFFERD_IMAGES/busybox:1 library/python:3.12");
    let empty = Front::with_rule("", |_| answer(404, &[], ""));
    let (tell, logins) = std::sync::mpsc::channel();
    let nosy = Front::with_rule("", move |request| {
        tell.send(header(request, "authorization").to_owned()).unwrap();
        answer(401, &[("www-authenticate", "Basic realm=\"r\"")], "")
    });
    let mirrors = [&empty.address, &nosy.address, &rig.registry.address];
    let mirrors = mirrors.map(|address| format!("--registry-mirror docker.io=http://{address}"));
    rig.add_agent(&format!("a --tethered {}", mirrors.join(" ")));
    rig.set_secret("login --registry docker.io", "ann:secret");
    assert_eq!(rig.ok("run --image python:3.12 -- echo mirrored"), "mirrored\n");
    assert_eq!(logins.try_iter().max().unwrap(), "");
}
