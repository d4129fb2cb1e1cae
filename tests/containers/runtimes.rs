//! Agents that run containers in another way, or cannot.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;

use serde_json::json;

use super::Rig;
use crate::harness::{Process, string, until_eq};

const NOBODY: u32 = 65534;

#[test]
#[ignore = "run by tests/containers/run"]
fn an_agent_that_is_not_root_uses_a_user_namespace() {
    let mut rig = Rig::without_agents();
    let script = "umoci unpack --image image:1 b; mkdir -p b/rootfs/x/y; touch b/rootfs/x/y/old b/rootfs/gone; chmod 0 b/rootfs/x/y/old
        umoci repack --image image:1 b; umoci insert --image image:1 --whiteout /gone
        mkdir new; touch new/new; umoci insert --image image:1 --opaque new /x/y";
    let image = rig.registry.build("layered:1", script);
    // Its user may be unable to reach the folder of the build.
    let program = rig.path("offerd");
    fs::copy(&rig.program, &program).unwrap();
    rig.program = program.display().to_string();
    let access = rig.path("agent.access");
    fs::copy(rig.path("data/agent.access"), &access).unwrap();
    chown(&access, Some(NOBODY), None).unwrap();
    // runc cannot make a namespace that has no root, so there the agent's user seems to be root.
    for (runtime, uid) in [("crun", NOBODY), ("runc", 0)] {
        let mut agent = rig.command(&format!(
            "agent start --name {runtime} --tethered --runtime {runtime} --isolation processes --access {} --work-dir {}",
            access.display(),
            rig.path(runtime).display()
        ));
        agent.uid(NOBODY).gid(NOBODY);
        rig.agents.push(Process::start(agent));
        rig.until_connected(rig.agents.len());
        let shown = rig.json(&format!("agent show {runtime}"));
        assert!(
            string(&shown["containers_reason"])
                .ends_with(&format!("{runtime}, in a user namespace")),
            "{shown}"
        );
        let script = "id -u; ls /x/y; test ! -e /gone && touch made /tmp/made";
        let line =
            format!("run --user nobody --constraint agent={runtime} --image {image} $ {script}");
        assert_eq!(rig.ok(&line), format!("{uid}\nnew\n"));
        let flags = format!("--user nobody --constraint agent={runtime} --image {image}");
        super::streams::check_reaching_in(&rig, &flags);
    }
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_program_starts_with_no_signal_blocked_or_ignored_and_nothing_to_read() {
    let mut rig = Rig::new("");
    rig.add_agent("b --tethered --runtime runc");
    for agent in ["a", "b"] {
        let run =
            |command: &str| rig.output_of(&format!("--constraint agent={agent} -- {command}"));
        let status = run("cat - /proc/self/status");
        assert!(status.starts_with("Name:"), "{status}");
        for field in ["SigBlk:", "SigIgn:"] {
            let mask = status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim();
            // Signals 32 and 33 are the C library's own.
            assert_eq!(
                u64::from_str_radix(mask, 16).unwrap() & !(0b11 << 31),
                0,
                "{field} on {agent}"
            );
        }
    }
}

#[test]
#[ignore = "run by tests/containers/run"]
fn no_image_gives_its_task_another_group_of_the_host() {
    let mut rig = Rig::new("");
    rig.add_agent("b --tethered --runtime runc");
    let image =
        rig.registry.build("groups:1", "mkdir -p l/etc; echo 65534:x:0: > l/etc/group; layer l");
    let run = |agent: &str, image: &str| {
        rig.offerd(&format!(
            "run --user nobody --constraint agent={agent} --image {image} -- id -G"
        ))
    };
    assert_eq!(run("a", &image).succeeded(), "65534\n");
    assert_eq!(run("b", &rig.registry.image("busybox:1")).succeeded(), "65534\n");
    assert!(run("b", &image).stderr.contains("with runc, /etc/group must"));
}

#[test]
#[ignore = "run by tests/containers/run"]
fn an_agent_whose_runtime_fails_says_why_and_gets_no_container() {
    let mut rig = Rig::without_agents();
    let broken = rig.write("crun", "#!/bin/sh\nexit 9\n");
    fs::set_permissions(&broken, fs::Permissions::from_mode(0o755)).unwrap();
    rig.add_agent(&format!("a --tethered --runtime {broken}"));
    let shown = rig.json("agent show a");
    assert!(
        shown["containers"] == false
            && string(&shown["containers_reason"]).contains("exit status: 9"),
        "{shown}"
    );
    rig.ok("run -- true");
    let mut run = rig.run("-n 3 $ echo $OFFERD_AGENT_NAME");
    until_eq(true, || run.stderr().contains("no agent can run containers"));
    rig.add_agent("b --tethered --resources cpus=1,mem=1GiB");
    assert_eq!(run.wait().succeeded(), "b\nb\nb\n");
}

#[test]
#[ignore = "run by tests/containers/run"]
fn a_container_has_only_its_own_gpus_from_a_mock_specification() {
    let mut rig = Rig::without_agents();
    let (folder, resources) = (rig.path("cdi"), "--resources cpus=4,mem=8GiB,gpus=2");
    rig.add_agent(&format!("bare --tethered {resources} --cdi-dir {}", folder.display()));
    assert!(string(&rig.json("agent show bare")["containers_reason"]).contains("but without GPUs"));

    let device = |name: &str, host_path: &str| json!({"name": name, "containerEdits": {"deviceNodes": [{"path": format!("/dev/gpu{name}"), "hostPath": host_path}]}});
    let hook = format!("echo 0 >> {}", rig.path("marks").display());
    let specification = json!({
        "cdiVersion": "0.6.0",
        "kind": "nvidia.com/gpu",
        "devices": [device("0", "/dev/null"), device("1", "/dev/zero")],
        "containerEdits": {
            "env": ["DRIVER=mock"],
            "deviceNodes": [{"path": "/dev/gpuctl", "hostPath": "/dev/full"}],
            "mounts": [{"hostPath": rig.write("library", "driver\n"), "containerPath": "/usr/lib/libcuda.so", "options": ["ro", "bind"]}],
            "hooks": [{"hookName": "createContainer", "path": "/bin/sh", "args": ["sh", "-c", hook]}],
        },
    });
    fs::create_dir(&folder).unwrap();
    rig.write("cdi/mock.yaml", &specification.to_string());
    rig.add_agent(&format!("a --tethered {resources} --cdi-dir {}", folder.display()));

    let show =
        "echo $(stat -c %n:%T /dev/gpu*) $CUDA_VISIBLE_DEVICES $DRIVER $(cat /usr/lib/libcuda.so)";
    let seen = rig.output_of(&format!("-n 2 --gang --gpus 1 $ {show}"));
    let mut seen = Vec::from_iter(seen.lines());
    seen.sort();
    assert_eq!(
        seen,
        ["/dev/gpu0:3 /dev/gpuctl:7 0 mock driver", "/dev/gpu1:5 /dev/gpuctl:7 0 mock driver"]
    );
    let mount = format!("--mount {}:/etc", folder.display());
    assert!(
        rig.run(&format!("--gpus 1 {mount} -- true")).wait().stderr.contains("with a GPU, /etc")
    );
    assert_eq!(rig.marks(), [0, 0]);
    assert_eq!(rig.output_of("--constraint agent=a $ ls /dev | grep gpu; echo $DRIVER"), "\n");
}
