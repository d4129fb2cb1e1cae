//! The schedules in the leader's memory.
//!
//! A schedule's progress goes into the same write as the job that it has submitted. If that write fails the job is
//! deleted, and the schedule is put back as it was, so that it fires again once the store works.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offerd_files::Items;
use offerd_jobs::schedule::Schedule;
use offerd_model::events::{EventKind, EventView};
use offerd_model::{FilesId, Time, limits};
use tonic::Status;

use crate::access::Caller;
use crate::controllers::agenda::Agenda;
use crate::history::event;
use crate::quota::Tally;
use crate::records::Write;
use crate::records::schedules::{ScheduleKey, put_progress, put_spec};

#[derive(Debug)]
pub(crate) enum ScheduleRequest {
    Add { schedule: Box<Schedule>, items: Option<Items>, replace: bool },
    Remove(ScheduleKey),
}

/// Listings read this without waiting for the controller.
#[derive(Debug, Clone)]
pub(super) struct SharedSchedules(Arc<Mutex<BTreeMap<ScheduleKey, Schedule>>>);

impl SharedSchedules {
    pub(super) fn lock(&self) -> MutexGuard<'_, BTreeMap<ScheduleKey, Schedule>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct ScheduleTable {
    all: SharedSchedules,
    /// Its times are dates.
    agenda: Agenda<ScheduleKey>,
    unstored_specs: BTreeSet<ScheduleKey>,
    unstored_progress: BTreeSet<ScheduleKey>,
    /// Those that have fired since the last write, as they were before, and what they have to report.
    fired: Vec<(ScheduleKey, Schedule, Vec<String>)>,
}

impl ScheduleTable {
    pub(super) fn new(stored: BTreeMap<ScheduleKey, Schedule>) -> Self {
        let mut agenda = Agenda::default();
        for (key, schedule) in &stored {
            agenda.sleep(key, schedule.next_at());
        }
        Self {
            all: SharedSchedules(Arc::new(stored.into())),
            agenda,
            unstored_specs: BTreeSet::new(),
            unstored_progress: BTreeSet::new(),
            fired: Vec::new(),
        }
    }

    pub(super) fn shared(&self) -> SharedSchedules {
        self.all.clone()
    }

    /// Returns the schedule as it then is, and whether anything has changed.
    pub(super) fn add(
        &mut self,
        new: Schedule,
        replace: bool,
        by: &Caller,
    ) -> Result<(Schedule, bool), Status> {
        let key @ (role, name) =
            &(new.spec().job.role.clone().unwrap_or_default(), new.spec().name.clone());
        let old = self.all.lock().get(key).cloned();
        let new = match old {
            Some(old) if old.spec() == new.spec() => return Ok((old, false)),
            Some(old) if replace => {
                by.check_own(
                    old.spec().job.submitted_by.as_deref(),
                    format_args!("schedule {name}"),
                )?;
                new.replacing(&old)
            }
            Some(_) => {
                let why = format!(
                    "role {role} has another schedule {name}: add --replace, or choose another name"
                );
                return Err(Status::failed_precondition(why));
            }
            None => {
                Tally::of_each(self.all.lock().keys().map(|(role, _)| role)).check_one_more(
                    &by.quota_role(role),
                    limits::SCHEDULES,
                    "schedules",
                )?;
                new
            }
        };
        self.unstored_specs.insert(key.clone());
        self.set(key, Some(new.clone()));
        Ok((new, true))
    }

    pub(super) fn remove(
        &mut self,
        key @ (_, name): &ScheduleKey,
        by: &Caller,
    ) -> Result<Schedule, Status> {
        let old = self.all.lock().get(key).cloned();
        let old =
            old.ok_or_else(|| Status::not_found(format!("schedule {name} has just been removed")))?;
        by.check_own(old.spec().job.submitted_by.as_deref(), format_args!("schedule {name}"))?;
        self.unstored_specs.insert(key.clone());
        self.set(key, None);
        Ok(old)
    }

    /// Copies of those that are due. Pass each to [`Self::note_fired`].
    pub(super) fn due(&mut self, date: Time) -> Vec<(ScheduleKey, Schedule)> {
        self.agenda.wake_due(date);
        let all = self.all.lock();
        self.agenda.awake().into_iter().map(|key| (key.clone(), all[&key].clone())).collect()
    }

    pub(super) fn note_fired(
        &mut self,
        key: ScheduleKey,
        schedule: Schedule,
        reports: Vec<String>,
    ) {
        let before = self.set(&key, Some(schedule)).expect("it was due");
        self.fired.push((key, before, reports));
    }

    pub(super) fn next_date(&self) -> Option<Time> {
        self.agenda.next_timer()
    }

    pub(super) fn files(&self) -> Vec<FilesId> {
        self.all
            .lock()
            .values()
            .flat_map(|schedule| schedule.spec().job.all_files().cloned())
            .collect()
    }

    pub(super) fn writes(&self) -> Vec<Write> {
        let all = self.all.lock();
        let specs = self.unstored_specs.iter().map(|key| put_spec(key, all.get(key)));
        specs
            .chain(self.unstored_progress.iter().map(|key| put_progress(key, all.get(key))))
            .collect()
    }

    /// Says how the write of [`Self::writes`] went. Returns the events to record.
    pub(super) fn note_write(&mut self, is_stored: bool) -> Vec<EventView> {
        let mut events = Vec::new();
        for (key, before, reports) in std::mem::take(&mut self.fired) {
            if !is_stored {
                self.set(&key, Some(before));
                continue;
            }
            let (role, name) = key;
            for report in reports {
                let mut event =
                    event(EventKind::Schedule, format!("schedule {name} of {role}: {report}"));
                event.role = Some(role.clone());
                events.push(event);
            }
        }
        if is_stored {
            (self.unstored_specs, self.unstored_progress) = Default::default();
        }
        events
    }

    fn set(&mut self, key: &ScheduleKey, schedule: Option<Schedule>) -> Option<Schedule> {
        self.agenda.sleep(key, schedule.as_ref().and_then(Schedule::next_at));
        self.unstored_progress.insert(key.clone());
        match schedule {
            Some(schedule) => self.all.lock().insert(key.clone(), schedule),
            None => self.all.lock().remove(key),
        }
    }
}
