//! Detached jobs, with their real logic and their real records.
//!
//! Each master runs the stored jobs in rounds, as its controller does: it takes in what has come, stores what has
//! changed, and only then sends the calls that depend on that.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_cluster::{Closed, Error, Link};
use offerd_jobs::detached::Detached;
use offerd_master::records::Write;
use offerd_master::records::jobs::{StoredJob, delete_job, put_job_changes, put_job_spec};
use offerd_model::{JobId, Term, Time};

use crate::network::Down;
use crate::store::Writer;
use crate::world::{Bug, Step, Verdict, World};

/// The links of jobs are numbered from here, above those of the network.
const FIRST_LINK: u64 = 1 << 32;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Controller {
    jobs: BTreeMap<JobId, Controlled>,
    links: u64,
    submitted: u64,
    inbox: Vec<(Link, Down)>,
    requests: Vec<Request>,
    /// Deletions of the jobs whose submission failed, and may have been stored all the same.
    deletions: Vec<Write>,
    is_writing: bool,
    /// After a failed write, the next waits until then.
    retry_at: Time,
}

struct Controlled {
    job: Detached,
    is_new: bool,
    link: Option<Link>,
    subscribe_at: Time,
}

enum Request {
    Submit(Box<offerd_jobs::Job>),
    Kill(JobId),
}

impl Controller {
    pub(crate) fn load(
        stored: BTreeMap<JobId, StoredJob>,
        rng: &mut fastrand::Rng,
        now: Time,
    ) -> Self {
        let load = |(id, job): (JobId, StoredJob)| {
            let job = job.load(rng.u64(..), now).unwrap();
            (id, Controlled { job, is_new: false, link: None, subscribe_at: now })
        };
        Self { jobs: stored.into_iter().map(load).collect(), ..Self::default() }
    }

    pub(crate) fn owns(link: Link) -> bool {
        link.0 >= FIRST_LINK
    }

    pub(crate) fn deliver(&mut self, link: Link, message: Down) {
        self.inbox.push((link, message));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.requests.is_empty()
            && self.jobs.values().all(|own| own.job.ended_at().is_some() && !own.job.is_unstored())
    }

    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        let of_job = |own: &Controlled| {
            let must_subscribe = own.link.is_none() && own.job.ended_at().is_none();
            let retry = own.job.is_unstored().then_some(self.retry_at);
            [own.job.next_deadline(), must_subscribe.then_some(own.subscribe_at), retry]
        };
        let deletions = (!self.deletions.is_empty()).then_some(self.retry_at);
        let first = self.jobs.values().flat_map(of_job).chain([deletions]).flatten().min();
        first.filter(|_| !self.is_writing).map(|at| at.max(now + Duration::from_millis(1)))
    }

    fn take_in(&mut self, now: Time) -> Verdict {
        for (link, message) in std::mem::take(&mut self.inbox) {
            let Some(own) = self.jobs.values_mut().find(|own| own.link == Some(link)) else {
                continue;
            };
            match message {
                Down::Event(event) => _ = own.job.hear(*event, now),
                Down::Closed(Some(Closed::Unstored(_))) => {
                    (own.link, own.subscribe_at) = (None, now + RETRY_AFTER)
                }
                Down::Closed(_) if own.job.ended_at().is_some() => own.link = None,
                other => return Err(format!("a detached job got {other:?}")),
            }
        }
        Ok(())
    }
}

impl World {
    pub(crate) fn submit_job(&mut self, term: Term) -> Verdict {
        let mut job = self.random_job();
        job.task.name = format!("detached-{}", self.rng.u64(..));
        self.request(term, Request::Submit(job.into()))
    }

    pub(crate) fn kill_job(&mut self, term: Term) -> Verdict {
        let jobs = self.masters.get(&term).map(|master| &master.controller.jobs);
        let ids = Vec::from_iter(jobs.into_iter().flat_map(BTreeMap::keys).copied());
        self.rng.choice(ids).map_or(Ok(()), |id| self.request(term, Request::Kill(id)))
    }

    fn request(&mut self, term: Term, request: Request) -> Verdict {
        if let Some(master) = self.masters.get_mut(&term) {
            master.controller.requests.push(request);
        }
        self.at_master(term, Step::Wake(term))
    }

    /// The first half of a round. If nothing is to be stored, the second follows at once.
    pub(crate) fn control_jobs(&mut self, term: Term) -> Verdict {
        let (master, now) = (self.masters.get_mut(&term).unwrap(), self.now);
        let (controller, agent_timeout) =
            (&mut master.controller, master.cluster.settings().agent_timeout);
        if controller.is_writing {
            return Ok(());
        }
        controller.take_in(now)?;
        for request in std::mem::take(&mut controller.requests) {
            match request {
                Request::Submit(job) => {
                    controller.submitted += 1;
                    let job = Detached::new(*job, self.rng.u64(..), now).unwrap();
                    let own = Controlled { job, is_new: true, link: None, subscribe_at: now };
                    controller.jobs.insert(JobId::new(term, controller.submitted), own);
                    controller.retry_at = now;
                }
                Request::Kill(id) => {
                    if let Some(own) =
                        controller.jobs.get_mut(&id).filter(|own| own.job.ended_at().is_none())
                    {
                        self.checker.note_job_killed(id);
                        own.job.kill(now);
                    }
                }
            }
        }
        let mut writes = controller.deletions.clone();
        for (&id, Controlled { job, is_new, .. }) in &mut controller.jobs {
            job.advance(agent_timeout, 1, now);
            writes.extend(is_new.then(|| put_job_spec(id, job.job())));
            writes
                .extend(job.changes().into_iter().flat_map(|changes| put_job_changes(id, changes)));
        }
        if writes.is_empty() || now < controller.retry_at {
            return self.send_job_calls(term);
        }
        controller.is_writing = true;
        self.after(0..300, Step::Store(term, Writer::Jobs, writes));
        if self.bug == Some(Bug::JobLaunchesBeforeStoring) {
            self.note_jobs_stored(term, Ok(()))?;
            self.masters.get_mut(&term).unwrap().controller.is_writing = true;
        }
        Ok(())
    }

    pub(crate) fn note_jobs_stored(&mut self, term: Term, outcome: Verdict) -> Verdict {
        let controller = &mut self.masters.get_mut(&term).unwrap().controller;
        controller.is_writing = false;
        if outcome.is_ok() {
            controller.deletions.clear();
        } else {
            controller.retry_at = self.now + RETRY_AFTER;
            for (id, own) in controller.jobs.extract_if(.., |_, own| own.is_new) {
                controller.deletions.extend(delete_job(id, &own.job));
            }
        }
        for (&id, own) in &mut controller.jobs {
            if outcome.is_err() {
                own.job.is_failing |= own.job.is_unstored();
                continue;
            }
            own.job.note_stored();
            if std::mem::take(&mut own.is_new) && self.bug != Some(Bug::JobLaunchesBeforeStoring) {
                self.checker.note_job_taken(id);
            }
        }
        self.send_job_calls(term)
    }

    fn send_job_calls(&mut self, term: Term) -> Verdict {
        let (master, now) = (self.masters.get_mut(&term).unwrap(), self.now);
        let (Controller { jobs, links, .. }, cluster) =
            (&mut master.controller, &mut master.cluster);
        for (id, Controlled { job, link, subscribe_at, .. }) in jobs {
            if link.is_none() && job.ended_at().is_none() && *subscribe_at <= now {
                *links += 1;
                let new = Link(FIRST_LINK + *links);
                match cluster.subscribe(new, job.subscription(), now) {
                    Ok(_) => *link = Some(new),
                    Err(Error::Unavailable(_)) => *subscribe_at = now + RETRY_AFTER,
                    Err(error) => return Err(format!("job {id} cannot subscribe: {error}")),
                }
            }
            let calls = job.take_calls(now);
            if let Some(link) = *link {
                for call in calls {
                    cluster.handle_call(link, call, now);
                }
            }
            if let Some(framework) = job.take_teardown(false, now) {
                _ = cluster.teardown(framework, now);
            }
        }
        Ok(())
    }

    /// Checks what became of each job that the store has, once all have ended.
    pub(crate) fn check_detached_jobs(&mut self) -> Verdict {
        for (id, job) in self.store.contents()?.jobs {
            self.checker.check_detached(&job.load(0, self.now).unwrap().view(id))?;
        }
        Ok(())
    }
}
