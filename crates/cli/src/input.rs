//! Files that the user names.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use flate2::bufread::MultiGzDecoder;
use offerd_client::Invalid;
use offerd_model::files::error_at;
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

/// Reads text as people save it: in UTF-8, or in UTF-16 with a byte-order mark, and with any system's ends of lines.
pub(crate) fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    let (mut bytes, refuse) = (Vec::new(), |why: String| in_file(path, &Invalid::new(why)));
    let read = open(path).and_then(|file| Ok(file.take(most_bytes + 1).read_to_end(&mut bytes)?));
    if read.map_err(|error| refuse(error.to_string()))? as u64 > most_bytes {
        return Err(refuse(format!(
            "it is over {} MiB: check that it is the right file",
            most_bytes >> 20
        )));
    }
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    if let Some(at) = text.find(|c| c == '\0' || (is_garbled && c == char::REPLACEMENT_CHARACTER)) {
        return Err(in_file(
            path,
            &error_at(&text, at, "this is not text in UTF-8: save the file as that"),
        ));
    }
    // A lone carriage return ends a line only in a file that has no other kind of end.
    Ok(text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n"))
}

pub(crate) fn in_file(path: &Path, error: &Invalid) -> anyhow::Error {
    anyhow!("{}: {error}", path.display())
}
