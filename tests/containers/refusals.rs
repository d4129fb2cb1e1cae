//! An image that cannot run fails its job at once, says why, and harms no agent.

use std::fs;

use super::{Rig, layer_of};
use crate::harness::{string, until_eq};

#[test]
#[ignore = "run by tests/containers/run"]
fn a_missing_image_a_wrong_digest_and_a_wrong_platform_are_named() {
    let rig = Rig::new("");
    let foreign =
        rig.registry.build("foreign:1", "umoci config --image image:1 --architecture s390x");
    let wordy = rig.registry.build(
        "wordy:1",
        "umoci config --image image:1 --architecture $(head -c 100000 /dev/zero | tr '\\0' x)",
    );
    let busybox = rig.registry.image("busybox");
    for (image, cause) in [
        (rig.registry.image("missing"), "has no such image"),
        (format!("{busybox}:2"), "has no such image"),
        (format!("{busybox}@sha256:{}", "0".repeat(64)), "has no such image"),
        (foreign, "it is for the platform linux/s390x"),
        (
            format!("{wordy}@{}", string(&rig.registry.inspect("wordy:1")["Digest"])),
            "it is for the platform linux/xxx",
        ),
    ] {
        rig.assert_refused(&format!("--image {image} -- true"), cause);
    }
    rig.assert_refused(&format!("--image {busybox}:1"), "the image has no command of its own");
    rig.output_of("-- true");
    assert!(rig.agents[0].stderr().lines().all(|line| line.len() < 2000));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_layer_that_is_not_what_its_digest_says_is_never_used() {
    let rig = Rig::new("");
    let image = rig.registry.build("changed:1", &layer_of("data", 1));
    let blob = rig.registry.blob(string(&rig.registry.inspect("changed:1")["Layers"][1]));
    let right = fs::read(&blob).unwrap();
    let mut wrong = right.clone();
    // This byte of gzip's header is a time, so the layer still unpacks.
    wrong[4] ^= 1;
    fs::write(&blob, wrong).unwrap();
    rig.assert_refused(&format!("--image {image} -- true"), "its layer has the wrong digest");
    fs::write(&blob, right).unwrap();
    rig.ok(&format!("run --image {image} -- test -s /data"));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_small_layer_that_unpacks_past_the_cache_is_stopped_and_leaves_nothing() {
    let rig = Rig::new("--image-cache 20MiB");
    rig.output_of("-- true");
    let before = rig.private("images");
    let image = rig
        .registry
        .build("bomb:1", "mkdir b; for n in $(seq 50); do truncate -s 1M b/$n; done; layer b");
    rig.assert_refused(
        &format!("--image {image} -- true"),
        "would pass the agent's --image-cache of 20MiB",
    );
    until_eq(true, || rig.private("images").iter().all(|name| before.contains(name)));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_layer_cannot_write_to_the_host_through_a_link() {
    let rig = Rig::new("");
    let outside = rig.path("outside");
    fs::create_dir(&outside).unwrap();
    let script = format!(
        "mkdir -p a b/way; ln -s {} a/way; touch b/way/planted; layer a
        tar -cf both.tar -C a way; tar -rf both.tar -C b way/planted; umoci raw add-layer --image image:1 both.tar",
        outside.display()
    );
    let image = rig.registry.build("escape:1", &script);
    let outcome = rig.offerd(&format!("run --image {image} -- true"));
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0, "{outcome:?}");
    assert_ne!(rig.last_task()["reason"], "agent_fault");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_registry_that_is_down_is_named_and_a_cached_digest_still_runs() {
    let rig = Rig::new("");
    let second = rig.registry.again_with(&[]);
    let tag = second.image("busybox:1");
    rig.ok(&format!("run --image {tag} -- true"));
    let pinned = rig.last_task()["image"].clone();
    drop(second);
    rig.ok(&format!("run --image {} -- true", string(&pinned)));
    let outcome = rig.offerd(&format!("run --image {tag} -- true"));
    assert!(outcome.code == 1 && outcome.stderr.contains("cannot reach 127.0.0.1"), "{outcome:?}");
}
