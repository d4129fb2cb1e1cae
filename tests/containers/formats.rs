//! Images as other people's tools make them.

use super::Rig;

const BUILDAH: &str = "buildah() { command buildah --root $PWD/store --runroot $PWD/run --storage-driver vfs \"$@\"; }";

#[test]
#[ignore = "run by tests/containers/run"]
fn a_debian_base_runs_python_as_the_tasks_user() {
    let rig = Rig::new("");
    let image = rig.registry.push("debian");
    let script = rig.write(
        "who.py",
        "import getpass, multiprocessing as m\nprint(getpass.getuser(), m.Pool(2).map(abs, [-1]))",
    );
    let line = format!("run --image {image} --user daemon --file {script} -- python3 who.py");
    assert_eq!(rig.ok(&line), "daemon [1]\n");
    let pinned =
        format!("{image}@{}", rig.registry.inspect("debian:1")["Digest"].as_str().unwrap());
    assert_eq!(rig.last_task()["image"], pinned);
}

#[test]
#[ignore = "run by tests/containers/run"]
fn every_kind_of_manifest_index_and_compression_runs() {
    let rig = Rig::new("");
    // Each has a layer of its own, or it would come from the cache.
    rig.registry.shell(&format!(
        "{BUILDAH}
        fresh() {{ rm -rf image; cp -r $OFFERD_IMAGES/busybox image; mkdir -p $1; echo $1 > $1/kind; layer $1; }}
        fresh oci; push oci:image:1 oci:1
        fresh docker; push oci:image:1 docker:1 --format v2s2
        fresh zstd; push oci:image:1 zstd:1 --dest-compress-format zstd
        skopeo inspect --raw --tls-verify=false docker://$R/zstd:1 | grep -q tar+zstd
        for format in oci v2s2; do
            buildah manifest create $format
            fresh foreign; umoci config --image image:1 --architecture s390x; push oci:image:1 part:foreign -f $format
            fresh $format-index; push oci:image:1 part:own -f $format
            for part in foreign own; do buildah manifest add --tls-verify=false $format docker://$R/part:$part; done
            buildah manifest push -q --all --tls-verify=false -f $format $format docker://$R/$format-index:1
        done"
    ));
    for kind in ["oci", "docker", "zstd", "oci-index", "v2s2-index"] {
        let image = rig.registry.image(kind);
        assert_eq!(rig.ok(&format!("run --image {image}:1 -- cat /kind")), format!("{kind}\n"));
    }
}

#[test]
#[ignore = "run by tests/containers/run"]
fn layers_delete_replace_and_link_files_as_umoci_unpacks_them() {
    const LIST: &str = "cd x; find . | sort | xargs stat -c '%N %F %a %u:%g'; stat -c %h one; cat one two file/inner";
    let rig = Rig::new("");
    let script = format!(
        "step() {{ umoci unpack --image image:1 b; (cd b/rootfs; eval \"$1\"); umoci repack --image image:1 b; rm -rf b; }}
        step 'mkdir -p x/gone/deep x/emptied x/folder x/moved; cd x; touch moved/inner gone/deep/a emptied/old folder/a file deleted
            echo linked > one; ln one two; ln -s /etc/passwd link; mkfifo pipe; touch \"é$(seq -s _ 60)\"
            install -o 1234 -g 5678 -m 4751 one owned; install -d -o 7 -m 1730 sticky'
        step 'cd x; rm -r gone deleted folder file moved; touch folder; ln -s file moved; mkdir file; echo inner > file/inner; chmod 600 pipe'
        mkdir new; touch new/new; umoci insert --image image:1 --opaque new /x/emptied
        umoci unpack --image image:1 b; chroot b/rootfs sh -c \"{LIST}\" > ../expected"
    );
    let image = rig.registry.build("layered:1", &script);
    let seen = rig.ok(&format!("run --image {image} --cwd / $ {LIST}"));
    assert_eq!(seen, std::fs::read_to_string(rig.path("expected")).unwrap());
    assert!(
        seen.contains("./owned regular file 4751 1234:5678") && !seen.contains("/old"),
        "{seen}"
    );
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_hundred_and_twenty_layers_lie_in_their_order() {
    let rig = Rig::new("");
    let script =
        "for n in $(seq 120); do mkdir -p $n/all; echo $n | tee $n/top > $n/all/$n; layer $n; done";
    let image = rig.registry.build("deep:1", script);
    assert_eq!(rig.ok(&format!("run --image {image} $ cat /top; ls /all | wc -l")), "120\n120\n");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn an_image_from_a_dockerfile_has_its_entrypoint_command_variables_and_folder() {
    let rig = Rig::new("");
    rig.registry.shell(&format!(
        r#"{BUILDAH}
        cat > Dockerfile <<END
FROM $R/busybox:1
ENV A=image B=image
WORKDIR /app
ENTRYPOINT ["sh", "-c", "echo \$PWD \$A \$B \$*", "sh"]
CMD ["own", "command"]
END
        buildah build -q --format docker --tls-verify=false -t app .
        buildah push -q --tls-verify=false app docker://$R/app:1"#
    ));
    let (image, file) = (rig.registry.image("app:1"), rig.write("given", ""));
    let folder = rig.path("up").display().to_string();
    std::fs::create_dir(&folder).unwrap();
    for (flags, printed) in [
        ("", "/app image image own command\n"),
        ("--env B=task -- other", "/app image task other\n"),
        ("--cwd /tmp", "/tmp image image own command\n"),
        (&format!("--file {file} -- other"), "/sandbox image image other\n"),
        (&format!("--file {folder} --cwd up"), "/sandbox/up image image own command\n"),
        ("--no-entrypoint -- echo alone", "alone\n"),
    ] {
        assert_eq!(rig.ok(&format!("run --image {image} {flags}")), printed);
    }
}
