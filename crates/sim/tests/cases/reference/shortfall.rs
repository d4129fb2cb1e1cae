//! How far roles are below their fair shares.

use std::fmt;

use super::plan::{Job, Plan};

/// A shortfall this close to a whole task is one, since fair shares are worked out in steps.
const PRECISION: f64 = 2e-5;

/// How far a role's own job, or a role together with its children, is below its fair share.
#[derive(Debug, Clone)]
pub(crate) struct Shortfall {
    who: String,
    /// The unit is the largest task at or beneath the role, and a gang is one task.
    pub(crate) tasks: f64,
}

impl Shortfall {
    /// The greatest shortfall of any job or role. `has` and `fair` are the tasks of each job.
    pub(crate) fn worst(plan: &Plan, has: &[f64], fair: &[f64]) -> Self {
        let capacity = plan.capacity();
        let of = |who: String, is_member: &dyn Fn(&Job) -> bool| {
            let members = || plan.jobs.iter().enumerate().filter(|(_, job)| is_member(job));
            let dominant = |amount: &dyn Fn(usize) -> f64| {
                let part = |kind: usize| amount(kind) / capacity.0[kind].max(1) as f64;
                part(0).max(part(1))
            };
            let share = |tasks: &[f64]| {
                dominant(&|kind| {
                    members().map(|(index, job)| tasks[index] * job.shape.0[kind] as f64).sum()
                })
            };
            let sizes =
                members().map(|(_, job)| dominant(&|kind| (job.gang * job.shape.0[kind]) as f64));
            Self { who, tasks: (share(fair) - share(has)) / sizes.fold(0.0, f64::max) }
        };
        let mut all = Vec::new();
        for job in &plan.jobs {
            all.push(of(format!("the job of {}", job.role), &|other| other.role == job.role));
            let above = job.lineage().filter(|role| *role != job.role);
            all.extend(above.map(|role| of(format!("parent {role}"), &|job| job.is_within(role))));
        }
        all.into_iter().max_by(|a, b| a.tasks.total_cmp(&b.tasks)).expect("a plan has a job")
    }

    pub(crate) fn is_under_a_task(&self) -> bool {
        self.tasks < 1.0 - PRECISION
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {:.3} tasks short", self.who, self.tasks)
    }
}
