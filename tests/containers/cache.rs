//! Pulls that tasks share, and the cache that they fill.

use rustix::process::Signal;

use super::front::Front;
use super::{Rig, layer_of};
use crate::harness::proxy::Proxy;
use crate::harness::{UNTIL_GO, string, until_eq};

#[test]
#[ignore = "run by tests/containers/run"]
fn each_layer_is_fetched_once_with_its_progress_shown_and_other_tasks_do_not_wait() {
    let rig = Rig::new("");
    rig.registry.build(
        "one:1",
        &format!("{}; push oci:image:1 base:1; {}", layer_of("a", 4), layer_of("b", 1)),
    );
    let front = Front::plain(&rig.registry.address);
    let line = Proxy::to(&front.address);
    line.slow_to(400 << 10);
    let mut runs = ["one", "base"].map(|name| {
        rig.start(&format!(
            "run --role {name} -n 3 --image {}/{name}:1 -- test -s /a",
            line.address
        ))
    });
    until_eq(true, || runs[0].stderr().contains(&format!("pulling {}/one:1 (", line.address)));
    until_eq(true, || rig.ok("task list").contains("pulling"));
    rig.output_of("-- true");
    assert!(!runs[0].has_ended());
    line.slow_to(u32::MAX);
    for run in &mut runs {
        run.wait().succeeded();
    }
    // There are three layers, and the configuration of each image.
    let mut fetched = front.fetched();
    assert_eq!(fetched.len(), 5, "{fetched:?}");
    fetched.sort();
    fetched.dedup();
    assert_eq!(fetched.len(), 5, "{fetched:?}");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_pull_outlasts_a_broken_connection_and_a_crash_of_the_agent() {
    let mut rig = Rig::without_agents();
    rig.add_agent("a --until-eof");
    let script = format!("{}; cp big/big ../big", layer_of("big", 6));
    rig.registry.build("big:1", &script);
    let line = Proxy::to(&rig.registry.address);
    line.slow_to(1 << 20);
    let folder = rig.path("").display().to_string();
    let job = rig
        .submit(&format!("--image {}/big:1 --mount {folder}:/t -- cmp /big /t/big", line.address));
    let is_midway = |rig: &Rig| {
        let messages = rig.column("task", "message").concat();
        (2..9).any(|tenths| messages.contains(&format!("({tenths}0% of")))
    };

    until_eq(true, || is_midway(&rig));
    rig.agents.pop().unwrap().end_with(Signal::KILL);
    rig.until_connected(0);
    let unfinished = rig.private("images");
    rig.add_agent("a --tethered");
    until_eq(true, || {
        rig.json("task list --all").as_array().unwrap().len() == 2 && is_midway(&rig)
    });
    line.heal();
    line.slow_to(u32::MAX);
    rig.ok(&format!("job wait {job}"));
    assert_eq!(rig.json("task list --all").as_array().unwrap().len(), 2);
    // There are two layers and the image, and nothing of the layer that was cut short.
    until_eq(3, || rig.private("images").len());
    assert!(unfinished.iter().any(|name| !rig.private("images").contains(name)), "{unfinished:?}");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn the_cache_drops_the_longest_idle_image_and_never_one_in_use_even_after_a_restart() {
    let mut rig = Rig::without_agents();
    rig.add_agent("a --until-eof --image-cache 17MiB");
    let front = Front::plain(&rig.registry.address);
    let [held, old, new, newest] = ["held", "old", "new", "newest"].map(|name| {
        rig.registry.build(&format!("{name}:1"), &layer_of("data", 4));
        format!("--image {}/{name}:1", front.address)
    });
    let folder = rig.path("").display().to_string();
    let mut holder =
        rig.start(&format!("run {held} --mount {folder}:{folder} $ {UNTIL_GO}; wc -c </data"));
    rig.number_in("pid0");
    rig.agents.pop().unwrap().end_with(Signal::KILL);
    rig.until_connected(0);
    rig.add_agent("a --tethered --image-cache 17MiB");

    let is_pulled = |image: &str| {
        let before = front.fetched().len();
        rig.ok(&format!("run {image} -- true"));
        front.fetched().len() > before
    };
    assert_eq!(
        [&old, &new, &old, &newest, &old, &new].map(|image| is_pulled(image)),
        [true, true, false, true, false, true]
    );
    rig.write("go", "");
    assert_eq!(holder.wait().succeeded(), "4194304\n");
    assert!(!is_pulled(&held));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_task_goes_to_the_agent_that_has_its_image_while_that_has_room() {
    let mut rig = Rig::new("");
    rig.add_agent("b --tethered --resources cpus=2,mem=2GiB");
    rig.add_agent("c --tethered");
    let agent = "$ echo $OFFERD_AGENT_NAME";
    assert_ne!(rig.ok(&format!("run {agent}")), "b\n");
    assert_eq!(rig.output_of(&format!("--constraint agent=b {agent}")), "b\n");
    for _ in 0..3 {
        assert_eq!(rig.output_of(agent), "b\n");
    }
    let _run = rig.run("-n 3 -- sleep 600");
    until_eq([3], || rig.running(["default"]));
    assert_eq!(rig.column("task", "agent").iter().filter(|agent| *agent == "b").count(), 2);
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_job_keeps_its_digest_though_the_tag_moves_and_the_master_restarts() {
    let mut rig = Rig::new("--resources cpus=2,mem=4GiB");
    let push = |rig: &Rig, version: &str| {
        rig.registry
            .build("moving:1", &format!("umoci config --image image:1 --config.env V={version}"))
    };
    let (image, folder) = (push(&rig, "first"), rig.path("").display().to_string());
    let line = format!(
        "-n 3 --max-per-agent 1 --image {image} --mount {folder}:{folder} $ echo $V; {UNTIL_GO}"
    );
    let (job, mut run) = (rig.submit(&line), rig.start(&format!("run {line}")));
    until_eq([2], || rig.running(["default"]));
    push(&rig, "second");
    rig.kill_master();
    rig.start_master();
    rig.write("go", "");
    assert_eq!(run.wait().succeeded(), "first\n".repeat(3));
    assert_eq!(rig.ok(&format!("job logs -f {job}")), "first\n".repeat(3));
    assert!(string(&rig.job(&job)["image"]).starts_with(&format!("{image}@sha256:")));
    assert_eq!(rig.ok(&format!("run --image {image} $ echo $V")), "second\n");
}
