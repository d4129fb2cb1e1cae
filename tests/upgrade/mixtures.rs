//! A task's options take effect in each mixture of releases that an upgrade, or the way back, passes through.
//!
//! Limits that need a cgroup are not covered, since these tests run without one.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use offerd_client::{Demand, Event, Subscription, TaskSpec};
use rustix::process::Signal;

use super::Release::{self, New, Old};
use super::{AGENT, start_agent, until_running};
use crate::harness::http::fetch;
use crate::harness::servers::start_dashboard;
use crate::harness::workloads::is_written;
use crate::harness::{Cluster, UNTIL_GO, next_where, own_user, until_eq};

#[test]
#[ignore = "run by tests/upgrade/run"]
fn a_new_master_with_an_old_agent_and_keeper() {
    check([New, Old, Old]);
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn a_new_master_and_agent_with_an_old_keeper() {
    check([New, New, Old]);
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn a_new_agent_between_an_old_master_and_keeper() {
    check([Old, New, Old]);
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn an_old_master_with_a_new_agent_and_keeper() {
    check([Old, New, New]);
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn an_old_agent_between_a_new_master_and_keeper() {
    check([New, Old, New]);
}

fn check(releases @ [master, agent, keeper]: [Release; 3]) {
    let mut cluster = Cluster::unstarted();
    master.on(&mut cluster).start_master();
    // An agent starts a keeper of its own release. A running task keeps the next agent from replacing it.
    let mut first_agent = start_agent(keeper.on(&mut cluster));
    let mut anchor = cluster.start(&format!("run --cpus 0.1 $ {UNTIL_GO}; echo adopted"));
    cluster.only_task();
    first_agent.end_with(Signal::TERM);
    cluster.until_connected(0);
    // A tethered agent ends its keeper too, even when the test fails.
    let _agent = agent.on(&mut cluster).start_agent(&format!("{AGENT} --tethered"));
    until_running(&cluster, releases);

    for client in [Old, New] {
        client.on(&mut cluster);
        check_files(&cluster);
        check_environment(&cluster);
        check_limits(&cluster);
    }
    tokio::runtime::Runtime::new().unwrap().block_on(check_options_of_frameworks(&cluster));
    check_giving_way(&cluster);
    check_new_options_never_run(New.on(&mut cluster), master);
    check_sweeps_and_streams(&cluster, master);
    check_services(&cluster, master);
    check_dashboard(&cluster);

    until_running(&cluster, releases);
    cluster.write("go", "");
    assert_eq!(anchor.wait().succeeded(), "adopted\n");
}

/// An old agent does not say where a task's output ends, and an old master has no samples for the charts.
fn check_dashboard(cluster: &Cluster) {
    cluster.ok(&format!("job wait {}", cluster.submit("--cpus 0.1 -- seq 200000")));
    let (task, (_dashboard, url)) = (cluster.last_task(), start_dashboard(cluster, ""));
    let log = format!("{url}log?stream=stdout&id={}", task["id"].as_str().unwrap());
    until_eq(true, || fetch(&log, &[], None).1.contains(">\n198001\n"));
    until_eq(200, || fetch(&format!("{url}cluster"), &[], None).0);
}

fn check_files(cluster: &Cluster) {
    fs::create_dir_all(cluster.path("input/deep")).unwrap();
    cluster.write("input/deep/words", "sent\n");
    let script = cluster.write("show.sh", "#!/bin/sh\ncat input/deep/words\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let folder = cluster.path("input");
    let line = format!("-n 2 --file {script} --file {} -- ./show.sh", folder.display());
    assert_eq!(cluster.ok(&format!("run {line}")), "sent\nsent\n");
    let job = cluster.submit(&line);
    assert_eq!(cluster.ok(&format!("job logs -f {job}")), "sent\nsent\n");
}

fn check_environment(cluster: &Cluster) {
    let user = own_user();
    assert_eq!(
        cluster.ok(&format!(
            "run --cpus 1.5 --mem 64MiB --gpus 2 --env A=b=c --cwd /usr --user {user} \
             $ echo $OFFERD_CPUS $OFFERD_MEM $CUDA_VISIBLE_DEVICES $A $(pwd) $USER"
        )),
        format!("1.5 67108864 0,1 b=c /usr {user}\n")
    );
    let stranger = cluster.offerd("run --user no-such-user -- true");
    assert!(stranger.code == 1 && stranger.stderr.contains("has no user"), "{stranger:?}");

    let gang = cluster.ok("run -n 2 --gang $ echo $OFFERD_RANK $OFFERD_PORTS $OFFERD_PEERS");
    assert_eq!(gang.lines().count(), 2, "{gang}");
    for line in gang.lines() {
        let [rank, port, peers] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let own = peers.split(',').nth(rank.parse().unwrap()).unwrap();
        assert!(port.starts_with("4300") && own.ends_with(&format!(":{port}")), "{gang}");
    }

    cluster.ok("run --discard-output -- echo unseen");
    assert_eq!(cluster.last_task()["output_bytes"], 0);
}

fn check_limits(cluster: &Cluster) {
    // The task ends with SIGKILL only if the keeper has both the timeout and the grace.
    let late = cluster.offerd("run --timeout 2s --grace 100ms $ trap '' TERM; sleep 8");
    assert!(late.code == 137 && late.stderr.contains("ran past its timeout"), "{late:?}");

    cluster.offerd("run --mem 20MiB $ dd if=/dev/zero bs=50M count=1 | sleep 600");
    assert_eq!(cluster.last_task()["reason"], "out_of_memory");
}

/// Every mixture has a part that cannot pause, so the task is revoked.
fn check_giving_way(cluster: &Cluster) {
    cluster.ok("config set revoke-after 200ms");
    cluster.ok("role set b --guarantee cpus=3");
    // A master of release 0.2 has no such setting.
    cluster.offerd("config set revoke-under 0s");
    let mut run =
        cluster.start("run --role a --cpus 3 $ test -e $T/ran && exit; : > $T/ran; sleep 600");
    until_eq(true, || cluster.path("ran").exists());
    cluster.ok("run --role b --cpus 3 -- true");
    let outcome = run.wait();
    assert!(outcome.code == 0 && outcome.stderr.contains("revoked"), "{outcome:?}");
}

/// Every mixture has a part that knows nothing of images, volumes or secrets. Such a task must not run without them.
fn check_new_options_never_run(cluster: &Cluster, master: Release) {
    if master == Old {
        for flags in ["--image a", "--secret a", "--volume a:a", "-d --image a"] {
            cluster.offerd(&format!("run {flags} -- true")).failed(2, &["0.2", "too old"]);
        }
        return cluster.offerd("secret list").failed(1, &["master"]);
    }
    cluster.set_secret("a", "value");
    cluster.offerd("volume create a --size 1MiB").failed(1, &["no agent"]);
    for (flags, cause) in [("--image a", "run containers"), ("--secret a", "give secrets")] {
        let run = cluster.start(&format!("run {flags} -- true"));
        until_eq(true, || run.stderr().contains(&format!("no agent can {cause}")));
    }
}

/// A service needs only the master. Its health check needs the agent and the keeper too.
fn check_services(cluster: &Cluster, master: Release) {
    let file = |keys| {
        cluster.service_file(
            "web",
            "sleep 600",
            &format!("cpus = 0.1\nupdate.min-healthy = '0s'\n{keys}"),
        )
    };
    if master == Old {
        cluster.offerd(&format!("service apply {}", file(""))).failed(1, &["master"]);
        return cluster.offerd("cron add report @daily -- true").failed(1, &["master"]);
    }
    cluster.deploy(&file(""));
    let update =
        cluster.start(&format!("service apply --wait {}", file("health.command = ['true']")));
    until_eq(true, || update.stderr().contains("no agent can check a task's health"));
    assert_eq!(cluster.endpoints("web", "version"), ["1"]);
    cluster.ok("service remove web --wait");
}

/// A sweep needs only the master. Outputs and streams need the agent and the keeper too.
fn check_sweeps_and_streams(cluster: &Cluster, master: Release) {
    let (list, exec) =
        (cluster.write("list", "a\nb"), format!("task exec {} -- true", cluster.only_task()));
    assert_eq!(cluster.ok(&format!("run --each {list} --max-running 1 -- echo {{}}")).len(), 4);
    if master == Old {
        for flags in [&format!("-d --each {list}"), "-d --max-fails 1", "--output a", "-i"] {
            cluster.offerd(&format!("run {flags} -- true")).failed(2, &["0.2", "too old"]);
        }
        let out = cluster.path("guest.access");
        cluster
            .offerd(&format!("access create guest --expires 1d --out {}", out.display()))
            .failed(2, &["too old"]);
        assert!(cluster.ok("usage --since 1h").contains("default"));
        return cluster.offerd(&exec).failed(1, &["too old"]);
    }
    let first = cluster.submit(&format!("--each {list} -- true"));
    assert_eq!(cluster.ok(&format!("run --after {first} -- printenv OFFERD_ATTEMPT")), "1\n");
    cluster.offerd(&exec).failed(1, &["earlier release"]);
    for (flags, cause) in [("--output a", "use the artifact store"), ("-i", "connect a client")] {
        let run = cluster.start(&format!("run {flags} -- true"));
        until_eq(true, || run.stderr().contains(&format!("no agent can {cause}")));
    }
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn an_old_master_runs_no_step_early_and_takes_no_limited_credential() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master();
    let _agent = cluster.start_agent("a --tethered --resources cpus=4,mem=8GiB");
    cluster.ok("run --name done --output n $ echo kept > n");
    let (guest, first) =
        (cluster.credential("guest --expires 1d"), cluster.submit(&format!("$ {UNTIL_GO}")));
    let list = cluster.write("list", "a");
    let flags = [String::new(), format!("--each {list}"), "--indices 7".into()];
    let jobs = flags.map(|flags| cluster.submit(&format!("--after {first} {flags} $ : > $T/ran")));

    cluster.kill_master();
    Old.on(&mut cluster).start_master();
    for job in jobs {
        assert_ne!(cluster.offerd(&format!("job wait {job}")).code, 0);
    }
    assert!(!cluster.path("ran").exists());
    cluster.offerd(&format!("{guest} status")).failed(1, &["token"]);

    cluster.kill_master();
    New.on(&mut cluster).start_master();
    cluster.ok(&format!("{guest} status"));
    cluster.here("job fetch done got").succeeded();
    assert_eq!(cluster.read("got/0/n"), "kept\n");
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn an_old_master_keeps_volumes_and_secrets_and_runs_no_job_without_its_image() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master();
    let _agent = cluster.start_agent("a --tethered --runtime none --resources cpus=4,mem=8GiB");
    cluster.until_connected(1);
    cluster.set_secret("S", "value");
    cluster.ok("volume create v --size 1MiB");
    cluster.ok("run --volume v:data $ echo kept > data/file");
    let jobs = ["--image a $ : > $T/ran", "--image a"].map(|line| cluster.submit(line));
    until_eq(true, || is_written(&cluster, "data/events", "volume v"));

    cluster.kill_master();
    Old.on(&mut cluster).start_master();
    for job in jobs {
        assert_ne!(cluster.offerd(&format!("job wait {job}")).code, 0);
    }
    assert!(cluster.ok("events").contains("volume v"));
    assert!(!cluster.path("ran").exists());

    cluster.kill_master();
    New.on(&mut cluster).start_master();
    assert_eq!(
        cluster.ok("run --secret S --volume v:data $ cat data/file; echo $S"),
        "kept\nvalue\n"
    );
}

/// The options that `offerd run` has no flag for: naming a port, and SIGTERM to the first process alone.
async fn check_options_of_frameworks(cluster: &Cluster) {
    let mut framework = cluster.client().await.subscribe(Subscription::new("test")).await.unwrap();
    let demand = Demand::counted("d".parse().unwrap(), "cpus=1,ports=2".parse().unwrap(), 1);
    framework.set_demand(demand.naming_ports()).unwrap();
    let offers = |event| if let Event::Offers(mut offers) = event { offers.pop() } else { None };
    let offer = next_where(&mut framework, offers).await;

    // The child's exit status tells which signal reached it first.
    let script = "sleep 600 & trap 'sleep 0.2; kill -USR2 $!; wait $!; echo $? > $0/status' TERM; \
                  echo ${OFFERD_PORTS%,*} > $0/port; wait";
    let mut task = TaskSpec::new(["sh", "-c", script, cluster.path("").to_str().unwrap()]);
    task.ports = offer.ports.iter().take(2).collect();
    task.ports.reverse();
    task.signal_first_only = true;
    let first_port = i32::from(task.ports[0]);
    let launch = framework.accept(&offer, [task]).unwrap()[0];
    next_where(&mut framework, Some).await;
    assert_eq!(cluster.number_in("port"), first_port);

    framework.kill(launch, None);
    next_where(&mut framework, |event| matches!(event, Event::TaskEnded(_)).then_some(())).await;
    assert_eq!(cluster.number_in("status"), 128 + Signal::USR2.as_raw());
    framework.teardown().await.unwrap();
}
