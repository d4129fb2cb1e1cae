//! Who and where a task is, and how another process becomes the same.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use offerd_model::TaskSpec;
use offerd_proto::keeper::{Account, Entry};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{
    CapabilitySet, CapabilitySets, ThreadNameSpaceType as Namespaces, move_into_thread_name_spaces,
    remove_capability_from_bounding_set, set_capabilities, set_no_new_privs, set_thread_gid,
    set_thread_groups, set_thread_uid,
};
use serde::Deserialize;

pub(super) struct Identity {
    pub(super) env: Vec<Vec<u8>>,
    pub(super) sandbox: Vec<u8>,
    pub(super) folder: Vec<u8>,
    /// `None` is the keeper's own user.
    account: Option<Account>,
    container: Option<Confinement>,
}

struct Confinement {
    has_user_namespace: bool,
    capabilities: CapabilitySet,
}

/// The parts of a container's `config.json` that say how its program runs.
#[derive(Deserialize)]
struct Config {
    process: Process,
}

#[derive(Deserialize)]
struct Process {
    cwd: String,
    env: Vec<String>,
    user: User,
    capabilities: Capabilities,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct User {
    uid: u32,
    gid: u32,
    additional_gids: Vec<u32>,
}

#[derive(Deserialize)]
struct Capabilities {
    bounding: Vec<String>,
}

impl Identity {
    pub(super) fn of(
        Entry { env, account, container, sandbox, folder, enter: _ }: Entry,
    ) -> io::Result<Self> {
        let Some(container) = container else {
            return Ok(Self { env, sandbox, folder, account, container: None });
        };
        let Process { cwd, env, user, capabilities } =
            serde_json::from_str::<Config>(&container.config)?.process;
        let named = capabilities
            .bounding
            .iter()
            .filter_map(|name| CapabilitySet::from_name(name.strip_prefix("CAP_")?));
        Ok(Self {
            env: env.into_iter().map(Into::into).collect(),
            sandbox: TaskSpec::CONTAINER_SANDBOX.into(),
            folder: cwd.into(),
            account: Some(Account { uid: user.uid, gid: user.gid, groups: user.additional_gids }),
            container: Some(Confinement {
                has_user_namespace: container.user_namespace,
                capabilities: named.collect(),
            }),
        })
    }

    /// `processes` are those whose namespaces to join: none, the task's first, or a container's first and its program.
    pub(super) fn assume(&self, processes: Vec<OwnedFd>, joins_mounts: bool) -> io::Result<()> {
        let has_user_namespace = self.container.as_ref().is_some_and(|own| own.has_user_namespace);
        if has_user_namespace && !joins_mounts {
            // The keeper is not root, so this process is of the task's user already.
            return Ok(());
        }
        // Nothing in the task may attach to this process, or reach the host's files through its descriptors.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let join = |process: &OwnedFd, namespaces| {
            move_into_thread_name_spaces(process.as_fd(), namespaces)
        };
        match &processes[..] {
            _ if !joins_mounts => {}
            [] => {}
            [first] => join(first, Namespaces::MOUNT)?,
            [first, program, ..] => {
                let users = if has_user_namespace { Namespaces::USER } else { Namespaces::empty() };
                join(first, users | Namespaces::PROCESS_ID | Namespaces::CONTROL_GROUP)?;
                join(program, Namespaces::MOUNT | Namespaces::INTER_PROCESS_COMMUNICATION)?;
                // The program has a namespace of users of its own only with some runtimes.
                if has_user_namespace {
                    join(program, users)
                        .or_else(|errno| if errno == Errno::INVAL { Ok(()) } else { Err(errno) })?;
                }
            }
        }
        self.drop_privileges(has_user_namespace)?;
        // A change of user has reset this.
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }

    fn drop_privileges(&self, has_user_namespace: bool) -> io::Result<()> {
        let kept = self.container.as_ref().map(|own| own.capabilities);
        let unwanted = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
        for capability in unwanted.filter(|&each| kept.is_some_and(|kept| !kept.contains(each))) {
            match remove_capability_from_bounding_set(capability) {
                // The kernel has no capability of so high a number.
                Err(Errno::INVAL) => break,
                removed => removed?,
            }
        }
        if let Some(Account { uid, gid, groups }) = &self.account {
            if !has_user_namespace {
                set_thread_groups(&Vec::from_iter(groups.iter().map(|&gid| Gid::from_raw(gid))))?;
            }
            set_thread_gid(Gid::from_raw(*gid))?;
            set_thread_uid(Uid::from_raw(*uid))?;
        }
        if let Some(kept) = kept {
            set_capabilities(
                None,
                CapabilitySets {
                    effective: kept,
                    permitted: kept,
                    inheritable: CapabilitySet::empty(),
                },
            )?;
            set_no_new_privs(true)?;
        }
        Ok(())
    }
}
