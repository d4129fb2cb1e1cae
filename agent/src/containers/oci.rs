//! A container's `config.json`, as the OCI runtime specification has it.
//!
//! It names no namespace for pids and no cgroup, since the container is in those of its task already. It names none for
//! the network or the host's name either, so ports and gangs work as they do without a container.

use std::path::{Path, PathBuf};

use offerd_model::TerminalSize;
use serde_json::{Value, json};

use super::GpuEdits;
use super::runtime::Users;
use crate::init;
use crate::keeper::protocol::Account;

/// What root may do in a container. It is Docker's list, less what would reach the host's network or devices.
const ROOT_CAPABILITIES: [&str; 9] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETGID",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];
/// Their modes keep every other user out of these.
const HIDDEN_FROM_ROOT: [&str; 8] = [
    "/proc/acpi",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/scsi",
    "/proc/timer_list",
    "/sys/firmware",
    "/sys/devices/virtual/powercap",
];
const READ_ONLY_FOR_ROOT: [&str; 6] =
    ["/proc/asound", "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
/// The container has the host's network, so it needs the host's names too.
const HOST_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
const SHARED_MEMORY: &str = "/dev/shm";

pub(super) struct OciConfig {
    whole: Value,
    mounts: Vec<Value>,
    has_user_namespace: bool,
}

pub(super) struct Bind {
    pub(super) source: PathBuf,
    pub(super) target: PathBuf,
    pub(super) read_only: bool,
}

impl OciConfig {
    pub(super) fn new(command: Vec<String>, account: &Account, users: Users) -> Self {
        let (uid, gid) = if users == Users::Shared { (0, 0) } else { (account.uid, account.gid) };
        let (groups, has_user_namespace) = (&account.groups, users != Users::Host);
        let capabilities =
            if uid == 0 && users != Users::Shared { &ROOT_CAPABILITIES[..] } else { &[] };
        let mut whole = json!({
            "ociVersion": "1.0.2",
            "root": { "path": init::ROOT },
            "process": {
                "args": command,
                "cwd": "/",
                "env": [],
                "user": { "uid": uid, "gid": gid, "additionalGids": if has_user_namespace { &[] } else { &groups[..] } },
                "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
                "noNewPrivileges": true,
            },
            "linux": { "namespaces": [{ "type": "mount" }, { "type": "ipc" }] },
        });
        let inert = ["nosuid", "noexec", "nodev"];
        let mut mounts = vec![
            mount("/dev", "tmpfs", &["nosuid", "mode=755", "size=1m"]),
            mount(
                "/dev/pts",
                "devpts",
                &["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"],
            ),
            mount(SHARED_MEMORY, "tmpfs", &["nosuid", "nodev", "mode=1777"]),
        ];
        let linux = &mut whole["linux"];
        if users == Users::Nested {
            push(&mut linux["namespaces"], json!({ "type": "user" }));
            linux["uidMappings"] = json!([{ "containerID": uid, "hostID": 0, "size": 1 }]);
            linux["gidMappings"] = json!([{ "containerID": gid, "hostID": 0, "size": 1 }]);
        }
        if has_user_namespace {
            // The namespace owns no network and perhaps no pids, so it cannot mount these two anew.
            mounts.extend(["/proc", "/sys"].map(|path| bind(path, path, false)));
        } else {
            mounts.extend([
                mount("/proc", "proc", &inert),
                mount("/sys", "sysfs", &[&inert[..], &["ro"]].concat()),
            ]);
            mounts.push(bind("/sys/fs/cgroup", "/sys/fs/cgroup", true));
            if uid == 0 {
                (linux["maskedPaths"], linux["readonlyPaths"]) =
                    (json!(HIDDEN_FROM_ROOT), json!(READ_ONLY_FOR_ROOT));
            }
        }
        let present = HOST_FILES.into_iter().filter(|file| Path::new(file).exists());
        mounts.extend(present.map(|file| bind(file, file, true)));
        Self { whole, mounts, has_user_namespace }
    }

    pub(super) fn set_environment(&mut self, variables: Vec<String>, folder: String) {
        let process = &mut self.whole["process"];
        (process["env"], process["cwd"]) = (variables.into(), folder.into());
    }

    pub(super) fn add_terminal(&mut self, TerminalSize { rows, columns }: TerminalSize) {
        let process = &mut self.whole["process"];
        (process["terminal"], process["consoleSize"]) =
            (true.into(), json!({ "height": rows, "width": columns }));
    }

    /// Runtimes give it 64 MiB by default, which PyTorch's loaders soon fill. It counts as the task's memory anyway.
    pub(super) fn size_shared_memory(&mut self, bytes: u64) {
        let own = self.mounts.iter_mut().find(|mount| mount["destination"] == SHARED_MEMORY);
        if let Some(own) = own.filter(|_| bytes > 0) {
            push(&mut own["options"], format!("size={bytes}").into());
        }
    }

    /// A device is mounted from the host, which works in a user namespace too.
    pub(super) fn add_gpus(
        &mut self,
        GpuEdits { env, device_nodes, mounts, hooks, additional_gids }: GpuEdits,
    ) {
        let process = &mut self.whole["process"];
        for variable in env {
            let key = format!("{}=", variable.split('=').next().unwrap_or_default());
            if let Some(all) = process["env"].as_array_mut() {
                all.retain(|own| !own.as_str().is_some_and(|own| own.starts_with(&key)));
                all.push(variable.into());
            }
        }
        for gid in additional_gids.into_iter().filter(|_| !self.has_user_namespace) {
            push(&mut process["user"]["additionalGids"], gid.into());
        }
        let devices = device_nodes
            .iter()
            .map(|node| bind(node.host_path.as_ref().unwrap_or(&node.path), &node.path, false));
        self.mounts.extend(devices);
        self.mounts.extend(mounts.into_iter().map(|own| {
            let kind = own.kind.unwrap_or_else(|| "bind".into());
            json!({ "source": own.host_path, "destination": own.container_path, "type": kind, "options": own.options })
        }));
        for hook in hooks {
            let mut entry = json!({ "path": hook.path, "args": hook.args, "env": hook.env });
            if let Some(timeout) = hook.timeout {
                entry["timeout"] = timeout.into();
            }
            push(&mut self.whole["hooks"][hook.hook_name], entry);
        }
    }

    /// These are the task's own, and must come last.
    pub(super) fn add_binds(&mut self, binds: Vec<Bind>) {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        self.mounts.extend(
            binds.iter().map(|own| bind(&text(&own.source), &text(&own.target), own.read_only)),
        );
    }

    pub(super) fn into_json(mut self) -> String {
        self.whole["mounts"] = self.mounts.into();
        self.whole.to_string()
    }
}

fn mount(target: &str, kind: &str, options: &[&str]) -> Value {
    json!({ "source": kind, "destination": target, "type": kind, "options": options })
}

fn bind(source: &str, target: &str, read_only: bool) -> Value {
    let options = if read_only { &["rbind", "ro"][..] } else { &["rbind"] };
    json!({ "source": source, "destination": target, "type": "bind", "options": options })
}

/// Adds to a list, which it makes if there is none.
fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
