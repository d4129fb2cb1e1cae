//! Runs a command, and joins its three streams or its terminal to a client's stream.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use offerd_proto::v1::{Exec, Frame};
use rustix::process::{Pid, Signal, kill_process_group, setsid};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::identity::Identity;
use crate::frames::{FrameReader, FrameWriter};
use crate::terminal::{self, END_OF_INPUT, End};

/// While the command does not read its input, only a write shows that the client has gone.
const PROBE_EVERY: Duration = Duration::from_secs(5);
/// The time from SIGHUP to SIGKILL once it has.
const HANG_UP_GRACE: Duration = Duration::from_secs(5);
/// The most reads once the command has exited. A process that it has left behind may write for ever.
const LAST_READS: usize = 64;

/// offerd's ends of the command's streams.
struct Ends {
    input: Option<End>,
    output: [Option<End>; 2],
    is_terminal: bool,
}

pub(super) async fn run(
    request: Exec,
    identity: &Identity,
    (reader, mut writer): (FrameReader, FrameWriter),
) -> io::Result<()> {
    let (mut child, Ends { input, output, is_terminal }) = match start(&request, identity) {
        Ok(started) => started,
        Err(error) => {
            let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            let program = request.command.first().map_or("", String::as_str);
            return writer
                .send(Frame::exiting(status, format!("cannot run {program:?} ({error})")))
                .await;
        }
    };
    let (group, exit) =
        (child.id().and_then(|pid| Pid::from_raw(pid as i32)), watch::Sender::new(None));
    // A container cannot end until the command has been reaped, so that does not wait for a slow client.
    let reap = async {
        let status = child.wait().await.ok();
        exit.send_replace(Some(
            status
                .and_then(|status| status.code().or_else(|| Some(128 + status.signal()?)))
                .unwrap_or(1),
        ));
        std::future::pending().await
    };
    tokio::select! {
        () = reap => {}
        () = pass_input(reader, input, is_terminal) => {}
        _ = pass_output(&mut writer, output, exit.subscribe()) => {}
    }
    if let Some(group) = group.filter(|_| exit.borrow().is_none()) {
        _ = kill_process_group(group, Signal::HUP);
        if tokio::time::timeout(HANG_UP_GRACE, child.wait()).await.is_err() {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
    Ok(())
}

fn start(request: &Exec, identity: &Identity) -> io::Result<(Child, Ends)> {
    let (program, arguments) = request.command.split_first().ok_or(io::ErrorKind::NotFound)?;
    let variables = identity.env.iter().filter_map(|variable| {
        let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(variables).stdin(Stdio::null());
    // The task may have removed the folder that it started in.
    let folders = [&identity.folder[..], &identity.sandbox, b"/"].map(OsStr::from_bytes);
    folders.into_iter().find(|folder| std::env::set_current_dir(folder).is_ok());
    let is_terminal = request.terminal.is_some();
    let ends = if let Some(size) = request.terminal {
        let (own, programs) = terminal::open(size.into())?;
        command
            .env("TERM", &request.term)
            .stdin(programs.try_clone()?)
            .stdout(programs.try_clone()?)
            .stderr(programs);
        Ends {
            input: Some(End::new(own.try_clone()?)?),
            output: [Some(End::new(own)?), None],
            is_terminal,
        }
    } else {
        let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
        command.stdin(input.0).stdout(output.1).stderr(errors.1);
        let output = [Some(End::new(output.0.into())?), Some(End::new(errors.0.into())?)];
        Ends {
            input: request.has_input.then(|| End::new(input.1.into())).transpose()?,
            output,
            is_terminal,
        }
    };
    #[expect(unsafe_code, reason = "there is no safe way to act before exec")]
    // SAFETY: these are two system calls, and this process has no other thread.
    unsafe {
        command.pre_exec(move || {
            Ok(setsid()
                .and_then(|_| if is_terminal { terminal::take_control() } else { Ok(()) })?)
        });
    }
    Ok((command.spawn()?, ends))
}

/// Returns when the client has gone.
async fn pass_input(mut reader: FrameReader, mut input: Option<End>, is_terminal: bool) {
    while let Some(frame) = reader.next().await {
        let Some(end) = &input else { continue };
        if let Some(size) = frame.resize {
            end.resize(size.into());
        }
        let mut rest = if frame.end && is_terminal { END_OF_INPUT } else { &frame.data[..] };
        while !rest.is_empty()
            && let Ok(count) = end.write(rest).await
        {
            rest = &rest[count..];
        }
        if frame.end && !is_terminal {
            input = None;
        }
    }
}

/// Returns when it has sent the exit status, or the client has gone.
async fn pass_output(
    writer: &mut FrameWriter,
    mut output: [Option<End>; 2],
    mut exit: watch::Receiver<Option<i32>>,
) -> io::Result<()> {
    let frame = |stream, bytes: Vec<u8>| {
        if stream == 0 { Frame::of(bytes) } else { Frame { errors: bytes, ..Frame::default() } }
    };
    writer.send(Frame::opening()).await?;
    let status = loop {
        let read = async |stream: usize| {
            Some((stream, output[stream].as_ref()?.read(Frame::DATA_BYTES).await))
        };
        let (stream, bytes) = tokio::select! {
            Some(read) = read(0) => read,
            Some(read) = read(1) => read,
            Ok(()) = exit.changed() => break exit.borrow().unwrap_or(1),
            () = tokio::time::sleep(PROBE_EVERY) => (0, Some(Vec::new())),
        };
        match bytes {
            Some(bytes) => writer.send(frame(stream, bytes)).await?,
            None => output[stream] = None,
        }
    };
    for (stream, end) in output.iter().enumerate() {
        let last = std::iter::from_fn(|| {
            end.as_ref()?.try_read(Frame::DATA_BYTES).ok().filter(|bytes| !bytes.is_empty())
        });
        for bytes in last.take(LAST_READS) {
            writer.send(frame(stream, bytes)).await?;
        }
    }
    writer.send(Frame::exiting(status, "")).await
}
