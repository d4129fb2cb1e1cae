//! `offerd task exec`, `cp` and `forward`.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use offerd_client::{Client, ErrorKind, Invalid, StreamEvent, TaskId, TaskView};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::keyboard::{self, Keyboard};
use crate::render::{remark, say};
use crate::signals::StopSignals;

const READ_BYTES: usize = 64 << 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Exec {
    #[command(flatten)]
    keyboard: keyboard::Flags,
    task: TaskId,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Copy {
    /// The file or folder. A relative path is in the task's sandbox
    #[arg(value_name = "TASK:PATH", value_parser = source)]
    source: (TaskId, String),
    /// Where to put it, as for cp
    local: PathBuf,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Forward {
    task: TaskId,
    /// The port on the task's host, after the one to listen on here if that is another. A LOCAL of 0 is any that is free
    #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: (u16, u16),
}

fn source(text: &str) -> Result<(TaskId, String), Invalid> {
    let problem = "is not TASK:PATH: cp copies from a task. To send a file, use `offerd task exec -i TASK -- tee FILE`";
    let (task, path) = text.split_once(':').ok_or_else(|| Invalid::text(text, problem))?;
    Ok((task.parse()?, path.into()))
}

fn ports(text: &str) -> Result<(u16, u16), Invalid> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let ports = local.parse().ok().zip(remote.parse().ok()).filter(|&(_, remote)| remote > 0);
    ports.ok_or_else(|| Invalid::text(text, "is not a port, or two as 8080:80"))
}

pub(super) async fn exec(
    client: &Client,
    Exec { keyboard: flags, task, command }: Exec,
) -> Result<ExitCode> {
    let mut exec = offerd_client::Exec::default();
    (exec.command, exec.has_input, exec.terminal) = (command, flags.interactive, flags.terminal());
    let (writer, mut reader) = client.exec(task, &exec).await?;
    let (mut signals, mut keyboard) = (StopSignals::catch()?, Keyboard::new(flags)?);
    let pass_input = async {
        loop {
            keyboard.next().await.send(&writer).await;
        }
    };
    let pass_output = async {
        let (mut out, mut errors) = (tokio::io::stdout(), tokio::io::stderr());
        loop {
            match reader.next().await? {
                StreamEvent::Data(bytes) => out.write_all(&bytes).await.and(out.flush().await)?,
                StreamEvent::Errors(bytes) => {
                    errors.write_all(&bytes).await.and(errors.flush().await)?
                }
                StreamEvent::Exit(status, why) => {
                    if !why.is_empty() {
                        remark!("offerd: {why}");
                    }
                    return Ok((status as u8).into());
                }
                _ => {}
            }
        }
    };
    tokio::select! {
        outcome = pass_output => outcome,
        never = pass_input => never,
        signal = signals.next() => Ok((128 + signal as u8).into()),
    }
}

pub(super) async fn copy(
    client: &Client,
    Copy { source: (task, path), local }: Copy,
) -> Result<()> {
    let remarks =
        client.copy_from(task, &path, &local).await.map_err(|error| match error.kind() {
            ErrorKind::Conflict => anyhow!("{task}:{path}: {error}"),
            _ => error.into(),
        })?;
    for line in remarks {
        remark!("offerd: {line}");
    }
    Ok(())
}

/// It listens only on loopback, since whoever reaches the port has the user's credential for it.
pub(super) async fn forward(
    client: &Client,
    Forward { task, ports: (local, remote) }: Forward,
) -> Result<()> {
    check_running(client.task(task).await?)?;
    // This says at once if the credential may not. The task may well not listen yet.
    if let Some(error) =
        client.forward(task, 0).await.err().filter(|error| error.kind() != ErrorKind::Conflict)
    {
        return Err(error.into());
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
    let listener = listener.map_err(|error| {
        anyhow!("cannot listen on port {local} ({error}): choose another, as 0:{remote}")
    })?;
    let (mut signals, mut connections) = (StopSignals::catch()?, JoinSet::new());
    say!("Forwarding {} to port {remote} of task {task}", listener.local_addr()?)?;
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                connections.spawn(relay(client.clone(), task, remote, accepted?.0));
            }
            Some(outcome) = connections.join_next() => if let Err(error) = outcome? {
                client.task(task).await.map_or(Ok(()), check_running)?;
                remark!("offerd: {error}");
            },
            _ = signals.next() => return Ok(()),
        }
    }
}

fn check_running(TaskView { record, status, .. }: TaskView) -> Result<()> {
    if status.state.is_terminal() {
        bail!("task {} is not running any more ({status})", record.id);
    }
    Ok(())
}

async fn relay(client: Client, task: TaskId, port: u16, connection: TcpStream) -> Result<()> {
    _ = connection.set_nodelay(true);
    let ((writer, mut reader), (mut from_local, mut to_local)) =
        (client.forward(task, port).await?, connection.into_split());
    let outward = async {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(count @ 1..) = from_local.read(&mut buffer).await {
            writer.write(&buffer[..count]).await;
        }
        writer.end().await;
    };
    let inward = async {
        loop {
            match reader.next().await? {
                StreamEvent::Data(bytes) if to_local.write_all(&bytes).await.is_err() => {
                    return Ok(());
                }
                StreamEvent::End => _ = to_local.shutdown().await,
                StreamEvent::Exit(0, _) => return Ok(()),
                StreamEvent::Exit(_, why) => bail!(why),
                _ => {}
            }
        }
    };
    tokio::select! {
        outcome = inward => outcome,
        () = async { outward.await; std::future::pending().await } => Ok(()),
    }
}
