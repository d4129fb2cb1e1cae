//! Frameworks, and the members among which a role is shared.
//!
//! A member is one framework in one role, except that all the jobs of one person in a role are one member. So
//! people share a role as frameworks do, however many jobs each of them has.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use offerd_model::FrameworkId;
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::{Change, Roles};
use crate::primitives::{Account, DemandKey, FrameworkKey, MemberKey, RoleKey};

/// It exists while it has a demand or a grant.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    owner: Owner,
    pub(crate) role: RoleKey,
    pub(crate) account: Account,
    /// The turn on which it was last served.
    pub(crate) turn: u64,
    pub(crate) demands: Vec<DemandKey>,
    pub(super) grants: usize,
    /// For a person: whether any of their tasks has ended by itself, and whether any has had its room taken back.
    pub(super) turns_over: bool,
    pub(super) has_lost_room: bool,
}

#[derive(Debug, Clone)]
enum Owner {
    Framework(FrameworkKey),
    Person(Arc<str>),
}

impl Member {
    pub(crate) fn person(&self) -> Option<&Arc<str>> {
        match &self.owner {
            Owner::Person(name) => Some(name),
            Owner::Framework(_) => None,
        }
    }

    pub(crate) fn is_person(&self) -> bool {
        self.person().is_some()
    }
}

#[derive(Debug, Clone, Default)]
struct Framework {
    /// The members that are its alone.
    members: BTreeMap<RoleKey, MemberKey>,
    job: Option<Box<Job>>,
}

/// A framework's part in the members of its person.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    person: Arc<str>,
    /// Rises in the order of submission.
    pub(crate) order: FrameworkId,
    pub(crate) account: Account,
    pub(crate) demands: Vec<DemandKey>,
    /// The number of its demands and grants in each role.
    roles: BTreeMap<RoleKey, usize>,
}

/// What keeps a member in being.
#[derive(Debug, Clone, Copy)]
pub(super) enum Stake {
    Demand(DemandKey),
    Grant,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Members {
    all: SlotMap<MemberKey, Member>,
    frameworks: SlotMap<FrameworkKey, Framework>,
    people: FxHashMap<(RoleKey, Arc<str>), MemberKey>,
}

impl Members {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (MemberKey, &Member)> {
        self.all.iter()
    }

    pub(crate) fn get(&self, key: MemberKey) -> Option<&Member> {
        self.all.get(key)
    }

    pub(crate) fn job(&self, framework: FrameworkKey) -> Option<&Job> {
        self.frameworks.get(framework)?.job.as_deref()
    }

    /// The accounts that add up to what a framework has.
    pub(crate) fn accounts_of(&self, framework: FrameworkKey) -> impl Iterator<Item = &Account> {
        let own = self.own_members(framework).map(|member| &member.account);
        own.chain(self.job(framework).map(|job| &job.account))
    }

    pub(crate) fn demands_of(&self, framework: FrameworkKey) -> impl Iterator<Item = DemandKey> {
        let own = self.own_members(framework).flat_map(|member| &member.demands);
        own.chain(self.job(framework).into_iter().flat_map(|job| &job.demands)).copied()
    }

    /// The roles in which a framework has a demand or a grant.
    pub(crate) fn roles_of(&self, framework: FrameworkKey) -> impl Iterator<Item = RoleKey> {
        let as_job = self.job(framework).into_iter().flat_map(|job| job.roles.keys());
        self.frameworks[framework].members.keys().chain(as_job).copied()
    }

    fn own_members(&self, framework: FrameworkKey) -> impl Iterator<Item = &Member> {
        self.frameworks[framework].members.values().map(|&key| &self.all[key])
    }

    pub(super) fn add_framework(&mut self) -> FrameworkKey {
        self.frameworks.insert(Framework::default())
    }

    /// Makes a framework a job of `person`, unless it is somebody's already. What it has so far stays its own.
    pub(super) fn set_job(&mut self, key: FrameworkKey, person: &str, id: FrameworkId) {
        self.frameworks[key].job.get_or_insert_with(|| {
            let (account, demands, roles) = Default::default();
            Box::new(Job { person: person.into(), order: id, account, demands, roles })
        });
    }

    pub(super) fn remove_framework(&mut self, key: FrameworkKey) {
        assert!(self.roles_of(key).next().is_none(), "the framework still has demands or tasks");
        self.frameworks.remove(key);
    }

    /// The caller must give a new member a stake.
    pub(super) fn find_or_add(
        &mut self,
        key: FrameworkKey,
        role: RoleKey,
        roles: &mut Roles,
        changes: &mut Vec<Change>,
    ) -> MemberKey {
        let mut add = |owner| {
            let (account, turn, demands, grants, turns_over, has_lost_room) = Default::default();
            let member =
                Member { owner, role, account, turn, demands, grants, turns_over, has_lost_room };
            let member = self.all.insert(member);
            roles[role].members += 1;
            changes.push(Change::MemberAdded { member, role });
            member
        };
        let Framework { members, job } = &mut self.frameworks[key];
        match job.as_ref().map(|job| &job.person) {
            Some(person) => *(self.people.entry((role, person.clone())))
                .or_insert_with(|| add(Owner::Person(person.clone()))),
            None => *members.entry(role).or_insert_with(|| add(Owner::Framework(key))),
        }
    }

    pub(super) fn add_stake(&mut self, key: MemberKey, framework: FrameworkKey, stake: Stake) {
        let member = &mut self.all[key];
        match stake {
            Stake::Demand(demand) => member.demands.push(demand),
            Stake::Grant => member.grants += 1,
        }
        let role = member.role;
        if let Some(job) = self.job_in(key, framework) {
            *job.roles.entry(role).or_default() += 1;
            if let Stake::Demand(demand) = stake {
                job.demands.push(demand);
            }
        }
    }

    /// The member goes with its last stake.
    pub(super) fn remove_stake(
        &mut self,
        key: MemberKey,
        framework: FrameworkKey,
        stake: Stake,
        roles: &mut Roles,
        changes: &mut Vec<Change>,
    ) {
        let role = self.all[key].role;
        if let Some(job) = self.job_in(key, framework) {
            *job.roles.entry(role).or_default() -= 1;
            job.roles.retain(|_, stakes| *stakes > 0);
            if let Stake::Demand(demand) = stake {
                job.demands.retain(|&other| other != demand);
            }
        }
        let member = &mut self.all[key];
        match stake {
            Stake::Demand(demand) => member.demands.retain(|&other| other != demand),
            Stake::Grant => member.grants -= 1,
        }
        if member.grants > 0 || !member.demands.is_empty() {
            return;
        }
        match self.all.remove(key).expect("the member is live").owner {
            Owner::Framework(framework) => self.frameworks[framework].members.remove(&role),
            Owner::Person(person) => self.people.remove(&(role, person)),
        };
        roles[role].members -= 1;
        changes.push(Change::MemberRemoved(key));
        roles.remove_if_idle(role, changes);
    }

    /// A framework as a job, if the member is its person.
    #[inline]
    pub(super) fn job_in(&mut self, key: MemberKey, framework: FrameworkKey) -> Option<&mut Job> {
        self.all[key].person()?;
        self.frameworks[framework].job.as_deref_mut()
    }
}

impl Index<MemberKey> for Members {
    type Output = Member;

    fn index(&self, key: MemberKey) -> &Member {
        &self.all[key]
    }
}

impl IndexMut<MemberKey> for Members {
    fn index_mut(&mut self, key: MemberKey) -> &mut Member {
        &mut self.all[key]
    }
}
