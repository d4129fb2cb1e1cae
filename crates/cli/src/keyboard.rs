//! The user's standard input and terminal, for a command that passes them on to a task.

use std::io::{self, IsTerminal, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offerd_client::{StreamWriter, TerminalSize};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

const USUAL_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };
const READ_BYTES: usize = 64 << 10;

static IS_RAW: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Pass standard input on
    #[arg(short, long)]
    pub(crate) interactive: bool,
    /// Give it a terminal. With -i, every key goes to it, Ctrl-C too
    #[arg(short, long)]
    pub(crate) tty: bool,
}

impl Flags {
    pub(crate) fn is_any(self) -> bool {
        self.interactive || self.tty
    }

    /// The size and the `TERM` to ask for.
    pub(crate) fn terminal(self) -> Option<(TerminalSize, String)> {
        self.tty.then(|| (size(), std::env::var("TERM").unwrap_or("xterm".into())))
    }
}

pub(crate) fn size() -> TerminalSize {
    let size =
        crossterm::terminal::window_size().ok().filter(|size| size.rows > 0 && size.columns > 0);
    size.map_or(USUAL_SIZE, |size| TerminalSize { rows: size.rows, columns: size.columns })
}

/// What must come before the newline of a remark, while the terminal does not add it.
pub(crate) fn carriage_return() -> &'static str {
    if IS_RAW.load(Relaxed) && io::stderr().is_terminal() { "\r" } else { "" }
}

pub(crate) enum Typed {
    Bytes(Vec<u8>),
    End,
    Resized(TerminalSize),
}

impl Typed {
    pub(crate) async fn send(self, to: &StreamWriter) {
        match self {
            Self::Bytes(bytes) => to.write(&bytes).await,
            Self::End => to.end().await,
            Self::Resized(size) => to.resize(size).await,
        }
    }
}

/// The terminal is raw for as long as this lives, if the flags call for that.
pub(crate) struct Keyboard {
    /// `None` once the end has been told.
    input: Option<mpsc::Receiver<Vec<u8>>>,
    resizes: Option<Signal>,
}

impl Keyboard {
    pub(crate) fn new(flags: Flags) -> io::Result<Self> {
        let resizes = flags.tty.then(|| signal(SignalKind::window_change())).transpose()?;
        if flags.interactive && flags.tty && io::stdin().is_terminal() {
            crossterm::terminal::enable_raw_mode()?;
            IS_RAW.store(true, Relaxed);
        }
        Ok(Self { input: flags.interactive.then(read_on_thread), resizes })
    }

    /// It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Typed {
        let typed = tokio::select! {
            Some(bytes) = async { Some(self.input.as_mut()?.recv().await) } => bytes.map_or(Typed::End, Typed::Bytes),
            Some(()) = async { self.resizes.as_mut()?.recv().await } => Typed::Resized(size()),
            else => std::future::pending().await,
        };
        if let Typed::End = typed {
            self.input = None;
        }
        typed
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if IS_RAW.swap(false, Relaxed) {
            _ = crossterm::terminal::disable_raw_mode();
        }
    }
}

fn read_on_thread() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(count @ 1..) if sender.blocking_send(buffer[..count].into()).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    });
    receiver
}
