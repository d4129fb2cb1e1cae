//! The process that serves one `exec`, `cp` or `forward`. It is offerd's own binary, started by the keeper.
//!
//! The keeper has put it in the task's cgroup. It joins the task's namespaces and becomes the task's user before it looks
//! at any path, so a client can reach nothing that the task could not. It has one thread, since a process that has joined
//! another namespace of pids can make no more.

mod exec;
mod forward;
mod identity;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;

use offerd_files::results::Selection;
use offerd_proto::keeper::Entry;
use offerd_proto::v1::Frame;
use offerd_proto::v1::open_stream::Purpose;

use self::identity::Identity;
use crate::{frames, init};

/// The first argument by which the binary knows that it is to be this process.
pub(crate) const NAME: &std::ffi::CStr = c"offerd-enter";

/// Serves a stream, if that is what this process has been started for.
pub(crate) fn run_if_meant() -> Option<ExitCode> {
    let is_meant = std::env::args_os().next()?.as_encoded_bytes() == NAME.to_bytes();
    is_meant.then(|| run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// Its standard input is a socket to the keeper.
fn run() -> io::Result<()> {
    _ = rustix::thread::set_name(NAME);
    let keeper = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let entry: Entry = init::receive(&keeper)?;
    let mut files = init::receive_files(&keeper)?;
    let stream =
        UnixStream::from(files.drain(..files.len().min(1)).next().ok_or(io::ErrorKind::NotFound)?);
    serve(entry, files, &stream).or_else(|error| {
        stream.set_nonblocking(false)?;
        init::send(&stream, &Frame::exiting(1, error.to_string()))
    })
}

fn serve(
    mut entry: Entry,
    processes: Vec<std::os::fd::OwnedFd>,
    stream: &UnixStream,
) -> io::Result<()> {
    let enter = entry.enter.take().unwrap_or_default();
    let (identity, purpose) = (Identity::of(entry)?, enter.open.and_then(|open| open.purpose));
    // Every task has its host's network, and the host's name must be looked up with the host's own files.
    let joins_mounts = !matches!(purpose, Some(Purpose::Forward(_)));
    let entered = identity.assume(processes, joins_mounts);
    entered.map_err(|error| io::Error::other(format!("cannot enter the task ({error})")))?;
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let frames = || frames::split_std(stream.try_clone()?);
    match purpose {
        Some(Purpose::Exec(request)) => {
            runtime()?.block_on(async { exec::run(request, &identity, frames()?).await })
        }
        Some(Purpose::Forward(port)) => {
            let connection = forward::connect(&enter.host, port)?;
            runtime()?.block_on(async { forward::relay(connection, frames()?).await })
        }
        Some(Purpose::Copy(path)) => {
            let path = Path::new(OsStr::from_bytes(&identity.sandbox))
                .join(&path)
                .canonicalize()
                .map(|real| (real, path));
            let (real, path) =
                path.map_err(|error| io::Error::other(format!("cannot read it ({error})")))?;
            let selection = match real
                .parent()
                .zip(real.file_name())
                .filter(|_| Path::new(&path).file_name().is_some())
            {
                Some((folder, name)) => Selection::one(folder, name.as_ref()),
                None => Selection::all_in(&real, "".as_ref()),
            };
            send_copy(selection, |frame| init::send(stream, &frame))
        }
        Some(Purpose::Input(_)) | None => {
            Err(io::Error::other("the task's keeper is too old for this"))
        }
    }
}

/// Sends files as the frames of a copy.
pub(crate) fn send_copy(
    selection: io::Result<Selection>,
    send: impl Fn(Frame) -> io::Result<()>,
) -> io::Result<()> {
    struct Frames<F>(F);

    impl<F: Fn(Frame) -> io::Result<()>> Write for Frames<F> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0(Frame::of(bytes.to_vec())).map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let copied = selection.and_then(|selection| {
        send(Frame::opening())?;
        selection.pack(Frames(&send)).map(|_| selection.left_out)
    });
    match copied {
        Ok(left_out) => {
            let names = left_out
                .iter()
                .take(10)
                .map(|path| format!("{path:?} is not a plain file, and is left out\n"));
            send(Frame { errors: names.collect::<String>().into(), ..Frame::exiting(0, "") })
        }
        Err(error) => send(Frame::exiting(1, format!("cannot read it ({error})"))),
    }
}
