//! Shares the master's answers between pages, and bounds what open pages cost it.
//!
//! Keeping each answer for a multiple of the time that it took would bound the cost of one question, but not of fifty
//! people with different pages. So all questions share one budget. Each is asked again after a time in proportion to the
//! square root of its cost, which of all ways to spend a budget leaves the answers youngest on average.
//!
//! That holds for pages that refresh themselves. A page that someone opens asks anew, unless the answer is very recent.

use std::any::Any;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use offerd_client::{AgentName, Error, ErrorKind, RoleName};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// Refreshes keep the master answering for at most this part of the time.
const BUDGET: f64 = 0.03;
/// It is a little under the time between the refreshes of a page.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1800);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// A page that someone opens takes an answer that is younger than this many times its cost.
const OPENING_FACTOR: u32 = 10;
/// The most that a question is taken to cost until it has been asked twice.
const FIRST_COST: Duration = Duration::from_millis(250);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// A question that no page has had for this long takes no part of the budget, and after `KEPT_FOR` it is forgotten.
const OPEN_FOR: Duration = Duration::from_secs(10);
const KEPT_FOR: Duration = Duration::from_secs(120);
/// Of the questions with small answers, and of those with large ones. Beyond that, the least wanted is forgotten.
const MOST_ENTRIES: [usize; 2] = [2000, 200];

pub(super) type Value = Arc<dyn Any + Send + Sync>;

/// Those to whom the master would give the same answer.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Audience {
    Everyone,
    Covering { roles: Vec<RoleName>, is_operator: bool },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub(super) audience: Audience,
    pub(super) text: String,
    /// Whether anyone can ask many such questions, each with an answer of a megabyte or so.
    pub(super) is_large: bool,
    /// Whether its answer can never change, so that no refresh need ask again.
    pub(super) is_final: bool,
    /// The agent that the master must ask, if any.
    pub(super) agent: Option<AgentName>,
}

impl Question {
    /// Its answer is the same for every credential.
    pub(super) fn public(text: impl Into<String>) -> Self {
        Self {
            audience: Audience::Everyone,
            text: text.into(),
            is_large: false,
            is_final: false,
            agent: None,
        }
    }

    pub(super) fn large(self, is_large: bool) -> Self {
        Self { is_large, ..self }
    }
}

/// Who wants an answer, and how long they will wait for it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Asker<'a> {
    pub(super) credential: &'a str,
    pub(super) is_refresh: bool,
    /// Until when to wait for a newer answer than there is, and for a first one.
    pub(super) newer_by: Instant,
    pub(super) first_by: Instant,
}

#[derive(Debug, Clone)]
pub(super) struct Answer {
    pub(super) value: Value,
    /// When the master was asked, so the value is no older than this.
    pub(super) asked_at: Instant,
}

/// All that is known of a question.
#[derive(Debug, Clone, Default)]
pub(super) struct Knowledge {
    pub(super) answer: Option<Answer>,
    /// Why the last read failed, and whose it was. Nobody else is told, since the cause may be that credential.
    failure: Option<(String, Error)>,
    pub(super) reading_since: Option<Instant>,
    /// How long the last two answers took.
    took: Option<[Duration; 2]>,
    /// An answer from before this time will not do, since a page was opened after a change that was made then.
    needed_since: Option<Instant>,
    /// No refresh tries again what has taken too long, or one forgotten tab would keep the master reading.
    has_timed_out: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Cache(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    entries: HashMap<Question, Entry>,
    /// The sum of the square roots of the costs of the open questions, in seconds.
    load: f64,
    changed_at: Option<Instant>,
}

#[derive(Debug)]
struct Entry {
    knowledge: watch::Sender<Knowledge>,
    wanted_at: Instant,
}

impl Knowledge {
    pub(super) fn failure_of(&self, credential: &str) -> Option<&Error> {
        self.failure.as_ref().filter(|(own, _)| own == credential).map(|(_, error)| error)
    }

    /// Whether the last read has succeeded, and began after the change that it must show.
    fn will_do(&self) -> bool {
        self.failure.is_none()
            && self.answer.as_ref().map(|answer| answer.asked_at) >= self.needed_since
    }

    /// The lesser of two, since one stall of the master says nothing about the question.
    fn cost(&self) -> Duration {
        self.took.map_or(Duration::ZERO, |[last, earlier]| last.min(earlier))
    }

    fn learn(&mut self, outcome: Result<Value, Error>, credential: String) {
        let asked_at = self.reading_since.take().unwrap_or_else(Instant::now);
        self.failure = None;
        match outcome {
            Ok(value) => {
                self.took =
                    Some([asked_at.elapsed(), self.took.map_or(FIRST_COST, |[last, _]| last)]);
                self.answer = Some(Answer { value, asked_at });
            }
            Err(error) => {
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) {
                    self.answer = None;
                }
                self.failure = Some((credential, error));
            }
        }
    }
}

impl Cache {
    /// Calls `read` if the answer is due to be read again, and nobody is reading it. That goes on even if the asker
    /// stops waiting.
    pub(super) async fn ask(
        &self,
        question: &Question,
        asker: Asker<'_>,
        read: impl FnOnce() -> BoxFuture<'static, Result<Value, Error>>,
    ) -> Knowledge {
        let mut read = Some(read);
        loop {
            let (entry, is_due) = self.state().look_up(question, asker);
            if !is_due {
                return entry.borrow().clone();
            }
            let begin = |known: &mut Knowledge| {
                let is_idle = known.reading_since.is_none();
                known.reading_since.get_or_insert_with(Instant::now);
                is_idle
            };
            if let Some(read) = read.take_if(|_| entry.send_if_modified(begin)) {
                tokio::spawn(finish_reading(entry.clone(), read(), asker.credential.into()));
            }
            let until =
                if entry.borrow().answer.is_some() { asker.newer_by } else { asker.first_by };
            let mut news = entry.subscribe();
            let is_read = timeout_at(until, news.wait_for(|known| known.reading_since.is_none()))
                .await
                .is_ok();
            let known = entry.borrow().clone();
            if !is_read || read.is_none() || known.will_do() {
                return known;
            }
        }
    }

    /// Someone has changed the cluster through the dashboard, and the page that they open next should show it.
    pub(super) fn note_change(&self) {
        self.state().changed_at = Some(Instant::now());
    }

    pub(crate) async fn keep_sweeping(&self) -> Infallible {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.state().sweep();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn finish_reading(
    entry: watch::Sender<Knowledge>,
    read: BoxFuture<'static, Result<Value, Error>>,
    credential: String,
) {
    // In a task of its own, a read that panics cannot leave its question being read for ever.
    let read = tokio::spawn(timeout(READ_TIMEOUT, read)).await;
    let has_timed_out = matches!(read, Ok(Err(_)));
    let outcome = match read {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(Error::new(
            ErrorKind::Unavailable,
            "the master has not answered in 2 minutes: ask for less, or load the page again",
        )),
        Err(panic) => Err(Error::new(ErrorKind::Other, panic.to_string())),
    };
    entry.send_modify(|known| {
        known.learn(outcome, credential);
        known.has_timed_out = has_timed_out;
    });
}

impl State {
    /// The entry of a question, and whether it should be read again.
    fn look_up(
        &mut self,
        question: &Question,
        asker: Asker<'_>,
    ) -> (watch::Sender<Knowledge>, bool) {
        if !self.entries.contains_key(question) {
            self.make_room(question.is_large);
        }
        let wanted_at = Instant::now();
        let new = || Entry { knowledge: watch::Sender::default(), wanted_at };
        let entry = self.entries.entry(question.clone()).or_insert_with(new);
        entry.wanted_at = wanted_at;
        let entry = entry.knowledge.clone();
        if !asker.is_refresh {
            entry.send_modify(|known| {
                (known.needed_since, known.has_timed_out) = (self.changed_at, false)
            });
        }
        let known = entry.borrow().clone();
        let interval = match (asker.is_refresh, question.is_final) {
            (false, _) => known.cost() * OPENING_FACTOR,
            (true, false) => self.interval(known.cost()),
            (true, true) => Duration::MAX,
        };
        let is_young =
            known.answer.as_ref().is_some_and(|answer| answer.asked_at.elapsed() < interval);
        (entry, !known.has_timed_out && (!is_young || !known.will_do()))
    }

    fn make_room(&mut self, is_large: bool) {
        let alike = || self.entries.iter().filter(|(question, _)| question.is_large == is_large);
        if alike().count() >= MOST_ENTRIES[usize::from(is_large)]
            && let Some((oldest, _)) = alike().min_by_key(|(_, entry)| entry.wanted_at)
        {
            self.entries.remove(&oldest.clone());
        }
    }

    /// With these intervals, the costs over the intervals sum to the budget.
    fn interval(&self, cost: Duration) -> Duration {
        let root = cost.as_secs_f64().sqrt();
        let fair = Duration::from_secs_f64(root * self.load.max(root) / BUDGET);
        fair.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL.max(cost * OPENING_FACTOR))
    }

    fn sweep(&mut self) {
        self.entries.retain(|_, entry| entry.wanted_at.elapsed() < KEPT_FOR);
        let open = self
            .entries
            .iter()
            .filter(|(question, entry)| !question.is_final && entry.wanted_at.elapsed() < OPEN_FOR);
        self.load =
            open.map(|(_, entry)| entry.knowledge.borrow().cost().as_secs_f64().sqrt()).sum();
    }
}

#[cfg(test)]
mod tests;
