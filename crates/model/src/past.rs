//! What roles were owed and what they received over some time. These types serialize to the JSON of
//! `offerd explain --since`.
//!
//! An *amount* is a share summed over time, in seconds of the whole cluster: a quarter of the cluster for a minute
//! is 15.

use serde::Serialize;

use crate::explanation::Wait;
use crate::{RoleName, Time};

record! {
    /// The time for which a role waited for one cause.
    #[derive(Serialize)]
    pub struct PastWait from PastWaitParts {
        /// What the first of its waiting demands waited for.
        pub wait: Wait,
        /// For how long it waited.
        pub seconds: f64,
        /// For how much of that time it had less than its fair share.
        pub short_seconds: f64,
        /// By how much it had less, in seconds of the whole cluster.
        pub short: f64,
    }
}

record! {
    /// What one role, with its children, was owed and what it received.
    #[derive(Serialize)]
    pub struct RolePast from RolePastParts {
        /// Its name.
        pub name: RoleName,
        /// Its fair share summed over time, in seconds of the whole cluster.
        pub owed: f64,
        /// Its share summed over time, likewise.
        pub received: f64,
        /// What it lacked of its fair share while it waited, likewise. Having more at another time does not lower it.
        pub short: f64,
        /// The time between a master's last write and the next master's start, for which the figures are estimates.
        pub estimated_seconds: f64,
        /// Its waits by cause, the one that left it shortest first.
        pub waits: Vec<PastWait>,
    }
}

record! {
    /// A role's shares with its children's, on average over one period.
    #[derive(Copy, Serialize)]
    pub struct PastPeriod from PastPeriodParts {
        /// When it begins.
        pub from: Time,
        /// When it ends.
        pub until: Time,
        /// Its share, from 0 to 1.
        pub share: f64,
        /// Its fair share, likewise.
        pub fair_share: f64,
    }
}

record! {
    /// What a role and the roles beneath it were owed and what they received.
    #[derive(Serialize)]
    pub struct PastExplanation from PastExplanationParts {
        /// When the figures begin. The record is kept in periods that are longer the older they are, so this is the
        /// start of the period that has the time that was asked for, or else the start of the record.
        pub from: Time,
        /// When they end.
        pub until: Time,
        /// Set if the record does not reach as far back as was asked: the time from which it is whole.
        pub whole_from: Option<Time>,
        /// The role, and then each role beneath it that had or wanted something in that time.
        pub roles: Vec<RolePast>,
        /// The role that was asked about, period by period, oldest first.
        pub periods: Vec<PastPeriod>,
    }
}
