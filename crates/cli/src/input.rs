//! Files that the user names.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use flate2::bufread::MultiGzDecoder;
use offerd_client::Invalid;
use offerd_model::limits::TEXT_FILE_BYTES;

/// Opens a file, or standard input if the path is `-`.
fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(
        File::open(path)
            .map_err(|error| anyhow!("cannot read {path:?} ({error}): check the path"))?,
    ))
}

/// Opens a file, and unzips it if its contents are gzipped, whatever its name.
pub(crate) fn open_unzipped(path: &Path) -> Result<Box<dyn BufRead>> {
    const GZIP: [u8; 2] = [0x1f, 0x8b];
    let mut file = BufReader::new(open(path)?);
    let start =
        file.fill_buf().map_err(|error| anyhow!("cannot read {path:?} ({error}): name a file"))?;
    Ok(if start.starts_with(&GZIP) {
        Box::new(BufReader::new(MultiGzDecoder::new(file)))
    } else {
        Box::new(file)
    })
}

/// Reads and parses a text file. An error names the file.
pub(crate) fn parse_file<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, Invalid>,
) -> Result<T> {
    let mut text = String::new();
    let read = open(path)?.take(TEXT_FILE_BYTES + 1).read_to_string(&mut text);
    if read.map_err(|error| anyhow!("cannot read {path:?} ({error}): name a text file in UTF-8"))?
        as u64
        > TEXT_FILE_BYTES
    {
        bail!("{path:?} is over {} MiB: check that it is the right file", TEXT_FILE_BYTES >> 20);
    }
    parse(&text).map_err(|error| in_file(path, &error))
}

pub(crate) fn in_file(path: &Path, error: &Invalid) -> anyhow::Error {
    anyhow!("{}: {error}", path.display())
}
