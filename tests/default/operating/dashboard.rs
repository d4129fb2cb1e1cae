//! `offerd dashboard` over plain HTTP. `tests/dashboard` has it in a browser.

use crate::harness::http::{fetch, request, try_request};
use crate::harness::servers::start_dashboard;
use crate::harness::workloads::contested;
use crate::harness::{Cluster, UNTIL_GO, until, until_eq};

const FORM: [(&str, &str); 1] = [("content-type", "application/x-www-form-urlencoded")];

#[test]
fn nothing_is_served_without_the_token_or_beyond_loopback() {
    let cluster = Cluster::with_agents(0, "");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let (origin, token) = url.trim_end_matches('/').rsplit_once('/').unwrap();
    for path in [
        "",
        "tasks",
        "guess/",
        "guess/agents.json",
        &format!("{}/", &token[1..]),
        &format!("{token}0/"),
    ] {
        let (status, text) = fetch(&format!("{origin}/{path}"), &[], None);
        assert!(status == 403 && !text.contains(token), "{path}: {status}");
    }
    assert_eq!(fetch(&format!("{origin}/guess/weight"), &FORM, Some("role=a&weight=2")).0, 403);
    assert_eq!(cluster.list("role").len(), 0);
    assert_eq!(request(&url, &[], None).headers()["referrer-policy"], "no-referrer");
    cluster.offerd("dashboard --listen 0.0.0.0:0").failed(1, &["loopback"]);
}

#[test]
fn it_shows_and_changes_only_what_its_access_file_allows() {
    let cluster = contested();
    let (_dashboard, url) = start_dashboard(&cluster, &cluster.team("batch"));
    let tasks = cluster.list("task");
    let (_, listed) = fetch(&format!("{url}tasks"), &[], None);
    for task in &tasks {
        let (id, is_own) = (task["id"].as_str().unwrap(), task["role"] == "batch");
        assert_eq!(listed.contains(&format!(">{id}<")), is_own);
        for page in ["task", "output"] {
            assert_eq!(
                request(&format!("{url}{page}?id={id}"), &[], None).status(),
                if is_own { 200 } else { 403 }
            );
        }
    }
    let waits = |page: &str, role| page.contains(&format!("<bdi>{role}</bdi></a> wants"));
    let page = until(|| {
        Some(fetch(&format!("{url}cluster"), &[], None).1).filter(|page| waits(page, "batch"))
    });
    assert!(!waits(&page, "prod"), "{page}");
    assert_eq!(fetch(&format!("{url}weight"), &FORM, Some("role=batch&weight=9")).0, 403);
    assert_eq!(cluster.column("role", "weight"), ["1", "3"]);
}

#[test]
fn the_addresses_of_release_0_2_still_work() {
    let cluster = contested();
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let get = |path: &str| fetch(&format!("{url}{path}"), &[], None);
    let (path, bare) = (&url[url.rfind(':').unwrap()..], url.trim_end_matches('/'));
    assert!(path.ends_with(request(bare, &[], None).headers()["location"].to_str().unwrap()));
    assert!(get("agents.json").1.starts_with(r#"[["n1","active",100,"#));
    assert_eq!(get("tasks?role=batch&agent=n1&ended=true").1.matches("<tr data-key").count(), 4);
    assert!(get("weight?role=prod&weight=1").1.contains("Tasks that would be revoked: <b>1</b>"));
    assert_eq!(fetch(&format!("{url}weight"), &FORM, Some("role=batch&weight=9")).0, 303);
    assert_eq!(cluster.column("role", "weight"), ["9", "3"]);
}

#[test]
fn a_wrong_address_or_field_gets_a_page_that_names_the_cause() {
    let cluster = Cluster::with_agents(0, "");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    for (path, status, cause) in [
        ("nothing", 404, "no page at this address"),
        ("a/b/c", 404, r#"<base href="../../">"#),
        ("job", 400, "id: it is missing"),
        ("job?id=%3Cb%3E", 400, "&lt;b&gt;"),
        ("job?id=j1-9", 404, "j1-9"),
        ("jobs?state=broken", 400, "is not one of waiting"),
        ("jobs?page=-1", 400, "page: "),
        ("tasks?ended=yesterday", 400, "is not a duration"),
        (&format!("tasks?q={}", "a".repeat(300)), 400, "253 bytes at most"),
        ("agent?name=absent", 404, "<code>offerd agent list</code>"),
        ("role?name=absent", 404, "no role absent"),
    ] {
        let (got, page) = fetch(&format!("{url}{path}"), &[], None);
        assert!(
            got == status && page.contains(cause) && page.contains("<nav"),
            "{path}: {got} {page}"
        );
    }
}

/// The text in the box of a page of one stream, and the link to the part before it.
fn excerpt(url: &str) -> (String, Option<String>) {
    let page = until(|| Some(fetch(url, &[], None).1).filter(|page| !page.contains("pending")));
    let text = page.split_once("</pre>").map(|(before, _)| before.rsplit_once(">\n").unwrap().1);
    let link = page.split_once("\">Earlier<").map(|(before, _)| before.rsplit_once('"').unwrap().1);
    (text.unwrap_or_default().into(), link.map(|link| link.replace("&amp;", "&")))
}

#[test]
fn the_parts_of_a_long_output_join_up_and_a_download_has_it_all() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit(&format!(
        "$ for i in $(seq 3000); do printf '%0300d€\\n' $i; done; echo oops >&2; {UNTIL_GO}"
    ));
    let (task, (_dashboard, url)) = (cluster.task_of(&job), start_dashboard(&cluster, ""));
    let all = String::from_iter((1..=3000).map(|line| format!("{line:0300}€\n")));
    until_eq("oops\n", || excerpt(&format!("{url}log?id={task}&stream=stderr")).0);

    let (mut parts, mut link) = (Vec::new(), Some(format!("log?id={task}&stream=stdout")));
    while let Some(next) = link {
        let (text, earlier) = excerpt(&format!("{url}{next}"));
        parts.insert(0, text);
        link = earlier;
    }
    assert!(parts.len() == 4 && parts.concat() == all, "{} parts", parts.len());
    assert!(fetch(&format!("{url}output?id={task}&stream=stdout"), &[], None).1 == all);
}

#[test]
fn megabytes_of_a_progress_bar_push_out_no_lines() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit(r"$ echo warning; for epoch in 1 2 3; do seq -f '%0100.0f' 9000 | tr '\n' '\r'; echo; echo loss $epoch; done");
    cluster.ok(&format!("job wait {job}"));
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let shown = excerpt(&format!(
        "{url}log?stream=stdout&id={}",
        cluster.last_task()["id"].as_str().unwrap()
    ));
    let epochs = String::from_iter((1..=3).map(|epoch| format!("{:0100}\nloss {epoch}\n", 9000)));
    assert_eq!(shown, (format!("warning\n{epochs}"), None));
}

#[test]
fn output_that_its_agent_has_dropped_is_said_to_be_missing() {
    let mut cluster = Cluster::with_agents(0, "");
    cluster
        .agents
        .push(cluster.start_agent("n1 --tethered --resources cpus=1,mem=1GiB --max-output 4KiB"));
    cluster.ok(&format!("job wait {}", cluster.submit("-- seq 100000")));
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let url = format!("{url}log?stream=stdout&id={}", cluster.last_task()["id"].as_str().unwrap());
    let (text, earlier) = excerpt(&url);
    assert!(text.ends_with("99999\n100000\n") && text.len() <= 4096, "{text}");
    let before =
        earlier.map_or(url.clone(), |link| url.split("log?").take(1).chain([&*link]).collect());
    until_eq(true, || fetch(&before, &[], None).1.contains("KiB before this are missing"));
}

#[test]
fn output_that_has_been_cleaned_up_is_not_shown_as_never_written() {
    let mut cluster = Cluster::with_agents(0, "");
    cluster.agents.push(cluster.start_agent("n1 --tethered --resources cpus=1,mem=1GiB"));
    cluster.ok(&format!("job wait {}", cluster.submit("-- echo hello")));
    let task = cluster.last_task()["id"].as_str().unwrap().to_owned();
    let file = walkdir::WalkDir::new(cluster.path("data"))
        .into_iter()
        .flatten()
        .find(|entry| *entry.file_name() == *format!("{task}.out"));
    std::fs::remove_file(file.unwrap().path()).unwrap();
    let (_dashboard, url) = start_dashboard(&cluster, "");
    for page in ["task", "log", "output"] {
        let text = || fetch(&format!("{url}{page}?id={task}&stream=stdout"), &[], None).1;
        until_eq(true, || text().contains("its agent no longer has the last 6B"));
    }
}

#[test]
fn outputs_are_one_archive_and_a_damaged_one_breaks_the_download_off() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with(&format!("--artifacts {}", cluster.path("artifacts").display()));
    cluster.agents.push(cluster.start_agent("n1 --tethered --resources cpus=3,mem=4GiB"));
    let job =
        cluster.submit("-n 3 --output out $ mkdir out; echo result-$OFFERD_TASK_INDEX > out/é.txt");
    cluster.ok(&format!("job wait {job}"));
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let download = |query: &str| {
        let response = try_request(&format!("{url}outputs?job={job}{query}"), &[], None);
        let bytes = response.ok()?.body_mut().read_to_vec().ok()?;
        let mut archive = tar::Archive::new(&bytes[..]);
        let files = archive.entries().unwrap().map(Result::unwrap).filter(|entry| entry.size() > 0);
        Some(Vec::from_iter(files.map(|entry| {
            (entry.path().unwrap().display().to_string(), std::io::read_to_string(entry).unwrap())
        })))
    };
    let file = |index| (format!("{job}/{index}/out/é.txt"), format!("result-{index}\n"));
    assert_eq!(download("").unwrap(), [0, 1, 2].map(file));
    assert_eq!(download("&index=1").unwrap(), [file(1)]);
    assert_eq!(request(&format!("{url}outputs?job={job}&index=3"), &[], None).status(), 404);

    for entry in walkdir::WalkDir::new(cluster.path("artifacts")).into_iter().flatten() {
        let mut bytes = std::fs::read(entry.path()).unwrap_or_default();
        if let Some(at) = bytes.windows(8).position(|part| part == b"result-2") {
            bytes[at] = b'R';
            std::fs::write(entry.path(), bytes).unwrap();
        }
    }
    assert_eq!((download(""), download("&index=1")), (None, Some(vec![file(1)])));
}

#[test]
fn four_stalled_downloads_hold_up_no_page_and_a_fifth_is_refused_until_one_ends() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with(&format!("--artifacts {}", cluster.path("artifacts").display()));
    cluster.agents.push(cluster.start_agent("n1 --tethered --resources cpus=1,mem=1GiB"));
    // This is more than all the buffers on the way can take.
    let job = cluster.submit("--output big $ head -c 64000000 /dev/zero > big");
    cluster.ok(&format!("job wait {job}"));
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let download = || request(&format!("{url}outputs?job={job}"), &[], None);
    let mut stalled = Vec::from_iter((0..4).map(|_| download()));
    assert!(stalled.iter().all(|response| response.status() == 200));
    assert_eq!(download().status(), 409);
    until_eq(true, || {
        fetch(&format!("{url}job?id={job}"), &[], None).1.contains("1 of 1 succeeded")
    });
    stalled.pop();
    until_eq(200, || download().status());
}
