//! Converts the history's entries to and from the messages of `proto/internal/history.proto`.

use std::sync::Arc;

use offerd_model::explanation::Wait;
use offerd_model::history::{Entry, Happening};
use offerd_model::{Time, limits};
use offerd_proto::{convert, history, v1};

use super::{Archived, Contents};

impl Archived for Entry {
    type Message = history::Entry;

    fn at(&self) -> Time {
        self.until
    }

    fn note_in(&self, contents: &mut Contents) {
        match &self.event {
            Happening::Task { record, status, .. } => contents.add_task(record, status.state),
            Happening::Wait { framework, .. } => contents.add_framework(*framework),
        }
    }

    fn encode(self) -> history::Entry {
        let Self { from, until, event } = self;
        let (from, until) = (from.as_micros(), until.as_micros());
        match event {
            Happening::Task { record, status, allocated, used, usage_history } => {
                let mut record = v1::TaskRecord::from(&*record);
                shorten(&mut record.command);
                history::Entry {
                    from,
                    until,
                    record: Some(record),
                    status: Some((*status).into()),
                    allocated: Some(allocated.into()),
                    used: Some(used.into()),
                    usage_history: usage_history.map(|history| (*history).into()),
                    framework: String::new(),
                    role: String::new(),
                    wait: None,
                    summary: String::new(),
                }
            }
            Happening::Wait { framework, role, why } => {
                let (wait, summary) = why.map(|(wait, summary)| (wait.code(), summary)).unzip();
                history::Entry {
                    from,
                    until,
                    record: None,
                    status: None,
                    allocated: None,
                    used: None,
                    usage_history: None,
                    framework: framework.to_string(),
                    role: role.to_string(),
                    wait,
                    summary: summary.unwrap_or_default(),
                }
            }
        }
    }

    fn decode(message: history::Entry) -> Option<Self> {
        let history::Entry {
            from,
            until,
            record,
            status,
            allocated,
            used,
            usage_history,
            framework,
            role,
            wait,
            summary,
        } = message;
        let event = match record {
            Some(record) => Happening::Task {
                record: Arc::new(record.try_into().ok()?),
                status: Box::new(convert::field(status).ok()?),
                allocated: allocated.unwrap_or_default().into(),
                used: used.unwrap_or_default().into(),
                usage_history: usage_history
                    .and_then(|history| history.try_into().ok())
                    .map(Box::new),
            },
            None => Happening::Wait {
                framework: framework.parse().ok()?,
                role: role.parse().ok()?,
                why: wait.map(|code| (Wait::from_code(code).unwrap_or(Wait::Other), summary)),
            },
        };
        Some(Self { from: Time::from_micros(from), until: Time::from_micros(until), event })
    }
}

/// Cuts a command to [`limits::HISTORY_COMMAND_BYTES`], and marks the cut with `...`.
pub(crate) fn shorten(command: &mut Vec<String>) {
    let mut left = limits::HISTORY_COMMAND_BYTES;
    for (index, word) in command.iter_mut().enumerate() {
        let Some(rest) = left.checked_sub(word.len() + 1) else {
            *word = format!("{}...", &word[..word.floor_char_boundary(left)]);
            return command.truncate(index + 1);
        };
        left = rest;
    }
}

#[cfg(test)]
mod tests {
    use offerd_model::TaskState;

    use super::*;

    /// An entry that does not decode is lost to every reader, so a rule for new tasks must not apply here.
    #[test]
    fn a_task_that_would_not_be_accepted_now_is_still_read() {
        let record = v1::TaskRecord {
            id: "t1-1".into(),
            framework_id: "f1-1".into(),
            demand_id: "d".into(),
            role: "r".into(),
            agent: "n1".into(),
            name: "n".repeat(1000),
            labels: vec!["label".into(); 100],
            ..Default::default()
        };
        let status = v1::Status { state: TaskState::Finished.code(), ..Default::default() };
        let message =
            history::Entry { record: Some(record), status: Some(status), ..Default::default() };
        let event = Entry::decode(message).unwrap().event;
        assert!(matches!(event, Happening::Task { record, .. } if record.labels.len() == 100));
    }

    #[test]
    fn a_long_command_is_cut_at_a_character() {
        let mut command = vec!["sh".into(), "é".repeat(1000), "more".into()];
        shorten(&mut command);
        assert_eq!(command, ["sh".into(), "é".repeat(510) + "..."]);
    }
}
