//! A task's image, volumes and secrets: making them ready before it starts, and letting go of them when it has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offerd_model::agent::Start;
use offerd_model::{Reason, TaskId, TaskRecord};
use tokio::task::JoinSet;

use super::Failure;
use super::run_folder::{self, RunFolder};
use crate::containers::{self, Containers, GpuEdits, own_account};
use crate::disk::{Volumes, WorkDir};
use crate::images::{Images, Lease};
use crate::keeper::protocol::{Account, VolumeBind};

/// What the preparations of all tasks draw on.
#[derive(Debug, Clone)]
pub(crate) struct Provider {
    pub(crate) work_dir: Arc<WorkDir>,
    pub(crate) images: Images,
    pub(crate) containers: Arc<Containers>,
    pub(crate) volumes: Arc<Volumes>,
}

/// What has been made ready for one task.
#[derive(Debug, Default)]
pub(super) struct Provisions {
    pub(super) image: Option<ProvidedImage>,
    pub(super) run_folder: Option<RunFolder>,
    pub(super) secret_files: Option<PathBuf>,
    /// The folder of each of its record's volumes.
    pub(super) volumes: Vec<PathBuf>,
    /// Those of them that the keeper is to mount in the sandbox.
    pub(super) binds: Vec<VolumeBind>,
    /// A folder that is to become the sandbox.
    pub(super) staged: Option<PathBuf>,
}

#[derive(Debug)]
pub(super) struct ProvidedImage {
    pub(super) lease: Arc<Lease>,
    pub(super) layers: Vec<PathBuf>,
    pub(super) gpus: GpuEdits,
}

/// Whether a task needs anything of a [`Provider`].
pub(super) fn are_needed(Start { record, spec, .. }: &Start) -> bool {
    spec.image.is_some() || !record.volumes.is_empty() || spec.secrets.iter().any(|own| own.as_file)
}

impl Provider {
    /// Does all that is left once the image has been pulled and the files have been `staged`.
    pub(super) fn provide(
        &self,
        start: Start,
        account: Option<Account>,
        lease: Option<Arc<Lease>>,
        staged: Option<PathBuf>,
    ) -> impl Future<Output = Result<Provisions, Failure>> + use<> {
        let (this, runtime) = (self.clone(), tokio::runtime::Handle::current());
        self.work_dir.run(move |_| {
            let Account { uid, gid, .. } = account.clone().unwrap_or_else(own_account);
            let image = lease.map(|lease| this.open_image(lease, &start.record)).transpose()?;
            let mut provisions = Provisions { image, staged, ..Provisions::default() };
            this.fill_run_folder(&start, (uid, gid), runtime, &mut provisions).map_err(
                |error| {
                    (
                        Reason::AgentFault,
                        format!("cannot make room for its container or secrets ({error})"),
                    )
                },
            )?;
            this.open_volumes(&start, (uid, gid), account.is_some(), &mut provisions)
                .map(|()| provisions)
        })
    }

    fn open_image(&self, lease: Arc<Lease>, record: &TaskRecord) -> Result<ProvidedImage, Failure> {
        let layers = lease.open().map_err(|failure| {
            (failure.reason(), format!("cannot use its image: {}", failure.message))
        })?;
        let gpus =
            self.containers.gpu_edits(&record.gpus).map_err(|why| (Reason::AgentFault, why))?;
        Ok(ProvidedImage { lease, layers, gpus })
    }

    fn fill_run_folder(
        &self,
        Start { record, spec, secrets }: &Start,
        owner: (u32, u32),
        runtime: tokio::runtime::Handle,
        provisions: &mut Provisions,
    ) -> io::Result<()> {
        let as_files: BTreeSet<_> =
            spec.secrets.iter().filter(|own| own.as_file).map(|own| &own.name).collect();
        if provisions.image.is_none() && as_files.is_empty() {
            return Ok(());
        }
        let folder = provisions.run_folder.insert(RunFolder::create(
            self.work_dir.clone(),
            runtime,
            record.id,
        )?);
        if let Some(image) = &provisions.image {
            folder.note_image(image.lease.key())?;
        }
        if !as_files.is_empty() {
            let values = secrets.iter().flat_map(|secrets| &secrets.values);
            provisions.secret_files = Some(
                folder.write_secrets(values.filter(|(name, _)| as_files.contains(name)), owner)?,
            );
        }
        Ok(())
    }

    /// A volume in the sandbox is a link. On the host, another user than the agent's could not follow that, and gets a
    /// mount in its place.
    fn open_volumes(
        &self,
        start: &Start,
        owner: (u32, u32),
        is_other_user: bool,
        provisions: &mut Provisions,
    ) -> Result<(), Failure> {
        let Start { record, spec, .. } = start;
        for volume in &record.volumes {
            let (name, place) = (&volume.mount.name, &volume.mount.path);
            let fault = |error: io::Error| match error.kind() {
                io::ErrorKind::AlreadyExists => (
                    Reason::BadCommand,
                    format!(
                        "{place:?} is both one of its files and the place of volume {name}: rename one"
                    ),
                ),
                io::ErrorKind::NotFound => (
                    Reason::BadCommand,
                    format!(
                        "the folder of volume {name} has gone from the agent's disk: remove the volume"
                    ),
                ),
                io::ErrorKind::QuotaExceeded if error.raw_os_error().is_none() => {
                    (Reason::OutOfDisk, error.to_string())
                }
                _ => (Reason::AgentFault, format!("cannot open volume {name} ({error})")),
            };
            let data = self.volumes.open(volume, &record.role, owner).map_err(fault)?;
            if volume.mount.is_in_sandbox() {
                let sandbox = match provisions.staged.clone() {
                    Some(staged) => staged,
                    None => provisions
                        .staged
                        .insert(self.stage_empty(record.id, owner).map_err(fault)?)
                        .clone(),
                };
                let at = sandbox.join(place);
                if spec.image.is_some() {
                    symlink(containers::place_of(&volume.mount), at).map_err(fault)?;
                } else if is_other_user {
                    fs::create_dir(at).map_err(fault)?;
                    let source = data.clone().into_os_string().into_vec();
                    provisions.binds.push(VolumeBind { source, name: place.clone() });
                } else {
                    symlink(&data, at).map_err(fault)?;
                }
            }
            provisions.volumes.push(data);
        }
        Ok(())
    }

    fn stage_empty(&self, task: TaskId, (uid, gid): (u32, u32)) -> io::Result<PathBuf> {
        let folder = self.work_dir.staging().join(task.to_string());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        lchown(&folder, Some(uid), Some(gid)).map(|()| folder)
    }
}

/// The provisions of the tasks that the keeper has. Each has a run folder, and some have an image.
#[derive(Debug)]
pub(super) struct Held {
    provider: Provider,
    tasks: BTreeMap<TaskId, Option<Arc<Lease>>>,
    clearing: JoinSet<()>,
}

impl Held {
    pub(super) fn new(provider: Provider) -> Self {
        Self { provider, tasks: BTreeMap::new(), clearing: JoinSet::new() }
    }

    pub(super) fn hold(&mut self, task: TaskId, lease: Option<Arc<Lease>>) {
        self.tasks.insert(task, lease);
    }

    pub(super) fn release(&mut self, task: TaskId) {
        if self.tasks.remove(&task).is_some() {
            self.clear(self.provider.work_dir.run_folder(task));
        }
    }

    /// Takes over from an earlier agent or keeper. It holds what the `live` tasks have, and clears all else away.
    pub(super) async fn resume(&mut self, live: BTreeSet<TaskId>) {
        let list = |work_dir: &WorkDir| {
            let folders = fs::read_dir(work_dir.runs())
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            Vec::from_iter(folders.map(|folder| (run_folder::image_of(&folder), folder)))
        };
        let mut tasks = BTreeMap::new();
        for (image, folder) in self.provider.work_dir.run(list).await {
            match task_of(&folder).filter(|task| live.contains(task)) {
                Some(task) => {
                    _ = tasks
                        .insert(task, image.and_then(|key| self.provider.images.resume_lease(&key)))
                }
                None => self.clear(folder),
            }
        }
        self.tasks = tasks;
    }

    /// Waits for the clearing that is under way.
    pub(super) async fn finish(self) {
        self.clearing.join_all().await;
    }

    fn clear(&mut self, folder: PathBuf) {
        while self.clearing.try_join_next().is_some() {}
        self.clearing.spawn(self.provider.work_dir.run(move |_| run_folder::clear(&folder)));
    }
}

fn task_of(folder: &Path) -> Option<TaskId> {
    folder.file_name()?.to_str()?.parse().ok()
}
