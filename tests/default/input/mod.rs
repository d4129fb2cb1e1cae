//! Input that is mistaken, too large or hostile.

mod errors;
mod fuzzing;
mod fuzzing_mesos;
mod limits;
mod stalls;
mod terminals;
