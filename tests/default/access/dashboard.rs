//! Signing in to a shared dashboard, and what each kind of credential can then see and do.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::harness::http::{fetch, request};
use crate::harness::servers::{certificate_flags, start_dashboard};
use crate::harness::{Cluster, Process, UNTIL_GO, own_user, until, until_eq};

const LISTS: [&str; 12] = [
    "",
    "jobs?q=a",
    "tasks",
    "tasks?ended=all",
    "frameworks",
    "services",
    "schedules",
    "volumes",
    "cluster",
    "events",
    "agent?name=agent-0",
    "role?name=b",
];

/// Someone who is signed in.
struct Person {
    url: String,
    cookie: String,
    form_token: String,
}

impl Person {
    /// The error is the page that says why not.
    fn sign_in(url: &str, token: &str) -> Result<Self, String> {
        let mut answer = request(&format!("{url}sign-in"), &[], Some(&format!("token={token}")));
        let Some(cookie) = answer.headers().get("set-cookie") else {
            return Err(answer.body_mut().read_to_string().unwrap());
        };
        let (cookie, rest) = cookie.to_str().unwrap().split_once(';').unwrap();
        assert!(
            rest.contains("Secure; HttpOnly; SameSite=Lax") && !cookie.contains(token),
            "{rest}"
        );
        let mut person = Self { url: url.into(), cookie: cookie.into(), form_token: String::new() };
        let page = person.get("nothing").1;
        person.form_token =
            page.split_once(r#""form-token" value=""#).map_or("", |(_, rest)| &rest[..32]).into();
        Ok(person)
    }

    fn of(cluster: &Cluster, url: &str, file: &str) -> Self {
        Self::sign_in(url, &cluster.access_of(file).token).unwrap()
    }

    /// As the script asks, so that an answer which another has just had is taken if it may be.
    fn get(&self, path: &str) -> (u16, String) {
        let headers = [("cookie", &*self.cookie), ("offerd-refresh", "1")];
        let is_whole =
            |(status, page): &(u16, String)| *status != 503 && !page.contains("pending\"");
        until(|| Some(fetch(&format!("{}{path}", self.url), &headers, None)).filter(is_whole))
    }

    fn post(&self, path: &str, form: &str) -> u16 {
        self.post_with(path, &format!("{form}&form-token={}", self.form_token), "same-origin")
    }

    fn post_with(&self, path: &str, form: &str, site: &str) -> u16 {
        fetch(
            &format!("{}{path}", self.url),
            &[("cookie", &self.cookie), ("sec-fetch-site", site)],
            Some(form),
        )
        .0
    }
}

/// Its own credential is an operator's, so whatever it did with that would be allowed.
fn shared(cluster: &Cluster, flags: &str) -> (Process, String) {
    start_dashboard(cluster, &format!("--shared --listen 127.0.0.1:0 {flags}"))
}

#[test]
fn nobody_sees_another_teams_work_even_when_its_answers_are_at_hand() {
    let cluster = Cluster::with_agents(1, "cpus=3,mem=4GiB,disk=1GiB");
    let (b, _, _) =
        (cluster.team("b"), cluster.team("a"), cluster.credential("reader --read-only --role a"));
    cluster.credential("watcher --read-only");
    let job = cluster
        .submit(&format!("{b} --name hidden-job --output x $ echo hidden-words; {UNTIL_GO}"));
    let task = cluster.task_of(&job);
    cluster.submit(&format!("{b} --name hidden-waiter --cpus 64 -- true"));
    cluster.ok(&format!("{b} volume create hidden-volume --size 1MiB"));
    cluster.ok(&format!("{b} cron add hidden-schedule @yearly -- true"));
    cluster.ok(&format!(
        "{b} service apply {}",
        cluster.service_file("hidden-service", "sleep 600", "")
    ));
    let (_dashboard, url) = shared(&cluster, "");
    let [operator, watcher, b, a, reader] = ["data/operator", "watcher", "b", "a", "reader"]
        .map(|file| Person::of(&cluster, &url, file));
    let details = [
        format!("job?id={job}"),
        format!("task?id={task}"),
        format!("log?id={task}&stream=stdout"),
        format!("tasks?job={job}"),
        format!("output?id={task}&stream=stdout"),
        "service?name=hidden-service&role=b".into(),
    ];
    for (path, is_list) in
        LISTS.iter().map(|&path| (path, true)).chain(details.iter().map(|path| (&**path, false)))
    {
        for allowed in [&operator, &watcher, &b] {
            until_eq(true, || allowed.get(path).1.contains("hidden-"));
        }
        for outsider in [&a, &reader] {
            let (status, page) = outsider.get(path);
            assert!(
                status == if is_list { 200 } else { 403 } && !page.contains("hidden-"),
                "{path}: {status} {page}"
            );
        }
        let (status, page) = fetch(&format!("{url}{path}"), &[("cookie", "other=1")], None);
        assert!(status == 401 && !page.contains("<bdi>"), "{path}: {status}");
    }
    assert_eq!([&a, &b].map(|person| person.get(&format!("outputs?job={job}")).0), [403, 404]);
    assert_eq!(fetch(&format!("{url}agents.json"), &[], None).0, 401);
    let sees_credentials = |person: &Person| person.get("events").1.contains("credential watcher");
    assert_eq!([&operator, &watcher].map(sees_credentials), [true, false]);
}

#[test]
fn each_action_is_allowed_to_just_those_whom_the_master_allows_it() {
    let cluster = Cluster::with_agents(1, "cpus=3,mem=4GiB");
    let ann = cluster.credential(&format!("ann --role a --user {}", own_user()));
    cluster.credential(&format!("bob --role a --user {} --own-jobs-only", own_user()));
    cluster.credential("watcher --read-only");
    cluster.team("b");
    let job = cluster.submit(&format!("{ann} -n 2 -- sleep 600"));
    let task = cluster.task_of(&job);
    let (_dashboard, url) = shared(&cluster, "");
    let [operator, ann, bob, watcher, b] = ["data/operator", "ann", "bob", "watcher", "b"]
        .map(|file| Person::of(&cluster, &url, file));
    for file in ["data/agent", "data/agents/agent-0/private/agent-0"] {
        assert!(
            Person::sign_in(&url, &cluster.access_of(file).token)
                .err()
                .unwrap()
                .contains("is for agents")
        );
    }
    assert!(Person::sign_in(&url, "guess").err().unwrap().contains("token"));

    let (job_page, task_page) = (format!("job?id={job}"), format!("task?id={task}"));
    assert_eq!(
        [&operator, &ann, &bob, &watcher]
            .map(|each| each.get(&job_page).1.contains("Kill this job")),
        [true, true, false, false]
    );
    for (path, form) in [(&job_page, "do=kill"), (&job_page, "do=retry"), (&task_page, "")] {
        assert_eq!(
            [&bob, &watcher, &b].map(|each| each.post(path, form)),
            [403; 3],
            "{path} {form}"
        );
    }
    for (path, form) in [("agent?name=agent-0", "do=drain"), ("weight", "role=a&weight=5")] {
        assert_eq!([&ann, &watcher].map(|each| each.post(path, form)), [403; 2], "{path}");
    }
    assert_eq!(
        [&ann, &watcher].map(|each| each.post("policy", "role=a&weight=5&do=preview")),
        [403, 200]
    );
    assert_eq!(
        (cluster.running(["a"]).map(|tasks| tasks > 0), cluster.column("role", "weight")),
        ([true], vec!["1".into()])
    );

    assert_eq!([ann.post(&task_page, ""), ann.post(&job_page, "do=kill")], [303; 2]);
    until_eq("killed", || cluster.job(&job)["state"].clone());
    assert_eq!(ann.post(&job_page, "do=retry&mem=lots"), 400);
    assert_eq!(
        [
            ann.post(&job_page, "do=retry&mem=2+GiB&timeout=1H"),
            operator.post("agent?name=agent-0", "do=drain")
        ],
        [303; 2]
    );
    assert_eq!(
        (cluster.job(&job)["shape"]["mem"].clone(), cluster.job(&job)["timeout"].clone()),
        ((2_u64 << 30).into(), 3600.0.into())
    );
    let events = cluster.json("events --kind stop");
    assert_eq!(
        Vec::from_iter(events.as_array().unwrap().iter().map(|event| &event["by"])),
        ["ann"; 3]
    );
}

#[test]
fn a_kill_from_a_page_that_is_out_of_date_does_not_cut_the_grace_short() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit(&format!("--grace 2m $ trap '' TERM; {UNTIL_GO}"));
    let (task, (_dashboard, url)) = (cluster.task_of(&job), shared(&cluster, ""));
    let (person, page) = (Person::of(&cluster, &url, "data/operator"), format!("job?id={job}"));
    cluster.number_in("pid0");
    cluster.ok(&format!("job kill {job}"));
    assert_eq!(person.post(&page, "do=kill"), 303);
    assert_eq!(cluster.json("events --kind stop").as_array().unwrap().len(), 1);
    assert_eq!(person.post(&page, "do=kill-now"), 303);
    until_eq("killed", || cluster.json(&format!("task show {task}"))["state"].clone());
}

#[test]
fn a_form_from_another_site_or_another_sign_in_does_nothing() {
    let cluster = Cluster::with_agents(0, "");
    let (_dashboard, url) = shared(&cluster, "");
    let [own, other] = ["data/operator"; 2].map(|file| Person::of(&cluster, &url, file));
    let form = |token: &str| format!("role=a&weight=5&form-token={token}");
    for (token, site) in [
        ("", "same-origin"),
        (&other.form_token, "same-origin"),
        (&own.form_token, "same-site"),
        (&own.form_token, "cross-site"),
    ] {
        assert_eq!(
            ["weight", "sign-out"].map(|path| own.post_with(path, &form(token), site)),
            [403; 2],
            "{token} {site}"
        );
    }
    assert_eq!(
        own.post_with("sign-in", &format!("token={}", cluster.access().token), "cross-site"),
        403
    );
    assert_eq!(cluster.list("role").len(), 0);
    assert_eq!(own.post("weight", "role=a&weight=5"), 303);
    assert_eq!([own.post("sign-out", ""), own.get("").0, other.get("").0], [303, 401, 200]);
}

#[test]
fn a_sign_in_ends_with_its_time_and_its_credential_but_not_with_the_master() {
    let mut cluster = Cluster::with_agents(0, "");
    for name in ["gone", "stays"] {
        cluster.team(name);
    }
    let [(_dashboard, url), (_brief, brief_url)] =
        ["", "--sign-in-for 1ms"].map(|flags| shared(&cluster, flags));
    let [gone, stays] = ["gone", "stays"].map(|file| Person::of(&cluster, &url, file));
    let brief = Person::of(&cluster, &brief_url, "stays");
    until_eq(401, || brief.get("").0);

    cluster.restart_master();
    assert_eq!([gone.get("").0, stays.get("").0], [200; 2]);
    cluster.ok("access revoke gone");
    let (status, page) = fetch(&url, &[("cookie", &gone.cookie)], None);
    assert!(status == 401 && page.contains("revoked"), "{page}");
    assert_eq!(stays.get("").0, 200);

    for _ in 0..64 {
        Person::of(&cluster, &url, "stays");
    }
    assert_eq!(stays.get("").0, 401);
}

#[test]
fn a_sign_in_ends_when_its_credential_expires_even_while_no_master_answers() {
    let mut cluster = Cluster::with_agents(0, "");
    let ((_dashboard, url), mut names) =
        (shared(&cluster, ""), (0..).map(|number| format!("brief-{number}")));
    // On a busy machine a credential may expire before it has signed in.
    let person = until(|| {
        let name = names.next()?;
        cluster.credential(&format!("{name} --expires 2s"));
        Person::sign_in(&url, &cluster.access_of(&name).token).ok()
    });
    cluster.kill_master();
    until_eq(401, || fetch(&url, &[("cookie", &person.cookie)], None).0);
}

/// The answer to a request over TLS, if the server has the certificate in this file.
fn fetch_trusting(cluster: &Cluster, address: &str, certificate: &str) -> Option<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(cluster.read(certificate).as_bytes()).unwrap())
        .unwrap();
    #[expect(deprecated, reason = "the tests have only one provider")]
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let connection =
        rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
    let (mut stream, mut answer) = (
        rustls::StreamOwned::new(connection.unwrap(), TcpStream::connect(address).unwrap()),
        String::new(),
    );
    stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok().map(|_| answer)
}

#[test]
fn it_serves_tls_takes_a_renewed_certificate_and_names_what_is_wrong_with_one() {
    let cluster = Cluster::with_agents(0, "");
    let flags = certificate_flags(&cluster, "own");
    cluster.write("first.pem", &cluster.read("own.pem"));
    cluster
        .write("own.pem", &format!("\u{feff}{}", cluster.read("own.pem").replace('\n', "\r\n  ")));
    let (_dashboard, url) = shared(&cluster, &flags);
    let address = url.strip_prefix("https://").unwrap().trim_end_matches('/');
    assert!(fetch_trusting(&cluster, address, "first.pem").unwrap().contains("<h1>Sign in</h1>"));
    assert_eq!(
        fetch(&format!("http://{address}/"), &[], None),
        (400, "This port has TLS: use an address that begins with https://\n".into())
    );
    certificate_flags(&cluster, "own");
    until(|| fetch_trusting(&cluster, address, "own.pem"));

    let start = |flags: &str| cluster.here(&format!("dashboard --listen 127.0.0.1:0 {flags}"));
    start("--shared --tls-cert first.pem --tls-key own.key")
        .failed(2, &["is not the key of the certificate"]);
    start("--shared --tls-cert own.key --tls-key own.key").failed(2, &["has no certificate"]);
    start("--shared --tls-cert own.pem --tls-key own.pem")
        .failed(2, &["has no unencrypted private key"]);
    start("--shared --tls-cert absent --tls-key own.key").failed(2, &["cannot read", "absent"]);
    assert!(
        start("--tls-cert own.pem --tls-key own.key").stderr.contains("not provided:\n  --shared")
    );
    cluster.offerd("dashboard --shared --listen 0.0.0.0:0").failed(1, &["--tls-cert"]);
}
