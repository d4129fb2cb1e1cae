use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use offerd_master::{Backup, Place, back_up};

use super::etcd_flags::EtcdFlags;
use crate::input::open_unzipped;
use crate::render::{count_of, remark};
use crate::target::{Target, default_data_dir};

/// The largest backup that is read. It is several times that of a cluster that has reached every
/// limit.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Debug, clap::Args)]
pub(crate) struct Store {
    /// The data folder of a master with the embedded store
    #[arg(long, value_name = "DIR", conflicts_with = "etcd")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdFlags,
}

impl Store {
    fn place(self) -> Result<Option<Place>> {
        Ok(self.etcd.resolve()?.map(Place::Etcd).or(self.data_dir.map(Place::DataDir)))
    }
}

pub(super) async fn backup(path: &Path, store: Store, target: &Target) -> Result<()> {
    let place = store.place()?;
    let bytes = match (place.clone().map(back_up), place) {
        (Some(direct), Some(Place::DataDir(folder))) => match direct.await {
            Err(offerd_master::Error::DataDirInUse(_)) => {
                target.connect_by(&folder.join("operator.access")).await?.backup().await?
            }
            bytes => bytes?,
        },
        (Some(direct), _) => direct.await?,
        (None, _) => {
            let hint = |error| {
                anyhow!("{error}. With no master running, name its store with --data-dir or --etcd")
            };
            target.connect().await.map_err(hint)?.backup().await?
        }
    };
    let backup = Backup::parse(&bytes, path)?;
    if path == "-" {
        io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?;
    } else {
        write_whole(path, &bytes).map_err(|error| {
            anyhow!("cannot write {path:?} ({error}): name a file in a folder that has room")
        })?;
    }
    remark!("Backed up {}. Keep it secret: it has the key of the cluster's CA", summary(&backup));
    if backup.secrets() > 0 {
        remark!(
            "Its secrets are encrypted. Keep secrets.key from a master's data folder too, in another place"
        );
    }
    Ok(())
}

pub(super) async fn restore(path: &Path, store: Store, force: bool) -> Result<()> {
    let mut bytes = Vec::new();
    let read = open_unzipped(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|error| anyhow!("cannot read {path:?} ({error}): name a whole backup"))? as u64
        > MAX_BYTES
    {
        bail!("{path:?} is over 1 GiB: name a file from `offerd master backup`");
    }
    let backup = Backup::parse(&bytes, path)?;
    let place =
        store.place()?.map_or_else(|| default_data_dir("--data-dir").map(Place::DataDir), Ok)?;
    let (summary, made_at, secrets) = (summary(&backup), backup.made_at.clone(), backup.secrets());
    if let Some(kept) = backup.restore(place, force).await? {
        remark!("The store that was there is now {kept:?}");
    }
    remark!(
        "Restored {summary}, as of {made_at}. Access files from before then are valid. Start a master"
    );
    if secrets > 0 {
        remark!(
            "Its secrets can be read only by a master that has the cluster's secrets.key in its data folder"
        );
    }
    Ok(())
}

fn summary(backup: &Backup) -> String {
    let [roles, agents, frameworks, jobs] = backup.counts.map(|count| count as u64);
    format!(
        "{}, {}, {} and {}",
        count_of(roles, "role"),
        count_of(agents, "agent"),
        count_of(frameworks, "framework"),
        count_of(jobs, "job")
    )
}

/// Writes the file with mode 0600. An earlier backup of that name stays until this one is on disk.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a plain file"));
    }
    offerd_proto::write_secret(path, bytes)
}
