//! A service as it is stored, and the changes that people ask for, which touch only that.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::service::ServiceSpec;
use offerd_model::{FrameworkId, Invalid, LaunchId, Time};

use crate::copy::SavedCopy;
use crate::difference;
use crate::versions::{Version, Versions};

#[derive(Debug, Clone, PartialEq)]
pub struct Saved {
    pub head: Head,
    pub copies: BTreeMap<LaunchId, SavedCopy>,
}

/// What a service is meant to be.
#[derive(Debug, Clone, PartialEq)]
pub struct Head {
    pub versions: Versions,
    pub copies: u32,
    pub surge: u32,
    pub min_healthy: Duration,
    pub is_removed: bool,
    pub framework: Option<FrameworkId>,
    pub created_by: String,
    pub created_at: Time,
}

#[derive(Debug, Clone)]
pub enum Change {
    Apply(Box<ServiceSpec>),
    Scale(u32),
    /// With no number, to [`Versions::previous`].
    RollBack(Option<u32>),
    Restart,
    Remove,
}

impl Head {
    pub fn new(spec: ServiceSpec, by: &str, date: Time) -> Self {
        let ServiceSpec { copies, surge, min_healthy, .. } = spec;
        let versions = Versions::first(Version::new(spec, by.into(), date));
        Self {
            versions,
            copies,
            surge,
            min_healthy,
            is_removed: false,
            framework: None,
            created_by: by.into(),
            created_at: date,
        }
    }

    /// The head after a change, and the keys of a service file that then differ. `by` is the name of a credential.
    pub fn changed(
        &self,
        change: Change,
        by: &str,
        date: Time,
    ) -> Result<(Self, Vec<String>), Invalid> {
        let (mut new, old) = (self.clone(), &*self.versions.current().spec);
        match change {
            Change::Remove => new.is_removed = true,
            Change::Apply(spec) => new.apply(*spec, by, date),
            _ if self.is_removed => {
                return Err(Invalid::new("it is being removed: apply its file to have it again"));
            }
            Change::Scale(copies) => new.copies = copies,
            Change::Restart => new.versions.add(Version::new(old.clone(), by.into(), date)),
            Change::RollBack(number) => new.roll_back(number, by)?,
        }
        let wanted = new.versions.current();
        if !new.is_removed {
            wanted.refusal.clone().map_or(Ok(()), Err)?;
            wanted.spec.check_copies(new.copies)?;
        }
        let own = [
            ("copies", new.copies != self.copies),
            ("update", (new.surge, new.min_healthy) != (self.surge, self.min_healthy)),
        ];
        let own = own.into_iter().filter(|&(_, differs)| differs).map(|(key, _)| key.into());
        let keys = difference::of_copies(old, &wanted.spec).into_iter().chain(own).collect();
        Ok((new, keys))
    }

    fn apply(&mut self, mut spec: ServiceSpec, by: &str, date: Time) {
        // A file that names no user must mean the same whoever applies it.
        let old = &self.versions.current().spec.task;
        if old.user_is_default && spec.task.user_is_default && !self.is_removed {
            spec.task.user.clone_from(&old.user);
        }
        (self.copies, self.surge, self.min_healthy, self.is_removed) =
            (spec.copies, spec.surge, spec.min_healthy, false);
        let is_like = |version: &Version| {
            version.refusal.is_none() && difference::of_copies(&version.spec, &spec).is_empty()
        };
        if is_like(self.versions.current()) {
            return;
        }
        // Whoever applies the old file in the middle of an update wants the old copies kept.
        match self.versions.fallback().filter(|&good| self.versions.get(good).is_some_and(is_like))
        {
            Some(good) => self.versions.update_to(good),
            None => self.versions.add(Version::new(spec, by.into(), date)),
        }
    }

    fn roll_back(&mut self, number: Option<u32>, by: &str) -> Result<(), Invalid> {
        let number = match number.or(self.versions.previous()) {
            Some(number) if self.versions.get(number).is_some() => number,
            Some(number) => {
                let kept = Vec::from_iter(self.versions.iter().map(|(kept, _)| kept.to_string()));
                return Err(Invalid::new(format!(
                    "it has no version {number}: those that are kept are {}",
                    kept.join(", ")
                )));
            }
            None => {
                return Err(Invalid::new(
                    "it has no earlier version that succeeded: name one with --to, or apply a file",
                ));
            }
        };
        if number != self.versions.wanted() {
            self.versions.roll_back_to(number, format!("{by} asked for that"));
        }
        Ok(())
    }
}
