//! Daemons, networks and disks that fail.

mod partitions;
mod restarts;
mod set_aside;
mod stores;
