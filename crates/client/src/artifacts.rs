//! The calls for the artifact store.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use offerd_files::results::{self, Selection};
use offerd_proto::transfer::{Incoming, Outgoing, next_piece};
use offerd_proto::v1;
use offerd_proto::v1::artifact_service_client::ArtifactServiceClient;
use tokio::task::spawn_blocking;

use crate::jobs::{PIECE_BYTES, request};
use crate::operator::decode;
use crate::route::{call, in_time};
use crate::{Client, Error, ErrorKind, JobId, StorageView};

/// Outputs are unpacked in a folder of this name and a suffix, within the one that they are for.
pub(crate) const PARTIAL: &str = ".offerd-partial-";
/// So many fit in one request, with room to spare.
const INDICES_PER_CALL: usize = 10_000;

/// What [`Client::fetch_outputs`] has done.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Fetched {
    /// The tasks whose outputs it has written.
    pub written: u64,
    /// The bytes in those.
    pub bytes: u64,
    /// The tasks whose outputs were there already.
    pub unchanged: u64,
    /// The indices whose stored outputs cannot be used, each with why. Nothing of them has been written.
    pub damaged: Vec<(u64, String)>,
}

/// A tar archive that arrives in pieces, from [`Client::archive_outputs`].
pub struct OutputArchive(BoxStream<'static, Result<Vec<u8>, Error>>);

impl OutputArchive {
    /// The next piece, or `None` after the last. After an error, the pieces so far must not be used.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        self.0.try_next().await
    }
}

impl std::fmt::Debug for OutputArchive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OutputArchive").finish_non_exhaustive()
    }
}

impl Client {
    /// Where outputs and checkpoints are kept, and how much each role keeps.
    pub async fn storage(&self) -> Result<StorageView, Error> {
        decode(call!(self, ArtifactServiceClient::get_storage, v1::GetStorageRequest {})?)
    }

    /// The indices of the job's tasks whose outputs are stored, in order.
    pub async fn outputs(&self, job: JobId) -> Result<Vec<u64>, Error> {
        let (mut pages, mut indices) =
            (call!(self, ArtifactServiceClient::list_outputs, request(job))?, Vec::new());
        while let Some(page) = next_piece(&mut pages).await.map_err(Error::from_status)? {
            indices.extend(page.indices);
        }
        Ok(indices)
    }

    /// Writes the outputs of these tasks, which may be up to 10,000, each to the folder in `folder` that its index names.
    ///
    /// A task's files are checked against their hash before any of them is put in place. They replace files of the same
    /// names. Outputs that are there already are not sent again, so after an error this can simply be called again.
    pub async fn fetch_outputs(
        &self,
        job: JobId,
        indices: &[u64],
        folder: &Path,
    ) -> Result<Fetched, Error> {
        let (indices, folder) = (indices.to_vec(), folder.to_owned());
        let (place, failed) = (folder.clone(), |error: io::Error| {
            Error::new(ErrorKind::Other, format!("cannot write to {folder:?} ({error})"))
        });
        let wanted = on_thread(move || prepare(&indices, &place)).await.map_err(failed)?;
        let request = v1::FetchOutputsRequest { job_id: job.to_string(), wanted };
        let (pieces, place) =
            (call!(self, ArtifactServiceClient::fetch_outputs, request.clone())?, folder.clone());
        let unpack = |incoming| on_thread(move || unpack_all(incoming, &place));
        Incoming::read_with(pieces, unpack).await.map_err(Error::from_status)?.map_err(failed)
    }

    /// The outputs of these tasks as one tar archive, with each in the folder `JOB/INDEX`. Nothing is written to disk.
    ///
    /// It has a connection of its own, so a slow reader holds up no other call.
    pub async fn archive_outputs(
        &self,
        job: JobId,
        indices: Vec<u64>,
    ) -> Result<OutputArchive, Error> {
        let leader = self.route.masters.dial().await.map_err(Error::from_connect)?;
        let request = move |indices: Vec<u64>| {
            let mut service = ArtifactServiceClient::new(leader.connection.clone());
            let wanted = indices
                .into_iter()
                .map(|index| v1::WantedOutput { index, unless_hash: Vec::new() });
            let request =
                v1::FetchOutputsRequest { job_id: job.to_string(), wanted: wanted.collect() };
            async move { service.fetch_outputs(request).await.map(tonic::Response::into_inner) }
        };
        let results =
            stream::iter(indices).chunks(INDICES_PER_CALL).then(request).try_flatten().boxed();
        let (out, pieces) = Outgoing::new();
        let repack = move |incoming| on_thread(move || repack_all(incoming, job, out));
        let repacking = tokio::spawn(Incoming::read_with(results, repack));
        let outcome = async move {
            let failed = |why: &dyn std::fmt::Display| {
                Error::new(
                    ErrorKind::Other,
                    format!("cannot read the outputs of job {job} ({why})"),
                )
            };
            let repacked = repacking.await.map_err(|error| failed(&error))?;
            repacked.map_err(Error::from_status)?.map_err(|error| failed(&error))
        };
        // The end of the archive comes last of all, so that one which has failed never looks whole.
        let end = stream::once(outcome).map_ok(|()| results::END_OF_ARCHIVE.to_vec());
        Ok(OutputArchive(pieces.map(|piece| Ok(piece.into())).chain(end).boxed()))
    }

    /// Deletes the outputs and checkpoints of a job that has ended. Returns their bytes.
    pub async fn delete_outputs(&self, job: JobId) -> Result<u64, Error> {
        Ok(call!(self, ArtifactServiceClient::delete_outputs, request(job))?.bytes)
    }

    pub(crate) async fn upload_large(
        &self,
        pieces: impl Stream<Item = v1::UploadPiece> + Send + 'static,
    ) -> Result<(), Error> {
        let mut client = ArtifactServiceClient::new(self.route.leader().await?.connection);
        let answer = in_time(client.upload_large_files(pieces)).await?.message().await;
        let stored = answer.map_err(Error::from_status)?;
        stored
            .map(drop)
            .ok_or_else(|| Error::new(ErrorKind::Unavailable, "the master did not store the files"))
    }
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// Makes the folder, clears away what an interrupted fetch has left, and hashes the outputs that are there.
fn prepare(indices: &[u64], folder: &Path) -> io::Result<Vec<v1::WantedOutput>> {
    std::fs::create_dir_all(folder)?;
    for entry in folder.read_dir()?.flatten() {
        // A fetch that is under way holds a lock on its folder.
        if entry.file_name().to_string_lossy().starts_with(PARTIAL)
            && std::fs::File::open(entry.path()).is_ok_and(|partial| partial.try_lock().is_ok())
        {
            _ = std::fs::remove_dir_all(entry.path());
        }
    }
    let wanted = |&index: &u64| {
        let hash =
            Selection::all_in(folder, &name_of(index)).and_then(|files| files.pack(io::sink()));
        v1::WantedOutput { index, unless_hash: hash.map(Vec::from).unwrap_or_default() }
    };
    Ok(indices.iter().map(wanted).collect())
}

fn unpack_all(mut incoming: Incoming, folder: &Path) -> io::Result<Fetched> {
    let partial = tempfile::Builder::new().prefix(PARTIAL).tempdir_in(folder)?;
    let (lock, mut fetched) = (std::fs::File::open(partial.path())?, Fetched::default());
    _ = lock.try_lock();
    while let Some(v1::ResultHead { index, size }) = incoming.next_result() {
        if size == 0 {
            fetched.unchanged += 1;
            continue;
        }
        let name = name_of(index);
        match results::unpack(io::Read::take(&mut incoming, size), partial.path(), &name, None) {
            Ok(bytes) => {
                results::move_into(&partial.path().join(&name), &folder.join(name))?;
                (fetched.written, fetched.bytes) = (fetched.written + 1, fetched.bytes + bytes);
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                fetched.damaged.push((index, error.to_string()))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(fetched)
}

fn repack_all(mut incoming: Incoming, job: JobId, out: Outgoing) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(PIECE_BYTES, out);
    while let Some(v1::ResultHead { index, size }) = incoming.next_result() {
        let folder = Path::new(&job.to_string()).join(name_of(index));
        results::repack(io::Read::take(&mut incoming, size), &folder, &mut out)?;
    }
    io::Write::flush(&mut out)
}

fn name_of(index: u64) -> PathBuf {
    index.to_string().into()
}
