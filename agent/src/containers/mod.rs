//! Whether and how this agent runs containers, and what it tells the keeper of each.

mod cdi;
mod oci;
mod runtime;

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Capabilities, Capability, Invalid, Reason, TaskRecord, TaskSpec, VolumeMount};
use offerd_resources::Kind;

pub(crate) use self::cdi::Edits as GpuEdits;
use self::oci::{Bind, OciConfig};
pub(crate) use self::runtime::is_privileged;
use self::runtime::{Runtime, Users};
use crate::disk::{WorkDir, tree};
use crate::images::{Registries, RunConfig};
use crate::keeper::protocol::{Account, Container, HostPath, Outcome};
use crate::measure::GpuNames;
use crate::{init, keeper};

/// Where a container sees its sandbox, and the files of its secrets.
pub(crate) const SANDBOX: &str = TaskSpec::CONTAINER_SANDBOX;
pub(crate) const SECRETS: &str = "/run/secrets";
const TRIAL_TIMEOUT: Duration = Duration::from_secs(20);

/// What an operator sets for the containers of an agent.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ContainerConfig {
    /// The path or the name of crun or runc. `None` takes the first of them in `PATH`.
    pub runtime: Option<PathBuf>,
    /// What of the host a task may mount.
    pub allowed_mounts: Vec<AllowedMount>,
    /// The folders of the host's CDI specifications. One in a later folder overrides.
    pub cdi_folders: Vec<PathBuf>,
    /// The most bytes that unpacked images take together. `None` is a fifth of the disk.
    pub cache_bytes: Option<u64>,
    /// How registries are reached.
    pub registries: Registries,
}

impl Default for ContainerConfig {
    fn default() -> Self {
        Self {
            runtime: None,
            allowed_mounts: Vec::new(),
            cdi_folders: vec!["/etc/cdi".into(), "/var/run/cdi".into()],
            cache_bytes: None,
            registries: Registries::default(),
        }
    }
}

/// A path of the host that containers may mount, with all beneath it. It is written as `PATH` or `PATH:ro`.
#[derive(Debug, Clone)]
pub struct AllowedMount {
    path: PathBuf,
    read_only: bool,
}

impl FromStr for AllowedMount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let (path, read_only) = text
            .strip_suffix(":ro")
            .map_or((text.trim_end_matches(":rw"), false), |path| (path, true));
        if !path.starts_with('/') || path.contains(':') {
            return Err(Invalid::text(
                text,
                "cannot be allowed: write one absolute path, as /data or /data:ro",
            ));
        }
        Ok(Self { path: path.into(), read_only })
    }
}

#[derive(Debug)]
pub(crate) struct Containers {
    /// The runtime, or why there can be no containers.
    runtime: Result<Runtime, String>,
    /// Why containers can have no GPUs.
    gpu_problem: Option<String>,
    allowed: Vec<HostPath>,
    cdi_folders: Vec<PathBuf>,
    gpus: GpuNames,
    bundle: PathBuf,
}

/// One task that is to run in a container, and all that has been made ready for it.
pub(crate) struct Contained<'a> {
    pub(crate) record: &'a TaskRecord,
    pub(crate) spec: &'a TaskSpec,
    pub(crate) image: &'a RunConfig,
    /// The topmost comes first.
    pub(crate) layers: Vec<PathBuf>,
    /// The folder for what it writes over the image.
    pub(crate) changes: PathBuf,
    pub(crate) sandbox: &'a Path,
    /// The folder of each of the record's volumes.
    pub(crate) volumes: &'a [PathBuf],
    pub(crate) secret_files: Option<&'a Path>,
    pub(crate) gpus: GpuEdits,
    pub(crate) user: (&'a str, Account),
    pub(crate) env: Vec<String>,
}

impl Containers {
    /// Finds a runtime, and starts a container with it, since only that shows whether this machine allows one.
    pub(crate) async fn discover(
        config: &ContainerConfig,
        (gpus, gpu_count): (GpuNames, u32),
        work_dir: &Arc<WorkDir>,
    ) -> Result<Self, Invalid> {
        // Links in these paths are followed now, and not when a task could have changed them.
        let allow = |AllowedMount { path, read_only }: &AllowedMount| HostPath {
            path: bytes(path.canonicalize().unwrap_or_else(|error| {
                tracing::warn!(?path, %error, "cannot find a path of --allow-mount");
                path.clone()
            })),
            read_only: *read_only,
        };
        let mut this = Self {
            runtime: Runtime::find(config.runtime.as_deref())?,
            gpu_problem: None,
            allowed: config.allowed_mounts.iter().map(allow).collect(),
            cdi_folders: config.cdi_folders.clone(),
            gpus,
            bundle: work_dir.bundle(),
        };
        if let Ok(runtime) = &this.runtime
            && let Err(why) = this.try_runtime(runtime, work_dir).await
        {
            this.runtime = Err(why);
        }
        this.gpu_problem = this.gpu_edits(&Vec::from_iter(0..gpu_count)).err();
        Ok(this)
    }

    /// Runs a program that does not exist, in an empty image. Looking for the program is a runtime's last step.
    async fn try_runtime(&self, runtime: &Runtime, work_dir: &Arc<WorkDir>) -> Result<(), String> {
        let (folder, account) = (work_dir.runs().join("trial"), own_account());
        let oci = OciConfig::new(vec!["/trial".into()], &account, runtime.users());
        let container =
            Container { changes: bytes(folder.clone()), ..self.container(runtime, oci, account) };
        let trial = work_dir.run(move |work_dir| {
            let made = tree::remove(&folder).and_then(|()| work_dir.make_run_folder(&folder));
            let outcome = made.map(|()| keeper::try_container(container, folder.join("sandbox")));
            _ = tree::remove(&folder);
            outcome
                .unwrap_or_else(|error| Outcome::Fault(format!("cannot make {folder:?} ({error})")))
        });
        match tokio::time::timeout(TRIAL_TIMEOUT, trial).await {
            Ok(Outcome::NotFound(_)) => Ok(()),
            Ok(Outcome::Fault(why) | Outcome::NotRunnable(why)) => {
                Err(format!("a trial failed: {why}"))
            }
            Ok(Outcome::Exited(_) | Outcome::Signaled(_)) => {
                Err("a trial ended without a word".into())
            }
            Err(_) => Err("a trial hung".into()),
        }
    }

    /// The capabilities that this machine denies the agent.
    pub(crate) fn lacking(&self) -> Capabilities {
        match (&self.runtime, &self.gpu_problem) {
            (Err(_), _) => {
                [Capability::Containers, Capability::ContainerGpus].into_iter().collect()
            }
            (Ok(_), Some(_)) => Capability::ContainerGpus.into(),
            (Ok(_), None) => Capabilities::default(),
        }
    }

    /// With which runtime it runs containers, or why it cannot.
    pub(crate) fn reason(&self) -> String {
        match (&self.runtime, &self.gpu_problem) {
            (Err(why), _) => why.clone(),
            (Ok(runtime), Some(why)) => format!("{runtime}, but without GPUs: {why}"),
            (Ok(runtime), None) => runtime.to_string(),
        }
    }

    /// What a container needs in order to use these GPUs. It reads the host's files, which a new driver changes.
    pub(crate) fn gpu_edits(&self, gpus: &[u32]) -> Result<GpuEdits, String> {
        cdi::edits_for(
            &self.cdi_folders,
            &Vec::from_iter(gpus.iter().map(|&index| self.gpus.aliases(index))),
        )
    }

    /// What the keeper needs to start a task's container.
    pub(crate) fn describe(&self, task: Contained<'_>) -> Result<Container, (Reason, String)> {
        let Contained {
            record,
            spec,
            image,
            layers,
            changes,
            sandbox,
            volumes,
            secret_files,
            gpus,
            user: (user, account),
            env,
        } = task;
        let runtime = self.runtime.as_ref().map_err(|why| {
            (Reason::AgentFault, format!("the agent cannot run containers: {why}"))
        })?;
        let entrypoint =
            image.entrypoint.iter().filter(|word| !spec.skip_entrypoint && !word.is_empty());
        let command: Vec<_> = entrypoint
            .chain(if spec.command.is_empty() { &image.cmd } else { &spec.command })
            .cloned()
            .collect();
        if command.is_empty() {
            return Err((Reason::BadImage, "the image has no command of its own: give one".into()));
        }
        let mut oci = OciConfig::new(command, &account, runtime.users());
        oci.set_environment(env, first_folder(spec, image));
        oci.size_shared_memory(record.allocated.get(&Kind::MEM));
        oci.add_gpus(gpus);
        if let Some(size) = spec.terminal {
            oci.add_terminal(size);
        }
        let mut binds =
            vec![Bind { source: sandbox.into(), target: SANDBOX.into(), read_only: false }];
        binds.extend(secret_files.map(|folder| Bind {
            source: folder.into(),
            target: SECRETS.into(),
            read_only: true,
        }));
        binds.extend(record.volumes.iter().zip(volumes).map(|(volume, folder)| Bind {
            source: folder.clone(),
            target: place_of(&volume.mount),
            read_only: volume.mount.read_only,
        }));
        binds.extend(spec.mounts.iter().enumerate().map(|(number, mount)| Bind {
            source: self.bundle.join(init::staged_at(number)),
            target: mount.target.clone().into(),
            read_only: mount.read_only,
        }));
        let task_mounts = binds.len() as u32;
        oci.add_binds(binds);
        let mounts = spec.mounts.iter().map(|mount| HostPath {
            path: mount.source.clone().into(),
            read_only: mount.read_only,
        });
        Ok(Container {
            layers: layers.into_iter().map(bytes).collect(),
            changes: bytes(changes),
            mounts: mounts.collect(),
            allowed: if spec.mounts.is_empty() { Vec::new() } else { self.allowed.clone() },
            task_mounts,
            user: user.into(),
            home: SANDBOX.into(),
            signal_first_only: spec.signal_first_only,
            has_input: spec.has_input,
            has_terminal: spec.terminal.is_some(),
            ..self.container(runtime, oci, account)
        })
    }

    fn container(&self, runtime: &Runtime, oci: OciConfig, account: Account) -> Container {
        Container {
            runtime: bytes(runtime.path().into()),
            runtime_flags: runtime.flags().iter().map(|&flag| flag.into()).collect(),
            user_namespace: runtime.users() != Users::Host,
            reads_accounts: runtime.reads_accounts_as_root(),
            bundle: bytes(self.bundle.clone()),
            config: oci.into_json(),
            account: Some(account),
            ..Container::default()
        }
    }
}

/// Where a volume is mounted. One that is to be in the sandbox is only linked there, since other processes of the task's
/// user can change the sandbox while root mounts.
pub(crate) fn place_of(volume: &VolumeMount) -> PathBuf {
    Path::new("/run/volumes").join(&volume.path)
}

/// Someone who sends files with a command, or keeps some, means that command to be among them. Otherwise the image knows best.
fn first_folder(spec: &TaskSpec, image: &RunConfig) -> String {
    let has_files = spec.files.is_some() || spec.needs().has(Capability::Artifacts);
    let brings_own = has_files && !spec.command.is_empty();
    match (&spec.cwd, &*image.working_dir) {
        (Some(cwd), _) => cwd.clone(),
        (None, "") => SANDBOX.into(),
        (None, _) if brings_own => SANDBOX.into(),
        (None, folder) => format!("/{}", folder.trim_start_matches('/')),
    }
}

pub(crate) fn own_account() -> Account {
    let groups =
        rustix::process::getgroups().unwrap_or_default().iter().map(|gid| gid.as_raw()).collect();
    Account {
        uid: rustix::process::geteuid().as_raw(),
        gid: rustix::process::getegid().as_raw(),
        groups,
    }
}

fn bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}
