//! A short history of what each framework and role has been allocated and has used, and the shapes that would fit
//! its tasks better. The present totals are kept by the table of tasks.

mod samples;
mod suggestions;
mod tracker;

pub(crate) use self::tracker::UsageTracker;
