//! Passes the user's input to the task of `offerd run -i`, through any break of the connection.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, bail};
use offerd_client::{Client, ErrorKind, StreamEvent, TaskId};
use offerd_jobs::Progress;
use tokio::sync::{mpsc, watch};

use crate::keyboard::{self, Flags, Keyboard, Typed};

/// The most bytes that are kept in case they have to be sent again. No more input is read meanwhile.
const WINDOW: usize = 2 << 20;
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// The input that the task is not known to have been given.
#[derive(Default)]
struct Unconfirmed {
    bytes: VecDeque<u8>,
    /// How many bytes came before them.
    position: u64,
    has_ended: bool,
}

impl Unconfirmed {
    fn confirm(&mut self, position: u64) -> Result<()> {
        let Some(count) =
            position.checked_sub(self.position).filter(|&count| count <= self.bytes.len() as u64)
        else {
            bail!(
                "the task has not been given its input as it was sent: it has been started anew, or another has written to it"
            );
        };
        self.bytes.drain(..count as usize);
        self.position = position;
        Ok(())
    }
}

/// Returns only if the input cannot be passed on. The keyboard is left alone until the task runs, so Ctrl-C ends a wait.
pub(super) async fn pass_on(
    client: &Client,
    flags: Flags,
    mut progress: watch::Receiver<Progress>,
) -> Result<Infallible> {
    if !flags.is_any()
        || progress.wait_for(|progress| progress.last_started.is_some()).await.is_err()
    {
        return std::future::pending().await;
    }
    let (mut keyboard, mut unconfirmed) = (Keyboard::new(flags)?, Unconfirmed::default());
    loop {
        let task =
            progress.borrow().last_started.as_ref().map(|task| task.id).expect("one has started");
        match send(client, task, &mut keyboard, &mut unconfirmed).await {
            Ok(()) => return std::future::pending().await,
            // The master or the agent may be restarting. If the task has ended, this is about to be dropped.
            Err(error) => match error.downcast_ref().map(offerd_client::Error::kind) {
                Some(ErrorKind::Unavailable | ErrorKind::NotFound | ErrorKind::Conflict) => {
                    tokio::time::sleep(RETRY_EVERY).await
                }
                _ => return Err(error),
            },
        }
    }
}

/// Succeeds when the task wants no more.
async fn send(
    client: &Client,
    task: TaskId,
    keyboard: &mut Keyboard,
    unconfirmed: &mut Unconfirmed,
) -> Result<()> {
    let (writer, mut reader, position) = client.open_input(task).await?;
    unconfirmed.confirm(position)?;
    // The queue is bounded by the window. A write may wait for the task, and confirmations must be read meanwhile.
    let (queue, mut queued) = mpsc::unbounded_channel();
    let earlier = [
        Typed::Resized(keyboard::size()),
        Typed::Bytes(unconfirmed.bytes.iter().copied().collect()),
    ];
    for typed in earlier.into_iter().chain(unconfirmed.has_ended.then_some(Typed::End)) {
        _ = queue.send(typed);
    }
    let mut write = std::pin::pin!(async {
        while let Some(typed) = queued.recv().await {
            typed.send(&writer).await;
        }
    });
    loop {
        tokio::select! {
            () = &mut write => unreachable!("the queue stays open"),
            event = reader.next() => match event? {
                StreamEvent::Position(position) => unconfirmed.confirm(position)?,
                StreamEvent::Exit(0, _) => return Ok(()),
                StreamEvent::Exit(_, why) => return Err(offerd_client::Error::new(ErrorKind::Conflict, why).into()),
                _ => {}
            },
            typed = keyboard.next(), if unconfirmed.bytes.len() < WINDOW => {
                match &typed {
                    Typed::Bytes(bytes) => unconfirmed.bytes.extend(bytes),
                    Typed::End => unconfirmed.has_ended = true,
                    Typed::Resized(_) => {}
                }
                _ = queue.send(typed);
            }
        }
    }
}
