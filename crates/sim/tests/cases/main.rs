//! How offerd shares a cluster, case by case, on the virtual clock.

mod borrowing;
mod constraints;
mod experiments;
mod explanations;
mod fairness;
mod gangs;
mod gpus;
mod guarantees;
mod harness;
mod hoarding;
mod large_tasks;
mod lending;
mod limits;
mod nesting;
mod offers;
mod placement;
mod plans;
mod properties;
mod reference;
mod reference_answers;
mod resizing;
mod revocation;
mod shares;
mod shares_at_rest;
mod shares_over_time;
mod storm;
