//! What `offerd run` shows: the tasks' output, remarks of its own, and a bar on a terminal.

use std::collections::HashSet;
use std::convert::Infallible;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use offerd_client::TaskUpdate;
use offerd_jobs::{Notice, Progress};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use crate::render::{dropped_output, remark};

const REDRAW_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub(super) struct Display {
    /// Hidden unless standard error is a terminal and there are several tasks.
    bar: ProgressBar,
    is_gang: bool,
}

impl Display {
    pub(super) fn new(count: u64, is_gang: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} done, {msg}, {elapsed}")
            .expect("the template is valid");
        Self {
            is_gang,
            bar: if count > 1 {
                ProgressBar::new(count).with_style(style)
            } else {
                ProgressBar::hidden()
            },
        }
    }

    /// Prints on a thread of its own, since a slow reader of the output can block it.
    pub(super) fn print(&self, mut notices: mpsc::Receiver<Notice>) -> JoinHandle<io::Result<()>> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || {
            std::iter::from_fn(|| notices.blocking_recv()).try_for_each(|notice| this.show(notice))
        })
    }

    pub(super) async fn follow(&self, progress: watch::Receiver<Progress>) -> Infallible {
        tokio::select! {
            never = self.redraw(progress.clone()) => never,
            never = self.remark_on_slow_starts(progress) => never,
        }
    }

    async fn redraw(&self, progress: watch::Receiver<Progress>) -> Infallible {
        while !self.bar.is_hidden() {
            let Progress { running, paused, succeeded, failed, revoked, .. } = *progress.borrow();
            let running = running.saturating_sub(paused);
            let counts = [(paused, "paused"), (failed, "failed"), (revoked, "revoked")]
                .into_iter()
                .filter(|&(count, _)| count > 0);
            let counts: String = counts.map(|(count, what)| format!(", {count} {what}")).collect();
            let bar = self.bar.clone();
            // The printing thread locks the bar while it writes, which can take long, so this may
            // block too.
            _ = tokio::task::spawn_blocking(move || {
                bar.set_position(succeeded + failed);
                bar.set_message(format!("{running} running{counts}"));
            })
            .await;
            tokio::time::sleep(REDRAW_EVERY).await;
        }
        std::future::pending().await
    }

    /// Says when the first task is paused and when the last has resumed, so that a frozen job is not taken for a hung one.
    pub(super) async fn remark_on_pauses(
        &self,
        mut progress: watch::Receiver<Progress>,
    ) -> Infallible {
        let mut was_paused = false;
        while let Ok(now) =
            progress.wait_for(|now| (now.paused > 0) != was_paused).await.map(|now| now.clone())
        {
            was_paused = now.paused > 0;
            let text = match (was_paused, now.running) {
                (true, 1) => {
                    "the task is paused, as another is owed its cpus. It will go on from where it is"
                }
                (true, _) => {
                    "tasks are paused, as others are owed their cpus. They will go on from where they are"
                }
                (false, 0) => continue,
                (false, _) => "no task is paused any more",
            };
            let this = self.clone();
            _ = tokio::task::spawn_blocking(move || this.remark(text)).await;
        }
        std::future::pending().await
    }

    /// Says what a slow start waits for. Many tasks tend to wait for the same, which is said once.
    async fn remark_on_slow_starts(&self, mut progress: watch::Receiver<Progress>) -> Infallible {
        let mut told = HashSet::new();
        while progress.changed().await.is_ok() {
            let slow = progress.borrow().slow_start.clone();
            if let Some(task) = slow.filter(|task| told.insert(task.status.message.clone())) {
                let (this, text) = (
                    self.clone(),
                    format!(
                        "{} is {}{}",
                        name(&task),
                        slowly(&task.status.message),
                        task.status.message
                    ),
                );
                _ = tokio::task::spawn_blocking(move || this.remark(&text)).await;
            }
        }
        std::future::pending().await
    }

    pub(super) fn finish(&self) {
        self.bar.finish_and_clear();
    }

    fn remark(&self, text: &str) {
        self.bar.suspend(|| text.lines().for_each(|line| remark!("offerd: {line}")));
    }

    fn show(&self, notice: Notice) -> io::Result<()> {
        match notice {
            Notice::Output { stdout, stderr } => {
                return self.bar.suspend(|| {
                    io::stdout().write_all(&stdout)?;
                    io::stdout().flush()?;
                    io::stderr().write_all(&stderr)
                });
            }
            Notice::OutputLost(task, error) => {
                self.remark(&format!("some output of {} is missing: {error}", name(&task)))
            }
            Notice::OutputDropped(task, bytes) => self.remark(&dropped_output(&name(&task), bytes)),
            Notice::Setback { task, again } => {
                self.remark(&format!(
                    "{} {}{}",
                    name(&task),
                    task.status,
                    match (again, self.is_gang) {
                        (true, true) => "; the whole gang will run again",
                        (true, false) => "; it will run again",
                        (false, true) => "; the rest of the gang is stopped",
                        (false, false) => "",
                    }
                ));
            }
            Notice::Waiting(why) => {
                let details =
                    why.agents.iter().map(ToString::to_string).chain(why.advice.iter().cloned());
                self.remark(&format!(
                    "{} is waiting: {}{}",
                    why.owner(),
                    why.summary,
                    details.map(|line| format!("\n  {line}")).collect::<String>()
                ));
            }
            Notice::AgentAway(task) => self.remark(&format!(
                "waiting: {}, so its tasks may or may not be running",
                task.status.message
            )),
            Notice::BadImage(why) => self.remark(&why),
            Notice::LeftRunning(error) => self.remark(&error.to_string()),
            Notice::Stopping => {
                self.remark("stopping the tasks; press Ctrl-C again to end them at once")
            }
            Notice::Disconnected(error) => {
                self.remark(&format!("{error}; the tasks run on, and this will reconnect"))
            }
            Notice::Reconnected => self.remark("reconnected"),
        }
        Ok(())
    }
}

/// A pull is no sign of trouble.
fn slowly(what: &str) -> &'static str {
    if what.starts_with("waiting") { "slow to start: it is " } else { "" }
}

fn name(task: &TaskUpdate) -> String {
    let place = task.agent.as_ref().map(|agent| format!(" on {agent}")).unwrap_or_default();
    format!("task {} ({}{place})", task.index, task.id)
}
