//! The versions of a service.
//!
//! An update is under way whenever the version that is wanted is not the last one that was good. So there is no other
//! state of an update to keep in step, and to roll one back is only to want the good version again.

use std::collections::BTreeMap;
use std::sync::Arc;

use offerd_model::service::{ServiceSpec, VersionState};
use offerd_model::{Image, Invalid, TaskSpec, Time, limits};

#[derive(Debug, Clone, PartialEq)]
pub struct Version {
    /// As it was applied. Its count of copies and the pace of its updates may have been changed since.
    pub spec: Arc<ServiceSpec>,
    /// What the tag of its image meant when it was first looked up.
    pub found_image: Option<Image>,
    pub state: VersionState,
    /// Why it failed or was rolled back.
    pub message: String,
    pub applied_by: String,
    pub applied_at: Time,
    /// Why this master must not launch it, as when a later release stored it. This is not stored.
    pub refusal: Option<Invalid>,
}

impl Version {
    pub(crate) fn new(spec: ServiceSpec, applied_by: String, applied_at: Time) -> Self {
        let (spec, state, message) = (Arc::new(spec), VersionState::Updating, String::new());
        Self { spec, found_image: None, state, message, applied_by, applied_at, refusal: None }
    }

    pub(crate) fn image(&self) -> Option<&Image> {
        self.found_image.as_ref().or(self.spec.task.image.as_ref())
    }

    pub(crate) fn task(&self) -> TaskSpec {
        let mut task = self.spec.task.clone();
        task.image = self.image().cloned();
        task
    }

    pub(crate) fn awaits_digest(&self) -> bool {
        self.image().is_some_and(|image| image.digest().is_none())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Versions {
    all: BTreeMap<u32, Version>,
    wanted: u32,
    good: Option<u32>,
}

impl Versions {
    pub(crate) fn first(version: Version) -> Self {
        Self { all: [(1, version)].into(), wanted: 1, good: None }
    }

    /// `None` unless `all` has the two that are named.
    pub fn load(all: BTreeMap<u32, Version>, wanted: u32, good: Option<u32>) -> Option<Self> {
        let is_whole = good.iter().chain([&wanted]).all(|number| all.contains_key(number));
        is_whole.then_some(Self { all, wanted, good })
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u32, &Version)> {
        self.all.iter().map(|(&number, version)| (number, version))
    }

    pub fn get(&self, number: u32) -> Option<&Version> {
        self.all.get(&number)
    }

    /// The number of the version that the copies are to have.
    pub fn wanted(&self) -> u32 {
        self.wanted
    }

    pub fn current(&self) -> &Version {
        &self.all[&self.wanted]
    }

    /// The number of the last version that had all its copies healthy.
    pub fn good(&self) -> Option<u32> {
        self.good
    }

    pub(crate) fn is_updating(&self) -> bool {
        self.good != Some(self.wanted)
    }

    /// During an update: the version to go back to.
    pub(crate) fn fallback(&self) -> Option<u32> {
        self.good.filter(|_| self.is_updating())
    }

    /// What `rollback` goes to if it names no version.
    pub fn previous(&self) -> Option<u32> {
        let mut earlier = self.all.range(..self.wanted).rev();
        let succeeded = earlier.find(|(_, version)| version.state == VersionState::Succeeded);
        self.fallback().or(succeeded.map(|(&number, _)| number))
    }

    pub(crate) fn add(&mut self, version: Version) {
        let number = self.all.last_key_value().map_or(1, |(last, _)| last + 1);
        self.all.insert(number, version);
        self.update_to(number);
    }

    pub(crate) fn update_to(&mut self, number: u32) {
        if self.current().state == VersionState::Updating {
            self.mark(VersionState::Superseded, format!("version {number} was wanted first"));
        }
        self.wanted = number;
        let state =
            if self.is_updating() { VersionState::Updating } else { VersionState::Succeeded };
        self.mark(state, String::new());
    }

    /// The version that is left is marked, so that a later `rollback` does not go back to it.
    pub(crate) fn roll_back_to(&mut self, number: u32, why: String) {
        self.mark(VersionState::RolledBack, why);
        self.update_to(number);
    }

    /// The update has failed. Returns whether that is news.
    pub(crate) fn fail(&mut self, why: String) -> bool {
        let is_news = self.current().state == VersionState::Updating;
        match self.fallback() {
            Some(good) => self.roll_back_to(good, why),
            None if is_news => self.mark(VersionState::Failed, why),
            None => {}
        }
        is_news
    }

    pub(crate) fn succeed(&mut self) {
        self.good = Some(self.wanted);
        self.mark(VersionState::Succeeded, String::new());
    }

    pub(crate) fn pin(&mut self, number: u32, image: Image) {
        if let Some(version) = self.all.get_mut(&number) {
            version.found_image.get_or_insert(image);
        }
    }

    pub(crate) fn forget_old(&mut self, has_copies: impl Fn(u32) -> bool) {
        let Some(&oldest_kept) = self.all.keys().nth_back(limits::SERVICE_VERSIONS - 1) else {
            return;
        };
        let (wanted, good) = (self.wanted, self.good);
        self.all.retain(|&number, _| {
            number >= oldest_kept || number == wanted || good == Some(number) || has_copies(number)
        });
    }

    fn mark(&mut self, state: VersionState, message: String) {
        let version = self.all.get_mut(&self.wanted).expect("the wanted version is kept");
        (version.state, version.message) = (state, message);
    }
}
