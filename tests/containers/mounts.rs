//! What a container sees besides its image: paths of the host, volumes and secrets.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::Rig;
use crate::harness::{UNTIL_GO, until_eq};

#[test]
#[ignore = "run by tests/containers/run"]
fn a_mount_reaches_only_what_the_agent_allows_whatever_links_lie_in_the_way() {
    let mut rig = Rig::without_agents();
    let at = |name: &str| rig.path(name).display().to_string();
    let [open, shelf, closed] = ["open", "shelf", "open-not"].map(at);
    for folder in [&open, &shelf, &closed, &at("open/locked/inner")] {
        fs::create_dir_all(folder).unwrap();
        fs::write(format!("{folder}/file"), "read\n").unwrap();
    }
    fs::set_permissions(at("open/locked"), fs::Permissions::from_mode(0o700)).unwrap();
    for (link, target) in [("open/out", &closed), ("open/aside", &shelf), ("way-in", &open)] {
        symlink(target, at(link)).unwrap();
    }
    let (way_in, image) = (at("way-in"), rig.registry.image("busybox:1"));
    let agent = rig.start_agent(&format!(
        "a --tethered --isolation processes --allow-mount {open} --allow-mount {shelf}:ro"
    ));
    rig.agents.push(agent);
    let run = |flags: &str, script: &str| {
        rig.offerd(&format!("run --image {image} --mount {flags} $ {script}"))
    };

    assert_eq!(run(&format!("{way_in}:/m"), "cat /m/file; touch /m/made").succeeded(), "read\n");
    assert!(rig.path("open/made").exists());
    assert_eq!(run(&format!("{shelf}/file:/deep/file:ro"), "cat /deep/file").succeeded(), "read\n");
    for (flags, script, cause) in [
        (format!("{open}:/m:ro"), "touch /m/file", "Read-only file system"),
        (format!("{open}:/m"), "cat /m/out/file", "No such file"),
        (format!("{closed}:/m"), "true", "not within the agent's --allow-mount"),
        (format!("{open}/out:/m"), "true", "not within the agent's --allow-mount"),
        (format!("{open}/out/file:/m"), "true", "not within the agent's --allow-mount"),
        (format!("{open}/../open-not:/m"), "true", "not within the agent's --allow-mount"),
        (format!("/proc/self/root{closed}:/m"), "true", "not within the agent's --allow-mount"),
        (format!("{open}/aside:/m"), "true", "add :ro"),
        (format!("{open}/missing:/m"), "true", "No such file"),
        (format!("{open}/locked/inner:/m --user nobody"), "true", "Permission denied"),
        (format!("{open}:/m --user nobody --cwd /m/locked/inner"), "true", "can't cd"),
        (format!("{open}:/m --user nobody --cwd /m/locked/new"), "true", "can't cd"),
        (format!("{open}:/m --user nobody --cwd /proc/1/root{closed}"), "true", "can't cd"),
        (format!("{open}:/m --mount {open}:/m/locked/new"), "true", "within the mount on"),
    ] {
        let outcome = run(&flags, script);
        assert!(outcome.code != 0 && outcome.stderr.contains(cause), "{flags}: {outcome:?}");
    }
    assert_eq!(run(&format!("{open}:/m --cwd /m/locked/inner"), "cat file").succeeded(), "read\n");
    assert!(!rig.path("open/locked/new").exists() && rig.values("agent", "fault")[0].is_null());
}

#[test]
#[ignore = "run by tests/containers/run"]
fn the_links_of_an_image_cannot_lead_root_out_of_it() {
    let rig = Rig::new("");
    let (locked, folder) = (rig.path("locked"), rig.path("").display().to_string());
    fs::create_dir_all(locked.join("inner")).unwrap();
    fs::set_permissions(&locked, fs::Permissions::from_mode(0o700)).unwrap();
    let script = format!(
        "mkdir -p l/etc; ln -s /proc/1/root{folder}/locked/inner l/app; ln -s /m/locked/hosts l/etc/hosts
        ln -s /m/locked/new l/other; layer l; umoci config --image image:1 --config.workingdir /app"
    );
    let run = format!(
        "run --user nobody --image {} --mount {folder}:/m",
        rig.registry.build("links:1", &script)
    );
    rig.ok(&format!("{run} --cwd / -- true"));
    for (flags, cause) in
        [("", "can't cd"), (&format!("--cwd / --mount {folder}:/other"), "within the mount on")]
    {
        let outcome = rig.offerd(&format!("{run} {flags} -- true"));
        assert!(outcome.code != 0 && outcome.stderr.contains(cause), "{outcome:?}");
    }
    assert_eq!(fs::read_dir(locked).unwrap().count(), 1);
}

#[test]
#[ignore = "run by tests/containers/run"]
fn readers_share_a_volume_with_its_one_writer() {
    let rig = Rig::new("");
    rig.ok("volume create cache --size 10MiB");
    let mut writer = rig.run(&format!(
        "--user nobody --volume cache:/var/cache $ echo kept > /var/cache/file; {UNTIL_GO}"
    ));
    rig.number_in("pid0");
    assert_eq!(
        rig.output_of(
            "-n 2 --gang --volume cache:/c:ro $ cat /c/file; ! touch /c/other 2>/dev/null"
        ),
        "kept\nkept\n"
    );
    let mut second = rig.run("--volume cache:near -- cat near/file");
    until_eq(true, || second.stderr().contains("one writer at a time"));
    rig.write("go", "");
    writer.wait().succeeded();
    assert_eq!(second.wait().succeeded(), "kept\n");
    assert_eq!(rig.output_of("--volume cache:/app --cwd /app/new -- pwd"), "/app/new\n");
    let job = rig.submit(&format!("{} --volume cache:/c:ro -- true", rig.in_busybox()));
    let shown = rig.job(&job);
    assert_eq!(shown["volumes"][0]["path"], "/c");
    assert_eq!(shown["mounts"][0]["read_only"], false);
    assert!(rig.ok(&format!("job show {job}")).contains("cache:/c:ro"));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_secret_reaches_a_container_and_no_disk_of_its_agent() {
    let rig = Rig::new("");
    rig.set_secret("TOKEN", "open-sesame\n");
    let script = format!(
        "test $TOKEN = $(cat $TOKEN_FILE) && echo $TOKEN_FILE $(echo $TOKEN | rev); {UNTIL_GO}"
    );
    let mut run = rig.run(&format!("--user nobody --secret TOKEN --secret-file TOKEN $ {script}"));
    rig.number_in("pid0");
    assert_eq!(rig.files_with("open-sesame"), [""; 0]);
    rig.write("go", "");
    assert_eq!(run.wait().succeeded(), "/run/secrets/TOKEN emases-nepo\n");
}
