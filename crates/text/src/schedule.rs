//! Schedules.

use offerd_client::ScheduleView;
use offerd_jobs::schedule::Times;

use crate::{Column, listed, what_runs};

/// The columns of a list.
pub const COLUMNS: &[Column<ScheduleView>] = &[
    ("NAME", |schedule| schedule.name.to_string()),
    ("ROLE", |schedule| schedule.role.to_string()),
    ("TIMES", |schedule| schedule.times.clone()),
    ("ZONE", |schedule| schedule.timezone.clone()),
    ("NEXT", next_time),
    ("LAST JOB", |schedule| {
        let state = schedule.last_state.map(|state| format!(" ({state})"));
        listed(schedule.last_job) + &state.unwrap_or_default()
    }),
    ("RUNS", |schedule| schedule.runs.to_string()),
    ("SKIPPED", |schedule| schedule.skipped.to_string()),
    ("COMMAND", |schedule| what_runs(&schedule.command, schedule.image.as_ref())),
    ("LAST SKIP", |schedule| schedule.last_skip.clone()),
];

/// In the schedule's zone, if this machine knows that.
pub fn next_time(schedule: &ScheduleView) -> String {
    let times = Times::parse(&schedule.times, &schedule.timezone).ok();
    let local = times.zip(schedule.next_at).and_then(|(times, at)| times.local(at));
    local.unwrap_or_else(|| listed(schedule.next_at))
}
