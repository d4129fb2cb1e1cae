//! Outputs, and the artifact store.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::harness::{Cluster, UNTIL_GO, number, string, until, until_eq};

/// The one folder that the cluster has in a place for artifacts.
pub(super) fn stored(cluster: &Cluster, place: &str) -> PathBuf {
    fs::read_dir(cluster.path(place)).unwrap().next().unwrap().unwrap().path()
}

fn kept_bytes(cluster: &Cluster) -> f64 {
    cluster.json("job storage")["roles"]
        .as_array()
        .unwrap()
        .iter()
        .map(|role| number(&role["bytes"]))
        .sum()
}

#[test]
fn outputs_outlive_their_agent_and_the_master_and_a_fetch_goes_on_where_it_stopped() {
    let mut cluster = Cluster::with_agents(1, "cpus=4,mem=4GiB");
    let script = "mkdir -p out/deep; echo $OFFERD_TASK_INDEX > 'out/deep/é n'; : > out/run; chmod +x out/run; : > other; \
        head -c 3000000 /dev/urandom | tee big > $T/big$OFFERD_TASK_INDEX; test $OFFERD_TASK_INDEX != 3";
    cluster.submit(&format!("--name it -n 4 --output out/** --output big $ {script}"));
    assert_eq!(cluster.offerd("job wait it").code, 1);
    let before = kept_bytes(&cluster);
    cluster.agents.clear();
    fs::remove_dir_all(cluster.path("data/agents")).unwrap();
    cluster.restart_from_backup();
    assert!(before > 9e6 && kept_bytes(&cluster) == before);

    let outcome = cluster.here("job fetch it got");
    assert!(
        outcome.stderr.contains("1 task that did not succeed")
            && outcome.succeeded().contains("of 3 tasks")
    );
    fs::remove_dir_all(cluster.path("got/0")).unwrap();
    cluster.write("got/1/big", "cut short");
    fs::create_dir(cluster.path("got/.offerd-partial-left")).unwrap();
    let again = cluster.here("job fetch it got").succeeded();
    assert!(again.contains("of 2 tasks") && again.contains("those of 1 were already"), "{again}");
    assert_eq!(fs::read_dir(cluster.path("got")).unwrap().count(), 3);
    for index in 0..3 {
        let bytes = |name: String| fs::read(cluster.path(&name)).unwrap();
        assert!(bytes(format!("got/{index}/big")) == bytes(format!("big{index}")));
        assert_eq!(cluster.read(&format!("got/{index}/out/deep/é n")), format!("{index}\n"));
    }
    assert!(cluster.path("got/2/out/run").metadata().unwrap().permissions().mode() & 0o100 != 0);
    assert!(!cluster.path("got/2/other").exists());
}

#[test]
fn a_task_has_not_succeeded_until_its_outputs_are_stored_whoever_restarts_meanwhile() {
    let mut cluster = Cluster::with_agents(0, "");
    let line = "a --resources cpus=1,mem=1GiB";
    let mut agent = cluster.start_agent(line);
    let job =
        cluster.submit(&format!("--name it --output n $ {UNTIL_GO}; echo $OFFERD_ATTEMPT > n"));
    cluster.task_of("it");
    // A file in the place of the store's folder makes every write fail.
    fs::remove_dir_all(cluster.path("data/artifacts")).unwrap();
    cluster.write("data/artifacts", "");
    cluster.write("go", "");
    let is_held_up = |cluster: &Cluster| {
        cluster.job(&job)["storing"].as_str().is_some_and(|why| why.contains("artifact store"))
    };
    until_eq(true, || is_held_up(&cluster));
    agent.end_with(Signal::KILL);
    cluster.agents.push(cluster.start_agent(&format!("{line} --tethered")));
    cluster.until_connected(1);
    assert!(
        cluster.ok("task list").contains("storing") && cluster.ok("job status it") == "running\n"
    );

    cluster.kill_master();
    fs::remove_file(cluster.path("data/artifacts")).unwrap();
    cluster.start_master();
    cluster.ok("job wait it");
    cluster.here("job fetch it got").succeeded();
    assert_eq!(cluster.read("got/0/n"), "1\n");
}

#[test]
fn an_output_that_is_missing_or_leads_out_of_the_sandbox_is_not_kept() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.write("secret", "secret");
    for script in ["true", "ln -s $T/secret best", "mkfifo best"] {
        let outcome = cluster.offerd(&format!("run --output best $ {script}"));
        assert!(
            outcome.code == 1
                && outcome.stderr.contains("outputs were not stored")
                && outcome.stderr.contains("\"best\""),
            "{outcome:?}"
        );
        assert_eq!(cluster.last_task()["reason"], "bad_output");
    }
    cluster.ok(
        "run --name it --output ** --output *.png $ ln -s $T out; ln -s $T/secret link; : > plain",
    );
    let message = string(&cluster.last_task()["message"]).to_owned();
    assert!(
        message.contains("no file matches \"*.png\"") && message.contains("2 of its outputs"),
        "{message}"
    );
    cluster.here("job fetch it got").succeeded();
    assert_eq!(
        Vec::from_iter(
            fs::read_dir(cluster.path("got/0")).unwrap().map(|own| own.unwrap().file_name())
        ),
        ["plain"]
    );
    for flag in ["--output ../x", "--output /etc/passwd", "--checkpoint a/../..", "--output ["] {
        assert_eq!(cluster.offerd(&format!("run -d {flag} -- true")).code, 2, "{flag}");
    }
}

#[test]
fn damage_in_the_store_is_found_and_nothing_of_it_is_used() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit("--name it -n 2 --output n $ echo genuine > n");
    cluster.ok("job wait it");
    let object = stored(&cluster, "data/artifacts").join(format!("jobs/{job}/outputs/0"));
    let mut bytes = fs::read(&object).unwrap();
    bytes[512] ^= 1;
    fs::write(&object, bytes).unwrap();

    let outcome = cluster.here("job fetch it got");
    assert!(
        outcome.code == 1 && outcome.stderr.contains("index 0: it does not match its hash"),
        "{outcome:?}"
    );
    assert_eq!(
        (cluster.path("got/0").exists(), cluster.read("got/1/n").as_str()),
        (false, "genuine\n")
    );
    let outcome = cluster.offerd("run -n 3 --retries 5 --input-from it -- echo ran");
    assert!(
        outcome.code == 1 && outcome.stdout.is_empty() && outcome.stderr.contains("hash"),
        "{outcome:?}"
    );
    fs::remove_file(object).unwrap();
    assert!(
        cluster.offerd("run --input-from it -- true").stderr.contains("expired or been deleted")
    );
}

#[test]
fn a_role_at_its_quota_fails_by_itself_and_has_room_again_after_a_clean_or_an_expiry() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (loud, quiet) = (cluster.team("loud"), cluster.team("quiet"));
    cluster.ok("config set artifact-quota 1MiB");
    let task = "--output n $ head -c 400000 /dev/zero > n";
    let first = cluster.submit(&format!("{loud} --role loud/a -n 2 {task}"));
    cluster.ok(&format!("job wait {first}"));
    cluster.restart_master();
    let outcome =
        cluster.offerd(&format!("run {loud} --role loud/b --name more -n 2 --retries 9 {task}"));
    assert!(
        outcome.code == 1
            && outcome.stderr.contains("role loud keeps")
            && outcome.stderr.contains("quota of 1MiB"),
        "{outcome:?}"
    );
    cluster.ok(&format!("run {quiet} {task}"));
    assert_eq!(cluster.json(&format!("{quiet} job storage"))["roles"].as_array().unwrap().len(), 1);
    for command in [format!("fetch {first} got"), format!("clean {first}")] {
        cluster.here(&format!("{quiet} job {command}")).failed(1, &["does not cover"]);
    }

    cluster.ok(&format!("{loud} job clean {first}"));
    cluster.ok(&format!("{loud} job retry more"));
    cluster.ok(&format!("{loud} job wait more"));
    cluster.ok("config set artifact-age 1s");
    until_eq(0.0, || kept_bytes(&cluster));
    let outcome = cluster.here(&format!("{loud} job fetch more got"));
    assert!(outcome.code == 1 && outcome.stderr.contains("2 tasks have expired"), "{outcome:?}");
    assert_eq!(fs::read_dir(cluster.path("data/artifacts")).unwrap().count(), 0);
}

#[test]
fn with_a_place_for_artifacts_files_of_any_size_stay_out_of_the_store() {
    let mut cluster = Cluster::unstarted();
    let flag = format!("--artifacts {}", cluster.path("shared").display());
    cluster.start_master_with(&flag);
    fs::create_dir_all(cluster.path("project/.git")).unwrap();
    cluster.write("project/.git/HEAD", "");
    // So many bytes need the artifact store, and zeros are the quickest for a debug build to pack.
    fs::File::create(cluster.path("project/large")).unwrap().set_len(257 << 20).unwrap();
    let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(200_000));
    cluster.write("small", &noise);
    let large = cluster.here("run -d --name large --file project $ wc -c < project/large");
    assert!(
        large.code == 0 && large.stderr.contains("project/.git: --exclude-ignored"),
        "{large:?}"
    );
    cluster.here("run -d --name small --file small --file project --exclude large --exclude-ignored $ cmp small $T/small && ls -A project").succeeded();
    assert!(cluster.ok("master backup -").len() < 20_000);
    assert_eq!(fs::read_dir(stored(&cluster, "shared").join("files")).unwrap().count(), 2);

    cluster.kill_master();
    cluster.start_master_with(&flag);
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=2,mem=2GiB"));
    assert_eq!(cluster.ok("job logs -f large").trim(), (257 << 20).to_string());
    assert_eq!(cluster.ok("job logs -f small") + &cluster.ok("job status small"), "finished\n");
}

#[test]
fn ctrl_c_kills_a_job_that_runs_in_the_foreground_for_its_outputs() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let mut run = cluster.start(&format!("run --name it --output n $ echo begun; {UNTIL_GO}"));
    until(|| (run.stdout() == "begun\n").then_some(()));
    assert_eq!(run.end_with(Signal::INT).code, 130);
    assert_eq!(cluster.ok("job status it"), "killed\n");
}

#[test]
fn run_and_fetch_say_when_there_is_nothing_to_fetch() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    for line in ["run --name it --output otu/** -- mkdir out", "job fetch it got"] {
        let outcome = cluster.here(line);
        assert!(
            outcome.code == 0 && outcome.stderr.contains("task 0: no file matches \"otu/**\""),
            "{outcome:?}"
        );
    }
    cluster.write("file", "");
    cluster.here("job fetch it file").failed(1, &["cannot make the folder"]);
    cluster.offerd("run --name bad --output out -- false");
    cluster.here("job fetch bad got").failed(1, &["none of its tasks has succeeded"]);
}
