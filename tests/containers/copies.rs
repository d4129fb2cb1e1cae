use super::Rig;
use crate::harness::until_eq;

/// A copy is healthy only if the probe runs in a container that has the file `/ready`.
fn file(rig: &Rig, image: &str) -> String {
    let keys = format!(
        "image = '{image}'\nupdate.min-healthy = '0s'\nhealth = {{ command = ['test', '-e', '/ready'], timeout = '30s' }}"
    );
    rig.service_file("web", "cat /ready; exec sleep 600", &keys)
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_version_keeps_its_digest_and_a_missing_image_is_rolled_back() {
    let rig = Rig::new("");
    let push = |text| {
        rig.registry.build("web:1", &format!("mkdir new; echo {text} > new/ready; layer new"))
    };
    let count = |text| rig.ok("service logs web").matches(text).count();
    let image = push("first");
    rig.deploy(&file(&rig, &image));

    push("second");
    rig.ok("service scale web 2 --wait");
    until_eq(2, || count("first"));
    rig.ok("service restart web --wait");
    until_eq(2, || count("second"));

    let copies = rig.endpoints("web", "task");
    let missing = rig.read("web.toml").replace("web:1", "web:2") + "copies = 2";
    let update = rig.offerd(&format!("service apply --wait {}", rig.write("web.toml", &missing)));
    assert!(update.code == 1 && update.stderr.contains("rolled back"), "{update:?}");
    assert_eq!(rig.endpoints("web", "task"), copies);
}
