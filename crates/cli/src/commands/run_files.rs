//! The flags that send files to a job's sandboxes.

use std::path::{Component, PathBuf};

use anyhow::Result;
use offerd_client::Files;
use offerd_files::{Packer, Tier};

use crate::render::{remark, size};
use crate::target::Target;

/// How many of the files that git ignores are named.
const NAMED: usize = 3;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub(super) struct Flags {
    /// Copy a file or folder into each sandbox, under its last name. What is in . goes into the sandbox itself. Can be repeated
    #[arg(long, value_name = "PATH")]
    pub(super) file: Vec<PathBuf>,
    /// Leave out what this matches, as a line of .gitignore would. Can be repeated
    #[arg(long, value_name = "GLOB", requires = "file")]
    exclude: Vec<String>,
    /// Leave out .git, and what .gitignore names
    #[arg(long, requires = "file")]
    pub(super) exclude_ignored: bool,
}

impl Flags {
    /// `src/a.sh` arrives as `a.sh`, so in a retry it does not replace the file that was sent with `src`.
    pub(super) fn warn_of_lost_folders(&self) {
        for path in self.file.iter().filter(|path| path.is_relative()) {
            let mut names = path.components().filter(|part| matches!(part, Component::Normal(_)));
            if let (Some(name), Some(_folder)) = (names.next_back(), names.next()) {
                let name = name.as_os_str();
                remark!(
                    "offerd: {path:?} is {name:?} in the sandbox: to replace it within a folder, send that folder"
                );
            }
        }
    }

    /// It asks the master only if the files are too large for some clusters.
    pub(super) async fn pack(&self, target: &Target) -> Result<Option<Files>> {
        if self.file.is_empty() {
            return Ok(None);
        }
        let packer = Packer::new(&self.exclude, self.exclude_ignored)?;
        let pack =
            |tier| packer.find(&self.file, tier).and_then(|packing| Ok((packing.pack()?, packing)));
        let (files, packing) = match pack(Tier::Small) {
            Err(_) if takes_large(target).await => pack(Tier::Large),
            packed => packed,
        }?;
        if !packing.ignored.is_empty() {
            let mut names = Vec::from_iter(
                packing.ignored.iter().take(NAMED).map(|name| name.display().to_string()),
            );
            names.extend(
                (packing.ignored.len() > NAMED)
                    .then(|| format!("{} more", packing.ignored.len() - NAMED)),
            );
            remark!(
                "offerd: --file sends {} that git does not keep, in {}: --exclude-ignored leaves that out",
                size(packing.ignored_bytes),
                names.join(", ")
            );
        }
        Ok(Some(files))
    }
}

async fn takes_large(target: &Target) -> bool {
    let Ok(client) = target.connect().await else { return false };
    client.storage().await.is_ok_and(|storage| storage.takes_large)
}
