//! What a task has on the agent only while it runs: its container's changes to the image, and the files of its secrets.
//!
//! ```text
//! private/runs/ID/image     the key of its image, so that the next agent keeps that in the cache
//! private/runs/ID/upper/    what it has written outside its sandbox and volumes, and work/ for overlayfs
//! private/runs/ID/secrets   a link to a folder in /dev/shm, so that no secret is written to a disk
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offerd_model::secret::SecretValue;
use offerd_model::{SecretName, TaskId};

use crate::disk::{WorkDir, tree};

const IMAGE: &str = "image";
const SECRETS: &str = "secrets";

/// The folder of a task that is being prepared. Dropping it removes the folder, unless it has been kept.
#[derive(Debug)]
pub(super) struct RunFolder {
    path: PathBuf,
    work_dir: Option<(Arc<WorkDir>, tokio::runtime::Handle)>,
}

/// These can block.
impl RunFolder {
    pub(super) fn create(
        work_dir: Arc<WorkDir>,
        runtime: tokio::runtime::Handle,
        task: TaskId,
    ) -> io::Result<Self> {
        let path = work_dir.run_folder(task);
        work_dir.make_run_folder(&path)?;
        Ok(Self { path, work_dir: Some((work_dir, runtime)) })
    }

    pub(super) fn note_image(&self, key: &str) -> io::Result<()> {
        fs::write(self.path.join(IMAGE), key)
    }

    /// Returns a folder that only `owner` can read, with a file for each secret.
    pub(super) fn write_secrets<'a>(
        &self,
        secrets: impl Iterator<Item = (&'a SecretName, &'a SecretValue)>,
        (uid, gid): (u32, u32),
    ) -> io::Result<PathBuf> {
        let folder = PathBuf::from(format!("/dev/shm/offerd-secrets-{:032x}", fastrand::u128(..)));
        symlink(&folder, self.path.join(SECRETS))?;
        // This fails if someone else has made the folder. It stays the agent's, so the task's user cannot swap the inner one.
        DirBuilder::new().mode(0o700).create(&folder)?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o711))?;
        let folder = folder.join("files");
        DirBuilder::new().mode(0o700).create(&folder)?;
        for (name, value) in secrets {
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o400)
                .open(folder.join(name.as_str()))?;
            file.write_all(value.expose())?;
            fchown(&file, Some(uid), Some(gid))?;
        }
        lchown(&folder, Some(uid), Some(gid)).map(|()| folder)
    }

    /// The task is being handed to the keeper, so from now on the folder stays until [`clear`].
    pub(super) fn keep(mut self) -> PathBuf {
        self.work_dir = None;
        self.path.clone()
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        if let Some((work_dir, runtime)) = self.work_dir.take() {
            let path = self.path.clone();
            runtime.spawn(work_dir.run(move |_| clear(&path)));
        }
    }
}

/// The key of the image that a folder's task runs on.
pub(super) fn image_of(folder: &Path) -> Option<String> {
    fs::read_to_string(folder.join(IMAGE)).ok()
}

pub(super) fn clear(folder: &Path) {
    let secrets = fs::read_link(folder.join(SECRETS)).into_iter();
    if let Err(error) = secrets.chain([folder.into()]).try_for_each(|path| tree::remove(&path)) {
        tracing::warn!(?folder, %error, "cannot remove what a task had while it ran");
    }
}
