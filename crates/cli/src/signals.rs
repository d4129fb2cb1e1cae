//! The signals that ask a command or a daemon to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C, SIGTERM, and the closing of the terminal.
#[derive(Debug)]
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` if SIGHUP was ignored when the process started, as under `nohup`. It then stays
    /// ignored.
    hangup: Option<Signal>,
}

impl StopSignals {
    /// From now on these signals no longer end the process.
    pub(crate) fn catch() -> io::Result<Self> {
        let ignored = procfs::process::Process::myself()
            .and_then(|me| me.status())
            .map_or(0, |status| status.sigign);
        let hangup_ignored = ignored >> (SignalKind::hangup().as_raw_value() - 1) & 1 == 1;
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!hangup_ignored).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// Waits for one of the signals, and returns its number.
    pub(crate) async fn next(&mut self) -> i32 {
        let kind = tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
            Some(()) = async { self.hangup.as_mut()?.recv().await } => SignalKind::hangup(),
        };
        kind.as_raw_value()
    }

    /// Waits for a signal or, in a `tethered` daemon, for the end of standard input. That comes
    /// however the process that started the daemon ends.
    pub(crate) async fn or_tether(mut self, tethered: bool) {
        let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            _ = self.next() => {}
            _ = tokio::io::copy(&mut input, &mut nowhere), if tethered => {}
        }
    }
}
