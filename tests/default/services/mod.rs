//! Services and schedules, and what they build on. `tests/services` has them with a real proxy and a real database.

mod demand;
mod endpoints;
mod health;
mod records;
pub(crate) mod schedules;
mod staying_up;
mod updates;
