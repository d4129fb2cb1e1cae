//! Serves a client's stream to a task: the keeper itself for its input, and a process within the task for the rest.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use offerd_proto::v1::Frame;
use offerd_proto::v1::open_stream::Purpose;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::protocol::{self, Enter};
use super::start::{Order, start_within};
use super::task::Task;
use crate::pool::Pool;
use crate::{frames, init};

/// `pool` is the one that starts processes.
pub(super) fn serve(task: Option<&mut Task>, enter: Enter, pool: &Pool) {
    let socket = protocol::path(enter.socket.clone()).unwrap_or_default();
    let is_input = matches!(
        enter.open.as_ref().and_then(|open| open.purpose.as_ref()),
        Some(Purpose::Input(_))
    );
    let way_in = match task.filter(|task| task.outcome.is_none() && !task.is_gone) {
        None => Err("the task is not running".into()),
        Some(Task { start: Some(_), .. }) => Err("the task has not started yet".into()),
        Some(Task { input: Some(input), .. }) if is_input => {
            let connected = pool.run(move || connect(&socket));
            return input.attach(async { frames::split_std(connected.await?) });
        }
        Some(_) if is_input => Err("the task was started without input".into()),
        Some(Task { pause: Some(_), .. }) => {
            Err("the task is paused: try again when it has resumed".into())
        }
        Some(task) => way_into(task).map_err(failed),
    };
    tokio::spawn(pool.run(move || {
        let Ok(stream) = connect(&socket) else { return };
        let started = way_in.and_then(|(order, processes)| {
            start_within(&order, enter, &stream, &processes).map_err(failed)
        });
        if let Err(why) = started {
            _ = init::send(&stream, &Frame::exiting(1, why));
        }
    }));
}

fn failed(error: io::Error) -> String {
    format!("cannot enter the task ({error})")
}

/// The first process has not been reaped, so its pid is still its own.
fn way_into(task: &Task) -> io::Result<(Arc<Order>, Vec<OwnedFd>)> {
    let (order, pid) =
        task.order.clone().zip(Pid::from_raw(task.progress.pid)).ok_or(io::ErrorKind::NotFound)?;
    let mut processes = vec![pidfd_open(pid, PidfdFlags::empty())?];
    if let Some(init) = &task.init {
        processes.push(init.program().ok_or(io::ErrorKind::NotFound)?.try_clone()?);
    }
    Ok((order, processes))
}

/// It goes through the folder's descriptor, since a socket's path can have only 107 bytes.
fn connect(socket: &Path) -> io::Result<UnixStream> {
    let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::NotFound)?;
    let folder = File::open(folder)?;
    UnixStream::connect(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}
