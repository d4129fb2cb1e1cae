//! Long commands, each kept once however many tasks have it.
//!
//! A record has its command as a list of strings, in which an argument of two letters takes some 50 bytes. A thousand
//! tasks with ten thousand arguments each would take 500 MB so. The table therefore keeps a long command out of the
//! record, as one string that all its tasks share, and puts it back only for those who read it.

use std::collections::HashMap;
use std::sync::Arc;

use offerd_model::{TaskRecord, limits};

/// A command that takes less memory than this stays in its record.
const LONG_BYTES: usize = 1 << 10;
/// What a string costs beside its text, with the allocator's rounding.
const STRING_BYTES: usize = 48;

/// The arguments of a command, with a NUL between each two. No argument can hold one.
#[derive(Debug, Clone)]
pub(super) struct LongCommand(Arc<str>);

impl LongCommand {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// `record` with the arguments that begin within the first `most` bytes.
    pub(super) fn restore(&self, record: &TaskRecord, most: usize) -> Arc<TaskRecord> {
        let (mut record, mut bytes) = (record.clone(), 0);
        for argument in self.0.split('\0') {
            if bytes > most {
                break;
            }
            bytes += argument.len() + 1;
            record.command.push(argument.into());
        }
        Arc::new(record)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Commands {
    holders: HashMap<Arc<str>, Holders>,
    /// The bytes of the commands that no task under way has.
    ended_bytes: usize,
}

/// How many tasks have a command.
#[derive(Debug, Clone, Copy, Default)]
struct Holders {
    under_way: usize,
    ended: usize,
}

impl Commands {
    /// Takes the command out of the record of a new task, if it is long.
    pub(super) fn take_from(&mut self, record: &mut Arc<TaskRecord>) -> Option<LongCommand> {
        let bytes = record.command.iter().map(|argument| argument.len() + STRING_BYTES);
        if bytes.sum::<usize>() < LONG_BYTES {
            return None;
        }
        let joined = std::mem::take(&mut Arc::make_mut(record).command).join("\0");
        let known = self.holders.get_key_value(&*joined).map(|(text, _)| text.clone());
        let command = LongCommand(known.unwrap_or_else(|| joined.into()));
        self.count(&command, |holders| holders.under_way += 1);
        Some(command)
    }

    /// A task has ended, and is kept only for listings.
    pub(super) fn note_ended(&mut self, command: Option<&LongCommand>) {
        if let Some(command) = command {
            self.count(command, |holders| {
                holders.under_way -= 1;
                holders.ended += 1;
            });
        }
    }

    /// An ended task has been forgotten.
    pub(super) fn release(&mut self, command: Option<LongCommand>) {
        if let Some(command) = command {
            self.count(&command, |holders| holders.ended -= 1);
        }
    }

    /// Whether ended tasks must be forgotten, to free their commands.
    pub(super) fn is_over_limit(&self) -> bool {
        self.ended_bytes > limits::ENDED_COMMAND_BYTES
    }

    fn count(&mut self, LongCommand(text): &LongCommand, change: impl FnOnce(&mut Holders)) {
        let ended_bytes = |holders: &Holders| {
            usize::from(holders.under_way == 0 && holders.ended > 0) * text.len()
        };
        let holders = self.holders.entry(text.clone()).or_default();
        self.ended_bytes -= ended_bytes(holders);
        change(holders);
        self.ended_bytes += ended_bytes(holders);
        if holders.under_way + holders.ended == 0 {
            self.holders.remove(text);
        }
    }
}
