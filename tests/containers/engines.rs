//! Spark, Dask and the Mesos gateway with images.

use std::path::Path;

use serde_json::json;

use super::Rig;
use crate::default::frameworks::mesos_scheduler::{Gateway, task};
use crate::engines::{LONG, command, script, tool};
use crate::harness::{Outcome, Process, string, within};

/// The sum of the squares of the numbers below 100,000.
const SUM: &str = "333328333350000\n";

/// Its agent sees neither the Python that has the engines, nor Java. Returns the image that has them too.
fn rig_without_engines() -> (Rig, String) {
    let mut rig = Rig::without_agents();
    let hide = "mount -t tmpfs none $ENGINES && mount -t tmpfs none /usr/lib/jvm && exec \"$@\"";
    let mut agent = command(&rig, "unshare");
    agent.args(["--mount", "sh", "-c", hide, "sh", &rig.program]).env("ENGINES", tool("python"));
    let folder = rig.path("").display().to_string();
    agent.env_remove("OFFERD_ACCESS").env("OFFERD_DATA_DIR", rig.path("data")).args(
        format!(
            "agent start --name a --tethered --isolation processes --host 127.0.0.1 --allow-mount {folder} \
             --resources cpus=2,mem=8GiB,ports=25000-25099"
        )
        .split_whitespace(),
    );
    rig.agents.push(Process::start(agent));
    for program in [tool("python/bin/python"), "java".into()] {
        assert_eq!(rig.offerd(&format!("run -- {program} --version")).code, 127);
    }
    let image = rig.registry.push("engines");
    (rig, image)
}

#[track_caller]
fn finish(mut job: Process) -> Outcome {
    within(LONG, true, || job.has_ended());
    job.wait()
}

#[test]
#[ignore = "run by tests/containers/run"]
fn dask_and_spark_run_on_an_agent_that_has_them_only_in_the_image() {
    let (rig, image) = rig_without_engines();
    let dask = |image: &str| {
        let mut python = command(&rig, &tool("python/bin/python"));
        python.args([&script("dask_image.py"), image]);
        finish(Process::start(python))
    };
    let spark = |image: &str| {
        let mut spark =
            command(&rig, Path::new(&rig.program).with_file_name("offerd-spark").to_str().unwrap());
        spark
            .env("PATH", format!("{}:{}", tool("python/bin"), std::env::var("PATH").unwrap()))
            .env_remove("SPARK_HOME");
        let folder = rig.path("").display().to_string();
        spark.args([
            "--host",
            "127.0.0.1",
            "--max-workers",
            "1",
            "--image",
            image,
            "--mount",
            &format!("{folder}:{folder}"),
        ]);
        spark.args(["--", &script("spark_job.py"), &folder, "job", "brief"]);
        finish(Process::start(spark))
    };
    for outcome in [dask(&format!("{image}0")), spark(&format!("{image}0"))] {
        assert!(outcome.code == 1 && outcome.stderr.contains("has no such image"), "{outcome:?}");
    }
    assert_eq!(rig.list("framework").len(), 0);
    assert_eq!(dask(&image).succeeded(), SUM);
    assert!(spark(&image).succeeded().ends_with(SUM));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_mesos_task_fetches_and_unpacks_an_archive_over_http() {
    let rig = Rig::new("");
    let layer = rig.registry.inspect("busybox:1")["Layers"][0].take();
    let gateway = Gateway::start(&rig, "");
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    for (digest, state) in [(string(&layer), "TASK_FINISHED"), ("missing", "TASK_FAILED")] {
        let (offer, mut own) = (scheduler.offer(), task(state, "test -x bin/busybox"));
        let url = format!("http://{}/v2/busybox/blobs/{digest}", rig.registry.address);
        own["command"]["uris"] = json!({"value": url, "output_file": "root.tgz"});
        scheduler.accept(&offer, own);
        scheduler.status_in("TASK_RUNNING");
        assert_eq!(scheduler.status()["state"], state);
    }
    assert_eq!(rig.last_task()["exit_code"], 22);
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_mesos_task_has_its_image_volumes_and_secret() {
    let rig = Rig::new("");
    rig.ok("volume create db --size 1MiB");
    rig.set_secret("password", "hush");
    let gateway = Gateway::start(&rig, "");
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let mut own = task("t", "cat /in; echo $PASS $MESOS_SANDBOX | tee /db/file");
    own["command"]["environment"] =
        json!({"variables": {"name": "PASS", "secret": {"reference": {"name": "password"}}}});
    own["container"] = json!({
        "type": "DOCKER",
        "docker": {"image": rig.registry.image("busybox:1"), "network": "HOST"},
        "volumes": [
            {"host_path": rig.write("in", "mounted\n"), "container_path": "/in", "mode": "RO"},
            {"source": {"type": "DOCKER_VOLUME", "docker_volume": {"name": "db"}}, "container_path": "/db", "mode": "RW"},
        ],
    });
    let offer = scheduler.offer();
    scheduler.accept(&offer, own.clone());
    scheduler.status_in("TASK_FINISHED");
    assert_eq!(
        rig.ok(&format!("task logs {}", string(&rig.last_task()["id"]))),
        "mounted\nhush /sandbox\n"
    );

    own["container"]["docker"]["image"] = rig.registry.image("missing").into();
    let offer = scheduler.offer();
    scheduler.accept(&offer, own);
    let status = scheduler.status_in("TASK_FAILED");
    assert_eq!(status["reason"], "REASON_CONTAINER_LAUNCH_FAILED");
    assert!(string(&status["message"]).contains("has no such image"), "{status}");
}
